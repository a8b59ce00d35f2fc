"""Builds tests/c/handlers.cpp against the headers of the installed JAX."""

import ctypes
import os
import subprocess
from pathlib import Path

import jax

COMPILER = os.environ.get("CXX", "c++")


def build(folder):
    source, library = Path(__file__).parents[1] / "c" / "handlers.cpp", folder / "libhandlers.so"
    options = ["-std=c++17", "-shared", "-fPIC", "-isystem", jax.ffi.include_dir()]
    subprocess.run([COMPILER, *options, source, "-o", library, "-ldl"], check=True)
    return ctypes.CDLL(str(library))
