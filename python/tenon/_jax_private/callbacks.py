"""Python callbacks, which JAX lowers to foreign calls on its built-in platforms.

jaxlib does not hand out its handler for them whole, but it does the one for `buffer_callback`, which calls the same
Python function with raw buffers. So that one serves both, and each function is wrapped to take either.
"""

from functools import cache
from typing import Any

import jax
import numpy as np

from tenon._jax_private.patching import patch


def handlers(built_in: str) -> dict[str, Any]:
    """The handlers that a plugin needs for callbacks, by target."""
    from jaxlib import plugin_support, xla_client

    _wrap_functions()
    own, kind = "xla_buffer_python_cpu_callback", "cpu" if built_in == "cpu" else "gpu"
    handler = xla_client.custom_call_targets("cpu")[own]
    found = dict.fromkeys([f"xla_ffi_python_{kind}_callback", f"xla_ffi_partitioned_python_{kind}_callback"], handler)
    if kind == "cpu":
        return found | {own: handler}
    # Only XLA's GPU plugin has a handler that describes buffers in a GPU's memory.
    extension = plugin_support.import_from_plugin(built_in, f"{built_in}_plugin_extension")
    return found | {
        name: it for name, it in (extension.ffi_handlers() if extension else {}).items() if "buffer" in name
    }


def _array(buffer: Any) -> Any:
    try:
        return np.asarray(buffer)
    except RuntimeError:  # It is a token.
        return None


class _CpuContext:
    """Stands for jaxlib's, which would read the plugin's error for a missing stream as XLA's own type, and crash."""

    def __init__(self, context: Any):
        self.stage = context.stage

    @property
    def stream(self) -> int:
        raise jax.errors.JaxRuntimeError("XLA FFI GPU context is not available: only a run on a GPU has a stream")


@cache
def _wrap_functions() -> None:
    from jax._src import buffer_callback
    from jax._src.interpreters import mlir

    def add(add_host_callback: Any, module: Any, function: Any) -> Any:
        def call(*arguments: Any) -> Any:
            if not arguments or not isinstance(arguments[0], buffer_callback.ExecutionContext):
                return function(*arguments)
            # The buffers are reused after the call, and the function may keep its arguments.
            inputs = [_array(it) for it in arguments[1:] if not it.writeable]
            results = function(*(None if it is None else it.copy() for it in inputs))
            for buffer, result in zip(arguments[1 + len(inputs) :], results, strict=True):
                if result is not None:
                    np.asarray(buffer)[...] = result

        if callable(function) and function.__module__ != buffer_callback.__name__:
            return add_host_callback(module, call)
        if callable(function) and tuple(module.platforms) == ("cpu",):
            return add_host_callback(module, lambda context, *buffers: function(_CpuContext(context), *buffers))
        return NotImplemented

    patch(mlir.ModuleContext, "add_host_callback", "host callbacks", add)
