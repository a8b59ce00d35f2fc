"""Compiling without a device, and colocated CPU devices. `tests/gpu/test_hosts.py` has the same for GPUs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import colocated_python, serialize_executable, topologies

import tenon.jax


def compile_ahead(topology):
    sharding = jax.sharding.NamedSharding(jax.sharding.Mesh(topology.devices[:1], "x"), jax.P())
    argument = jax.ShapeDtypeStruct((4,), jnp.float32, sharding=sharding)
    return jax.jit(lambda x: jnp.cos(x) + 1, donate_argnums=0).lower(argument).compile()


def test_a_program_compiled_for_a_topology_loads_and_runs():
    topology = topologies.get_topology_desc("cpu:3", "tenon_cpu")
    assert [device.device_kind for device in topology.devices] == ["cpu"] * 3
    compiled = compile_ahead(topology)
    assert compiled.memory_analysis().alias_size_in_bytes == 16
    parts = serialize_executable.serialize(compiled)
    loaded = serialize_executable.deserialize_and_load(*parts, execution_devices=jax.devices()[:1])
    np.testing.assert_array_equal(loaded(np.zeros(4, np.float32)), [2, 2, 2, 2])


@pytest.mark.skipif(not hasattr(topologies.TopologyDescription, "serialize"), reason="this JAX serializes no topology")
def test_a_topology_can_be_stored():
    stored = topologies.get_topology_desc("cpu:2", "tenon_cpu").serialize()
    restored = topologies.TopologyDescription.deserialize(stored)
    assert len(restored.devices) == 2
    assert compile_ahead(restored).memory_analysis().output_size_in_bytes == 16


def test_an_unknown_target_is_named():
    with pytest.raises(RuntimeError, match="abacus"):
        topologies.get_topology_desc("abacus", "tenon_cpu")


def test_each_cpu_device_is_its_own_partner(python):
    assert tenon.jax.all_devices() == colocated_python.colocated_cpu_devices(jax.devices()) == jax.devices()
    script = "import jax; from jax.experimental.colocated_python import colocated_cpu_devices as partners\n"
    script += "print(partners(jax.devices()[:0:-1]))"
    process = python("-c", script, JAX_PLATFORMS="tenon_cpu", TENON_CPU_DEVICES="3")
    assert process.stdout == "[CpuDevice(id=2), CpuDevice(id=1)]\n"
