"""The GPU platforms as each kind of host meets them: C, C++, the command and JAX."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import serialize_executable
from jax.experimental.colocated_python import colocated_cpu_devices

import tenon.jax

ROOT = Path(__file__).resolve().parents[2]
TARGETS = {"tenon_cuda": "sm_90", "tenon_rocm": "gfx942"}
HIDDEN = {"tenon_cuda": {"CUDA_VISIBLE_DEVICES": ""}, "tenon_rocm": {"HIP_VISIBLE_DEVICES": "-1"}}
NO_GPU = HIDDEN["tenon_cuda"] | HIDDEN["tenon_rocm"]
# HIP obeys CUDA's variable too, unless its own is set.
ONLY = {"tenon_cuda": HIDDEN["tenon_rocm"], "tenon_rocm": NO_GPU | {"HIP_VISIBLE_DEVICES": "0,1,2,3"}}
SQUARE = """func.func @main(%x: tensor<5xf32>) -> tensor<5xf32> {
    %y = stablehlo.multiply %x, %x : tensor<5xf32>
    return %y : tensor<5xf32>
}"""


def run(*command, status=0, **settings):
    """With no platform unless the settings name one."""
    inherited = {name: value for name, value in os.environ.items() if name not in ("TENON_PLATFORM", "JAX_PLATFORMS")}
    environment = inherited | {name: str(value) for name, value in settings.items()}
    process = subprocess.run(list(map(str, command)), env=environment, capture_output=True, text=True, timeout=600)
    assert process.returncode == status, process.stderr
    return process


def build(folder, source, headers=ROOT):
    libraries, compiler = tenon.plugin_path().parent, "c++" if str(source).endswith(".cpp") else "cc"
    link = ["-L", libraries, "-ltenon_loader", "-Xlinker", "-rpath", "-Xlinker", libraries]
    run(compiler, ROOT / source, "-I", headers / "include", *link, "-o", folder / "host")
    return folder / "host"


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return build(tmp_path_factory.mktemp("example"), "examples/c/main.c")


@pytest.fixture(scope="module")
def on_all_devices(tmp_path_factory):
    return build(tmp_path_factory.mktemp("all_devices"), "tests/c/all_devices.c")


def test_one_c_binary_gives_the_same_answer_on_every_platform(example):
    for name in "cpu", "cuda", "rocm":
        process = run(example, TENON_PLATFORM=name)
        assert (process.stdout, process.stderr) == (f"tenon_{name}: [[0.3799, -0.2913], [0.7616, -0.5370]]\n", "")


def test_the_loader_prefers_a_gpu_that_is_there(example):
    def choice(**settings):
        process = run(example, **settings)
        assert process.stderr == ""
        return process.stdout.split(":")[0]

    assert [choice(), choice(**ONLY["tenon_rocm"]), choice(**NO_GPU)] == ["tenon_cuda", "tenon_rocm", "tenon_cpu"]
    assert choice(TENON_PLATFORM="gpu", **ONLY["tenon_rocm"]) == "tenon_rocm"
    refusal = run(example, status=1, TENON_PLATFORM="gpu", **NO_GPU).stderr
    assert "CUDA_VISIBLE_DEVICES" in refusal and "HIP_VISIBLE_DEVICES" in refusal


def test_the_cpp_wrapper_works_on_memory_that_the_host_cannot_address(tmp_path):
    host = build(tmp_path, "tests/c/wrapper.cpp")
    for platform in TARGETS:
        assert run(host, TENON_PLATFORM=platform, TENON_SIM_DEVICES=2).stdout == f"{platform}\n"


def test_c_runs_a_program_on_four_gpus_and_their_four_partners(platform, on_all_devices):
    places = [f"{name} {index} {index}" for name in (platform, "tenon_cpu") for index in range(4)]
    expected = [f"{place} {number**2}" for number, place in enumerate(places, 1)]
    # The companion has one device for each GPU, whatever the CPU platform would have by itself.
    assert run(on_all_devices, TENON_PLATFORM=platform, TENON_CPU_DEVICES=2).stdout.splitlines() == expected


def test_the_cpu_plugin_is_sought_beside_the_gpus_and_then_missed(platform, on_all_devices, tmp_path):
    alone = shutil.copy(tenon.plugin_path(platform), tmp_path)
    settings = {"TENON_PLATFORM": alone, "TENON_PLUGIN_PATH": "", "TENON_SIM_DEVICES": 1}
    assert f"no libpjrt_tenon_cpu.so in {tmp_path}" in run(on_all_devices, status=1, **settings).stderr
    (tmp_path / "libpjrt_tenon_cpu.so").symlink_to(tenon.plugin_path())
    assert run(on_all_devices, **settings).stdout == f"{platform} 0 0 1\ntenon_cpu 0 0 4\n"


def test_the_command_lists_partners_only_when_asked(platform, command):
    assert len(json.loads(command("devices", "--json").stdout)["devices"]) == 4
    listed = json.loads(command("devices", "--all", "--json").stdout)["devices"]
    pairs = [(device["platform"], device["colocation_id"]) for device in listed]
    assert pairs == [(name, index) for name in (platform, "tenon_cpu") for index in range(4)]


def test_the_command_says_why_a_plugin_has_no_device(platform, command):
    assert json.loads(command("plugins", "--json").stdout)[0]["devices"] == 4
    [variable] = HIDDEN[platform]
    assert variable in json.loads(command("plugins", "--json", **HIDDEN[platform]).stdout)[0]["unusable"]


def test_jax_has_four_devices_and_eight_in_pairs(platform, devices):
    everything = tenon.jax.all_devices(platform)
    assert (len(jax.devices(platform)), everything[:4]) == (4, devices)
    assert [device.colocation_id for device in everything] == [0, 1, 2, 3] * 2
    assert [device.device_kind for device in everything[4:]] == ["cpu"] * 4
    assert colocated_cpu_devices([devices[3], devices[1]]) == [everything[7], everything[5]]


def test_jax_runs_a_program_on_a_partner_and_moves_its_result_back(devices):
    [partner] = colocated_cpu_devices([devices[2]])
    result = jax.jit(lambda x: x * 2)(jax.device_put(jnp.arange(3.0), partner))
    assert result.devices() == {partner}
    returned = jax.device_put(result, devices[2]) + 1
    assert returned.devices() == {devices[2]}
    np.testing.assert_array_equal(returned, [1, 3, 5])


def test_jax_takes_gpu_for_whichever_vendor_is_present_and_needs_no_other_platform(platform):
    script = """if True:
        import jax, numpy as np
        from jax.experimental.colocated_python import colocated_cpu_devices
        assert jax.devices() == jax.devices("gpu") == jax.devices(jax.default_backend())
        partner = colocated_cpu_devices(jax.devices())[1]
        print(jax.default_backend(), repr(jax.devices()[1]), jax.devices()[1], end=" ")
        print(partner, jax.device_put(np.arange(2), partner) + 1)
    """
    vendor = platform.removeprefix("tenon_")
    process = run(sys.executable, "-c", script, JAX_PLATFORMS="tenon_gpu", **ONLY[platform])
    assert (process.stdout, process.stderr) == (f"gpu {vendor.title()}Device(id=1) {vendor}:1 cpu:1 [1 2]\n", "")


def test_jax_leaves_a_gpu_alone_unless_it_is_named():
    script = "import jax; print(jax.default_backend(), 'libpjrt_tenon' in open('/proc/self/maps').read())"
    process = run(sys.executable, "-c", script)
    assert (process.stdout, process.stderr) == ("cpu False\n", "")


def test_the_command_compiles_with_no_device_what_then_runs_on_one(platform, command, tmp_path):
    (tmp_path / "p.mlir").write_text(SQUARE)
    np.save(tmp_path / "x.npy", np.arange(5, dtype=np.float32))
    command("devices", check=False, **NO_GPU)
    command("compile", "p.mlir", "--target", TARGETS[platform], "-o", "p.bin", **NO_GPU)
    assert (tmp_path / "p.bin").stat().st_size > len(SQUARE) + 1000, "the kernels are not in it"
    # The target alone names the platform.
    report = run("tenon", "inspect", tmp_path / "p.bin", "--target", TARGETS[platform], "--json", **NO_GPU)
    assert json.loads(report.stdout)["platform"] == platform

    command("run", "p.bin", "-i", "x.npy", "-o", "y.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), [0, 1, 4, 9, 16])
    assert json.loads(command("bench", "p.bin", "--runs", 2, "--json").stdout)["runs"] == 2
    assert platform in run("tenon", "inspect", tmp_path / "p.bin", status=1, TENON_PLATFORM="cpu").stderr


def test_a_target_that_the_compiler_does_not_know_is_an_error(platform, command, tmp_path):
    (tmp_path / "p.mlir").write_text(SQUARE)
    for target in {"tenon_cuda": "sm_999", "tenon_rocm": "gfx9999"}[platform], "abacus":
        assert target in command("compile", "p.mlir", "--target", target, "-o", "p.bin", check=False).stderr
    assert not (tmp_path / "p.bin").exists()


AHEAD = """
import pickle, sys
import jax
from jax.experimental import serialize_executable, topologies

target, platform, path = sys.argv[1:]
sharding = jax.NamedSharding(jax.sharding.Mesh(topologies.get_topology_desc(target, platform).devices, "x"), jax.P())
lowered = jax.jit(lambda x: jax.numpy.cos(x) + 1).lower(jax.ShapeDtypeStruct((4,), "float32", sharding=sharding))
with open(path, "wb") as file:
    pickle.dump(serialize_executable.serialize(lowered.compile()), file)
"""


def test_jax_compiles_with_no_device_what_then_runs_on_one(platform, devices, tmp_path):
    run(sys.executable, "-c", AHEAD, TARGETS[platform], platform, tmp_path / "stored", **NO_GPU)
    parts = pickle.loads((tmp_path / "stored").read_bytes())
    loaded = serialize_executable.deserialize_and_load(*parts, backend=platform, execution_devices=devices[:1])
    np.testing.assert_array_equal(loaded(np.zeros(4, np.float32)), [2, 2, 2, 2])
