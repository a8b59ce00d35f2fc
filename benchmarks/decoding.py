"""Time one decoding step of a Llama, with its weights stored four ways, beside llama.cpp and the memory's bandwidth.

llama.cpp gets a model of the same shape and nearly the same bits, with a tiny vocabulary. Its quantized products round
the activations to 8 bits too, which Tenon's do not.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import jax
import numpy as np

from compare_speed import call_seconds
from models import GROUPS, HEAD, HEADS, HIDDEN, WIDTH, llama, weight

LAYERS, POSITION, VOCABULARY, ROUNDS = 3, 512, 256, 5
THREADS = len(os.sched_getaffinity(0))
FORMATS = {"f32": "F32", "bf16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}
PROGRAMS = Path(sys.executable).parent


def bandwidth(array: np.ndarray) -> float:
    """The bytes a second at which NumPy reads an array that no cache can hold, on every core."""
    with ThreadPoolExecutor(THREADS) as pool:
        start = time.perf_counter()
        list(pool.map(np.max, np.array_split(array, THREADS)))
        return array.nbytes / (time.perf_counter() - start)


def write_model(path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(LAYERS)
    writer.add_context_length(2 * POSITION)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(GROUPS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(VOCABULARY)
    writer.add_tokenizer_model("none")
    writer.add_tensor("token_embd.weight", weight(VOCABULARY, WIDTH))
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    outputs = {"attn_q": WIDTH, "attn_k": GROUPS * HEAD, "attn_v": GROUPS * HEAD, "attn_output": WIDTH}
    outputs |= {"ffn_gate": HIDDEN, "ffn_up": HIDDEN}
    for layer in range(LAYERS):
        for name, shape in (
            {name: (size, WIDTH) for name, size in outputs.items()} | {"ffn_down": (WIDTH, HIDDEN)}
        ).items():
            writer.add_tensor(f"blk.{layer}.{name}.weight", weight(*shape))
        for name in "attn_norm", "ffn_norm":
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def peer_seconds(model: Path) -> float:
    options = f"--threads {THREADS} --n-prompt 0 --n-gen 8 --n-depth {POSITION} --repetitions 3 --output json".split()
    output = subprocess.run(
        [PROGRAMS / "llama-bench", "--model", model, *options], capture_output=True, check=True
    ).stdout
    return 1 / float(statistics.median(json.loads(output)[0]["samples_ts"]))


def main() -> None:
    jax.config.update("jax_platforms", "tenon_cpu")
    large = np.ones(1 << 28, np.int32)
    print(f"{'weights':8}{'ms':>8}{'llama.cpp':>11}{'ratio':>7}{'GB/s':>7}{'NumPy':>7}{'share':>7}")
    with tempfile.TemporaryDirectory() as folder:
        source, model = Path(folder, "source.gguf"), Path(folder, "model.gguf")
        write_model(source)
        for storage, kind in FORMATS.items():
            subprocess.run(
                [PROGRAMS / "llama-quantize", "--pure", source, model, kind], capture_output=True, check=True
            )
            function, arguments = llama(storage, 1, LAYERS)
            size = sum(it.size * jax.dtypes.itemsize_bits(it.dtype) / 8 for it in jax.tree.leaves(arguments[1]))
            run, arguments = jax.jit(function), jax.device_put(arguments)
            jax.block_until_ready(run(*arguments))
            rounds = [(call_seconds(run, arguments), peer_seconds(model), bandwidth(large)) for _ in range(ROUNDS)]
            own, peer, rate = (statistics.median(column) for column in zip(*rounds, strict=True))
            speeds = f"{size / own / 1e9:7.1f}{rate / 1e9:7.1f}{size / own / rate:7.0%}"
            print(f"{storage:8}{own * 1e3:8.1f}{peer * 1e3:11.1f}{peer / own:7.2f}{speeds}", flush=True)


if __name__ == "__main__":
    main()
