"""What a GPU does besides kernels, checked with no help from a stand-in. They use the default platform."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

VALUES = np.arange(1 << 16, dtype=np.float32)


def test_callbacks():
    seen = []

    @jax.jit
    def function(x):
        jax.debug.callback(lambda it: seen.append(float(it)), x[3], ordered=True)
        return jax.pure_callback(np.negative, x, x + 1) * 2

    assert_array_equal(function(VALUES), -2 * (VALUES + 1))
    jax.effects_barrier()
    assert seen == [3]


def test_offloading():
    @jax.jit
    def function(x):
        parked = jax.device_put(x + 1, jax.memory.Space.Host)
        return x.max() + jax.device_put(parked, jax.memory.Space.Device)

    assert_array_equal(function(VALUES), VALUES.max() + VALUES + 1)


def test_dlpack():
    assert_array_equal(jnp.from_dlpack(jnp.asarray(VALUES) + 1), VALUES + 1)


def test_chained_steps_that_donate_and_free():
    step, x = jax.jit(lambda x, y: x[::-1] + y, donate_argnums=0), jnp.asarray(VALUES)
    for _ in range(300):
        x = step(x, jnp.ones_like(x))
    assert_array_equal(x, VALUES + 300)


def test_a_failure_reaches_what_depends_on_it():
    def refuse(_):
        raise ValueError("refused")

    with pytest.raises(Exception, match="refused"):
        np.asarray(jax.jit(lambda x: jax.pure_callback(refuse, x, x))(VALUES) + 1)
    assert_array_equal(jnp.asarray(VALUES) + 1, VALUES + 1)


def test_the_client_outlives_a_lack_of_memory():
    with pytest.raises(Exception, match="RESOURCE_EXHAUSTED"):
        jnp.ones((1 << 20, 1 << 20)).block_until_ready()
    assert_array_equal(jnp.asarray(VALUES) + 1, VALUES + 1)


def test_a_sum_over_all_gpus():
    count = jax.device_count()
    mesh = jax.sharding.Mesh(jax.devices(), "all")
    total = jax.shard_map(lambda x: jax.lax.psum(x, "all"), mesh=mesh, in_specs=jax.P("all"), out_specs=jax.P())
    assert_array_equal(jax.jit(total)(np.tile(VALUES, count)), count * VALUES)
