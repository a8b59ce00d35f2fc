"""Notices the FFI targets and types that a program registers with JAX, which passes them only to XLA's backends."""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from tenon._jax_private.patching import optional

# Takes the platform, the name, the handlers or the type's capsules, and whether it is a type.
Listener = Callable[[str, str, Any, bool], None]


def _observed(function: Callable[..., Any], listen: Listener, is_type: bool) -> Callable[..., Any]:
    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        result, found = function(*arguments, **options), None
        with optional("an FFI target or type"):
            bound = inspect.signature(function).bind(*arguments, **options)
            bound.apply_defaults()
            given = bound.arguments
            name, value = (given["type_name"], given["type_id"]) if is_type else (given["name"], given["fn"])
            found = (given["platform"], name, value) if is_type or given["api_version"] == 1 else None
        if found:
            listen(*found, is_type)
        return result

    return call


@cache
def observe(listen: Listener) -> None:
    """Reports the registrations that still wait for their backend, and all later ones."""
    from jaxlib import xla_client

    for platform, types in xla_client._custom_type_id.items():
        for name, capsules in types:
            listen(platform, name, capsules, True)
    for platform, targets in xla_client._custom_callback.items():
        for name, handlers, *_ in (target for target in targets if target[2] == 1):
            listen(platform, name, handlers, False)
    xla_client.register_custom_call_target = _observed(xla_client.register_custom_call_target, listen, False)
    xla_client.register_custom_type = _observed(xla_client.register_custom_type, listen, True)
