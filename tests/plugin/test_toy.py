"""Run these with `cargo xtask test plugin`, which builds the example plugin and names it in TOY_PLUGIN."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

from numpy.testing import assert_allclose

import tenon
from pages import examples

TRAIN = Path(__file__).parents[2] / "examples/jax/train.py"
STEPS = 51
REGISTER = """
import os, jax, tenon.jax
tenon.jax.register("toy", os.environ["TOY_PLUGIN"], options={"trace": True})
"""
LAYER = """func.func @main(%x: tensor<2x3xf32>, %w: tensor<3x4xf32>) -> tensor<2x4xf32> {
  %product = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
      : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
  %y = stablehlo.tanh %product : tensor<2x4xf32> loc("layer.py":2:5)
  return %y : tensor<2x4xf32>
}"""


def run(*command, **settings):
    process = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr
    return process


def test_a_model_trains_as_on_the_cpu_backend_with_the_plugins_own_products():
    script = f"{REGISTER}\nimport runpy; runpy.run_path({str(TRAIN)!r}, run_name='__main__')"
    toy, cpu = (run(sys.executable, "-c", script, f"--steps={STEPS}", JAX_PLATFORMS=it) for it in ("toy", "cpu"))
    assert "training on toy" in toy.stdout
    ours, theirs = ([float(loss) for loss in re.findall(r"loss (\S+)", it.stdout)] for it in (toy, cpu))
    assert ours[-1] < ours[0] / 2
    assert_allclose(ours, theirs, rtol=2e-3)

    # A step has three products forwards and five backwards, and the final test has three.
    products = Counter(re.findall(r"toy: multiplied (.*)", toy.stderr))
    assert products.total() == 8 * STEPS + 3
    assert products["64x256 by 256x64"] == STEPS


def test_denying_fallback_leaves_every_form_of_product():
    script = f"""{REGISTER}
import numpy as np, pytest
random = np.random.default_rng(0)
for formula in "ij,jk->ik", "ji,jk->ik", "ij,kj->ik", "ji,kj->ik", "bij,bkj->bik", "i,i->":
    sizes = dict(b=2, i=3, j=4, k=5)
    x, y = (random.normal(size=[sizes[it] for it in side]).astype("f") for side in formula.split("->")[0].split(","))
    np.testing.assert_allclose(jax.numpy.einsum(formula, x, y), np.einsum(formula, x, y), atol=1e-5)
with pytest.raises(jax.errors.JaxRuntimeError, match="`tanh` at .* fallback is denied"):
    jax.numpy.tanh(x)
"""
    process = run(sys.executable, "-c", script, JAX_PLATFORMS="toy", TENON_FALLBACK="deny")
    assert process.stderr.count("toy: multiplied") == 6


def test_inspect_tells_the_kernel_from_the_fallback(tmp_path):
    (tmp_path / "layer.mlir").write_text(LAYER)
    command = tenon.plugin_path().with_name("tenon")
    process = run(command, "inspect", tmp_path / "layer.mlir", "--json", "--plugin", os.environ["TOY_PLUGIN"])
    report = json.loads(process.stdout)
    assert report["fallbacks"] == [{"operation": "tanh", "location": "layer.py:2:5"}]
    assert "the device's dot" in report["plan"]


def test_the_documented_example():
    [example] = examples("plugins", "python")
    process = run(sys.executable, "-c", example.replace("target/release/libpjrt_toy.so", os.environ["TOY_PLUGIN"]))
    assert "toy: multiplied 2x3 by 3x2" in process.stdout + process.stderr and "0.995" in process.stdout
