"""DLPack, where jaxlib refuses it to a platform that it does not know.

To give an array out, NumPy makes the capsule, from a view that keeps the array's memory in place.
"""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from tenon._extensions import capsule_address
from tenon._jax_private.patching import patch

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

    host = (typing.DLDeviceType.kDLCPU, 0)

    def is_ours(array: Any) -> bool:
        return [device.platform for device in array.sharding.device_set] == [platform]

    def export(_: Any, array: Any, *, stream: Any = None, dl_device: Any = None, **options: Any) -> Any:
        stays = is_ours(array) and tuple(dl_device or host) == host
        return _capsule(array, stream, **options) if stays else NotImplemented

    patch(array.ArrayImpl, "__dlpack__", "DLPack", export)
    patch(array.ArrayImpl, "__dlpack_device__", "DLPack", lambda _, it: host if is_ours(it) else NotImplemented)
