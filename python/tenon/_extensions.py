"""Calls the extensions of a plugin that JAX reaches only for its own platforms."""

import ctypes
from collections.abc import Mapping
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_uint, c_void_p
from pathlib import Path
from typing import Any

_CUSTOM_CALL, _PROFILER, _FFI = 0, 1, 5
_STAGES = ("instantiate", "prepare", "initialize", "execute")
_Function = ctypes.CFUNCTYPE(c_void_p, c_void_p)


class _Extension(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("type", c_uint), ("next", c_void_p), ("first_function", c_void_p))


class _Table(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("extensions", c_void_p),
        ("version", c_void_p * 3),
        ("destroy_error", c_void_p),
        ("read_error", c_void_p),
    )


class _Error(ctypes.Structure):
    """The arguments of both `PJRT_Error_Message` and `PJRT_Error_Destroy`."""

    _fields_ = (
        ("size", c_size_t),
        ("extensions", c_void_p),
        ("error", c_void_p),
        ("message", c_void_p),
        ("message_size", c_size_t),
    )


class _Handlers(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("name_size", c_size_t),
        ("api_version", c_int),
        ("stages", c_void_p * len(_STAGES)),
    )


class _Type(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("extensions", c_void_p),
        ("name", c_char_p),
        ("name_size", c_size_t),
        ("id", c_int64),
        ("info", ctypes.POINTER(c_void_p)),
    )


def capsule_address(capsule: Any) -> int:
    if type(capsule).__name__ != "PyCapsule":
        raise TypeError(f"expected a PyCapsule, not {type(capsule).__name__}")
    name = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    read = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_void_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    return int(read(capsule, name))


class Extensions:
    def __init__(self, library: Path):
        self._table = _Table.from_address(ctypes.CFUNCTYPE(c_void_p)(("GetPjrtApi", ctypes.CDLL(str(library))))())
        self._addresses: dict[int, int] = {}
        address = self._table.extensions
        while address:
            extension = _Extension.from_address(address)
            self._addresses.setdefault(extension.type, address)
            address = extension.next

    def has_profiler(self) -> bool:
        return _PROFILER in self._addresses

    def takes_handlers(self) -> bool:
        return _CUSTOM_CALL in self._addresses and _FFI in self._addresses

    def register_handlers(self, target: str, capsules: Mapping[str, Any]) -> None:
        name, stages = target.encode(), [capsules.get(stage) for stage in _STAGES]
        addresses = tuple(None if capsule is None else capsule_address(capsule) for capsule in stages)
        self._call(_CUSTOM_CALL, _Handlers(ctypes.sizeof(_Handlers), name, len(name), 1, addresses))

    def register_type(self, type_name: str, id_capsule: Any, info_capsule: Any) -> None:
        """The capsules hold an `XLA_FFI_TypeId`, which is filled in if it is 0, and perhaps an `XLA_FFI_TypeInfo`."""
        name, number = type_name.encode(), c_int64.from_address(capsule_address(id_capsule))
        deleter = None if info_capsule is None else (c_void_p * 3).from_address(capsule_address(info_capsule))[2]
        arguments = _Type(ctypes.sizeof(_Type), None, name, len(name), number, (c_void_p * 3)(deleter))
        self._call(_FFI, arguments)
        number.value = arguments.id

    def _call(self, extension: int, arguments: ctypes.Structure) -> None:
        function = _Function(_Extension.from_address(self._addresses[extension]).first_function)
        if error := function(ctypes.byref(arguments)):
            details = _Error(ctypes.sizeof(_Error), None, error)
            _Function(self._table.read_error)(ctypes.byref(details))
            message = ctypes.string_at(details.message, details.message_size).decode(errors="replace")
            _Function(self._table.destroy_error)(ctypes.byref(details))
            raise ValueError(message)
