"""Measures the worst error of each math function, as JAX reaches it, in units in the last place.

usage: python tests/jax/ulps.py [SAMPLES]    prints the table of docs/accuracy.md

The reference is the C library's `long double` arithmetic, or mpmath where that lacks a function.
"""

import sys

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
from jax import lax
from scipy import special

TYPES = {"f16": jnp.float16, "bf16": jnp.bfloat16, "f32": jnp.float32, "f64": jnp.float64}
WIDE = np.longdouble
assert np.finfo(WIDE).nmant > 60


class Special:
    """SciPy's function is exact enough for every type but f64, where mpmath takes over for the ordinary results."""

    def __init__(self, rough, exact):
        self.rough, self.exact = rough, exact

    def __call__(self, x, is_double):
        result = self.rough(x.astype(np.float64)).astype(WIDE)
        with mpmath.workprec(100):
            for at in np.flatnonzero(np.isfinite(result) & (x != 0) & (abs(x) < 2**53) & is_double):
                value = self.exact(mpmath.mpf(float(x[at])))
                result[at] = WIDE(mpmath.nstr(value, 25)) if abs(value) > mpmath.ldexp(1, -2000) else result[at]
        return result


FUNCTIONS = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "logistic": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "cbrt": np.cbrt,
    "pow": np.power,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "erf": Special(special.erf, mpmath.erf),
}
# Older versions of JAX send rougher formulas for these.
if jax.__version_info__ >= (0, 12):
    FUNCTIONS |= {
        "exp2": np.exp2,
        "erfc": Special(special.erfc, mpmath.erfc),
        "erf_inv": Special(lambda x: np.copysign(special.erfinv(x), x), mpmath.erfinv),
        "lgamma": Special(
            lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)), lambda x: mpmath.loggamma(x).real
        ),
        "digamma": Special(special.digamma, mpmath.digamma),
    }


def numbers(dtype, count, random):
    """Every number of a 16-bit type. Otherwise the edges, any bits at all, and ranges where the functions bend."""
    limits = jnp.finfo(dtype)
    if limits.bits == 16:
        return np.arange(1 << 16, dtype=np.uint16).view(dtype)
    edges = [0, limits.smallest_subnormal, limits.tiny, 0.5, 1 - limits.epsneg, 1, 1 + limits.eps, 2, 3, limits.max]
    edges = np.array([*edges, np.log(limits.max), np.inf, np.nan], dtype)
    share = count // 8
    anywhere = np.frombuffer(random.bytes(2 * share * limits.bits // 8), dtype)
    ranges = [random.uniform(-reach, reach, share) for reach in (1, 3, 25, 1.2 * np.log(limits.max))]
    near_one = 1 + random.standard_normal(share) * 2.0 ** random.uniform(-limits.nmant, -1, share)
    quarter_turns = np.round(2.0 ** random.uniform(0, 60, share)) * (np.pi / 2)
    return np.concatenate([edges, -edges, anywhere, *ranges, near_one, quarter_turns], dtype=dtype)


def errors(actual, exact):
    """A wrong NaN, infinity or sign counts as infinitely wrong."""
    limits, actual = jnp.finfo(actual.dtype), actual.astype(np.float64).astype(WIDE)
    step = np.ldexp(WIDE(1), np.clip(np.frexp(exact)[1] - 1, limits.minexp, limits.maxexp - 1) - limits.nmant)
    # Overflow is one step past the greatest number, and as near as that to whatever lies beyond.
    beyond = np.ldexp(WIDE(1), limits.maxexp)
    distance = abs(np.clip(actual, -beyond, beyond) - np.clip(exact, -beyond, beyond)) / step
    is_exact = (exact == 0) | np.isinf(exact)
    is_wrong = (np.signbit(actual) != np.signbit(exact)) | (is_exact & (actual != exact)) | np.isnan(distance)
    return np.where(np.isnan(actual) & np.isnan(exact), 0, np.where(is_wrong, np.inf, distance))


def worst(name, dtype, count):
    """The greatest error, and the arguments that give it."""
    random, reference = np.random.default_rng(7), FUNCTIONS[name]
    is_special, is_double = isinstance(reference, Special), dtype == jnp.float64
    with np.errstate(all="ignore"), jax.enable_x64(True):
        arguments = [numbers(dtype, count // 64 if is_special and is_double else count, random)]
        if name in ("lgamma", "digamma"):
            # JAX's formulas take a subnormal argument for zero.
            arguments = [np.where(abs(arguments[0]) < jnp.finfo(dtype).tiny, dtype(1), arguments[0])]
        if name in ("pow", "atan2"):
            first = np.tile(arguments[0], max(1, count // arguments[0].size))
            edges = np.array([0.0, -0.0, 0.5, -0.5, 1, -1, 2, -2, 3, -3, np.inf, -np.inf, np.nan], dtype)
            pairs = [grid.ravel() for grid in np.meshgrid(edges, edges)]
            arguments = [np.concatenate(parts) for parts in zip([first, random.permutation(first)], pairs, strict=True)]
        # Adding zero would lose a sign, but this too makes a signalling NaN quiet, as C's `pow` wants it.
        wide = [argument.astype(np.float64).astype(WIDE) * 1 for argument in arguments]
        exact = reference(*wide, is_double) if is_special else reference(*wide)
        measured = errors(np.asarray(jax.jit(getattr(lax, name))(*arguments)), exact)
    at = measured.argmax()
    return float(measured[at]), [float(argument[at]) for argument in arguments]


if __name__ == "__main__":
    samples = int(sys.argv[1]) if len(sys.argv) > 1 else 1 << 22
    print("| Function | " + " | ".join(f"`{name}`" for name in TYPES) + " |\n|---" + "|---" * len(TYPES) + "|")
    for function in FUNCTIONS:
        bounds = [np.ceil(worst(function, dtype, samples)[0] * 10 - 1e-2) / 10 for dtype in TYPES.values()]
        print(f"| `{function}` | " + " | ".join(f"{bound:.1f}" for bound in bounds) + " |", flush=True)
