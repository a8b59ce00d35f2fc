"""Time published PyTorch checkpoints on Tenon beside XLA, PyTorch, ONNX Runtime and OpenVINO.

Tenon and XLA run a model through torchax, with its weights as arguments. The other engines hold the weights as
constants. All compute in f32, and must agree with PyTorch. "best" is the fastest peer's time over Tenon's: above 1,
Tenon is ahead of them all.
"""

import argparse
import io
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import onnxruntime
import openvino
import torch
import torchax
import transformers

ENGINES = "tenon_cpu", "xla", "pytorch", "onnxruntime", "openvino"
ROUNDS, SETTLE_SECONDS = 7, 0.15  # ONNX Runtime's threads spin for long after a run
TOLERANCE = 5e-3
CHECKPOINTS = {  # with the shape of the input, which is tokens if it has two dimensions
    "minilm_query": ("sentence-transformers/all-MiniLM-L6-v2", (1, 24)),
    "bert_base": ("google-bert/bert-base-uncased", (1, 384)),
    "vit_base": ("google/vit-base-patch16-224", (1, 3, 224, 224)),
    "whisper_tiny_encoder": ("openai/whisper-tiny", (1, 80, 3000)),
    "resnet50": ("microsoft/resnet-50", (1, 3, 224, 224)),
}


def load(checkpoint: str) -> Any:
    class Features(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            model = transformers.AutoModel.from_pretrained(checkpoint, dtype=torch.float32)
            self.model = model.encoder if model.config.is_encoder_decoder else model

        def forward(self, x: Any) -> Any:
            return self.model(x).last_hidden_state

    return Features().eval()


def calls(model: Any, x: Any) -> dict[str, Callable[[], Any]]:
    threads, exported = len(os.sched_getaffinity(0)), io.BytesIO()
    torch.set_num_threads(threads)
    torch.onnx.export(model, (x,), exported, input_names=["x"], opset_version=17, dynamo=False)
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(exported.getvalue(), options)
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
    core = openvino.Core()
    request = core.compile_model(core.read_model(exported.getvalue()), "CPU", settings).create_infer_request()
    weights, function = torchax.extract_jax(model)

    def on(platform: str) -> Callable[[], Any]:
        run = jax.jit(lambda weights, x: function(weights, (x,)))
        placed = jax.device_put((weights, x.numpy()), jax.devices(platform)[0])
        return lambda: jax.block_until_ready(run(*placed))

    return {
        "tenon_cpu": on("tenon_cpu"),
        "xla": on("cpu"),
        "pytorch": torch.no_grad()(lambda: model(x)),
        "onnxruntime": lambda: session.run(None, {"x": x.numpy()})[0],
        "openvino": lambda: request.infer([x.numpy()], share_inputs=True, share_outputs=True)[0],
    }


def measure(checkpoint: str, shape: tuple[int, ...]) -> dict[str, float]:
    torch.manual_seed(0)
    engines = calls(load(checkpoint), torch.randint(1000, 20000, shape) if len(shape) == 2 else torch.randn(shape))
    expected = np.asarray(engines["pytorch"]())
    for engine, call in engines.items():
        error = np.linalg.norm(np.asarray(call()) - expected) / np.linalg.norm(expected)
        if not error <= TOLERANCE:
            sys.exit(f"{engine} differs from PyTorch by {error:.2g}")
    times: dict[str, list[float]] = {engine: [] for engine in engines}
    for _ in range(ROUNDS):
        for engine, call in engines.items():
            time.sleep(SETTLE_SECONDS)
            call()
            start = time.perf_counter()
            call()
            times[engine].append(time.perf_counter() - start)
    return {engine: statistics.median(seconds) for engine, seconds in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="a regular expression for the models' names")
    parser.add_argument("--min-best", type=float, default=0, help="least geometric mean of the ratios")
    parser.add_argument("--min-each", type=float, default=0, help="least ratio of any model")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    args = parser.parse_args()
    jax.config.update("jax_platforms", "cpu,tenon_cpu")
    if args.one:
        print(json.dumps(measure(*CHECKPOINTS[args.one])))
        return

    ratios, failed = {}, []
    print(f"{'ms':24}" + "".join(f"{name:>13}" for name in (*ENGINES, "best")))
    for name in (n for n in CHECKPOINTS if re.search(args.match, n)):
        child = subprocess.run([sys.executable, *sys.argv, "--one", name], capture_output=True, text=True)
        if child.returncode:
            failed.append(name)
            print(f"{name:24}FAILED ({child.returncode}): {child.stderr.strip()[-400:]}")
            continue
        own, *peers = (json.loads(child.stdout.splitlines()[-1])[engine] for engine in ENGINES)
        ratios[name] = min(peers) / own
        print(f"{name:24}" + "".join(f"{it * 1e3:13.2f}" for it in (own, *peers)) + f"{ratios[name]:13.2f}", flush=True)
    if not ratios:
        sys.exit("no model ran")
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    print(f"{mean:.2f}x the best peer, worst {worst} {ratios[worst]:.2f}x, {len(failed)} failed")
    sys.exit(bool(failed) or mean < args.min_best or ratios[worst] < args.min_each)


if __name__ == "__main__":
    main()
