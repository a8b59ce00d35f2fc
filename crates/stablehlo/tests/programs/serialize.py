"""Writes each program here in its other forms, with jaxlib 0.12.1. Run it after changing a program."""

from pathlib import Path

from jax._src.interpreters import mlir
from jax._src.lib import _jax
from jaxlib.mlir import ir

VERSIONS = {
    "arrays": ["1.0.0", "1.25.3"],
    "control": ["1.0.0", "1.25.3"],
    "meshes": ["1.17.0", "1.25.3"],
    "sharded": ["1.17.0", "1.25.3"],
}

folder = Path(__file__).parent
for name, versions in VERSIONS.items():
    text = (folder / f"{name}.mlir").read_text()
    with mlir.make_ir_context():
        generic = ir.Module.parse(text).operation.get_asm(print_generic_op_form=True, enable_debug_info=True)
    (folder / f"{name}.generic.mlir").write_text(generic)
    for version in versions:
        (folder / f"{name}.{version}.mlirbc").write_bytes(_jax.mlir.serialize_portable_artifact(text, version, True))
