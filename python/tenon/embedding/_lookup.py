"""Lookups, and their derivatives."""

from functools import partial
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from tenon.embedding import _tables
from tenon.embedding._bags import Bags, Layout, floats, lay_out, operands
from tenon.embedding._call import call
from tenon.embedding._optimizers import SGD, State
from tenon.embedding._status import STATUS, Status
from tenon.embedding._tables import QuantizedTable, Table
from tenon.embedding._update import apply


def lookup(tables: Any, bags: Bags, *, dtype: DTypeLike = jnp.float32) -> tuple[Array, Status]:
    """Looks up and pools every bag, in one call.

    `tables` is a pytree, such as a list or a dictionary, of matrices and of `QuantizedTable`s. The output has the shape
    `(batch, sum of the features' widths)`; with `batch_sizes` it is flat, and without pooling it is `(indices, width)`.
    `split` takes it apart. It is zero for an empty bag, and all zero if the call is refused.

    `grad` works for the weights, and for tables of floats, whose gradients are then as large as they are. `update`
    avoids that.
    """
    if jnp.dtype(dtype) not in _tables.FLOATS:
        raise TypeError(f"the output must be float32, float16 or bfloat16, not {jnp.dtype(dtype)}")
    layout = lay_out(tables, bags)
    output, status = _lookup(layout, jnp.dtype(dtype), _tables.flatten(tables)[0], operands(bags))
    return output, Status(status, layout.table_names)


def weights_gradient(tables: Any, bags: Bags, gradient: ArrayLike) -> tuple[Array, Status]:
    """The gradient with respect to each index's weight, given that with respect to the output of `lookup`."""
    layout = lay_out(tables, bags)
    gradient = floats(gradient, layout.shape, "the gradient")
    output, status = _weights_gradient(layout, _tables.flatten(tables)[0], operands(bags), gradient)
    return output, Status(status, layout.table_names)


def split(output: Array, tables: Any, bags: Bags) -> list[Array]:
    """Each feature's part of a pooled output, with the shape `(its batch size, its width)`."""
    layout = lay_out(tables, bags)
    if layout.pooling == "none" or output.shape != layout.shape:
        raise ValueError(f"an array of the shape {output.shape} is not the pooled output of these bags")
    if layout.batch_sizes is None:
        return jnp.split(output, list(accumulate(layout.widths))[:-1], 1)
    shapes = [
        shape for rank in zip(*layout.batch_sizes, strict=True) for shape in zip(rank, layout.widths, strict=True)
    ]
    parts = jnp.split(output, list(accumulate(size * width for size, width in shapes))[:-1])
    parts, features = [it.reshape(shape) for it, shape in zip(parts, shapes, strict=True)], len(layout.widths)
    return [jnp.concatenate(parts[feature::features]) for feature in range(features)]


def _read(
    name: str, result: jax.ShapeDtypeStruct, tables: list[Table], leading: list[Array], attributes: dict[str, Any]
) -> tuple[Array, Array]:
    arrays = [it.data if isinstance(it, QuantizedTable) else it for it in tables]
    code_bits = [it.bits if isinstance(it, QuantizedTable) else 0 for it in tables]
    attributes = attributes | {"code_bits": code_bits if any(code_bits) else None}
    output, status = call(name, [result, STATUS], [*leading, *arrays], attributes)
    return output, status


def _weights_gradient(layout: Layout, tables: list[Table], arrays: list[Array], gradient: Array) -> tuple[Array, Array]:
    result = jax.ShapeDtypeStruct(arrays[0].shape, jnp.float32)
    return _read("weights_gradient", result, tables, [*arrays[:2], gradient], layout.attributes)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _lookup(layout: Layout, dtype: DTypeLike, tables: list[Table], arrays: list[Array]) -> tuple[Array, Array]:
    attributes = layout.attributes | {"weighted": len(arrays) > 2}
    return _read("lookup", jax.ShapeDtypeStruct(layout.shape, dtype), tables, arrays, attributes)


def _forward(layout: Layout, dtype: DTypeLike, tables: list[Table], arrays: list[Array]) -> tuple[Any, Any]:
    return _lookup(layout, dtype, tables, arrays), (tables, arrays)


def _backward(layout: Layout, _: DTypeLike, saved: Any, cotangents: Any) -> tuple[Any, Any]:
    (tables, arrays), gradient = saved, cotangents[0].astype(jnp.float32)
    for_tables: list[Any] = [None] * len(tables)
    if not all(isinstance(it, QuantizedTable) for it in tables):
        # A step of -1 from zero leaves the gradient itself.
        zeros, state = [jnp.zeros(it.shape, jnp.float32) for it in tables], State(jnp.zeros((), jnp.int32), ())
        attributes = layout.attributes | {"weighted": len(arrays) > 2}
        sums = apply("update", SGD(-1.0), zeros, state, [*arrays, gradient], attributes)[0]
        pairs = zip(tables, sums, strict=True)
        for_tables = [None if isinstance(table, QuantizedTable) else it.astype(table.dtype) for table, it in pairs]
    for_weights = [_weights_gradient(layout, tables, arrays, gradient)[0] for _ in arrays[2:]]
    return for_tables, [None, None, *for_weights]


_lookup.defvjp(_forward, _backward)
