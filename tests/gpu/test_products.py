"""The tile template: what it computes on each kind of matrix unit, and what that costs by the stand-ins' counts."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from layouts import on_the_cpu
from products import ATTENTION, CASES, assert_close, causal, heads, normal, with_gradients

ROOT = Path(__file__).parents[2]


def run_case(stand_in, name):
    function, *arguments = CASES[name]
    placed = jax.block_until_ready(jax.device_put(arguments))
    compiled = jax.jit(function).lower(*placed).compile()
    with stand_in.counting() as counts:
        results = jax.block_until_ready(compiled(*placed))
    jax.tree.map(assert_close, results, on_the_cpu(function, *arguments))
    assert counts["bank_conflicts"] == 0
    assert counts["memory_traffic"] == pytest.approx(compiled.cost_analysis()["bytes accessed"], rel=0.2)
    return counts, compiled


@pytest.mark.parametrize("name", CASES)
def test_results_traffic_and_bank_conflicts(stand_in, name):
    _, compiled = run_case(stand_in, name)
    if name in ATTENTION:
        _, q, k, *_ = CASES[name]
        scores = q.shape[1] * q.shape[2] * k.shape[1]
        assert compiled.memory_analysis().temp_size_in_bytes < 2 * scores


def with_matrix_instructions(stand_in):
    for name in "int8 weights", "experts", "convolution", "window", "decoding":
        counts, _ = run_case(stand_in, name)
        assert bool(counts["matrix_instructions"]) == ("TENON_GPU_TENSOR_CORES" not in os.environ)


OTHER_UNITS = {
    "tenon_cuda": [{"TENON_GPU_TENSOR_CORES": "off"}],
    "tenon_rocm": [{"TENON_SIM_ARCHITECTURE": name} for name in ("gfx942", "gfx1100")],
}


def test_other_units(platform, isolated):
    for settings in OTHER_UNITS[platform]:
        isolated(with_matrix_instructions, JAX_PLATFORMS=f"{platform},cpu", **settings)


def test_blas_adds_the_bias_and_applies_gelu(stand_in):
    counts, _ = run_case(stand_in, "bias and GELU")
    assert (counts["kernels_run"], counts["products_run"]) == (0, 1)


def test_masked_tiles_are_skipped(stand_in):
    arrays, counts = heads(448, 448, 16, count=1, groups=1), []
    for attend in causal, jax.nn.dot_product_attention:
        with stand_in.counting() as growth:
            jax.jit(attend)(*arrays).block_until_ready()
        counts.append(growth["matrix_instructions"])
    assert 0 < counts[0] < 0.65 * counts[1]


@pytest.mark.parametrize(
    "options",
    [
        {"is_causal": True, "local_window_size": 9, "return_residual": True},
        {"key_value_seq_lengths": np.int32([20]), "bias": normal(1, 1, 32, 32)},
    ],
)
def test_attention_that_asks_for_cudnn(platform, options):
    def attend(implementation):
        return lambda *it: jax.tree.leaves(jax.nn.dot_product_attention(*it, implementation=implementation, **options))

    arrays = heads(32, 32, 16)
    jax.tree.map(assert_close, jax.jit(attend("cudnn"))(*arrays), on_the_cpu(attend("xla"), *arrays))


def test_scaled_matmul(platform):
    codes = [normal(1, rows, 64).astype(jnp.float8_e4m3fn) for rows in (24, 40)]
    scales = [np.exp2(np.round(normal(1, rows, 2, dtype="f4"))).astype(jnp.float8_e8m0fnu) for rows in (24, 40)]
    left, right = (np.float32(it) * np.float32(scale).repeat(32, -1) for it, scale in zip(codes, scales, strict=True))
    assert_close(jax.jit(jax.nn.scaled_matmul)(*codes, *scales), left @ right.mT)


def test_a_gradient_through_checkpointing_stores_no_scores(platform):
    both, arrays = with_gradients(jax.checkpoint(causal), 3), heads(2048, 2048, 16)
    assert jax.jit(both).lower(*arrays).compile().memory_analysis().temp_size_in_bytes < 2048 * 2048


def test_a_tuning_table_chooses_the_tiles(command, tmp_path):
    table = tmp_path / "tiles.txt"
    table.write_bytes("\ufeff# Saved on Windows\r\nproduct 1 2 1 1 2  # 5 ms\r\n".encode())
    (tmp_path / "program").write_text(jax.jit(jnp.matmul).lower(*[np.ones((512, 512), "f4")] * 2).as_text())
    command("compile", "program", "-o", "out", TENON_GPU_TILES=table, TENON_GPU_BLAS="off", TENON_DUMP=tmp_path)
    assert "Tiling<Index, 16, 32," in next(tmp_path.glob("kernels-*.cu")).read_text()
    table.write_text("product 3 3 3 3 3")
    assert "product 3 3 3 3 3" in command("devices", check=False, TENON_GPU_TILES=table).stderr


def test_large_programs_plan_within_their_limits():
    subprocess.run([sys.executable, ROOT / "benchmarks/large_programs.py"], check=True)
