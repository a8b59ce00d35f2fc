"""Programs that call back into Python."""

import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify, io_callback
from numpy.testing import assert_array_equal

from peer import PLATFORM, sample

X = np.arange(6, dtype=np.float32)


def doubled(x):
    return jax.pure_callback(lambda v: np.asarray(v) * 2, x, x)


@pytest.fixture(params=["brief", "long"])
def ballast(request):
    """Passes an array on, perhaps with enough work that its program is not a brief one."""
    if request.param == "long":
        return lambda x: x + (jnp.sin(x[0] + jnp.arange(1 << 20)).max() > 2)
    return lambda x: x


def test_loops_and_branches_call_only_when_they_run():
    seen = []

    def step(x, i):
        lax.cond(i % 2 == 0, lambda: jax.debug.callback(lambda i: seen.append(int(i)), i), lambda: None)
        jax.debug.callback(lambda: seen.append("trip"))
        return lax.cond(i < 3, doubled, lambda x: x + 1, x), None

    assert_array_equal(jax.jit(lambda x: lax.scan(step, x, jnp.arange(5))[0])(X), X * 8 + 2)
    assert seen == [0, "trip", "trip", 2, "trip", "trip", 4, "trip"]


@pytest.mark.parametrize("dtype", ["bool", "int4", "uint2", "float4_e2m1fn", "float8_e4m3fn", "bfloat16", "complex64"])
def test_several_arrays_of_any_type_and_size_go_both_ways(dtype):
    arrays = [sample(dtype, 3, 5), sample(dtype, 0, 2), sample(dtype), sample("int32", 7)]
    results = jax.jit(lambda *all: jax.pure_callback(lambda *got: got[::-1], all[::-1], *all))(*arrays)
    for result, array in zip(results, arrays[::-1], strict=True):
        assert_array_equal(np.asarray(result), array, strict=True)


def test_a_callback_may_keep_its_arguments():
    kept = []
    keep = jax.jit(lambda x: jax.debug.callback(kept.append, x))
    for value in range(20):
        keep(np.full(4096, value, np.float32))
    jax.effects_barrier()
    assert [(float(np.min(it)), float(np.max(it))) for it in map(np.asarray, kept)] == [(n, n) for n in range(20)]


@pytest.mark.parametrize("ordered", [False, True])
def test_effects_come_in_the_order_of_the_calls(ballast, ordered):
    seen = []

    def note(x):
        io_callback(lambda v: seen.append(int(v[0])), None, x, ordered=ordered)

    slow, quick = jax.jit(lambda x: note(ballast(x))), jax.jit(note)
    for value in range(80):
        (quick if value % 3 else slow)(X + value)
    jax.effects_barrier()
    assert seen == list(range(80))


def test_a_callback_may_run_programs_with_callbacks_on_its_own_device(ballast):
    device = jax.devices(PLATFORM)[0]

    def nest(depth):
        def call(x):
            x = jax.device_put(np.asarray(x), device)
            for _ in range(3):
                x = jax.jit(lambda x: ballast(x) + 1)(x)
            return np.asarray(nest(depth - 1)(x) if depth else x)

        return jax.jit(lambda x: jax.pure_callback(call, x, ballast(x)))

    assert_array_equal(nest(2)(X), X + 9)


def test_one_threads_callback_may_wait_for_anothers(ballast):
    meeting, results = threading.Barrier(2, timeout=30), []
    x = jax.device_put(X, jax.devices(PLATFORM)[0])

    def meet():
        # JAX would hold a second caller of one function back until the first call is over.
        wait = jax.jit(lambda x: io_callback(lambda v: (meeting.wait(), v)[1], x, ballast(x)))
        results.append(np.asarray(wait(x)))

    threads = [threading.Thread(target=meet) for _ in range(2)]
    for action in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            action(thread)
    assert_array_equal(results, [X, X])


def test_an_exception_reaches_the_caller_and_the_next_run_is_sound(ballast):
    def check(x):
        if np.asarray(x)[0] < 0:
            raise ValueError("it is negative")
        return x

    checked = jax.jit(lambda x: jax.pure_callback(check, x, ballast(x)) + 1)
    with pytest.raises(Exception, match="ValueError: it is negative"):
        checked(X - 1)
    assert_array_equal(checked(X), X + 1)


@pytest.mark.parametrize("waits", [False, True], ids=["ready argument", "pending argument"])
def test_callbacks_are_over_when_the_call_returns(ballast, waits):
    seen = []

    def step(i, x):
        jax.debug.callback(lambda i: seen.append(int(i)), i)
        return ballast(x)

    x = jax.jit(lambda x: lax.while_loop(lambda x: x[0] < 3e6, lambda x: x + 1, x))(X) if waits else X
    jax.jit(lambda x, n: lax.fori_loop(0, n, step, x))(x, 5)
    assert seen == list(range(5))


def test_a_result_need_not_be_contiguous():
    x = X.reshape(2, 3)
    assert_array_equal(jax.jit(lambda x: jax.pure_callback(lambda v: np.asarray(v).T, x.T, x))(x), x.T)


def test_checkify_reports_from_a_loop():
    def halve(x):
        return lax.fori_loop(0, 4, lambda i, x: (checkify.check(x % 2 == 0, "odd at {}", i), x // 2)[1], x)

    checked = jax.jit(checkify.checkify(halve))
    assert checked(16)[0].get() is None
    assert "odd at 2" in checked(12)[0].get()


def test_the_platform_alone_is_enough(python):
    program = """
import jax, jax.numpy as jnp
jax.jit(lambda x: jax.debug.print("x={}", jax.pure_callback(jnp.square, x, x), ordered=True))(3)
"""
    process = python("-c", program, JAX_PLATFORMS=PLATFORM)
    assert (process.stdout, process.stderr) == ("x=9\n", "")
