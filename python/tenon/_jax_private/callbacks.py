"""Host callbacks, as the `send` and `recv` operations that JAX gives a TPU.

jaxlib keeps its other form of callbacks, a foreign function, for the platforms that it knows by name.
"""

from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

_platforms: set[str] = set()


@cache
def _hook() -> None:
    import jax.interpreters.mlir
    from jax._src import callback, xla_bridge

    emit = callback.emit_python_callback

    def emit_python_callback(ctx: Any, function: Any, *arguments: Any, **options: Any) -> Any:
        module = ctx.module_context
        platform, *others = module.platforms
        if others or platform not in _platforms:
            return emit(ctx, function, *arguments, **options)
        backend = module.backend or xla_bridge.get_backend(platform)
        make = backend.make_python_callback_from_host_send_and_recv
        as_tpu = SimpleNamespace(platform="tpu", make_python_callback_from_host_send_and_recv=make)
        ctx = ctx.replace(module_context=module.replace(platforms=("tpu",), backend=as_tpu))

        def call(*arrays: Any) -> Any:
            # jaxlib frees these when the call returns, though the function may have kept them.
            return function(*map(np.array, arrays))

        # Each device has callbacks of its own, so nothing more is needed for one that takes a device's part.
        options["partitioned"] = False
        return emit(ctx, call, *arguments, **options)

    callback.emit_python_callback = emit_python_callback  # type: ignore[assignment]
    jax.interpreters.mlir.emit_python_callback = emit_python_callback  # type: ignore[assignment]


def allow(platform: str) -> None:
    from jax._src import checkify, debugging
    from jax._src.interpreters import mlir

    _hook()
    _platforms.add(platform)
    rules = mlir._platform_specific_lowerings
    for primitive in debugging.debug_callback_p, debugging.debug_print_p, checkify.check_p:
        rules[platform][primitive] = rules["cpu"][primitive]
