"""The examples do on Tenon, with nothing left to the reference evaluator, what they do on JAX's CPU backend."""

import json
import os
import re
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from numpy.testing import assert_allclose

EXAMPLES = Path(__file__).parents[2] / "examples/jax"


def outputs(python, example):
    for platform in "tenon_cpu", "cpu":
        process = python(EXAMPLES / example, JAX_PLATFORMS=platform, TENON_FALLBACK="deny")
        assert (" on cpu (Tenon" in process.stdout) == (platform == "tenon_cpu")
        assert "RuntimeWarning" not in process.stderr
        yield process.stdout


def test_training_follows_the_cpu_backend(python):
    ours, theirs = ([float(loss) for loss in re.findall(r"loss (\S+)", it)] for it in outputs(python, "train.py"))
    assert ours[-1] < ours[0] / 10
    assert_allclose(ours, theirs, rtol=2e-3)


def test_generation_gives_the_same_tokens_as_the_cpu_backend(python):
    try:
        hf_hub_download("distilbert/distilgpt2", "config.json")
    except Exception as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"the model cannot be downloaded: {error}")
    ours, theirs = (json.loads(re.search(r"tokens: (\[.*\])", it)[1]) for it in outputs(python, "generate.py"))
    assert len(ours) == 40
    assert len(set(ours)) > 5
    assert ours == theirs
