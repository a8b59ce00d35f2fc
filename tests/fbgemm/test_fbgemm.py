"""Tenon beside the `fbgemm-gpu-cpu` wheel, wherever that has the operator. Run with `cargo xtask test fbgemm`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fbgemm_peer import EmbeddingLocation, EmbOptimType, PoolingMode, SparseType, inference, torch, training
from tenon import embedding

jax.config.update("jax_platforms", "tenon_cpu")
jax.config.update("jax_enable_x64", True)

SHAPES = [(100, 16), (7, 4), (40, 132)]
UNSHARED, SHARED = [0, 1, 2], [0, 0, 1, 1, 2, 2]
POOLINGS = {"sum": PoolingMode.SUM, "mean": PoolingMode.MEAN, "none": PoolingMode.NONE}
TYPES = {"float32": SparseType.FP32, "float16": SparseType.FP16, "int8": SparseType.INT8, "int4": SparseType.INT4}
RULES = {
    embedding.SGD: EmbOptimType.EXACT_SGD,
    embedding.Adagrad: EmbOptimType.EXACT_ADAGRAD,
    embedding.RowwiseAdagrad: EmbOptimType.EXACT_ROWWISE_ADAGRAD,
}


def make_bags(random, features, weighted=False, batch_sizes=None, **options):
    sizes = [9] * len(features) if batch_sizes is None else np.sum(batch_sizes, 1)
    lengths = [random.integers(0, 8, size) for size in sizes]
    indices = np.concatenate(
        [random.integers(0, SHAPES[it][0], some.sum()) for it, some in zip(features, lengths, strict=True)]
    )
    weights = random.standard_normal(len(indices), np.float32) if weighted else None
    offsets = np.concatenate([[0], *lengths]).cumsum()
    return embedding.Bags(indices, offsets, weights, feature_tables=features, batch_sizes=batch_sizes, **options)


def make_module(tables, bags, **options):
    module = training.SplitTableBatchedEmbeddingBagsCodegen(
        [(*it.shape, EmbeddingLocation.HOST, training.ComputeDevice.CPU) for it in tables],
        feature_table_map=list(bags.feature_tables),
        weights_precision=TYPES[tables[0].dtype.name],
        pooling_mode=POOLINGS[bags.pooling],
        stochastic_rounding=False,
        **options,
    )
    for theirs, table in zip(module.split_embedding_weights(), tables, strict=True):
        theirs.copy_(torch.tensor(table))
    return module


def forward(module, bags):
    weights = None if bags.weights is None else torch.tensor(bags.weights, requires_grad=True)
    sizes = bags.batch_sizes and [list(it) for it in bags.batch_sizes]
    return module(
        torch.tensor(bags.indices), torch.tensor(bags.offsets), weights, batch_size_per_feature_per_rank=sizes
    ), weights


def assert_close(ours, theirs, tolerance=2e-5):
    theirs = theirs.detach().float().numpy()
    assert ours.shape == theirs.shape
    assert_allclose(np.asarray(ours, np.float32), theirs, tolerance, tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"pooling": "mean"},
        {"weighted": True},
        {"pooling": "mean", "weighted": True},
        {"batch_sizes": [[2, 3], [1, 1], [4, 2], [3, 3], [1, 5], [2, 1]]},
        {"batch_sizes": [[2], [1], [4], [3], [5], [2]], "weighted": True},
    ],
)
def test_forward(dtype, options):
    random = np.random.default_rng(0)
    tables, bags = [random.standard_normal(it).astype(dtype) for it in SHAPES], make_bags(random, SHARED, **options)
    assert_close(embedding.lookup(tables, bags)[0], forward(make_module(tables, bags), bags)[0])


def inference_module(tables, bags, kind, output):
    module = inference.IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", *it.shape, TYPES[kind], EmbeddingLocation.HOST) for it in tables],
        feature_table_map=list(bags.feature_tables),
        pooling_mode=POOLINGS[bags.pooling],
        output_dtype=TYPES[output],
        device="cpu",
    )
    module.initialize_weights()
    for (theirs, _), table in zip(module.split_embedding_weights(split_scale_shifts=False), tables, strict=True):
        theirs.copy_(torch.tensor(np.asarray(table.data if kind.startswith("int") else table).view(np.uint8)))
    return module


@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("output", ["float32", "float16"])
@pytest.mark.parametrize("options", [{}, {"pooling": "mean"}, {"weighted": True}, {"pooling": "none"}])
def test_inference(kind, output, options):
    random = np.random.default_rng(0)
    widths = [32] * 3 if options.get("pooling") == "none" else [16, 8, 136]
    tables = [random.standard_normal((rows, width)) for (rows, _), width in zip(SHAPES, widths, strict=True)]
    tables = [embedding.quantize(it, int(kind[3:])) if kind.startswith("int") else it.astype(kind) for it in tables]
    bags = make_bags(random, SHARED, **options)
    if options.get("pooling") != "none":
        bags.indices[::7] = -1
    arguments = [torch.tensor(it, dtype=torch.int32) for it in (bags.indices, bags.offsets)]
    theirs = inference_module(tables, bags, kind, output)(
        *arguments, None if bags.weights is None else torch.tensor(bags.weights)
    )
    assert_close(embedding.lookup(tables, bags, dtype=output)[0], theirs, 2e-5 if output == "float32" else 1e-3)


def test_quantizing_gives_the_same_bytes():
    table = np.random.default_rng(0).standard_normal((50, 64), np.float32)
    table[3] = 0.25
    for bits in 4, 8:
        theirs = torch.ops.fbgemm.FloatToFusedNBitRowwiseQuantizedSBHalf(torch.tensor(table), bits).numpy()
        # That operator puts the scale and the bias last.
        assert_array_equal(embedding.quantize(table, bits).data, np.roll(theirs, 4, 1))


# FBGEMM's row-wise Adagrad ignores weight decay on tables that are not shared, and its backward pass leaves out the
# division of a mean that has weights. So neither is here.
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("optimizer", "features", "options"),
    [
        (embedding.SGD(0.1), SHARED, {"weighted": True}),
        (embedding.SGD(0.1), UNSHARED, {"pooling": "mean"}),
        (embedding.Adagrad(0.1, epsilon=0.01), SHARED, {}),
        (embedding.RowwiseAdagrad(0.1, epsilon=0.1), UNSHARED, {}),
        (embedding.RowwiseAdagrad(0.1, epsilon=0.1), SHARED, {"weighted": True}),
        (embedding.RowwiseAdagrad(0.1, epsilon=0.1), UNSHARED, {"batch_sizes": [[2, 3], [1, 1], [4, 2]]}),
        (embedding.RowwiseAdagrad(0.1, weight_decay=0.2), SHARED, {}),
        (embedding.RowwiseAdagrad(0.1, weight_decay=0.2, decay_mode="decoupled"), SHARED, {"pooling": "mean"}),
    ],
)
def test_training(dtype, optimizer, features, options):
    random, tolerance = np.random.default_rng(0), 2e-5 if dtype == "float32" else 3e-3
    tables = [random.standard_normal(it).astype(dtype) for it in SHAPES]
    batches, state = [make_bags(random, features, **options) for _ in range(3)], optimizer.init(tables)
    modes = {"l2": training.WeightDecayMode.L2, "decoupled": training.WeightDecayMode.DECOUPLE}
    module = make_module(
        tables,
        batches[0],
        optimizer=RULES[type(optimizer)],
        learning_rate=optimizer.learning_rate,
        eps=getattr(optimizer, "epsilon", 1e-8),
        weight_decay=optimizer.weight_decay,
        weight_decay_mode=modes[optimizer.decay_mode] if optimizer.weight_decay else training.WeightDecayMode.NONE,
    )
    for bags in batches:
        output, weights = forward(module, bags)
        gradient = random.standard_normal(output.shape, np.float32)
        output.backward(torch.tensor(gradient))
        if weights is not None:
            assert_close(embedding.weights_gradient(tables, bags, gradient)[0], weights.grad, 5 * tolerance)
        tables, state, _ = embedding.update(optimizer, tables, state, bags, gradient)
    for ours, theirs in zip(tables, module.split_embedding_weights(), strict=True):
        assert_close(ours, theirs, tolerance)
    for moments in state.moments:
        for ours, (theirs,) in zip(moments, module.split_optimizer_states(), strict=True):
            assert_close(ours, theirs, tolerance)


@pytest.mark.parametrize("pooling", ["sum", "mean"])
def test_dense_gradient(pooling):
    random = np.random.default_rng(0)
    tables, bags = [random.standard_normal(it, np.float32) for it in SHAPES], make_bags(random, SHARED, pooling=pooling)
    module = training.DenseTableBatchedEmbeddingBagsCodegen(
        SHAPES, SHARED, pooling_mode=POOLINGS[pooling], use_cpu=True
    )
    module.weights.data.copy_(torch.tensor(np.concatenate([it.ravel() for it in tables])))
    (module(torch.tensor(bags.indices), torch.tensor(bags.offsets)) ** 2).sum().backward()
    ours = jax.grad(lambda tables: (embedding.lookup(tables, bags)[0] ** 2).sum())(tables)
    assert_close(jnp.concatenate([it.ravel() for it in ours]), module.weights.grad, 1e-4)


@pytest.mark.parametrize(("bounds", "mode"), [("refuse", 0), ("repair", 1), ("repair_silently", 2)])
@pytest.mark.parametrize("batch_sizes", [None, [[4], [9], [2]]])
def test_bounds_check(bounds, mode, batch_sizes):
    rows = [rows for rows, _ in SHAPES]
    for seed in range(40):
        random = np.random.default_rng(seed)
        bags = make_bags(random, UNSHARED, batch_sizes=batch_sizes)
        for array in [[], [bags.indices], [bags.offsets], [bags.indices, bags.offsets]][seed % 4]:
            array[random.integers(0, len(array), 2)] = random.choice([-5, -1, 0, 7, 40, 1 << 40], 2)
        *ours, status = embedding.indices.check_bounds(
            bags.indices, bags.offsets, rows, batch_sizes=batch_sizes, bounds=bounds
        )
        theirs, warnings = [torch.tensor(bags.indices), torch.tensor(bags.offsets)], torch.zeros(1, dtype=torch.int64)
        variable = {"B_offsets": torch.tensor([0, 4, 13, 15], dtype=torch.int32), "max_B": 9} if batch_sizes else {}
        try:
            torch.ops.fbgemm.bounds_check_indices(torch.tensor(rows), *theirs, mode, warnings, **variable)
        except RuntimeError:
            assert status.refused
            continue
        assert not status.refused
        jax.tree.map(assert_array_equal, ours, [it.numpy() for it in theirs])
        # FBGEMM counts wrong bags where Tenon counts wrong offsets.
        assert status.count == warnings.item() if seed % 4 < 2 else (status.count > 0) == (warnings.item() > 0)


@pytest.mark.parametrize("features", [1, 2, 3, 31, 32, 1000])
def test_infos_metadata(features):
    assert embedding.indices.get_infos_metadata(512, features) == torch.ops.fbgemm.get_infos_metadata(
        torch.empty(0), 512, features
    )


def test_vbe_metadata():
    def running(array):
        return np.insert(np.cumsum(array, -1), 0, 0, -1)

    random = np.random.default_rng(0)
    sizes, widths = random.integers(0, 6, (5, 4)), 4 * random.integers(1, 9, 5)
    arrays = [running(it) for it in (sizes.sum(1), sizes, (sizes.T * widths).ravel(), widths)]
    tensors = [
        torch.tensor(it, dtype=torch.int64 if position == 2 else torch.int32) for position, it in enumerate(arrays)
    ]
    bits, bags = embedding.indices.get_infos_metadata(int(sizes.sum(1).max()), 5)[0], int(sizes.sum())
    theirs = torch.ops.fbgemm.generate_vbe_metadata(*tensors, -1, False, int(sizes.max()), bits, bags)
    for actual, expected in zip(embedding.indices.generate_vbe_metadata(*arrays, bags=bags), theirs, strict=True):
        assert_array_equal(actual, expected.numpy(), strict=True)
