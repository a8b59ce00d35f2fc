"""Known values on the CPU, and a floating-point mode that is the host's own business."""

import platform
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal
from right_values import *  # noqa: F403

from peer import PLATFORM


@pytest.fixture
def length():
    return 3_000_000


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it sets x86's control register")
def test_the_hosts_floating_point_mode_stays_outside(python):
    program = """
import ctypes, jax, jax.numpy as jnp, numpy as np
libm, environment = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()

def flushes(turn_on=None):
    libm.fegetenv(environment)
    if turn_on is not None:
        environment[7] = environment[7] & ~0x8040 | 0x8040 * turn_on
        libm.fesetenv(environment)
    return bool(environment[7] & 0x8040)

small, large = np.full(4, 1e-40, "f"), np.full(1 << 22, 1e-40, "f")
flushes(True)
log = jax.jit(jnp.log)
print([round(float(np.asarray(log(x)).min())) for x in (large, large, small, small, small)], flushes())

flushes(False)
meddle = lambda x: jax.pure_callback(lambda x: (flushes(True), x)[1], x, x)
print(round(float(jax.jit(lambda x: jnp.log(meddle(x) + x))(small)[0])), flushes())
"""
    printed = python("-c", program, JAX_PLATFORMS=PLATFORM).stdout
    assert printed == "[-92, -92, -92, -92, -92] True\n-91 False\n"


TINY = np.float32(1e-40)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exponentials_round_into_the_subnormal_numbers(dtype):
    least = np.log(np.finfo(dtype).smallest_normal)
    x = np.linspace(least - 40, least + 3, 100_003).astype(dtype)
    with jax.enable_x64():
        results = np.asarray(jax.jit(jnp.exp)(x))
    expected = np.exp(x.astype(np.longdouble)).astype(dtype)
    assert (abs(results - expected) <= 2 * np.spacing(expected)).all()
    assert_array_equal(results > 0, expected > 0)


def test_a_row_is_divided_exactly_down_to_the_last_subnormal_number():
    random = np.random.default_rng(0)
    # Small multiples of the least number, over small whole numbers, give many ties.
    rows = [np.arange(4096, dtype=np.uint32), *random.integers(1 << 32, size=(3, 4096), dtype=np.uint32)]
    x = np.tile(np.stack(rows).view(np.float32), (128, 1))
    x[:, :4] = [np.inf, -0.0, np.nan, 3e38]
    divisors = np.arange(512, dtype=np.float32) // 4 * 2
    divisors[257::2] = random.integers(1 << 32, size=128, dtype=np.uint32).view(np.float32)
    divisors[-4:] = [np.inf, -0.0, np.nan, TINY]
    with np.errstate(all="ignore"):
        expected = x / divisors[:, None]
    results = np.asarray(jax.jit(lambda x, y: x / y[:, None])(x, divisors))
    assert_array_equal(results, expected)
    assert_array_equal(np.signbit(results[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("size", [32, 512])
def test_a_product_at_the_highest_precision_keeps_subnormal_numbers(size):
    x, identity = np.full((size, size), TINY), np.eye(size, dtype=np.float32)
    convolve = partial(lax.conv, window_strides=(1,), padding="VALID")
    for multiply in (
        jnp.dot,
        lambda x, y, precision: convolve(x[:, :, None], y[:, :, None], precision=precision)[..., 0],
    ):
        # A product that flushes comes first, on the same threads.
        both = jax.jit(lambda x, y, f=multiply: (f(x, y, precision="default"), f(x, y, precision="highest"), x * 2))
        flushed, kept, doubled = map(np.asarray, both(x, identity))
        assert not flushed.any() and (kept == TINY).all() and (doubled == 2 * TINY).all()


def test_one_setting_flushes_everywhere(python):
    program = """
import jax, jax.numpy as jnp, numpy as np
halve = jax.jit(lambda x: (x * 0.5, jnp.exp(x - 95), (x * 1e32).astype("float16").astype("float32")))
for size in 4, 1 << 22:
    print([bool(np.asarray(it).any()) for it in halve(np.full(size, 2e-38, "f"))])
"""
    run = partial(python, "-c", program, JAX_PLATFORMS=PLATFORM)
    assert run().stdout == "[True, True, True]\n" * 2
    assert run(TENON_CPU_FLUSH_SUBNORMALS="on").stdout == "[False, False, True]\n" * 2
