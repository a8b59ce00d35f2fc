"""Trains a small recommendation model in the style of DLRM, on clicks that are made up.

The tables learn through `tenon.embedding`, which touches only the rows of a batch, and the dense layers through Optax.

JAX_PLATFORMS=tenon_cpu python examples/jax/dlrm.py
"""

import argparse
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from tenon import embedding

ROWS = {"user": 100_000, "item": 50_000, "category": 100}
# The table and the longest bag of each feature. The item on offer and those in the history share a table.
FEATURES = [("user", 1), ("item", 1), ("item", 12), ("category", 3)]
BATCH, WIDTH, NUMBERS = 512, 16, 4
PAIRS = np.triu_indices(len(FEATURES) + 1, 1)
SPARSE, DENSE = embedding.RowwiseAdagrad(0.2), optax.adam(3e-3)

Layers = list[tuple[Array, Array]]


class Model(NamedTuple):
    tables: dict[str, Array]
    table_state: embedding.State
    layers: tuple[Layers, Layers]
    layer_state: Any


def make_batch(random: np.random.Generator) -> tuple[embedding.Bags, Array, Array]:
    """A few ids are far more common than the rest. A click depends on a hidden trait of the user and of the item."""
    ids = [(random.zipf(1.3, (BATCH, longest)) - 1) % ROWS[table] for table, longest in FEATURES]
    for some in ids:
        some[np.arange(some.shape[1]) > random.integers(0, some.shape[1], (BATCH, 1))] = -1
    numbers = random.standard_normal((BATCH, NUMBERS))
    liking = 4 * np.sin(ids[0][:, 0]) * np.cos(ids[1][:, 0]) + 3 * np.sin(2 * ids[1][:, 0]) + numbers[:, 0]
    bags = embedding.Bags.from_padded(ids, feature_tables=[table for table, _ in FEATURES], pooling="mean")
    return bags, jnp.asarray(numbers), jnp.asarray(random.logistic(size=BATCH) < liking)


def make_model(key: Array) -> Model:
    keys, weights = iter(jax.random.split(key, 8)), jax.nn.initializers.lecun_normal()
    tables = {name: 0.05 * jax.random.normal(next(keys), (rows, WIDTH)) for name, rows in ROWS.items()}
    bottom, top = (
        [(weights(next(keys), shape), jnp.zeros(shape[1])) for shape in pairwise(widths)]
        for widths in [(NUMBERS, 32, WIDTH), (WIDTH + len(PAIRS[0]), 64, 1)]
    )
    return Model(tables, SPARSE.init(tables), (bottom, top), DENSE.init((bottom, top)))


def perceptron(layers: Layers, x: Array) -> Array:
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def loss(layers: tuple[Layers, Layers], pooled: Array, numbers: Array, clicks: Array) -> Array:
    dense = perceptron(layers[0], numbers)
    vectors = jnp.concatenate([dense, pooled], 1).reshape(BATCH, -1, WIDTH)
    interactions = jnp.einsum("bik,bjk->bij", vectors, vectors)[:, *PAIRS]
    logits = perceptron(layers[1], jnp.concatenate([dense, interactions], 1))[:, 0]
    return jnp.mean(optax.sigmoid_binary_cross_entropy(logits, clicks))


@partial(jax.jit, donate_argnums=0)
def step(model: Model, bags: embedding.Bags, numbers: Array, clicks: Array) -> tuple[Model, Array, embedding.Status]:
    pooled, _ = embedding.lookup(model.tables, bags)
    value, (for_layers, for_pooled) = jax.value_and_grad(loss, (0, 1))(model.layers, pooled, numbers, clicks)
    tables, table_state, status = embedding.update(SPARSE, model.tables, model.table_state, bags, for_pooled)

    updates, layer_state = DENSE.update(for_layers, model.layer_state)
    # A batch that the tables refuse teaches the layers nothing either.
    old, new = (model.layers, model.layer_state), (optax.apply_updates(model.layers, updates), layer_state)
    return Model(tables, table_state, *jax.tree.map(partial(jnp.where, status.refused), old, new)), value, status


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    steps = parser.parse_args().steps

    print(f"training on {jax.default_backend()} ({jax.devices()[0].client.platform_version.splitlines()[-1]})")
    model, random = make_model(jax.random.key(0)), np.random.default_rng(0)
    for index in range(steps):
        model, value, status = step(model, *make_batch(random))
        status.check()
        if index % 25 == 0 or index == steps - 1:
            print(f"step {index:4}  loss {value:.6f}")


if __name__ == "__main__":
    main()
