"""Tables, of floats or quantized."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

_HEADER_BYTES = 4
FLOATS = (jnp.float32, jnp.float16, jnp.bfloat16)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class QuantizedTable:
    """A table for inference, laid out as FBGEMM's on the CPU.

    A row of `data`, which is `uint8`, is a `float16` scale and bias, then codes of 8 or 4 `bits`, lowest bits first.
    """

    data: Array
    bits: int = field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, int]:
        """The rows, and the numbers in each."""
        return self.data.shape[0], (self.data.shape[1] - _HEADER_BYTES) * 8 // self.bits

    def dequantize(self) -> Array:
        """The numbers that a lookup sees, as `float32`."""
        data = jnp.asarray(self.data)
        header = lax.bitcast_convert_type(data[:, :_HEADER_BYTES].reshape(-1, 2, 2), jnp.float16).astype(jnp.float32)
        codes = data[:, _HEADER_BYTES:]
        if self.bits == 4:
            codes = jnp.stack([codes & 15, codes >> 4], -1).reshape(self.shape)
        return header[:, :1] * codes + header[:, 1:]


def quantize(table: ArrayLike, bits: int) -> QuantizedTable:
    """Rounds each row to `2**bits` even steps from its least number to its greatest. It runs on any platform."""
    numbers = jnp.asarray(table, jnp.float32)
    if bits not in (4, 8):
        raise ValueError(f"a table is quantized to 4 or 8 bits, not {bits}")
    if numbers.ndim != 2 or numbers.shape[1] * bits % 8:
        raise ValueError(f"a table must be a matrix whose rows fill whole bytes, unlike {numbers.shape} at {bits} bits")
    # The codes are made for the scale and the bias as they will be stored.
    bias = numbers.min(1, keepdims=True).astype(jnp.float16)
    scale = ((numbers.max(1, keepdims=True) - bias) / (2**bits - 1)).astype(jnp.float16)
    scale = jnp.where(scale == 0, 1, scale)
    codes = jnp.round((numbers - bias) * (1 / scale.astype(jnp.float32))).clip(0, 2**bits - 1).astype(jnp.uint8)
    if bits == 4:
        codes = codes[:, ::2] | codes[:, 1::2] << 4
    header = [lax.bitcast_convert_type(number[:, 0], jnp.uint8) for number in (scale, bias)]
    return QuantizedTable(jnp.concatenate([*header, codes], 1), bits)


Table = Array | QuantizedTable


def flatten(tables: Any) -> tuple[list[Table], Any]:
    """The tables of a pytree, and its structure."""
    leaves, structure = jax.tree.flatten(tables, is_leaf=lambda it: isinstance(it, QuantizedTable))
    leaves = [it if isinstance(it, QuantizedTable) else jnp.asarray(it) for it in leaves]
    if not leaves:
        raise ValueError("there must be at least one table")
    for number, table in enumerate(leaves):
        if isinstance(table, QuantizedTable):
            if table.bits not in (4, 8) or table.data.ndim != 2 or table.data.dtype != jnp.uint8:
                raise TypeError(f"quantized table {number} must be a matrix of uint8 with codes of 4 or 8 bits")
        elif table.ndim != 2 or table.dtype not in FLOATS:
            found = f"{table.dtype}{list(table.shape)}"
            raise TypeError(f"table {number} must be a matrix of float32, float16 or bfloat16, not {found}")
    return leaves, structure


def flatten_floats(tables: Any) -> tuple[list[Array], Any]:
    """The same, for tables that are to be trained."""
    leaves, structure = flatten(tables)
    floats = [it for it in leaves if not isinstance(it, QuantizedTable)]
    if len(floats) < len(leaves):
        raise TypeError("a quantized table is for inference, and cannot be updated")
    return floats, structure


def names(tables: Any) -> tuple[str, ...] | None:
    """If the tables are a dictionary of them, its keys in the order of its leaves."""
    if not isinstance(tables, Mapping):
        return None
    paths = [path for path, _ in jax.tree.leaves_with_path(tables, is_leaf=lambda it: isinstance(it, QuantizedTable))]
    return tuple(str(path[0].key) for path in paths) if all(len(path) == 1 for path in paths) else None
