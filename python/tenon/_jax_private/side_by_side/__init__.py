"""What a platform needs when JAX does not know its name.

That is a Tenon platform beside XLA's for the same hardware, or someone else's plugin. None of this is even imported
while Tenon takes a built-in platform's place.
"""

from functools import cache

from tenon._jax_private.patching import optional
from tenon._jax_private.side_by_side import backends, callbacks, dlpack, lowering


@cache
def introduce(platform: str, built_in: str | None) -> None:
    """Gives a platform what JAX grants by name. `built_in` is XLA's platform for the same hardware, if there is one."""
    features = [
        ("buffer donation", lowering.allow_donation),
        ("moving arrays between memory kinds inside jit", lowering.lower_memory_transfers),
        ("the persistent compilation cache", backends.use_persistent_cache),
        ("host callbacks", callbacks.allow),
    ]
    if built_in == "cpu":
        features.append(("DLPack", dlpack.allow_export))
    elif built_in:
        features.append(('the name "gpu"', backends.answer_to_gpu))
    for feature, enable in features:
        with optional(f"{feature} on {platform}"):
            enable(platform)
    inherited = [
        ("rules", lowering.take_rules),
        ("branches", lowering.take_branches),
        ("exports", lowering.take_exports),
    ]
    for feature, take in inherited:
        if built_in:
            with optional(f"the {feature} of {built_in} on {platform}"):
                take(platform, built_in)
