"""Sharded programs, as the partitioner divides them."""

import json
import subprocess
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax._src.lax import parallel
from jax.experimental import io_callback
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal

import sharded_training
import tenon
from programs import spread
from tenon import embedding
from tenon._jax_private import backends

on_every_platform = pytest.mark.parametrize("mesh", ["tenon_cpu", "tenon_cuda", "tenon_rocm"], indirect=True)


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def shard_shapes(array):
    return {shard.data.shape for shard in array.addressable_shards}


@pytest.fixture
def mesh(request):
    return Mesh(np.array(jax.devices(getattr(request, "param", "tenon_cpu"))[:4]).reshape(2, 2), ("x", "y"))


@pytest.fixture
def gathers(tmp_path):
    """The operations of a lowered function for which `tenon inspect` says that an operand is gathered."""

    def inspect(lowered):
        (tmp_path / "program.mlir").write_text(lowered.as_text())
        command = [tenon.plugin_path().with_name("tenon"), "inspect", "program.mlir", "--json"]
        report = subprocess.check_output([*command, "--plugin", tenon.plugin_path()], cwd=tmp_path)
        return [place["operation"] for place in json.loads(report)["gathers"]]

    return inspect


@on_every_platform
class TestSharding:
    def test_cumsum_along_the_sharded_axis(self, mesh):
        ones = jax.device_put(np.ones(4096, np.int32), NamedSharding(mesh, P(("x", "y"))))
        assert_array_equal(jnp.cumsum(ones), np.arange(1, 4097))

    def test_matmul_keeps_its_result_sharded(self, mesh):
        a = jax.device_put(counting(8, 4), NamedSharding(mesh, P("x", None)))
        b = jax.device_put(counting(4, 6), NamedSharding(mesh, P(None, "y")))
        product = jax.jit(jnp.matmul)(a, b)
        assert_array_equal(product, counting(8, 4) @ counting(4, 6))
        assert shard_shapes(product) == {(4, 3)}

    def test_shard_map_collectives(self, mesh):
        total = jax.shard_map(lambda x: lax.psum(x, "x"), mesh=mesh, in_specs=P("x", "y"), out_specs=P(None, "y"))
        assert_array_equal(jax.jit(total)(counting(4, 4)), counting(4, 4)[:2] + counting(4, 4)[2:])


class TestTransformer:
    """The benchmark's training step on eight devices."""

    SIZE = sharded_training.Size(layers=1, width=256, vocabulary=512, batch=8, length=64)

    @staticmethod
    @cache
    def problem():
        jax.devices("tenon_cpu")
        devices = backends.make_client("tenon_cpu", tenon.plugin_path(), {"cpu_devices": 8}).devices()
        arguments = sharded_training.start(TestTransformer.SIZE)
        step, placed = sharded_training.prepare("data", devices[:1], TestTransformer.SIZE, arguments)
        compiled = step.lower(*placed).compile()
        return devices, arguments, compiled(*placed), compiled.cost_analysis()["flops"]

    @pytest.mark.parametrize("form", sharded_training.FORMS)
    def test_the_work_is_shared_out(self, form, gathers):
        devices, arguments, expected, all_flops = self.problem()
        step, placed = sharded_training.prepare(form, devices, self.SIZE, arguments)
        lowered = step.lower(*placed)
        compiled = lowered.compile()
        state, loss = compiled(*placed)
        jax.tree.map(partial(assert_allclose, rtol=1e-4, atol=1e-6), (state, loss), expected)
        assert gathers(lowered) == []
        assert 0.99 / 8 <= compiled.cost_analysis()["flops"] / all_flops <= 1.2 / 8
        for before, after in zip(jax.tree.leaves(placed[0]), jax.tree.leaves(state), strict=True):
            assert after.sharding.is_equivalent_to(before.sharding, before.ndim)
            if form == "fully_sharded":
                assert {8 * shard.data.nbytes for shard in after.addressable_shards} == {after.nbytes}


def test_a_gathered_operand_is_reported(mesh, gathers):
    x = spread(counting(16)[::-1], mesh, "x")
    assert gathers(jax.jit(jnp.sort).lower(x)) == ["sort"]
    assert_array_equal(jnp.sort(x), counting(16))


