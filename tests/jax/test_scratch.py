"""`memory_analysis()` against the memory that a run really takes, for routines with working memory of their own."""

import re
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from peer import PLATFORM

CASES = {
    "sort": (jnp.sort, (4_000_000,)),
    "qr": (jnp.linalg.qr, (20_000, 200)),
    "eigh": (jnp.linalg.eigh, (1500, 1500)),
    "svd": (lambda x: jnp.linalg.svd(x, full_matrices=False), (16_000, 256)),
    "fft": (lambda x: jnp.fft.irfft2(x), (2048, 2049)),
    "convolution": (lambda x: lax.conv(x, jnp.ones((4, 16, 3, 3)), (1, 1), "SAME"), (8, 16, 256, 256)),
}


def resident(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])


@pytest.mark.parametrize("name", CASES)
def test_the_analysis_counts_what_a_routine_takes(python, name):
    reported, taken = map(int, python(__file__, name, JAX_PLATFORMS=PLATFORM).stdout.split())
    assert 0.75 < reported / taken < 1.35, (reported, taken)


if __name__ == "__main__":
    function, shape = CASES[sys.argv[1]]
    # Nothing is freed before the run, so that no cached block hides its memory.
    host = np.random.default_rng(0).standard_normal(shape, np.float32)
    x = jax.device_put(host).block_until_ready()
    compiled = jax.jit(function).lower(x).compile()
    # This starts the peak of resident memory afresh.
    Path("/proc/self/clear_refs").write_text("5")
    before, memory = resident("VmRSS"), compiled.memory_analysis()
    jax.block_until_ready(compiled(x))
    print(memory.temp_size_in_bytes, resident("VmHWM") - before - memory.output_size_in_bytes)
