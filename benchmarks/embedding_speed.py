"""Time table-batched embeddings beside FBGEMM and beside plain JAX on XLA, on FBGEMM's standard shape.

All run in one process, on the same tables, indices and number of threads, in alternating rounds. Each call has another
batch, so that none finds its rows in the cache from the call before. The last line has the lesser ratio to FBGEMM of
the two distributions of indices.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import fbgemm_peer
from fbgemm_peer import EmbeddingLocation, EmbOptimType, SparseType, inference, torch, training
from tenon import embedding

TABLES, ROWS, WIDTH, BATCH, LENGTH = 32, 100_000, 128, 512, 20
LEARNING_RATE, EPSILON = 0.1, 0.1
# The exponent that FBGEMM advises for training.
SKEW = 1.15
BATCHES = 8
LOOKUPS, OUTPUTS = TABLES * BATCH * LENGTH, TABLES * BATCH * WIDTH
OFFSETS = np.arange(0, LOOKUPS + 1, LENGTH)
# Long enough for the threads of the last contestant to stop spinning.
PAUSE = 0.05

Indices = np.ndarray[Any, Any]
# Runs the batch with this number, and gives something to compare.
Run = Callable[[int], Any]
# For each distribution of indices, its batches.
Batches = dict[str, list[Indices]]
Contestant = Callable[[list[Indices]], Run]


def make_batches(random: np.random.Generator) -> Batches:
    """Skewed indices follow Zipf's law, over an order of the rows that is random for each table."""
    odds = np.arange(1, ROWS + 1) ** -SKEW
    orders = [random.permutation(ROWS) for _ in range(TABLES)]

    def skewed() -> Indices:
        ranks = random.choice(ROWS, (TABLES, BATCH * LENGTH), p=odds / odds.sum())
        return np.concatenate([order[some] for order, some in zip(orders, ranks, strict=True)])

    return {
        "uniform": [random.integers(0, ROWS, LOOKUPS) for _ in range(BATCHES)],
        "skewed": [skewed() for _ in range(BATCHES)],
    }


def put(arrays: Any, platform: str) -> Any:
    """Into memory of the platform's own, as a program's results are. `device_put` may borrow NumPy's."""
    return jax.tree.map(lambda it: jax.jit(jnp.copy)(jax.device_put(it, jax.devices(platform)[0])), arrays)


class OnJax:
    """Tables on a platform of JAX, and functions of them."""

    def __init__(self, platform: str, tables: Any, state: Any = None) -> None:
        self.platform, self.tables, self.state = platform, put(tables, platform), put(state, platform)
        self.offsets = put(OFFSETS.astype(np.int32), platform)

    def forward(self, function: Callable[..., Array]) -> Contestant:
        compiled = jax.jit(function)
        return self.prepare(lambda indices: compiled(self.tables, indices, self.offsets).block_until_ready())

    def step(self, function: Callable[..., Any], gradient: Indices) -> Contestant:
        compiled, slope = jax.jit(function, donate_argnums=(0, 1)), put(gradient, self.platform)

        def run(indices: Array) -> Array:
            self.tables, self.state, pooled = compiled(self.tables, self.state, indices, self.offsets, slope)
            self.tables[-1].block_until_ready()
            return pooled.block_until_ready()  # type: ignore[no-any-return]

        return self.prepare(run)

    def prepare(self, run: Callable[[Array], Array]) -> Contestant:
        def contestant(batches: list[Indices]) -> Run:
            placed = put([it.astype(np.int32) for it in batches], self.platform)
            return lambda number: run(placed[number])

        return contestant


OPTIMIZER = embedding.RowwiseAdagrad(LEARNING_RATE, epsilon=EPSILON)


def tenon_forward(tables: Any, indices: Array, offsets: Array, dtype: Any = jnp.float32) -> Array:
    return embedding.lookup(tables, embedding.Bags(indices, offsets), dtype=dtype)[0]


def tenon_step(tables: Any, state: Any, indices: Array, offsets: Array, gradient: Array) -> tuple[Any, Any, Array]:
    pooled = tenon_forward(tables, indices, offsets)
    return *embedding.update(OPTIMIZER, tables, state, embedding.Bags(indices, offsets), gradient)[:2], pooled


