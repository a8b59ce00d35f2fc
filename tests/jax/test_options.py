"""Compile options, and XLA's flags."""

import os

import jax
import jax.numpy as jnp
import pytest

import tenon
from peer import PLATFORM
from tenon._jax_private import backends


def run(**options):
    return jax.jit(lambda x: x + 1, compiler_options=options)(1)


def test_xlas_options_for_its_own_tuning_are_accepted():
    assert run(xla_embed_ir_in_executable=True, xla_gpu_enable_triton_gemm=False, xla_gpu_ftz=True) == 2
    assert run(xla_gpu_deterministic_ops=True, xla_cpu_ftz=False) == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"xla_gpu_determinstic_ops": True}, "No such compile option: 'xla_gpu_determinstic_ops'"),
        ({"fast": 1}, "No such compile option: 'fast'"),
        ({"xla_gpu_deterministic_ops": "maybe"}, "'maybe' is not a valid bool value"),
        ({"xla_cpu_ftz": True}, "xla_cpu_ftz is refused"),
        ({"xla_cpu_max_isa": "AVX2"}, "xla_cpu_max_isa is refused: set TENON_CPU_ISA"),
    ],
)
def test_an_unknown_option_or_a_promise_that_would_be_broken_is_an_error(options, words):
    with pytest.raises(RuntimeError, match=words):
        run(**options)


def test_a_flag_counts_as_the_option_does(python):
    settings = {"JAX_PLATFORMS": PLATFORM, "XLA_FLAGS": "--xla_cpu_max_isa=AVX2"}
    program = "import jax; print(jax.numpy.ones(1) + 1)"
    assert "xla_cpu_max_isa is refused" in python("-c", program, check=False, **settings).stderr
    assert python("-c", program, TENON_CPU_ISA="portable", **settings).stdout == "[2.]\n"


def test_memory_fraction_limits_a_clients_arrays():
    [device] = backends.make_client(PLATFORM, tenon.plugin_path(), {"memory_fraction": 1e-5}).devices()
    zeros = jax.jit(
        jnp.zeros, static_argnums=0, out_shardings=jax.NamedSharding(jax.sharding.Mesh([device], "x"), jax.P())
    )
    with pytest.raises(RuntimeError, match="that memory_fraction allows"):
        zeros(1 << 26).block_until_ready()
    # Far more than the limit passes through it, a little at a time.
    for _ in range(2000):
        zeros(1 << 12).block_until_ready()
    with pytest.raises(RuntimeError, match="memory_fraction must be above 0 and at most 1"):
        backends.make_client(PLATFORM, tenon.plugin_path(), {"memory_fraction": 2.0})


def test_a_process_that_may_not_run_generated_code_is_told_what_to_do(python):
    program = """
import ctypes, jax, numpy as np
PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_ulong, [REFUSE_EXEC_GAIN, 0, 0, 0])):
    raise SystemExit(77)
print(jax.jit(lambda x: x + 1)(np.float32(1)))
"""
    refused = python("-c", program, check=False, JAX_PLATFORMS="tenon_cpu")
    if refused.returncode == 77:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("this kernel is older than PR_SET_MDWE")
    assert "MemoryDenyWriteExecute, or set TENON_CPU_ISA=portable" in refused.stderr
    assert python("-c", program, JAX_PLATFORMS="tenon_cpu", TENON_CPU_ISA="portable").stdout == "2.0\n"
