"""Time a transformer's training step on several CPU devices, beside XLA's in the same process.

A ratio is XLA's time over Tenon's: above 1, Tenon is faster. The results must agree.
"""

import argparse
import os
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from compare_speed import ROUNDS, call_seconds, check
from workloads import Tree, attend, cross_entropy, integers, layer_norm, normal, weight

FORMS = ("data", "tensor", "fully_sharded")
# The dimension of each weight that tensor parallelism cuts. Full sharding cuts the first of every one.
TENSOR_CUTS = {"table": 0, "query": 1, "key": 1, "value": 1, "out": 0, "up": 1, "bias": 0, "down": 0}


@dataclass(frozen=True)
class Size:
    layers: int = 4
    width: int = 256
    heads: int = 8
    vocabulary: int = 2048
    batch: int = 8
    length: int = 128


def start(size: Size) -> tuple[Tree, Tree]:
    """The weights with Adam's two moments, and a batch of tokens."""
    width = size.width

    def layer() -> Tree:
        attention = {name: weight(width, width) for name in ("query", "key", "value", "out")}
        network = {"up": weight(width, 4 * width), "bias": normal(4 * width), "down": weight(4 * width, width)}
        return attention | network | {name: 1 + normal(width, scale=0.1) for name in ("first_gain", "second_gain")}

    weights = {
        "table": normal(size.vocabulary, width, scale=0.1),
        "positions": normal(size.length, width, scale=0.1),
        "layers": [layer() for _ in range(size.layers)],
    }
    # As after some steps. From zero, Adam would turn the rounding of a tiny gradient into a whole step.
    moments = jax.tree.map(np.zeros_like, weights), jax.tree.map(lambda it: np.full_like(it, 1e-6), weights)
    return (weights, *moments), integers(size.vocabulary, size.batch, size.length + 1)


def loss(weights: Tree, tokens: Array, heads: int) -> Array:
    x = weights["table"][tokens[:, :-1]] + weights["positions"]
    for layer in weights["layers"]:
        h = layer_norm(x) * layer["first_gain"]
        q, k, v = ((h @ layer[name]).reshape(*x.shape[:2], heads, -1) for name in ("query", "key", "value"))
        x += attend(q, k, v, jnp.tri(x.shape[1], dtype=bool)).reshape(x.shape) @ layer["out"]
        x += jax.nn.gelu(layer_norm(x) * layer["second_gain"] @ layer["up"] + layer["bias"]) @ layer["down"]
    return cross_entropy(layer_norm(x) @ weights["table"].T, tokens[:, 1:])


def prepare(form: str, devices: Sequence[Any], size: Size, arguments: tuple[Tree, Tree]) -> tuple[Any, Tree]:
    """The step, and its arguments on the devices. Only they are annotated: the rest is left to the partitioner."""

    def step(state: Tree, tokens: Array) -> Tree:
        weights, first, second = state
        value, gradients = jax.value_and_grad(loss)(weights, tokens, size.heads)
        first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradients)
        second = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, second, gradients)
        weights = jax.tree.map(lambda w, m, v: w - 1e-3 * m / (jnp.sqrt(v) + 1e-8), weights, first, second)
        return (weights, first, second), value

    def along(dimension: int | None) -> NamedSharding:
        return NamedSharding(Mesh(np.array(devices), "x"), P() if dimension is None else P(*[None] * dimension, "x"))

    def of_weight(path: Any, _: Any) -> NamedSharding:
        return along({"data": None, "tensor": TENSOR_CUTS.get(path[-1].key), "fully_sharded": 0}[form])

    shardings = jax.tree.map_with_path(of_weight, arguments[0]), along(None if form == "tensor" else 0)
    return jax.jit(step), jax.device_put(arguments, shardings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=2)
    parser.add_argument("--min-each", type=float, default=0, help="least ratio of any form")
    options = parser.parse_args()
    os.environ["TENON_CPU_DEVICES"] = str(options.devices)
    jax.config.update("jax_platforms", "cpu,tenon_cpu")
    jax.config.update("jax_num_cpu_devices", options.devices)

    arguments, ratios = start(Size()), []
    print(f"{'form':16}{'Tenon ms':>10}{'XLA ms':>10}{'ratio':>7}")
    for form in FORMS:
        sides = [prepare(form, jax.devices(platform), Size(), arguments) for platform in ("tenon_cpu", "cpu")]
        check(*(step(*placed) for step, placed in sides))
        rounds = [[call_seconds(step, placed) for step, placed in sides] for _ in range(ROUNDS)]
        own, peer = (statistics.median(side) for side in zip(*rounds, strict=True))
        ratios.append(statistics.median(theirs / ours for ours, theirs in rounds))
        print(f"{form:16}{own * 1e3:10.1f}{peer * 1e3:10.1f}{ratios[-1]:7.2f}", flush=True)
    sys.exit(min(ratios) < options.min_each)


if __name__ == "__main__":
    main()
