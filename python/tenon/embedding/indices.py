"""The utilities beneath the lookups, which FBGEMM calls `split_embeddings_utils`. All can be used within `jit`."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from tenon.embedding._bags import Bounds, ranked
from tenon.embedding._call import call, integers, like
from tenon.embedding._status import STATUS, Status

__all__ = [
    "Transposed",
    "check_bounds",
    "generate_vbe_metadata",
    "get_infos_metadata",
    "sort_pairs",
    "transpose_embedding_input",
]


def check_bounds(
    indices: ArrayLike,
    offsets: ArrayLike,
    rows: Sequence[int],
    *,
    feature_tables: Sequence[int] | None = None,
    batch_sizes: Sequence[int] | Sequence[Sequence[int]] | None = None,
    bounds: Bounds | Literal["off"] = "refuse",
    allow_padding: bool = False,
) -> tuple[Array, Array, Status]:
    """Checks lookups into tables of so many `rows`, and gives the indices and the offsets as `bounds` would mend them.

    The options are as for `Bags`. Unless `allow_padding`, the last offset must be the number of indices.
    """
    arrays = [integers(indices, "indices"), integers(offsets, "offsets")]
    attributes = {
        "rows": list(rows),
        "feature_tables": None if feature_tables is None else list(feature_tables),
        "batch_sizes": None if batch_sizes is None else ranked(batch_sizes),
        "bounds": bounds,
        "allow_padding": allow_padding,
    }
    indices, offsets, status = call("check_bounds", [*map(like, arrays), STATUS], arrays, attributes)
    return indices, offsets, Status(status)


def sort_pairs(keys: ArrayLike, values: ArrayLike, *, key_bits: int | None = None) -> tuple[Array, Array]:
    """A stable radix sort by integer keys, or by their low `key_bits`. Keys and values have 32 or 64 bits."""
    arrays = [jnp.asarray(keys), jnp.asarray(values)]
    keys, values = call("sort_pairs", [*map(like, arrays)], arrays, {"key_bits": key_bits})
    return keys, values


def get_infos_metadata(batch_size: int, features: int) -> tuple[int, int]:
    """How an info packs a feature and a sample, as `feature << bits | sample`: the bits, and the sample's mask."""
    bits = 32 - int(features).bit_length()
    if features < 1 or bits < 1 or not 0 < batch_size < 1 << bits:
        raise ValueError(
            f"a batch of {batch_size} and {features} features must be positive and fit in 32 bits together"
        )
    return bits, (1 << bits) - 1


def generate_vbe_metadata(
    batch_offsets: ArrayLike,
    rank_offsets: ArrayLike,
    output_offsets: ArrayLike,
    width_offsets: ArrayLike,
    *,
    bags: int,
    sample_bits: int | None = None,
) -> tuple[Array, Array]:
    """For each of the `bags` of a batch whose features differ in size: where its output starts, and its info.

    Args:
        batch_offsets: each feature's first bag, and the number of bags.
        rank_offsets: of the shape `(features, ranks + 1)`: each rank's first sample within each feature.
        output_offsets: where the output of each feature of each rank starts, rank by rank, and its size.
        width_offsets: the running sum of the features' widths, from 0.
    """
    output_offsets = integers(output_offsets, "output_offsets")
    arrays = [
        integers(batch_offsets, "batch_offsets").astype(jnp.int32),
        integers(rank_offsets, "rank_offsets", 2).astype(jnp.int32),
        output_offsets,
        integers(width_offsets, "width_offsets").astype(jnp.int32),
    ]
    results = [jax.ShapeDtypeStruct((bags,), dtype) for dtype in (output_offsets.dtype, jnp.int32)]
    row_offsets, infos = call("generate_vbe_metadata", results, arrays, {"sample_bits": sample_bits})
    return row_offsets, infos


class Transposed(NamedTuple):
    """Lookups grouped into runs, each of one row. A row's key is its number among the rows of all tables."""

    keys: Array
    sorted_keys: Array
    sorted_infos: Array
    run_keys: Array
    run_lengths: Array
    run_count: Array
    run_offsets: Array


def transpose_embedding_input(
    indices: ArrayLike,
    offsets: ArrayLike,
    first_rows: ArrayLike,
    *,
    key_bits: int | None = None,
    bag_infos: ArrayLike | None = None,
    sample_bits: int | None = None,
    unpooled: bool = False,
    runs: int | None = None,
) -> Transposed:
    """Groups lookups by the row that they read.

    Args:
        first_rows: for each feature the key of its table's row 0, then the rows of all tables. That last is the key of
            a negative index and of one in no bag, whose info is -1.
        key_bits: how many low bits tell the keys apart. Fewer sort faster.
        bag_infos: from `generate_vbe_metadata`, if features differ in batch size.
        unpooled: makes an info `position * features + feature`, rather than `feature << sample_bits | sample`.
        runs: how many runs the results have room for. By default, one for each index.
    """
    indices = integers(indices, "indices")
    arrays = [indices, integers(offsets, "offsets"), integers(first_rows, "first_rows")]
    if bag_infos is not None:
        arrays.append(integers(bag_infos, "bag_infos").astype(jnp.int32))
    count, key = len(indices), indices.dtype
    slots, info = count if runs is None else runs, jax.dtypes.canonicalize_dtype(jnp.int64 if unpooled else jnp.int32)
    types = [
        (count, key),
        (count, key),
        (count, info),
        (slots, key),
        *((it, jnp.int32) for it in (slots, 1, slots + 1)),
    ]
    results = [jax.ShapeDtypeStruct((length,), dtype) for length, dtype in types]
    attributes = {"key_bits": key_bits, "sample_bits": sample_bits, "unpooled": unpooled}
    return Transposed(*call("transpose_input", results, arrays, attributes))
