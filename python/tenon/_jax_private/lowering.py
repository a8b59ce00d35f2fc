"""What JAX decides by the name of a platform when it lowers a program.

Programs are lowered under Tenon's own name, so that JAX's backends in the same process keep their rules and caches, and
a rule can be registered for Tenon alone. Whatever has no such rule falls back on the matching built-in platform.
"""

import dataclasses
from functools import cache
from typing import Any

# Primitives whose rule for a built-in platform works around XLA's backend, or calls a library of jaxlib's. JAX's rule
# for all platforms says what is meant, and compiles better.
_GENERIC = frozenset(
    """
    dot_general ragged_dot_general scaled_matmul conv_general_dilated fft
    select_and_scatter_add select_and_gather_add scatter-add scatter-sub empty
    cumsum cumprod cummax cummin cumlogsumexp
    logistic asin fmuladd lgamma digamma erfc
    threefry2x32 random_gamma random_gamma_grad
    cholesky cholesky_update triangular_solve symmetric_product lu_pivots_to_permutation
    psend precv all_gather all_gather_invariant all_gather_reduced all_gather_start all_gather_reduced_start
    bcoo_dot_general bcsr_dot_general coo_todense coo_fromdense coo_matvec coo_matmat
    csr_todense csr_fromdense csr_matvec csr_matmat
    """.split()
)
# The CPU has a rule for each of these, and every Tenon platform serves the calls that it makes.
_AS_ON_CPU = frozenset(
    """
    eig eigh geqp3 geqrf hessenberg householder_product lu ormqr schur svd tridiagonal tridiagonal_solve spsolve
    """.split()
)

# The built-in platform whose branches each of ours takes.
_branches_of: dict[str, str] = {}
# The same for exports.
_exports_of: dict[str, str] = {}


class _Rules(dict[Any, Any]):
    """A platform's own rules, and behind them those of a built-in platform, whenever they are registered."""

    def __init__(self, own: dict[Any, Any], built_in: dict[Any, Any], cpu: dict[Any, Any], generic: dict[Any, Any]):
        super().__init__(own)
        self._built_in, self._cpu, self._generic = built_in, cpu, generic

    def get(self, primitive: Any, default: Any = None) -> Any:
        own, inherited = super().get(primitive), self._built_in.get(primitive)
        # A rule registered for `gpu` arrives in both tables.
        if own is not None and own != inherited:
            return own
        if primitive.name in _GENERIC and primitive in self._generic:
            return default
        if primitive.name in _AS_ON_CPU:
            inherited = self._cpu.get(primitive, inherited)
        return default if inherited is None else inherited

    def __contains__(self, primitive: object) -> bool:
        return self.get(primitive) is not None

    def __getitem__(self, primitive: Any) -> Any:
        if (rule := self.get(primitive)) is None:
            raise KeyError(primitive)
        return rule


def take_rules(platform: str, built_in: str) -> None:
    from jax._src.interpreters import mlir

    tables = mlir._platform_specific_lowerings
    tables[platform] = _Rules(tables[platform], tables[built_in], tables["cpu"], mlir._lowerings)


def _specialize(platform: str, primitive: Any, rule: Any) -> None:
    """Registers a rule that is inlined as the generic one is. A topology's platform need not be known to JAX."""
    from jax._src.interpreters import mlir

    mlir._platform_specific_lowerings[platform][primitive] = dataclasses.replace(mlir._lowerings[primitive], rule=rule)


def _widen(branches: Any) -> Any:
    """Adds Tenon's platforms to the branches of their built-in ones, unless they have a branch of their own."""
    named = {platform for branch in branches for platform in branch or ()}
    added = [(ours, theirs) for ours, theirs in _branches_of.items() if ours not in named]
    return tuple(branch and (*branch, *(ours for ours, theirs in added if theirs in branch)) for branch in branches)


@cache
def _hook_branches() -> None:
    from jax._src.interpreters import mlir
    from jax._src.lax.control_flow import conditionals

    choose, cond = mlir.lower_per_platform, mlir._lowerings[conditionals.cond_p]

    def lower_per_platform(ctx: Any, description: str, rules: Any, /, *arguments: Any, **parameters: Any) -> Any:
        # With several platforms, the rules may be those of a primitive, of which Tenon has made its own choice.
        if description not in _GENERIC:
            rules = {ours: rules[theirs] for ours, theirs in _branches_of.items() if theirs in rules} | rules
        return choose(ctx, description, rules, *arguments, **parameters)

    def lower_cond(ctx: Any, /, *arguments: Any, **parameters: Any) -> Any:
        if branches := parameters.get("branches_platforms"):
            parameters["branches_platforms"] = _widen(branches)
        return cond.rule(ctx, *arguments, **parameters)

    mlir._lowerings[conditionals.cond_p] = dataclasses.replace(cond, rule=lower_cond)
    mlir.lower_per_platform = lower_per_platform  # type: ignore[assignment]


def take_branches(platform: str, built_in: str) -> None:
    _hook_branches()
    _branches_of[platform] = built_in


@cache
def _hook_default_export() -> None:
    import jax.export
    from jax._src.export import _export

    default = _export.default_export_platform

    def default_export_platform() -> str:
        """The platform that `jax.export` lowers for, unless it is told another."""
        platform = default()
        return _exports_of.get(platform, platform)

    _export.default_export_platform = jax.export.default_export_platform = default_export_platform


def take_exports(platform: str, built_in: str) -> None:
    """Calls what was exported for the built-in platform, and exports for it, so that files go both ways."""
    from jax._src.export import _export
    from jax._src.interpreters import mlir

    call = mlir._lowerings[_export.call_exported_p].rule

    def lower_call(ctx: Any, /, *arguments: Any, exported: Any) -> Any:
        if platform not in exported.platforms and built_in in exported.platforms:
            renamed = tuple(platform if name == built_in else name for name in exported.platforms)
            exported = dataclasses.replace(exported, platforms=renamed)
        return call(ctx, *arguments, exported=exported)

    _specialize(platform, _export.call_exported_p, lower_call)
    _hook_default_export()
    _exports_of[platform] = built_in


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
