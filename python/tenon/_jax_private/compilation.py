"""What JAX does around compiling, for the platforms that it knows by name."""

from functools import cache
from types import SimpleNamespace
from typing import Any

_cached: set[str] = set()
_estimated: set[str] = set()


@cache
def _hook_cache() -> None:
    from jax._src import compilation_cache

    decide = compilation_cache.is_cache_used

    def is_cache_used(backend: Any) -> bool:
        # The key of an entry still has the platform's own name and version.
        stand_in: Any = SimpleNamespace(platform="cpu")
        return decide(stand_in if backend.platform in _cached else backend)

    compilation_cache.is_cache_used = is_cache_used


def use_persistent_cache(platform: str) -> None:
    _hook_cache()
    _cached.add(platform)


@cache
def _hook_estimates() -> None:
    from jax._src.interpreters import pxla

    computation: Any = pxla.MeshComputation
    estimate = computation.cost_analysis

    def cost_analysis(self: Any) -> Any:
        if self.compile_args["backend"].platform in _estimated:
            return self.compile().cost_analysis()
        return estimate(self)

    computation.cost_analysis = cost_analysis


def estimate_lowered_programs(platform: str) -> None:
    """JAX has no estimate for a plugin's program that is only lowered, so it is compiled."""
    _hook_estimates()
    _estimated.add(platform)
