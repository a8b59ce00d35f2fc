"""Callbacks, foreign functions, profiles and programs that were made for JAX's own GPU platforms."""

import importlib.util
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, ffi, lax
from jax.experimental import io_callback
from numpy.testing import assert_allclose, assert_array_equal

from stand_in import LIBRARIES

X = np.arange(6, dtype=np.float32)
COPIES = {"tenon_cuda": "cuMemcpyDtoDAsync_v2", "tenon_rocm": "hipMemcpyDtoDAsync"}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    specification = importlib.util.spec_from_file_location("handlers", Path(__file__).parents[1] / "jax/handlers.py")
    handlers = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(handlers)
    return handlers.build(tmp_path_factory.mktemp("handlers"))


def test_callbacks_run_in_order_in_a_loop_and_may_use_the_gpu(devices):
    seen, increment = [], jax.jit(lambda x: x + 1)

    def call(x):
        seen.append(float(np.asarray(x)[0]))
        x = jax.device_put(np.asarray(x), devices[0])
        return np.asarray(increment(increment(increment(x))))

    run = jax.jit(lambda x: lax.fori_loop(0, 2, lambda _, x: io_callback(call, x, x * 2, ordered=True), x))
    assert_array_equal([run(X), run(X + 1)], [X * 4 + 9, X * 4 + 13])
    assert seen == [0, 6, 2, 10]


def alone(stand_in):
    """With no CPU platform named, a callback gets its arguments on the GPU's partner."""
    seen = []
    jax.jit(lambda x: jax.debug.callback(lambda x: seen.append((x.device.platform, int(x + 1))), x))(2)
    jax.effects_barrier()
    assert seen == [("cpu", 3)]


def test_the_gpu_platform_alone_is_enough_for_callbacks(isolated):
    isolated(alone)


def test_a_foreign_function_works_on_the_stream_between_kernels(platform, library):
    ffi.register_ffi_target("halves", ffi.pycapsule(library.ExchangeHalves), platform=platform[6:].upper())

    def step(_, x):
        return ffi.ffi_call("halves", x)(x * 2, driver=LIBRARIES[platform], function=COPIES[platform]) + 1

    run = jax.jit(lambda x: lax.fori_loop(0, 3, step, x))
    for _ in range(3):
        assert_array_equal(run(X), np.roll(X, 3) * 8 + 7)


def test_what_was_made_for_the_vendors_platform_runs(platform):
    vendor = platform.removeprefix("tenon_")

    def function(x):
        return lax.platform_dependent(x, **{vendor: jnp.cumsum}, cpu=jnp.sin)

    assert_array_equal(jax.jit(function)(X), np.cumsum(X))
    assert_allclose(export.export(jax.jit(function), platforms=["cpu", vendor])(X).call(X), np.cumsum(X))


def test_a_profile_has_the_gpus_own_times(platform, tmp_path):
    @jax.jit
    def model(x):
        with jax.named_scope("layer"):
            return lax.scan(lambda x, _: (jnp.tanh(x - x.sum()), None), x, length=3)[0]

    x = jnp.ones(1 << 13)
    expected = np.asarray(model(x))
    with jax.profiler.trace(tmp_path):
        assert_array_equal(model(x), expected)
    profile = jax.profiler.ProfileData.from_file(str(next(tmp_path.rglob("*.xplane.pb"))))
    (run,), kernels = (list(line.events) for line in profile.find_plane_with_name(f"/device:CUSTOM:{platform}:0").lines)
    assert sum(kernel.name.startswith("jit(model)/layer/") and kernel.duration_ns > 0 for kernel in kernels) >= 3
    times = [run.start_ns, *(time for kernel in kernels for time in (kernel.start_ns, kernel.end_ns)), run.end_ns]
    assert times == sorted(times)
