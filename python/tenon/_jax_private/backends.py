"""Platforms, clients and devices."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

# Below JAX's own CPU backend, whose priority is 0.
_PRIORITY = -100

_profiled: set[Path] = set()


def is_registered(platform: str) -> bool:
    from jax._src import xla_bridge

    return platform in xla_bridge._backend_factories


def register_platform(platform: str, start: Callable[[], Any], describe: Callable[..., Any] | None = None) -> None:
    """Has JAX call `start` for the platform's client, and `describe` for a topology.

    JAX's `register_plugin` would load the library at once, warn that it is experimental, and fail every program if
    the platform does not start.
    """
    from jax._src import xla_bridge

    if not is_registered(platform):
        xla_bridge.register_backend_factory(
            platform, start, priority=_PRIORITY, fail_quietly=True, make_topology=describe
        )


@cache
def _load(platform: str, library: Path) -> Any:
    """The plugin's function table, or None if something else has given JAX a plugin of this name."""
    from jaxlib import xla_client

    if xla_client.pjrt_plugin_loaded(platform):
        return None
    return xla_client.load_pjrt_plugin_dynamically(platform, str(library))


def _initialize(platform: str, library: Path) -> Any:
    from jaxlib import xla_client

    table = _load(platform, library)
    if not xla_client.pjrt_plugin_initialized(platform):
        xla_client.initialize_pjrt_plugin(platform)
    return table


def make_client(platform: str, library: Path, options: dict[str, Any] | None = None) -> Any:
    from jax._src import xla_bridge

    _load(platform, library)
    return xla_bridge.make_pjrt_c_api_client(platform, options)


def make_tpu_client(platform: str, library: Path) -> Any:
    """libtpu takes the options that JAX gives `tpu`, and learns of other hosts by itself."""
    from jax._src import distributed, xla_bridge
    from jaxlib import xla_client

    _initialize(platform, library)
    options = xla_bridge._options_from_jax_configs("tpu")
    return xla_client.make_c_api_client(platform, options, distributed.global_state.client)


def attach_profiler(platform: str, library: Path) -> None:
    from jax._src.lib import _profiler

    # One library may serve under several names.
    if library not in _profiled and (table := _load(platform, library)):
        _profiled.add(library)
        _profiler.register_plugin_profiler(table)


def make_topology(platform: str, library: Path, name: str, options: dict[str, Any]) -> Any:
    from jaxlib import xla_client

    return xla_client.make_c_api_device_topology(_initialize(platform, library), name, **options)


def running_client(platform: str) -> Any:
    """The platform's client, if it has started. This may be called while JAX is starting the platforms."""
    from jax._src import xla_bridge

    return xla_bridge._backends.get(platform)


def publish_client(client: Any) -> None:
    """Files a client that was started by another name under its own too, which is how JAX looks it up."""
    from jax._src import xla_bridge

    xla_bridge._backends.setdefault(client.platform, client)


def answer_to_gpu(platform: str) -> None:
    from jax._src import xla_bridge

    if platform not in (platforms := xla_bridge._alias_to_platforms["gpu"]):
        platforms.append(platform)


def extend_all_devices(partners: Callable[[Any], list[Any]]) -> None:
    """Adds `partners(client)` to the list in which JAX looks for colocated CPU devices.

    A plugin cannot add them itself: JAX would show them in `jax.devices()` too.
    """
    from jaxlib import xla_client

    client_class: Any = xla_client.Client
    own_devices = client_class._get_all_devices
    client_class._get_all_devices = lambda client: [*own_devices(client), *partners(client)]


def answer_to_cpu(client: Callable[[], Any]) -> None:
    """Has the name `cpu` mean `client()` while JAX's own CPU backend is not running."""
    from jax._src import xla_bridge

    class Backends(dict[str, Any]):
        def get(self, platform: str, default: Any = None) -> Any:
            return client() if platform == "cpu" and platform not in self else super().get(platform, default)

    # JAX may be in the middle of looking for that very name, and reads this variable next.
    xla_bridge._backends = Backends(xla_bridge._backends)
