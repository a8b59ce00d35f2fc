"""Wrong indices and offsets. On a GPU, the stand-in driver also reports any access outside an array."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import reference
from cases import assert_close, batch, check_lookup, check_update, cpu_only, some_gradient, some_state, train, widened
from tenon import embedding

SHAPES, FEATURES = [(9, 8), (300, 4, "float16")], {"feature_tables": [1, 0, 0, 1], "batch_sizes": [3, 0, 6, 2]}


def spoiled(bags, seed):
    """With wrong indices, offsets or both: near the limits of the tables, or at those of the type."""
    random, limits = np.random.default_rng(seed), np.iinfo(bags.indices.dtype)
    values = [limits.min, limits.max, limits.max // 2 + 1, -2, -1, 0, 9, 300, len(bags.indices), len(bags.indices) + 1]
    indices, offsets = bags.indices.copy(), bags.offsets.copy()
    for array in [[indices], [offsets], [indices, offsets]][seed % 3]:
        count = random.choice([1, 3, len(array)])
        array[random.integers(0, len(array), count)] = random.choice(values, count)
    return replace(bags, indices=indices, offsets=offsets)


@partial(jax.jit, static_argnums=0)
def everything(optimizer, tables, state, bags, gradient):
    calls = embedding.lookup(tables, bags), embedding.weights_gradient(tables, bags, gradient)
    return *calls, embedding.update(optimizer, tables, state, bags, gradient)


@pytest.mark.parametrize(
    ("bounds", "pooling", "is_wide"), [("refuse", "sum", False), ("repair", "mean", True), ("skip", "none", False)]
)
def test_any_values_are_refused_or_repaired(bounds, pooling, is_wide):
    shapes = [(9, 4), SHAPES[1]] if pooling == "none" else SHAPES
    tables, good = batch(shapes, weighted=True, bounds=bounds, pooling=pooling, **FEATURES)
    optimizer, kinds = embedding.RowwiseAdagrad(0.1), set()
    state, gradient = some_state(optimizer, tables), some_gradient(tables, good)
    for seed in range(24):
        bags = spoiled(widened(good) if is_wide else good, seed)
        with jax.enable_x64(is_wide):
            output, for_weights, updated = everything(optimizer, tables, state, bags, gradient)
        expected, status = reference.lookup(tables, bags)
        assert_close(output[0], expected)
        assert_close(for_weights[0], reference.gradients(tables, bags, gradient)[1])
        jax.tree.map(
            assert_close,
            (updated[0], list(updated[1].moments)),
            reference.update(optimizer, tables, state, bags, gradient),
        )
        for results in output, for_weights, updated:
            assert_array_equal(results[-1].values, status)
        if status[5]:
            jax.tree.map(assert_array_equal, updated[:2], (tables, state))
        kinds.add(status[0])
    assert kinds >= {1, 2}


@cpu_only
def test_faults_are_found_in_any_task():
    tables, bags = batch(SHAPES, 2000, 40, bounds="repair")
    bags.indices[[70_000, 50_000, 78_000]] = 300
    assert check_lookup(tables, bags)[1].values.tolist() == [2, 3, 1, 1, 50_000, 0]
    check_update(embedding.SGD(0.001), tables, replace(bags, bounds="refuse"))


def test_numbers_that_are_not_finite_stay_in_their_rows():
    tables, optimizer = [np.ones((4, 4), np.float32)], embedding.RowwiseAdagrad(0.1, max_norm=1)
    bags = embedding.Bags(np.int32([1, -1, 2, 3]), np.int32([0, 1, 3, 4]), np.float32([np.nan, np.nan, 1, 1]))
    gradient = np.float32([[1] * 4, [1] * 4, [np.inf] * 4])
    (table,), _, _ = train(optimizer, jax.device_put(tables), optimizer.init(tables), bags, gradient)
    assert np.isfinite(np.asarray(table)).all(1).tolist() == [True, False, True, False]


@cpu_only
def test_a_report_names_the_table():
    tables = {"item": np.ones((5, 2), np.float32), "user": np.ones((3, 2), np.float32)}
    bags = embedding.Bags(np.int32([2, 3, 4]), np.int32([0, 2, 3]), feature_tables=["user", "item"])
    with pytest.raises(embedding.BoundsError, match=r"indices\[1\] is out of range for table 'user' \(feature 0\)"):
        embedding.lookup(tables, bags)[1].check()
    embedding.lookup(tables, replace(bags, feature_tables=["item", "item"], indices=np.int32([2, 3, 4])))[1].check()


def test_the_check_by_itself_in_every_mode():
    modes = [("refuse", True), ("repair", False), ("repair_silently", True), ("skip", True), ("off", False)]
    rows, sizes = [9, 300], {**FEATURES, "batch_sizes": [3, 0, 4500, 2]}
    good = batch(SHAPES, longest=1, **sizes)[1]

    @jax.jit
    def check(indices, offsets):
        run = partial(embedding.indices.check_bounds, indices, offsets, rows, **sizes)
        return [run(bounds=bounds, allow_padding=allow_padding) for bounds, allow_padding in modes]

    for bags in good, *(spoiled(good, seed) for seed in range(4)):
        for (bounds, allow_padding), results in zip(modes, check(bags.indices, bags.offsets), strict=True):
            *arrays, status = reference.check(
                rows, replace(bags, bounds=bounds.replace("off", "repair_silently")), allow_padding
            )
            arrays = [bags.indices, bags.offsets] if bounds in ("refuse", "off") else arrays
            jax.tree.map(assert_array_equal, [*results[:2], results[2].values], [*arrays, np.int32(status)])
