"""Lookups and their derivatives, against the NumPy reference."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reference
from cases import assert_close, batch, check_lookup, cpu_only, some_gradient, widened
from tenon import embedding

KINDS = ["float32", "float16", "bfloat16", "int8", "int4"]
# Widths for every vector, every count of registers, and overlapping last columns.
EVERY_WIDTH = [(9, width, kind) for kind in KINDS for width in (2, 6, 10, 18, 34, 118, 128, 310)] + [(3, 1), (4, 37)]
MIXED = [(50, 16), (7, 4, "float16"), (20, 72, "bfloat16"), (9, 12, "int8"), (30, 20, "int4")]
SHARED = {"feature_tables": [1, 0, 4, 1, 3, 2]}
RANKS = {"feature_tables": [1, 0, 1], "batch_sizes": [[2, 0, 3], [0, 0, 0], [1, 4, 2]]}


@pytest.mark.parametrize(
    ("shapes", "options", "dtype"),
    [
        (EVERY_WIDTH, {"weighted": True}, "float32"),
        (MIXED, {**SHARED, "pooling": "mean"}, "float16"),
        (MIXED, {**RANKS, "pooling": "mean", "weighted": True}, "bfloat16"),
        ([(9, 24, kind) for kind in KINDS], {"pooling": "none", "weighted": True}, "float32"),
        ([(300, 4)] * 140, {"samples": 31, "longest": 2}, "float32"),
    ],
)
def test_matches_the_reference(shapes, options, dtype):
    assert check_lookup(*batch(shapes, **options), dtype)[1].ok


def test_indices_of_64_bits_are_not_truncated():
    tables, bags = batch(MIXED[:2], bounds="skip")
    bags = widened(bags)
    bags.indices[3] = (1 << 32) + 1
    with jax.enable_x64(True):
        assert check_lookup(tables, bags)[1].position == 3
    assert embedding.lookup(tables, bags)[1].position == 3


@pytest.mark.parametrize("offsets", [[0], [0, 0, 0]])
def test_nothing_to_look_up(offsets):
    tables, bags = [np.ones((3, 4), np.float32)], embedding.Bags(np.zeros(0, np.int32), np.int32(offsets))

    @jax.jit
    def both(tables, bags):
        return jax.value_and_grad(lambda tables: embedding.lookup(tables, bags)[0].sum())(tables)

    total, (gradient,) = both(tables, bags)
    assert total == 0
    assert_array_equal(gradient, np.zeros((3, 4)))


@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        (MIXED, {**SHARED, "pooling": "mean"}),
        ([(9, 7), (5, 150, "float16")], RANKS),
        ([(9, 8)] * 2, {"pooling": "none"}),
    ],
)
def test_gradients_of_tables_and_weights(shapes, options):
    tables, bags = batch(shapes, weighted=True, **options)
    gradient, floats = some_gradient(tables, bags), [it for it in tables if isinstance(it, np.ndarray)]

    def loss(floats, weights):
        output, _ = embedding.lookup([*floats, *tables[len(floats) :]], replace(bags, weights=weights))
        return (output * gradient).sum()

    for_tables, for_weights = jax.jit(jax.grad(loss, (0, 1)))(floats, bags.weights)
    expected = reference.gradients(tables, bags, gradient)
    assert_close(for_weights, expected[1])
    for table, actual, wanted in zip(floats, for_tables, expected[0], strict=False):
        assert actual.dtype == table.dtype
        assert_close(actual, wanted)


@cpu_only
def test_weights_gradient_by_itself():
    tables, bags = batch(EVERY_WIDTH)
    gradient = some_gradient(tables, bags)
    assert_close(
        embedding.weights_gradient(tables, bags, gradient)[0], reference.gradients(tables, bags, gradient)[1], 3
    )


@cpu_only
@pytest.mark.parametrize("bits", [4, 8])
def test_quantizing_is_within_half_a_step(bits):
    numbers = np.random.default_rng(0).standard_normal((20, 32)).astype(np.float32)
    numbers[3] = 0.25
    table = embedding.quantize(numbers, bits)
    assert table.shape == numbers.shape
    assert_close(table.dequantize(), reference.numbers(table))
    assert (abs(reference.numbers(table) - numbers) <= np.ptp(numbers, 1)[:, None] / (2**bits - 1) * 0.51).all()


@cpu_only
@pytest.mark.parametrize("pooling", ["sum", "mean"])
def test_named_tables_and_padded_features(pooling):
    tables = {"user": np.arange(12, dtype="f4").reshape(3, 4), "item": np.arange(10, dtype="f4").reshape(5, 2)}
    bags = embedding.Bags.from_padded(
        {"user": np.int32([2, 0]), "item": np.int32([[1, 4], [3, -1], [-1, -1]])}, pooling=pooling
    )
    item, user = embedding.split(jax.jit(embedding.lookup)(tables, bags)[0], tables, bags)
    assert_array_equal(user, tables["user"][[2, 0]])
    assert_array_equal(item, [[10, 12] if pooling == "sum" else [5, 6], [6, 7], [0, 0]])


@cpu_only
def test_splitting_joins_the_ranks():
    tables, bags = batch(MIXED, **RANKS)
    whole = replace(bags, batch_sizes=[5, 0, 7])
    parts = [embedding.split(embedding.lookup(tables, it)[0], tables, it) for it in (bags, whole)]
    assert [it.shape for it in parts[0]] == [(5, 4), (0, 16), (7, 4)]
    jax.tree.map(assert_array_equal, *parts)


@cpu_only
def test_within_vmap_and_an_export():
    table = jnp.arange(12.0).reshape(6, 2)

    def pooled(indices):
        return embedding.lookup(table, embedding.Bags.from_lengths(indices, np.int32([[1, 2]])))[0]

    indices = np.int32([[0, 1, 2], [5, 4, 4]])
    assert_allclose(jax.vmap(pooled)(indices), [[[0, 1], [6, 8]], [[10, 11], [16, 18]]])
    allowed = [jax.export.DisabledSafetyCheck.custom_call("tenon_embedding_lookup")]
    exported = jax.export.export(jax.jit(pooled), disabled_checks=allowed)(indices[0])
    assert_allclose(exported.call(indices[1]), [[10, 11], [16, 18]])


@cpu_only
def test_another_platform_is_refused_by_name():
    refusal = pytest.raises(NotImplementedError, match=r"tenon_cpu.* not on XLA's cpu")
    with jax.default_device(jax.devices("cpu")[0]), refusal:
        jax.jit(embedding.lookup)(*batch(MIXED))


@cpu_only
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"feature_tables": [0, 7]}, "names 7, but the tables are 0 to 4"),
        ({"feature_tables": [0, 1]}, r"2 features need 2 \* batch \+ 1 offsets, but there are 26"),
        ({"batch_sizes": [1, 2, 3, 4, 5]}, "do not fit 5 features and 26 offsets"),
        ({"pooling": "none"}, "all features need one width"),
        ({"pooling": "max"}, "pooling must be"),
        ({"bounds": "off"}, 'bounds must be one of "refuse"'),
        ({"weights": np.ones(2)}, "the weights must have the shape"),
        ({"indices": np.ones(4)}, "indices must be integers"),
    ],
)
def test_mistakes_are_named(change, message):
    tables, bags = batch(MIXED)
    with pytest.raises((ValueError, TypeError, jax.errors.JaxRuntimeError), match=message):
        embedding.lookup(tables, replace(bags, **change))
