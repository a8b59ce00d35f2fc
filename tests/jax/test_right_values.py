"""Known values on the CPU, and a floating-point mode that is the host's own business."""

import platform

import pytest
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
