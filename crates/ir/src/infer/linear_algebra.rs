//! Rules for the operations of [`LinearAlgebra`].

use smallvec::smallvec;

use super::{Result, Types, invalid};
use crate::ElementType::{C64, C128, F32, F64, I32};
use crate::{LinearAlgebra, SingularVectors, TensorType};

pub fn apply(operation: LinearAlgebra, operands: &[&TensorType]) -> Result<Types> {
    use LinearAlgebra::*;

    let count = match operation {
        PivotedQr | ReflectorProduct => 2,
        ApplyReflectors { .. } => 3,
        TridiagonalSolve { .. } => 4,
        _ => 1,
    };
    require!(operands.len() == count, "expected {count} operands, got {}", operands.len());
    let matrices = operands[operation.matrix_operand()];
    let (element, real) = (matrices.element, matrices.element.component());
    require!(matches!(element, F32 | F64 | C64 | C128), "not defined on {element}");
    let [ref batch @ .., rows, columns] = matrices.shape[..] else {
        return Err(invalid(format_args!("{matrices} does not hold matrices")));
    };
    if rows.max(columns) > i32::MAX as usize {
        return Err(super::over_limit(format_args!("a matrix has at most {} rows and columns", i32::MAX)));
    }
    let least = rows.min(columns);
    let each = |element, shape: &[usize]| TensorType::new(element, &[batch, shape].concat());
    let expect = |position: usize, wanted: TensorType| {
        require!(*operands[position] == wanted, "operand {position} must be {wanted}");
        Ok(())
    };
    // A size of an operand, counted from its last dimension.
    let size = |position: usize, back: usize| operands[position].shape.iter().rev().nth(back).copied().unwrap_or(0);
    if matches!(operation, Hessenberg | Tridiagonal | Eigh { .. } | Eig { .. } | Schur) {
        require!(rows == columns, "{matrices} does not hold square matrices");
    }
    if matches!(operation, ReflectorProduct | ApplyReflectors { .. }) {
        expect(1, each(element, &[size(1, 0)]))?;
        require!(size(1, 0) <= least, "a matrix of {rows} by {columns} cannot hold {} reflectors", size(1, 0));
    }
    let same = || matrices.clone();
    Ok(match operation {
        Lu => smallvec![same(), each(I32, &[least]), each(I32, &[rows])],
        Qr => smallvec![same(), each(element, &[least])],
        PivotedQr => {
            expect(1, each(I32, &[columns]))?;
            smallvec![same(), each(I32, &[columns]), each(element, &[least])]
        }
        ReflectorProduct => {
            require!(rows >= columns, "{rows} rows cannot hold {columns} orthogonal columns");
            smallvec![same()]
        }
        ApplyReflectors { left_side, .. } => {
            expect(2, each(element, &if left_side { [rows, size(2, 0)] } else { [size(2, 1), rows] }))?;
            smallvec![operands[2].clone()]
        }
        Hessenberg | Tridiagonal => smallvec![same(), each(element, &[rows.saturating_sub(1)])],
        TridiagonalSolve { .. } => {
            (0..3).try_for_each(|position| expect(position, each(element, &[rows])))?;
            smallvec![same()]
        }
        Eigh { vectors } => [each(real, &[rows])].into_iter().chain(vectors.then(same)).collect(),
        Svd(SingularVectors::None) => smallvec![each(real, &[least])],
        Svd(vectors) => {
            let [left, right] = if vectors == SingularVectors::Full { [rows, columns] } else { [least; 2] };
            smallvec![each(real, &[least]), each(element, &[rows, left]), each(element, &[right, columns])]
        }
        Eig { left, right } => {
            let complex = real.complex().unwrap_or(element);
            let vectors = [left, right].into_iter().filter(|&wanted| wanted).map(|_| matrices.with_element(complex));
            [each(complex, &[rows])].into_iter().chain(vectors).collect()
        }
        Schur => smallvec![same(), same()],
    })
}
