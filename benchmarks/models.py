"""Networks at their published widths, with random weights: the `models` suite of compare_speed.py.

They are written as their users write them: biases, learned norms, heads split by reshape and transpose, and weights
passed as arguments. Deep stacks keep a few layers, since every layer costs the same.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from workloads import Tree, Workload, rng

MODELS: dict[str, Callable[[], Workload]] = {}


def model(build: Callable[[], Workload]) -> Callable[[], Workload]:
    MODELS[build.__name__] = build
    return build


def normal(*shape: int, scale: float = 1.0) -> NDArray[np.float32]:
    """Drawn in `float32`, since some of these arrays are large."""
    return rng.standard_normal(shape, dtype=np.float32) * np.float32(scale)


def weight(*shape: int) -> NDArray[np.float32]:
    return normal(*shape, scale=float(np.prod(shape[:-1])) ** -0.5)


def integers(high: int, *shape: int) -> NDArray[np.int32]:
    return rng.integers(0, high, shape, dtype=np.int32)


def dense_weights(inputs: int, outputs: int) -> Tree:
    return weight(inputs, outputs), normal(outputs, scale=0.1)


def norm_weights(width: int) -> Tree:
    return 1 + normal(width, scale=0.1), normal(width, scale=0.1)


def dense(x: Array, weights: Tree) -> Tree:
    return x @ weights[0] + weights[1]


def layer_norm(x: Array, weights: Tree) -> Tree:
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * weights[0] + weights[1]


def attention(q: Array, k: Array, v: Array, heads: int, mask: Array | None = None) -> Array:
    q, k, v = (t.reshape(*t.shape[:2], heads, -1).transpose(0, 2, 1, 3) for t in (q, k, v))
    scores = q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5
    if mask is not None:
        scores = jnp.where(mask, scores, jnp.finfo(scores.dtype).min)
    mixed = (jax.nn.softmax(scores) @ v).transpose(0, 2, 1, 3)
    return mixed.reshape(*mixed.shape[:2], -1)


def encoder_weights(width: int) -> Tree:
    layer = {name: dense_weights(width, width) for name in "qkvo"}
    return layer | {
        "up": dense_weights(width, 4 * width),
        "down": dense_weights(4 * width, width),
        "first": norm_weights(width),
        "second": norm_weights(width),
    }


def encoder(x: Array, layers: Tree, heads: int, mask: Array | None = None) -> Array:
    for w in layers:
        h = layer_norm(x, w["first"])
        q, k, v = (dense(h, w[name]) for name in "qkv")
        x += dense(attention(q, k, v, heads, mask), w["o"])
        x += dense(jax.nn.gelu(dense(layer_norm(x, w["second"]), w["up"]), approximate=False), w["down"])
    return x


def conv(x: Array, w: Array, stride: int = 1, padding: str = "SAME") -> Array:
    return lax.conv_general_dilated(x, w, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def cross_entropy(logits: Tree, labels: Array) -> Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


# Encoders


@model
def bert_base_batch() -> Workload:
    def forward(table: Array, layers: Tree, tokens: Array, lengths: Array) -> Tree:
        return encoder(table[tokens], layers, 12, (jnp.arange(128) < lengths[:, None])[:, None, None])

    return forward, (
        normal(30522, 768),
        [encoder_weights(768) for _ in range(4)],
        integers(30522, 4, 128),
        64 + integers(64, 4),
    )


@model
def minilm_query() -> Workload:
    """One short sentence, as a search service embeds it."""

    def forward(table: Array, layers: Tree, tokens: Array) -> Tree:
        return encoder(table[tokens], layers, 12).mean(1)

    return forward, (normal(30522, 384), [encoder_weights(384) for _ in range(6)], integers(30522, 1, 24))


@model
def vit_base() -> Workload:
    def forward(patch: Array, first: Array, layers: Tree, image: Array) -> Tree:
        x = conv(image, patch, 16, "VALID").reshape(1, 196, 768)
        return encoder(jnp.concatenate([first, x], 1), layers, 12)[:, 0]

    return forward, (
        weight(16, 16, 3, 768),
        normal(1, 1, 768),
        [encoder_weights(768) for _ in range(4)],
        normal(1, 224, 224, 3),
    )


@model
def whisper_tiny_encoder() -> Workload:
    def forward(stem: Tree, layers: Tree, mel: Array) -> Tree:
        for w, stride in zip(stem, (1, 2), strict=True):
            mel = jax.nn.gelu(
                lax.conv_general_dilated(mel, w, (stride,), "SAME", dimension_numbers=("NWC", "WIO", "NWC"))
            )
        return encoder(mel, layers, 6)

    return forward, (
        [weight(3, 80, 384), weight(3, 384, 384)],
        [encoder_weights(384) for _ in range(2)],
        normal(1, 3000, 80),
    )


@model
def causal_attention_4k() -> Workload:
    """Written out, the scores alone take 512 MB."""

    def attend(q: Array, k: Array, v: Array) -> Array:
        return jax.nn.dot_product_attention(q, k, v, is_causal=True)

    return attend, (normal(1, 4096, 8, 64), normal(1, 4096, 2, 64), normal(1, 4096, 2, 64))


# Decoders: the layers of a Llama of one billion parameters, with weights stored four ways

WIDTH, HIDDEN, HEADS, GROUPS, HEAD, CACHE = 2048, 8192, 32, 8, 64, 1024
STORAGE: dict[str, tuple[Callable[[int, int], Tree], Callable[[Array, Tree], Array]]] = {
    "f32": (lambda i, o: weight(i, o), lambda x, w: x @ w),
    "bf16": (lambda i, o: weight(i, o).astype(jnp.bfloat16), lambda x, w: x @ w.astype(np.float32)),
    "int8": (
        lambda i, o: (rng.integers(-127, 128, (i, o), dtype=np.int8), abs(normal(o, scale=i**-0.5 / 73))),
        lambda x, w: x @ (w[0].astype(np.float32) * w[1]),
    ),
    "int4": (
        lambda i, o: (
            rng.integers(-7, 8, (i // 64, 64, o), dtype=np.int8).astype(jnp.int4),
            abs(normal(i // 64, 1, o, scale=i**-0.5 / 4)),
        ),
        lambda x, w: x @ (w[0].astype(np.float32) * w[1]).reshape(x.shape[-1], -1),
    ),
}


def llama(storage: str, tokens: int, depth: int) -> Workload:
    stored, project = STORAGE[storage]

    def rms_norm(x: Array, gain: Array) -> Array:
        return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * gain

    def rotate(x: Array, positions: Array) -> Array:
        angles = positions[:, None, None] * 500000.0 ** (-jnp.arange(HEAD // 2) / (HEAD // 2))
        a, b = jnp.split(x, 2, -1)
        return jnp.concatenate(
            [a * jnp.cos(angles) - b * jnp.sin(angles), b * jnp.cos(angles) + a * jnp.sin(angles)], -1
        )

    def forward(x: Array, layers: Tree, caches: Tree, start: Array) -> Tree:
        positions, fresh = start + jnp.arange(tokens), []
        for w, (keys, values) in zip(layers, caches, strict=True):
            h = rms_norm(x, w["first"])
            q, k, v = (project(h, w[name]).reshape(1, tokens, -1, HEAD) for name in "qkv")
            q, k = rotate(q, positions), rotate(k, positions)
            keys, values = (lax.dynamic_update_slice_in_dim(c, t, start, 1) for c, t in ((keys, k), (values, v)))
            mask = (jnp.arange(CACHE) <= positions[:, None])[None, None]
            x += project(jax.nn.dot_product_attention(q, keys, values, mask=mask).reshape(x.shape), w["o"])
            h = rms_norm(x, w["second"])
            x += project(jax.nn.silu(project(h, w["gate"])) * project(h, w["up"]), w["down"])
            fresh.append((k, v))
        return x, fresh

    shapes = {
        "q": (WIDTH, WIDTH),
        "k": (WIDTH, GROUPS * HEAD),
        "v": (WIDTH, GROUPS * HEAD),
        "o": (WIDTH, WIDTH),
        "gate": (WIDTH, HIDDEN),
        "up": (WIDTH, HIDDEN),
        "down": (HIDDEN, WIDTH),
    }
    layers = [
        {name: stored(*shape) for name, shape in shapes.items()}
        | {"first": norm_weights(WIDTH)[0], "second": norm_weights(WIDTH)[0]}
        for _ in range(depth)
    ]
    caches = [(normal(1, CACHE, GROUPS, HEAD), normal(1, CACHE, GROUPS, HEAD)) for _ in range(depth)]
    return forward, (normal(1, tokens, WIDTH), layers, caches, np.int32(512))


for kind in STORAGE:
    MODELS[f"llama_decode_{kind}"] = partial(llama, kind, 1, 3)
for kind in "f32", "int8":
    MODELS[f"llama_prefill_{kind}"] = partial(llama, kind, 256, 1)


@model
def mixture_of_experts() -> Workload:
    def forward(x: Array, router: Array, up: Array, down: Array) -> Tree:
        gates, chosen = lax.top_k(jax.nn.softmax(x @ router), 2)
        order = jnp.argsort(chosen.ravel())
        sizes = jnp.bincount(chosen.ravel(), length=16)
        hidden = jax.nn.silu(lax.ragged_dot(x[order // 2], up, sizes))
        mixed = lax.ragged_dot(hidden, down, sizes) * gates.ravel()[order, None]
        return jnp.zeros_like(x).at[order // 2].add(mixed)

    return forward, (normal(256, 512), weight(512, 16) * 8, weight(16, 512, 1024), weight(16, 1024, 512))


# Convolutional networks


def resnet(blocks: Tree, bottleneck: bool) -> Tree:
    """Weights of a residual network, and its forward pass given a way to normalize."""

    def unit(size: int, inputs: int, outputs: int) -> Tree:
        return weight(size, size, inputs, outputs), norm_weights(outputs)

    stages, inputs = [], 64
    for stage, count in enumerate(blocks):
        for _ in range(count):
            width = 64 << stage
            outputs = width * (4 if bottleneck else 1)
            path = (
                [unit(1, inputs, width), unit(3, width, width), unit(1, width, outputs)]
                if bottleneck
                else [unit(3, inputs, width), unit(3, width, width)]
            )
            stages.append((path, unit(1, inputs, outputs) if inputs != outputs else None))
            inputs = outputs

    def forward(stages: Tree, x: Array, normalize: Callable[[Array, Tree], Array]) -> Tree:
        for path, shortcut in stages:
            stride, h = 2 if shortcut and path[1][0].shape[-1] > 64 else 1, x
            for index, (w, norm) in enumerate(path):
                h = normalize(conv(h, w, stride if index == bottleneck else 1), norm)
                h = jax.nn.relu(h) if index < len(path) - 1 else h
            x = jax.nn.relu(h + (normalize(conv(x, shortcut[0], stride), shortcut[1]) if shortcut else x))
        return x.mean((1, 2))

    return stages, forward


@model
def resnet50() -> Workload:
    stages, body = resnet((3, 4, 6, 3), True)

    def forward(stem: Tree, stages: Tree, head: Tree, image: Array) -> Tree:
        x = lax.reduce_window(jax.nn.relu(conv(image, stem, 2)), -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        return dense(body(stages, x, lambda h, norm: h * norm[0] + norm[1]), head)

    return forward, (weight(7, 7, 3, 64), stages, dense_weights(2048, 1000), normal(1, 224, 224, 3))


@model
def mobilenet_v2() -> Workload:
    plan = [
        (1, 16, 1),
        (6, 24, 2),
        (6, 24, 1),
        (6, 32, 2),
        (6, 32, 1),
        (6, 32, 1),
        (6, 64, 2),
        (6, 64, 1),
        (6, 64, 1),
        (6, 64, 1),
        (6, 96, 1),
        (6, 96, 1),
        (6, 96, 1),
        (6, 160, 2),
        (6, 160, 1),
        (6, 160, 1),
        (6, 320, 1),
    ]
    blocks, inputs = [], 32
    for growth, outputs, _ in plan:
        wide = inputs * growth
        blocks.append(
            [
                (weight(*shape), norm_weights(shape[-1]))
                for shape in ((1, 1, inputs, wide), (3, 3, 1, wide), (1, 1, wide, outputs))
            ]
        )
        inputs = outputs

    def forward(stem: Tree, blocks: Tree, image: Array) -> Tree:
        x = jax.nn.relu6(conv(image, stem, 2))
        for ((w1, n1), (w2, n2), (w3, n3)), (_, _, stride) in zip(blocks, plan, strict=True):
            h = jax.nn.relu6(conv(x, w1) * n1[0] + n1[1])
            h = lax.conv_general_dilated(
                h,
                w2,
                (stride, stride),
                "SAME",
                feature_group_count=h.shape[-1],
                dimension_numbers=("NHWC", "HWIO", "NHWC"),
            )
            h = conv(jax.nn.relu6(h * n2[0] + n2[1]), w3) * n3[0] + n3[1]
            x = x + h if x.shape == h.shape else h
        return x.mean((1, 2))

    return forward, (weight(3, 3, 3, 32), blocks, normal(1, 224, 224, 3))


@model
def diffusion_unet_block() -> Workload:
    def group_norm(x: Array, norm: Tree) -> Tree:
        groups = x.reshape(1, -1, 32, x.shape[-1] // 32)
        groups = (groups - groups.mean((1, 3), keepdims=True)) * lax.rsqrt(groups.var((1, 3), keepdims=True) + 1e-5)
        return groups.reshape(x.shape) * norm[0] + norm[1]

    def forward(convs: Tree, layers: Tree, x: Array, time: Array) -> Tree:
        h = x
        for w, norm in convs:
            h = conv(jax.nn.silu(group_norm(h, norm)), w) + time
        x = encoder((x + h).reshape(1, -1, 320), layers, 8).reshape(x.shape)
        return jax.image.resize(x, (1, 64, 64, 320), "nearest")

    return forward, (
        [(weight(3, 3, 320, 320), norm_weights(320)) for _ in range(2)],
        [encoder_weights(320)],
        normal(1, 32, 32, 320),
        normal(320),
    )


# Training


@model
def gpt_train_step() -> Workload:
    """Gradient and the moments of Adam. The update is left out: dividing by a root near zero defeats comparison."""

    def loss(parameters: Tree, tokens: Array) -> Array:
        table, layers = parameters
        x = encoder(table[tokens[:, :-1]], layers, 6, jnp.tri(256, dtype=bool))
        return cross_entropy(x @ table.T, tokens[:, 1:])

    def step(parameters: Tree, mean: Tree, square: Tree, tokens: Array) -> Tree:
        value, gradient = jax.value_and_grad(loss)(parameters, tokens)
        return (
            value,
            jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient),
            jax.tree.map(lambda s, g: 0.99 * s + 0.01 * g * g, square, gradient),
        )

    parameters = (normal(8192, 384, scale=0.05), [encoder_weights(384) for _ in range(2)])
    return step, (
        parameters,
        jax.tree.map(lambda p: p * 1e-3, parameters),
        jax.tree.map(lambda p: p * p * 1e-6, parameters),
        integers(8192, 4, 257),
    )


@model
def resnet18_train_step() -> Workload:
    stages, body = resnet((2, 2, 2, 2), False)

    def batch_norm(x: Array, norm: Tree) -> Tree:
        return (x - x.mean((0, 1, 2))) * lax.rsqrt(x.var((0, 1, 2)) + 1e-5) * norm[0] + norm[1]

    def loss(parameters: Tree, images: Array, labels: Array) -> Array:
        stem, stages, head = parameters
        return cross_entropy(dense(body(stages, jax.nn.relu(conv(images, stem)), batch_norm), head), labels)

    def step(parameters: Tree, images: Array, labels: Array) -> Tree:
        return jax.tree.map(lambda p, g: p - 0.01 * g, parameters, jax.grad(loss)(parameters, images, labels))

    return step, ((weight(3, 3, 3, 64), stages, dense_weights(512, 10)), normal(16, 32, 32, 3), integers(10, 16))
