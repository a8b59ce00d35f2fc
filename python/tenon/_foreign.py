"""Passes the FFI targets and types that a program registers with JAX on to Tenon's plugins."""

import threading
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from tenon._extensions import Extensions
from tenon._jax_private import foreign

# The other names, in lower case, by which a program may mean each platform.
_ALIASES = {"tenon_cpu": ("cpu", "host"), "tenon_cuda": ("cuda", "gpu"), "tenon_rocm": ("rocm",)}
# jaxlib's handlers for linear algebra and callbacks, which Tenon serves in its own way.
_SERVED = ("lapack_", "xla_ffi_")


class _Registration(NamedTuple):
    platform: str
    name: str
    value: Any
    is_type: bool


_lock = threading.RLock()
_registrations: list[_Registration] = []
_plugins: dict[str, Extensions] = {}


def _is_for(platform: str, registration: _Registration) -> bool:
    if registration.platform == platform:
        return True
    # What is registered under Tenon's own name comes first.
    name = registration.name
    is_taken = name.startswith(_SERVED) or any((it.platform, it.name) == (platform, name) for it in _registrations)
    return registration.platform.lower() in _ALIASES.get(platform, ()) and (registration.is_type or not is_taken)


def _give(platform: str, registration: _Registration, *, may_raise: bool) -> None:
    _, name, value, is_type = registration
    try:
        if is_type:
            _plugins[platform].register_type(name, value["type_id"], value.get("type_info"))
        else:
            _plugins[platform].register_handlers(name, value if isinstance(value, dict) else {"execute": value})
    except (KeyError, TypeError, ValueError) as error:
        if may_raise:
            raise
        warnings.warn(f"{platform} runs without {name}: {error}", RuntimeWarning, stacklevel=2)


def add(platform: str, name: str, value: Any, is_type: bool = False) -> None:
    registration = _Registration(platform, name, value, is_type)
    with _lock:
        for plugin in (it for it in _plugins if _is_for(it, registration)):
            # What was meant for XLA too must not fail for Tenon's sake.
            _give(plugin, registration, may_raise=plugin == platform)
        _registrations.append(registration)


def start_recording() -> None:
    """Call this before any backend starts, since each of XLA's takes its registrations out of JAX's queue."""
    foreign.observe(add)


def forward(platform: str, library: Path) -> None:
    """Gives a plugin what has been registered for it, and from now on whatever is."""
    start_recording()
    with _lock:
        if platform in _plugins or not (extensions := Extensions(library)).takes_handlers():
            return
        _plugins[platform] = extensions
        for registration in sorted(_registrations, key=lambda it: not it.is_type):
            if _is_for(platform, registration):
                _give(platform, registration, may_raise=False)
