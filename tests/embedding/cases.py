"""Seeded inputs, and comparisons with the reference."""

import os
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reference
from tenon import embedding

PLATFORM = os.environ.get("TENON_TEST_PLATFORM", "tenon_cpu")
cpu_only = pytest.mark.cpu_only
TOLERANCES = {"float32": 3e-5, "float16": 1e-3, "bfloat16": 8e-3}


def table(random, rows, width, kind="float32"):
    if not kind.startswith("int"):
        return random.standard_normal((rows, width)).astype(jnp.dtype(kind))
    bits = int(kind[3:])
    header = (random.standard_normal((rows, 2)) * [2.0**-bits, 1]).astype(np.float16).view(np.uint8)
    return embedding.QuantizedTable(np.hstack([header, random.integers(0, 256, (rows, width * bits // 8), "u1")]), bits)


def batch(shapes, samples=5, longest=6, weighted=False, seed=0, **options):
    """Tables, and bags with some empty, some lookups of -1, and padding at both ends that is out of range."""
    random = np.random.default_rng(seed)
    tables = [table(random, *shape) for shape in shapes]
    features = options.get("feature_tables", range(len(tables)))
    sizes = np.reshape(options.get("batch_sizes", [samples] * len(features)), (len(features), -1)).sum(1)
    lengths = [random.integers(0, longest + 1, size) for size in sizes]
    indices = [random.integers(-1, shapes[it][0], some.sum()) for it, some in zip(features, lengths, strict=True)]
    indices = np.concatenate([[1 << 30], *indices, [-7, 1 << 30]]).astype(np.int32)
    offsets = np.concatenate([[1], *lengths]).cumsum().astype(np.int32)
    weights = random.standard_normal(len(indices)).astype(np.float32) if weighted else None
    return tables, embedding.Bags(indices, offsets, weights, **options)


def widened(bags):
    return replace(bags, indices=bags.indices.astype(np.int64), offsets=bags.offsets.astype(np.int64))


def some_gradient(tables, bags):
    shape = reference.terms([reference.numbers(it) for it in tables], bags)[0]
    return np.random.default_rng(1).standard_normal(shape).astype(np.float32)


def some_state(optimizer, tables):
    """As if after three steps."""
    random, shapes = np.random.default_rng(2), jax.eval_shape(optimizer.init, tables).moments
    return embedding.State(np.int32(3), jax.tree.map(lambda it: random.random(it.shape, np.float32) + 0.1, shapes))


def assert_close(actual, expected, slack=1):
    tolerance = slack * TOLERANCES[actual.dtype.name]
    assert actual.shape == expected.shape
    assert_allclose(np.asarray(actual).astype(np.float64), expected, tolerance, tolerance)


def check_lookup(tables, bags, dtype="float32", slack=1):
    output, status = jax.jit(partial(embedding.lookup, dtype=dtype))(tables, bags)
    expected, expected_status = reference.lookup(tables, bags)
    assert output.dtype == dtype
    assert_close(output, expected, slack)
    assert_array_equal(status.values, expected_status)
    return output, status


@partial(jax.jit, static_argnums=0, donate_argnums=(1, 2))
def train(optimizer, tables, state, bags, gradient):
    return embedding.update(optimizer, tables, state, bags, gradient)


def check_update(optimizer, tables, bags, slack=1):
    state, gradient = some_state(optimizer, tables), some_gradient(tables, bags)
    new_tables, new_state, status = train(optimizer, *jax.tree.map(jnp.array, (tables, state)), bags, gradient)
    expected, touched = (
        reference.update(optimizer, tables, state, bags, gradient),
        reference.gradients(tables, bags, gradient)[2],
    )
    for old, new, wanted in zip(
        *map(jax.tree.leaves, [(tables, state.moments), (new_tables, new_state.moments), expected]), strict=True
    ):
        assert new.dtype == old.dtype
        assert_close(new, wanted, slack)
    for number, (old, new) in enumerate(zip(tables, new_tables, strict=True)):
        others = [row for row in range(len(old)) if (number, row) not in touched]
        assert np.asarray(new)[others].tobytes() == old[others].tobytes()
    assert_array_equal(status.values, reference.check([len(it) for it in tables], bags)[2])
    assert new_state.step == (3 if status.values.tolist()[5] else 4)
    return new_tables, new_state, status
