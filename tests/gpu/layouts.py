"""The shapes at which the kernel generator changes its layout. As a script, it checks them all on a platform."""

import sys
import traceback

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.testing import assert_array_equal

rng = np.random.default_rng(0)


def whole(*shape, dtype=np.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return rng.integers(-3, 4, shape).astype(dtype)


def indices(high, *shape):
    return rng.integers(0, high, shape, dtype=np.int32)


def convolve(layout, groups=1, stride=1):
    options = {"dimension_numbers": layout, "feature_group_count": groups, "precision": "highest"}
    return lambda x, w: lax.conv_general_dilated(x, w, (stride, stride), "SAME", **options)


def normalize_rows(x):
    shifted = x - x.max(-1, keepdims=True)
    squares = shifted * shifted * shifted + shifted * 2
    return squares * squares.sum(-1, keepdims=True) + squares[..., ::-1]


CHANNELS_LAST, PLANAR = ("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")
CASES = {
    "packed elements": (lambda a, b: a * b[:, None] + a, whole(515, 520), whole(515)),
    "packed narrow elements": (lambda a: (a + a, a > 0), whole(1 << 19, dtype=jnp.bfloat16)),
    "odd elements": (lambda a: a[1:] - a[:-1], whole(300_002)),
    "short rows": (normalize_rows, whole(5003, 10)),
    "rows in shared memory": (normalize_rows, whole(67, 1000)),
    "rows beyond shared memory": (lambda x: normalize_rows(normalize_rows(x) % 3), whole(40, 20_000, dtype=np.int32)),
    "columns": (lambda x: (x.sum(0), x.argmax(0)), whole(700, 333)),
    "few long columns": (lambda x: x.sum(0), whole(60_000, 3)),
    "middle dimension": (lambda x: x.max(1), whole(9, 300, 70)),
    "whole array": (lambda x: (x.sum(), x.argmin()), whole(1 << 18)),
    "whole array of prime length": (lambda x: x.sum(), whole(262_147)),
    "sums within a row": (lambda x: x.sum(-1) - x.sum(-1).max(-1, keepdims=True), whole(33, 20, 130)),
    "scan of rows": (lambda x: (x.cumsum(1), lax.cummax(x, 1, reverse=True)), whole(40, 4100)),
    "scan of columns": (lambda x: x.cumsum(0), whole(900, 37)),
    "one long scan": (lambda x: (x.cumsum(), lax.cumsum(x, reverse=True)), whole(100_003, dtype=np.int32)),
    "ragged concatenation": (lambda a, b: jnp.concatenate([a, b]), whole(200_001), whole(7)),
    "interior padding": (lambda a: lax.pad(a, 9.0, [(2, -1, 2)]), whole(50_001)),
    "more arrays than parameters": (lambda *parts: jnp.concatenate(parts), *(whole(2) for _ in range(490))),
    "gathered rows": (lambda a, i: a[i], whole(100, 64), indices(100, 4200)),
    "scattered rows": (lambda a, i: jax.ops.segment_sum(a, i, 50), whole(2000, 32), indices(60, 2000)),
    "scattered maxima": (lambda a, i: jax.ops.segment_max(a, i, 7), whole(5000), indices(7, 5000)),
    "scattered halves": (
        lambda a, i: jax.ops.segment_sum(a, i, 301),
        whole(3000, dtype=np.float16),
        indices(301, 3000),
    ),
    "scattered flags": (lambda i: jnp.zeros(1000, bool).at[i].set(True), indices(1000, 700)),
    "scattered permutation": (lambda a, i: a.at[i].set(a, unique_indices=True), whole(3000), rng.permutation(3000)),
    "matrix by vector": (lambda a, v, w: (a @ v, w @ a, v @ a.T), whole(300, 500), whole(500), whole(300)),
    "attention's batches": (lambda q, k: jnp.einsum("bqhd,bkhd->bhqk", q, k), whole(2, 40, 3, 16), whole(2, 50, 3, 16)),
    "deep product": (jnp.matmul, whole(20, 3000), whole(3000, 24)),
    "large convolution": (convolve(CHANNELS_LAST), whole(2, 24, 24, 16), whole(3, 3, 16, 32)),
    "large planar groups": (convolve(PLANAR, 2, 2), whole(2, 32, 33, 33), whole(64, 16, 3, 3)),
    "large filter gradient": (
        jax.grad(lambda w, x: (convolve(CHANNELS_LAST)(x, w) * x.repeat(2, -1)).sum()),
        whole(3, 3, 16, 32),
        whole(2, 24, 24, 16),
    ),
    "long sort": (lambda x: (x.argsort(), lax.top_k(x, 5), lax.top_k(x, 700)), whole(2, 9000)),
    "loop of launches": (lambda x: lax.fori_loop(0, 4, lambda _, x: x[::-1] + x, x), whole(200_000)),
}


def on_the_cpu(function, *arguments):
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.jit(function)(*arguments)


def check(name):
    """Compares the default device with JAX's own CPU backend."""
    function, *arguments = CASES[name]
    jax.tree.map(assert_array_equal, jax.jit(function)(*arguments), on_the_cpu(function, *arguments))


def check_all(platform, cases, check):
    """Prints each failure, and says whether there was any."""
    jax.config.update("jax_platforms", f"{platform},cpu")
    failures = 0
    for name in cases:
        try:
            check(name)
        except Exception:
            failures += 1
            print(f"{name}: {traceback.format_exc(limit=0)}")
    print(f"{len(cases) - failures} of {len(cases)} passed on {jax.devices()[0].device_kind}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(check_all(sys.argv[1], CASES, check))
