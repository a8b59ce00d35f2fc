"""Compile every workload's kernels to machine code with the vendors' own compilers, and fail on a spill.

It needs no GPU. Each is compiled with the kernels that stand in for BLAS too. The large programs also fail unless their
loops hold matrix instructions.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import large_programs
import tenon
from machine_code import Usage, usage
from tenon import embedding
from workloads import WORKLOADS, Workload, integers, normal

TARGETS = ["sm_80", "sm_90", "sm_100", "gfx90a", "gfx942", "gfx1100"]
SAMPLE = (
    "softmax|cumsum|conv_bias_relu|attention_32k|sort_and_top_k|remainder|factorizations|embeddings",
    "sm_90|gfx942",
)


def remainder() -> Workload:
    """The templates and the vendors' functions that no workload uses."""

    def run(a: jax.Array, i: jax.Array) -> tuple[jax.Array, ...]:
        factor = jnp.linalg.cholesky(a)
        solution = jax.scipy.linalg.solve_triangular(factor, a, lower=True)
        scatters = a.astype(jnp.float16).at[i].add(1), i.at[i].max(i), i.at[i].set(i)
        return solution, jnp.fft.rfft(a), a.T, *scatters

    return run, (normal(70, 70), integers(70, 500))


def factorizations() -> Workload:
    """Each template of the linear algebra."""

    def run(a: jax.Array) -> list[Any]:
        linalg = jax.lax.linalg
        routines: list[Any] = [linalg.lu, linalg.hessenberg, linalg.tridiagonal, linalg.eigh, linalg.svd, linalg.eig]
        solution = linalg.tridiagonal_solve(a[0], a[1], a[2], a)
        others = linalg.qr(a, pivoting=True), linalg.ormqr(a, a[0], a), linalg.schur(a * 1j), solution
        return [*(routine(a) for routine in routines), *others]

    return run, (normal(70, 70),)


def embeddings() -> Workload:
    """Every kernel of the embedding libraries, on the usual rows and on the most demanding."""

    def run(usual: jax.Array, wide: jax.Array, indices: jax.Array, offsets: jax.Array) -> list[Any]:
        bags = embedding.Bags(indices, offsets, indices.astype(jnp.float32), feature_tables=[0, 1], pooling="mean")
        results: list[Any] = [
            embedding.lookup([embedding.quantize(usual, bits) for bits in (4, 8)], bags, dtype="float16")
        ]
        adam = embedding.Adam(max_norm=1, stochastic_rounding=True)
        mixed = [usual.astype(jnp.bfloat16), wide.astype(jnp.float16)]
        for optimizer, tables in (embedding.RowwiseAdagrad(), [usual, -usual]), (adam, mixed):
            pooled, _ = embedding.lookup(tables, bags)
            results += embedding.update(optimizer, tables, optimizer.init(tables), bags, pooled)
        return [
            *results,
            embedding.weights_gradient(mixed, bags, pooled),
            embedding.indices.check_bounds(indices, offsets, [5], bounds="repair"),
            embedding.indices.sort_pairs(indices, indices),
            embedding.indices.transpose_embedding_input(indices, offsets, offsets[:3]),
            embedding.indices.generate_vbe_metadata(offsets[:2], offsets[None, :2], offsets[:2], offsets[:2], bags=9),
        ]

    return run, (normal(50, 128), normal(50, 1024), integers(50, 5000), integers(5000, 5001))


def build(program: Path, target: str, tools: Path | None) -> Usage | None:
    """The usage of the program's kernels. With no `tools`, it is enough that they compile."""
    images = {}
    for blas in "on", "off":
        with tempfile.TemporaryDirectory() as folder:
            settings = {"TENON_DUMP": folder, "TENON_CACHE_DIR": str(program.parent / "cache"), "TENON_GPU_BLAS": blas}
            binary = str(tenon.plugin_path().with_name("tenon"))
            command = [binary, "compile", str(program), "--target", target, "-o", "out"]
            subprocess.run(command, cwd=folder, env=os.environ | settings, check=True, stdout=subprocess.DEVNULL)
            for image in Path(folder).glob("kernels-*"):
                if image.read_bytes().startswith(b"\x7fELF") and image.name not in images:
                    images[image.name] = usage(image, target, tools) if tools else None
    if not images:
        sys.exit(f"{program.stem} gave no machine code for {target}")
    return Usage(*map(max, zip(*filter(None, images.values()), strict=True))) if tools else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=Path, default="/usr/local/cuda/bin", help="has cuobjdump and nvdisasm")
    parser.add_argument("--match", default="", help="a regular expression for the workloads' names")
    parser.add_argument("--targets", default="", help="a regular expression for the targets")
    parser.add_argument("--sample", action="store_true", help="a few workloads, on one target of each vendor")
    parser.add_argument("--only-compile", metavar="TARGET", help="for this target alone, and whatever it spills")
    args = parser.parse_args()
    names, targets = SAMPLE if args.sample else ("", "")
    chosen = [it for it in TARGETS if re.search(args.targets, it) and re.search(targets, it)]
    chosen, tools = ([args.only_compile], None) if args.only_compile else (chosen, args.tools)
    workloads = WORKLOADS | {"remainder": remainder, "factorizations": factorizations, "embeddings": embeddings}
    workloads |= {name: plan[0] for name, plan in large_programs.PLANS.items()}
    # This platform keeps `ragged_dot` whole, as the GPUs do.
    jax.config.update("jax_platforms", "tenon_cpu")

    print(f"{'kernels/registers/spills/matrix':32}", *(f"{target:>14}" for target in chosen))
    faults = []
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        for name in (it for it in workloads if re.search(args.match, it) and re.search(names, it)):
            function, arguments = workloads[name]()
            program = Path(folder, f"{name}.mlir")
            program.write_text(jax.jit(function).lower(*arguments).as_text())
            rows = [job.result() for job in [pool.submit(build, program, it, tools) for it in chosen]]
            print(f"{name:32}", *(f"{'/'.join(map(str, it)) if it else 'compiles':>14}" for it in rows), flush=True)
            faults += [f"{name} spills"] * any(row.spills for row in rows if row)
            if name in large_programs.PLANS and not all(row.matrix_instructions for row in rows if row):
                faults.append(f"{name} has no loop of matrix instructions")
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main()
