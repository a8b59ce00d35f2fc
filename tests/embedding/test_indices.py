"""The index utilities, against NumPy."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tenon.embedding import indices as utilities


@pytest.mark.parametrize(
    ("key", "value", "count", "bits"),
    [
        ("int32", "float32", 5000, None),
        ("uint32", "int64", 35_000, 7),
        ("int64", "int32", 300, None),
        ("uint64", "float64", 77, 41),
        ("int32", "int32", 0, 3),
    ],
)
def test_sorting_is_stable(key, value, count, bits):
    random, limits = np.random.default_rng(0), np.iinfo(key)
    keys = random.choice(random.integers(limits.min, limits.max, count // 3 + 1, key, endpoint=True), count)
    values = np.arange(count).astype(value)
    with jax.enable_x64(True):
        results = jax.jit(partial(utilities.sort_pairs, key_bits=bits))(keys, values)
    order = np.argsort(keys if bits is None else keys % (1 << bits), kind="stable")
    assert_array_equal(results[0], keys[order], strict=True)
    assert_array_equal(results[1], values[order], strict=True)


def test_infos_metadata():
    assert [utilities.get_infos_metadata(5, it)[0] for it in (1, 2, 3, 32, 63, 64)] == [31, 30, 30, 26, 26, 25]
    assert utilities.get_infos_metadata((1 << 26) - 1, 32) == (26, (1 << 26) - 1)
    for batch, features in (1 << 26, 32), (0, 1), (1, 0):
        with pytest.raises(ValueError, match="must be positive and fit"):
            utilities.get_infos_metadata(batch, features)


SIZES, WIDTHS = np.array([[2, 0, 3], [0, 0, 0], [1, 4, 2]]), np.array([4, 16, 8])


def running(array):
    return np.insert(np.cumsum(array, -1), 0, 0, -1).astype(np.int32)


def vbe_inputs():
    return [running(SIZES.sum(1)), running(SIZES), running((SIZES.T * WIDTHS).ravel()), running(WIDTHS)]


def test_vbe_metadata():
    generate, inputs = jax.jit(partial(utilities.generate_vbe_metadata, bags=12)), vbe_inputs()
    row_offsets, infos = generate(*inputs)
    assert row_offsets.tolist() == [0, 4, 48, 52, 56, 8, 16, 24, 32, 40, 60, 68]
    assert infos.view(np.uint32).tolist() == [*range(5), *((2 << 30) + it for it in range(7))]

    # Wild values wrap, and are never used as positions. In ascending order they leave one answer to each search.
    random = np.random.default_rng(0)
    for _ in range(20):
        wild = [random.choice(np.int32([-(1 << 31), -1, 0, 5, (1 << 31) - 1]), it.shape) for it in inputs]
        jax.block_until_ready(generate(*wild))
        firsts, ranks, outputs, widths = (np.sort(it) for it in wild)
        features = (np.searchsorted(firsts[:3], np.arange(12), "right") - 1).clip(0)
        samples = np.arange(12, dtype=np.int32) - firsts[features]
        rank = ((ranks[features, :3] <= samples[:, None]).sum(1) - 1).clip(0)
        row_offsets, infos = generate(firsts, ranks, outputs, widths)
        within = (samples - ranks[features, rank]) * np.diff(widths)[features]
        assert_array_equal(row_offsets, outputs[rank * 3 + features] + within)
        assert_array_equal(infos, features.astype(np.int32) << 30 | samples)


def transposed(indices, offsets, first_rows, infos, bits, unpooled, runs):
    features = len(first_rows) - 1
    keys, labels = np.full_like(indices, first_rows[-1]), np.full(len(indices), -1)
    offsets = np.maximum.accumulate(offsets.clip(0, len(indices)))
    for bag, info in enumerate(infos):
        feature = int(info.view(np.uint32)) >> bits
        for position in range(offsets[bag], offsets[bag + 1]):
            if feature < features and indices[position] >= 0:
                keys[position : position + 1] = indices[position : position + 1] + first_rows[feature]
                labels[position] = position * features + feature if unpooled else info
    order, (unique, lengths) = np.argsort(keys, kind="stable"), np.unique(keys, return_counts=True)
    run_keys, lengths = (np.pad(it, (0, runs))[:runs] for it in (unique, lengths))
    return keys, keys[order], labels[order], run_keys, lengths, [len(unique)], running(lengths)


@pytest.mark.parametrize(
    ("dtype", "options", "is_variable"),
    [
        ("int32", {"key_bits": 9}, False),
        ("int64", {"unpooled": True, "runs": 50}, False),
        ("int32", {"sample_bits": 26}, True),
    ],
)
def test_transposition(dtype, options, is_variable):
    random, first_rows = np.random.default_rng(0), np.array([0, 200, 0, 400], dtype)
    bits, sizes = options.get("sample_bits", 30), SIZES.sum(1) if is_variable else [4, 4, 4]
    infos = np.uint32([feature << bits | sample for feature in range(3) for sample in range(sizes[feature])]).view("i4")
    offsets = running(random.integers(0, 800, 12)).astype(dtype)
    inputs = [(random.integers(-1, 200, offsets[-1] + 3).astype(dtype), offsets, first_rows, infos)]
    if "key_bits" not in options:
        junk = np.iinfo(np.int32).min, -5, 0, 3, 700, np.iinfo(np.int32).max
        inputs += [[random.choice(np.array(junk, it.dtype), it.shape) for it in inputs[0]] for _ in range(2)]
    transpose = jax.jit(partial(utilities.transpose_embedding_input, **options))
    for *arrays, given in inputs:
        with jax.enable_x64(dtype == "int64"):
            results = transpose(*arrays, bag_infos=given if is_variable else None)
        runs = options.get("runs", len(arrays[0]))
        expected = transposed(*arrays, given if is_variable else infos, bits, "unpooled" in options, runs)
        for name, actual, wanted in zip(results._fields, results, expected, strict=True):
            assert_array_equal(actual, wanted, name)


def test_transposing_nothing():
    results = jax.jit(partial(utilities.transpose_embedding_input, runs=2))(
        np.int32([]), np.int32([0, 0]), np.int32([0, 5])
    )
    assert [it.tolist() for it in results] == [[], [], [], [0, 0], [0, 0], [0], [0, 0, 0]]
