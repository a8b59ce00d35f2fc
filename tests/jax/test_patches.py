"""A later JAX may change any function that Tenon patches. That may cost Tenon the feature, and nothing else."""

import json
from pathlib import Path

import pytest

from changed_jax import PATCHED

SCRIPT = Path(__file__).with_name("changed_jax.py")


def test_the_list_of_patches_is_complete_and_a_program_on_xla_alone_gets_none(python):
    def patched(platforms):
        return set(json.loads(python(SCRIPT, "none", JAX_PLATFORMS=platforms).stdout))

    in_place, beside = patched("tenon_cpu"), patched("tenon_cpu,cpu")
    assert "add_host_callback" in in_place and "emit_python_callback" in beside - in_place
    assert in_place | beside <= {name for _, _, name in PATCHED}
    assert patched("cpu") == set()


@pytest.mark.parametrize("change", ["signature", "needs"])
@pytest.mark.parametrize("platforms", ["tenon_cpu", "cpu,tenon_cpu"])
def test_a_changed_function_breaks_no_other_program(python, platforms, change, tmp_path):
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    failures = json.loads(python(SCRIPT, change, JAX_PLATFORMS=platforms, **cache).stdout)
    assert failures.get("cpu", []) == []
    # JAX has no way to do these on Tenon without a patch.
    assert set(failures["tenon_cpu"]) <= ({"a callback"} if platforms == "tenon_cpu" else {"a callback", "DLPack"})


def test_xla_works_after_tenon_has_had_its_place(python):
    program = """
import jax, jax.extend, numpy as np, tenon.jax
def run(x):
    return jax.numpy.linalg.solve(jax.numpy.diag(x), jax.pure_callback(np.square, x, x))
for platform in "tenon_cpu", "cpu", "tenon_cpu":
    jax.extend.backend.clear_backends()
    jax.config.update("jax_platforms", platform)
    print(tenon.jax.is_tenon(), jax.jit(run)(np.float32([2, 4])))
"""
    assert python("-c", program).stdout == "True [2. 4.]\nFalse [2. 4.]\nTrue [2. 4.]\n"
