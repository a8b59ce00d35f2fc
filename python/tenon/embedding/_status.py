"""What the bounds check found."""

from dataclasses import dataclass, field

import jax
import numpy as np
from jax import Array

STATUS = jax.ShapeDtypeStruct((6,), np.int32)


class BoundsError(IndexError):
    """An index was out of range, or offsets were out of order."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Status:
    """The outcome of a call's bounds check. After `scan` or `vmap`, each property has a value for each step."""

    values: Array
    table_names: tuple[str, ...] | None = field(default=None, metadata={"static": True})

    @property
    def ok(self) -> Array:
        return self.kind == 0

    @property
    def kind(self) -> Array:
        """0 if all is well, 1 if an offset is wrong, and otherwise 2 if an index is."""
        return self.values[..., 0]

    @property
    def count(self) -> Array:
        """How many offsets and indices are wrong."""
        return self.values[..., 1]

    @property
    def feature(self) -> Array:
        """The feature of the first fault, or -1."""
        return self.values[..., 2]

    @property
    def table(self) -> Array:
        """The position of that feature's table among the leaves of the tables, or -1."""
        return self.values[..., 3]

    @property
    def position(self) -> Array:
        """Where the first fault is among the offsets or the indices, or -1."""
        return self.values[..., 4]

    @property
    def refused(self) -> Array:
        """Whether the call did nothing for that reason."""
        return self.values[..., 5] != 0

    def check(self) -> None:
        """Waits for the status, outside `jit`.

        Raises:
            BoundsError: if anything was wrong, even if it was repaired.
        """
        values = np.asarray(self.values)
        for step in np.argwhere(values[..., 0]):
            kind, count, feature, table, position, refused = values[tuple(step)].tolist()
            name = repr(self.table_names[table]) if self.table_names else table
            fault = (
                f"offsets[{position}] is out of order or range" if kind == 1 else f"indices[{position}] is out of range"
            )
            where = f" in step {', '.join(map(str, step))}" if step.size else ""
            outcome = "the call was refused" if refused else "the call went on"
            raise BoundsError(f"{fault} for table {name} (feature {feature}){where}; with {count} wrong, {outcome}")
