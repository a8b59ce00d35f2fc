"""Continues a text with DistilGPT2, greedily, in plain JAX with a cache of keys and values.

JAX_PLATFORMS=tenon_cpu python examples/jax/generate.py "The history of mathematics began when"

The first run downloads the model (350 MB) from the Hugging Face Hub.
"""

import argparse
import json
import time
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from jax import Array, lax
from safetensors.numpy import load_file
from tokenizers import Tokenizer

Weights = dict[str, Array]
# For each layer, the keys and the values, as [head, position, feature].
Cache = list[tuple[Array, Array]]
# Quantized weights share a scale with this many neighbours in their column.
GROUP = 64


def fetch(model: str, name: str) -> str:
    return str(Path(model, name)) if Path(model).is_dir() else hf_hub_download(model, name)


def load_weights(model: str) -> Weights:
    stored = load_file(fetch(model, "model.safetensors"))
    # The file also holds each layer's causal mask.
    names = (name for name in stored if not name.endswith(".attn.bias"))
    return {name.removeprefix("transformer."): jax.device_put(stored[name]) for name in names}


def quantize(weights: Weights, bits: int) -> Weights:
    """Rounds each layer's matrices, and a copy of the embeddings for the output, to integers with scales."""
    quantized = weights | {"head.weight": weights["wte.weight"].T}
    for name in [it for it in quantized if it.startswith("h") and quantized[it].ndim == 2]:
        groups = quantized[name].reshape(-1, GROUP, quantized[name].shape[1])
        width = 8 if name == "head.weight" else bits  # The output suffers most from rounding.
        scales = abs(groups).max(1, keepdims=True) / (2 ** (width - 1) - 1) + 1e-30
        quantized |= {name: jnp.round(groups / scales).astype(f"int{width}"), f"{name}.scales": scales}
    return quantized


def matrix(weights: Weights, name: str) -> Array:
    if f"{name}.scales" not in weights:
        return weights[name]
    return (weights[name].astype(jnp.float32) * weights[f"{name}.scales"]).reshape(-1, weights[name].shape[-1])


def normalize(weights: Weights, name: str, x: Array) -> Array:
    x = (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
    return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def linear(weights: Weights, name: str, x: Array) -> Array:
    return x @ matrix(weights, f"{name}.weight") + weights[f"{name}.bias"]


@partial(jax.jit, donate_argnames="cache")
def advance(weights: Weights, cache: Cache, tokens: Array, start: Array) -> tuple[Cache, Array]:
    """Reads the tokens that stand from `start` on, and gives the likeliest next one."""
    heads, length, width = cache[0][0].shape
    positions = start + jnp.arange(len(tokens))
    visible = jnp.arange(length) <= positions[:, None]
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][positions]
    updated = []
    for index, (keys, values) in enumerate(cache):
        mixed = linear(weights, f"h.{index}.attn.c_attn", normalize(weights, f"h.{index}.ln_1", x))
        query, key, value = mixed.reshape(len(tokens), 3, heads, width).transpose(1, 2, 0, 3)
        keys = lax.dynamic_update_slice_in_dim(keys, key, start, 1)
        values = lax.dynamic_update_slice_in_dim(values, value, start, 1)
        updated.append((keys, values))

        scores = jnp.where(visible, jnp.einsum("hqf,hkf->hqk", query, keys) * width**-0.5, -jnp.inf)
        attended = jnp.einsum("hqk,hkf->qhf", jax.nn.softmax(scores), values)
        x += linear(weights, f"h.{index}.attn.c_proj", attended.reshape(x.shape))
        hidden = linear(weights, f"h.{index}.mlp.c_fc", normalize(weights, f"h.{index}.ln_2", x))
        x += linear(weights, f"h.{index}.mlp.c_proj", jax.nn.gelu(hidden))
    head = matrix(weights, "head.weight") if "head.weight" in weights else weights["wte.weight"].T
    return updated, jnp.argmax(normalize(weights, "ln_f", x[-1]) @ head, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The history of mathematics began when")
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2 model on the Hub, or its folder")
    parser.add_argument("--bits", type=int, choices=(8, 4), help="quantize the weights to this width")
    arguments = parser.parse_args()

    config = json.loads(Path(fetch(arguments.model, "config.json")).read_text())
    tokenizer = Tokenizer.from_file(fetch(arguments.model, "tokenizer.json")).compile()
    prompt = np.array(tokenizer.encode(arguments.prompt).ids, np.int32)
    length = len(prompt) + arguments.tokens
    if not 0 < len(prompt) < length <= config["n_positions"]:
        parser.error(f"the prompt and its continuation need a token each, and at most {config['n_positions']} in all")
    weights = load_weights(arguments.model)
    weights = quantize(weights, arguments.bits) if arguments.bits else weights
    shape = (config["n_head"], length, config["n_embd"] // config["n_head"])
    cache = [(jnp.zeros(shape), jnp.zeros(shape)) for _ in range(config["n_layer"])]

    generated: list[int] = []
    seconds: list[float] = []
    tokens, start = jnp.asarray(prompt), 0
    while len(generated) < arguments.tokens:
        began = time.perf_counter()
        (cache, tokens), start = advance(weights, cache, tokens, start), start + len(tokens)
        generated.append(tokens.item())
        seconds.append(time.perf_counter() - began)
    print(arguments.prompt + tokenizer.decode(generated))
    print(f"tokens: {generated}")
    platform = f"{jax.default_backend()} ({jax.devices()[0].client.platform_version.splitlines()[-1]})"
    print(f"median time for a token on {platform}: {np.median(seconds) * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
