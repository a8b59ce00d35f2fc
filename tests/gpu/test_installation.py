"""What the plugins find, what they claim, and what they say when something is missing."""

import json
import os
import shutil
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

import tenon
from programs import DOUBLING, SQUARE, product
from stand_in import HANDLES, MEMORY

RUN = ["run", "program.mlir", "--input", "x.npy"]

only_cuda = pytest.mark.parametrize("platform", ["tenon_cuda"], indirect=True)
only_rocm = pytest.mark.parametrize("platform", ["tenon_rocm"], indirect=True)


@pytest.fixture(autouse=True)
def program(tmp_path):
    (tmp_path / "program.mlir").write_text(DOUBLING)
    np.save(tmp_path / "x.npy", SQUARE[0])


def library_path(without):
    """The library path, less the folders that hold a file whose name starts so."""
    folders = os.environ["LD_LIBRARY_PATH"].split(":")
    return ":".join(folder for folder in folders if not any(Path(folder).glob(without + "*")))


def claims(stand_in):
    devices = jax.devices()
    assert [device.memory_stats()["bytes_limit"] for device in devices] == [1 << 28] * 4
    assert not any(stand_in.read(MEMORY + HANDLES).values())

    kept = [jax.device_put(SQUARE, devices[2]) for _ in range(3)]
    del kept[0]
    statistics = devices[2].memory_stats()
    assert [statistics[name] for name in ["bytes_in_use", "peak_bytes_in_use", "num_allocs"]] == [512, 768, 3]
    assert statistics["pool_bytes"] == stand_in["live_bytes"] == 2 << 20
    assert stand_in["live_contexts"] <= 1 and devices[0].memory_stats()["pool_bytes"] == 0


def test_a_gpu_is_claimed_only_when_used_and_only_in_part(isolated):
    isolated(claims, TENON_GPU_POOL="on", TENON_SIM_MEMORY=1 << 30, TENON_GPU_MEMORY_LIMIT=0.25)


def test_the_vendors_variables_hide_gpus(command, platform):
    variable = "CUDA_VISIBLE_DEVICES" if platform == "tenon_cuda" else "HIP_VISIBLE_DEVICES"
    assert len(json.loads(command("devices", "--json", **{variable: "3,1"}).stdout)["devices"]) == 2
    assert f'finds no GPU, with {variable}="-1"' in command("devices", check=False, **{variable: "-1"}).stderr


def multiply(stand_in):
    ones = np.ones((128, 128), np.float32)
    with stand_in.counting() as counts:
        np.testing.assert_array_equal(jax.jit(product)(ones), ones * 128)
    return counts["blas_calls"]


def without_blas(stand_in):
    assert multiply(stand_in) == 0


def blas_is_missed(stand_in):
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"UNAVAILABLE: .*BLAS is missing: found no lib.*blas\.so"):
        multiply(stand_in)


def blas_lacks_memory_at_first(stand_in):
    ones = jax.device_put(np.ones((128, 128), np.float32))
    stand_in.fail("alloc:1+")
    with pytest.raises(jax.errors.JaxRuntimeError, match="RESOURCE_EXHAUSTED"):
        jax.jit(product).lower(ones).compile()
    stand_in.fail("")
    assert multiply(stand_in) == 1


@pytest.mark.parametrize("platform", ["tenon_cuda"], indirect=True)
def test_a_passing_failure_does_not_cost_blas(isolated):
    isolated(blas_lacks_memory_at_first)


def test_blas_is_used_when_it_is_there_and_wanted(stand_in, isolated):
    assert multiply(stand_in) == 1
    isolated(without_blas, TENON_GPU_BLAS="off")
    path = library_path(without="lib*blas.so")
    isolated(without_blas, LD_LIBRARY_PATH=path)
    isolated(blas_is_missed, LD_LIBRARY_PATH=path, TENON_GPU_BLAS="on")


def blas_has_no_kernels(stand_in):
    with pytest.raises(jax.errors.JaxRuntimeError, match="rocBLAS has no kernels for gfx1030"):
        multiply(stand_in)


@only_rocm
def test_a_rocblas_that_would_abort_is_not_called(isolated):
    isolated(without_blas, TENON_SIM_ARCHITECTURE="gfx1030")
    isolated(blas_has_no_kernels, TENON_SIM_ARCHITECTURE="gfx1030", TENON_GPU_BLAS="on")


