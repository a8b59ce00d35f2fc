"""The optimizers that `update` applies to the rows that were looked up. Other rows, and their state, do not change."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from tenon.embedding import _tables


class State(NamedTuple):
    """An optimizer's state: the steps taken, and for each of its moments a pytree of `float32` like the tables."""

    step: Array
    moments: tuple[Any, ...]


@dataclass(frozen=True)
class Optimizer:
    """What the optimizers have in common. It is not for subclassing, since the rules are compiled into the plugins.

    Attributes:
        learning_rate: a number, which may be traced, or a function of the steps taken, such as an Optax schedule.
        weight_decay: with the `decay_mode` "l2", this multiple of a row is added to its gradient. With "decoupled", the
            row shrinks by this multiple of the learning rate.
        max_norm: unless 0, a row that is longer after its step is scaled down to it.
        stochastic_rounding: rounds a 16-bit table up or down at random, so that small steps count on average. The
            choice follows from the step, the row and the column.
    """

    learning_rate: ArrayLike | Callable[[Array], ArrayLike] = 0.01
    _: KW_ONLY
    weight_decay: float = 0.0
    decay_mode: Literal["l2", "decoupled"] = "l2"
    max_norm: float = 0.0
    stochastic_rounding: bool = False

    _name: ClassVar[str]
    _moments: ClassVar[int]

    def init(self, tables: Any) -> State:
        """The state before the first step."""
        leaves, structure = _tables.flatten_floats(tables)

        def zeros(table: Array) -> Array:
            return jnp.zeros(self._moment_shape(table.shape), jnp.float32, device=_device(table))

        moments = tuple(structure.unflatten(map(zeros, leaves)) for _ in range(self._moments))
        return State(jnp.zeros((), jnp.int32), moments)

    def _moment_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape

    def _attributes(self) -> dict[str, Any]:
        values = {it.name: getattr(self, it.name) for it in fields(self) if it.name != "learning_rate"}
        values |= {it.name: float(values[it.name]) for it in fields(self) if it.type is float}
        return {"optimizer": self._name, **values}


def _device(array: Array) -> Any:
    is_placed = not isinstance(array, jax.core.Tracer) and array.committed and len(array.devices()) == 1
    return array.device if is_placed else None


@dataclass(frozen=True)
class SGD(Optimizer):
    """`row -= learning_rate * gradient`"""

    _name, _moments = "sgd", 0


@dataclass(frozen=True, kw_only=True)
class Adagrad(Optimizer):
    """Divides each number's step by `epsilon` plus the root of the sum of its squared gradients."""

    epsilon: float = 1e-8

    _name, _moments = "adagrad", 1


@dataclass(frozen=True, kw_only=True)
class RowwiseAdagrad(Optimizer):
    """Adagrad with one number of state for each row, which sums the means of its squared gradients."""

    epsilon: float = 1e-8

    _name, _moments = "rowwise_adagrad", 1

    def _moment_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[:1]


@dataclass(frozen=True, kw_only=True)
class Adam(Optimizer):
    """Adam, in which a row's moments decay only when it is looked up. The bias correction goes by all steps."""

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    _name, _moments = "adam", 2
