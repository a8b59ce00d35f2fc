"""Libraries do on Tenon what they do on XLA. Run these with `cargo xtask test libraries`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

NAMES = "mjx finufft keras chex numpyro klujax celerite2 exoplanet treescope warp".split()


def run(platforms, *arguments):
    command = [sys.executable, Path(__file__).with_name("programs.py"), *arguments]
    environment = os.environ | {"JAX_PLATFORMS": platforms, "TENON_FALLBACK": "deny", "TENON_LOG": "info"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr
    assert ("tenon: opened" in process.stderr) == ("tenon" in platforms)
    assert "runs without" not in process.stderr
    return json.loads(process.stdout.splitlines()[-1])


@pytest.mark.parametrize("name", NAMES)
def test_the_result_is_xlas(name):
    ours, theirs = run("tenon_cpu", name), run("cpu", name)
    if isinstance(theirs, str):
        assert ours == theirs
    else:
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("writer", "reader"), [("cpu", "tenon_cpu"), ("tenon_cpu", "cpu")])
def test_a_checkpoint_goes_both_ways_with_no_target(writer, reader, tmp_path):
    run(writer, "orbax_save", tmp_path / "checkpoint")
    assert run(reader, "orbax_restore", tmp_path / "checkpoint") == [0, 1, 2]


def test_a_checkpoint_that_names_tenon_cpu_opens_as_the_changelog_says(tmp_path):
    run("tenon_cpu,cpu", "orbax_save", folder := tmp_path / "checkpoint")
    assert run("tenon_cpu", "orbax_restore", folder, "with a target") == [0, 1, 2]
    [shardings] = folder.rglob("_sharding")
    assert "tenon_cpu:0" in shardings.read_text()
    shardings.write_text(shardings.read_text().replace("tenon_cpu:", "cpu:"))
    assert run("tenon_cpu", "orbax_restore", folder) == [0, 1, 2]
