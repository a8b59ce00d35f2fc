"""Exchanging arrays with other libraries, and libraries that are built on JAX."""

import ctypes
import gc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint
import pytest
from flax import linen
from jax.experimental import pallas
from numpy.testing import assert_allclose, assert_array_equal

from peer import PLATFORM, sample


def test_numpy_and_dlpack_share_an_arrays_memory_and_keep_it():
    x = jnp.arange(4096.0) + 1
    views = np.asarray(x), np.from_dlpack(x)
    assert [view.ctypes.data for view in views] == [x.unsafe_buffer_pointer()] * 2
    assert np.from_dlpack(x, copy=True).ctypes.data != x.unsafe_buffer_pointer()
    shared = views[1]
    assert jax.jit(lambda x: -x, donate_argnums=0)(x)[0] == -1
    del x, views
    gc.collect()
    jnp.zeros(4096).block_until_ready()
    assert_array_equal(shared, np.arange(4096.0) + 1)


def test_an_aligned_numpy_array_is_not_copied():
    memory = (ctypes.c_float * 1040)()
    x = np.frombuffer(memory, np.float32, 1024, -ctypes.addressof(memory) % 64)
    assert jax.device_put(x).unsafe_buffer_pointer() == x.ctypes.data


@pytest.mark.parametrize("dtype", ["bool", "int16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "complex64"])
def test_dlpack_carries_each_type_to_xla(dtype):
    for array in sample(dtype, 3, 4), sample(dtype), sample(dtype, 0, 2):
        received = jnp.from_dlpack(jnp.array(array))
        assert received.devices() == set(jax.devices("cpu"))
        assert_array_equal(np.asarray(received), array, strict=True)


def test_pallas_kernels_are_interpreted_as_on_the_cpu():
    def kernel(x, y):
        y[...] = x[...] * pallas.program_id(0)

    x, row = sample("float32", 4, 8), pallas.BlockSpec((1, 8), lambda i: (i, 0))
    options = {"out_shape": jax.ShapeDtypeStruct(x.shape, x.dtype), "grid": (4,), "in_specs": [row], "out_specs": row}
    assert_array_equal(pallas.pallas_call(kernel, interpret=True, **options)(x), x * np.arange(4, dtype="f4")[:, None])
    with pytest.raises(ValueError, match="Only interpret mode is supported"):
        pallas.pallas_call(kernel, **options)(x)


class Model(linen.Module):
    @linen.compact
    def __call__(self, x):
        hidden = linen.BatchNorm(use_running_average=False)(linen.Dense(32)(x))
        return linen.Dense(1)(linen.gelu(hidden))[:, 0]


def test_a_flax_model_trains_and_goes_on_from_a_checkpoint(tmp_path):
    x, optimizer = sample("float32", 64, 4), optax.adam(0.02)

    def make(seed):
        variables = Model().init(jax.random.key(seed), x)
        return variables, optimizer.init(variables["params"])

    def error(weights, variables):
        y, statistics = Model().apply({**variables, "params": weights}, x, mutable="batch_stats")
        return jnp.mean((y - x[:, 0] * x[:, 1]) ** 2), statistics

    @jax.jit
    def step(state, _):
        variables, moments = state
        (loss, statistics), gradients = jax.value_and_grad(error, has_aux=True)(variables["params"], variables)
        updates, moments = optimizer.update(gradients, moments)
        return ({**statistics, "params": optax.apply_updates(variables["params"], updates)}, moments), loss

    trained, losses = jax.lax.scan(step, make(0), length=100)
    assert losses.devices() == {jax.devices(PLATFORM)[0]}
    assert losses[-1] < losses[0] / 10
    with orbax.checkpoint.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "checkpoint", trained)
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "checkpoint", make(1))
    assert_allclose(*(jax.lax.scan(step, state, length=3)[1] for state in (restored, trained)), 0)
