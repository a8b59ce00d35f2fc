"""Host callbacks, as the `send` and `recv` operations that JAX gives a TPU.

jaxlib keeps its other form of callbacks, a foreign function, for the platforms that it knows by name.
"""

from typing import Any

import numpy as np

from tenon._jax_private.patching import patch
from tenon._jax_private.side_by_side.backends import Renamed


def allow(platform: str) -> None:
    import jax.interpreters.mlir
    from jax._src import callback, checkify, debugging, xla_bridge
    from jax._src.interpreters import mlir

    def emit_as_tpu(emit: Any, ctx: Any, function: Any, *arguments: Any, **options: Any) -> Any:
        module = ctx.module_context
        if tuple(module.platforms) != (platform,):
            return NotImplemented
        backend = Renamed(module.backend or xla_bridge.get_backend(platform), "tpu")
        ctx = ctx.replace(module_context=module.replace(platforms=("tpu",), backend=backend))

        def call(*arrays: Any) -> Any:
            # jaxlib frees these when the call returns, though the function may have kept them.
            return function(*map(np.array, arrays))

        # Each device has callbacks of its own, so nothing more is needed for one that takes a device's part.
        return emit(ctx, call, *arguments, **options | {"partitioned": False})

    for owner in callback, jax.interpreters.mlir:
        patch(owner, "emit_python_callback", "host callbacks", emit_as_tpu)
    rules = mlir._platform_specific_lowerings
    for primitive in debugging.debug_callback_p, debugging.debug_print_p, checkify.check_p:
        rules[platform][primitive] = rules["cpu"][primitive]
