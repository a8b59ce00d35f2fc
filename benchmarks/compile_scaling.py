"""How the time and memory of compiling grow with a program's size. Fails if ten times the operations cost over twelve.

Each program is StableHLO text, compiled by the `tenon` command in a process of its own. Time is that of the processor,
the least of five runs. Both figures include the process's own start, which only flatters the smaller step.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tenon

SIZES, LIMIT = (1000, 10_000, 100_000), 12
MATRIX, ROW, SCALAR = "tensor<64x64xf32>", "tensor<1x64xf32>", "tensor<f32>"


class Program:
    def __init__(self) -> None:
        self.parameters: list[str] = []
        self.lines: list[str] = []

    def parameter(self) -> str:
        self.parameters.append(f"%p{len(self.parameters)}")
        return self.parameters[-1]

    def add(self, operation: str) -> str:
        self.lines.append(f"%v{len(self.lines)} = stablehlo.{operation}")
        return f"%v{len(self.lines) - 1}"

    def map(self, name: str, *operands: str, ty: str = MATRIX) -> str:
        return self.add(f"{name} {', '.join(operands)} : {ty}")

    def number(self, ty: str = MATRIX) -> str:
        """Each is different, so that no two kernels are the same."""
        return self.add(f"constant dense<{1 + len(self.lines) / 2**20:.7f}> : {ty}")

    def text(self, results: list[str]) -> str:
        parameters, types = ", ".join(f"{it}: {MATRIX}" for it in self.parameters), ", ".join([MATRIX] * len(results))
        body = "\n".join([*self.lines, f"return {', '.join(results)} : {types}"])
        return f"func.func @main({parameters}) -> ({types}) {{\n{body}\n}}"


def chain(program: Program, x: str) -> tuple[str, list[str]]:
    return program.map("add", program.map("multiply", program.map("tanh", x), program.number()), "%p0"), []


def layers(program: Program, x: str) -> tuple[str, list[str]]:
    """The activations stay alive to the end, as they do for a gradient."""
    pair = f"({MATRIX}, {MATRIX}) -> {MATRIX}"
    y = program.map("exponential", program.map("dot", x, program.parameter(), ty=pair))
    sums = program.add(
        f"reduce({y} init: {program.number(SCALAR)}) applies stablehlo.add across dimensions = [1]"
        f" : ({MATRIX}, {SCALAR}) -> tensor<64xf32>"
    )
    spread = program.add(f"broadcast_in_dim {sums}, dims = [0] : (tensor<64xf32>) -> {MATRIX}")
    return program.map("divide", y, spread), [y]


def optimizer(program: Program, x: str) -> tuple[str, list[str]]:
    step = program.map("multiply", program.map("multiply", program.parameter(), x), program.number())
    return x, [program.map("subtract", program.parameter(), step)]


def updates(program: Program, x: str) -> tuple[str, list[str]]:
    row = len(program.lines) % 63
    old = program.add(f"slice {x} [{row}:{row + 1}, 0:64] : ({MATRIX}) -> {ROW}")
    new = program.map("multiply", old, program.number(ROW), ty=ROW)
    starts = [program.add(f"constant dense<{start}> : tensor<i32>") for start in (row + 1, 0)]
    types = f"({MATRIX}, {ROW}, tensor<i32>, tensor<i32>) -> {MATRIX}"
    return program.map("dynamic_update_slice", x, new, *starts, ty=types), []


def loops(program: Program, x: str) -> tuple[str, list[str]]:
    name, zero, factor = f"%v{len(program.lines) + 2}", program.add("constant dense<0> : tensor<i32>"), program.number()
    program.lines.append(f"""{name}:2 = stablehlo.while(%x = {x}, %i = {zero}) : {MATRIX}, tensor<i32>
      cond {{
        %n = stablehlo.constant dense<3> : tensor<i32>
        %c = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %c : tensor<i1>
      }} do {{
        %one = stablehlo.constant dense<1> : tensor<i32>
        %j = stablehlo.add %i, %one : tensor<i32>
        %y = stablehlo.multiply %x, {factor} : {MATRIX}
        stablehlo.return %y, %j : {MATRIX}, tensor<i32>
      }}""")
    program.lines += [""] * 7
    return f"{name}#0", []


Step = Callable[[Program, str], tuple[str, list[str]]]
KINDS: list[Step] = [chain, layers, optimizer, updates, loops]


def write(step: Step, operations: int, path: Path) -> None:
    program, kept = Program(), []
    x = program.parameter()
    while len(program.lines) < operations:
        x, more = step(program, x)
        kept += more
    if step is layers:
        while kept:
            x = program.map("multiply", x, kept.pop())
    path.write_text(program.text([x, *kept]))


def cost(command: list[str | Path]) -> tuple[float, float]:
    """Seconds, and megabytes at the peak."""
    process = subprocess.Popen(command)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--command", type=Path, default=tenon.plugin_path().with_name("tenon"))
    parser.add_argument("--keep", type=Path, help="a folder for the programs")
    args = parser.parse_args()
    worst = 0.0
    print(f"{'program':12}" + "".join(f"{f'{size} operations':>24}" for size in SIZES) + "  growth of time, memory")
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.keep or Path(temporary)
        for step in KINDS:
            commands = []
            for size in SIZES:
                path = folder / f"{step.__name__}-{size}.mlir"
                # A process counts the memory of the one that started it, so that must stay small.
                with ProcessPoolExecutor(1) as helper:
                    helper.submit(write, step, size, path).result()
                command = [args.command, "compile", path, "--plugin", tenon.plugin_path(), "-o", folder / "executable"]
                commands.append(command)
            # In rounds, so that a busy spell on the machine falls on every size.
            rounds = [[cost(command) for command in commands] for _ in range(5)]
            costs = [min(tries) for tries in zip(*rounds, strict=True)]
            growth = [max(b[part] / a[part] for a, b in itertools.pairwise(costs)) for part in (0, 1)]
            worst = max(worst, *growth)
            columns = "".join(f"{seconds * 1e3:12.0f} ms{megabytes:6.0f} MB" for seconds, megabytes in costs)
            print(f"{step.__name__:12}{columns}  {growth[0]:5.1f}x {growth[1]:5.1f}x", flush=True)
    print(f"ten times the operations cost at most {worst:.1f}x")
    sys.exit(worst > LIMIT)


if __name__ == "__main__":
    main()
