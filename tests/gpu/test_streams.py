"""Copies between memory spaces and GPUs. The stand-ins put work off and report races, so a missing wait shows."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from programs import SQUARE, chain, chain_in_numpy, on

SPACES = ["device", "pinned_host", "unpinned_host"]


def test_copies_between_any_two_spaces_of_any_two_gpus(devices):
    for source, destination, other in itertools.product(SPACES, SPACES, devices[:2]):
        copy = jax.device_put(jax.device_put(SQUARE, on(devices[0], source)), on(other, destination))
        assert (copy.sharding.memory_kind, copy.devices()) == (destination, {other})
        np.testing.assert_array_equal(copy, SQUARE)


def copy_to_a_peer(stand_in):
    """Gives how many times each byte was moved. There are more than are staged at once."""
    values = np.arange((2 << 20) + 5, dtype=np.int32)
    source = jax.device_put(values, jax.devices(stand_in.platform)[2]).block_until_ready()
    with stand_in.counting() as counts:
        copy = jax.device_put(source, jax.devices(stand_in.platform)[1]).block_until_ready()
    np.testing.assert_array_equal(copy, values)
    return counts["bytes_copied"] / values.nbytes


def staged_copy(stand_in):
    assert copy_to_a_peer(stand_in) == 2


def test_a_peer_copy_is_direct(stand_in):
    assert copy_to_a_peer(stand_in) == 1


def test_without_peer_access_it_goes_through_the_host(isolated):
    isolated(staged_copy, TENON_SIM_PEER_ACCESS=0)


@pytest.mark.parametrize("length", [16, 1 << 15], ids=["in line", "overlapped"])
def test_offloading_within_a_program(stand_in, length):
    @jax.jit
    def function(x):
        def trip(_, y):
            parked = jax.device_put(y + 1, jax.memory.Space.Host)
            return (y * 2 + y.max()) % 11 + jax.device_put(parked, jax.memory.Space.Device)

        return jax.lax.fori_loop(0, 2, trip, x)

    expected = np.arange(length, dtype=np.int32)
    x = jax.device_put(expected).block_until_ready()
    with stand_in.counting() as counts:
        result = function(x).block_until_ready()
    for _ in range(2):
        expected = (expected * 2 + expected.max()) % 11 + expected + 1
    np.testing.assert_array_equal(result, expected)
    assert counts["bytes_copied"] >= 4 * expected.nbytes


@pytest.mark.parametrize("space", SPACES[1:])
def test_arguments_and_results_in_host_memory(devices, space):
    values = np.arange(1 << 15, dtype=np.int32)
    function = jax.jit(lambda x: jax.device_put(x, jax.memory.Space.Device) * 3, out_shardings=on(devices[0], space))
    result = function(jax.device_put(values, on(devices[0], space)))
    assert result.sharding.memory_kind == space
    np.testing.assert_array_equal(result, values * 3)


def test_branches_read_what_earlier_kernels_wrote(platform):
    @jax.jit
    def function(x):
        def trip(y):
            return jax.lax.switch(y.sum() % 3, [lambda z: z + 1, lambda z: z.at[0].add(z.max()), jnp.cumsum], y)

        return jax.lax.while_loop(lambda y: y.sum() < 100_000, trip, x)

    expected = np.zeros(301, np.int32)
    result = function(expected.copy())
    while expected.sum() < 100_000:
        first = np.arange(301) == 0
        expected = [expected + 1, expected + first * expected.max(), expected.cumsum()][expected.sum() % 3]
    np.testing.assert_array_equal(result, expected)


def many_threads(stand_in):
    step, devices = jax.jit(chain, donate_argnums=0), jax.devices()

    def work(seed):
        x, expected = jax.device_put(SQUARE + seed, devices[seed % 2]), SQUARE + seed
        for trip in range(12):
            x, expected = step(x), chain_in_numpy(expected)
            if trip % 4 == 3:
                x = jax.device_put(x, devices[(seed + trip // 4 + 1) % 2])
        np.testing.assert_array_equal(x, expected)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(work, range(6)))


def test_threads_share_pooled_gpus(isolated):
    isolated(many_threads, TENON_GPU_POOL="on")


def steps_on_a_paused_device(stand_in):
    """If the host waited for any step before queueing the next, it would never get past the first."""
    add, reverse = jax.jit(lambda x: x + 1, donate_argnums=0), jax.jit(lambda x: x[::-1])
    x = reverse(add(jnp.zeros(1000, jnp.int32))).block_until_ready()
    launches, deadline = stand_in["launches"], time.monotonic() + 60
    with stand_in.paused(), stand_in.counting() as counts:
        for _ in range(50):
            x = reverse(add(x))
        while stand_in["launches"] < launches + 100:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        assert not x.is_ready()
    assert counts["kernels_run"] == 0
    np.testing.assert_array_equal(x, 51)


def test_dependent_steps_are_queued_without_waiting(isolated):
    isolated(steps_on_a_paused_device, TENON_GPU_POOL="on")
