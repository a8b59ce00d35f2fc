"""The fused backward pass and the optimizers, against the NumPy reference."""

import hashlib
import os
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import reference
from cases import assert_close, batch, check_lookup, check_update, cpu_only, some_state, train
from tenon import embedding
from tenon.embedding import SGD, Adagrad, Adam, RowwiseAdagrad
from test_lookup import EVERY_WIDTH, RANKS

FLOATS = [(50, 16), (7, 4, "float16"), (20, 72, "bfloat16")]
USUAL = [(9, 32), (9, 64), (9, 128)]
ODD = [(9, 1), (5, 37, "float16"), (6, 301)]


@pytest.mark.parametrize(
    ("optimizer", "shapes", "options"),
    [
        (SGD(0.1, weight_decay=0.2), FLOATS, {"feature_tables": [1, 0, 1], "pooling": "mean", "weighted": True}),
        (Adagrad(0.1, epsilon=0.01, max_norm=3), ODD, {"weighted": True}),
        (RowwiseAdagrad(0.1, epsilon=0.1, weight_decay=0.3), FLOATS, RANKS),
        (RowwiseAdagrad(0.5, weight_decay=0.3, decay_mode="decoupled", max_norm=5), ODD, {}),
        (
            Adam(0.1, beta1=0.8, weight_decay=0.1, decay_mode="decoupled", max_norm=3),
            [(9, 8), (4, 8)],
            {"pooling": "none"},
        ),
        # Long runs of one row, over several tiles of the sort, with keys of several digits.
        (RowwiseAdagrad(0.1), [(2, 8), (3000, 12), (11, 4)], {"samples": 60, "longest": 50}),
    ],
)
def test_matches_the_reference(optimizer, shapes, options):
    assert check_update(optimizer, *batch(shapes, **options))[2].ok


@cpu_only
@pytest.mark.parametrize("rule", [SGD, Adagrad, RowwiseAdagrad, Adam])
@pytest.mark.parametrize(
    "options", [{}, {"weight_decay": 0.1, "max_norm": 4}, {"weight_decay": 0.1, "decay_mode": "decoupled"}]
)
def test_every_rule_with_every_option(rule, options):
    check_update(rule(0.2, **options), *batch(FLOATS + ODD + USUAL, longest=12))


def test_rows_by_themselves_are_merged_and_checked():
    random, optimizer = np.random.default_rng(0), RowwiseAdagrad(0.1, weight_decay=0.1, max_norm=2)
    table, gradient = random.standard_normal((9, 12), np.float32), random.standard_normal((6, 12), np.float32)
    state, indices = some_state(optimizer, [table]), np.int32([4, 0, 4, -1, 8, 4])
    step = jax.jit(partial(embedding.update_rows, optimizer))
    (new,), new_state, status = step([table], state, indices, gradient)
    bags = embedding.Bags(indices, np.int32([0, 6]), pooling="none")
    expected = reference.update(optimizer, [table], state, bags, gradient)
    assert_close(new, expected[0][0])
    assert_close(new_state.moments[0][0], expected[1][0][0])
    assert status.values.tolist() == [0, 0, -1, -1, -1, 0]

    *kept, status = step([table], state, np.int32([4, 0, 4, -1, 9, 4]), gradient)
    jax.tree.map(assert_array_equal, kept, [[table], state])
    assert status.values.tolist() == [2, 1, 0, 0, 4, 1]


def test_stochastic_rounding_keeps_small_steps_on_average():
    tables = [np.ones((40, 64), it) for it in (jnp.float16, jnp.bfloat16)]
    tables[0][0, :2] = tables[1][0, :2] = np.inf, np.nan
    bags = embedding.Bags.from_padded([np.arange(40)] * 2)
    optimizer, gaps = SGD(1.0, stochastic_rounding=True), [2.0**-10, 2.0**-7]
    gradient = np.tile(np.repeat(np.float32(gaps), 64) * -0.25, (40, 1))
    results = train(optimizer, jax.device_put(tables), optimizer.init(tables), bags, gradient)[0]
    for result, gap in zip(results, gaps, strict=True):
        moves = (np.asarray(result).astype(np.float64).ravel() - 1) / gap
        assert_array_equal(moves[:2], [np.inf, np.nan])
        assert set(moves[2:]) == {0, 1}
        assert abs(moves[2:].mean() - 0.25) < 0.03


