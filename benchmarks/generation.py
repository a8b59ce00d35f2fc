"""DistilGPT2's time for a token on Tenon and on XLA, from alternating runs of examples/jax/generate.py."""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

EXAMPLE, PLATFORMS, ROUNDS = Path(__file__).parent.parent / "examples/jax/generate.py", ("tenon_cpu", "cpu"), 5


def generate(platform: str, options: list[str]) -> tuple[str, float]:
    """The tokens, and the median milliseconds for one."""
    command = [sys.executable, str(EXAMPLE), *options]
    output = subprocess.check_output(command, env=os.environ | {"JAX_PLATFORMS": platform}, text=True)
    tokens, timing = output.splitlines()[-2:]
    return tokens, float(timing.split()[-2])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--min-ratio", type=float, default=0)
    args, options = parser.parse_known_args()  # The rest, such as --bits, are the example's.
    rounds = [[generate(platform, options) for platform in PLATFORMS] for _ in range(ROUNDS)]
    if len({tokens for pair in rounds for tokens, _ in pair}) > 1:
        sys.exit("the runs generated different tokens")
    own, peer = (statistics.median(time for _, time in side) for side in zip(*rounds, strict=True))
    print(f"{own:.1f} ms for a token, and {peer:.1f} ms on XLA: {peer / own:.2f}x")
    sys.exit(peer < args.min_ratio * own)


if __name__ == "__main__":
    main()
