"""Programs whose right value is known, and which a compiler gets wrong by reordering, rounding or fusing carelessly.

The tests of the CPU and of the GPUs import these, and each has a fixture `length` for the terms of a long sum.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

each = pytest.mark.parametrize


def generator():
    return np.random.default_rng(0)


@each("dtype", ["float32", "bfloat16", "int32", "bool"])
@each(("shape", "axis"), [((65,), 0), ((9, 300), 1), ((300, 20), 0), ((70_000,), 0)])
def test_the_first_extreme_or_nan_wins(length, dtype, shape, axis):
    is_float = jnp.issubdtype(dtype, jnp.floating)
    search = jax.jit(lambda x: (jnp.argmax(x, axis), jnp.argmin(x, axis)))
    for values in [[0, 1, -1], *([[0.0, -0.0], [-np.inf], [np.inf, -np.inf, 1, 2, 3, np.nan]] * is_float)]:
        x = np.asarray(jnp.asarray(generator().choice(values, shape)).astype(dtype))
        assert_array_equal(search(x), [np.argmax(x.astype("f"), axis), np.argmin(x.astype("f"), axis)])


@each(("shape", "axes"), [((65,), (0,)), ((5000,), (0,)), ((4099,), (0,)), ((700, 40), (0,)), ((30, 3, 50), (0, 2))])
def test_a_combiner_that_does_not_commute_keeps_its_order(length, shape, axes):
    def compose(first, second):  # Of the maps x -> a * x + b, modulo 2 ** 32.
        return first[0] * second[0], first[1] * second[0] + second[1]

    a, b = generator().integers(1 << 32, size=(2, *shape), dtype=np.uint32) | 1
    identity = (np.uint32(1), np.uint32(0))
    count = np.prod([shape[axis] for axis in axes])
    terms = [np.moveaxis(it, axes, range(len(axes))).reshape(count, -1) for it in (a, b)]
    expected = identity
    for term in zip(*terms, strict=True):
        expected = compose(expected, term)
    assert_array_equal(np.reshape(lax.reduce((a, b), identity, compose, axes), (2, -1)), expected)


SUMS = {
    "all": lambda x: x.sum(),
    "rows": lambda x: jnp.stack([x, x], 0).sum(1),
    "columns": lambda x: lax.optimization_barrier(jnp.stack([x] * 3, 1)).sum(0),
    "running": lambda x: jnp.cumsum(x)[-1],
    "running backwards": lambda x: lax.cumsum(x, reverse=True)[0],
    "running columns": lambda x: jnp.cumsum(jnp.stack([x, x], 1), 0)[-1],
    "windows": lambda x: lax.reduce_window(jnp.append(x, x[:2]), 0.0, lax.add, x.shape, (1,), "VALID"),
    "scattered": lambda x: jax.ops.segment_sum(x, (x > 0).astype(int), 3)[1],
    "scattered with a skew": lambda x: jax.ops.segment_sum(jnp.tile(x / 2, 2), jnp.tile(x > 0, 2) * 1, len(x))[1],
    "scattered complex": lambda x: jax.ops.segment_sum(x * 1j, (x > 0).astype(int), 3)[1].imag,
    "product": lambda x: jnp.dot(
        jnp.stack([x] * 3), lax.optimization_barrier(jnp.ones((len(x), 2))), precision="highest"
    ),
}


@each("name", SUMS)
def test_a_long_sum_of_one_sign_does_not_drift(length, name):
    assert_allclose(jax.jit(SUMS[name])(np.full(length, 0.1, np.float32)), 0.1 * length, rtol=1e-5)


@each("dtype", ["bfloat16", "float16"])
@each("segments", [3, 2000])
def test_a_narrow_scatter_does_not_stall(length, dtype, segments):
    assert jax.ops.segment_sum(jnp.ones(4096, dtype), jnp.ones(4096, int), segments)[1] == 4096


@each("axis", [0, 1])
def test_a_few_rows_of_a_narrow_table_are_summed_widely_in_place(length, axis):
    rows = generator().choice([3, 7, 4095, 9999], (20, 16))  # The last is out of bounds.
    table, ones = jnp.full((4096, 32), 256, "bfloat16"), jnp.ones((*rows.shape, 32), "bfloat16")
    expected = np.asarray(table, "f") + np.bincount(rows.ravel())[:4096, None]
    if axis == 1:
        table, ones, expected = table.T, jnp.moveaxis(ones, 2, 0), expected.T
    add = jax.jit(lambda table, rows, ones: table.at[(slice(None),) * axis + (rows,)].add(ones), donate_argnums=0)
    assert add.lower(table, rows, ones).compile().memory_analysis().temp_size_in_bytes < table.nbytes
    assert_array_equal(np.asarray(add(table, rows, ones), "f"), np.asarray(expected.astype(table.dtype), "f"))


def test_a_scatter_adds_subnormal_numbers(length):
    terms, segments = np.float32([2.0**-140, 0] * 200), np.arange(400) // 2 % 100
    assert_array_equal(np.asarray(jax.ops.segment_sum(terms, segments, 100)), np.float32(2.0**-139))


def test_equal_products_cancel(length):
    x, y = generator().uniform(size=(2, 50, 3)).astype(np.float32)
    assert not jax.jit(lambda x, y: x * y - y * x)(x, y).any()
    assert not jax.jit(lambda x, y: x * y + -(y.T * x.T).T)(x, y).any()
    assert not jax.jit(lambda z: (z * z.conj()).imag)(x + 1j * y).any()
    assert not jax.jit(jnp.cross)(x, x).any()


@each("name", "sqrt log log1p arcsin arccos arctan arcsinh arccosh arctanh".split())
def test_a_zero_keeps_to_its_side_of_a_branch_cut(length, name):
    pairs = [(far, zero) for far in (9, -9, 0.5, -0.5) for zero in (0.0, -0.0, 0.1, -0.1)]
    z = np.complex64([complex(*pair) for pair in pairs] + [complex(*pair[::-1]) for pair in pairs])
    assert_allclose(getattr(jnp, name)(z), getattr(np, name)(z.astype(complex)), rtol=1e-5, atol=1e-6)


def test_a_complex_tangent_has_its_limit_at_infinity(length):
    z = np.complex64([complex(np.inf, np.inf), complex(-np.inf, np.nan), complex(np.inf, 1)])
    assert_array_equal(jnp.tanh(z), [1, -1, 1])
    assert_array_equal(jnp.tan(lax.complex(z.imag, z.real)), [1j, -1j, 1j])
