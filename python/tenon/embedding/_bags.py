"""A batch of lookups, and how it lies in the output."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from tenon.embedding import _tables
from tenon.embedding._call import integers

Bounds = Literal["refuse", "repair", "repair_silently", "skip"]
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bags:
    """For each feature and each sample, a bag of rows to look up. It is a pytree whose leaves are the first three.

    Attributes:
        indices: the rows of all bags, feature by feature and then sample by sample. -1 looks up nothing. Any that
            follow the last bag are ignored, so batches can be padded to one length.
        offsets: where each bag starts among the indices, and where the last ends.
        weights: a factor for each index.
        feature_tables: each feature's table, as its position or its key. By default, feature `i` has table `i`.
        batch_sizes: if features differ in batch size, that of each, or a list for each of its size on every rank.
        pooling: "sum" or "mean" of each bag, or "none" for a row of output for each index.
        bounds: what to do about an index out of range or offsets out of order. "refuse" does nothing, "repair" takes
            row 0, and "skip" leaves the lookup out. The status reports it, unless this is "repair_silently".
    """

    indices: ArrayLike
    offsets: ArrayLike
    weights: ArrayLike | None = None
    feature_tables: Sequence[int | str] | None = field(default=None, kw_only=True, metadata=_STATIC)
    batch_sizes: Sequence[int] | Sequence[Sequence[int]] | None = field(default=None, kw_only=True, metadata=_STATIC)
    pooling: Literal["sum", "mean", "none"] = field(default="sum", kw_only=True, metadata=_STATIC)
    bounds: Bounds = field(default="refuse", kw_only=True, metadata=_STATIC)

    def __post_init__(self) -> None:
        # JAX hashes these.
        if self.feature_tables is not None:
            tables = tuple(it if isinstance(it, str) else operator.index(it) for it in self.feature_tables)
            object.__setattr__(self, "feature_tables", tables)
        if self.batch_sizes is not None:
            object.__setattr__(self, "batch_sizes", ranked(self.batch_sizes))
        if self.pooling not in ("sum", "mean", "none"):
            raise ValueError(f"pooling must be 'sum', 'mean' or 'none', not {self.pooling!r}")

    @classmethod
    def from_lengths(
        cls, indices: ArrayLike, lengths: ArrayLike, weights: ArrayLike | None = None, **options: Any
    ) -> Self:
        """From the length of each bag, such as an array of the shape `(features, batch)`."""
        ends = jnp.cumsum(integers(jnp.ravel(lengths), "lengths"))
        return cls(indices, jnp.pad(ends, (1, 0)), weights, **options)

    @classmethod
    def from_padded(
        cls,
        features: Sequence[ArrayLike] | Mapping[str, ArrayLike],
        weights: Sequence[ArrayLike] | Mapping[str, ArrayLike] | None = None,
        **options: Any,
    ) -> Self:
        """From an array for each feature, of the shape `(batch, length)` or `(batch,)`, with -1 for padding.

        Padding does not count towards a mean. A dictionary's keys name tables, and its features are in the order of
        their sorted keys, as in any pytree. `weights` has the same structure.
        """
        if isinstance(features, Mapping):
            options.setdefault("feature_tables", sorted(features))

        def listed(arrays: Any) -> list[Any]:
            return [arrays[key] for key in sorted(features)] if isinstance(features, Mapping) else list(arrays)

        arrays = [integers(it, "a feature's indices", 1 if np.ndim(it) == 1 else 2) for it in listed(features)]
        factors = None if weights is None else [jnp.asarray(it, jnp.float32) for it in listed(weights)]
        if factors is not None and [it.shape for it in factors] != [it.shape for it in arrays]:
            raise ValueError("each feature's weights must have the shape of its indices")
        arrays = [it[:, None] if it.ndim == 1 else it for it in arrays]
        if len({len(it) for it in arrays}) > 1:
            options.setdefault("batch_sizes", [len(it) for it in arrays])

        def joined(arrays: Sequence[Array]) -> Array:
            return jnp.concatenate([it.ravel() for it in arrays])

        offsets = np.cumsum([0, *(it.shape[1] for it in arrays for _ in range(len(it)))], dtype=np.int32)
        bags = cls(joined(arrays), offsets, None if factors is None else joined(factors), **options)
        if bags.pooling != "mean":
            return bags
        shares = joined([jnp.ones(it.shape) / jnp.maximum((it != -1).sum(1, keepdims=True), 1) for it in arrays])
        return replace(bags, weights=shares if bags.weights is None else shares * bags.weights, pooling="sum")


def ranked(batch_sizes: Any) -> tuple[tuple[int, ...], ...]:
    """For each feature, its batch size on each rank."""
    sizes = tuple(tuple(map(operator.index, it if np.ndim(it) else [it])) for it in batch_sizes)
    if len({len(it) for it in sizes}) != 1 or any(size < 0 for it in sizes for size in it):
        raise ValueError(f"batch_sizes must give each feature as many sizes, none negative, unlike {sizes}")
    return sizes


@dataclass(frozen=True)
class Layout:
    """What is static about some bags and their tables."""

    table_names: tuple[str, ...] | None
    feature_tables: tuple[int, ...]
    widths: tuple[int, ...]
    batch_sizes: tuple[tuple[int, ...], ...] | None
    pooling: str
    bounds: str
    shape: tuple[int, ...]

    @property
    def attributes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("feature_tables", "batch_sizes", "pooling", "bounds")}


def _feature_tables(bags: Bags, names: tuple[str, ...] | None, count: int) -> tuple[int, ...]:
    if bags.feature_tables is None:
        if names and count > 1:
            raise ValueError(f"the tables have names, so feature_tables must say which each feature uses: {names}")
        return tuple(range(count))
    positions: dict[int | str, int] = {it: it for it in range(count)}
    positions |= {name: it for it, name in enumerate(names or ())}
    if not bags.feature_tables or (wrong := [it for it in bags.feature_tables if it not in positions]):
        found = repr(wrong[0]) if bags.feature_tables else "nothing"
        raise ValueError(f"feature_tables names {found}, but the tables are {names or f'0 to {count - 1}'}")
    return tuple(positions[it] for it in bags.feature_tables)


def lay_out(tables: Any, bags: Bags) -> Layout:
    leaves, names = _tables.flatten(tables)[0], _tables.names(tables)
    feature_tables = _feature_tables(bags, names, len(leaves))
    widths, count = tuple(leaves[it].shape[1] for it in feature_tables), np.size(bags.offsets) - 1
    sizes = None if bags.batch_sizes is None else ranked(bags.batch_sizes)
    if sizes is None and (count < 0 or count % len(widths)):
        raise ValueError(f"{len(widths)} features need {len(widths)} * batch + 1 offsets, but there are {count + 1}")
    if sizes is not None and (len(sizes), sum(map(sum, sizes))) != (len(widths), count):
        raise ValueError(f"the batch_sizes {sizes} do not fit {len(widths)} features and {count + 1} offsets")
    shape: tuple[int, ...]
    if bags.pooling == "none":
        if len(set(widths)) > 1:
            raise ValueError(f"without pooling all features need one width, but they have {widths}")
        shape = (np.size(bags.indices), widths[0])
    elif sizes is None:
        shape = (count // len(widths), sum(widths))
    else:
        shape = (sum(sum(ranks) * width for ranks, width in zip(sizes, widths, strict=True)),)
    return Layout(names, feature_tables, widths, sizes, bags.pooling, bags.bounds, shape)


def operands(bags: Bags) -> list[Array]:
    """The indices, the offsets, and the weights if there are any."""
    arrays = [integers(bags.indices, "indices"), integers(bags.offsets, "offsets")]
    return arrays if bags.weights is None else [*arrays, floats(bags.weights, arrays[0].shape, "the weights")]


def floats(values: ArrayLike, shape: tuple[int, ...], name: str) -> Array:
    array = jnp.asarray(values, jnp.float32)
    if array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, not {array.shape}")
    return array
