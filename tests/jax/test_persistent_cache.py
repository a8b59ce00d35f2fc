"""JAX's persistent compilation cache."""

import collections
import json

from jax._src.compilation_cache import compress_executable, decompress_executable

from peer import PLATFORM

PROGRAM = """
import json, jax, jax.numpy as jnp, numpy as np
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.rpartition("/")[2]))
print(json.dumps([float(jax.jit(lambda x: jnp.sum(x * x))(np.arange(100.0))), events]))
"""


def test_a_second_process_hits_the_cache_and_a_damaged_entry_is_compiled_again(python, tmp_path):
    def run(**settings):
        cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
        process = python("-c", PROGRAM, JAX_PLATFORMS=PLATFORM, **cache, **settings)
        result, events = json.loads(process.stdout)
        assert result == 328350
        return [collections.Counter(events)[name] for name in ("cache_hits", "cache_misses")], process.stderr

    assert run() == ([0, 1], "")
    (entry,) = tmp_path.glob("*-cache")
    assert run() == ([1, 0], "")

    # Another model of processor has a key of its own, and can use what is stored under it by any.
    assert run(TENON_CPU_ISA="portable") == ([0, 1], "")
    (other,) = set(tmp_path.glob("*-cache")) - {entry}
    other.write_bytes(entry.read_bytes())
    assert run(TENON_CPU_ISA="portable") == ([1, 0], "")

    entry.write_bytes(compress_executable(decompress_executable(entry.read_bytes())[:-1]))
    (hits, _), warning = run()
    assert hits == 0 and "is damaged" in warning
