"""Keeps a negative zero on its own side of a complex function's branch cut.

jaxlib expands these functions before a plugin sees them, into formulas that take -0 for +0. Each is symmetric about
the axis that its cut lies on, so it is computed on the positive side and mirrored back.
"""

import dataclasses
from functools import cache, partial
from typing import Any

import jax.numpy as jnp
from jax import lax

from tenon._jax_private.patching import guarded


def _across_real_axis(z: Any, argument: Any) -> Any:
    return lax.select(jnp.signbit(argument.imag), z.conj(), z)


def _across_imaginary_axis(z: Any, argument: Any) -> Any:
    return lax.select(jnp.signbit(argument.real), -z.conj(), z)


@cache
def mend(platform: str) -> None:
    from jax._src.interpreters import mlir

    def lower(mirror: Any, rule: Any, context: Any, z: Any, **parameters: Any) -> Any:
        if context.avals_in[0].dtype.kind != "c" or tuple(context.module_context.platforms) != (platform,):
            return NotImplemented

        def mirrored(value: Any) -> Any:
            pair = context.replace(avals_in=[*context.avals_in] * 2, tokens_out=None)
            return mlir.lower_fun(mirror, multiple_results=False)(pair, value, z)

        return mirrored(*rule(context, *mirrored(z), **parameters))

    mirrors = dict.fromkeys([lax.sqrt_p, lax.asin_p, lax.acos_p, lax.acosh_p], _across_real_axis)
    for primitive, mirror in (mirrors | {lax.asinh_p: _across_imaginary_axis}).items():
        entry = mlir._lowerings[primitive]
        rule = guarded(entry.rule, "the signs of zeros on branch cuts", partial(lower, mirror))
        mlir._lowerings[primitive] = dataclasses.replace(entry, rule=rule)
