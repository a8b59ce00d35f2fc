"""Table-batched embeddings with fused optimizers, for JAX on `tenon_cpu`, `tenon_cuda` and `tenon_rocm`.

Look up, differentiate the rest of the model with respect to the pooled result, and hand that gradient to `update`:

    @partial(jax.jit, donate_argnums=(0, 1))
    def step(tables, state, bags, labels):
        pooled, _ = embedding.lookup(tables, bags)
        gradient = jax.grad(loss)(pooled, labels)
        return embedding.update(optimizer, tables, state, bags, gradient)

Only the rows that were looked up are touched. `tenon.embedding.indices` has the utilities beneath these.
"""

from tenon.embedding import indices
from tenon.embedding._bags import Bags
from tenon.embedding._lookup import lookup, split, weights_gradient
from tenon.embedding._optimizers import SGD, Adagrad, Adam, Optimizer, RowwiseAdagrad, State
from tenon.embedding._status import BoundsError, Status
from tenon.embedding._tables import QuantizedTable, quantize
from tenon.embedding._update import update, update_rows

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "Bags",
    "BoundsError",
    "Optimizer",
    "QuantizedTable",
    "RowwiseAdagrad",
    "State",
    "Status",
    "indices",
    "lookup",
    "quantize",
    "split",
    "update",
    "update_rows",
    "weights_gradient",
]