def test_a_convolutional_network_trains_on_shards(mesh, gathers):
    @jax.jit
    @jax.grad
    def gradient(filters, images):
        for it in filters:
            images = jnp.tanh(
                lax.conv_general_dilated(images, it, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC"))
            )
        return (lax.reduce_window(images, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID") ** 2).sum()

    filters, images = [np.sin(counting(3, 3, 4, 4) + it) / 4 for it in range(2)], np.cos(counting(4, 8, 8, 4))
    placed = [spread(filters[0], mesh, None, None, None, "y"), spread(filters[1], mesh, None, None, "y")]
    for arguments in (placed, spread(images, mesh, "x")), (filters, spread(images, mesh, "x", "y")):
        assert gathers(gradient.lower(*arguments)) == []
        assert_allclose(gradient(*arguments), gradient(filters, images), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("generator", ["threefry2x32", "rbg"])
def test_random_numbers_do_not_depend_on_the_sharding(mesh, generator):
    def draw():
        return jax.random.bits(jax.random.key(1, impl=generator), (64, 32))

    compiled = jax.jit(draw, out_shardings=NamedSharding(mesh, P(("x", "y")))).lower().compile()
    assert_array_equal(compiled(), draw())
    if generator == "threefry2x32":  # The other is one operation, which is not counted as arithmetic.
        assert compiled.cost_analysis()["flops"] < 0.3 * jax.jit(draw).lower().compile().cost_analysis()["flops"]


def test_a_region_may_be_manual_along_some_axes_under_grad_and_scan(mesh):
    @partial(jax.shard_map, mesh=mesh, in_specs=P("x"), out_specs=P(), axis_names={"x"})
    def circulate(rows):
        def step(block, _):
            return lax.ppermute(block, "x", [(0, 1), (1, 0)]), (block * rows).sum()

        return lax.psum(lax.scan(step, rows, length=2)[1].sum(), "x")

    x = counting(4, 4)
    gradient = jax.jit(jax.grad(circulate))(spread(x, mesh, "x", "y"))
    assert_array_equal(gradient, 2 * x + 2 * np.roll(x, 2, 0))
    assert shard_shapes(gradient) == {(2, 2)}


def test_a_permutation_leaves_other_rows_of_the_mesh_to_their_own_branches(mesh):
    @partial(jax.shard_map, mesh=mesh, in_specs=P("x", "y"), out_specs=P("x", "y"))
    def swap_in_first_row(x):
        return lax.cond(lax.axis_index("x") == 0, lambda: lax.ppermute(x, "y", [(0, 1), (1, 0)]), lambda: x)

    assert_array_equal(jax.jit(swap_in_first_row)(counting(2, 2)), [[1, 0], [2, 3]])


def test_explicit_axes_keep_terms_until_they_are_reduced(mesh):
    mesh = Mesh(mesh.devices, mesh.axis_names, axis_types=(AxisType.Explicit,) * 2)
    a, b = counting(4, 4), counting(4, 2)
    with jax.set_mesh(mesh):
        product = jax.jit(partial(jnp.dot, out_sharding=P("x", None, unreduced={"y"})))
        terms = product(spread(a, mesh, "x", "y"), spread(b, mesh, "y"))
        assert_array_equal(terms.addressable_shards[1].data, a[:2, 2:] @ b[2:])
        assert_array_equal(jax.sharding.reshard(terms, P()), a @ b)


def test_explicit_axes_annotate_comparators_too(mesh):
    mesh, x = Mesh(mesh.devices, mesh.axis_names, axis_types=(AxisType.Explicit,) * 2), np.sin(counting(4, 6))
    with jax.set_mesh(mesh):
        compiled = jax.jit(partial(jnp.argmax, axis=1)).lower(spread(x, mesh, "x", "y")).compile()
        assert_array_equal(compiled(spread(x, mesh, "x", "y")), x.argmax(1))
        assert "all-gather" in compiled.as_text()


def test_a_sharded_array_can_be_donated_whether_or_not_a_result_can_use_it(mesh):
    assert jax.jit(jnp.sum, donate_argnums=0)(spread(counting(4, 4), mesh, "x")) == 120
    x = spread(counting(4, 4), mesh, "x")
    assert_array_equal(jax.jit(jnp.negative, donate_argnums=0)(x), -counting(4, 4))
    assert x.is_deleted()


def test_a_callback_runs_once_on_whole_arrays_or_on_each_device_of_a_region(mesh):
    seen, x = [], spread(counting(4, 2), mesh, "x", "y")

    def doubled(x, **options):
        return 1 + io_callback(lambda it: seen.append(np.shape(it)) or 2 * it, x, x + 1, **options)

    on_each = partial(jax.shard_map, mesh=mesh, in_specs=P("x", "y"), out_specs=P("x", "y"), check_vma=False)
    for function, shapes in [
        (doubled, [(4, 2)]),
        (partial(doubled, ordered=True), [(4, 2)]),
        (partial(doubled, sharding=jax.device_put(0, mesh.devices[1, 0]).sharding), [(4, 2)]),
        (on_each(doubled), [(2, 1)] * 4),
        (on_each(partial(doubled, ordered=True)), [(2, 1)] * 4),
    ]:
        seen.clear()
        assert_array_equal(jax.jit(function)(x), 2 * counting(4, 2) + 3)
        jax.effects_barrier()
        assert seen == shapes


def test_a_partitioned_callback_gets_each_devices_shards(mesh):
    seen = []

    def note(rows, columns):
        seen.append((rows.tolist(), columns.tolist()))

    call = jax.jit(lambda *arrays: jax.debug.callback(note, *arrays, partitioned=True))
    call(spread(counting(2), mesh, "x"), spread(counting(1, 2), mesh, None, "x"))
    jax.effects_barrier()
    assert sorted(seen) == [([0], [[0]])] * 2 + [([1], [[1]])] * 2


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("psum", {}),
        ("all_gather", {"tiled": True}),
        ("psum_scatter", {"scatter_dimension": 1, "tiled": True}),
        ("all_to_all", {"split_axis": 1, "concat_axis": 0, "tiled": True}),
        ("ppermute", {"perm": [(0, 1), (1, 0)]}),
    ],
)
def test_an_asynchronous_collective_gives_what_the_plain_one_does(mesh, name, options):
    def run(collective):
        on_each = jax.shard_map(collective, mesh=mesh, in_specs=P("x", "y"), out_specs=P("x", "y"))
        return jax.jit(on_each)(spread(counting(4, 8), mesh, "x", "y"))

    start, plain = getattr(parallel, f"{name}_start"), getattr(lax, name)
    assert_array_equal(run(lambda x: start(x, "x", **options).done()), run(lambda x: plain(x, "x", **options)))


@on_every_platform
def test_shards_are_offloaded_and_resharded(mesh):
    before, after = (NamedSharding(mesh, spec, memory_kind="pinned_host") for spec in (P("x"), P(None, ("x", "y"))))
    double = jax.jit(lambda x: 2 * jax.device_put(x, jax.memory.Space.Device), out_shardings=after)
    result = double(jax.device_put(counting(4, 4), before))
    assert (result.sharding, shard_shapes(result)) == (after, {(4, 1)})
    assert_array_equal(result, 2 * counting(4, 4))


@on_every_platform
def test_embedding_tables_are_sharded_by_table(mesh):
    mesh, optimizer = Mesh(mesh.devices.ravel(), "x"), embedding.SGD(learning_rate=0.5)

    @partial(jax.shard_map, mesh=mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False)
    def step(table, ids):  # (rows, width), (samples, tables, length)
        bags = embedding.Bags.from_padded([lax.all_to_all(ids, "x", 1, 0, tiled=True)[:, 0]])
        pooled, _ = embedding.lookup([table], bags)
        pooled = lax.all_to_all(pooled, "x", 0, 1, tiled=True)  # (samples, tables * width)
        gradient = lax.all_to_all(jax.grad(lambda it: (it**2).sum())(pooled), "x", 1, 0, tiled=True)
        (table,), _, _ = embedding.update(optimizer, [table], optimizer.init([table]), bags, gradient)
        return table, pooled

    tables, ids = counting(4, 6, 8), np.random.default_rng(0).integers(0, 6, (8, 4, 3), np.int32)
    updated, pooled = jax.jit(step, donate_argnums=0)(spread(tables.reshape(24, 8), mesh, "x"), spread(ids, mesh, "x"))
    rows = np.arange(4)[:, None], ids
    expected = tables[rows].sum(2)
    assert_array_equal(pooled, expected.reshape(8, 32))
    np.subtract.at(tables, rows, expected[:, :, None])
    assert_array_equal(updated, tables.reshape(24, 8))
    assert shard_shapes(updated) == {(6, 8)}
