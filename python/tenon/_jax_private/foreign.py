"""Passes the FFI targets and types that a program registers with JAX on to Tenon's plugins."""

import dataclasses
import inspect
import threading
import warnings
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any

from tenon._extensions import Extensions

# The other names, in lower case, by which a program may mean each platform.
_ALIASES = {"tenon_cpu": ("cpu", "host"), "tenon_cuda": ("cuda", "gpu"), "tenon_rocm": ("rocm",)}


@dataclasses.dataclass(frozen=True)
class _Registration:
    platform: str
    name: str
    value: Any
    is_type: bool = False


_lock = threading.RLock()
_registrations: list[_Registration] = []
_plugins: dict[str, Extensions] = {}


def _forward(platform: str, registration: _Registration) -> None:
    name, value = registration.name, registration.value
    if registration.platform != platform:
        # Tenon has linear algebra of its own, and what is registered under its own name comes first.
        is_taken = name.startswith("lapack_") or any(
            (it.platform, it.name) == (platform, name) for it in _registrations
        )
        if registration.platform.lower() not in _ALIASES.get(platform, ()) or (is_taken and not registration.is_type):
            return
    if registration.is_type:
        _plugins[platform].register_type(name, value["type_id"], value.get("type_info"))
    else:
        _plugins[platform].register_handlers(name, value if isinstance(value, dict) else {"execute": value})


def _add(registration: _Registration) -> None:
    with _lock:
        for platform in _plugins:
            _forward(platform, registration)
        _registrations.append(registration)


def _observed(function: Callable[..., None], observe: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(function)

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> None:
        function(*arguments, **options)
        bound = signature.bind(*arguments, **options)
        bound.apply_defaults()
        observe(*bound.args)

    return call


@cache
def record() -> None:
    """Notes the registrations that wait for their backend, and all later ones. Call this before any backend starts."""
    from jaxlib import xla_client

    def add_target(name: str, handlers: Any, platform: str, api_version: int, *_: Any) -> None:
        if api_version == 1:
            _add(_Registration(platform, name, handlers))

    def add_type(name: str, capsules: Any, platform: str, *_: Any) -> None:
        _add(_Registration(platform, name, capsules, is_type=True))

    for platform, types in xla_client._custom_type_id.items():
        for name, capsules in types:
            add_type(name, capsules, platform)
    for platform, targets in xla_client._custom_callback.items():
        for name, handlers, api_version, *_ in targets:
            add_target(name, handlers, platform, api_version)
    xla_client.register_custom_call_target = _observed(xla_client.register_custom_call_target, add_target)
    xla_client.register_custom_type = _observed(xla_client.register_custom_type, add_type)


def forward(platform: str, library: Path) -> None:
    """Gives a plugin what has been registered for it, and from now on whatever is."""
    record()
    with _lock:
        if platform in _plugins or not (extensions := Extensions(library)).takes_handlers():
            return
        _plugins[platform] = extensions
        for registration in sorted(_registrations, key=lambda it: not it.is_type):
            try:
                _forward(platform, registration)
            except (KeyError, TypeError, ValueError) as error:
                warnings.warn(f"{platform} runs without {registration.name}: {error}", RuntimeWarning, stacklevel=2)
