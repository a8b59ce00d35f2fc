"""A training step's extra memory grows with the lookups, not with the tables."""

import json
import re
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from cases import PLATFORM
from tenon import embedding
from test_update import python

OPTIMIZER, WIDTH = embedding.RowwiseAdagrad(0.1), 16
# The stand-in GPUs are slow, but count every byte.
ROWS, LOOKUPS = (1 << 20, 1 << 17) if PLATFORM == "tenon_cpu" else (1 << 16, 1 << 8)


@partial(jax.jit, donate_argnums=(0, 1))
def step(tables, state, bags):
    pooled, _ = embedding.lookup(tables, bags)
    gradient = jax.grad(lambda pooled: jnp.tanh(pooled).sum())(pooled)
    # It reads the tables after the gradient is known, and must not make the update copy them.
    for_weights, _ = embedding.weights_gradient(tables, bags, gradient)
    return *embedding.update(OPTIMIZER, tables, state, bags, gradient), for_weights


def arguments(rows, lookups, make):
    tables = [make(np.ones((rows, WIDTH), np.float32)) for _ in range(2)]
    state = jax.tree.map(lambda it: make(np.zeros(it.shape, it.dtype)), jax.eval_shape(OPTIMIZER.init, tables))
    indices = np.random.default_rng(0).integers(0, rows, lookups, np.int32)
    return tables, state, embedding.Bags(make(indices), make(np.arange(0, lookups + 1, 8, dtype=np.int32)))


def test_the_compiler_plans_no_copy_of_a_table():
    def analysis(rows):
        shapes = arguments(rows, 256, lambda it: jax.ShapeDtypeStruct(it.shape, it.dtype))
        memory = step.lower(*shapes).compile().memory_analysis()
        assert memory.alias_size_in_bytes >= 2 * rows * (WIDTH + 1) * 4
        return memory.temp_size_in_bytes

    # The sort of the indices may take a little more as they gain bits. Nothing else depends on the rows.
    assert analysis(1 << 8) <= analysis(1 << 16) <= analysis(1 << 20) < 256 * 100


def resident(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1])


def measure():
    """Prints what the first step of a process adds to its memory at the peak, the kernels' scratch included."""
    # Nothing is freed, so that no earlier peak or cached block hides the step's.
    kept = []

    def make(array):
        kept.append(jax.device_put(array))
        return jax.jit(jnp.copy)(kept[-1]).block_until_ready()

    given = arguments(ROWS, LOOKUPS, make)
    compiled, device = step.lower(*given).compile(), jax.devices()[0]
    # This starts the peak of resident memory afresh.
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS") if PLATFORM == "tenon_cpu" else device.memory_stats()["bytes_in_use"]
    assert np.asarray(jax.block_until_ready(compiled(*given))[2].values)[0] == 0
    print(
        json.dumps(
            (resident("VmHWM") if PLATFORM == "tenon_cpu" else device.memory_stats()["peak_bytes_in_use"]) - before
        )
    )


def test_a_real_step_takes_memory_for_its_lookups_alone():
    extra = json.loads(python("-c", "import test_memory; test_memory.measure()", JAX_PLATFORMS=PLATFORM))
    # Less than even one byte for each row would be on a GPU. The CPU's memory comes in huge pages.
    limit = 2 * ROWS if PLATFORM != "tenon_cpu" else 160 * LOOKUPS
    assert 16 * LOOKUPS < extra < limit < ROWS * WIDTH * 4 / 3
