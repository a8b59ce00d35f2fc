"""Run these with `cargo xtask test distributed`, which puts MPI, the stand-in drivers and the plugins in reach."""

import os

import jax

os.environ.setdefault("TENON_FALLBACK", "deny")
os.environ.setdefault("TENON_CACHE_DIR", "off")
# Every array is then an allocation of its own, whose bounds the stand-ins check.
os.environ.setdefault("TENON_GPU_POOL", "off")
jax.config.update("jax_platforms", "tenon_cpu,tenon_cuda,tenon_rocm")
jax.config.update("jax_num_cpu_devices", 4)


def pytest_configure(config):
    config.addinivalue_line("markers", "thorough: runs only with TENON_TEST_EVERY=1")


def pytest_collection_modifyitems(config, items):
    if not os.environ.get("TENON_TEST_EVERY"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("thorough")])
        items[:] = [item for item in items if not item.get_closest_marker("thorough")]
