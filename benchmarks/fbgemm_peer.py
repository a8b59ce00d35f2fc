"""FBGEMM's modules, set up to run their fastest kernels on every core. Import this before anything imports `torch`.

Two things hold the wheel back as it is installed. PyTorch 2.14 has two copies of `cpuinfo`: it fills in the one in
`libtorch.so`, while FBGEMM reads the one in `libc10.so`, finds no vector instructions, and runs its scalar reference
code. Loading `libc10.so` first leaves one copy. And inference uses one thread unless a variable allows more.

`FBGEMM_AS_INSTALLED=1` leaves both as they are.
"""

import ctypes
import importlib.util
import os
from pathlib import Path

THREADS = len(os.sched_getaffinity(0))
AS_INSTALLED = os.environ.get("FBGEMM_AS_INSTALLED") == "1"


def _library(package: str, name: str) -> str:
    found = importlib.util.find_spec(package)
    if not found or not found.origin:
        raise ModuleNotFoundError(f"{package} is missing; `cargo xtask test fbgemm` installs it")
    return str(Path(found.origin).parent / name)


if not AS_INSTALLED:
    ctypes.CDLL(_library("torch", "lib/libc10.so"), ctypes.RTLD_GLOBAL)
    os.environ.update(FBGEMM_TBE_MAX_NUM_THREADS=str(THREADS), FBGEMM_TBE_MIN_TABLES_PER_THREAD="1")

import torch  # noqa: E402
from fbgemm_gpu import split_table_batched_embeddings_ops_inference as inference  # noqa: E402
from fbgemm_gpu import split_table_batched_embeddings_ops_training as training  # noqa: E402
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType  # noqa: E402
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation, PoolingMode  # noqa: E402

__all__ = ["EmbOptimType", "EmbeddingLocation", "PoolingMode", "SparseType", "inference", "torch", "training"]

torch.set_num_threads(THREADS)


def kernels() -> str:
    """Which kernels FBGEMM takes on an x86 processor, by its own account."""
    library = ctypes.CDLL(_library("fbgemm_gpu", "fbgemm.so"))
    library.cpuinfo_initialize()
    questions = {"AVX-512": "_ZN6fbgemm22fbgemmHasAvx512SupportEv", "AVX2": "_ZN6fbgemm20fbgemmHasAvx2SupportEv"}
    return next((name for name, symbol in questions.items() if library[symbol]() & 0xFF), "reference")
