"""The C host and the serialized executables of each release, on the GPU platforms."""

import pytest

from test_hosts import ROOT, build, run


@pytest.mark.parametrize("release", sorted(ROOT.glob("tests/released/*.*.*/")), ids=lambda folder: folder.name)
def test_the_released_host_runs_the_released_executable(release, platform, tmp_path):
    host = build(tmp_path, release / "host.c", release)
    process = run(host, release / f"{platform.removeprefix('tenon_')}.tenon", TENON_PLATFORM=platform)
    assert process.stdout == "64.00 8.00 24.00 96.00\n"
