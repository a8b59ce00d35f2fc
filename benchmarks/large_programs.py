"""Programs in `bf16` of the sizes that GPUs are bought for: the `large` suite of compare_speed.py.

As a script, it compiles them for a named GPU, which need not be present, and fails if a plan exceeds its limits.
"""

import argparse
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import topologies

import models
import tenon.jax
from workloads import Tree, Workload, rng

BF16 = jnp.bfloat16
# Shrinks every program, so that a stand-in driver can run it.
IS_REHEARSAL = bool(os.environ.get("TENON_BENCH_REHEARSAL"))


def size(full: int, rehearsed: int) -> int:
    return rehearsed if IS_REHEARSAL else full


def array(*shape: int, dtype: Any = BF16) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype)


def causal(q: Array, k: Array, v: Array) -> Array:
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


def causal_beside_cudnn(q: Array, k: Array, v: Array) -> Array:
    device = jax.config.values["jax_default_device"]
    has_cudnn = device.platform == "gpu" and not tenon.jax.is_tenon(device)
    return jax.nn.dot_product_attention(q, k, v, is_causal=True, implementation="cudnn" if has_cudnn else None)


def attention(length: int, attend: Callable[..., Array] = causal) -> Workload:
    length, depth = size(length, 256), size(128, 32)
    return attend, tuple(array(1, length, heads, depth) for heads in (size(32, 2), size(8, 1), size(8, 1)))


def attention_gradient(length: int, attend: Callable[..., Array] = causal) -> Workload:
    return jax.grad(lambda *it: attend(*it).astype(np.float32).var(), (0, 1, 2)), attention(length)[1]


