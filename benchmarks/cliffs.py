"""Single operations in the shapes, types and layouts where a compiler's speed tends to fall off a cliff."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from workloads import Tree, Workload, integers, normal

CLIFFS: dict[str, Callable[[], Workload]] = {}


def case(name: str, function: Callable[..., Tree], *arguments: Any, dtype: Any = np.float32) -> None:
    """An argument is the shape of an array of `dtype`, or a function that makes one."""

    def make(argument: Any) -> Any:
        if callable(argument):
            return argument()
        if jnp.issubdtype(dtype, jnp.complexfloating):
            return (normal(*argument) + 1j * normal(*argument)).astype(dtype)
        return (integers(100, *argument) if jnp.issubdtype(dtype, jnp.integer) else normal(*argument)).astype(dtype)

    def build() -> Workload:
        jax.config.update("jax_enable_x64", dtype in (np.float64, np.int64))
        return function, tuple(map(make, arguments))

    CLIFFS[name] = build


def indices(high: int, *shape: int) -> Callable[[], Any]:
    return partial(integers, high, *shape)


def convolve(layout: str, stride: int = 1, groups: int = 1) -> Callable[[Array, Array], Array]:
    def apply(x: Array, w: Array) -> Array:
        layouts = layout, "HWIO" if layout == "NHWC" else "OIHW", layout
        return lax.conv_general_dilated(x, w, (stride, stride), "SAME", None, None, layouts, groups)

    return apply


def gradient(function: Callable[..., Array]) -> Callable[..., Tree]:
    return lambda *arguments: jax.grad(lambda it: (function(*it) ** 2).sum())(arguments)


def max_pool(x: Array) -> Array:
    pooled: Array = lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
    return pooled


def solve_spread(a: Array, b: Array) -> Array:
    solution: Array = jnp.linalg.solve(a + 3 * a.shape[-1] ** 0.5 * jnp.eye(a.shape[-1]), b)
    return solution


case("matmul_odd", jnp.matmul, (257, 513), (513, 259))
case("matmul_f64", jnp.matmul, (512, 512), (512, 512), dtype=np.float64)
case("matmul_f16", jnp.matmul, (512, 512), (512, 512), dtype=np.float16)
case("matmul_complex", jnp.matmul, (256, 256), (256, 256), dtype=np.complex64)
case("matmul_int8", partial(jnp.matmul, preferred_element_type=np.int32), (512, 1024), (1024, 1024), dtype=np.int8)
case("matmul_int32", jnp.matmul, (256, 256), (256, 256), dtype=np.int32)
case("matmul_transposed", lambda a, b: a.T @ b.T, (512, 512), (512, 512))
case("matmul_tall", jnp.matmul, (100_000, 8), (8, 8))
case("matmul_deep", lambda a: a.T @ a, (100_000, 10))
case("matmul_batch_4x4", jnp.matmul, (20_000, 4, 4), (20_000, 4, 4))
case("matmul_batch_20x20", jnp.matmul, (1000, 20, 20), (1000, 20, 20))
case("matvec", jnp.matmul, (2000, 2000), (2000,))
case("matvec_bf16", jnp.matmul, (1, 2048), (2048, 2048), dtype=jnp.bfloat16)
case("matvec_batch", partial(jnp.einsum, "bij,bj->bi"), (2000, 30, 30), (2000, 30))
case("conv_nchw", convolve("NCHW"), (4, 64, 28, 28), (64, 64, 3, 3))
case("conv_nchw_gradient", gradient(convolve("NCHW", 2)), (4, 32, 28, 28), (64, 32, 3, 3))
case("conv_stem", convolve("NHWC", 2), (2, 128, 128, 3), (7, 7, 3, 64))
case("conv_depthwise", convolve("NHWC", groups=128), (4, 28, 28, 128), (3, 3, 1, 128))
case("conv_grouped", convolve("NHWC", groups=8), (4, 28, 28, 128), (3, 3, 16, 128))
case("conv_bf16", convolve("NHWC"), (4, 28, 28, 64), (3, 3, 64, 64), dtype=jnp.bfloat16)
case("conv_signal", jnp.convolve, (200_000,), (63,))
case("max_pool", max_pool, (8, 56, 56, 64))
case("max_pool_gradient", gradient(max_pool), (8, 56, 56, 32))
case("sum_all", jnp.sum, (1_000_003,))
case("sum_columns", lambda x: x.sum(0), (4000, 300))
case("sum_few_columns", lambda x: x.sum(0), (300_000, 3))
case("sum_short_rows", lambda x: x.sum(1), (300_000, 3))
case("sum_bf16", lambda x: x.sum(1), (1000, 1000), dtype=jnp.bfloat16)
case("argmax_rows", lambda x: x.argmax(1), (1000, 1000))
case("softmax_short_rows", jax.nn.softmax, (50_000, 10))
case("softmax_columns", partial(jax.nn.softmax, axis=0), (700, 700))
case("softmax_one_row", jax.nn.softmax, (500_009,))
case("softmax_f64", jax.nn.softmax, (500, 1000), dtype=np.float64)
case("cumsum_long", jnp.cumsum, (1_000_000,), dtype=np.int32)
case("cumsum_columns", lambda x: x.cumsum(0), (1000, 1000))
case("trigonometry_f64", lambda x: jnp.sin(x) * jnp.log(x * x + 1), (300_000,), dtype=np.float64)
case("complex_exponential", lambda z: jnp.exp(z) * z.conj(), (300_000,), dtype=np.complex64)
case("complex_product", jnp.multiply, (300_000,), (300_000,), dtype=np.complex64)
case("gelu_bf16", jax.nn.gelu, (500, 1000), dtype=jnp.bfloat16)
case("bytes_arithmetic", lambda a, b: jnp.maximum(a, b) + a // 3, (2_000_000,), (2_000_000,), dtype=np.uint8)
case("integer_division", lambda a, b: a // (b + 1) + a % 7, (500_000,), (500_000,), dtype=np.int32)
case("integer_hash_64", lambda a: (a * 0x1E3779B97F4A7C15 >> 29) % 1009, (300_000,), dtype=np.int64)
case("cross_product", jnp.cross, (200_000, 3), (200_000, 3))
case("normalize_vectors", lambda x: x / jnp.linalg.norm(x, axis=1, keepdims=True), (200_000, 3))
case("scale_channels", jnp.multiply, (500, 500, 3), (3,))
case("rotary_pairs", lambda x: jnp.stack([-x[:, 1::2], x[:, ::2]], -1).reshape(x.shape) * x, (8000, 64))
case("transpose_square", jnp.transpose, (1000, 1000))
case("transpose_bytes", jnp.transpose, (2000, 2000), dtype=np.uint8)
case("transpose_tiny", jnp.matrix_transpose, (60_000, 4, 4))
case("transpose_channels", lambda x: x.transpose(2, 0, 1), (512, 512, 3))
case("reverse", lambda x: x[:, ::-1], (1000, 1000))
case("concatenate_columns", lambda a, b: jnp.concatenate([a, b], 1), (100_000, 3), (100_000, 5))
case("pad_reflect", partial(jnp.pad, pad_width=3, mode="reflect"), (700, 700))
case("gather_elements", lambda x, i: x[i], (100_000,), indices(100_000, 500_000))
case("gather_rows", lambda x, i: x[i], (20_000, 128), indices(20_000, 8000))
case("scatter_rows", lambda x, i, u: x.at[i].add(u), (2000, 256), indices(2000, 8000), (8000, 256))
case("histogram", lambda i: jnp.bincount(i, length=256), indices(256, 500_000))
case("search_sorted", lambda a, v: jnp.searchsorted(jnp.arange(10_000) * 1e-3 + a, v), (1,), (100_000,))
case("nonzero", lambda x: jnp.nonzero(x > 0, size=100_000), (200_000,))
case("sort_long", jnp.sort, (200_000,))
case("sort_short_rows", jnp.sort, (20_000, 9))
case("top_k_long", partial(lax.top_k, k=50), (4, 50_257))
case("fft_rows", jnp.fft.fft, (256, 1024), dtype=np.complex64)
case("fft_image", jnp.fft.fft2, (512, 512), dtype=np.complex64)
case("fft_prime", jnp.fft.rfft, (64, 1009))
case("random_permutation", lambda i: jax.random.permutation(jax.random.key(i[0]), 50_000), indices(9, 1))
case(
    "random_dropout",
    lambda i, x: x * jax.random.bernoulli(jax.random.key(i[0]), 0.9, x.shape),
    indices(9, 1),
    (500, 1000),
)
case("solve_batch_3x3", solve_spread, (10_000, 3, 3), (10_000, 3, 1))
case("solve_large", solve_spread, (500, 500), (500, 4))
