"""`cargo xtask test jax` runs these on the CPU, and `cargo xtask test gpu` on both GPU plugins."""

import jax
import pytest

import tenon.jax
from cases import PLATFORM

jax.config.update("jax_platforms", f"{PLATFORM},cpu")


@pytest.fixture(scope="session", autouse=True)
def on_tenon():
    assert tenon.jax.is_tenon() and jax.devices() == jax.devices(PLATFORM)


def pytest_configure(config):
    config.addinivalue_line("markers", "cpu_only: tests the Python package or the CPU's kernels, so a GPU adds nothing")
    if PLATFORM != "tenon_cpu" and not config.option.markexpr:
        config.option.markexpr = "not cpu_only"
