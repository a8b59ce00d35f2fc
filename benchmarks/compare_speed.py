"""Time JAX programs on one platform beside a peer platform, in the same process.

A ratio is the peer's time over the platform's: above 1, the platform is faster. A workload
whose results differ from the peer's, or that fails, has no ratio and fails the run. "first" is
the time of the first call, where work put off by the compiler would show.
"""

import argparse
import functools
import json
import pathlib
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from cliffs import CLIFFS
from fields import FIELDS
from large_programs import CHAINS, LARGE
from models import MODELS
from workloads import WORKLOADS, Tree, Workload

SUITES = {"main": WORKLOADS, "models": MODELS, "fields": FIELDS, "cliffs": CLIFFS, "large": LARGE}
ROUNDS, ROUND_SECONDS, WORKLOAD_SECONDS = 7, 0.06, 600
SETTLE_SECONDS = 0.01  # lets the other platform's spinning threads go to sleep


def call_seconds(run: Callable[..., Tree], arguments: Tree) -> float:
    """Median time of a call, each one waited for, over one round."""
    time.sleep(SETTLE_SECONDS)
    times: list[float] = []
    end = time.perf_counter() + ROUND_SECONDS
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        jax.block_until_ready(run(*arguments))
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def check(ours: Tree, theirs: Tree, inexact: float = 1e-3) -> None:
    for actual, expected in zip(*(map(np.asarray, jax.tree.leaves(r)) for r in (ours, theirs)), strict=True):
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            sys.exit(f"got {actual.dtype}{actual.shape}, the peer {expected.dtype}{expected.shape}")
        tolerance = 0 if expected.dtype.kind in "biu" else max(inexact, 2e-2 * (expected.dtype.itemsize == 2))
        actual, expected = actual.astype(np.complex128).ravel(), expected.astype(np.complex128).ravel()
        for order, slack in (2, 1), (np.inf, 3):
            error, size = np.linalg.norm(actual - expected, order), np.linalg.norm(expected, order)
            if not error <= slack * tolerance * size:
                sys.exit(f"results differ from the peer's: error {error:.2g} in {size:.2g}")


def chained(run: Callable[..., Tree], count: int) -> Callable[..., Tree]:
    """Passes each run's results to the next, without waiting."""
    return lambda *arguments: functools.reduce(lambda state, _: run(*state), range(count), arguments)


def measure(build: Callable[[], Workload], platforms: list[str], tolerance: float, chain: int | None) -> dict[str, Any]:
    function, host_arguments = build()
    sides = []
    for platform in platforms:
        device = jax.devices(platform)[0]
        jax.jit(lambda x: x + 1)(jax.device_put(1.0, device))  # start-up is not compile time
        arguments = jax.device_put(host_arguments, device)
        with jax.default_device(device):
            lowered = jax.jit(lambda *a: function(*a)).lower(*arguments)
        start = time.perf_counter()
        run = lowered.compile()
        sides.append((chained(run, chain) if chain else run, arguments, time.perf_counter() - start))
    start = time.perf_counter()
    ours = jax.block_until_ready(sides[0][0](*sides[0][1]))
    first = time.perf_counter() - start
    check(ours, sides[1][0](*sides[1][1]), tolerance)
    rounds = [[call_seconds(run, arguments) for run, arguments, _ in sides] for _ in range(ROUNDS)]
    _, fresh = build()  # other random values, after the buffers have been reused many times
    ours, theirs = (it[0](*jax.device_put(fresh, jax.devices(p)[0])) for it, p in zip(sides, platforms, strict=True))
    check(ours, theirs, tolerance)
    own, peer = (statistics.median(side) for side in zip(*rounds, strict=True))
    return {
        "first": first,
        "run": [own, peer],
        "run_ratio": statistics.median(theirs / ours for ours, theirs in rounds),
        "compile": [seconds for _, _, seconds in sides],
        "compile_ratio": sides[1][2] / sides[0][2],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platform", nargs="?", default="tenon_cpu")
    parser.add_argument("--peer", default="cpu")
    parser.add_argument("--suite", choices=SUITES, default="main")
    parser.add_argument("--match", default="", help="a regular expression for the workloads' names")
    parser.add_argument("--json", help="a file for the measurements")
    parser.add_argument("--min-run", type=float, default=0, help="least geometric mean of run ratios")
    parser.add_argument("--min-each", type=float, default=0, help="least run ratio of any workload")
    parser.add_argument("--min-compile", type=float, default=0, help="least geometric mean of compile ratios")
    parser.add_argument(
        "--tolerance", type=float, default=1e-3, help="of the norm of a result; at least 0.02 for 16 bits"
    )
    parser.add_argument("--one", help=argparse.SUPPRESS)
    args = parser.parse_args()
    jax.config.update("jax_platforms", ",".join(dict.fromkeys([args.peer, args.platform])))
    jax.config.update("jax_enable_compilation_cache", False)
    if args.one:
        platforms, chain = [args.platform, args.peer], CHAINS.get(args.one)
        print(json.dumps(measure(SUITES[args.suite][args.one], platforms, args.tolerance, chain)))
        return

    results, failed = {}, []
    print(f"{'workload':24}{'run ms':>10}{'peer':>10}{'ratio':>7}{'compile ms':>12}{'peer':>8}{'ratio':>7}{'first':>9}")
    for name in (n for n in SUITES[args.suite] if re.search(args.match, n)):
        child = subprocess.run(
            ["timeout", str(WORKLOAD_SECONDS), sys.executable, *sys.argv, "--one", name], capture_output=True, text=True
        )
        if child.returncode:
            failed.append(name)
            print(f"{name:24}FAILED ({child.returncode}): {child.stderr.strip()[-200:]}")
            continue
        r = results[name] = json.loads(child.stdout.splitlines()[-1])
        print(
            f"{name:24}{r['run'][0] * 1e3:10.3f}{r['run'][1] * 1e3:10.3f}{r['run_ratio']:7.2f}"
            f"{r['compile'][0] * 1e3:12.1f}{r['compile'][1] * 1e3:8.1f}{r['compile_ratio']:7.1f}"
            f"{r['first'] * 1e3:9.1f}",
            flush=True,
        )
    if args.json:
        pathlib.Path(args.json).write_text(json.dumps(results, indent=1))
    if not results:
        sys.exit("no workload ran")
    run, compile_ = (
        statistics.geometric_mean(r[key] for r in results.values()) for key in ("run_ratio", "compile_ratio")
    )
    worst = min(results, key=lambda n: results[n]["run_ratio"])
    print(
        f"run {run:.2f}x (median {statistics.median(r['run_ratio'] for r in results.values()):.2f}x), "
        f"compile {compile_:.1f}x, worst {worst} "
        f"{results[worst]['run_ratio']:.2f}x, {len(failed)} failed"
    )
    sys.exit(
        bool(failed) or run < args.min_run or compile_ < args.min_compile or results[worst]["run_ratio"] < args.min_each
    )


if __name__ == "__main__":
    main()
