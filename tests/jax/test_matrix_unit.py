"""Products of narrow types, which run on the processor's matrix unit where there is one and Linux permits it."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from peer import PLATFORM, on, sample


@pytest.mark.parametrize(("narrow", "wide"), [("int8", "int32"), ("bfloat16", "float32")])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(64, 128, 96), (75, 1100, 43)])
def test_a_product_is_added_to_a_running_sum(narrow, wide, rows, depth, columns):
    def twice(a, b, c, d):
        return jnp.dot(a, b, preferred_element_type=wide) + jnp.dot(c, d, preferred_element_type=wide)

    # Small integers make every sum exact, in any order.
    shapes = [(rows, depth), (depth, columns)] * 2
    a, b, c, d = (sample("int8", *shape, seed=seed).astype(int) // 8 for seed, shape in enumerate(shapes))
    (total,) = on(PLATFORM, twice, *(it.astype(narrow) for it in (a, b, c, d)))
    assert_array_equal(total, (a @ b + c @ d).astype(wide))


def test_what_is_not_a_number_stays_in_its_row_and_column():
    a, b = np.ones((70, 99), jnp.bfloat16), np.ones((99, 50), jnp.bfloat16)
    a[69, 98], b[0, 49] = np.inf, np.nan
    expected = np.full((70, 50), 99.0)
    expected[69], expected[:, 49] = np.inf, np.nan
    assert_array_equal(on(PLATFORM, jnp.dot, a, b)[0].astype(float), expected)


SMALL_SIGNAL_STACK = """
import ctypes, jax, jax.numpy as jnp

class Stack(ctypes.Structure):
    _fields_ = [("start", ctypes.c_void_p), ("flags", ctypes.c_int), ("size", ctypes.c_size_t)]

# This holds the vector registers, but not the matrix unit's too.
memory = ctypes.create_string_buffer(8192)
jax.block_until_ready(jnp.ones((256, 256)) @ jnp.ones((256, 256)))
assert ctypes.CDLL(None).sigaltstack(ctypes.byref(Stack(ctypes.addressof(memory), 0, len(memory))), None) == 0
ones = jnp.ones((256, 256), jnp.bfloat16)
assert (ones @ ones == 256).all()
"""


def test_a_host_with_a_small_signal_stack_keeps_it_and_gets_its_product(python):
    python("-c", SMALL_SIGNAL_STACK, JAX_PLATFORMS=PLATFORM)
