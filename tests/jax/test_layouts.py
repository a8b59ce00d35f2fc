"""Arguments and results in the layouts that a program asks for."""

import ctypes
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout
from numpy.testing import assert_array_equal

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
ORDERS = list(itertools.permutations(range(3)))


def in_order(order):
    return Format(Layout(order), jnp.zeros(1).sharding)


def in_memory(array):
    """The array's elements as they lie there."""
    address = array.block_until_ready().unsafe_buffer_pointer()
    return np.frombuffer(ctypes.string_at(address, array.nbytes), array.dtype)


@pytest.mark.parametrize("order", ORDERS)
def test_an_array_lies_as_asked_and_keeps_its_values(order):
    x = jax.device_put(X, in_order(order))
    assert x.format.layout.major_to_minor == order
    assert_array_equal(in_memory(x), X.transpose(order).ravel())
    assert_array_equal(x, X)
    assert_array_equal(x[1] @ x[0].T, X[1] @ X[0].T)


@pytest.mark.parametrize(("given", "wanted"), list(zip(ORDERS, ORDERS[2:] + ORDERS[:2], strict=True)))
def test_a_program_takes_one_layout_and_gives_another_in_the_same_memory(given, wanted):
    formats = {"in_shardings": in_order(given), "out_shardings": in_order(wanted)}
    result = jax.jit(lambda x: x[::-1] + 1, donate_argnums=0, **formats)(jax.device_put(X, in_order(given)))
    assert_array_equal(in_memory(result), (X[::-1] + 1).transpose(wanted).ravel())


@pytest.mark.parametrize("order", ORDERS)
def test_an_automatic_layout_spares_the_transposition(order):
    function = jax.jit(lambda x: x.transpose(2, 0, 1), in_shardings=in_order(order), out_shardings=Format(Layout.AUTO))
    x = jax.device_put(X, in_order(order))
    result = function.lower(x).compile()(x)
    assert_array_equal(result, X.transpose(2, 0, 1))
    assert_array_equal(in_memory(result), in_memory(x))


def test_tiles_are_refused():
    tiled = Format(Layout((0, 1, 2), ((2, 2),)), jnp.zeros(1).sharding)
    with pytest.raises(RuntimeError, match="layouts with tiles are not supported"):
        jax.jit(jnp.negative, out_shardings=tiled)(X)


def test_a_host_that_knows_no_layouts_passes_and_gets_row_major_arrays(run_file):
    function = jax.jit(lambda x: x * 2, in_shardings=in_order((2, 0, 1)), out_shardings=in_order((1, 2, 0)))
    assert_array_equal(run_file(function.lower(X).as_text(), X), [X * 2])
