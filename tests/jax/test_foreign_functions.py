"""C++ handlers that were written for XLA, registered through `jax.ffi`."""

import ctypes
import gc
import re
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import ffi, lax
from numpy.testing import assert_array_equal

import handlers
import tenon
from peer import PLATFORM, on

X = np.arange(6, dtype=np.float32)
COUNTER = """
from jax import ffi
import ctypes
library.counter_id.restype = library.counter_info.restype = ctypes.c_void_p
capsules = {"type_id": ffi.pycapsule(library.counter_id()), "type_info": ffi.pycapsule(library.counter_info())}
ffi.register_ffi_type("counter", capsules)
stages = {"instantiate": library.MakeCounter, "prepare": library.PrepareCounter, "execute": library.Count}
ffi.register_ffi_target("count", {stage: ffi.pycapsule(handler) for stage, handler in stages.items()})
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    library = handlers.build(tmp_path_factory.mktemp("handlers"))
    for name in "RowSums", "Increment", "Describe", "SquareLater", "Reverse":
        ffi.register_ffi_target(name, ffi.pycapsule(library[name]))
    exec(COUNTER, {"library": library})
    return library


def row_sums(x, target="RowSums", **options):
    return ffi.ffi_call(target, jax.ShapeDtypeStruct(x.shape[:1], x.dtype), **options)(x, factor=np.float32(2))


def test_one_registration_serves_tenon_and_xla(library):
    x = X.reshape(2, 3)
    for platform in PLATFORM, "cpu":
        assert_array_equal(on(platform, lambda x: row_sums(x + 1) + 1, x), [(x + 1).sum(1) * 2 + 1])


def test_a_handler_gets_the_layout_that_it_asks_for(library):
    x = X.reshape(2, 3)
    assert_array_equal(row_sums(x, input_layouts=[(1, 0)]), x.T.reshape(2, 3).sum(1) * 2)


def test_an_aliased_result_is_updated_in_a_loop_and_the_argument_is_kept(library):
    increment = ffi.ffi_call("Increment", X, input_output_aliases={0: 0})
    x = jnp.array(X)
    assert_array_equal(jax.jit(lambda x: lax.fori_loop(0, 5, lambda _, x: increment(x), x) - x)(x), np.full(6, 5))
    assert_array_equal(x, X)


def test_attributes_types_and_errors_are_those_of_xla(library):
    def describe(*arrays):
        numbers = {"flag": True, "small": np.int8(-3), "large": np.uint64(2**62 + 1), "real": 0.5}
        others = {"text": "a b", "list": np.array([4, 5], np.int32), "nested": {"a": "", "z": np.int64(9)}}
        return ffi.ffi_call("Describe", X)(*arrays, **numbers, **others)

    arrays = [np.zeros(1, jnp.dtype(name)) for name in ("bool", "uint16", "bfloat16", "complex64", "float8_e5m2")]
    message = r"OUT_OF_RANGE: 1 -3 4611686018427387905 0.500000 a b \[4,5,\] 9 on 0: 1 7 16 15 19\."
    for platform in PLATFORM, "cpu":
        with pytest.raises(Exception, match=message):
            on(platform, describe, *arrays)


def test_each_call_has_a_state_that_lives_as_long_as_its_program(library):
    def count(first):
        return ffi.ffi_call("count", jax.ShapeDtypeStruct((), np.int32), has_side_effect=True)(first=np.int32(first))

    live, preparations = (ctypes.c_int.in_dll(library, name) for name in ("live_counters", "preparations"))
    both = jax.jit(lambda: jnp.stack([count(10), count(20)]))
    assert_array_equal([both(), both(), both()], [[10, 20], [11, 21], [12, 22]])
    assert (live.value, preparations.value) == (2, 6)
    with pytest.raises(Exception, match="a counter cannot start below 0"):
        jax.jit(lambda: count(-1)).lower().compile()
    jax.effects_barrier()
    del both
    jax.clear_caches()
    gc.collect()
    assert live.value == 0


def test_a_handler_may_finish_later_on_the_thread_pool(library):
    square = jax.jit(lambda x: ffi.ffi_call("SquareLater", x)(x) + 1)
    x = np.arange(500, dtype=np.float32)
    for _ in range(20):
        assert_array_equal(square(x), x * x + 1)
    with pytest.raises(Exception, match="an element is negative"):
        square(x - 1).block_until_ready()


def test_a_handler_gets_scratch_memory(library):
    reverse = ffi.ffi_call("Reverse", X)
    assert_array_equal(jax.jit(lambda x: lax.fori_loop(0, 101, lambda _, x: reverse(x), x))(X), X[::-1])


def test_a_target_for_tenon_comes_before_one_for_the_cpu(library):
    ffi.register_ffi_target("either", ffi.pycapsule(library.Reverse), platform=PLATFORM)
    ffi.register_ffi_target("either", ffi.pycapsule(library.SquareLater), platform="cpu")
    either = ffi.ffi_call("either", X)
    assert_array_equal([on(PLATFORM, either, X), on("cpu", either, X)], [[X[::-1]], [X * X]])


def test_what_cannot_be_served_is_refused(library):
    with pytest.raises(Exception, match="`absent` is not supported: no FFI handler is registered"):
        ffi.ffi_call("absent", X)(X)
    with pytest.raises(Exception, match="cannot take or give elements of i4"):
        ffi.ffi_call("Reverse", X)(jnp.zeros(6, jnp.int4))
    with pytest.raises(Exception, match="only a run on a GPU has a stream"):
        ffi.register_ffi_target("halves", ffi.pycapsule(library.ExchangeHalves))
        ffi.ffi_call("halves", X)(X, driver="", function="").block_until_ready()
    with pytest.raises(ValueError, match=r"built for version 1\.0"):
        ffi.register_ffi_target("major", ffi.pycapsule(library.OfTheNextMajorVersion), platform=PLATFORM)


def test_a_later_minor_version_is_served_but_for_its_new_functions(library):
    ffi.register_ffi_target("later", ffi.pycapsule(library.OfALaterMinorVersion), platform=PLATFORM)
    assert_array_equal(ffi.ffi_call("later", X, input_output_aliases={0: 0})(X), X)
    with pytest.raises(Exception, match=r"UNIMPLEMENTED.*newer than Tenon"):
        ffi.ffi_call("later", X)(X, X).block_until_ready()


def test_a_handler_learns_its_devices_position(library, python):
    program = f"""
