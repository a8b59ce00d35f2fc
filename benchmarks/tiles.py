"""Time every shape of tile on a GPU, and write a tuning table for TENON_GPU_TILES, with the fastest first."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import jax

from compare_speed import call_seconds
from large_programs import LARGE

BUILT_IN = Path(__file__).resolve().parents[1] / "crates/gpu/src/library/tiles.txt"
# These are large enough for any shape. Smaller problems pass over the shapes that they would not fill.
WORKLOADS = {"product": ["conv_bias_relu", "experts_64"], "attention": ["attention_gradient_4k"]}


def seconds(kind: str) -> float:
    total = 0.0
    for name in WORKLOADS[kind]:
        function, arguments = LARGE[name]()
        run, arguments = jax.jit(function), jax.device_put(arguments)
        total += min(call_seconds(run, arguments) for _ in range(2))
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platform", nargs="?", default="tenon_cuda")
    parser.add_argument("--output", type=Path, default="tiles.txt")
    parser.add_argument("--match", default="", help="a regular expression for the shapes")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        jax.config.update("jax_platforms", args.platform)
        print(seconds(args.one))
        return

    times: dict[str, float] = {}
    shapes = [line for line in BUILT_IN.read_text().splitlines() if line.startswith(tuple(WORKLOADS))]
    for shape in (it for it in shapes if re.search(args.match, it)):
        with tempfile.NamedTemporaryFile("w") as table:
            print(shape, file=table, flush=True)
            command = [sys.executable, __file__, args.platform, "--one", shape.split()[0]]
            times[shape] = float(subprocess.check_output(command, env=os.environ | {"TENON_GPU_TILES": table.name}))
        lines = {it: f"{it}  # {time * 1e3:.3f} ms\n" for it, time in sorted(times.items(), key=lambda it: it[1])}
        print(lines[shape], end="", flush=True)
        args.output.write_text("".join(lines.values()))


if __name__ == "__main__":
    main()
