"""JAX on `tenon_tpu`, with the stand-in libtpu installed as a Python package."""

import subprocess
from pathlib import Path

import pytest

import tenon

ROOT = Path(__file__).parents[2]

PROGRAM = """
import jax, jax.numpy as jnp, tenon.jax
from jax.experimental.colocated_python import colocated_cpu_devices
from jax._src import xla_bridge

servers = []
xla_bridge._make_transfer_server_factory = lambda: servers.append("asked")

x = jnp.arange(4.0) + 1
f = jax.jit(lambda x: jax.lax.platform_dependent(x, tpu=lambda x: x * 2, default=lambda x: x * 3), donate_argnums=0)
print(jax.default_backend(), f(x).sum(), x.is_deleted())

assert servers, 'the client was not given what JAX gives libtpu'
assert tenon.jax.is_tenon() and jax.devices("tpu") == jax.devices("tenon_tpu") == jax.devices()
partners = colocated_cpu_devices(jax.devices())
assert tenon.jax.all_devices() == [*jax.devices(), *partners]
print([(it.platform, it.colocation_id) for it in partners], f(jax.device_put(jnp.ones(2), partners[1])))
"""


@pytest.fixture
def installed(tmp_path):
    (package := tmp_path / "libtpu").mkdir()
    (package / "__init__.py").write_text("def get_library_path(): return None")
    defines = [f'-DCPU_PLUGIN="{tenon.plugin_path()}"', f'-DFOLDER="{tmp_path}"']
    source = ["-Iinclude", "tests/tpu/libtpu.c", "-ldl"]
    subprocess.run(["cc", "-shared", "-fPIC", *defines, *source, "-o", package / "libtpu.so"], cwd=ROOT, check=True)
    # Only Python knows of this folder.
    return f"import sys; sys.path.append({str(tmp_path)!r})\n"


def test_it_lowers_as_tpu_and_has_colocated_cpu_devices(python, installed):
    settings = {"JAX_PLATFORMS": "tenon_tpu", "TENON_CPU_DEVICES": "2", "TPU_LIBRARY_PATH": ""}
    process = python("-W", "ignore:TPU_LIBRARY_PATH", "-c", installed + PROGRAM, **settings)
    assert process.stdout == "tpu 20.0 True\n[('cpu', 0), ('cpu', 1)] [3. 3.]\n"
    assert "Warning" not in process.stderr
