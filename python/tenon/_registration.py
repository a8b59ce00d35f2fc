"""Offers each plugin to JAX as a platform.

A plugin is loaded only once the user names its platform, so installing Tenon changes no default and prints nothing.
"""

import contextlib
import importlib.util
import os
import re
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import jax

import tenon
from tenon._extensions import Extensions
from tenon._jax_private import backends, callbacks, compilation, dlpack, foreign, linear_algebra, lowering

_CPU = "tenon_cpu"
_GPUS = ("tenon_cuda", "tenon_rocm")
_ANY_GPU = "tenon_gpu"
_TPU = "tenon_tpu"
_OWN = (_CPU, *_GPUS, _TPU)
# The built-in platform whose programs each of ours takes.
_BUILT_IN = {_CPU: "cpu", "tenon_cuda": "cuda", "tenon_rocm": "rocm"}

# The library and client options of each plugin that a program has registered.
_added: dict[str, tuple[Path, dict[str, Any]]] = {}
# The libraries of the platforms that have started here and have accelerators. Holding a client would keep it open.
_accelerators: dict[str, Path] = {}


def _library(platform: str) -> Path:
    return _added[platform][0] if platform in _added else tenon.plugin_path(platform)


def _options(platform: str) -> dict[str, Any]:
    if platform in _added:
        return _added[platform][1]
    # JAX's own ways to choose devices hold, unless Tenon's variable is set.
    if platform == _CPU and not os.environ.get("TENON_CPU_DEVICES") and (count := _asked_cpu_devices()):
        return {"cpu_devices": count}
    if platform in _GPUS and not os.environ.get("TENON_GPU_DEVICES"):
        visible = jax.config.values.get(f"jax_{_BUILT_IN[platform]}_visible_devices", "all")
        return {} if visible == "all" else {"gpu_devices": visible}
    return {}


def _asked_cpu_devices() -> int | None:
    if (count := int(jax.config.values.get("jax_num_cpu_devices", -1))) > 0:
        return count
    flags = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    return int(flags[-1]) if flags else None


def _is_named(platform: str) -> bool:
    return platform in (getattr(jax.config, "jax_platforms", None) or "").split(",")


def _require_named(platform: str) -> None:
    # With no platform list, JAX tries every platform that it knows, and quietly notes those that refuse.
    if not _is_named(platform):
        raise RuntimeError(f"{platform} starts only when it is named, as in JAX_PLATFORMS={platform}")


def _warn(loss: str, error: Exception) -> None:
    message = f"{loss}: JAX {jax.__version__} has moved what that relies on ({error!r})"
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _grant(platform: str, feature: str, enable: Callable[[str], None]) -> None:
    try:
        enable(platform)
    except Exception as error:
        _warn(f"{platform} runs without {feature}", error)


@cache
def _grant_lowering(platform: str) -> None:
    """JAX decides these by the platform's name when it lowers a program, with or without a device."""
    if built_in := _BUILT_IN.get(platform):
        for feature, enable in [
            ("lowering rules", lowering.take_rules),
            ("linear algebra", linear_algebra.adapt_rules),
            ("branches of platform_dependent", lowering.take_branches),
            ("exports", lowering.take_exports),
        ]:
            _grant(platform, f"the {feature} of {built_in}", partial(enable, built_in=built_in))
    _grant(platform, "buffer donation", lowering.allow_donation)
    _grant(platform, "moving arrays between memory kinds inside jit", lowering.lower_memory_transfers)
    _grant(platform, "the persistent compilation cache", compilation.use_persistent_cache)
    # libtpu's devices say that they are of the platform `tpu`, which has the rest.
    if platform != "tpu":
        _grant(platform, "host callbacks", callbacks.allow)
        _grant(platform, "the costs of lowered programs", compilation.estimate_lowered_programs)
    if platform == _CPU:
        _grant(platform, "DLPack", dlpack.allow_export)
        _grant(platform, "copies through DLPack", dlpack.allow_copying_import)


def _open_plugin(platform: str, library: Path, options: dict[str, Any]) -> Any:
    client = backends.make_client(platform, library, options)
    _grant(client.platform, "FFI targets", partial(foreign.forward, library=library))
    if Extensions(library).has_profiler():
        _grant(platform, "the profiler", partial(backends.attach_profiler, library=library))
    return client


def _grant_partners(client: Any, platform: str) -> None:
    if not _accelerators:
        backends.extend_all_devices(partners)
    _accelerators[client.platform] = _library(platform)


def _needs_partners(client: Any) -> bool:
    devices = client.local_devices()
    return all(device.device_kind != "cpu" and hasattr(device, "colocation_id") for device in devices)


