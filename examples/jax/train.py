"""Trains a small network with Optax to tell the arms of a spiral apart.

JAX_PLATFORMS=tenon_cpu python examples/jax/train.py
"""

import argparse
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import optax
from jax import Array

ARMS, BATCH, WIDTHS = 3, 256, (2, 64, 64, 3)
OPTIMIZER = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(3e-3))

Layers = list[tuple[Array, Array]]


def spiral(key: Array) -> tuple[Array, Array]:
    """A batch of points, and the arm that each lies on."""
    for_arm, for_radius, for_noise = jax.random.split(key, 3)
    arm = jax.random.randint(for_arm, (BATCH,), 0, ARMS)
    radius = jax.random.uniform(for_radius, (BATCH,), minval=0.2, maxval=2.0)
    angle = 2 * jnp.pi * arm / ARMS + 2 * radius + 0.2 * jax.random.normal(for_noise, (BATCH,))
    return radius[:, None] * jnp.stack([jnp.cos(angle), jnp.sin(angle)], -1), arm


def initial_layers(key: Array) -> Layers:
    keys, weights = jax.random.split(key, len(WIDTHS) - 1), jax.nn.initializers.he_normal()
    return [(weights(key, shape), jnp.zeros(shape[1])) for key, shape in zip(keys, pairwise(WIDTHS), strict=True)]


def predict(layers: Layers, x: Array) -> Array:
    for weight, bias in layers[:-1]:
        x = jax.nn.gelu(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def loss(layers: Layers, points: Array, arms: Array) -> Array:
    return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(predict(layers, points), arms))


@partial(jax.jit, donate_argnums=(0, 1))
def step(layers: Layers, state: optax.OptState, key: Array) -> tuple[Layers, optax.OptState, Array]:
    value, gradients = jax.value_and_grad(loss)(layers, *spiral(key))
    updates, state = OPTIMIZER.update(gradients, state, layers)
    return optax.apply_updates(layers, updates), state, value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    steps = parser.parse_args().steps

    print(f"training on {jax.default_backend()} ({jax.devices()[0].client.platform_version.splitlines()[-1]})")
    for_layers, for_data, for_test = jax.random.split(jax.random.key(0), 3)
    layers = initial_layers(for_layers)
    state = OPTIMIZER.init(layers)
    for index in range(steps):
        layers, state, value = step(layers, state, jax.random.fold_in(for_data, index))
        if index % 25 == 0 or index == steps - 1:
            print(f"step {index:4}  loss {value:.6f}")
    points, arms = spiral(for_test)
    print(f"accuracy {jnp.mean(predict(layers, points).argmax(-1) == arms):.1%}")


if __name__ == "__main__":
    main()
