"""Operations, over the types they are defined on, give what JAX's own CPU backend gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special

from peer import PLATFORM, compare, on, sample

FLOATS = ["bfloat16", "float16", "float32", "float64"]
COMPLEX = ["complex64", "complex128"]
INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
NARROW = ["int4", "uint4", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float4_e2m1fn"]
EVERY_WIDTH = ["bool", "int8", "bfloat16", "float32", "int64", "complex64", "complex128"]
# Not a multiple of any vector's length.
LENGTH = 131


def over(name, values):
    return pytest.mark.parametrize(name, values)


def with_specials(x):
    return np.concatenate([x, np.array([0.0, -0.0, 1.0, -1.0, 0.5, 2.5, np.inf, -np.inf, np.nan]).astype(x.dtype)])


def apply_each(names, *arguments):
    compare(lambda *xs: [getattr(lax, name)(*xs) for name in names.split()], *arguments)


@over("dtype", FLOATS)
@over(
    "names",
    [
        "abs neg sign floor ceil round is_finite sqrt rsqrt cbrt square",
        "exp exp2 expm1 log log1p logistic tanh erf",
        "sin cos tan asin acos atan sinh cosh asinh acosh atanh",
    ],
)
def test_real_functions(names, dtype):
    apply_each(names, with_specials(sample(dtype, LENGTH)))


@over("dtype", ["float32", "float64"])
def test_special_functions(dtype):
    def functions(x, y):
        unary = [special.erfc(x), special.gammaln(y), special.digamma(y), special.i0e(x), special.i1e(x)]
        return *unary, special.erfinv(jnp.tanh(x / 3)), special.gammainc(y, abs(x)), special.zeta(y + 1, y)

    compare(functions, sample(dtype, LENGTH), abs(sample(dtype, LENGTH, seed=1)) + 0.1, slack=5)


@over("dtype", COMPLEX)
def test_complex_functions(dtype):
    x, y = sample(dtype, LENGTH), sample(dtype, LENGTH, seed=1)
    apply_each("abs neg sign real imag conj sqrt rsqrt exp expm1 log log1p sin cos tan tanh asin acosh atanh", x)
    apply_each("add sub mul div pow eq", x, y)


@over("dtype", FLOATS)
def test_real_arithmetic(dtype):
    x, y = with_specials(sample(dtype, LENGTH)), with_specials(sample(dtype, LENGTH, seed=1))
    apply_each("add sub mul div rem pow max min atan2 eq ne lt le gt ge", x, np.roll(y, -2))


@over("dtype", INTEGERS)
def test_integer_arithmetic(dtype):
    x, y = sample(dtype, LENGTH), sample(dtype, LENGTH, seed=1)
    x[:3], y[:3] = np.iinfo(dtype).min, np.array([0, -1, 1]).astype(dtype)
    apply_each("add sub mul div rem max min bitwise_and bitwise_or bitwise_xor eq lt ge", x, y)
    apply_each("shift_left shift_right_logical shift_right_arithmetic", x, y % 70)
    apply_each("neg sign bitwise_not population_count clz", x)


@over("dtype", ["bool", *INTEGERS, *FLOATS, *NARROW])
def test_conversions(dtype):
    x = sample(dtype, LENGTH)
    if dtype == "float4_e2m1fn":
        x = x[x.astype("float32") > -6]  # XLA converts -6 to the least int8
    targets = ["bool", "int8", "uint16", "int32", "uint32", "int64", *FLOATS, "complex64"]
    compare(lambda x: [x.astype(target) for target in targets], x, x64=True)
    compare(lambda x: x.astype(dtype), abs(sample("float32", LENGTH)), x64=True)


@over("dtype", EVERY_WIDTH)
def test_movement(dtype):
    def move(x):
        padded = lax.pad(x, x[0, 0, 0], [(1, -1, 0), (0, 2, 1), (-3, 4, 2)])
        joined = jnp.concatenate([x[:, :2], x[::-1, 3:, ::-1]], 1)
        return x.transpose(2, 0, 1), x.reshape(35, 19).T, x[1::2, ::-3], padded, joined, jnp.tile(x[:, :1], (2, 3, 1))

    compare(move, sample(dtype, 5, 7, 19))


@over("dtype", EVERY_WIDTH)
def test_indexing(dtype):
    def index(x, i):
        reads = x[i], x[:, i], x[i, i], x.at[i].get(mode="fill", fill_value=0), jax.vmap(lambda r, i: r[i])(x[:6], i)
        updated = lax.dynamic_update_slice(x, x[:2, :3], (i[0], i[2]))
        return *reads, lax.dynamic_slice(x, (i[1], i[2]), (3, 4)), updated, x.at[i].set(x[:6], mode="drop")

    compare(index, sample(dtype, 9, 21), np.array([3, -1, 40, 0, 7, 5], np.int32))


@over("dtype", ["int8", "uint32", "float32", "float64"])
def test_scatters_that_collide(dtype):
    def scatter(x, i, y):
        return x.at[i].add(y), x.at[i].max(y), x.at[i].min(y), x.at[i, i].add(y[:, 0])

    compare(scatter, sample(dtype, 9, 21), sample("uint32", 40) % 11, sample(dtype, 40, 21))


@over("dtype", ["bool", "uint8", "int4", "int32", "int64", "float32"])
@over("count", [256, 1000])
def test_many_single_elements_are_scattered(dtype, count):
    def scatter(x, i, y):
        per_row = jax.vmap(lambda row, at, values: row.at[at].min(values))(x, i.reshape(4, -1), y.reshape(4, -1))
        return x[0].at[i].max(y), x.at[i % 5, i].max(y[::-1]), per_row, jnp.bincount(i, length=30)

    compare(scatter, sample(dtype, 4, 37), sample("int32", count) % 90 - 45, sample(dtype, count))


@over("dtype", ["bool", "int8", "uint32", "int64", "bfloat16", "float32", "float64"])
@over("axis", [0, 1, 2, (0, 2), None])
def test_reductions(dtype, axis):
    def reduce(x):
        along = axis if isinstance(axis, int) else -1
        return x.sum(axis), x.max(axis), x.min(axis), x.any(axis), x.argmax(along), x.argmin(along)

    compare(reduce, sample(dtype, 5, 37, 70), slack=1 if dtype == "bfloat16" else 20)


@over("dtype", ["int32", "float32"])
@over("axis", [0, 1])
def test_cumulative_reductions(dtype, axis):
    def cumulate(x):
        return lax.cumsum(x, axis), lax.cummax(x, axis, reverse=True), lax.cumprod(x[:6, :6], axis)

    compare(cumulate, sample(dtype, 33, LENGTH), slack=5)


@over("dtype", ["int8", "uint32", "bfloat16", "float32", "float64"])
def test_sorting(dtype):
    def sort(x):
        two_keys = lax.sort((x > 1, x), num_keys=2)
        return jnp.sort(x, 0), jnp.argsort(x), two_keys, lax.top_k(x, 5), jnp.searchsorted(jnp.sort(x[0]), x[1])

    compare(sort, sample(dtype, 6, LENGTH))


@over("dtype", ["int8", "int32", "bfloat16", "float32", "float64", "complex64"])
@over(
    "equation,left,right",
    [
        ("ik,kj->ij", (37, 50), (50, 67)),
        ("ki,jk->ji", (50, 37), (3, 50)),
        ("k,kj->j", (130,), (130, 70)),
        ("bik,kbj->bij", (3, 5, 9), (9, 3, 17)),
        ("ikl,lk->i", (7, 4, 5), (5, 4)),
        ("i,j->ij", (9,), (18,)),
    ],
)
def test_products(dtype, equation, left, right):
    compare(lambda x, y: jnp.einsum(equation, x, y), sample(dtype, *left), sample(dtype, *right, seed=1), slack=5)


@over(
    "settings",
    [
        {},
        {"window_strides": (2, 3), "padding": "VALID"},
        {"padding": ((2, -1), (0, 3)), "lhs_dilation": (2, 1), "rhs_dilation": (1, 2)},
        {"feature_group_count": 2},
        {"feature_group_count": 4},
        {"batch_group_count": 2},
    ],
)
@over("layout", [("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")])
def test_convolutions_and_their_gradients(settings, layout):
    settings = {"window_strides": (1, 1), "padding": "SAME", "dimension_numbers": layout} | settings
    input_sizes = {"N": 2, "H": 9, "W": 11, "C": 4}
    filter_sizes = {"H": 3, "W": 2, "I": 4 // settings.get("feature_group_count", 1), "O": 8}

    def both_ways(x, w):
        y, pull_back = jax.vjp(lambda x, w: lax.conv_general_dilated(x, w, **settings), x, w)
        return y, pull_back(jnp.sign(y))

    x, w = sample("float32", *map(input_sizes.get, layout[0])), sample("float32", *map(filter_sizes.get, layout[1]))
    compare(both_ways, x, w, slack=5)


@over("initial,combine", [(0.0, lax.add), (-np.inf, lax.max)])
def test_pooling_and_its_gradient(initial, combine):
    def pool(x):
        return lax.reduce_window(x, initial, combine, (1, 3, 2), (1, 2, 1), "SAME")

    compare(lambda x: (pool(x), jax.grad(lambda x: (pool(x) ** 2).sum())(x)), sample("float32", 3, 10, 19))


@over("shape", [(3, 16), (2, 6, 15)])
def test_fourier_transforms(shape):
    def transform(x, z):
        return jnp.fft.rfft(x), jnp.fft.irfft(jnp.fft.rfft(x), shape[-1]), jnp.fft.fft2(z), jnp.fft.ifft(z)

    compare(transform, sample("float32", *shape), sample("complex64", *shape), slack=5)


@over("dtype", ["float32", "float64", "complex64"])
def test_linear_systems(dtype):
    def solve(a, b):
        a = a @ a.mT.conj() + 30 * jnp.eye(7, dtype=dtype)
        factor = jnp.linalg.cholesky(a)
        triangular = jax.scipy.linalg.solve_triangular(factor, b, trans="C", lower=True)
        return factor, triangular, jnp.linalg.solve(a, b), jnp.linalg.slogdet(a)

    compare(solve, sample(dtype, 2, 7, 7), sample(dtype, 2, 7, 3), slack=5)


@over("generator", ["threefry2x32", "rbg"])
def test_random_numbers(generator):
    def draw(seed):
        key = jax.random.key(seed, impl=generator)
        bits = [jax.random.bits(key, (5, 7), dtype) for dtype in ("uint8", "uint32")]
        return bits, jax.random.normal(key, (LENGTH,)), jax.random.permutation(key, 20)

    compare(draw, np.uint32(7))


def test_control_flow_and_its_gradient():
    def run(x, count):
        def step(carry, row):
            branches = [jnp.sin, lambda y: y * x[0], lambda y: y + row]
            carry = lax.switch(jnp.argmax(row) % 3, branches, carry)
            return lax.cond(row[0] > 0, jnp.tanh, jnp.negative, carry), carry.sum()

        halved = lax.while_loop(lambda y: abs(y).max() > 0.1, lambda y: y / 2, x)
        shifted = lax.fori_loop(0, count, lambda i, y: y.at[i].add(y[i - 1]), x)
        return halved, shifted, jax.value_and_grad(lambda x: lax.scan(step, x[0], x)[1].sum())(x)

    compare(run, sample("float32", 12, 5), np.int32(7), slack=5)


def test_a_mesh_of_one_device():
    def run(x):
        def body(x):
            return lax.psum(x, "i") + lax.all_gather(x, "i", tiled=True) + lax.axis_index("i")

        mesh = jax.sharding.Mesh(np.array([jax.config.jax_default_device]), ("i",))
        return jax.shard_map(body, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i"))(x)

    compare(run, sample("float32", 4, 3))


def test_approximate_top_k_is_exact():
    x = sample("float32", 4, 500)
    values, positions = jax.jit(lambda x: lax.approx_max_k(x, 6))(x)
    np.testing.assert_array_equal(positions, np.argsort(-x)[:, :6])
    np.testing.assert_array_equal(values, -np.sort(-x)[:, :6])


@pytest.mark.parametrize(("low", "high", "dtype"), [(-2, 6, "float32"), (-2, 6, "bfloat16"), (-3, 5, "int32")])
def test_stateful_random_numbers_are_uniform_and_fresh(low, high, dtype):
    def draws(low, high):
        return lax.map(lambda _: lax.rng_uniform(low, high, (4096,)), jnp.arange(2))

    rows = np.concatenate([on(PLATFORM, draws, *jnp.array([low, high], dtype))[0] for _ in range(2)]).astype(float)
    assert rows.min() >= low
    assert rows.max() < high
    # Each count has a deviation of 42, and bf16 rounds a few dozen up.
    assert np.allclose(np.histogram(rows, 8, (low, high))[0], 2048, atol=350)
    assert len({row.tobytes() for row in rows}) == 4


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_packing_narrow_integers(dtype):
    def turn(x):
        nibbles = lax.bitcast_convert_type(x, jnp.int4)
        return nibbles.astype(jnp.int8), lax.bitcast_convert_type(lax.bitcast_convert_type(nibbles, jnp.uint4), dtype)

    x = sample(dtype, 3, 7)
    nibbles, again = on(PLATFORM, turn, x)
    octets = x.view(np.int8).reshape(3, 7, -1)
    assert np.array_equal(nibbles, np.stack([(octets << 4) >> 4, octets >> 4], -1).reshape(3, 7, -1))
    assert np.array_equal(again, x)


def test_every_narrow_float_rounds_as_its_definition_says():
    x = np.concatenate([np.linspace(-9, 9, 577), 1.5 ** np.arange(-40, 40), [0, -0.0, np.inf]], dtype=np.float32)
    names = [name for name in dir(jnp) if name.startswith(("float4_", "float6_", "float8_"))]
    assert len(names) >= 9
    for dtype in (getattr(jnp, name) for name in names):
        (rounded,) = on(PLATFORM, lambda x, dtype=dtype: lax.optimization_barrier(x.astype(dtype)).astype("float32"), x)
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(rounded, x.astype(dtype).astype("float32"), err_msg=str(dtype))