def plain_forward(tables: list[Array], indices: Array, _: Array) -> Array:
    """It makes use of all bags having one length."""
    features = indices.reshape(TABLES, BATCH, LENGTH)
    return jnp.concatenate([table[some].sum(1) for table, some in zip(tables, features, strict=True)], 1)


def plain_step(
    tables: list[Array], state: Any, indices: Array, offsets: Array, gradient: Array
) -> tuple[Any, Any, Array]:
    """With the dense gradient that `grad` gives."""
    pooled, backward = jax.vjp(lambda tables: plain_forward(tables, indices, offsets), tables)
    slopes = backward(gradient)[0]
    state = [squares + jnp.mean(slope**2, 1) for squares, slope in zip(state, slopes, strict=True)]
    rates = [LEARNING_RATE / (jnp.sqrt(squares[:, None]) + EPSILON) for squares in state]
    return [table - rate * slope for table, rate, slope in zip(tables, rates, slopes, strict=True)], state, pooled


def on_torch(run: Callable[[Any, Any], Any], dtype: Any) -> Contestant:
    def contestant(batches: list[Indices]) -> Run:
        indices, offsets = [torch.tensor(it, dtype=dtype) for it in batches], torch.tensor(OFFSETS, dtype=dtype)
        return lambda number: run(indices[number], offsets)

    return contestant


def fbgemm_training(tables: list[Indices], gradient: Indices) -> tuple[Any, Contestant, Contestant]:
    """Unshared tables of `float32` with row-wise Adagrad take its JIT-compiled, parallel backward pass."""
    module = training.SplitTableBatchedEmbeddingBagsCodegen(
        [(ROWS, WIDTH, EmbeddingLocation.HOST, training.ComputeDevice.CPU)] * TABLES,
        optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=LEARNING_RATE,
        eps=EPSILON,
    )
    for theirs, table in zip(module.split_embedding_weights(), tables, strict=True):
        theirs.copy_(torch.from_numpy(table))
    slope = torch.from_numpy(gradient)

    def step(indices: Any, offsets: Any) -> Any:
        pooled = module(indices, offsets)
        pooled.backward(slope)
        return pooled.detach()

    return module, on_torch(torch.no_grad()(module), torch.int64), on_torch(step, torch.int64)


def fbgemm_inference(tables: list[embedding.QuantizedTable]) -> Contestant:
    specifications = [("", ROWS, WIDTH, SparseType.INT4, EmbeddingLocation.HOST)] * TABLES
    module = inference.IntNBitTableBatchedEmbeddingBagsCodegen(specifications, device="cpu")
    module.initialize_weights()
    for (theirs, _), table in zip(module.split_embedding_weights(split_scale_shifts=False), tables, strict=True):
        theirs.copy_(torch.from_numpy(np.array(table.data)))
    return on_torch(module, torch.int32)