def test_steps_within_scan_follow_a_schedule_and_pass_over_a_bad_batch():
    tables, bags = batch([(9, 4), (5, 8)])
    indices = np.stack([bags.indices] * 3)
    indices[1, 2] = 9
    optimizer = Adam(lambda step: 0.1 / (1 + step))

    def step(carry, indices):
        own = embedding.Bags(indices, bags.offsets)
        *carry, status = embedding.update(optimizer, *carry, own, embedding.lookup(carry[0], own)[0])
        return carry, status

    (results, state), statuses = jax.jit(lambda tables: jax.lax.scan(step, [tables, optimizer.init(tables)], indices))(
        tables
    )
    moments = [[np.zeros_like(it) for it in tables]] * 2
    for taken in range(2):
        gradient = reference.lookup(tables, bags)[0]
        tables, moments = reference.update(
            Adam(0.1 / (1 + taken)), tables, embedding.State(taken, moments), bags, gradient
        )
    jax.tree.map(assert_close, results, tables)
    assert state.step == 2
    assert statuses.refused.tolist() == [False, True, False]
    with pytest.raises(
        embedding.BoundsError, match=r"indices\[2\] is out of range for table 0 .* in step 1; .* refused"
    ):
        statuses.check()


@cpu_only
def test_mistakes_are_named():
    tables, bags = batch(FLOATS)
    state, gradient = Adagrad().init(tables), np.zeros((5, 92))
    with pytest.raises(ValueError, match=r"not one that Adam\.init gives"):
        embedding.update(Adam(), tables, state, bags, gradient)
    with pytest.raises(ValueError, match=r"the gradient must have the shape \(5, 92\)"):
        embedding.update(Adagrad(), tables, state, bags, gradient.T)
    with pytest.raises(jax.errors.JaxRuntimeError, match="epsilon must be at least 0"):
        embedding.update(Adagrad(epsilon=-1), tables, state, bags, gradient)
    with pytest.raises(TypeError, match="quantized table is for inference"):
        SGD().init(embedding.quantize(tables[0], 8))


def digest():
    """Checks work that is large enough for many tasks, and prints a hash of the results."""
    tables, bags = batch([(3, 40), (5000, 24, "float16"), (70, 9)], 200, 30, True, feature_tables=[0, 1, 2, 1])
    results = check_lookup(tables, bags), check_update(RowwiseAdagrad(0.1, max_norm=5), tables, bags)
    print(hashlib.sha256(b"".join(np.asarray(it).tobytes() for it in jax.tree.leaves(results))).hexdigest())


def every_width():
    check_lookup(*batch(EVERY_WIDTH, weighted=True), "float16")
    check_update(RowwiseAdagrad(0.1), *batch(FLOATS + ODD + USUAL))


def python(*arguments, **settings):
    environment = os.environ | {"JAX_PLATFORMS": "tenon_cpu"} | settings
    options = {"cwd": Path(__file__).parent, "capture_output": True, "text": True, "timeout": 600}
    process = subprocess.run([sys.executable, *arguments], env=environment, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


@cpu_only
def test_results_do_not_depend_on_the_threads():
    run = partial(python, "-c", "import test_update; test_update.digest()")
    assert run(TENON_THREADS="1") == run(TENON_THREADS="5") != ""


@cpu_only
@pytest.mark.parametrize("isa", ["avx2", "portable"])
def test_other_instruction_sets(isa):
    if isa == "avx2" and "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor lacks AVX2")
    python("-c", "import test_update; test_update.every_width()", TENON_CPU_ISA=isa)


@cpu_only
def test_the_example_learns():
    output = python("../../examples/jax/dlrm.py", TENON_FALLBACK="deny")
    losses = [float(it) for it in re.findall(r"loss (\S+)", output)]
    assert_allclose(losses[0], np.log(2), atol=0.1)
    assert losses[-1] < 0.7 * losses[0]
