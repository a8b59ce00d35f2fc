"""Applying gradients to the rows that were looked up."""

from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from tenon.embedding import _tables
from tenon.embedding._bags import Bags, Bounds, floats, lay_out, operands
from tenon.embedding._call import call, integers, like
from tenon.embedding._optimizers import Optimizer, State
from tenon.embedding._status import STATUS, Status

Tables = TypeVar("Tables")


def update(
    optimizer: Optimizer, tables: Tables, state: State, bags: Bags, gradient: ArrayLike
) -> tuple[Tables, State, Status]:
    """Takes one step, given the gradient with respect to the output of `lookup(tables, bags)`.

    All of a row's gradients are summed first, in a fixed order. Call it within a `jit` to which the tables and the
    state are donated, or else they are copied. If the step is refused, both come back as they were.
    """
    layout = lay_out(tables, bags)
    leading = [*operands(bags), floats(gradient, layout.shape, "the gradient")]
    attributes = layout.attributes | {"weighted": bags.weights is not None}
    tables, state, status = apply("update", optimizer, tables, state, leading, attributes)
    return tables, state, Status(status, layout.table_names)


def update_rows(
    optimizer: Optimizer,
    table: Array,
    state: State,
    indices: ArrayLike,
    gradient: ArrayLike,
    *,
    bounds: Bounds = "refuse",
) -> tuple[Array, State, Status]:
    """Takes one step on one table, given a row of `gradient` for each of `indices`. Equal indices are merged."""
    indices, (leaf,) = integers(indices, "indices"), _tables.flatten_floats(table)[0]
    leading = [indices, floats(gradient, (len(indices), leaf.shape[1]), "the gradient")]
    table, state, status = apply("update_rows", optimizer, table, state, leading, {"bounds": bounds})
    return table, state, Status(status)


def apply(
    name: str, optimizer: Optimizer, tables: Tables, state: State, leading: Sequence[Array], attributes: dict[str, Any]
) -> tuple[Tables, State, Array]:
    """Makes a call whose operands are `leading`, the learning rate, the step, the tables and their moments."""
    leaves, structure = _tables.flatten_floats(tables)
    moments = [jnp.asarray(it) for it in jax.tree.leaves(state.moments)]
    if [it.shape for it in moments] != [optimizer._moment_shape(it.shape) for it in leaves] * optimizer._moments:
        raise ValueError(f"the state is not one that {type(optimizer).__name__}.init gives for these tables")
    step = jnp.asarray(state.step, jnp.int32)
    rate = optimizer.learning_rate(step) if callable(optimizer.learning_rate) else optimizer.learning_rate
    # The count stops at its limit, rather than wrap.
    following = step + (step < jnp.iinfo(jnp.int32).max)
    leading, arrays = [*leading, floats(rate, (), "the learning rate"), following], [*leaves, *moments]

    aliases = {len(leading) + position: position for position in range(len(arrays))}
    attributes = attributes | optimizer._attributes()
    *arrays, status = call(name, [*map(like, arrays), STATUS], [*leading, *arrays], attributes, aliases)
    tables, *groups = (structure.unflatten(arrays[it : it + len(leaves)]) for it in range(0, len(arrays), len(leaves)))
    return tables, State(jnp.where(Status(status).refused, step, following), tuple(groups)), status
