"""Programs whose memory the compiler plans give the same results, and hold little."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from peer import compare, sample

LENGTH = 1200


def temporary_bytes(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


def random_step(choose, depth):
    """A function from a state of three arrays and a number to another, with branches and loops within."""
    a, b, offset = choose.randrange(3), choose.randrange(3), choose.randrange(50)
    kind = choose.randrange(10 if depth else 7)
    inner = [random_step(choose, depth - 1) for _ in range(3)] if kind >= 7 else []

    def step(state):
        arrays, number = list(state[0]), state[1]
        at, other = number % LENGTH, (number * 7 + offset) % LENGTH
        if kind == 0:
            arrays[a] = arrays[a].at[at].add(arrays[b][other])
        elif kind == 1:
            arrays[a] = arrays[a].at[at].set(arrays[a][other]).at[other].set(arrays[a][at])
        elif kind == 2:
            arrays[a], arrays[b] = arrays[b], arrays[a]
        elif kind == 3:
            arrays[a], number = arrays[a].at[at].set(offset), arrays[a][at]
        elif kind == 4:
            arrays[a] = arrays[b]
        elif kind == 5:
            arrays[a] = arrays[a] + arrays[b][::-1]
        elif kind == 6:
            return tuple(arrays), jnp.int32(offset)
        elif kind == 7:
            return lax.cond(arrays[a][at] % 2 == 0, lambda s: inner[1](inner[0](s)), inner[2], state)
        elif kind == 8:
            # The old array is needed after the branch.
            arrays, number = lax.switch(number % 3, inner, state)
            number += state[0][b][other]
        else:
            return lax.fori_loop(0, number % 3, lambda _, s: inner[1](inner[0](s)), state)
        return tuple(arrays), number + arrays[b][at]

    return step


@pytest.mark.parametrize("seed", range(40))
def test_random_updates_through_branches_and_loops(seed):
    choose = random.Random(seed)
    steps = [random_step(choose, 2) for _ in range(5)]

    def body(i, state):
        for step in steps:
            state = step((state[0], state[1] + i))
        return state

    arrays = tuple(np.random.default_rng(seed).integers(0, 1000, (3, LENGTH), dtype=np.int32))
    compare(lambda arrays: lax.fori_loop(0, 12, body, (arrays, jnp.int32(seed))), arrays)


def swap(x):
    return lax.fori_loop(0, 50, lambda i, x: x.at[i].set(x[i * 7]).at[i * 7].set(x[i]), x)


def guarded_update(x):
    return lax.fori_loop(0, 50, lambda i, x: lax.cond(x[i] > 0, lambda: x.at[i + 1].add(1), lambda: x), x)


@jax.grad
def lookup_gradient(x):
    def step(h, token):
        return lax.cond(token % 3 > 0, lambda: jnp.tanh(h + x.reshape(-1, 8)[token]), lambda: h), None

    return lax.scan(step, x[:8], jnp.arange(50) * 11 % 20)[0].sum()


@pytest.mark.parametrize("function", [swap, guarded_update, lookup_gradient])
def test_a_loop_keeps_no_second_copy_of_its_array(function):
    x = sample("float32", 400_000)
    compare(function, x, slack=5)
    assert temporary_bytes(function, x) < x.nbytes / 4


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.cos(abs(x[:, None] - x).sum(-1)).mean(0),
        lambda x: (lambda d: (d.max(0), d.mean(1)))(jnp.tanh(x[:, None, 0] - x[:, 1])),
        jax.grad(lambda x: lax.rsqrt(((x[:, None] - x) ** 2).sum(-1) + 1).mean()),
    ],
)
def test_pairs_are_never_stored(function):
    x = sample("float32", 5003, 2)
    compare(function, x, slack=50)
    assert temporary_bytes(function, x) < len(x) ** 2


def test_attention_stores_no_mask():
    def loss(q, k, v):
        return (jax.nn.dot_product_attention(q, k, v, is_causal=True) ** 2).sum()

    operand = jax.ShapeDtypeStruct((1, 16_381, 2, 16), "float32")
    assert temporary_bytes(jax.grad(loss, (0, 1, 2)), operand, operand, operand) < 16_381**2 / 2


@pytest.mark.parametrize("vectors", [1, 3, 8])
@pytest.mark.parametrize(
    "product",
    [
        lambda x, codes, scales: x @ (codes.astype("float32") * scales[0]),
        lambda x, codes, scales: x @ (codes.reshape(11, 64, -1).astype("float32") * scales[:, None]).reshape(704, -1),
        lambda x, codes, scales: x[:, :650] @ (codes.astype("float32") * scales[0]).T,
        lambda x, codes, scales: codes.astype("bfloat16").astype("float32") @ x[:, :650].T,
    ],
)
def test_a_quantized_matrix_is_never_widened_in_memory(product, vectors):
    random = np.random.default_rng(0)
    # Whole numbers make every order of the sums exact.
    x, scales = (random.integers(-3, 4, shape).astype("float32") for shape in [(vectors, 704), (11, 650)])
    arguments = x, random.integers(-100, 100, (704, 650), dtype=np.int8), scales
    compare(product, *arguments)
    assert temporary_bytes(product, *arguments) < 704 * 650


@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
@pytest.mark.parametrize("shape", [(1, 1009, 300), (3, 67, 2053), (1, 70, 40_000)])
def test_reductions_down_long_columns(shape, dtype):
    x = np.random.default_rng(0).integers(0, 3, shape).astype(dtype)
    compare(lambda x: (x.sum(1, dtype=dtype), x.max(1), x.min((0, 1))), x)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16"])
def test_every_narrow_integer_divides_by_constants(dtype):
    limits = np.iinfo(dtype)
    divisors = [it for it in (3, 7, -7, 10, 49, 127, 255, 1000, 32767, 65535) if limits.min <= it <= limits.max]
    x = np.arange(limits.min, limits.max + 1).astype(dtype)
    compare(lambda x: [lax.div(x, jnp.full_like(x, it)) for it in divisors], x)