def encoder(width: int, depth: int, batch: int, length: int, is_causal: bool) -> Workload:
    width, length = size(width, 64), size(length, 128)
    layer = jax.tree.map(lambda it: array(*it.shape), models.encoder_weights(width))

    def forward(layers: Tree, x: Array) -> Array:
        return models.encoder(x, layers, width // 64, jnp.tri(length, dtype=bool) if is_causal else None)

    return forward, ([layer] * size(depth, 1), array(size(batch, 2), length, width))


def gpt2_gradient() -> Workload:
    forward, arguments = encoder(768, 12, 16, 1024, True)
    return jax.grad(lambda *it: forward(*it).astype(np.float32).mean()), arguments


def comparable_gpt2_gradient() -> Workload:
    """The gradient of a key's bias is zero but for rounding, so no two backends agree on it."""
    gradient, arguments = gpt2_gradient()
    return lambda *it: [layer | {"k": layer["k"][0]} for layer in gradient(*it)], arguments


def gpt2_100_steps() -> Workload:
    """Each step is a run of its own, and the host waits only for the last."""
    forward, arguments = encoder(768, 2, 4, 256, True)
    gradient = jax.grad(lambda *it: jnp.square(forward(*it).astype(np.float32)).mean())
    return lambda layers, x: (jax.tree.map(lambda p, g: p - g / 1024, layers, gradient(layers, x)), x), arguments


def resnet50() -> Workload:
    forward, (*weights, _) = models.resnet50()
    images = array(size(128, 1), size(224, 16), size(224, 16), 3)
    return forward, (*jax.tree.map(lambda it: it.astype(BF16), weights), images)


def conv_bias_relu() -> Workload:
    images = array(size(256, 2), size(56, 12), size(56, 12), 64)
    return lambda x, w, b: jax.nn.relu(models.conv(x, w) + b), (images, array(3, 3, 64, 64), array(64))


def dense_bias_gelu() -> Workload:
    rows, depth, columns = size(8192, 128), size(4096, 64), size(16384, 256)
    return lambda x, w, b: jax.nn.gelu(x @ w + b), (array(rows, depth), array(depth, columns), array(columns))


def decode(bits: int, rows: int = 8) -> Workload:
    def project(x: Array, codes: Array, scales: Array) -> Array:
        return x @ (codes.astype(BF16) * scales).reshape(depth, columns)

    depth, columns = size(8192, 512), size(28672, 256)
    if bits == 8:
        return project, (array(rows, depth), array(depth, columns, dtype=np.int8), array(columns))
    groups = depth // 128
    return project, (array(rows, depth), array(groups, 128, columns, dtype=jnp.int4), array(groups, 1, columns))


def experts() -> Workload:
    rows, count, depth = size(16384, 256), size(64, 4), size(2048, 64)
    return lax.ragged_dot, (
        array(rows, depth),
        array(count, depth, size(1408, 96)),
        np.full(count, rows // count, "i4"),
    )


class Limits(NamedTuple):
    """They follow from the arrays that a program cannot do without."""

    scratch_gb: float
    traffic_gb: float
    tflop: float


PLANS: dict[str, tuple[Callable[[], Workload], Limits]] = {
    "attention_32k": (partial(attention, 32768), Limits(1, 40, 19)),
    "attention_gradient_16k": (partial(attention_gradient, 16384), Limits(2, 40, 22)),
    "gpt2_gradient": (gpt2_gradient, Limits(8, 60, 12)),
    "conv_bias_relu": (conv_bias_relu, Limits(0.02, 0.25, 0.07)),
    "dense_bias_gelu": (dense_bias_gelu, Limits(0.04, 0.55, 1.2)),
    "int8_decode": (partial(decode, 8), Limits(0.02, 0.26, 0.006)),
    "int4_decode": (partial(decode, 4), Limits(0.02, 0.14, 0.006)),
    "experts_64": (experts, Limits(0.1, 0.7, 0.15)),
}


def with_values(build: Callable[[], Workload]) -> Workload:
    def draw(it: Any) -> Any:
        if not isinstance(it, jax.ShapeDtypeStruct):
            return it
        if it.dtype != BF16:
            return rng.integers(-7, 8, it.shape, np.int8).astype(it.dtype)
        return models.normal(*it.shape, scale=it.shape[0] ** -0.5 if it.ndim < 3 else 1).astype(BF16)

    function, arguments = build()
    return function, jax.tree.map(draw, arguments)


# XLA's default attention stores the scores, so beside it the lengths are shorter.
_TIMED: dict[str, Callable[[], Workload]] = {
    **{name: build for name, (build, _) in PLANS.items() if "attention" not in name},
    "gpt2_gradient": comparable_gpt2_gradient,
    "attention_8k": partial(attention, 8192),
    "attention_gradient_4k": partial(attention_gradient, 4096),
    "cudnn_attention_32k": partial(attention, 32768, causal_beside_cudnn),
    "cudnn_attention_grad_16k": partial(attention_gradient, 16384, causal_beside_cudnn),
    "int8_prefill": partial(decode, 8, size(2048, 128)),
    "bert_base": partial(encoder, 768, 12, 64, 512, False),
    "vit_large": partial(encoder, 1024, 24, 128, 197, False),
    "resnet50": resnet50,
    "gpt2_100_steps": gpt2_100_steps,
}
LARGE: dict[str, Callable[[], Workload]] = {name: partial(with_values, build) for name, build in _TIMED.items()}
# How many runs of a workload are timed together, each on the results of the last.
CHAINS = {"gpt2_100_steps": size(100, 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platform", nargs="?", default="tenon_cuda")
    parser.add_argument("target", nargs="?", default="sm_90")
    args = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    mesh = jax.sharding.Mesh(topologies.get_topology_desc(args.target, args.platform).devices, "all")
    sharding, exceeded = jax.NamedSharding(mesh, jax.P()), []
    print(f"{'':24}", *(f"{field:>11}{'limit':>7}" for field in Limits._fields))
    for name, (build, limits) in PLANS.items():
        function, arguments = build()
        placed = jax.tree.map(lambda it: jax.ShapeDtypeStruct(it.shape, it.dtype, sharding=sharding), arguments)
        compiled: Any = jax.jit(function).lower(*placed).compile()
        cost, scratch = compiled.cost_analysis(), compiled.memory_analysis().temp_size_in_bytes
        pairs = list(zip((scratch / 1e9, cost["bytes accessed"] / 1e9, cost["flops"] / 1e12), limits, strict=True))
        print(f"{name:24}", *(f"{figure:11.3f}{limit:7g}" for figure, limit in pairs), flush=True)
        exceeded += [name] * any(figure > limit for figure, limit in pairs)
    sys.exit(f"over their limits: {', '.join(exceeded)}" if exceeded else 0)


if __name__ == "__main__":
    main()
