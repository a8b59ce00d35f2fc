"""The lowering rules that Tenon prefers to those that JAX has for XLA's platforms."""

import dataclasses
from functools import cache, partial
from typing import Any

from tenon._jax_private import backends, ragged
from tenon._jax_private.patching import guarded, optional

# For these, a platform's rule works around XLA or calls a library of jaxlib's. JAX's general rule compiles better.
GENERAL = frozenset(
    """
    dot_general ragged_dot_general scaled_matmul conv_general_dilated fft empty cumsum
    select_and_scatter_add scatter-add scatter-sub logistic asin fmuladd lgamma digamma erfc
    threefry2x32 random_gamma_grad cholesky cholesky_update triangular_solve symmetric_product lu_pivots_to_permutation
    all_gather all_gather_invariant all_gather_reduced all_gather_start all_gather_reduced_start
    bcoo_dot_general bcsr_dot_general coo_todense coo_fromdense coo_matvec coo_matmat
    csr_todense csr_fromdense csr_matvec csr_matmat
    """.split()
)
# Every Tenon platform serves the calls that the CPU's rules make for these.
_AS_ON_CPU = "eig eigh geqp3 geqrf hessenberg householder_product ormqr schur svd tridiagonal tridiagonal_solve spsolve"


def _without_choice(rule: Any, context: Any, /, *operands: Any, **parameters: Any) -> Any:
    """A program for a GPU may ask for a method that the CPU's rule refuses. Tenon has one for each problem."""
    return rule(context, *operands, **parameters | dict.fromkeys({"algorithm", "implementation"} & set(parameters)))


def accept_exports(built_in: str, platform: str) -> None:
    """Lets what was exported under either name of a platform run under the other."""
    from jax._src.export import _export
    from jax._src.interpreters import mlir

    def call(rule: Any, context: Any, *operands: Any, exported: Any) -> Any:
        for has, wanted in (built_in, platform), (platform, built_in):
            if wanted in context.module_context.platforms and wanted not in exported.platforms:
                platforms = tuple(wanted if name == has else name for name in exported.platforms)
                return rule(context, *operands, exported=dataclasses.replace(exported, platforms=platforms))
        return NotImplemented

    entry = mlir._lowerings[_export.call_exported_p]
    rule = guarded(entry.rule, "exports under another name", call)
    mlir._lowerings[_export.call_exported_p] = dataclasses.replace(entry, rule=rule)


def preferred(primitive: Any, platform: str, other_name: str) -> Any:
    """Tenon's entry for a primitive on a platform such as `cuda`, alias `tenon_cuda`, or None if it has no choice."""
    from jax._src.interpreters import mlir

    name, general, tables = primitive.name, mlir._lowerings.get(primitive), mlir._platform_specific_lowerings
    if name == "lu":
        # This call gives the permutation too, for which the CPU's rule adds a loop.
        return tables["tpu"].get(primitive)
    if name in _AS_ON_CPU.split() and "cpu" not in (platform, other_name) and (entry := tables["cpu"].get(primitive)):
        return dataclasses.replace(entry, rule=partial(_without_choice, entry.rule))
    if name == "ragged_dot_general" and general:
        return dataclasses.replace(general, rule=guarded(general.rule, "its own ragged_dot", ragged.lower))
    return general if name in GENERAL else None


class Table(dict[Any, Any]):
    """A platform's rules, of which `choose` has the last word. It is asked late, since modules add rules on import."""

    def __init__(self, rules: dict[Any, Any], choose: Any):
        super().__init__(rules)
        self._choose = choose

    def get(self, primitive: Any, default: Any = None) -> Any:
        entry = super().get(primitive)
        with optional("its own choice of lowering rules"):
            entry = self._choose(primitive, entry)
        return default if entry is None else entry

    def __contains__(self, primitive: object) -> bool:
        return self.get(primitive) is not None

    def __getitem__(self, primitive: Any) -> Any:
        return self.get(primitive) or super().__getitem__(primitive)


@cache
def replace(built_in: str, platform: str) -> None:
    """Puts Tenon's choices among the rules of the built-in platform whose place it takes."""
    from jax._src.interpreters import mlir

    def choose(primitive: Any, theirs: Any) -> Any:
        ours, client = preferred(primitive, built_in, platform), backends.running_client(built_in)
        is_chosen_anyway = ours is (theirs or mlir._lowerings.get(primitive))
        if ours is None or is_chosen_anyway or not (client is None or backends.is_tenon(client)):
            return theirs

        def lower(_: Any, context: Any, /, *operands: Any, **parameters: Any) -> Any:
            # An export must run on XLA too.
            is_export = context.module_context.lowering_parameters.for_export
            return NotImplemented if is_export else ours.rule(context, *operands, **parameters)

        return dataclasses.replace(ours, rule=guarded(theirs.rule, f"its {primitive}", lower)) if theirs else ours

    mlir._platform_specific_lowerings[built_in] = Table(mlir._platform_specific_lowerings[built_in], choose)
    accept_exports(built_in, platform)