def keeps_small_operands(stand_in):
    for dtype, small, precision in [("float16", 2.0**-20, "default"), ("bfloat16", 2.0**-130, "highest")]:
        x, y = np.full((2, 130, 128), small, dtype), np.full((128, 128), 4096, dtype)
        with stand_in.counting() as counts:
            result = jax.jit(partial(sliced_product, precision=precision))(x, y)
            np.testing.assert_array_equal(result, np.full((128, 128), small * 4096 * 128))
        assert counts["blas_calls"] == 1


def sliced_product(x, y, precision):
    return jax.numpy.dot(x[1, 2:], y, precision=precision, preferred_element_type=np.float32)


def test_blas_gets_no_narrow_operands_that_it_would_flush(stand_in):
    keeps_small_operands(stand_in)


@only_cuda
def test_an_old_gpu_multiplies_bf16(isolated):
    # NVRTC does not know this capability, so it makes PTX, which the stand-in can run.
    isolated(keeps_small_operands, TENON_SIM_CAPABILITY="7.9")


@pytest.mark.parametrize("precision", ["default", "high", "highest"])
def test_blas_rounds_operands_only_where_that_is_allowed(platform, precision):
    # TF32 has no room for the small part.
    x = np.eye(128, dtype=np.float32) * np.float32(1 + 2**-15)
    result = jax.jit(lambda x, y: jax.lax.dot(x, y, precision=precision))(x, np.eye(128, dtype=np.float32))
    np.testing.assert_array_equal(result, np.eye(128) if (platform, precision) == ("tenon_cuda", "default") else x)


@only_cuda
def test_nvrtc_is_found_in_a_wheel_or_an_installation(command, tmp_path):
    bare = {"LD_LIBRARY_PATH": library_path(without="libnvrtc"), "VIRTUAL_ENV": None, "CONDA_PREFIX": None}
    refusal = command(*RUN, check=False, **bare).stderr
    assert "libnvrtc.so.13" in refusal and "pip install nvidia-cuda-nvrtc" in refusal

    toolkit = Path(os.environ["TENON_SIM_NVRTC"]).parents[1]
    packages = tmp_path / "environment/lib/python3.12/site-packages"
    (packages / "tenon/lib").mkdir(parents=True)
    (packages / "nvidia").symlink_to(toolkit.parent)
    shutil.copy(tenon.plugin_path("tenon_cuda"), packages / "tenon/lib")
    places = {
        "VIRTUAL_ENV": tmp_path / "environment",
        "TENON_PLUGIN_PATH": packages / "tenon/lib",
        "CUDA_HOME": toolkit,
    }
    for name, value in places.items():
        command(*RUN, **bare | {name: value})


@only_cuda
def test_ptx_serves_when_the_driver_refuses_the_cubin(command, tmp_path):
    command(*RUN, TENON_SIM_CAPABILITY="9.0", TENON_DUMP="dump")
    [cubin], [ptx] = (list(tmp_path.glob(f"dump/kernels-sm_90-*.{kind}")) for kind in ["cubin", "ptx"])
    assert cubin.read_bytes().startswith(b"\x7fELF") and b".target sm_90\n" in ptx.read_bytes()


@only_cuda
def test_an_unknown_gpu_gets_ptx_for_the_nearest_older_one(command, tmp_path):
    command(*RUN, TENON_SIM_CAPABILITY="9.5", TENON_DUMP="dump")
    [ptx] = tmp_path.glob("dump/kernels-sm_95-*.ptx")
    assert b".target sm_90\n" in ptx.read_bytes() and not list(tmp_path.glob("dump/*.cubin"))


@only_cuda
@pytest.mark.parametrize("target", ["sm_35", "sm_95"])
def test_an_unknown_target_is_refused(command, target):
    refusal = command("compile", "program.mlir", "--target", target, "-o", "built", check=False).stderr
    assert "does not know" in refusal and target in refusal


@only_rocm
def test_a_gpu_that_hiprtc_does_not_know_is_refused(command):
    refusal = command(*RUN, check=False, TENON_SIM_ARCHITECTURE="gfx9999").stderr
    assert "does not know gfx9999" in refusal
