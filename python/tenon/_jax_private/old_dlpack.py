"""jaxlib 0.10 copies a tensor that it cannot view in a way that its own client for plugins refuses."""

from functools import cache
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np

from tenon._jax_private.backends import is_tenon
from tenon._jax_private.patching import patch


def _receive_or_copy(receive: Any, capsule: Any, device: Any, *options: Any, **named: Any) -> Any:
    if device.device_kind != "cpu" or not is_tenon(device.client):
        return NotImplemented
    try:
        return receive(capsule, device, *options, **named)
    except jax.errors.JaxRuntimeError as error:
        if "HostBufferSemantics" not in str(error):
            raise
    holder: Any = SimpleNamespace(__dlpack__=lambda **_: capsule)
    return jax.device_put(np.from_dlpack(holder).copy(), device)


@cache
def allow_copying_import() -> None:
    from jaxlib import _jax

    patch(_jax, "dlpack_managed_tensor_to_buffer", "copies through DLPack", _receive_or_copy)
