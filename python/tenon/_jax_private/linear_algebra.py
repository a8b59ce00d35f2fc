"""Where Tenon lowers linear algebra otherwise than JAX's CPU backend, whose calls every Tenon platform serves."""

import dataclasses
from typing import Any


def _without_choice(entry: Any, parameter: str) -> Any:
    def rule(ctx: Any, /, *arguments: Any, **parameters: Any) -> Any:
        return entry.rule(ctx, *arguments, **parameters | {parameter: None})

    return dataclasses.replace(entry, rule=rule)


def adapt_rules(platform: str, built_in: str) -> None:
    from jax._src.interpreters import mlir
    from jax._src.lax import linalg

    tables = mlir._platform_specific_lowerings
    # This call gives the permutation too, for which the CPU's rule adds a loop.
    tables[platform][linalg.lu_p] = tables["tpu"][linalg.lu_p]
    # A program for a GPU may ask for a method that the CPU's rule refuses. Tenon has one for each problem.
    choices = {linalg.eigh_p: "algorithm", linalg.svd_p: "algorithm", linalg.eig_p: "implementation"}
    for primitive, parameter in choices.items() if built_in != "cpu" else ():
        tables[platform][primitive] = _without_choice(tables["cpu"][primitive], parameter)
