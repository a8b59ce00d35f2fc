"""A ragged product does only the arithmetic that it needs, and so do its gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from peer import compare, sample


def with_gradients(x, weights, sizes, cotangent):
    result, backward = jax.vjp(lambda x, weights: lax.ragged_dot(x, weights, sizes), x, weights)
    return result, backward(cotangent)


def operands(dtype, rows, depth, columns, sizes):
    # Small whole numbers make every sum exact.
    shapes = (rows, depth), (len(sizes), depth, columns), (rows, columns)
    x, weights, cotangent = (np.sign(sample(dtype, *shape)) for shape in shapes)
    return x, weights, np.int32(sizes), cotangent


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "float64"])
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "sizes"),
    [
        (7, 1, 1, [3, 4]),
        (1, 5, 3, [0, 1, 0]),
        (100, 70, 33, [0, 37, 1, 0, 40]),
        (50, 16, 130, [20, 45, 9]),
        (200, 40, 64, [5] * 40),
        (0, 4, 4, [0, 0]),
    ],
)
def test_groups_that_are_empty_short_of_the_end_or_past_it(rows, depth, columns, sizes, dtype):
    compare(with_gradients, *operands(dtype, rows, depth, columns, sizes))


def test_the_arithmetic_does_not_grow_with_the_groups():
    compiled = jax.jit(with_gradients).lower(*operands("float32", 256, 64, 32, [16] * 16)).compile()
    assert compiled.cost_analysis()["flops"] < 1.1 * 3 * 2 * 256 * 64 * 32
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * 256 * 64


def test_one_groups_infinity_stays_in_that_group():
    weights = jnp.ones((2, 3, 2)).at[1].set(jnp.inf)
    np.testing.assert_array_equal(lax.ragged_dot(jnp.ones((2, 3)), weights, jnp.int32([1, 1])), [[3, 3], [np.inf] * 2])


def test_wild_sizes_stay_within_the_arrays():
    x, weights, _, cotangent = operands("float32", 40, 9, 20, [0] * 4)
    results = jax.jit(with_gradients)(x, weights, np.int32([-5, 30, 2**31 - 1, 2**31 - 1]), cotangent)
    expected = jax.jit(with_gradients)(x, weights, np.int32([0, 30, 10, 0]), cotangent)
    jax.tree.map(np.testing.assert_array_equal, results, expected)


def test_other_forms_are_left_to_jax():
    x, weights, sizes, _ = operands("float32", 12, 5, 3, [4, 6])
    compare(jax.vmap(lax.ragged_dot), *(np.stack([it, it[::-1]]) for it in (x, weights, sizes)))
    compare(lax.ragged_dot, x.astype("int32"), weights.astype("int32"), sizes)


def test_a_sharded_program_runs_the_decomposition(python):
    program = """
import jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

def both(x, weights):
    result, backward = jax.vjp(lambda *it: jax.lax.ragged_dot(*it, np.int32([3, 0, 4])), x, weights)
    return result, backward(result)

x, weights = np.arange(32.0).reshape(8, 4), np.arange(24.0).reshape(3, 4, 2)
rows = NamedSharding(Mesh(np.array(jax.devices()), "rows"), PartitionSpec("rows"))
sharded = jax.jit(both, in_shardings=(rows, None))
assert "tenon.ragged_dot" in sharded.lower(x, weights).as_text()
jax.tree.map(np.testing.assert_array_equal, sharded(x, weights), jax.jit(both)(x, weights))
"""
    python("-c", program, JAX_PLATFORMS="tenon_cpu", TENON_CPU_DEVICES="2")
