//! The operations of [`LinearAlgebra`], on complex numbers whatever the element type.

mod elimination;
mod general;
mod jacobi;
mod matrix;
mod reflectors;

use num_complex::Complex64;
use tenon_ir::{ElementType, LinearAlgebra, Literal, SingularVectors, TensorType};

use crate::Result;
use crate::array::Array;
use crate::scalar::{from_complex, to_complex};
use matrix::Matrix;

pub fn apply(operation: LinearAlgebra, operands: &[&Literal], types: &[TensorType]) -> Result<Vec<Literal>> {
    let model = operands[operation.matrix_operand()].ty();
    let rank = model.rank() - 2;
    let mut results = types.iter().map(Array::zeros).collect::<Result<Vec<_>>>()?;
    for position in 0..model.shape[..rank].iter().product() {
        let read = |operand: &&Literal| {
            let TensorType { element, ref shape } = *operand.ty();
            // A list is a matrix of one column.
            let (rows, columns) = (shape[rank], shape.get(rank + 1).copied().unwrap_or(1));
            Matrix::new(rows, columns, |row, column| match (position * rows + row) * columns + column {
                at if element.is_integer() => (operand.integer(at) as f64).into(),
                at => to_complex(element, operand.bits(at)),
            })
        };
        let matrices = apply_once(operation, operands.iter().map(read).collect::<Result<_>>()?, model.element)?;
        for (number, (result, ty)) in results.iter_mut().zip(types).enumerate() {
            let length: usize = ty.shape[rank..].iter().product();
            for at in 0..length {
                let value = matrices.as_ref().map_or(Complex64::new(f64::NAN, f64::NAN), |it| it[number].entries[at]);
                let bits = if ty.element.is_integer() { value.re as u128 } else { from_complex(ty.element, value) };
                result.set(position * length + at, bits);
            }
        }
    }
    Ok(results.into_iter().map(Array::finish).collect())
}

/// The results for one position in the batch, or nothing if they are all NaN.
fn apply_once(
    operation: LinearAlgebra,
    mut operands: Vec<Matrix>,
    element: ElementType,
) -> Result<Option<Vec<Matrix>>> {
    use LinearAlgebra::*;

    let mut a = operands.remove(operation.matrix_operand());
    Ok(Some(match operation {
        Lu => elimination::lu(a)?,
        Qr => reflectors::qr(a, None)?,
        PivotedQr => reflectors::qr(a, Some(&operands[0]))?,
        ReflectorProduct => vec![reflectors::multiply(&a, &operands[0], Matrix::identity(a.rows, a.columns)?, false)],
        ApplyReflectors { left_side: true, adjoint } => {
            vec![reflectors::multiply(&a, &operands[0], operands[1].copy()?, adjoint)]
        }
        ApplyReflectors { left_side: false, adjoint } => {
            vec![reflectors::multiply(&a, &operands[0], operands[1].adjoint()?, !adjoint).adjoint()?]
        }
        Hessenberg => {
            let taus = reflectors::hessenberg(&mut a, &mut Matrix::identity(0, 0)?)?;
            vec![a, taus]
        }
        Tridiagonal => {
            let mut whole = a.hermitian()?;
            let taus = reflectors::hessenberg(&mut whole, &mut Matrix::identity(0, 0)?)?;
            let packed = Matrix::new(a.rows, a.rows, |row, column| match whole[(row, column)] {
                _ if column > row => a[(row, column)],
                entry if column == row => entry.re.into(),
                entry => entry,
            })?;
            vec![packed, taus]
        }
        TridiagonalSolve { perturb } => {
            let is_single = element.component() == ElementType::F32;
            let limits = if is_single { [f32::EPSILON.into(), f32::MIN_POSITIVE.into()] } else { DOUBLE_LIMITS };
            return elimination::tridiagonal_solve(&operands, a, perturb.then_some(limits));
        }
        Eigh { .. } => return scaled(a.hermitian()?, jacobi::eigh),
        Svd(vectors) => return scaled(a, |a| jacobi::svd(a, vectors == SingularVectors::Full)),
        Eig { left, right } => return scaled(a, |a| general::eig(a, !element.is_complex(), left, right)),
        Schur => return scaled(a, |a| general::schur(a, !element.is_complex())),
    }))
}

const DOUBLE_LIMITS: [f64; 2] = [f64::EPSILON, f64::MIN_POSITIVE];

/// Runs an iteration on a matrix whose greatest entry is brought near 1. Only the first result scales with it.
fn scaled(mut a: Matrix, run: impl FnOnce(Matrix) -> Result<Option<Vec<Matrix>>>) -> Result<Option<Vec<Matrix>>> {
    if !a.entries.iter().all(|entry| entry.is_finite()) {
        return Ok(None);
    }
    let greatest = a.entries.iter().map(|entry| entry.re.abs().max(entry.im.abs())).fold(0.0, f64::max);
    let scale = libm::scalbn(1.0, libm::ilogb(greatest).clamp(-1000, 1000));
    a.entries.iter_mut().for_each(|entry| *entry /= scale);
    let mut results = run(a)?;
    results.iter_mut().flat_map(|results| &mut results[0].entries).for_each(|entry| *entry *= scale);
    Ok(results)
}
