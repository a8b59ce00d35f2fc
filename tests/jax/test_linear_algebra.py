"""JAX's linear algebra against NumPy and SciPy, as Tenon lowers it and as it is exported for other platforms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.special
from jax import lax
from jax.experimental import sparse
from jax.extend.random import threefry2x32_p
from jax.test_util import check_grads

linalg = lax.linalg
DTYPES = [np.float32, np.float64, np.complex64, np.complex128]
# The calls that JAX exports only when it is told to.
UNSTABLE = """
    lapack_{t}geqp3_ffi lapack_{t}ormqr_ffi lapack_{t}unmqr_ffi lapack_{t}gesvd_ffi tridiagonal_solve_perturbed_ffi
    cpu_csr_sparse_dense_ffi {v}solver_ormqr_ffi {v}solver_gesvdp_ffi {v}solver_syrk_ffi {v}sparse_gtsv2_ffi
    {v}_cholesky_update_ffi {v}_tridiagonal_solve_perturbed
"""


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


def noise(dtype, *shape):
    real, imaginary = np.random.default_rng(sum(shape)).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.issubdtype(dtype, np.complexfloating) else real).astype(dtype)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def near(got, wanted):
    got, wanted = np.asarray(got), np.asarray(wanted)
    assert got.shape == wanted.shape
    tolerance = 500 * np.finfo(got.dtype).eps * np.abs(wanted).max(initial=1) if got.dtype.kind in "fc" else 0
    np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance, equal_nan=False)


def lowered_for(platform):
    """Calls a function on Tenon, by way of an export for the platform, if there is one."""

    def call(function, *arguments):
        if platform:
            names = {name.format(t=t, v=v) for name in UNSTABLE.split() for t in "sdcz" for v in ("cu", "hip")}
            checks = [
                jax.export.DisabledSafetyCheck.platform(),
                *map(jax.export.DisabledSafetyCheck.custom_call, names),
            ]
            function = jax.export.export(jax.jit(function), platforms=[platform], disabled_checks=checks)(
                *arguments
            ).call
        return jax.tree.map(np.asarray, jax.jit(function)(*arguments))

    call.platform = platform
    return call


@pytest.fixture(
    params=[(None, dtype) for dtype in DTYPES]
    + [("cpu", np.float32), ("cuda", np.float64), ("cuda", np.complex64), ("rocm", np.float32)],
    ids=lambda it: f"{it[0] or 'own'}-{it[1].__name__}",
)
def setting(request):
    return lowered_for(request.param[0]), request.param[1]


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (4, 3), (3, 4), (7, 9)])
def test_lu_has_the_pivots_of_lapack(setting, shape):
    call, dtype = setting
    a = noise(dtype, 3, *shape)
    for matrix, factors, pivots, permutation in zip(a, *call(linalg.lu, a), strict=True):
        wanted, exchanges = scipy.linalg.lu_factor(matrix)
        near(factors, wanted)
        near(pivots, exchanges)
        count = min(shape)
        near(
            (np.tril(factors, -1) + np.eye(*shape, dtype=dtype))[:, :count] @ np.triu(factors)[:count],
            matrix[permutation],
        )


@pytest.mark.parametrize("order", [1, 3, 4, 6])
def test_cholesky_and_solves(setting, order):
    call, dtype = setting
    a, b = noise(dtype, 2, order, order), noise(dtype, 2, order, 2)
    definite = a @ adjoint(a) + np.eye(order, dtype=dtype)
    definite[1, 0, 0] = -1

    def function(a, definite, b):
        factor = jnp.linalg.cholesky(definite)
        transposed = linalg.triangular_solve(
            factor[0], b[0], left_side=True, lower=True, transpose_a=True, conjugate_a=True
        )
        return factor, transposed, jnp.linalg.solve(a, b), jnp.linalg.det(a.at[1, :, 0].set(0))

    factor, transposed, x, determinant = call(function, a, definite, b)
    near(factor[0], np.linalg.cholesky(definite[0]))
    assert np.isnan(factor[1][np.tril_indices(order)]).all()
    near(adjoint(factor[0]) @ transposed, b[0])
    near(a @ x, b)
    near(determinant, np.array([np.linalg.det(a[0]), 0], dtype))


@pytest.mark.parametrize("shape", [(6, 4), (3, 5)])
def test_qr_has_the_signs_of_lapack(setting, shape):
    call, dtype = setting
    a, c = noise(dtype, *shape), noise(dtype, shape[0], shape[0])

    def function(a, c):
        packed, taus = jnp.linalg.qr(a, mode="raw")
        products = [
            linalg.ormqr(packed.T, taus, c, left=left, transpose=t) for left in (True, False) for t in (True, False)
        ]
        return jnp.linalg.qr(a, mode="complete"), products

    (q, r), products = call(function, a, c)
    for got, wanted in zip(
        [q, r, *products], [*scipy.linalg.qr(a), adjoint(q) @ c, q @ c, c @ adjoint(q), c @ q], strict=True
    ):
        near(got, wanted)


@pytest.mark.parametrize("lower", [True, False])
def test_hermitian_matrices(setting, lower):
    call, dtype = setting
    a = noise(dtype, 5, 5)
    triangle = np.tril(a, -1) if lower else np.triu(a, 1)
    whole = triangle + adjoint(triangle) + np.diag(a.diagonal().real)

    def function(a):
        return (
            linalg.eigh(a, lower=lower, symmetrize_input=False),
            linalg.tridiagonal(a, lower=lower),
            jnp.linalg.eigvalsh(a + adjoint(a)),
        )

    (vectors, values), reduced, values_alone = call(function, a)
    near(values, np.linalg.eigvalsh(whole))
    near(vectors * values @ adjoint(vectors), whole)
    near(values_alone, np.linalg.eigvalsh(a + adjoint(a)))
    routine = scipy.linalg.get_lapack_funcs("hetrd" if a.dtype.kind == "c" else "sytrd", [a])
    for got, wanted in zip(reduced, routine(a, lower=lower), strict=False):
        near(got, wanted)


@pytest.mark.parametrize(("shape", "full"), [((6, 3), True), ((3, 5), False), ((4, 7), True)])
def test_svd(setting, shape, full):
    call, dtype = setting
    a, count = noise(dtype, 2, *shape), min(shape)
    algorithms = [None, linalg.SvdAlgorithm.QR]
    results = call(
        lambda a: ([linalg.svd(a, full_matrices=full, algorithm=it) for it in algorithms], jnp.linalg.svdvals(a)), a
    )
    near(results[1], np.linalg.svd(a, compute_uv=False))
    for left, values, right in results[0]:
        near(values, results[1])
        near(left[..., :count] * values[:, None] @ right[:, :count], a)
        for vectors in left[0], adjoint(right[0]):
            near(adjoint(vectors) @ vectors, np.eye(len(vectors) if full else count))


def test_tridiagonal_solve(setting):
    call, dtype = setting
    (below, on, above), b = noise(dtype, 3, 6), noise(dtype, 6, 2)
    a = np.diag(below[1:], -1) + np.diag(on) + np.diag(above[:-1], 1)
    for x in call(
        lambda *it: [linalg.tridiagonal_solve(*it, perturb_singular=p) for p in (False, True)], below, on, above, b
    ):
        near(a @ x, b)


@pytest.mark.parametrize("dtype", DTYPES)
def test_general_matrices(dtype):
    a = noise(dtype, 6, 6)

    def function(a):
        return linalg.eig(a), linalg.schur(a), jax.scipy.linalg.hessenberg(a, calc_q=True), linalg.qr(a, pivoting=True)

    (values, left, right), (t, q), hessenberg, pivoted = lowered_for(None)(function, a)
    wanted_values, wanted_left, wanted_right = scipy.linalg.eig(a, left=True)
    order = np.abs(values[:, None] - wanted_values).argmin(axis=1)
    near(values, wanted_values[order])
    for got, wanted in (left, wanted_left), (right, wanted_right):
        near(np.abs((got * wanted[:, order].conj()).sum(axis=0).real), np.ones(6))
    near(q @ t @ adjoint(q), a)
    assert not np.tril(t, -2).any()
    wanted = *scipy.linalg.hessenberg(a, calc_q=True), *scipy.linalg.qr(a, pivoting=True)
    for pair in zip([*hessenberg, *pivoted], wanted, strict=True):
        near(*pair)


def test_calls_that_jax_makes_only_beside_a_vendors_library():
    def call(target, results, a, **settings):
        shapes = [jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in results]
        return jax.tree.map(np.asarray, jax.jit(lambda a: jax.ffi.ffi_call(target, shapes)(a, **settings))(a))

    a = np.array([[1.0, -4.0], [1.0, 1.0]])
    real, vectors, status = ((2,), float), ((2, 2), complex), ((), np.int32)
    re, im, _, right, info = call(
        "cuhybrid_eig_real", [real, real, vectors, vectors, status], a, left=False, right=True
    )
    near(re + 1j * im, [1 + 2j, 1 - 2j])
    near(a @ right, right * (re + 1j * im))
    matrix = (2, 2), float
    packed = call("cusolver_geev_ffi", [matrix, ((2,), complex), matrix, matrix, status], a, left=False, right=True)[3]
    near(packed[:, 0] + 1j * packed[:, 1], right[:, 0])
    letters = {"mode": np.uint8(ord("V")), "sort": np.uint8(ord("N"))}
    near(call("lapack_dgees_ffi", [matrix, matrix, real, real, status, status], a, **letters)[2:4], [re, im])
    assert info == 0
    assert call("lapack_dgetrf_ffi", [matrix, ((2,), np.int32), status], np.ones((2, 2)))[2] == 2


def test_kernels_of_the_gpu_plugins():
    a, w = noise(np.float32, 4, 4), noise(np.float32, 4)
    words, factor = np.arange(20, dtype=np.uint32).reshape(4, 5) * 0x9E3779B1, np.linalg.cholesky(a @ a.T, upper=True)

    def function(a, w, words, factor):
        product = linalg.symmetric_product(a[:, :3], a + a.T, alpha=2.0, beta=0.5, symmetrize_output=True)
        return linalg.cholesky_update(factor, w), product, threefry2x32_p.bind(*words), lax.lgamma(w), lax.digamma(w)

    updated, product, bits, lgamma, digamma = lowered_for("cuda")(function, a, w, words, factor)
    near(updated, np.linalg.cholesky(a @ a.T + np.outer(w, w), upper=True))
    near(product, 2 * a[:, :3] @ a[:, :3].T + 0.5 * (a + a.T))
    with jax.default_device(jax.devices("cpu")[0]):
        near(bits, threefry2x32_p.bind(*words))
    near([lgamma, digamma], [scipy.special.gammaln(w), scipy.special.digamma(w)])


def test_pivots_out_of_range_exchange_nothing():
    permutation = lowered_for("cuda")(lambda it: linalg.lu_pivots_to_permutation(it, 5), np.int32([2, 9, -1, 4]))
    near(permutation, [2, 1, 0, 4, 3])


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_matrices_that_threads_share(dtype):
    a = noise(dtype, 400, 400)
    results = lowered_for(None)(lambda a: (linalg.lu(a), linalg.eigh(a), linalg.svd(a), jnp.linalg.eig(a)), a)
    (factors, _, permutation), (vectors, values), (left, singular, right), (eigenvalues, eigenvectors) = results
    near((np.tril(factors, -1) + np.eye(400, dtype=dtype)) @ np.triu(factors), a[permutation])
    near(vectors * values @ adjoint(vectors), (a + adjoint(a)) / 2)
    near(left * singular @ right, a)
    near(a @ eigenvectors, eigenvectors * eigenvalues)


@pytest.mark.parametrize("columns", [(), (3,)])
def test_sparse_product_exported_for_the_cpu(columns):
    a, b = noise(np.float32, 5, 4), noise(np.float32, 4, *columns)
    a[a < 0.3] = a[2] = 0
    compressed = sparse.BCSR.fromdense(a, nse=15)
    product = lowered_for("cpu")(
        lambda *it: sparse.BCSR(it[:3], shape=a.shape) @ it[3],
        compressed.data,
        compressed.indices,
        compressed.indptr,
        b,
    )
    near(product, a @ b)


def test_calls_exported_for_the_tpu():
    a = noise(np.float32, 5, 5)

    def function(a):
        return linalg.lu(a)[0], jnp.linalg.qr(a)[0], linalg.eigh(a, implementation=linalg.EighImplementation.JACOBI)[1]

    wanted = scipy.linalg.lu_factor(a)[0], np.linalg.qr(a)[0], np.linalg.eigvalsh((a + a.T) / 2)
    for pair in zip(lowered_for("tpu")(function, a), wanted, strict=True):
        near(*pair)


def test_empty_and_single_entries():
    def function(tall, wide, none, single):
        results = (
            linalg.lu(tall),
            linalg.lu(wide),
            linalg.householder_product(jnp.ones((3, 2)), wide[:, 0]),
            linalg.svd(tall),
        )
        square = [linalg.eigh, linalg.eig, linalg.schur, linalg.hessenberg]
        return results, [it(a) for it in square for a in (none, single)], linalg.tridiagonal(single)

    arguments = np.ones((3, 0)), np.ones((0, 3)), np.ones((0, 2, 2)), np.full((2, 1, 1), 3.0)
    with jax.default_device(jax.devices("cpu")[0]):
        wanted = jax.jit(function)(*arguments)
    jax.tree.map(near, lowered_for(None)(function, *arguments), wanted)


def test_what_is_not_finite_gives_nan():
    a = noise(np.float32, 3, 5, 5)
    a[0, 3, 1], a[1, 2, 2] = np.nan, np.inf
    for result in jax.tree.leaves(
        lowered_for(None)(lambda a: (linalg.eigh(a), linalg.svd(a), linalg.eig(a), linalg.schur(a)), a)
    ):
        assert np.isnan(result[:2]).all()
        assert np.isfinite(result[2]).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda a: jnp.linalg.slogdet(a)[1] + jnp.linalg.inv(a[:3, :3]).sum(),
        lambda a: jnp.linalg.qr(a[:, :3]),
        lambda a: jnp.linalg.eigh(a)[1] ** 2,
        lambda a: jnp.linalg.pinv(a[:2]) * jnp.linalg.svdvals(a)[0],
        lambda a: jnp.abs(jnp.linalg.eigvals(a)).sum(),
        lambda a: linalg.tridiagonal_solve(a[0].at[0].set(0), a[1], a[2].at[-1].set(0), a),
    ],
    ids=["lu", "qr", "eigh", "svd", "eig", "tridiagonal_solve"],
)
def test_gradients(function):
    check_grads(jax.jit(function), [noise(np.float64, 5, 5)], order=1, modes=["rev"], eps=1e-6)


def test_singular_values_that_differ_only_by_rounding():
    scales = np.linspace(1, 2, 2000)[:, None]
    rotations = np.linalg.qr(noise(np.float64, 2000, 2, 2))[0]
    near(jnp.linalg.svdvals(rotations * scales[..., None]), np.repeat(scales, 2, axis=1))
