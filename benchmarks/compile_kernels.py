"""Compile every workload's kernels to machine code with the vendors' own compilers, and fail on a spill.

It needs no GPU. Each is compiled with the kernels that stand in for BLAS too.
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

import tenon
from tenon import embedding
from workloads import WORKLOADS, Workload, integers, normal

TARGETS = ["sm_80", "sm_90", "sm_100", "gfx90a", "gfx942", "gfx1100"]
SAMPLE = "softmax|cumsum|conv_3x3|sort_and_top_k|remainder|factorizations|embeddings", "sm_90|gfx942"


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


def usage(image: Path, cuobjdump: str) -> tuple[int, int, int]:
    """The kernels in an image, the most registers that any uses, and how much they spill in all."""
    if image.suffix == ".cubin":
        text = subprocess.run([cuobjdump, "-res-usage", image], capture_output=True, text=True, check=True).stdout
        # Spills go to the stack.
        registers, spills = ([int(it) for it in re.findall(rf"\b{name}:(\d+)", text)] for name in ("REG", "STACK"))
    else:
        # The metadata is MessagePack, in which a small number is one byte, perhaps after a marker.
        fields = (rb"\.vgpr_count(?:\xcc?([^\xcd])|\xcd(..))", rb"\.vgpr_spill_count(?:\xcc?([^\xcd])|\xcd(..))")
        contents = image.read_bytes()
        registers, spills = ([int.from_bytes(a + b) for a, b in re.findall(it, contents, re.DOTALL)] for it in fields)
    if not registers or len(registers) != len(spills):
        sys.exit(f"{image.name} describes no kernel")
    return len(registers), max(registers), sum(spills)


def build(program: Path, target: str, cuobjdump: str | None) -> tuple[int, ...]:
    """The usage of the program's kernels. With no `cuobjdump`, it is enough that they compile."""
    images = {}
    for blas in "on", "off":
        with tempfile.TemporaryDirectory() as folder:
            settings = {"TENON_DUMP": folder, "TENON_CACHE_DIR": str(program.parent / "cache"), "TENON_GPU_BLAS": blas}
            binary = str(tenon.plugin_path().with_name("tenon"))
            command = [binary, "compile", str(program), "--target", target, "-o", "out"]
            subprocess.run(command, cwd=folder, env=os.environ | settings, check=True, stdout=subprocess.DEVNULL)
            for image in Path(folder).glob("kernels-*"):
                if image.read_bytes().startswith(b"\x7fELF"):
                    images[image.name] = usage(image, cuobjdump) if cuobjdump else None
    if not images:
        sys.exit(f"{program.stem} gave no machine code for {target}")
    if not cuobjdump:
        return ()
    kernels, registers, spills = zip(*images.values(), strict=True)
    return max(kernels), max(registers), sum(spills)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuobjdump", default="cuobjdump")
    parser.add_argument("--match", default="", help="a regular expression for the workloads' names")
    parser.add_argument("--targets", default="", help="a regular expression for the targets")
    parser.add_argument("--sample", action="store_true", help="a few workloads, on one target of each vendor")
    parser.add_argument("--only-compile", metavar="TARGET", help="for this target alone, and whatever it spills")
    args = parser.parse_args()
    names, targets = SAMPLE if args.sample else ("", "")
    chosen = [it for it in TARGETS if re.search(args.targets, it) and re.search(targets, it)]
    chosen, cuobjdump = ([args.only_compile], None) if args.only_compile else (chosen, args.cuobjdump)
    workloads = WORKLOADS | {"remainder": remainder, "factorizations": factorizations, "embeddings": embeddings}
    jax.config.update("jax_platforms", "tenon_cpu")

    print(f"{'kernels/registers/spills':24}", *(f"{target:>11}" for target in chosen))
    spilled = False
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        for name in (it for it in workloads if re.search(args.match, it) and re.search(names, it)):
            function, arguments = workloads[name]()
            program = Path(folder, f"{name}.mlir")
            program.write_text(jax.jit(function).lower(*arguments).as_text())
            rows = [job.result() for job in [pool.submit(build, program, it, cuobjdump) for it in chosen]]
            print(f"{name:24}", *(f"{'/'.join(map(str, row)) or 'compiles':>11}" for row in rows), flush=True)
            spilled |= any(row[2] for row in rows if row)
    sys.exit("a kernel spills" if spilled else 0)


if __name__ == "__main__":
    main()
