"""Programs that the compiler reshapes for speed give the same results."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from peer import compare, sample


def attention(q, k, v, bias):
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) / 16 + bias
    scores = jnp.where(jnp.tri(q.shape[1], k.shape[1], dtype=bool), scores, -1e9)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v), jax.nn.logsumexp(scores, -1)


def temporary_bytes(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize(
    ("batch", "queries", "keys", "heads"), [(1, 2048, 1100, 2), (6, 300, 401, 5), (1, 3000, 999, 1)]
)
def test_attention_never_holds_all_its_scores(batch, queries, keys, heads):
    q, k, v = (
        sample("float32", batch, length, heads, 8, seed=seed) for seed, length in enumerate([queries, keys, keys])
    )
    arguments = q, k, v, sample("float32", heads, 1, keys)
    compare(attention, *arguments, slack=5)
    assert temporary_bytes(attention, *arguments) < 4 * batch * queries * keys * heads / 2


@pytest.mark.parametrize(
    "use",
    [
        lambda scores: (scores.min(1), scores.argmax(0)),
        lambda scores: (scores - scores.mean(0)).max(1),
        lambda scores: (scores.max(1), scores[:3]),
        lambda scores: (jnp.sort(scores.max(1))[:, None] * scores).max(1),
        lambda scores: jnp.tanh(scores).T.reshape(1500, 4, 400).max(2),
    ],
)
def test_other_uses_of_a_large_product(use):
    compare(
        lambda a, b: use(a @ b), np.round(sample("float32", 1600, 4)), np.round(sample("float32", 4, 1500)), slack=50
    )


@pytest.mark.parametrize("length", [2, 3, 8, 37])
def test_associative_scans(length):
    def scans(x, flags):
        sums = [lax.associative_scan(jnp.add, x, axis=axis, reverse=axis == 0) for axis in (0, 1)]
        return sums, lax.associative_scan(jnp.logical_xor, flags)

    compare(scans, sample("float32", length, length + 1), sample("bool", length, 3))


@pytest.mark.parametrize("dtype", ["uint8", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("width", [2, 3, 4, 7, 12])
def test_short_last_dimensions(dtype, width):
    def shuffle(x):
        columns = [jnp.maximum(x[:, column], x[::-1, column - 1]) for column in range(width)]
        return jnp.stack(columns, 1), jnp.maximum(x, x[5]), x.T, x.max(1), x.ravel()[1::width], x.at[:, 1].set(x[:, 0])

    compare(shuffle, sample(dtype, 1003, width))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("batch", "inputs", "outputs"), [(20, 70, 192), (33, 128, 128), (1, 300, 7), (1, 9, 500)])
def test_a_loop_over_fixed_weights_and_its_gradient(batch, inputs, outputs, dtype):
    def loss(weights, xs):
        def step(state, x):
            state = jnp.tanh((state + x) @ weights / (4 * inputs**0.5)) @ weights.T / (4 * outputs**0.5)
            return state, state

        return jnp.square(lax.scan(step, xs[0], xs)[1]).sum()

    compare(jax.value_and_grad(loss, (0, 1)), sample(dtype, inputs, outputs), sample(dtype, 9, batch, inputs), slack=5)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("arrange", [lambda x: x, jnp.transpose, jnp.ravel, lambda x: x.reshape(9, 10, -1).mT])
def test_a_product_is_added_in_place(arrange, dtype):
    def add(total, a, b):
        return total + arrange(a @ b)

    a, b = sample(dtype, 90, 30), sample(dtype, 30, 110)
    total = np.asarray(arrange(sample(dtype, 90, 110)))
    compare(add, total, a, b, slack=5)
    compare(lambda total, a, b: (add(total, a, b), total), total, a, b, slack=5)
    if total.ndim < 3:
        assert jax.jit(add, donate_argnums=0).lower(total, a, b).compile().memory_analysis().temp_size_in_bytes == 0


@pytest.mark.parametrize(
    ("shape", "axes"), [((600_011,), 0), ((3, 200_003), 1), ((200_003, 3), 0), ((2, 997, 3, 101), (1, 3))]
)
@pytest.mark.parametrize("end", [0, -1])
def test_a_long_reduction_of_prime_length_takes_every_term(shape, axes, end):
    # Whole numbers make the sum exact, and the greatest lies at one end.
    x = np.round(sample("float32", *shape))
    x.flat[end] = 100
    compare(lambda x: (x.sum(axes), jnp.abs(x).max(axes), x.argmax(), x.argmin()), x)
