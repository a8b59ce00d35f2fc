"""Runs programs on a JAX in which every function that Tenon patches has changed. The argument says how.

It prints the functions that Tenon has patched or, after a change, the programs that fail on each platform.
"""

import contextlib
import dataclasses
import importlib
import json
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax._src.interpreters import mlir

X = np.arange(4, dtype=np.float32)
EXTRA = object()
# The module, the class if it is a method, and the name.
PATCHED = [
    ("jax._src.interpreters.mlir", "ModuleContext", "add_host_callback"),
    ("jax._src.interpreters.mlir", None, "lower_per_platform"),
    ("jax._src.interpreters.pxla", "MeshComputation", "cost_analysis"),
    ("jax._src.callback", None, "emit_python_callback"),
    ("jax.interpreters.mlir", None, "emit_python_callback"),
    ("jax._src.compilation_cache", None, "is_cache_used"),
    ("jax._src.export._export", None, "default_export_platform"),
    ("jax.export", None, "default_export_platform"),
    ("jax._src.array", "ArrayImpl", "__dlpack__"),
    ("jax._src.array", "ArrayImpl", "__dlpack_device__"),
    ("jaxlib._jax", None, "dlpack_managed_tensor_to_buffer"),
    ("jaxlib.xla_client", "Client", "_get_all_devices"),
    ("jaxlib.xla_client", None, "register_custom_call_target"),
    ("jaxlib.xla_client", None, "register_custom_type"),
    ("jax._src.nn.functions", None, "cudnn_dot_product_attention"),
]


def new_signature(function):
    """The function takes one more argument, before the others. Gives it, and what JAX's callers then do."""

    def changed(extra, *arguments, **options):
        assert extra is EXTRA
        return function(*arguments, **options)

    return changed, lambda patched: lambda *arguments, **options: patched(EXTRA, *arguments, **options)


def new_needs(function):
    """The function needs its very arguments, so that no stand-in for one will do."""
    given = []

    def changed(*arguments, **options):
        if given and [*map(id, [*arguments, *options.values()])] != given[-1]:
            raise AttributeError("this argument lacks something")
        return function(*arguments, **options)

    def caller(patched):
        def call(*arguments, **options):
            given.append([*map(id, [*arguments, *options.values()])])
            try:
                return patched(*arguments, **options)
            finally:
                given.pop()

        return call

    return changed, caller


def start_tenon_with(change):
    callers = []
    for module, kind, name in PATCHED:
        owner = importlib.import_module(module)
        owner = getattr(owner, kind) if kind else owner
        changed, caller = change(getattr(owner, name))
        setattr(owner, name, changed)
        callers.append((owner, name, caller))
    # Tenon wraps one lowering rule too.
    [cond] = [primitive for primitive in mlir._lowerings if primitive.name == "cond"]
    changed, rule_caller = change(mlir._lowerings[cond].rule)
    mlir._lowerings[cond] = dataclasses.replace(mlir._lowerings[cond], rule=changed)
    jax.devices()
    mlir._lowerings[cond] = dataclasses.replace(mlir._lowerings[cond], rule=rule_caller(mlir._lowerings[cond].rule))
    for owner, name, caller in callers:
        setattr(owner, name, caller(getattr(owner, name)))


def patched_functions():
    """Whatever, in JAX's modules and their classes, has code of Tenon's."""
    for name, module in list(sys.modules.items()):
        if name.split(".")[0] in ("jax", "jaxlib"):
            classes = [it for it in vars(module).values() if isinstance(it, type)]
            for owner in module, *classes:
                for attribute, value in list(vars(owner).items()):
                    if type(value) is type(patched_functions) and "_jax_private" in value.__code__.co_filename:
                        yield attribute


def register_a_target():
    jax.ffi.register_ffi_target("unused", jax.ffi.pycapsule(1), platform="elsewhere")
    return X


PROGRAMS = {
    "arithmetic": lambda: jax.jit(lambda x: x * 2)(X) / 2,
    "random numbers": lambda: jnp.sort(jax.random.permutation(jax.random.key(0), X)),
    "a branch": lambda: jax.jit(lambda x: lax.cond(x[0] < 1, lambda: x, lambda: -x))(X),
    "a branch by platform": lambda: jax.jit(lambda x: lax.platform_dependent(x, cpu=abs, default=jnp.copy))(X),
    "costs": lambda: (jax.jit(jnp.sin).lower(X).cost_analysis(), X)[1],
    "a registration": register_a_target,
    "a callback": lambda: jax.jit(lambda x: jax.pure_callback(np.asarray, x, x))(X),
    "DLPack": lambda: np.from_dlpack(jnp.array(X)),
    "an export": lambda: jax.export.export(jax.jit(abs))(X).call(X),
}


def main(change):
    if change == "none":
        jax.devices()
        return sorted(set(patched_functions()))
    warnings.simplefilter("ignore")
    start_tenon_with({"signature": new_signature, "needs": new_needs}[change])
    failures = {}
    for platform in jax.config.jax_platforms.split(","):
        failures[platform] = []
        for name, program in PROGRAMS.items():
            with jax.default_device(jax.devices(platform)[0]), contextlib.suppress(Exception):
                if np.array_equal(program(), X):
                    continue
            failures[platform].append(name)
    return failures


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1])))
