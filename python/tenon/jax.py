"""What Tenon offers JAX programs beyond JAX's own interface. Unlike `tenon` itself, this imports JAX."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from tenon import _foreign, _registration
from tenon._jax_private import backends, patching

__all__ = ["all_devices", "is_tenon", "register"]

# XLA's GPU plugin may start before Tenon, and would take away the FFI targets that have been registered by then.
with patching.optional("FFI targets"):
    _foreign.start_recording()


def is_tenon(device: Any = None) -> bool:
    """Whether a device, or the default platform, is Tenon's. Its name does not tell: `tenon_cpu` calls itself `cpu`."""
    return backends.is_tenon((device or jax.devices()[0]).client)


def all_devices(platform: str | None = None) -> list[Any]:
    """The devices of a platform, or of the default one, followed by a CPU device for each accelerator.

    A CPU device has the `colocation_id` of its accelerator. It holds arrays and runs programs like any other, but
    `jax.devices` leaves it out. On `tenon_cpu` each device is its own partner, and is listed once.
    """
    devices = jax.devices(platform)
    return [*devices, *_registration.partners(devices[0].client)]


def register(name: str, path: str | os.PathLike[str], *, options: Mapping[str, Any] | None = None) -> None:
    """Offers anyone's PJRT plugin to JAX as the platform `name`, on the terms that Tenon's own have.

    Call it before JAX first uses a device. The library is loaded only once `JAX_PLATFORMS` or the `jax_platforms`
    setting names the platform, or a topology is asked of it. `options` go to its client. Repeating a call is harmless.

    Raises:
        ValueError: if the name is taken, or is not made of lower-case letters, digits and underscores.
        FileNotFoundError: if there is no such file.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise ValueError(f"a platform's name is made of lower-case letters, digits and underscores, unlike {name!r}")
    library = Path(path).absolute()
    if not library.is_file():
        raise FileNotFoundError(f"the library of {name} is not a file: {library}")
    _registration.add(name, library, dict(options or {}))
