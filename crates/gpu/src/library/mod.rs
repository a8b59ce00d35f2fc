//! The library calls, as launches of the templates in `kernels/` and as calls to BLAS.
//!
//! A template takes its shapes as constants and reaches memory through lambdas, so the vendor's compiler specializes it.

mod blas;
mod contraction;
mod convolution;
mod fourier;
mod linear_algebra;
mod matrix;
mod sort;
mod transpose;
mod triangular;

use tenon_compiler::LibraryCall;
use tenon_ir::ElementType;
use tenon_kernel_api::gpu::{Function, buffer};
use tenon_runtime::device::DeviceError;

use crate::unit::Unit;

pub(crate) fn write(unit: &mut Unit, call: &LibraryCall) -> Result<(), DeviceError> {
    match call {
        LibraryCall::MatrixProduct(product) => matrix::write(unit, product),
        LibraryCall::RaggedProduct { .. } => return Err(DeviceError::Bug("a GPU offers no ragged product".into())),
        LibraryCall::Convolution { convolution, input, filter, output } => {
            convolution::write(unit, convolution, [input, filter, output]);
        }
        LibraryCall::Transpose { element_bytes, shape, permutation } => {
            transpose::write(unit, *element_bytes, shape, permutation);
        }
        LibraryCall::Sort(call) => sort::sort(unit, call)?,
        &LibraryCall::TopK { rows, length, k, key_bytes } => sort::top_k(unit, rows, length, k, key_bytes),
        LibraryCall::Fft { fft, operand, result } => fourier::write(unit, fft, operand, result),
        LibraryCall::LinearAlgebra { operation, operands } => linear_algebra::write(unit, *operation, operands)?,
        LibraryCall::Cholesky { lower, ty } => triangular::cholesky(unit, *lower, ty),
        LibraryCall::TriangularSolve { solve, ty } => triangular::solve(unit, solve, ty),
    }
    Ok(())
}

/// The type in which the templates take a number. Floats of 16 bits stay encoded.
fn number_type(element: ElementType) -> &'static str {
    match element {
        ElementType::F32 => "float",
        ElementType::F64 => "double",
        ElementType::C64 => "Complex<float>",
        ElementType::C128 => "Complex<double>",
        _ => crate::unit::cell_type(element.bytes()),
    }
}

/// An expression for the coordinates that `number` has among row-major dimensions, each given as its size.
fn coordinates(number: &str, sizes: impl Iterator<Item = usize> + Clone) -> impl Iterator<Item = String> {
    let (mut inner, mut outer): (usize, usize) = (sizes.clone().product(), 1);
    sizes.map(move |size| {
        inner /= size;
        let remainder = if outer > 1 { format!(" % {size}") } else { String::new() };
        outer *= size;
        if size == 1 { "0".into() } else { format!("(Index)((Unsigned){number} / {inner}{remainder})") }
    })
}

/// An expression for the offset of position `number` among row-major dimensions, each given as its size and stride.
fn offset(number: &str, dimensions: &[(usize, usize)]) -> String {
    let coordinates = coordinates(number, dimensions.iter().map(|&(size, _)| size));
    let terms = coordinates.zip(dimensions).map(|(coordinate, (_, stride))| format!("{coordinate} * {stride}"));
    terms.reduce(|sum, term| format!("{sum} + {term}")).unwrap_or_else(|| "0".into())
}
