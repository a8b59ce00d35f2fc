"""What JAX's `make_pjrt_c_api_client` does not cover: libtpu's client, and topologies."""

from pathlib import Path
from typing import Any

from tenon._jax_private.backends import load


def make_tpu_client(library: Path) -> Any:
    """Opens the plugin just as JAX opens libtpu, with its options, its profiler and its transfers between hosts."""
    from jax._src import xla_bridge

    return xla_bridge.make_tpu_client(str(library), xla_bridge._options_from_jax_configs("tpu"))


def make_topology(platform: str, library: Path, name: str, options: dict[str, Any]) -> Any:
    from jaxlib import xla_client

    table = load(platform, library)
    if not xla_client.pjrt_plugin_initialized(platform):
        xla_client.initialize_pjrt_plugin(platform)
    return xla_client.make_c_api_device_topology(table, name, **options)
