"""The profiler, the estimates, and the text of a compiled program."""

import gzip
import json

import jax
import jax.numpy as jnp
import numpy as np

from peer import PLATFORM

X = np.ones((64, 64), np.float32)


@jax.jit
def model(x):
    with jax.named_scope("attention"):
        x = jax.nn.softmax(jax.jit(lambda x: x @ x.T)(x))
    with jax.named_scope("head"):
        return jax.lax.scan(lambda x, _: (x @ x, None), x, length=3)[0]


def test_a_profile_shows_kernels_under_the_programs_own_names(tmp_path):
    model(X).block_until_ready()
    with jax.profiler.trace(tmp_path), jax.profiler.TraceAnnotation("twice"):
        for _ in range(2):
            model(X).block_until_ready()
    model(X).block_until_ready()

    profile = jax.profiler.ProfileData.from_file(str(next(tmp_path.rglob("*.xplane.pb"))))
    lines = {
        line.name: list(line.events) for line in profile.find_plane_with_name(f"/device:CUSTOM:{PLATFORM}:0").lines
    }
    assert [event.name for event in lines["Programs"]] == ["jit_model"] * 2
    names = [event.name for event in lines["Kernels"]]
    assert names.count("jit(model)/attention/jit(<lambda>)/dot_general") == 2
    assert sum(name.startswith("jit(model)/head/") and name.endswith("dot_general") for name in names) == 6
    assert all(name.startswith(("jit(model)/attention/", "jit(model)/head/", "copy of")) for name in names), names

    host = (event for line in profile.find_plane_with_name("/host:CPU").lines for event in line.events)
    twice = next(event for event in host if event.name == "twice")
    times = [time for event in lines["Kernels"] for time in (event.start_ns, event.end_ns)]
    assert times == sorted(times)
    # The two clocks are read apart, so this says only that they have one origin.
    assert twice.start_ns - 1e8 < times[0] < times[-1] < twice.end_ns + 1e8

    trace = json.loads(gzip.decompress(next(tmp_path.rglob("*.trace.json.gz")).read_bytes()))
    event = next(
        it for it in trace["traceEvents"] if it.get("name") == "jit(model)/attention/jit(<lambda>)/dot_general"
    )
    assert __file__ in event["args"]["source"]


def test_costs_are_counted_as_xla_counts_them():
    lowered = jax.jit(lambda x, w: jnp.tanh(x @ w + 1).sum(1)).lower(X[:8], X)
    costs = lowered.compile().cost_analysis()
    assert (costs["flops"], costs["transcendentals"]) == (2 * 8 * 64 * 64 + 8 * 64 + 8 * 63, 8 * 64)
    assert 4 * (8 * 64 + 64 * 64 + 8) <= costs["bytes accessed"] <= 4 * (3 * 8 * 64 + 64 * 64 + 8)
    assert lowered.cost_analysis() == costs


def test_the_text_and_the_memory_of_a_compiled_program():
    compiled = jax.jit(lambda x, y: (x @ y) @ y + x, donate_argnums=0).lower(X, X).compile()
    assert "f32[64,64]{1,0} dot(" in compiled.as_text()
    memory = compiled.memory_analysis()
    sizes = memory.argument_size_in_bytes, memory.output_size_in_bytes, memory.alias_size_in_bytes
    assert sizes == (2 * X.nbytes, X.nbytes, X.nbytes)
    assert X.nbytes <= memory.temp_size_in_bytes <= 2 * X.nbytes


def test_the_text_shows_fusions_loops_and_branches():
    def step(x, _):
        return jax.lax.cond(x[0, 0] > 0, lambda: jax.nn.softmax(x @ x.T), lambda: jnp.sort(x)[::-1]), None

    text = jax.jit(lambda x: jax.lax.scan(step, x, length=3)[0]).lower(X).compile().as_text()
    assert " while(" in text and " conditional(" in text and " sort(" in text
    # The whole softmax is one kernel, and the transposition has become the product's strides.
    [softmax] = [it for it in text.split("\n\n") if " exponential(" in it]
    assert softmax.startswith("%fused_computation") and softmax.count(" reduce(") == 2 and " divide(" in softmax
    [product] = [it for it in text.split("\n\n") if " dot(" in it]
    assert " transpose(" in product and f"kind=kCustom, calls={product.split()[0]}" in text


def test_the_text_of_a_sharded_program_has_shards_and_collectives(python):
    program = """
import jax
sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
argument = jax.ShapeDtypeStruct((8, 5), "float32", sharding=sharding)
print(jax.jit(lambda x: (x * x).sum(0)).lower(argument).compile().as_text())
"""
    text = python("-c", program, JAX_PLATFORMS=PLATFORM, TENON_CPU_DEVICES="4").stdout
    assert "num_partitions=4" in text and "f32[2,5]{1,0} parameter(0)" in text and "f32[8,5]" not in text
    assert "f32[5]{0} all-reduce(%fusion" in text and "replica_groups={{0,1,2,3}}" in text


def test_memory_statistics_follow_the_arrays():
    device = jax.devices(PLATFORM)[0]
    x = jnp.zeros(1 << 22).block_until_ready()
    held = device.memory_stats()
    x.delete()
    assert held["peak_bytes_in_use"] >= held["bytes_in_use"] >= device.memory_stats()["bytes_in_use"] + (1 << 24)
