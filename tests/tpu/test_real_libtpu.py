"""The real libtpu with no chip. Run these with `cargo xtask test libtpu`, which keeps it from the network."""

import json
import os
import socket
import subprocess
import sys

import pytest

import tenon
from pages import examples

PROGRAM = """func.func @main(%x: tensor<128x128xf32>) -> tensor<128x128xf32> {
  %y = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0]
      : (tensor<128x128xf32>, tensor<128x128xf32>) -> tensor<128x128xf32>
  return %y : tensor<128x128xf32>
}"""

AHEAD_OF_TIME = """
import jax, jax.numpy as jnp
from jax.experimental import serialize_executable, topologies

devices = topologies.get_topology_desc("v5e:2x2", "tenon_tpu").devices
sharding = jax.NamedSharding(jax.sharding.Mesh(devices, "x"), jax.P("x"))

def f(x):
    return jax.lax.platform_dependent(x, tpu=jnp.tanh, default=jnp.sin).sum(0)

compiled = jax.jit(f).lower(jax.ShapeDtypeStruct((512, 128), "float32", sharding=sharding)).compile()
text = compiled.as_text()
assert "all-reduce" in text and "tanh" in text and "sine" not in text, text
assert len(serialize_executable.serialize(compiled)[0]) > 10_000
assert "libpjrt_tenon_tpu.so" in open("/proc/self/maps").read()
print(len(devices), devices[0].platform, devices[0].device_kind, jax.default_backend())
"""

OLD_HOST = """
import ctypes, sys
table = ctypes.CDLL(sys.argv[1]).GetPjrtApi
table.restype = ctypes.POINTER(ctypes.c_void_p)
attributes = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(table()[9])
arguments = (ctypes.c_size_t * 4)(24)
print(attributes(arguments) is None, arguments[3] > 0)
"""


@pytest.fixture(scope="session", autouse=True)
def offline():
    assert os.environ.get("TPU_SKIP_MDS_QUERY") == "1" and os.environ.get("ENABLE_RUNTIME_UPTIME_TELEMETRY") == "0"
    assert [name for _, name in socket.if_nameindex()] in ([], ["lo"]), "this is not an empty network namespace"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "p.mlir").write_text(PROGRAM)

    def run(*command, status=0, **settings):
        environment = os.environ | settings
        process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
        assert process.returncode == status, process.stderr
        return process.stderr if status else process.stdout

    return run


@pytest.fixture
def command(run):
    return lambda words, **settings: run(tenon.plugin_path().with_name("tenon"), *words.split(), **settings)


@pytest.mark.parametrize("choice", ["--plugin tpu", "--plugin libtpu", ""])
def test_the_command_compiles_for_a_target(command, tmp_path, choice):
    command(f"compile p.mlir {choice} --target v5e:2x2 -o p.bin")
    written = (tmp_path / "p.bin").read_bytes()
    assert len(written) > 10_000 and b"convolution" in written


def test_jax_compiles_ahead_of_time_and_lowers_as_tpu(run):
    assert run(sys.executable, "-c", AHEAD_OF_TIME, JAX_PLATFORMS="cpu") == "4 tpu TPU v5 lite cpu\n"


def test_the_documented_example(run):
    script = f"import jax.experimental.topologies\n{examples('tpu', 'python')[0]}\nprint(len(devices))"
    assert run(sys.executable, "-c", script, JAX_PLATFORMS="cpu") == "4\n"


def test_asking_for_a_client_says_that_there_is_no_chip(run, command):
    assert "this machine has no TPU chip" in command("devices --plugin tpu", status=1)
    error = run(sys.executable, "-c", "import jax; jax.devices()", status=1, JAX_PLATFORMS="tenon_tpu")
    assert "Unable to initialize backend 'tenon_tpu': UNAVAILABLE: this machine has no TPU chip" in error


def test_both_are_listed_as_having_no_chip(command):
    listed = {entry["name"]: entry["unusable"] for entry in json.loads(command("plugins --json"))}
    assert listed["tenon_tpu"] == listed["libtpu"] == "this machine has no TPU chip"


def test_a_bad_flag_is_an_error_and_a_good_one_is_not(command):
    words = "compile p.mlir --plugin tpu --target v5e:2x2 -o p.bin"
    error = command(words, status=1, LIBTPU_INIT_ARGS="--no_such_flag")
    assert "would end the process" in error and "Unknown command line flag 'no_such_flag'" in error
    command(words, LIBTPU_INIT_ARGS="--xla_tpu_use_enhanced_launch_barrier=true")


def test_the_shim_initializes_it_from_a_constructor(command):
    shim = tenon.plugin_path("tenon_tpu").with_name("libtenon_tpu_autoinit.so")
    command("compile p.mlir --plugin tpu --target v5e:2x2 -o p.bin", LD_PRELOAD=str(shim))


def test_a_struct_that_is_too_old_for_it_is_served(run, command):
    libtpu = json.loads(command("plugins --plugin libtpu --json"))[0]["path"]
    assert run(sys.executable, "-c", OLD_HOST, libtpu) == "False False\n"
    assert run(sys.executable, "-c", OLD_HOST, tenon.plugin_path("tenon_tpu")) == "True True\n"
