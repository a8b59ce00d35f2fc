"""The custom calls as StableHLO text, through the `tenon` command."""

import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenon
from cases import PLATFORM
from pages import examples

[EXAMPLE] = examples("embeddings", "mlir")


@pytest.fixture
def command(tmp_path):
    def run(program, action, *arguments):
        (tmp_path / "program.mlir").write_text(program)
        line = [tenon.plugin_path().with_name("tenon"), action, "program.mlir", "--plugin", tenon.plugin_path(PLATFORM)]
        return subprocess.run([*line, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=120)

    return run


def results(process, folder):
    assert process.returncode == 0, process.stderr
    with np.load(folder / "results.npz") as arrays:
        return list(arrays.values())


def test_the_documented_program(command, tmp_path):
    table = np.arange(20, dtype=np.float32).reshape(5, 4)
    np.save(tmp_path / "table.npy", table)
    process = command(EXAMPLE, "run", "--input", "table.npy", "--output", "results.npz")
    pooled, updated, status = results(process, tmp_path)
    assert_allclose(pooled, [(table[0] + table[3]) / 2, table[3]])
    table[[0, 3]] -= 0.5 * np.float32([pooled[0] / 2, pooled[0] / 2 + pooled[1]])
    assert_allclose(updated, table)
    assert status.tolist() == [0, 0, -1, -1, -1, 0]


def test_infos_metadata(command, tmp_path):
    program = """func.func @main() -> (tensor<i32>, tensor<i32>) {
      %0:2 = stablehlo.custom_call @tenon_embedding_get_infos_metadata()
        {api_version = 4 : i32, backend_config = {batch_size = 512, features = 32}} : () -> (tensor<i32>, tensor<i32>)
      return %0#0, %0#1 : tensor<i32>, tensor<i32>
    }"""
    assert results(command(program, "run", "--output", "results.npz"), tmp_path) == [26, (1 << 26) - 1]
    assert "does not fit in the 26 bits" in command(program.replace("512", str(1 << 26)), "run").stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('pooling = "mean"', 'pooling = "max"', 'the attribute pooling must be one of "sum", "mean", "none"'),
        ("pooling =", "poolng =", 'has no attribute "poolng"'),
        ('pooling = "mean"', "feature_tables = array<i64: 1>", "feature 0 is to use table 1, but there are 1 tables"),
        ('pooling = "mean"', "feature_tables = array<i64: -1>", "must be an array of non-negative integers"),
        ('pooling = "mean"', "feature_tables = array<i64: 0, 0, 0>", "2 bags, which 3 features cannot share"),
        ('pooling = "mean"', "batch_sizes = array<i64: 9223372036854775807, 3>", "but the offsets are for 2 bags"),
        ('pooling = "mean"', "code_bits = array<i64: 4>", "operand 2 (table 0) must hold u"),
        ('pooling = "mean"', "weighted = true", "operand 3 must be a table"),
        ("tensor<2x4xf32>", "tensor<2x3xf32>", "result 0 must be tensor<2x4xf32>, but is tensor<2x3xf32>"),
        ("tensor<5x4xf32>", "tensor<0x4xf32>", "table 0 has no rows"),
        ("tensor<3xi32>", "tensor<3xi16>", "operand 0 (the indices) must hold i32 or i64"),
        ('"sgd"', '"adam"', "2 arrays of moments for each"),
        ('optimizer = "sgd", ', "", "needs the attribute optimizer"),
        ("output_operand_aliases", "unrelated", "output_operand_aliases must give operand 5 to result 0"),
    ],
)
def test_a_wrong_call_is_refused_when_it_is_compiled(command, old, new, message):
    assert old in EXAMPLE
    target = {"tenon_cpu": "cpu", "tenon_cuda": "sm_80", "tenon_rocm": "gfx90a"}[PLATFORM]
    process = command(EXAMPLE.replace(old, new), "compile", "--target", target, "-o", "out")
    assert process.returncode == 1
    assert "the custom call `tenon_embedding_" in process.stderr
    assert message in process.stderr