def race(runs: dict[str, Run], rounds: int, calls: int, tolerance: float) -> dict[str, float]:
    """The median seconds of a call. All get the same calls, so that their tables stay alike, and results must agree."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for turn in range(rounds):
        last = []
        for name, run in runs.items():
            time.sleep(PAUSE)
            for call in range(calls + 1):
                start = time.perf_counter()
                result = run((turn * (calls + 1) + call) % BATCHES)
                # The first call wakes the threads.
                times[name] += [time.perf_counter() - start] * (call > 0)
            last.append(np.asarray(result).astype(np.float32))
        for other in last[1:]:
            np.testing.assert_allclose(last[0], other, tolerance, tolerance)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def read_bandwidth(tables: list[Array], threads: int) -> float:
    """The bytes a second at which these threads stream through the tables: the better of NumPy's and Tenon's."""
    views, total = [np.asarray(it) for it in tables], jax.jit(lambda tables: [it.sum() for it in tables])
    with ThreadPoolExecutor(threads) as pool:
        runs: dict[str, Run] = {
            "numpy": lambda _: len(list(pool.map(np.max, views))),
            "tenon": lambda _: len(jax.block_until_ready(total(tables))),
        }
        return sum(it.nbytes for it in views) / min(race(runs, 2, 2, 0).values())


def traffic(kind: str, batch: Indices) -> int:
    """The least that a call moves: each distinct row once, or once more and back for a step, and the output."""
    rows = sum(len(np.unique(some)) for some in batch.reshape(TABLES, -1))
    forward = rows * WIDTH * 4 + OUTPUTS * 4
    return {"forward": forward, "int4": rows * (WIDTH // 2 + 4) + OUTPUTS * 2, "step": 2 * forward + rows * WIDTH * 4}[
        kind
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="of each lookup; a step has half as many")
    parser.add_argument("--no-xla", action="store_true", help="leave out plain JAX, and the 4 GB that it needs")
    arguments = parser.parse_args()
    # XLA takes every core that the process may use, so `taskset` is the way to choose another number.
    threads = fbgemm_peer.THREADS
    os.environ["TENON_THREADS"] = str(threads)
    jax.config.update("jax_platforms", "tenon_cpu,cpu")

    random = np.random.default_rng(0)
    tables = [random.random((ROWS, WIDTH), np.float32) - 0.5 for _ in range(TABLES)]
    batches, gradient = make_batches(random), random.random((BATCH, TABLES * WIDTH), np.float32) - 0.5
    ours = OnJax("tenon_cpu", tables, jax.device_get(OPTIMIZER.init(tables)))
    quantized = OnJax("tenon_cpu", [jax.jit(embedding.quantize, static_argnums=1)(it, 4) for it in ours.tables])
    module, their_forward, their_step = fbgemm_training(tables, gradient)
    contests = {
        "forward": {"Tenon": ours.forward(tenon_forward), "FBGEMM": their_forward},
        "int4": {
            "Tenon": quantized.forward(partial(tenon_forward, dtype=jnp.float16)),
            "FBGEMM": fbgemm_inference(quantized.tables),
        },
        "step": {"Tenon": ours.step(tenon_step, gradient), "FBGEMM": their_step},
    }
    if not arguments.no_xla:
        plain = OnJax("cpu", tables, [np.zeros(ROWS, np.float32)] * TABLES)
        contests["forward"]["XLA"], contests["step"]["XLA"] = (
            plain.forward(plain_forward),
            plain.step(plain_step, gradient),
        )
    del tables

    bandwidth = read_bandwidth(ours.tables, threads)
    print(f"{TABLES} tables of {ROWS:,} x {WIDTH}, batch {BATCH}, bags of {LENGTH}, {threads} threads")
    print(f"FBGEMM runs its {fbgemm_peer.kernels()} kernels; memory streams at {bandwidth / 1e9:.0f} GB/s")
    print(f"{'ms':16}{'Tenon':>8}{'FBGEMM':>8}{'ratio':>8}{'XLA':>8}{'ratio':>8}{'GB/s':>8}{'share':>8}")
    least = {}
    for kind, contestants in contests.items():
        rounds, calls = ((arguments.rounds + 1) // 2, 4) if kind == "step" else (arguments.rounds, BATCHES)
        ratios = []
        for distribution, some in batches.items():
            runs = {name: contestant(some) for name, contestant in contestants.items()}
            seconds = race(runs, rounds, calls, 1e-2 if kind == "int4" else 1e-3)
            own, speed = seconds["Tenon"], traffic(kind, some[0]) / seconds["Tenon"]
            peers = (
                f"{seconds[it] * 1e3:8.2f}{seconds[it] / own:7.1f}x" if it in seconds else " " * 16
                for it in ("FBGEMM", "XLA")
            )
            print(
                f"{kind:8}{distribution:8}{own * 1e3:8.2f}{''.join(peers)}{speed / 1e9:8.1f}{speed / bandwidth:8.0%}",
                flush=True,
            )
            ratios.append(seconds["FBGEMM"] / own)
        least[kind] = min(ratios)
    np.testing.assert_allclose(ours.tables[-1], module.split_embedding_weights()[-1], 1e-3, 1e-3)
    print(", ".join(f"{kind} {ratio:.1f}x" for kind, ratio in least.items()))


if __name__ == "__main__":
    main()
