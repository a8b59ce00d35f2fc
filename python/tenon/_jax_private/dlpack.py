"""Imports through DLPack that copy. An ordinary process on the CPU needs none of this from JAX 0.11 on.

jaxlib uploads such a tensor as if it were in the host's memory, even from a GPU. And 0.10 does so in a way that its own
client for plugins refuses.
"""

from functools import cache
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np

from tenon._jax_private.backends import is_tenon
from tenon._jax_private.patching import patch


def _receive_or_copy(receive: Any, capsule: Any, device: Any, stream: Any, copy: Any, *options: Any) -> Any:
    if not is_tenon(device.client):
        return NotImplemented
    if device.device_kind != "cpu":
        return receive(capsule, device, stream, None, *options).copy() if copy else NotImplemented
    try:
        return receive(capsule, device, stream, copy, *options)
    except jax.errors.JaxRuntimeError as error:
        if "HostBufferSemantics" not in str(error):
            raise
    holder: Any = SimpleNamespace(__dlpack__=lambda **_: capsule)
    return jax.device_put(np.from_dlpack(holder).copy(), device)


@cache
def allow_copying_import() -> None:
    from jaxlib import _jax

    patch(_jax, "dlpack_managed_tensor_to_buffer", "copies through DLPack", _receive_or_copy)
