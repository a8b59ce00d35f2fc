"""Run these with `cargo xtask test jax`, which builds the plugin and sets PYTHONPATH and TENON_PLUGIN_PATH."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import tenon.jax
from peer import PLATFORM

# JAX's own CPU backend is the peer that results are compared with. Without it, Tenon takes its place.
jax.config.update("jax_platforms", PLATFORM if os.environ.get("TENON_TEST_ALONE") else f"{PLATFORM},cpu")


@pytest.fixture(scope="session", autouse=True)
def on_tenon():
    assert tenon.jax.is_tenon() and jax.devices() == jax.devices(PLATFORM)


@pytest.fixture
def python():
    """Runs Python in a new process, with the given settings and no platform unless they name one."""

    def run(*arguments, check=True, **settings):
        inherited = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
        command = [sys.executable, *map(str, arguments)]
        process = subprocess.run(command, env=inherited | settings, capture_output=True, text=True, timeout=600)
        assert not check or process.returncode == 0, process.stderr
        return process

    return run


@pytest.fixture
def run_file(tmp_path):
    """Runs a program through the `tenon` command. Unlike JAX, that hands the plugin the very bytes it is given."""

    def run(program, *arguments):
        (tmp_path / "program").write_bytes(program.encode() if isinstance(program, str) else program)
        command = [tenon.plugin_path().with_name("tenon"), "run", "program", "--output", "results.npz"]
        for index, argument in enumerate(arguments):
            np.save(tmp_path / f"{index}.npy", argument)
            command += ["--input", f"{index}.npy"]
        process = subprocess.run([*command, "--plugin", tenon.plugin_path()], cwd=tmp_path, capture_output=True)
        assert process.returncode == 0, process.stderr.decode()
        with np.load(tmp_path / "results.npz") as results:
            return list(results.values())

    return run
