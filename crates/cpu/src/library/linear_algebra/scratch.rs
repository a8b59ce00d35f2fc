//! The working memory of each factorization, for a program's memory analysis.

use tenon_ir::{LinearAlgebra, SingularVectors, TensorType};

/// The widest block of reflectors. Applying one takes a copy of it and two strips of the matrix that it multiplies.
const BLOCK: usize = 64;

/// The peak for one matrix. `types` are those of the operands and the results, without their batch dimensions.
pub fn bytes(operation: LinearAlgebra, types: &[TensorType]) -> usize {
    use LinearAlgebra::*;

    let model = &types[operation.matrix_operand()];
    let (rows, columns) = (model.shape[0], model.shape[1]);
    let (long, short) = (rows.max(columns), rows.min(columns));
    let (element, real) = (model.element.bytes(), model.element.component().bytes());
    let (copy, square, real_square) = (model.bytes(), short * short * element, short * short * real);
    // A product of complex matrices takes two copies of its left operand.
    let doubling = if model.element.is_complex() { 2 } else { 0 };
    let strips = ((1 + doubling) * rows + 2 * columns) * BLOCK.min(short) * element;
    match operation {
        Lu => strips + doubling * square / 4,
        Qr | Hessenberg | Tridiagonal => copy + strips,
        PivotedQr => copy,
        ReflectorProduct | Schur => 2 * copy + strips,
        ApplyReflectors { .. } => copy + types[2].bytes() + strips,
        TridiagonalSolve { .. } => 3 * rows * element,
        Eigh { vectors: false } | Eig { left: false, right: false } => copy + strips,
        // Divide and conquer has a real basis, a copy of that, and the matrix that mixes its columns.
        Eigh { vectors: true } => 2 * copy + 3 * real_square,
        Svd(wanted) => {
            let triangle = if long > short + short / 2 { square } else { 0 };
            let vectors = match wanted {
                SingularVectors::None => strips,
                SingularVectors::Full => long * long * element + square + 4 * real_square,
                _ => copy + square + 4 * real_square,
            };
            copy + triangle + square + vectors
        }
        // The Schur form and its basis, two arrays for back substitution, and copies of the first two for the left
        // side.
        Eig { left, right } => {
            let vectors = (usize::from(left) + usize::from(right)) * 2 * real_square;
            (4 + doubling + 2 * usize::from(left)) * square + vectors
        }
    }
}
