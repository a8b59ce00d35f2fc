"""Tenon in the place of XLA's GPU platforms. `cargo xtask test libraries` also runs these beside XLA's plugin."""

import importlib
import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax._src.interpreters import mlir
from jax.experimental import checkify, sparse
from jax.experimental.buffer_callback import buffer_callback
from jax.experimental.layout import Format, Layout
from jax.experimental.sparse.linalg import spsolve
from numpy.testing import assert_allclose, assert_array_equal

from tenon._jax_private import rules

X = np.arange(6, dtype=np.float32)
A = np.float32([[4, 1, 0], [1, 3, 1], [0, 1, 2]])
# JAX's own rules for these make programs that Tenon runs.
SERVED = "check debug_callback debug_print device_put pbroadcast pbroadcast_dynamic pbroadcast_start psend precv"
# Only rules that Tenon replaces lead to these.
UNREACHED = "coo_spmm coo_spmv csr_spmm csr_spmv"
# A program gets these only by asking for cuDNN, and Tenon refuses them when it compiles.
CUDNN = "cudnn_fusion rnn_fwd rnn_bwd " + " ".join(
    f"dot_product_attention{kind}_{way}" for kind in ("", "_fp8") for way in ("fwd", "bwd")
)


def solve_sparsely(a):
    indices, starts = np.int32([0, 1, 0, 1, 2, 1, 2]), np.int32([0, 2, 5, 7])
    return spsolve(a[A != 0], indices, starts, a[0])


def checked(a):
    return checkify.checkify(lambda a: (checkify.check(a[0, 0] > 0, "negative"), a)[1])(a)[1]


# Programs for which JAX has a rule of its own on a GPU.
PROGRAMS = {
    "elementary": lambda a: lax.asin(a / 5) + lax.logistic(a) + lax.lgamma(a + 1) + lax.digamma(a + 1),
    "random": lambda a: jax.random.normal(jax.random.key(0), a.shape),
    "cumsum": lambda a: jnp.cumsum(a, 1),
    "fft": lambda a: jnp.fft.irfft2(jnp.fft.rfft2(a), a.shape),
    "scatter": lambda a: (a + 1j).at[np.array([0, 0])].add(2j).at[1].subtract(1),
    "pooling": jax.grad(lambda a: lax.reduce_window(a, -np.inf, lax.max, (2, 2), (1, 1), "SAME").sum()),
    "ragged": lambda a: lax.ragged_dot(a, jnp.stack([a, -a]), jnp.int32([1, 2])),
    "solve": lambda a: jnp.linalg.solve(a, a[0]),
    "cholesky": lambda a: lax.linalg.cholesky_update(jnp.linalg.cholesky(a).T, a[0]),
    "symmetric": lambda a: lax.linalg.symmetric_product(a, a, symmetrize_output=True),
    "qr": lambda a: [abs(jnp.linalg.qr(a)[0]), abs(jax.scipy.linalg.qr(a, pivoting=True)[1])],
    "spectra": lambda a: [jnp.linalg.eigvalsh(a), jnp.linalg.svdvals(a), jnp.sort(jnp.linalg.eigvals(a).real)],
    "tridiagonal": lambda a: lax.linalg.tridiagonal_solve(a[0].at[0].set(0), a[1] + 5, a[2].at[2].set(0), a),
    "bcoo": lambda a: sparse.BCOO.fromdense(a, nse=7) @ a,
    "bcsr": lambda a: sparse.BCSR.fromdense(a, nse=7) @ a,
    "coo": lambda a: [(it := sparse.COO.fromdense(a, nse=7)) @ a, it @ a[0], it.todense()],
    "csr": lambda a: [(it := sparse.CSR.fromdense(a, nse=7)) @ a, it @ a[0], it.todense()],
    "spsolve": solve_sparsely,
    "checkify": checked,
}


def test_every_rule_that_jax_has_for_the_vendor_is_served_or_replaced(platform):
    for module in "jax.experimental.rnn", "jax._src.cudnn.scaled_matmul_stablehlo", "jax._src.cudnn.fusion":
        importlib.import_module(module)
    vendor = platform.removeprefix("tenon_")
    kept = {it.name for it in mlir._platform_specific_lowerings[vendor] if not rules.preferred(it, vendor, platform)}
    assert kept <= {*SERVED.split(), *UNREACHED.split(), *CUDNN.split()}


