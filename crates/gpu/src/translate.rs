//! From a plan's routines to a [`Program`].

use tenon_compiler::Target;
use tenon_compiler::plan::Routine;
use tenon_ir::ElementType::{Bf16, C64, C128, F16, F32, F64, I32, I64};
use tenon_runtime::device::DeviceError;

use crate::program::{Architecture, Program};
use crate::unit::Unit;
use crate::{Registry, codegen, library};

/// What the compiler is told of a GPU. A plan is the same with and without BLAS.
pub fn target(_architecture: &Architecture, registry: &Registry) -> Target {
    Target {
        matrix_types: vec![F32, F64, Bf16, F16],
        convolution_types: vec![F32, F64, I32, I64],
        linear_algebra_types: vec![F32, F64, C64, C128],
        offers_transpose: true,
        offers_sort: true,
        offers_fft: true,
        custom_calls: registry.targets(),
        local_bytes: codegen::LOCAL_BYTES,
        accumulates: false,
        product_block_depth: 1,
        // A third of the second-level cache of an A100 or an H100.
        cache_bytes: Some(14 << 20),
        fewest_blocks: 16,
        blocks_products: false,
        panel_columns: None,
        // Two blocks for each multiprocessor of a large GPU.
        parallelism: 256,
        fused_product_terms: 1 << 13,
        // It is bound by reading the matrix, which a reduction does as fast as BLAS.
        fused_vector_product_terms: usize::MAX,
        has_teams: true,
        deterministic: false,
        offloads: true,
        catalog: None,
    }
}

pub fn translate(
    routines: &[Routine],
    architecture: &Architecture,
    has_blas: bool,
    registry: &Registry,
) -> Result<Program, DeviceError> {
    let mut unit = Unit::new(architecture, has_blas);
    for routine in routines {
        match routine {
            Routine::Kernel(kernel) => codegen::write(&mut unit, kernel),
            Routine::Library(call) => library::write(&mut unit, call)?,
            Routine::Operation(_) => return Err(DeviceError::Bug("a GPU has no catalog".into())),
            Routine::Custom { call, operands } => registry.write(&mut unit, call, operands)?,
        }
        unit.end_recipe();
    }
    unit.finish(registry)
}
