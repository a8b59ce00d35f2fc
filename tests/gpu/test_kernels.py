"""What generated kernels compute, and what that costs by the stand-ins' counts."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import compare_speed
from layouts import CASES, check, on_the_cpu, whole
from stand_in import StandIn
from workloads import WORKLOADS


@pytest.mark.parametrize("name", CASES)
def test_matches_the_cpu(platform, name):
    check(name)


def test_colliding_updates_meet_within_a_wave(stand_in):
    count = jax.jit(lambda i: jnp.zeros(1000, jnp.int32).at[i].add(1))
    with stand_in.counting() as counts:
        assert np.asarray(count(np.full(1 << 14, 7, np.int32)))[7] == 1 << 14
    assert 0 < counts["atomics"] <= (1 << 14) / 32


def test_transposition_moves_whole_sectors(stand_in):
    x = jax.device_put(whole(256, 384))
    with stand_in.counting() as counts:
        assert_array_equal(jax.jit(jnp.transpose)(x), np.asarray(x).T)
    assert counts["sector_bytes_read"] == counts["sector_bytes_written"] == x.nbytes


def run_workload(stand_in, name):
    """Checks its results. Gives the counts of one run, and the bytes of its arguments and results."""
    function, arguments = WORKLOADS[name]()
    expected, arguments = on_the_cpu(function, *arguments), jax.block_until_ready(jax.device_put(arguments))
    with stand_in.counting() as counts:
        results = jax.block_until_ready(jax.jit(function)(*arguments))
    # The products are in TF32.
    compare_speed.check(results, expected, 1e-2 if counts["products_run"] or counts["matrix_instructions"] else 1e-4)
    return counts, sum(array.nbytes for array in jax.tree.leaves((arguments, results)))


@pytest.mark.parametrize("name", ["gelu", "softmax", "adam_update"])
def test_one_launch_moves_each_byte_once(stand_in, name):
    counts, least = run_workload(stand_in, name)
    assert counts["kernels_run"] == 1
    assert least <= counts["sector_bytes_read"] + counts["sector_bytes_written"] <= 1.1 * least


@pytest.mark.parametrize("name", WORKLOADS)
def test_launches_are_as_documented(name):
    with jax.default_device(jax.devices("tenon_cuda")[0]):
        counts, _ = run_workload(StandIn("tenon_cuda"), name)
    table = (Path(__file__).parents[2] / "docs/performance.md").read_text().partition("## Launches on a GPU")[2]
    documented = re.findall(rf"^\| `{name}` \|.*", table, re.MULTILINE)
    assert documented == [f"| `{name}` | {counts['kernels_run']} | {counts['products_run']} |"]
