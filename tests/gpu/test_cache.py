"""Compiled code is kept on disk and in executables, and is never trusted without its checksum."""

import os
import signal
import stat
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest

from programs import DOUBLING, SQUARE, chain, chain_in_numpy


@pytest.fixture
def run(command, tmp_path):
    """Runs the doubling program, or a variant, and checks the answer."""

    def run(length=8, file=None, **settings):
        (tmp_path / "program.mlir").write_text(DOUBLING.replace("<8x", f"<{length}x"))
        np.save(tmp_path / "x.npy", np.arange(length, dtype=np.float32))
        settings.setdefault("TENON_CACHE_DIR", tmp_path / "cache")
        command("run", file or "program.mlir", "--input", "x.npy", "--output", "y.npz", **settings)
        with np.load(tmp_path / "y.npz") as results:
            np.testing.assert_array_equal(*results.values(), np.arange(length) * 2)

    return run


def entries(folder):
    return sorted(folder.rglob("*.tenon-code"))


def test_an_entry_is_private_and_is_reused_or_else_replaced(run, tmp_path):
    run()
    [entry] = entries(tmp_path)
    assert [stat.S_IMODE(path.stat().st_mode) for path in [entry, entry.parent]] == [0o600, 0o700]
    whole = entry.read_bytes()

    def is_rewritten():
        before = entry.stat().st_ino
        run()
        assert entries(tmp_path) == [entry] and entry.read_bytes() == whole
        return entry.stat().st_ino != before

    assert not is_rewritten()
    for damaged in [b"", whole[:-9], whole[:-9] + b"?" + whole[-8:]]:
        entry.write_bytes(damaged)
        assert is_rewritten()
    entry.chmod(0o666)
    assert is_rewritten()


def test_where_the_cache_is(run, tmp_path):
    home, xdg = tmp_path / "home", tmp_path / "xdg"
    run(TENON_CACHE_DIR="off", XDG_CACHE_HOME=xdg)
    assert not entries(tmp_path)
    run(TENON_CACHE_DIR=None, XDG_CACHE_HOME=xdg, HOME=home)
    assert len(entries(xdg / "tenon")) == 1 and not entries(home)
    run(TENON_CACHE_DIR=None, XDG_CACHE_HOME=None, HOME=home)
    assert len(entries(home / ".cache/tenon")) == 1


def test_a_folder_that_is_unusable_or_shared_is_done_without(run, tmp_path):
    (tmp_path / "file").touch()
    run(TENON_CACHE_DIR=tmp_path / "file")
    (tmp_path / "cache/gpu").mkdir(parents=True)
    (tmp_path / "cache/gpu").chmod(0o777)
    run()
    assert not entries(tmp_path)


def test_the_least_recently_used_entry_goes(run, tmp_path):
    run(8)
    [first] = entries(tmp_path)
    (first.parent / "notes.txt").write_bytes(bytes(1 << 20))
    limit = int(first.stat().st_size * 2.7)
    run(12, TENON_CACHE_LIMIT=limit)
    [second] = set(entries(tmp_path)) - {first}
    run(8, TENON_CACHE_LIMIT=limit)
    run(16, TENON_CACHE_LIMIT=limit)
    assert first.exists() and not second.exists() and len(entries(tmp_path)) == 2
    assert (first.parent / "notes.txt").exists()


def test_the_dump_has_the_source_and_the_code(run, tmp_path):
    run(TENON_DUMP=tmp_path / "dump")
    [source] = (tmp_path / "dump").glob("kernels-*.cu")
    assert "__global__" in source.read_text()
    assert len(list(source.parent.glob(source.stem + ".*"))) == 2


def test_an_executable_for_another_gpu_is_compiled_again(run, command, platform, tmp_path):
    (tmp_path / "program.mlir").write_text(DOUBLING)
    target = "sm_90" if platform == "tenon_cuda" else "gfx1100"
    command("compile", "program.mlir", "--target", target, "-o", "built")
    run(file="built")
    assert len(entries(tmp_path)) == 1


@pytest.mark.parametrize("platform", ["tenon_rocm"], indirect=True)
def test_an_executable_for_this_gpu_is_not_compiled_again(run, command, tmp_path):
    # The stand-in for NVIDIA's driver cannot run the cubin that such a file holds.
    (tmp_path / "program.mlir").write_text(DOUBLING)
    command("compile", "program.mlir", "--target", "gfx90a", "-o", "built")
    run(file="built")
    assert not entries(tmp_path)


def on_every_gpu(stand_in):
    function, folder, written = jax.jit(chain), Path(os.environ["TENON_CACHE_DIR"]), []
    for device in jax.devices():
        np.testing.assert_array_equal(function(jax.device_put(SQUARE, device)), chain_in_numpy(SQUARE))
        # Any compilation would write its entry anew.
        written.append(len([entry.unlink() for entry in entries(folder)]))
    assert written == [1, 0, 0, 0] and stand_in["module_loads"] == 4


def test_equal_gpus_share_one_compilation(isolated, tmp_path):
    isolated(on_every_gpu, TENON_CACHE_DIR=tmp_path)


def test_processes_that_race_and_are_killed_leave_a_usable_cache(run, platform, tmp_path):
    run(TENON_CACHE_DIR="off")
    line = ["tenon", "run", "program.mlir", "--input", "x.npy", "--plugin", platform]
    options = {"cwd": tmp_path, "env": os.environ | {"TENON_CACHE_DIR": str(tmp_path / "cache")}}
    racing = [subprocess.Popen(line, stdout=subprocess.DEVNULL, **options) for _ in range(3)]
    assert [process.wait() for process in racing] == [0] * 3
    [entry] = entries(tmp_path)
    whole = entry.read_bytes()

    # A limit on the size of files kills the writer halfway through.
    entry.unlink()
    limited = ["prlimit", f"--fsize={len(whole) // 2}", "--core=0", *line]
    assert subprocess.run(limited, **options).returncode == -signal.SIGXFSZ
    assert not entry.exists()
    run()
    assert entry.read_bytes() == whole
