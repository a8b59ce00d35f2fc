"""Write a release's serialized executables into a folder. It needs the real NVRTC and hipRTC, and no GPU."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import topologies

from tenon import embedding

TARGETS = {"cpu": "cpu", "cuda": "sm_90", "rocm": "gfx942"}


def model(x):
    """Makes [64, 8, 24, 96] of [3, 1, 4, 2], by way of a sort, a loop, a factorization and an embedding."""
    table = lax.fori_loop(0, 3, lambda _, rows: 2 * rows, jnp.outer(jnp.sort(x), jnp.ones(4)))
    bags = embedding.Bags(np.int32([3, 0, 2, 3, 1, 1, 2, 2, 3]), np.int32([0, 2, 2, 4, 9]))
    pooled = embedding.lookup([table], bags)[0][:, 0]  # 40, 0, 56, 112
    return pooled + jnp.linalg.solve(jnp.diag(x), x * jnp.array([24.0, 8, -32, -16]))


def main(folder):
    # Source locations would name the files of this machine.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    for name, target in TARGETS.items():
        mesh = jax.sharding.Mesh(topologies.get_topology_desc(target, f"tenon_{name}").devices, "x")
        argument = jax.ShapeDtypeStruct((4,), "float32", sharding=jax.NamedSharding(mesh, jax.P()))
        stored = jax.jit(model, donate_argnums=0).lower(argument).compile().runtime_executable().serialize()
        # JAX puts a header of its own in front.
        (folder / f"{name}.tenon").write_bytes(stored[stored.index(b"TENONEXE") :])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