def test_programs_with_such_rules_give_the_cpus_results(platform):
    everything = jax.jit(lambda a: {name: program(a) for name, program in PROGRAMS.items()})
    with jax.default_matmul_precision("highest"):
        ours, theirs = (everything(jax.device_put(A, jax.devices(name)[0])) for name in (platform, "cpu"))
    for name in PROGRAMS:
        assert_allclose(
            *(np.concatenate(jax.tree.leaves(it[name]), None) for it in (ours, theirs)), 1e-4, 1e-4, err_msg=name
        )


@pytest.mark.parametrize("dtype", ["int4", "bfloat16"])
def test_a_callback_gets_arrays_of_any_type_and_size(platform, dtype):
    arrays = X.astype(jnp.dtype(dtype)), np.zeros((0, 2), "i"), np.float32(3)
    results = jax.jit(lambda *all: jax.pure_callback(lambda *got: got[::-1], all[::-1], *all))(*arrays)
    for result, array in zip(results, arrays[::-1], strict=True):
        assert_array_equal(np.asarray(result), array, strict=True)


def test_a_buffer_callback_gets_the_gpus_memory_if_xlas_plugin_is_installed(platform):
    seen = []
    call = jax.jit(buffer_callback(lambda context, _, x: seen.append((context.stream, x.__dlpack_device__())), X))
    if platform == "tenon_cuda" and importlib.util.find_spec("jax_cuda13_plugin"):
        call(X).block_until_ready()
        [(stream, (kind, _))] = seen
        assert stream and kind == 2
    else:
        with pytest.raises(RuntimeError, match=r"xla_buffer_python_gpu_callback.*no FFI handler is registered"):
            call(X)


def dlpack(stand_in):
    first, _ = jax.devices()
    x = jax.jit(lambda x: x.reshape(2, 3) + 1)(X)
    assert x.__dlpack_device__() == ({"tenon_cuda": 2, "tenon_rocm": 10}[stand_in.platform], 2)
    column_major = jax.device_put(x, Format(Layout((1, 0)), x.sharding))
    for array in x, column_major:
        with stand_in.counting() as counts:
            view = jnp.from_dlpack(array)
        assert (view.device, view.unsafe_buffer_pointer(), counts["copies"]) == (
            first,
            array.unsafe_buffer_pointer(),
            0,
        )
        # A view is never written, and it keeps the memory.
        assert_array_equal(jax.jit(jnp.negative, donate_argnums=0)(jnp.from_dlpack(array)), -1 - X.reshape(2, 3))
        copy = jnp.from_dlpack(array, copy=True)
        assert copy.unsafe_buffer_pointer() != array.unsafe_buffer_pointer()
        array.delete()
        assert_array_equal([view * 1, copy * 1], [X.reshape(2, 3) + 1] * 2)


def test_dlpack_shares_a_gpus_memory_under_the_drivers_number(isolated):
    isolated(dlpack, TENON_GPU_DEVICES="2,0")


def scatter_sum(stand_in, **options):
    """Whether it used atomic updates."""
    terms, places = np.random.default_rng(0).normal(size=300).astype("f"), np.arange(300) % 7
    with stand_in.counting() as counts:
        sums = jax.jit(jax.ops.segment_sum, static_argnums=2, compiler_options=options)(terms, places, 7)
        assert_allclose(sums, np.bincount(places, terms), 1e-4)
    return counts["atomics"] > 0


def test_determinism_rules_out_atomic_sums_of_floats(stand_in):
    assert scatter_sum(stand_in)
    assert not scatter_sum(stand_in, xla_gpu_deterministic_ops=True)
    assert not scatter_sum(stand_in, xla_gpu_exclude_nondeterministic_ops=True)
    with pytest.raises(RuntimeError, match="xla_gpu_ftz is refused"):
        scatter_sum(stand_in, xla_gpu_ftz=True)


def xlas_variables(stand_in):
    assert not scatter_sum(stand_in)
    [device, *_] = jax.devices()
    assert device.memory_stats()["bytes_limit"] == int(device.memory_bytes) // 4


def test_xlas_variables_for_determinism_and_memory_are_honoured(isolated):
    isolated(xlas_variables, XLA_FLAGS="--xla_gpu_deterministic_ops=true", XLA_PYTHON_CLIENT_MEM_FRACTION="0.25")
