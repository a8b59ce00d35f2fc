"""Comparing Tenon with JAX's own CPU backend."""

import os

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

# Only test_operations.py, test_user_cases.py and test_linear_algebra.py are meant for any other.
PLATFORM = os.environ.get("TENON_TEST_PLATFORM", "tenon_cpu")
TOLERANCES = {
    "bfloat16": 3e-2,
    "float16": 4e-3,
    "float32": 2e-5,
    "complex64": 2e-5,
    "float64": 1e-11,
    "complex128": 1e-11,
}


def sample(dtype, *shape, seed=0):
    """Numbers of both signs: a few units in size, or over the whole range of an integer type."""
    random, dtype = np.random.default_rng([seed, *shape]), jnp.dtype(dtype)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    if jnp.issubdtype(dtype, jnp.integer):
        limits = jnp.iinfo(dtype)
        return random.integers(limits.min, limits.max, shape, "u8" if limits.min == 0 else "i8", True).astype(dtype)
    imaginary = 1j * random.standard_normal(shape) if dtype.kind == "c" else 0
    return np.asarray(2 * random.standard_normal(shape) + imaginary).astype(dtype)


def on(platform, function, *arguments):
    device = jax.devices(platform)[0]
    with jax.default_device(device):
        results = jax.tree.leaves(jax.jit(function)(*jax.device_put(arguments, device)))
    assert results
    assert all(result.devices() == {device} for result in results)
    return [np.asarray(result) for result in results]


def assert_same(ours, theirs, slack=1):
    for index, (actual, expected) in enumerate(zip(ours, theirs, strict=True)):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind in "biu":
            assert_array_equal(actual, expected, err_msg=f"result {index}")
            continue
        tolerance = slack * TOLERANCES.get(expected.dtype.name, 0)
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        assert_allclose(actual.astype(wide), expected.astype(wide), tolerance, tolerance, err_msg=f"result {index}")


def compare(function, *arguments, slack=1, x64=False):
    """`slack` widens the tolerance, for long sums."""
    x64 |= any(
        leaf.dtype.name[-2:] in ("64", "28") and leaf.dtype != np.complex64 for leaf in jax.tree.leaves(arguments)
    )
    with jax.enable_x64(x64):
        assert_same(on(PLATFORM, function, *arguments), on("cpu", function, *arguments), slack)
