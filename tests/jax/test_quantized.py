"""Quantized weights are widened as a product reads them, and four-bit arrays take half a byte for each element."""

import ctypes

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal

from peer import sample

TYPES = ["int4", "uint4", "float4_e2m1fn"]


def codes(dtype, *shape):
    return (sample("uint8", *shape) % 16).view(jnp.dtype(dtype))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (1001,), (3, 70), (16, 33), (67, 5), (2, 12, 40)])
def test_the_host_sees_a_byte_for_each_element(dtype, shape):
    host = codes(dtype, *shape)
    placed = jax.device_put(host)
    same, reversed_ = jax.jit(lambda x: (x, jnp.flip(x)))(placed)
    for array, expected in (placed, host), (same, host), (reversed_, np.flip(host)):
        assert np.asarray(array).tobytes() == expected.tobytes()
        assert ctypes.string_at(array.unsafe_buffer_pointer(), array.size) == expected.tobytes()


@pytest.mark.parametrize("shape", [(1 << 16,), (256, 256)])
def test_the_device_holds_half_a_byte(shape):
    device = jax.devices()[0]
    before = device.memory_stats()["bytes_in_use"]
    array = jax.device_put(codes("int4", *shape))
    assert device.memory_stats()["bytes_in_use"] - before == array.size // 2


def test_a_donated_array_is_updated():
    host = codes("int4", 64, 100)
    updated = jax.jit(lambda x, i: x.at[i].set(3), donate_argnums=0)(jax.device_put(host), 9)
    assert_array_equal(np.asarray(updated).astype(int), np.where(np.arange(64)[:, None] == 9, 3, host.astype(int)))


SPELLINGS = {
    "groups of rows": (lambda x, w, s: x @ (w.astype(x.dtype) * s).reshape(1024, -1), (16, 64, 2048), (16, 1, 2048)),
    "transposed": (lambda x, w, s: x @ (w.astype(x.dtype) * s).reshape(-1, 1024).T, (2048, 32, 32), (2048, 32, 1)),
    "transposed first": (lambda x, w, s: x @ (w.T.astype(x.dtype) * s), (2048, 1024), (2048,)),
    "scaled after": (lambda x, w, s: x @ w.astype(x.dtype) * s, (1024, 2048), (2048,)),
}


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("rows", [1, 24])
@pytest.mark.parametrize("dtype", ["int4", "int8"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_no_widened_matrix_is_stored(spelling, dtype, rows, stacked):
    project, shape, scale_shape = SPELLINGS[spelling]
    x, s = ((sample("int8", *it) // 64).astype(np.float32) for it in ((rows, 1024), scale_shape))
    w = codes("int4", 3, *shape).astype(dtype)

    def layers(x, w, s):
        return lax.scan(lambda x, w: (x, project(x, w, s)), x, w)[1][2] if stacked else project(x, w, s)

    compiled = jax.jit(layers).lower(x, w if stacked else w[2], s).compile()
    assert_array_equal(compiled(x, w if stacked else w[2], s), project(x, w[2].astype(np.float32), s))
    assert compiled.memory_analysis().temp_size_in_bytes < w[0].size
