"""Tenon in the place of JAX's CPU backend. `cargo xtask test in-place` runs these, with no other platform named."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from jax.experimental import serialize_executable, topologies
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import mlir
from numpy.testing import assert_allclose, assert_array_equal

from peer import sample

X = np.arange(4, dtype=np.float32)
NAMES = """
import jax
[device] = jax.devices()
print(jax.default_backend(), device.platform, device.device_kind, device, repr(device), jax.numpy.ones(1).sharding)
"""


def test_the_names_are_those_of_xlas_backend(python):
    ours, theirs = (python("-c", NAMES, JAX_PLATFORMS=platform).stdout for platform in ("tenon_cpu", "cpu"))
    assert ours == theirs
    assert jax.devices() == jax.devices("cpu") == jax.devices("tenon_cpu")


def test_nothing_of_the_side_by_side_mode_is_loaded():
    jax.jit(lambda x: jax.debug.callback(lambda _: None, x))(1)
    assert not [name for name in sys.modules if "side_by_side" in name]


def test_rules_and_branches_for_the_cpu_are_taken():
    primitive = Primitive("triple")
    primitive.def_abstract_eval(lambda x: x)
    mlir.register_lowering(primitive, mlir.lower_fun(lambda x: x * 3, multiple_results=False), platform="cpu")
    assert_array_equal(jax.jit(lambda x: lax.platform_dependent(x, cpu=primitive.bind, default=jnp.sin))(X), X * 3)


def test_workarounds_for_xla_are_left_out_except_from_exports():
    draw, key = jax.jit(lambda key: jax.random.bits(key, (8,))), jax.random.key(0)
    exported = export.export(draw)(key)
    assert "stablehlo.while" not in draw.lower(key).as_text()
    assert exported.platforms == ("cpu",) and "stablehlo.while" in exported.mlir_module()
    assert_array_equal(exported.call(key), draw(key))


def test_what_was_stored_under_tenons_own_name_opens(python, tmp_path):
    program = """
import pickle, sys, jax, numpy as np
from jax.experimental import serialize_executable
function, x = jax.jit(lambda x: jax.numpy.linalg.eigvalsh(jax.numpy.diag(x))), np.arange(4, dtype="f")
exported = jax.export.export(function, platforms=["tpu", "tenon_cpu"])(x).serialize()
pickle.dump((exported, serialize_executable.serialize(function.lower(x).compile())), open(sys.argv[1], "wb"))
"""
    python("-c", program, tmp_path / "stored", JAX_PLATFORMS="tenon_cpu,cpu")
    exported, executable = np.load(tmp_path / "stored", allow_pickle=True)
    assert_allclose(export.deserialize(exported).call(X[::-1]), X, atol=1e-6)
    assert_allclose(serialize_executable.deserialize_and_load(*executable)(X[::-1]), X, atol=1e-6)


def test_a_topology_has_the_same_name():
    devices = topologies.get_topology_desc("cpu:2", "tenon_cpu").devices
    assert [repr(device) for device in devices] == ["CpuDevice(id=0)", "CpuDevice(id=1)"]


def test_dlpack_shares_what_it_can_and_copies_the_rest():
    memory = np.zeros(40, "int32")
    aligned = memory[-memory.ctypes.data % 64 // 4 :]
    aligned[:6] = range(6)
    matrix = aligned[:6].reshape(2, 3)
    cases = [(matrix, None, True), (matrix.T, None, True), (matrix, True, False), (aligned[1:4], None, False)]
    for array, copy, is_shared in cases:
        x = jnp.from_dlpack(array, copy=copy)
        assert_array_equal(x + 1, array + 1)
        assert (x.unsafe_buffer_pointer() == array.ctypes.data) == is_shared
    with pytest.raises(ValueError, match="requires a copy"):
        jnp.from_dlpack(aligned[1:4], copy=False)


@pytest.mark.parametrize("dtype", ["bool", "int16", "bfloat16", "float8_e4m3fn", "complex64"])
def test_dlpack_carries_each_type_both_ways(dtype):
    x = jnp.array(sample(dtype, 3, 4))
    received = jnp.from_dlpack(x)
    assert received.unsafe_buffer_pointer() == x.unsafe_buffer_pointer()
    assert_array_equal(np.asarray(received), np.asarray(x), strict=True)


def test_an_array_that_is_read_during_a_long_run_has_the_runs_result():
    count = jax.jit(lambda x: lax.while_loop(lambda x: x[0] < 1.5e7, lambda x: jnp.sqrt(x * x) + 1, x))
    x = count(X)
    assert np.asarray(x).ctypes.data == x.unsafe_buffer_pointer()
    assert_array_equal(x, count(X).block_until_ready())
    assert_array_equal(x + 1, np.asarray(x) + 1)


def test_a_buffer_callback_works_in_place_beside_other_callbacks():
    def double(_, result, argument):
        assert np.asarray(result).ctypes.data == np.asarray(argument).ctypes.data
        np.asarray(result)[...] *= 2

    def function(x):
        x = jax.pure_callback(lambda v: np.asarray(v) + 1, x, x)
        return buffer_callback(double, x, input_output_aliases={0: 0})(x)

    assert_array_equal(jax.jit(function)(X), (X + 1) * 2)


@pytest.mark.parametrize(
    ("size", "wait"), [(2, "y.block_until_ready()"), (128, "y.block_until_ready()"), (128, "str(y)")]
)
def test_ctrl_c_ends_the_wait_for_an_endless_run_after_a_brief_one(python, size, wait):
    """The small loop is one kernel, and the large one has many steps."""
    program = f"""
import os, signal, threading, jax
loop = jax.jit(lambda x, step: jax.lax.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + step, s[1] @ s[1]), (0, x))[1])
x = jax.numpy.eye({size})
for _ in range(3):
    y = loop(x, 1)
    {wait}
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts without it.
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
signal.alarm(20)
try:
    y = loop(x, 0)
    {wait}
except KeyboardInterrupt:
    print("interrupted")
"""
    assert python("-c", program, JAX_PLATFORMS="tenon_cpu").stdout == "interrupted\n"


def test_a_buffer_callback_is_told_that_the_cpu_has_no_stream():
    with pytest.raises(jax.errors.JaxRuntimeError, match="only a run on a GPU has a stream"):
        buffer_callback(lambda context, *_: context.stream, jax.ShapeDtypeStruct(X.shape, X.dtype))(X)
