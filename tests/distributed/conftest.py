"""Run these with `cargo xtask test distributed`, which puts MPI, the stand-in drivers and the plugins in reach."""

import os

import jax

os.environ.setdefault("TENON_FALLBACK", "deny")
os.environ.setdefault("TENON_CACHE_DIR", "off")
# Every array is then an allocation of its own, whose bounds the stand-ins check.
os.environ.setdefault("TENON_GPU_POOL", "off")
jax.config.update("jax_platforms", "tenon_cpu,tenon_cuda,tenon_rocm")
jax.config.update("jax_num_cpu_devices", 4)