def partners(client: Any) -> list[Any]:
    """A CPU device for each of a client's accelerators, in their order; none for another project's client."""
    if client.platform not in _accelerators:
        return []
    return list(_companion(client.platform, client.local_device_count()).local_devices())


@cache
def _companion(platform: str, count: int) -> Any:
    beside = _accelerators[platform].with_name(f"libpjrt_{_CPU}.so")
    library = tenon.plugins().get(_CPU) or (beside if beside.is_file() else tenon.plugin_path(_CPU))
    _grant_lowering(_CPU)
    # It opens when first needed, so it cannot wait for the other processes of a job.
    return _open_plugin(_CPU, library, {"cpu_devices": count, "node_id": 0, "num_nodes": 1})


def _host_client() -> Any:
    """Where callbacks get their arguments, and what `jax.devices("cpu")` gives, if XLA's CPU backend is not named."""
    if client := backends.running_client(_CPU):
        return client
    if partnered := next(iter(_accelerators), None):
        return _companion(partnered, backends.running_client(partnered).local_device_count())
    raise RuntimeError("there is no CPU device: add tenon_cpu or cpu to JAX_PLATFORMS")


def _point_to_libtpu() -> None:
    """Only Python knows its own search path. The package is not imported."""
    package = None if os.environ.get("TPU_LIBRARY_PATH") else importlib.util.find_spec("libtpu")
    if package and package.origin and (library := Path(package.origin).with_name("libtpu.so")).is_file():
        os.environ["TPU_LIBRARY_PATH"] = str(library)


def _make_client(platform: str) -> Any:
    if platform != _TPU:
        return _open_plugin(platform, _library(platform), _options(platform))
    _point_to_libtpu()
    client = backends.make_tpu_client(platform, _library(platform))
    _grant(platform, "the profiler", partial(backends.attach_profiler, library=_library(platform)))
    return client


def _open(platform: str) -> Any:
    client = backends.running_client(platform) or _make_client(platform)
    _grant_lowering(client.platform)
    if _needs_partners(client):
        _grant(platform, "colocated CPU devices", partial(_grant_partners, client))
    if client.platform != platform:
        backends.publish_client(client)
    _grant(platform, 'the name "cpu"', lambda _: backends.answer_to_cpu(_host_client))
    if platform in _GPUS:
        _grant(platform, 'the name "gpu"', backends.answer_to_gpu)
    return client


def _start(platform: str) -> Any:
    _require_named(platform)
    return _open(platform)


def _start_any_gpu() -> Any:
    _require_named(_ANY_GPU)
    reasons = []
    for platform in _GPUS:
        try:
            client = _open(platform)
        except (FileNotFoundError, RuntimeError) as error:
            # A wrong setting must be mended, not answered with another vendor.
            if str(error).startswith("INVALID_ARGUMENT"):
                raise
            reasons.append(f"{platform}: {error}")
        else:
            backends.publish_client(client)
            return client
    raise RuntimeError("no GPU platform has a device: " + "; ".join(reasons))


def _describe(platform: str, name: str = "", **options: Any) -> Any:
    if platform == _TPU:
        # Its devices say that they are of the platform `tpu`, for which JAX has every rule.
        _point_to_libtpu()
    else:
        _grant_lowering(platform)
        _grant(platform, "FFI targets", partial(foreign.forward, library=_library(platform)))
    return backends.make_topology(platform, _library(platform), name, options)


def _register(platform: str, start: Callable[[], Any], describe: Callable[..., Any] | None = None) -> None:
    try:
        backends.register_platform(platform, start, describe)
    except Exception as error:
        if _is_named(platform):
            _warn(f"{platform} cannot be registered", error)


def initialize() -> None:
    """Registers the platforms. Calling it again is harmless."""
    # If this fails, it will again when a platform starts, and say so then.
    with contextlib.suppress(Exception):
        foreign.record()
    # These are offered even if their library is missing, so that asking for one says where it was sought.
    for platform in dict.fromkeys([*_OWN, *tenon.plugins()]):
        _register(platform, partial(_start, platform), partial(_describe, platform))
    _register(_ANY_GPU, _start_any_gpu)


def add(platform: str, library: Path, options: dict[str, Any]) -> None:
    """Registers anyone's plugin."""
    if _added.get(platform) == (library, options):
        return
    if platform in {*_OWN, _ANY_GPU} or backends.is_registered(platform):
        raise ValueError(f"JAX already has a platform named {platform}")
    backends.register_platform(platform, partial(_start, platform), partial(_describe, platform))
    _added[platform] = (library, options)
