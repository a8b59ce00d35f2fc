"""What was made for JAX's built-in platform runs on Tenon's, and the built-in one is left as it was."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from jax.extend.core import Primitive
from jax.interpreters import mlir
from numpy.testing import assert_allclose, assert_array_equal

from peer import PLATFORM, on

BUILT_IN = PLATFORM.removeprefix("tenon_")
X = np.arange(4, dtype=np.float32)


def scaling(**factors):
    """A new primitive, which multiplies by a factor that depends on the platform."""
    primitive = Primitive("scaling")
    primitive.def_abstract_eval(lambda x: x)
    for platform, factor in factors.items():
        rule = mlir.lower_fun(lambda x, factor=factor: x * factor, multiple_results=False)
        mlir.register_lowering(primitive, rule, platform=None if platform == "default" else platform)
    return primitive.bind


def test_a_rule_for_the_built_in_platform_comes_after_our_own_and_before_the_default():
    assert_array_equal(on(PLATFORM, scaling(default=2), X), [X * 2])
    assert_array_equal(on(PLATFORM, scaling(default=2, **{BUILT_IN: 3}), X), [X * 3])
    both = scaling(**{"cpu": 3, BUILT_IN: 3, PLATFORM: 4})
    assert_array_equal([on(PLATFORM, both, X), on("cpu", both, X)], [[X * 4], [X * 3]])


def test_platform_dependent_takes_the_built_in_branch_unless_we_have_one():
    def choose(*platforms):
        branches = {name: lambda x, n=n: x + n for n, name in enumerate(platforms)}
        return on(PLATFORM, lambda x: lax.platform_dependent(x, **branches), X)[0][0]

    assert choose("tpu", "default") == 1
    assert choose("tpu", "default", BUILT_IN) == 2
    assert choose("tpu", BUILT_IN) == 1
    assert choose(BUILT_IN, "tpu", PLATFORM) == 2


@pytest.mark.parametrize("platforms", [None, [BUILT_IN], ["tpu", BUILT_IN], [PLATFORM], [BUILT_IN, "tpu", PLATFORM]])
def test_exports_run_and_differentiate(platforms):
    def function(x):
        return lax.platform_dependent(x, **{BUILT_IN: jnp.sin}, default=jnp.cos).sum()

    exported = export.export(jax.jit(function), platforms=platforms)(X)
    assert exported.platforms == tuple(platforms or [BUILT_IN])
    assert_allclose(exported.call(X), np.sin(X).sum(), 1e-6)
    assert_allclose(jax.grad(exported.call)(X), np.cos(X), 1e-6)


def test_an_export_for_another_platform_is_refused():
    with pytest.raises(ValueError, match="was exported for platforms"):
        export.export(jax.jit(jnp.sin), platforms=["tpu"])(X).call(X)


def test_workarounds_for_xla_stay_with_xla():
    def text(platform):
        return (
            jax.jit(lambda key: jax.random.bits(key, (8,)))
            .trace(jax.random.key(0))
            .lower(lowering_platforms=(platform,))
            .as_text()
        )

    assert "stablehlo.while" in text("cpu")
    assert "stablehlo.while" not in text(PLATFORM)
