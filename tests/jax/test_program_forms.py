"""Programs as other hosts send them: as text, with CHLO, and as the bytecode of older versions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax._src.lib import _jax
from jaxlib.mlir.dialects import stablehlo
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from peer import assert_same, on, sample

# The first, and each after which an operation that `model` uses changed its encoding.
# The newest that both this JAX writes and Tenon reads.
NEWEST = stablehlo.get_smaller_version(stablehlo.get_current_version(), "1.25.3")
VERSIONS = ["1.0.0", "1.1.0", "1.6.0", "1.9.0", "1.10.0", "1.14.0", NEWEST]


def model(x, i):
    def step(state, row):
        return lax.cond(row[0] > 0, jnp.tanh, jnp.exp, state * row / 9), jnp.argmax(state)

    batched = jax.vmap(lambda row, i: row.at[i].add(row[i - 1]))(x, i)
    image = lax.conv(x[None, None], x[None, None, :2, :3], (2, 1), "SAME")
    return batched @ x.T, image, lax.scan(step, x[0], x), lax.top_k(lax.erf(x / 4), 3), jnp.sort(x, 0), jnp.sinh(x)


@pytest.mark.parametrize("form", ["pretty", "generic", *VERSIONS])
def test_every_form_of_a_program_computes_the_same(run_file, form):
    arguments = sample("float32", 5, 8), np.array([1, 7, 0, 3, 3], np.int32)
    module = jax.jit(model).lower(*arguments).compiler_ir()
    program = module.operation.get_asm(print_generic_op_form=form == "generic", enable_debug_info=True)
    if form in VERSIONS:
        program = _jax.mlir.serialize_portable_artifact(program, form, True)
    assert_same(run_file(program, *arguments), on("cpu", model, *arguments), slack=5)


def chlo(run_file, name, *arguments):
    element = {"c": "complex<f{}>", "f": "f{}", "i": "i{}", "u": "ui{}"}[arguments[0].dtype.kind]
    ty = f"tensor<{arguments[0].size}x{element.format(arguments[0].real.itemsize * 8)}>"
    names = [f"%{index}" for index in range(len(arguments))]
    program = f"""func.func @main({", ".join(f"{name}: {ty}" for name in names)}) -> {ty} {{
      %r = chlo.{name} {", ".join(names)} : {", ".join([ty] * len(names))} -> {ty}
      return %r : {ty}
    }}"""
    return run_file(program, *arguments)[0]


def both_signs(x):
    return np.concatenate([x, -x])


WIDE = np.concatenate([both_signs(np.geomspace(1e-30, 1e30, 301)), np.linspace(-30, 30, 1001) + 0.013])
EDGES = np.array([0, 1, -1, 2, np.inf, -np.inf, np.nan])
REAL = {
    "acos": (np.arccos, np.linspace(-1.1, 1.1, 501)),
    "acosh": (np.arccosh, 1 + WIDE),
    "asin": (np.arcsin, WIDE),
    "asinh": (np.arcsinh, WIDE),
    "atan": (np.arctan, WIDE),
    "atanh": (np.arctanh, np.concatenate([WIDE, 1 - np.geomspace(1e-15, 1, 50)])),
    "bessel_i1e": (special.i1e, WIDE),
    "cosh": (np.cosh, np.concatenate([WIDE, [89.2, 710.2]])),
    "erf_inv": (special.erfinv, np.concatenate([WIDE, both_signs(1 - np.geomspace(1e-15, 1, 200))])),
    "erfc": (special.erfc, WIDE),
    "sinh": (np.sinh, np.concatenate([WIDE, [-89.2, 710.2]])),
}


def assert_accurate(actual, expected, floor=0):
    """Within a few roundings in `float32`. In `float64` SciPy's own error counts too."""
    limits = np.finfo(actual.dtype)
    tolerance = 8 * limits.eps if limits.bits == 32 else 2e-13
    with np.errstate(all="ignore"):
        assert_allclose(actual, expected.astype(actual.dtype), tolerance, max(floor * tolerance, limits.tiny))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
class TestChloAccuracy:
    @pytest.mark.parametrize("name", REAL)
    def test_real_functions(self, run_file, dtype, name):
        reference, points = REAL[name]
        x = np.concatenate([points, EDGES]).astype(dtype)
        assert_accurate(chlo(run_file, name, x), reference(x.astype("float64")))

    @pytest.mark.parametrize("name,reference", [("lgamma", special.gammaln), ("digamma", special.digamma)])
    def test_functions_with_zeros_between_poles(self, run_file, dtype, name, reference):
        x = WIDE[WIDE > -100].astype(dtype)
        x = x[(x > 0) | (x != np.floor(x))]
        assert_accurate(chlo(run_file, name, x), reference(x.astype("float64")), floor=1)

    def test_zeta_and_polygamma(self, run_file, dtype):
        n, x = (it.ravel().astype(dtype) for it in np.meshgrid([1, 2, 3, 7, 20], np.geomspace(0.1, 1e4, 40)))
        wide = x.astype("float64")
        assert_accurate(chlo(run_file, "zeta", n + 0.25, x), special.zeta(n.astype("float64") + 0.25, wide))
        assert_accurate(chlo(run_file, "polygamma", n, x), special.polygamma(n.astype(int), wide))

    @pytest.mark.parametrize("name", ["acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "sinh"])
    def test_complex_functions(self, run_file, dtype, name):
        parts = both_signs(np.array([1e-9, 0.01, 0.7, 0.999, 1, 1.5, 20, *([1e9] if name[0] == "a" else [])]))
        z = (parts[:, None] + 1j * parts).ravel().astype(np.result_type(dtype, "complex64"))
        assert_accurate(chlo(run_file, name, z), REAL[name][0](z.astype("complex128")))

    def test_next_after(self, run_file, dtype):
        points = np.array([*EDGES, -0.0, np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal], dtype)
        x, y = (it.ravel() for it in np.meshgrid(points, points))
        assert_array_equal(chlo(run_file, "next_after", x, y), np.nextafter(x, y))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_the_high_half_of_a_product(run_file, dtype):
    x, y = sample(dtype, 100), sample(dtype, 100, seed=1)
    assert chlo(run_file, "mulhi", x, y).tolist() == [
        int(a) * int(b) >> 8 * x.itemsize for a, b in zip(x, y, strict=True)
    ]
