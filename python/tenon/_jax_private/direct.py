"""What JAX's `make_pjrt_c_api_client` does not cover: libtpu's client, and topologies."""

from pathlib import Path
from typing import Any

from tenon._jax_private.backends import load


def _initialize(platform: str, library: Path) -> Any:
    from jaxlib import xla_client

    table = load(platform, library)
    if not xla_client.pjrt_plugin_initialized(platform):
        xla_client.initialize_pjrt_plugin(platform)
    return table


def make_tpu_client(platform: str, library: Path) -> Any:
    """libtpu takes the options that JAX gives `tpu`, and learns of other hosts by itself."""
    from jax._src import distributed, xla_bridge
    from jaxlib import xla_client

    _initialize(platform, library)
    options = xla_bridge._options_from_jax_configs("tpu")
    return xla_client.make_c_api_client(platform, options, distributed.global_state.client)


def make_topology(platform: str, library: Path, name: str, options: dict[str, Any]) -> Any:
    from jaxlib import xla_client

    return xla_client.make_c_api_device_topology(_initialize(platform, library), name, **options)
