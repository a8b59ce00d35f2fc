"""Whatever the driver refuses comes back as an error with the right code, and leaks nothing."""

import gc
import os
import signal

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest

from programs import SQUARE, chain, chain_in_numpy, on, product
from stand_in import HANDLES, MEMORY

step = jax.jit(chain)


def refused(code, *words):
    return pytest.raises(
        (jax.errors.JaxRuntimeError, ValueError), match="(?s)" + code + "".join(f"(?=.*{word})" for word in words)
    )


def round_trip():
    np.testing.assert_array_equal(step(jax.device_put(SQUARE)), chain_in_numpy(SQUARE))


@pytest.mark.parametrize(
    ("failure", "code", "words"),
    [
        ("alloc:1+", "RESOURCE_EXHAUSTED", ["cannot allocate 256 bytes of the memory of GPU 0", "in use"]),
        ("alloc:2+", "RESOURCE_EXHAUSTED", ["cannot allocate"]),
        ("launch:1+", "RESOURCE_EXHAUSTED", ["LaunchKernel", "programs.py"]),
        ("launch:3+", "RESOURCE_EXHAUSTED", ["LaunchKernel"]),
        ("kernel:2", "INTERNAL", ["719"]),
        ("copy:1", "UNAVAILABLE", ["MemcpyHtoD"]),
        ("copy:2", "UNAVAILABLE", ["MemcpyDtoH"]),
    ],
)
def test_a_failure_has_its_code_and_leaks_nothing(stand_in, failure, code, words):
    round_trip()
    before = stand_in.read(MEMORY)
    stand_in.fail(failure)
    with refused(code, *words):
        round_trip()
    assert stand_in.read(MEMORY) == before
    stand_in.recover()
    round_trip()


def test_a_device_may_be_lost_at_any_call(stand_in):
    round_trip()
    before, calls = stand_in.read(MEMORY), 0
    while True:
        calls += 1
        stand_in.fail(f"lost:{calls}")
        try:
            round_trip()
            break
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            assert "UNAVAILABLE" in str(error)
        with refused("UNAVAILABLE"):
            round_trip()
        assert stand_in.read(MEMORY) == before
        stand_in.recover()
    assert calls > 6


def test_a_lost_device_leaves_the_others_working(stand_in, devices):
    stand_in.fail("lost:1")
    with refused("UNAVAILABLE"):
        round_trip()
    with jax.default_device(devices[1]):
        round_trip()


def test_work_that_uses_a_failed_result_fails_alike(stand_in):
    x = step(SQUARE).block_until_ready()
    stand_in.fail("kernel:1")
    with refused("INTERNAL"):
        np.asarray(step(step(step(x))))


def test_a_download_does_without_pinned_memory(stand_in, devices):
    stand_in.fail("pinned:1+")
    round_trip()
    with refused("RESOURCE_EXHAUSTED", "pinned host memory"):
        jax.device_put(SQUARE, on(devices[0], "pinned_host")).block_until_ready()


def test_a_refused_module_fails_the_compilation(stand_in):
    before = stand_in.read(["live_modules"])
    stand_in.fail("module:1+")
    with refused("UNAVAILABLE", "ModuleLoadData"):
        jax.jit(lambda x: x * 3 + 1)(SQUARE)
    assert stand_in.read(["live_modules"]) == before


def test_a_failed_product_is_reported(stand_in):
    x = jax.device_put(np.ones((128, 128), np.float32))
    multiply = jax.jit(product)
    multiply(x).block_until_ready()
    stand_in.fail("blas:1+")
    with refused("UNAVAILABLE", "TENON_GPU_BLAS=off"):
        multiply(x).block_until_ready()


def exhaust(stand_in):
    device, quarter = jax.devices()[0], np.ones(1 << 18, np.float32)
    # One of these runs has room for its working memory, and two have not.
    function = jax.jit(lambda x: jax.lax.optimization_barrier(jnp.tile(x, 5 << 9))[::4096].sum())
    x = jax.device_put(quarter[:256])
    assert [float(result) for result in [function(x) for _ in range(3)]] == [160] * 3
    assert 5 << 19 <= device.memory_stats()["peak_bytes_in_use"] < 3 << 20
    del x

    held = [jax.device_put(quarter) for _ in range(3)]
    with refused("RESOURCE_EXHAUSTED", "2097152 bytes", "3145728 are in use"):
        jax.device_put(np.ones(1 << 19, np.float32))
    assert device.memory_stats()["bytes_in_use"] == 3 << 20
    del held
    # The pool gives up the pieces that it kept, to make room for a larger one.
    whole = jax.device_put(np.ones(7 << 17, np.float32))
    assert stand_in["live_bytes"] <= 4 << 20
    del whole
    round_trip()


@pytest.mark.parametrize(
    "limit", [{"TENON_GPU_MEMORY_LIMIT": "4MiB"}, {"TENON_SIM_MEMORY": 4 << 20}], ids=["ours", "its"]
)
def test_running_out_of_memory_leaves_the_client_usable(isolated, limit):
    isolated(exhaust, TENON_GPU_POOL="on", **limit)


def close_after_a_failure(stand_in):
    def work():
        first, second = jax.devices()[:2]
        for _ in range(4):
            round_trip()
        jax.jit(product)(np.ones((128, 128), np.float32)).block_until_ready()
        np.asarray(jax.device_put(jax.device_put(SQUARE, first), second))
        assert all(stand_in[name] for name in MEMORY + HANDLES[:4])
        stand_in.fail("lost:3")
        with refused("UNAVAILABLE"):
            round_trip()

    work()
    jax.clear_caches()
    jax.extend.backend.clear_backends()
    gc.collect()
    left = stand_in.read([*MEMORY, *HANDLES, "abandoned"])
    assert not any(left.values()), left


def test_closing_a_client_gives_everything_back(isolated):
    isolated(close_after_a_failure, TENON_GPU_POOL="on")


def fork_after_use(stand_in):
    double, x = jax.jit(lambda x: x + x), np.ones(4, np.float32)
    held = double(x).block_until_ready()
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            double(held).block_until_ready()
        except jax.errors.JaxRuntimeError as error:
            del held
            os._exit("UNAVAILABLE: a forked process" not in str(error))
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert double(held).tolist() == [4] * 4


def test_a_forked_child_is_refused_its_parents_gpu(isolated):
    isolated(fork_after_use)
