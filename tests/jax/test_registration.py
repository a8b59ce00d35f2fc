"""How the package meets JAX. Each case starts a new process, since JAX looks for plugins once."""

import pytest

import tenon
import tenon.jax

DOUBLE = """
import jax, jax.numpy as jnp
x = jnp.arange(4.0) + 1
print(jax.default_backend(), jax.jit(lambda x: x * 2, donate_argnums=0)(x).sum(), x.is_deleted())
"""
VERSION = "print('Tenon' in jax.devices()[0].client.platform_version)"


def test_installing_changes_no_default_prints_nothing_and_loads_nothing(python):
    process = python("-c", DOUBLE + "assert 'libpjrt_tenon' not in open('/proc/self/maps').read()")
    assert (process.stdout, process.stderr) == ("cpu 20.0 True\n", "")


@pytest.mark.parametrize(
    ("platforms", "default", "is_tenon"),
    [("tenon_cpu", "cpu", True), ("tenon_cpu,cpu", "tenon_cpu", True), ("cpu,tenon_cpu", "cpu", False)],
)
def test_the_first_named_platform_is_the_default(python, platforms, default, is_tenon):
    ask = "import tenon.jax as t; print(t.is_tenon(), t.is_tenon(jax.devices('tenon_cpu')[0]))"
    process = python("-c", DOUBLE + ask, JAX_PLATFORMS=platforms)
    assert (process.stdout, process.stderr) == (f"{default} 20.0 True\n{is_tenon} True\n", "")


def test_the_platform_can_be_named_in_code(python):
    process = python("-c", "import jax; jax.config.update('jax_platforms', 'tenon_cpu')" + DOUBLE + VERSION)
    assert process.stdout == "cpu 20.0 True\nTrue\n"


def test_asking_for_a_platform_that_is_not_named_says_how_to_name_it(python):
    assert "JAX_PLATFORMS=tenon_cpu" in python("-c", "import jax; jax.devices('tenon_cpu')", check=False).stderr


def test_a_missing_library_is_an_error_that_says_where_it_was_sought(python, tmp_path):
    process = python("-c", DOUBLE, check=False, JAX_PLATFORMS="tenon_cpu", TENON_PLUGIN_PATH=str(tmp_path))
    assert f"no libpjrt_tenon_cpu.so in {tmp_path}" in process.stderr


@pytest.mark.parametrize("platform", ["tenon_cuda", "tenon_rocm", "tenon_gpu"])
def test_a_gpu_platform_without_a_device_says_what_is_missing(python, platform):
    hidden = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}
    error = python("-c", DOUBLE, check=False, JAX_PLATFORMS=platform, **hidden).stderr.splitlines()
    assert any(f"Unable to initialize backend '{platform}'" in line and "UNAVAILABLE" in line for line in error)


def test_a_private_name_that_has_moved_costs_one_feature(python):
    # JAX keeps working with a list that cannot be added to, and Tenon's use of it fails.
    freeze = "from jax._src.interpreters import mlir; mlir._platforms_with_donation = ('cpu',)"
    process = python("-c", freeze + DOUBLE, JAX_PLATFORMS="tenon_cpu,cpu")
    assert process.stdout == "tenon_cpu 20.0 False\n"
    assert "Tenon runs without buffer donation on tenon_cpu" in process.stderr


def test_any_plugin_can_be_registered_and_starts_only_when_named(python):
    register = "import tenon.jax; tenon.jax.register('acme', tenon.plugin_path(), options={'cpu_devices': 3})\n" * 2
    process = python("-c", register + DOUBLE + "print(len(tenon.jax.all_devices('acme')))", JAX_PLATFORMS="acme")
    assert (process.stdout, process.stderr) == ("tenon_cpu 20.0 True\n3\n", "")
    process = python("-c", register + DOUBLE + "assert 'libpjrt_tenon' not in open('/proc/self/maps').read()")
    assert (process.stdout, process.stderr) == ("cpu 20.0 True\n", "")


def test_registering_refuses_a_bad_name_or_file(tmp_path):
    for name, words in ("cpu", "already has"), ("tenon_cpu", "already has"), ("a,b", "lower-case"):
        with pytest.raises(ValueError, match=words):
            tenon.jax.register(name, tenon.plugin_path())
    with pytest.raises(FileNotFoundError, match="absent"):
        tenon.jax.register("acme", tmp_path / "absent.so")


def test_importing_the_package_does_not_import_jax(python):
    assert python("-c", "import sys, tenon; tenon.plugins(); print('jax' in sys.modules)").stdout == "False\n"


def test_folders_are_searched_in_order_and_never_the_working_one(monkeypatch, tmp_path):
    for file in "a/libpjrt_tenon_x.so", "b/libpjrt_tenon_x.so", "b/libpjrt_tenon_y.so", "libpjrt_tenon_z.so":
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENON_PLUGIN_PATH", f"{tmp_path}/missing::{tmp_path}/a:{tmp_path}/b")
    assert {name: path.parent.name for name, path in tenon.plugins().items()} == {"tenon_x": "a", "tenon_y": "b"}
