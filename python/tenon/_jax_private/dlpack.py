"""DLPack, where jaxlib refuses it to a platform that it does not know.

To give an array out, NumPy makes the capsule, from a view that keeps the array's memory in place.
"""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from tenon._extensions import capsule_address

# DLPack's codes for the types that NumPy lacks.
_CODES = {
    "bfloat16": 4,
    "float8_e3m4": 7,
    "float8_e4m3": 8,
    "float8_e4m3b11fnuz": 9,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}
# Where that code lies in a `DLManagedTensor`, and in a `DLManagedTensorVersioned`.
_CODE_OFFSET, _VERSIONED_CODE_OFFSET = 20, 52


def _capsule(array: Any, stream: Any, **options: Any) -> Any:
    view = np.asarray(array)
    if code := _CODES.get(view.dtype.name):
        view = view.view(f"u{view.itemsize}")
    # Older consumers cannot take an array that is marked read-only, so JAX marks none.
    interface = view.__array_interface__ | {"data": (view.ctypes.data, False)}
    writable = np.asarray(SimpleNamespace(__array_interface__=interface, owner=view))
    capsule = writable.__dlpack__(stream=stream, **{name: it for name, it in options.items() if it is not None})
    if code:
        offset = _VERSIONED_CODE_OFFSET if (options.get("max_version") or (0,))[0] >= 1 else _CODE_OFFSET
        ctypes.c_uint8.from_address(capsule_address(capsule) + offset).value = code
    return capsule


def allow_export(platform: str) -> None:
    """The platform's memory is the host's."""
    from jax._src import array, typing

    arrays: Any = array.ArrayImpl
    export, locate = arrays.__dlpack__, arrays.__dlpack_device__
    host = (typing.DLDeviceType.kDLCPU, 0)

    def is_ours(array: Any) -> bool:
        return [device.platform for device in array.sharding.device_set] == [platform]

    def __dlpack__(self: Any, *, stream: Any = None, dl_device: Any = None, **options: Any) -> Any:
        if is_ours(self) and tuple(dl_device or host) == host:
            return _capsule(self, stream, **options)
        return export(self, stream=stream, dl_device=dl_device, **options)

    arrays.__dlpack__ = __dlpack__
    arrays.__dlpack_device__ = lambda self: host if is_ours(self) else locate(self)


def allow_copying_import(platform: str) -> None:
    """jaxlib 0.10 copies a tensor that it cannot view in a way that its own client for plugins refuses."""
    import jax
    from jaxlib import _jax

    module: Any = _jax
    receive = module.dlpack_managed_tensor_to_buffer

    def receive_or_copy(capsule: Any, device: Any, *options: Any, **named: Any) -> Any:
        try:
            return receive(capsule, device, *options, **named)
        except jax.errors.JaxRuntimeError as error:
            if device.platform != platform or "HostBufferSemantics" not in str(error):
                raise
        holder: Any = SimpleNamespace(__dlpack__=lambda **_: capsule)
        return jax.device_put(np.from_dlpack(holder).copy(), device)

    module.dlpack_managed_tensor_to_buffer = receive_or_copy
