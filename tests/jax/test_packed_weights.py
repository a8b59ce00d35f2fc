"""A matrix that is multiplied by again and again stays packed. That must show in nothing but speed and memory."""

import ctypes
import gc
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal

import tenon
from peer import PLATFORM, sample
from tenon._jax_private import backends

RUNS = 6
ROWS, DEPTH, COLUMNS = 48, 600, 512


def in_use():
    gc.collect()
    return jax.devices()[0].memory_stats()["bytes_in_use"]


def integers(*shape, seed=0):
    """Small enough that every sum is exact."""
    return (sample("int8", *shape, seed=seed) // 32).astype(np.float32)


def with_alignment(array, offset):
    """A copy that starts so far past a multiple of 64 bytes. Only one with no offset is shared with the device."""
    room = np.empty(array.nbytes + 128, np.uint8)
    start = -room.ctypes.data % 64 + offset
    copy = room[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def owned(array):
    return jax.device_put(with_alignment(array, 16))


def convolve(layout):
    return lambda x, w: lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layout)


PRODUCTS = {
    "plain": (jnp.dot, (ROWS, DEPTH), (DEPTH, COLUMNS)),
    "transposed": (lambda x, w: jax.nn.relu(x @ w.T), (ROWS, DEPTH), (COLUMNS, DEPTH)),
    "stacked": (lambda x, w: lax.scan(lambda h, w: (h @ w, None), x, w)[0], (ROWS, 512), (4, 512, 512)),
    "mapped": (lambda x, w: lax.map(lambda x: jnp.tanh(x @ w.T), x), (9, ROWS, 300), (COLUMNS, 300)),
    "3 by 3": (convolve(("NCHW", "OIHW", "NCHW")), (1, 96, 10, 10), (80, 96, 3, 3)),
    "5 by 5": (convolve(("NHWC", "HWIO", "NHWC")), (1, 7, 7, 40), (5, 5, 40, 256)),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_every_run_gives_the_same_bits_and_the_memory_is_counted(name):
    function, x_shape, w_shape = PRODUCTS[name]
    run, before = jax.jit(function), in_use()
    w = owned(sample("float32", *w_shape))
    results = [np.array(run(sample("float32", *x_shape), w)) for _ in range(RUNS)]
    for result in results[1:]:
        assert_array_equal(result, results[0])
    assert 2 * w.nbytes <= in_use() - before <= 4 * w.nbytes
    del w
    assert in_use() - before < 1024  # The program's constants stay.


def test_a_donated_matrix_loses_its_packed_form():
    run, update = jax.jit(jnp.dot), jax.jit(lambda w: w + 1, donate_argnums=0)
    x, expected = integers(ROWS, DEPTH), integers(DEPTH, COLUMNS)
    w = owned(expected)
    for _ in range(3):
        for _ in range(RUNS):
            assert_array_equal(run(x, w), x @ expected)
        w, expected = update(w), expected + 1


@pytest.mark.parametrize("route", ["lent", "exposed"])
def test_what_the_host_writes_is_seen(route):
    run, x, host = jax.jit(jnp.dot), integers(ROWS, DEPTH), with_alignment(integers(DEPTH, COLUMNS), 0)
    w = jax.device_put(host) if route == "lent" else owned(host)
    for _ in range(RUNS):
        run(x, w).block_until_ready()
    if route == "exposed":
        host = np.ctypeslib.as_array(ctypes.cast(w.unsafe_buffer_pointer(), ctypes.POINTER(ctypes.c_float)), w.shape)
    for _ in range(RUNS):
        host += 1
        assert_array_equal(run(x, w), x @ host)


@pytest.mark.parametrize("shape", [(ROWS, 256, 256), (4000, 8, 1), (1, 4000, 8)])
def test_a_matrix_that_changes_between_loops_is_packed_anew(shape):
    rows, depth, columns = shape
    left, right = integers(rows, depth), integers(depth, columns)

    def nested(left, right):
        def outer(fixed, _):
            def inner(step, total):
                return total + (fixed @ (right + step) if columns == 1 else (left + step) @ fixed)

            return fixed + 1, lax.fori_loop(0, 10, inner, jnp.zeros((rows, columns)))

        return lax.scan(outer, left if columns == 1 else right, length=3)[1]

    def total(turn):
        return sum((left + turn) @ (right + i) if columns == 1 else (left + i) @ (right + turn) for i in range(10))

    assert_array_equal(jax.jit(nested)(left, right), [total(turn) for turn in range(3)])


@pytest.mark.parametrize(("packs", "packed"), [(True, 16), (False, 8)])
def test_packed_forms_give_way_to_arrays(packs, packed):
    fraction = (100 << 20) / (os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE"))
    options = {"memory_fraction": fraction, "cpu_pack_weights": packs}
    [device] = backends.make_client(PLATFORM, tenon.plugin_path(), options).devices()
    sharding = jax.NamedSharding(jax.sharding.Mesh([device], "x"), jax.P())
    ones = jax.jit(jnp.ones, static_argnums=0, out_shardings=sharding)
    w, x = ones((2048, 1024)), ones((48, 1024))
    run = jax.jit(lambda x, w: x @ w.T)
    for _ in range(RUNS):
        run(x, w).block_until_ready()
    assert device.memory_stats()["bytes_in_use"] >> 20 == packed
    large = ones(22 << 20).block_until_ready()
    assert device.memory_stats()["bytes_in_use"] >> 20 == 8 + (large.nbytes >> 20)
    assert_array_equal(run(x, w), 1024)
