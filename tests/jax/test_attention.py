"""Attention that is large enough to be tiled, in the ways that people write it, against NumPy in `float64`."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

HEADS, GROUPS, DEPTH = 4, 2, 16


def arguments(queries, keys):
    rng = np.random.default_rng(0)
    shapes = (1, queries, HEADS, DEPTH), (1, keys, GROUPS, DEPTH), (1, keys, GROUPS, DEPTH)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def written_out(q, k, v, modify, xp=jnp):
    k, v = (xp.repeat(it, HEADS // GROUPS, 2) for it in (k, v))
    scores = q.transpose(0, 2, 1, 3) @ k.transpose(0, 2, 3, 1) / DEPTH**0.5
    scores = modify(xp, scores, xp.arange(q.shape[1])[:, None], xp.arange(k.shape[1]))
    weights = xp.exp(scores - scores.max(-1, keepdims=True))
    return ((weights / weights.sum(-1, keepdims=True)) @ v.transpose(0, 2, 1, 3)).transpose(0, 2, 1, 3)


def expected(arrays, modify):
    with np.errstate(invalid="ignore"):
        return written_out(*(it.astype(np.float64) for it in arrays), modify, np)


def run(function, arrays):
    """The result, and the text of what was compiled."""
    placed = jax.device_put(arrays, jax.devices("tenon_cpu")[0])
    compiled = jax.jit(function).lower(*placed).compile()
    return compiled(*placed), compiled.as_text()


def stores_no_scores(text, lengths, heads=1):
    """Whether every array is smaller than the scores of so many heads."""
    sizes = (math.prod(map(int, shape.split(","))) for shape in re.findall(r"\[(\d+(?:,\d+)+)\]", text))
    return max(sizes) < heads * math.prod(lengths)


MODIFIERS = {
    "plain": lambda xp, s, i, j: s,
    "causal": lambda xp, s, i, j: xp.where(j <= i, s, -xp.inf),
    "window": lambda xp, s, i, j: xp.where((j <= i) & (j > i - 100), s, -1e30),
    "additive": lambda xp, s, i, j: s + xp.where(j <= i + 300, 0, -1e9),
    "soft cap": lambda xp, s, i, j: xp.where(j <= i, 2 * xp.tanh(s / 2), -xp.inf),
    "soft cap, then additive": lambda xp, s, i, j: 2 * xp.tanh(s / 2) + xp.where(j <= i, 0, -1e9),
    "alibi": lambda xp, s, i, j: s - abs(i - j) * (xp.arange(1, HEADS + 1) / 8)[:, None, None],
    "wholly masked rows": lambda xp, s, i, j: xp.where(j < i - 5, s, -xp.inf),
    "rows of one low score": lambda xp, s, i, j: xp.where(j < i - 5, s, -1e30),
}


@pytest.mark.parametrize("lengths", [(640, 1280), (601, 1399)])
@pytest.mark.parametrize("name", MODIFIERS)
def test_masks_and_biases(name, lengths):
    arrays = arguments(*lengths)
    result, text = run(lambda *arrays: written_out(*arrays, MODIFIERS[name]), arrays)
    np.testing.assert_allclose(result, expected(arrays, MODIFIERS[name]), atol=1e-5)
    assert stores_no_scores(text, lengths)


@pytest.mark.parametrize("special", [np.nan, np.inf])
@pytest.mark.parametrize("array", [1, 2])
@pytest.mark.parametrize("name", ["causal", "additive", "soft cap, then additive"])
def test_a_special_value_in_a_masked_block_acts_as_written(name, array, special):
    arrays = arguments(320, 1280)
    arrays[array][0, 1200, 0, 3:5] = special  # two infinities of a key may cancel in its scores
    result, _ = run(lambda *arrays: written_out(*arrays, MODIFIERS[name]), arrays)
    np.testing.assert_allclose(result, expected(arrays, MODIFIERS[name]), atol=1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-5), (jnp.bfloat16, 2e-2), (jnp.float16, 3e-3)])
def test_jax_s_own_attention(dtype, tolerance):
    arrays = [it.astype(dtype) for it in arguments(1280, 1280)]
    result, text = run(lambda *arrays: jax.nn.dot_product_attention(*arrays, is_causal=True), arrays)
    np.testing.assert_allclose(np.float32(result), expected(arrays, MODIFIERS["causal"]), atol=tolerance)
    assert stores_no_scores(text, (1280, 1280))


def test_jax_s_own_attention_without_a_mask():
    arrays = arguments(1280, 1280)
    result, text = run(jax.nn.dot_product_attention, arrays)
    np.testing.assert_allclose(result, expected(arrays, MODIFIERS["plain"]), atol=1e-5)
    assert stores_no_scores(text, (1280, 1280))


def test_a_gradient_stores_no_scores_across_a_global_loss():
    def loss(*arrays):
        return jnp.log((jax.nn.dot_product_attention(*arrays, is_causal=True) ** 2).sum())

    arrays, gradient = arguments(2304, 2304), jax.grad(loss, (0, 1, 2))
    results, text = run(gradient, arrays)
    for result, reference in zip(
        results, jax.jit(gradient)(*jax.device_put(arrays, jax.devices("cpu")[0])), strict=True
    ):
        np.testing.assert_allclose(result, reference, atol=1e-4 * abs(np.asarray(reference)).max())
    assert stores_no_scores(text, (2304, 2304), HEADS)


def test_a_map_and_a_scan_over_stacked_weights():
    rng = np.random.default_rng(0)
    x, weights = rng.standard_normal((40, 64), np.float32), rng.standard_normal((25, 64, 64), np.float32) / 8

    def both(x, weights):
        return lax.map(lambda w: jnp.tanh(x @ w), weights), lax.scan(lambda h, w: (jnp.tanh(h @ w), None), x, weights)[
            0
        ]

    (mapped, scanned), _ = run(both, [x, weights])
    np.testing.assert_allclose(mapped, np.tanh(x @ weights), atol=1e-5)
    for w in weights:
        x = np.tanh(x @ w)
    np.testing.assert_allclose(scanned, x, atol=1e-4)


def test_an_infinite_value_whose_weight_underflows_in_steps_gives_nan():
    q, k, v = arguments(640, 1920)
    v[0, 0, 0, 3] = np.inf

    def rising(xp, s, i, j):
        return s + j // 384 * 30

    result, text = run(lambda *it: written_out(*it, rising), (q, k, v))
    assert stores_no_scores(text, (640, 1920))
    assert np.isnan(result[0, :, :2, 3]).all() and np.isnan(result).sum() == 2 * 640


def test_the_mean_of_the_largest_floats_is_finite():
    q, k, v = arguments(640, 1280)
    result, _ = run(lambda *it: written_out(*it, MODIFIERS["plain"]), (q, k, np.full_like(v, 3e38)))
    np.testing.assert_allclose(result, 3e38, 1e-5)