import ctypes, jax, numpy as np
jax.ffi.register_ffi_target("position", jax.ffi.pycapsule(ctypes.CDLL({library._name!r}).Position))
call = jax.ffi.ffi_call("position", jax.ShapeDtypeStruct((1, 4), "int32"))
mesh = jax.sharding.Mesh(jax.devices()[::-1], "x")
on_each = jax.shard_map(call, mesh=mesh, in_specs=(), out_specs=jax.P("x"), check_vma=False)
print(np.asarray(jax.jit(on_each)()).tolist())
"""
    printed = python("-c", program, JAX_PLATFORMS=PLATFORM, TENON_CPU_DEVICES="2").stdout
    assert printed == "[[0, 0, 1, 2], [0, 1, 1, 2]]\n"


@pytest.mark.parametrize("platforms", [PLATFORM, f"cpu,{PLATFORM}"])
def test_what_is_registered_before_jax_starts_is_kept(library, python, platforms):
    # XLA's backend cannot start with a type and its handler both waiting for it.
    program = f"""
import ctypes, jax, numpy as np
library, x = ctypes.CDLL({library._name!r}), np.arange(2, dtype=np.float32)
jax.ffi.register_ffi_target("reverse", jax.ffi.pycapsule(library.Reverse))
{COUNTER if platforms == PLATFORM else ""}
with jax.default_device(jax.devices({PLATFORM!r})[0]):
    print(jax.ffi.ffi_call("reverse", x)(x))
"""
    process = python("-c", program, JAX_PLATFORMS=platforms)
    assert (process.stdout, process.stderr) == ("[1. 0.]\n", "")


def test_a_handler_can_be_registered_through_the_loaders_c_function(library):
    loader, api = ctypes.CDLL(str(tenon.plugin_path().with_name("libtenon_loader.so"))), ctypes.c_void_p()
    loader.tenon_plugin_open.restype = loader.tenon_plugin_register_handler.restype = ctypes.c_void_p
    assert loader.tenon_plugin_open(bytes(tenon.plugin_path()), ctypes.byref(api)) is None
    assert loader.tenon_plugin_register_handler(api, b"from C", library.Reverse) is None
    assert_array_equal(ffi.ffi_call("from C", X)(X), X[::-1])


def test_tenons_definitions_of_the_interface_agree_with_jaxlibs_header(tmp_path):
    """Rewrites the Rust structs in C++, where a compiler can compare them. An older header lacks some of the names."""
    source = "".join(path.read_text() for path in sorted((Path(__file__).parents[2] / "crates/abi/src/ffi").iterdir()))
    header = Path(ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
    known = set(re.findall(r"\w+", re.sub("//.*", "", header)))
    structs = dict(re.findall(r"repr\(C\).*\n.*\npub struct (\w+) \{([^}]*)\}", source))
    definitions, checks = {}, []

    def define(name):
        members = ""
        for field, kind in re.findall(r"pub (?:r#)?(\w+):\s+([\w*]+)", structs[name]):
            is_narrow = re.fullmatch(r"c_u?int|[iu]32|XLA_FFI_\w+(Type|Stage)", kind)
            kind = define(kind) if kind in structs else "int32_t" if is_narrow else "int64_t"
            members += f"{kind} {field};"
            if name in known and field in known:
                checks.append(f"offsetof(Our{name}, {field}) == offsetof({name}, {field})")
                # Tenon reads only the start of a bundle, which has grown.
                checks.extend([f"sizeof(Our{name}::{field}) == sizeof({name}::{field})"] * (field != "bundle"))
        definitions.setdefault(name, f"struct Our{name} {{{members}}};")
        return f"Our{name}"

    for name in structs:
        define(name)
    for name, field in re.findall(r"(?m)^    (XLA_FFI_\w+): (\w+)(?:\.\.=\w+)?,$", source):
        # Tenon accepts less than the whole of the first two, and the table has grown.
        if name in known and not re.search("Register_Args|GetDetails_Args|_Api$", name):
            checks.append(f"XLA_FFI_STRUCT_SIZE(Our{name}, {field}) == {name}_STRUCT_SIZE")
    constants = re.findall(r"pub const (\w+): \w+ = (\d+);", source)
    checks += [f"{name} == {value}" for name, value in constants if not name.endswith("MINOR")]
    assert len(set(checks)) > 300
    lines = [header, *definitions.values(), *(f"static_assert({check});" for check in checks)]
    (tmp_path / "check.cpp").write_text("\n".join(lines))
    subprocess.run([handlers.COMPILER, "-std=c++17", "-fsyntax-only", tmp_path / "check.cpp"], check=True)
