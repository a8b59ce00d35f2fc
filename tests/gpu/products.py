"""Products, convolutions and attention that take the tiled kernels. As a script, it checks them all on a platform."""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import layouts
from layouts import CHANNELS_LAST, PLANAR, whole

BF16, F16, F32 = jnp.bfloat16, np.float16, np.float32
# Of the largest result. The products of `float32` may be in TF32.
TOLERANCES = {"bfloat16": 2e-2, "float16": 4e-3, "float32": 4e-3}


def normal(*shape, dtype=BF16):
    return layouts.rng.standard_normal(shape).astype(dtype)


def with_gradients(function, count):
    """The result and its gradients by the first `count` arguments, under a cotangent that varies."""

    def both(*arguments):
        result, backward = jax.vjp(lambda *first: function(*first, *arguments[count:]), *arguments[:count])
        return result, backward((jnp.arange(result.size) % 5 - 2).reshape(result.shape).astype(result.dtype))

    return both


def dequantized(x, codes, scales):
    return x @ (codes.astype(x.dtype) * scales).reshape(x.shape[-1], -1)


def convolve(x, w, layout=CHANNELS_LAST, stride=1, groups=1):
    return lax.conv_general_dilated(x, w, (stride,) * 2, "SAME", dimension_numbers=layout, feature_group_count=groups)


def heads(queries, keys, depth, dtype=BF16, count=4, groups=2):
    shapes = (1, queries, count, depth), (1, keys, groups, depth), (1, keys, groups, depth)
    return [normal(*shape, dtype=dtype) for shape in shapes]


def attend(q, k, v, modify=lambda scores, i, j: scores):
    k, v = (jnp.repeat(it, q.shape[2] // it.shape[2], 2) for it in (k, v))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=F32) * q.shape[-1] ** -0.5
    scores = modify(scores, jnp.arange(q.shape[1])[:, None], jnp.arange(k.shape[1]))
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores).astype(v.dtype), v)


def masked(is_seen, low=-jnp.inf):
    return partial(attend, modify=lambda scores, i, j: jnp.where(is_seen(i, j), scores, low))


def with_infinity(arrays):
    arrays[2][0, -1, 0, 3] = np.inf
    return arrays


causal = partial(jax.nn.dot_product_attention, is_causal=True)
SIZES = np.int32([0, 70, 1, 0, 40])
PRODUCTS = {
    "bias and GELU": (lambda x, w, b: jax.nn.gelu(x @ w + b), normal(96, 64), normal(64, 128), normal(128)),
    "bias": (lambda x, w, b: x @ w + b, normal(96, 64, dtype=F16), normal(64, 72, dtype=F16), normal(72, dtype=F16)),
    "int8 weights": (dequantized, normal(8, 1024), whole(1024, 256, dtype=np.int8), normal(256)),
    "int4 weights": (dequantized, normal(24, 512), whole(8, 64, 192, dtype=jnp.int4), normal(8, 1, 192)),
    "experts": (with_gradients(lax.ragged_dot, 2), normal(120, 64), normal(5, 64, 72), SIZES),
    "convolution": (
        lambda x, w, b: jax.nn.relu(convolve(x, w) + b),
        *(normal(2, 12, 12, 32), normal(3, 3, 32, 64), normal(64)),
    ),
    "planar convolution's gradients": (
        with_gradients(partial(convolve, layout=PLANAR, stride=2, groups=2), 2),
        *(normal(2, 16, 15, 15, dtype=F32), normal(48, 8, 3, 3, dtype=F32)),
    ),
}
ATTENTION = {
    "causal gradient": (with_gradients(causal, 3), *heads(256, 256, 32, count=2, groups=1)),
    "unmasked gradient": (with_gradients(jax.nn.dot_product_attention, 3), *heads(200, 200, 16)),
    "window": (masked(lambda i, j: (j <= i) & (j > i - 70), -1e30), *heads(301, 301, 24, F16, 2, 1)),
    "soft cap's gradient": (
        with_gradients(partial(attend, modify=lambda s, i, j: 2 * jnp.tanh(s / 2)), 3),
        *heads(150, 171, 16, F32, 2, 2),
    ),
    "wholly masked rows": (masked(lambda i, j: j < i - 70), *heads(256, 256, 16, count=1, groups=1)),
    "rows of one low score": (masked(lambda i, j: j < i - 70, -1e30), *heads(256, 256, 16, count=1, groups=1)),
    "a masked infinity": (causal, *with_infinity(heads(256, 256, 16, count=1, groups=1))),
    "decoding": (
        lambda q, k, v, end: jax.nn.dot_product_attention(q, k, v, mask=(jnp.arange(2048) < end)[None, None, None]),
        *heads(1, 2048, 32, count=16),
        np.int32(700),
    ),
}
CASES = PRODUCTS | ATTENTION


def assert_close(actual, expected):
    tolerance, expected = TOLERANCES[expected.dtype.name], np.asarray(expected, F32)
    largest = abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(np.asarray(actual, F32), expected, rtol=0, atol=tolerance * largest)


def check(name):
    """Compares the default device with JAX's own CPU backend."""
    function, *arguments = CASES[name]
    jax.tree.map(assert_close, jax.jit(function)(*arguments), layouts.on_the_cpu(function, *arguments))


if __name__ == "__main__":
    sys.exit(layouts.check_all(sys.argv[1], CASES, check))
