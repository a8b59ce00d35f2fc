"""Putting one of the embedding libraries' custom calls in a program."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.typing import ArrayLike

from tenon._jax_private.backends import is_tenon

_XLA_PLATFORMS = {"cpu", "cuda", "rocm"}


def _lower_guard(context: Any, operand: Any) -> list[Any]:
    module = context.module_context
    lacking = {"tpu"} if is_tenon(module.backend) else {"tpu", *_XLA_PLATFORMS}
    # An export names the built-in platform, and may well be run on Tenon's.
    if not module.lowering_parameters.for_export and (others := lacking.intersection(module.platforms)):
        raise NotImplementedError(
            f"tenon.embedding runs on tenon_cpu, tenon_cuda and tenon_rocm, not on XLA's {min(others)}; "
            "choose one of those with JAX_PLATFORMS"
        )
    return [operand]


# The identity, but on a platform that would only say that it has no such custom call.
_guard = Primitive("tenon_embedding_platform")
_guard.def_abstract_eval(lambda operand: operand)
_guard.def_impl(jax.jit(_guard.bind))
batching.primitive_batchers[_guard] = lambda operands, axes: (_guard.bind(*operands), axes[0])
mlir.register_lowering(_guard, _lower_guard)


def call(
    name: str,
    results: Sequence[jax.ShapeDtypeStruct],
    operands: Sequence[Array],
    attributes: Mapping[str, Any],
    aliases: dict[int, int] | None = None,
) -> list[Array]:
    """The first operand holds integers. An attribute that is None is left out."""
    encoded = {
        key: np.array(value, np.int64).ravel() if isinstance(value, tuple | list) else value
        for key, value in attributes.items()
        if value is not None
    }
    target = jax.ffi.ffi_call(
        f"tenon_embedding_{name}", list(results), vmap_method="sequential", input_output_aliases=aliases
    )
    return list(target(_guard.bind(operands[0]), *operands[1:], **encoded))


def like(array: Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, array.dtype)


def integers(values: ArrayLike, name: str, rank: int = 1) -> Array:
    """As a signed type of 32 or 64 bits. What does not fit saturates, since wrapping could make it look valid."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "iu" and values.dtype.itemsize == 8:
        limits = np.iinfo(jax.dtypes.canonicalize_dtype(np.int64))
        values = values.clip(limits.min if values.dtype.kind == "i" else 0, limits.max)
    array = jnp.asarray(values)
    if not jnp.issubdtype(array.dtype, jnp.integer):
        raise TypeError(f"{name} must be integers, not {array.dtype}")
    if array.ndim != rank:
        raise ValueError(f"{name} must have rank {rank}, but have the shape {array.shape}")
    signed = jnp.int64 if array.dtype.itemsize == 8 else jnp.int32
    if array.dtype in (jnp.uint32, jnp.uint64):
        array = jnp.minimum(array, jnp.iinfo(signed).max)
    return array.astype(signed)
