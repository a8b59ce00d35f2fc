"""A product of f32 matrices of 1024 by 1024, as a share of the rate at which the same cores can multiply and add."""

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax

from compare_speed import call_seconds
from workloads import matmul_f32

PLATFORMS, ROUNDS, STEPS, OPERATIONS = ("tenon_cpu", "cpu"), 21, 10_000_000, 2 * 1024**3


def build(folder: str) -> Callable[[int, float], float]:
    library, source = Path(folder, "peak.so"), Path(__file__).with_suffix(".c")
    subprocess.run(
        ["cc", "-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", source, "-o", library], check=True
    )
    function = ctypes.CDLL(str(library)).multiply_add
    function.argtypes, function.restype = [ctypes.c_long, ctypes.c_float], ctypes.c_double
    return function


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--min-share", type=float, default=0)
    args = parser.parse_args()
    jax.config.update("jax_platforms", ",".join(PLATFORMS))
    function, operands = matmul_f32()
    product, sides = jax.jit(function), [jax.device_put(operands, jax.devices(it)[0]) for it in PLATFORMS]
    cores = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(cores)) as threads:
        multiply_add = build(folder)

        def rate(core: int) -> float:
            os.sched_setaffinity(0, [core])
            start = time.perf_counter()
            return multiply_add(STEPS, 0.5) / (time.perf_counter() - start)

        rounds = [
            [sum(threads.map(rate, cores)), *(OPERATIONS / call_seconds(product, side) for side in sides)]
            for _ in range(ROUNDS)
        ]
    peak, *rates = map(statistics.median, zip(*rounds, strict=True))
    print(f"peak of {len(cores)} cores: {peak / 1e9:.0f} GFLOP/s")
    for platform, reached in zip(PLATFORMS, rates, strict=True):
        print(f"{platform}: {reached / 1e9:.0f} GFLOP/s, {reached / peak:.1%}")
    sys.exit(rates[0] < args.min_share * peak)


if __name__ == "__main__":
    main()
