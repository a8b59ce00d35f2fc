"""What JAX allows only to clients whose platform it knows by name."""

from typing import Any

from tenon._jax_private.patching import patch


class Renamed:
    """A client in all but the name of its platform."""

    def __init__(self, client: Any, platform: str):
        self._client, self.platform = client, platform

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)


def use_persistent_cache(platform: str) -> None:
    from jax._src import compilation_cache

    def decide(is_cache_used: Any, backend: Any) -> Any:
        # The key of an entry still has the platform's own name and version.
        return is_cache_used(Renamed(backend, "cpu")) if backend.platform == platform else NotImplemented

    patch(compilation_cache, "is_cache_used", "the persistent compilation cache", decide)


def answer_to_gpu(platform: str) -> None:
    from jax._src import xla_bridge

    xla_bridge._alias_to_platforms["gpu"].append(platform)
