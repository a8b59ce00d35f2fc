"""Check Tenon on a real GPU, time it beside XLA, and write a report.

It needs JAX with XLA's plugin for the GPU, and a release build of Tenon, which may have been made elsewhere.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# Both sides round the operands of products to TF32, and not in the same places.
TOLERANCE = "1e-2"


def steps(args):
    platform, tenon, python = f"tenon_{args.vendor}", args.plugins / "tenon", sys.executable
    yield "devices", [tenon, "devices", "--plugin", platform], {}
    yield "conformance", [tenon, "conform", "--plugin", platform], {}
    yield "layouts", [python, "tests/gpu/layouts.py", platform], {}
    yield "layouts without BLAS", [python, "tests/gpu/layouts.py", platform], {"TENON_GPU_BLAS": "off"}
    if importlib.util.find_spec("pytest"):
        pytest = [python, "-m", "pytest", "-q", *(["-n", "8"] if importlib.util.find_spec("xdist") else [])]
        tests = [f"tests/jax/test_{name}.py" for name in ("user_cases", "operations", "linear_algebra")]
        settings = {"TENON_TEST_PLATFORM": platform, "JAX_DEFAULT_MATMUL_PRECISION": "highest"}
        yield "operations", [*pytest, *tests], settings
        yield "embeddings", [*pytest, "tests/embedding"], {"TENON_TEST_PLATFORM": platform}
    else:
        for name in "operations", "embeddings":
            yield name, [python, "-c", "raise SystemExit('not run: pytest is not installed')"], {}
    options = ["--peer", args.peer or args.vendor, "--match", args.match, "--tolerance", TOLERANCE, "--min-run", "1"]
    yield "speed", [python, "benchmarks/compare_speed.py", platform, *options], {"TENON_CACHE_DIR": "off"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vendor", choices=["cuda", "rocm"], default="cuda")
    parser.add_argument("--plugins", type=lambda it: Path(it).resolve(), default=ROOT / "target/release")
    parser.add_argument("--report", type=Path, default=ROOT / "target/hardware-report.md")
    parser.add_argument("--peer", help="the JAX platform to time beside [default: XLA's for the vendor]")
    parser.add_argument("--match", default="", help="a regular expression for the workloads' names")
    parser.add_argument("--only", nargs="+", metavar="STEP", help="run just these steps")
    args = parser.parse_args()
    environment = os.environ | {
        "TENON_PLUGIN_PATH": str(args.plugins),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT / "python"), os.environ.get("PYTHONPATH")])),
        # The command finds the vendor's wheels through this.
        "VIRTUAL_ENV": sys.prefix,
        # Otherwise XLA takes three quarters of the memory.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }

    report, failed = [f"# tenon_{args.vendor}, {time.strftime('%Y-%m-%d')}\n"], []
    args.report.parent.mkdir(parents=True, exist_ok=True)
    for name, command, settings in (step for step in steps(args) if not args.only or step[0] in args.only):
        print(f"{name}...", flush=True)
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
        process = subprocess.run(command, cwd=ROOT, env=environment | settings, **options)
        failed += [name] * bool(process.returncode)
        report.append(f"## {name}: {'FAILED' if process.returncode else 'passed'}\n\n```\n{process.stdout}```\n")
        # Written as it goes, so that a run that is cut short leaves what it has.
        args.report.write_text("\n".join(report))
        if failed == ["devices"]:
            sys.exit(process.stdout)
    if len(report) == 1:
        sys.exit(f"the steps are: {', '.join(step[0] for step in steps(args))}")
    print(f"The report is in {args.report}")
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
