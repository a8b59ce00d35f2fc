"""Times the factorizations beside XLA's CPU backend, which calls LAPACK, in one process.

Run it with `JAX_PLATFORMS=tenon_cpu,cpu`. A ratio below 1 means that Tenon is faster.
"""

import argparse
import re
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np

ROUTINES: dict[str, Callable[[Any], Any]] = {
    "lu": jax.lax.linalg.lu,
    "solve": lambda a: jnp.linalg.solve(a, a[..., :1]),
    "qr": jnp.linalg.qr,
    "pivoted_qr": lambda a: jax.lax.linalg.qr(a, pivoting=True),
    "eigh": jnp.linalg.eigh,
    "eigvalsh": jnp.linalg.eigvalsh,
    "svd": jnp.linalg.svd,
    "svdvals": jnp.linalg.svdvals,
    "eig": jnp.linalg.eig,
    "schur": jax.lax.linalg.schur,
    "hessenberg": jax.lax.linalg.hessenberg,
    "tridiagonal": jax.lax.linalg.tridiagonal,
}
SHAPES = [(4096, 3, 3), (512, 16, 16), (16, 64, 64), (256, 256), (1024, 1024)]


def seconds(function: Callable[[Any], Any], operand: Any, clock: Callable[[], float]) -> float:
    """The least time of the runs that fit in a fifth of a second, after one that compiles."""
    compiled = jax.jit(function).lower(operand).compile()
    times: list[float] = []
    while len(times) < 2 or sum(times) < 0.2:
        start = clock()
        jax.block_until_ready(compiled(operand))
        times.append(clock() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="a regular expression for the routines to time")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float64", "complex64", "complex128"])
    parser.add_argument("--processor-time", action="store_true", help="for a process that is held to one core")
    options = parser.parse_args()
    clock = time.process_time if options.processor_time else time.perf_counter
    jax.config.update("jax_enable_x64", options.dtype in ("float64", "complex128"))
    random = np.random.default_rng(0)
    print(f"{'':12}" + "".join(f"{'x'.join(map(str, shape)):>22}" for shape in SHAPES))
    for name, function in ROUTINES.items():
        if not re.search(options.match, name):
            continue
        print(f"{name:12}", end="")
        for shape in SHAPES:
            real, imaginary = random.standard_normal((2, *shape))
            operand = (real + 1j * imaginary if "complex" in options.dtype else real).astype(options.dtype)
            ours, theirs = (
                seconds(function, jax.device_put(operand, jax.devices(it)[0]), clock) for it in ("tenon_cpu", "cpu")
            )
            # LAPACK's threads go on spinning, which would slow the next run.
            time.sleep(0.15)
            print(f"{ours * 1e3:12.2f} ms {ours / theirs:6.2f}", end="", flush=True)
        print()


if __name__ == "__main__":
    main()
