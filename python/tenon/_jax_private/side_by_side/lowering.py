"""What JAX decides by the name of a platform when it lowers a program.

Programs are lowered under Tenon's own name, so that JAX's backends in the same process keep their rules and caches, and
a rule can be registered for Tenon alone. Whatever has no such rule falls back on the matching built-in platform.
"""

import dataclasses
from typing import Any

from tenon._jax_private import rules
from tenon._jax_private.patching import guarded, patch


def take_rules(platform: str, built_in: str) -> None:
    from jax._src.interpreters import mlir

    tables = mlir._platform_specific_lowerings

    def choose(primitive: Any, own: Any) -> Any:
        inherited = tables[built_in].get(primitive)
        # A rule registered for `gpu` arrives in both tables.
        if own is not None and own != inherited:
            return own
        return rules.preferred(primitive, platform, built_in) or inherited

    tables[platform] = rules.Table(tables[platform], choose)


def take_branches(platform: str, built_in: str) -> None:
    """Has `lax.platform_dependent` take the built-in platform's branch, unless there is one for `platform`."""
    from jax._src.interpreters import mlir
    from jax._src.lax.control_flow import conditionals

    def lower_per_platform(
        lower: Any, ctx: Any, description: str, choices: Any, /, *rest: Any, **parameters: Any
    ) -> Any:
        # With several platforms, the choices may be a primitive's rules, among which Tenon has chosen already.
        is_lowered = platform in ctx.module_context.platforms
        if not is_lowered or description in rules.GENERAL or platform in choices or built_in not in choices:
            return NotImplemented
        return lower(ctx, description, {**choices, platform: choices[built_in]}, *rest, **parameters)

    def lower_cond(lower: Any, ctx: Any, /, *operands: Any, branches_platforms: Any = None, **parameters: Any) -> Any:
        named = {name for branch in branches_platforms or () for name in branch or ()}
        if platform not in ctx.module_context.platforms or platform in named or built_in not in named:
            return NotImplemented
        widened = tuple((*branch, platform) if built_in in (branch or ()) else branch for branch in branches_platforms)
        return lower(ctx, *operands, branches_platforms=widened, **parameters)

    feature, cond = "the branches of platform_dependent", mlir._lowerings[conditionals.cond_p]
    mlir._lowerings[conditionals.cond_p] = dataclasses.replace(cond, rule=guarded(cond.rule, feature, lower_cond))
    patch(mlir, "lower_per_platform", feature, lower_per_platform)


def take_exports(platform: str, built_in: str) -> None:
    """Has `jax.export` lower for the built-in platform unless it is told another, so that files go both ways."""
    import jax.export
    from jax._src.export import _export

    def choose(default: Any) -> str:
        return built_in if (chosen := default()) == platform else str(chosen)

    for owner in _export, jax.export:
        patch(owner, "default_export_platform", "exports for the built-in platform", choose)
    rules.accept_exports(built_in, platform)


def allow_donation(platform: str) -> None:
    from jax._src.interpreters import mlir

    if platform not in mlir._platforms_with_donation:
        mlir._platforms_with_donation.append(platform)


def lower_memory_transfers(platform: str) -> None:
    """The rule for unknown platforms drops the memory kind of a `device_put`. The TPU's is portable and keeps it."""
    from jax._src import dispatch
    from jax._src.interpreters import mlir

    rules = mlir._platform_specific_lowerings
    rules[platform][dispatch.device_put_p] = rules["tpu"][dispatch.device_put_p]
