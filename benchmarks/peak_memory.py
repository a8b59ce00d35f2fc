"""The peak memory of each model workload on Tenon and on XLA. Fails if Tenon's is higher.

Each runs in a process of its own. "Process" is the whole peak of resident memory, with Python, JAX and compiling.
"Running" is the peak over the runs alone, less what was resident before the first.
"""

import gc
import json
import re
import subprocess
import sys
from pathlib import Path

import jax

from workloads import WORKLOADS

MODELS = "mlp_train_step transformer_prefill transformer_decode transformer_gradient convnet_gradient lstm_scan".split()
PLATFORMS, RUNS = ("tenon_cpu", "cpu"), 20


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(name: str, platform: str) -> list[float]:
    jax.config.update("jax_platforms", platform)
    function, arguments = WORKLOADS[name]()
    arguments = jax.block_until_ready(jax.device_put(arguments))
    run = jax.jit(function).lower(*arguments).compile()
    gc.collect()
    earlier_peak, before = megabytes("VmHWM"), megabytes("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
    for _ in range(RUNS):
        jax.block_until_ready(run(*arguments))
    peak = megabytes("VmHWM")
    return [max(earlier_peak, peak), peak - before]


def main() -> None:
    if len(sys.argv) == 3:
        print(json.dumps(measure(*sys.argv[1:])))
        return
    print(f"{'workload':24}{'process MB':>12}{'XLA':>8}{'running MB':>12}{'XLA':>8}")
    higher = []
    for name in MODELS:
        own, peer = (json.loads(subprocess.check_output([sys.executable, __file__, name, it])) for it in PLATFORMS)
        print(f"{name:24}{own[0]:12.0f}{peer[0]:8.0f}{own[1]:12.1f}{peer[1]:8.1f}", flush=True)
        if own[0] > peer[0]:
            higher.append(name)
    sys.exit(f"higher than XLA's: {', '.join(higher)}" if higher else None)


if __name__ == "__main__":
    main()
