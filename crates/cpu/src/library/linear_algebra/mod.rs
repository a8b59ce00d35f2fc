//! The factorizations of [`LinearAlgebra`].
//!
//! Threads split the batch, or else the products within one matrix. This file converts each matrix between its
//! row-major array and the column-major form that the algorithms use, and keeps non-finite input away from the
//! iterative ones.

mod banded;
mod basics;
mod general;
mod hermitian;
mod lu;
mod qr;
mod reductions;
mod reflectors;
mod scratch;

use std::marker::PhantomData;
use std::sync::OnceLock;

use num_complex::Complex;
use tenon_ir::{ElementType, LinearAlgebra, SingularVectors, TensorType};
use tenon_runtime::device::{Address, DeviceError};

use self::basics::{Engine, List, Matrix, Real, Result, Scalar, Workspace, power_of_two};
use self::reflectors::Product;
use super::Prepared;
use super::tasks::run_ranges;
use crate::isa::Isa;
use crate::pool::Pool;

struct Factorization<T> {
    operation: LinearAlgebra,
    /// The operands and then the results, without their batch dimensions.
    types: Vec<TensorType>,
    operands: usize,
    matrices: usize,
    isa: Isa,
    element: PhantomData<T>,
}

pub fn prepare(operation: LinearAlgebra, operands: &[TensorType], isa: Isa) -> Result<Box<dyn Prepared>> {
    let results =
        tenon_ir::infer::result_types(&tenon_ir::Operation::LinearAlgebra(operation), &Vec::from_iter(operands));
    let results = results.map_err(|error| DeviceError::Bug(error.to_string()))?;
    let model = &operands[operation.matrix_operand()];
    let (batch, _) = model.shape.split_at(model.rank() - 2);
    let types =
        operands.iter().chain(&results).map(|ty| TensorType::new(ty.element, &ty.shape[batch.len()..])).collect();
    let (operands, matrices) = (operands.len(), batch.iter().product());
    macro_rules! of {
        ($scalar:ty) => {
            Box::new(Factorization::<$scalar> { operation, types, operands, matrices, isa, element: PhantomData })
        };
    }
    Ok(match model.element {
        ElementType::F32 => of!(f32),
        ElementType::F64 => of!(f64),
        ElementType::C64 => of!(Complex<f32>),
        _ => of!(Complex<f64>),
    })
}

/// The arrays at one position in the batch.
struct Arrays<'a> {
    types: &'a [TensorType],
    buffers: &'a [Address],
    position: usize,
}

impl<'a> Arrays<'a> {
    fn list<U>(&self, number: usize) -> List<'a, U> {
        let (ty, length) = (&self.types[number], self.types[number].elements());
        assert!(ty.element.bytes() == size_of::<U>());
        // SAFETY: `run` is given buffers of these types, and only one task has each position. Operands are never
        // written.
        unsafe { std::slice::from_raw_parts(self.buffers[number].offset(self.position * ty.bytes()).pointer(), length) }
    }

    /// A row-major matrix, which reads as its transpose.
    fn rows<U: Scalar>(&self, number: usize) -> Matrix<'a, U> {
        let shape = &self.types[number].shape;
        Matrix::dense(self.list(number), shape[1], shape[0])
    }
}

impl<T: Scalar> Prepared for Factorization<T> {
    fn scratch_bytes(&self, threads: usize) -> usize {
        threads.min(self.matrices) * scratch::bytes(self.operation, &self.types)
    }

    unsafe fn run(&self, buffers: &[Address], pool: &Pool) -> Result {
        let engine =
            Engine::new(self.isa, pool).ok_or_else(|| DeviceError::Bug("the instruction set is missing".into()))?;
        let model = &self.types[self.operation.matrix_operand()];
        let (failure, cycles) = (OnceLock::new(), 200.0 + 10.0 * model.elements() as f64);
        run_ranges(pool, self.matrices, cycles, 0, &|positions, _| {
            for arrays in positions.map(|position| Arrays { types: &self.types, buffers, position }) {
                match self.factor(&engine, &arrays) {
                    Ok(true) => {}
                    Ok(false) => {
                        (self.operands..buffers.len()).for_each(|result| fill_with_nan::<T::Real>(&arrays, result))
                    }
                    Err(error) => return drop(failure.set(error)),
                }
            }
        })?;
        failure.into_inner().map_or(Ok(()), Err)
    }
}

fn fill_with_nan<R: Real>(arrays: &Arrays, result: usize) {
    match arrays.types[result].element.is_complex() {
        true => arrays.list(result).iter().for_each(|cell| cell.set(<R::Complex as super::triangular::Field>::NAN)),
        false => arrays.list(result).iter().for_each(|cell| cell.set(R::NAN)),
    }
}

/// Scales a matrix into a range that is safe from overflow and underflow, and returns the factor that undoes that.
/// Returns `None` if an entry is not finite.
fn moderate<T: Scalar>(a: Matrix<T>) -> Option<f64> {
    // Magnitudes have the same order as their bits, with NaN above infinity.
    let bits = |entry: T| entry.wide().re.abs().to_bits().max(entry.wide().im.abs().to_bits());
    let greatest =
        (0..a.columns()).map(|column| a.column(column).iter().map(|cell| bits(cell.get())).fold(0, u64::max));
    let greatest = Some(f64::from_bits(greatest.fold(0, u64::max))).filter(|greatest| greatest.is_finite())?;
    // A large matrix is scaled no further than it must be, which keeps its small entries.
    let scale = match greatest {
        0.0 => return Some(1.0),
        _ if greatest * T::Real::MODERATE > 1.0 => power_of_two(greatest * T::Real::MODERATE),
        _ if greatest * greatest < T::Real::MODERATE => power_of_two(greatest),
        _ => return Some(1.0),
    };
    a.update(|entry| entry.times(scale));
    Some(1.0 / scale)
}

fn rescale<U: Scalar>(list: List<U>, factor: f64) {
    if factor != 1.0 {
        list.iter().for_each(|cell| cell.set(cell.get().times(factor)));
    }
}

impl<T: Scalar> Factorization<T> {
    /// Returns false if there is no result, in which case the caller fills the outputs with NaN.
    fn factor(&self, engine: &Engine<T>, arrays: &Arrays) -> Result<bool> {
        use LinearAlgebra::*;

        let (memory, given) = (Workspace::new(), arrays.rows::<T>(self.operation.matrix_operand()));
        let (rows, columns) = (given.columns(), given.rows());
        let load = || memory.transpose(given, false);
        let store = |result: usize, matrix: Matrix<T>| arrays.rows(result).transpose_from(matrix, false);
        let conjugate = |entry: T| entry.conjugate();
        match self.operation {
            Lu => {
                let (pivots, permutation) = (arrays.list::<i32>(2), arrays.list(3));
                arrays.rows(1).copy_from(given);
                engine.lu(arrays.rows(1), pivots)?;
                permutation.iter().zip(0i32..).for_each(|(cell, row)| cell.set(row));
                pivots.iter().zip(permutation).for_each(|(pivot, cell)| cell.swap(&permutation[pivot.get() as usize]));
            }
            Qr | PivotedQr | Hessenberg => {
                let a = load()?;
                match self.operation {
                    Qr => engine.qr(a, arrays.list(2))?,
                    Hessenberg => engine.hessenberg(a, arrays.list(2))?,
                    _ => engine.pivoted_qr(a, arrays.list(1), arrays.list(3), arrays.list(4))?,
                }
                store(self.operands, a);
            }
            ReflectorProduct => {
                let q = memory.identity(rows, columns)?;
                engine.apply_reflectors(load()?, arrays.list(1), q, Product::OfIdentity)?;
                store(2, q);
            }
            // A product on the right is the adjoint of one on the left.
            ApplyReflectors { left_side, adjoint } => {
                let c =
                    if left_side { memory.transpose(arrays.rows(2), false)? } else { memory.copy(arrays.rows(2))? };
                if !left_side {
                    c.update(conjugate);
                }
                let product = if adjoint == left_side { Product::Adjoint } else { Product::Plain };
                engine.apply_reflectors(load()?, arrays.list(1), c, product)?;
                if left_side { store(3, c) } else { arrays.rows(3).map_from(c, conjugate) }
            }
            Tridiagonal => {
                let a = load()?;
                engine.tridiagonal(a, arrays.list(2))?;
                store(1, a);
                (0..rows).for_each(|row| {
                    arrays.rows(1).part(row + 1.., row..=row).copy_from(given.part(row + 1.., row..=row))
                });
            }
            TridiagonalSolve { perturb } => {
                arrays.rows(4).copy_from(given);
                return banded::solve([0, 1, 2].map(|operand| arrays.list::<T>(operand)), arrays.rows(4), perturb);
            }
            Eigh { vectors: wanted } => {
                let (a, vectors) = (load()?, memory.matrix(if wanted { rows } else { 0 }, rows)?);
                for at in 0..rows {
                    a.part(..at, at..=at).update(|_| T::ZERO);
                    a.set(at, at, T::real(a.get(at, at).re()));
                }
                let Some(factor) = moderate(a) else { return Ok(false) };
                if !engine.eigh(a, arrays.list(1), vectors)? {
                    return Ok(false);
                }
                rescale::<T::Real>(arrays.list(1), factor);
                if wanted {
                    store(2, vectors);
                }
            }
            // The transpose of a wide matrix has the conjugates of its vectors, on the other sides.
            Svd(wanted) => {
                let a = if rows < columns { memory.copy(given)? } else { load()? };
                let (long, short, is_wanted) = (a.rows(), a.columns(), usize::from(wanted != SingularVectors::None));
                let left =
                    memory.identity(is_wanted * long, if wanted == SingularVectors::Full { long } else { short })?;
                let right = memory.identity(is_wanted * short, short)?;
                let Some(factor) = moderate(a) else { return Ok(false) };
                if !engine.svd(a, arrays.list(1), left, right)? {
                    return Ok(false);
                }
                rescale::<T::Real>(arrays.list(1), factor);
                if is_wanted == 1 && rows < columns {
                    arrays.rows(2).transpose_from(right, true);
                    arrays.rows(3).copy_from(left);
                } else if is_wanted == 1 {
                    store(2, left);
                    arrays.rows(3).map_from(right, conjugate);
                }
            }
            Eig { left, right } => {
                let (a, values) = (load()?, arrays.list(1));
                let [left, right] = [left, right].map(|wanted| memory.matrix(if wanted { rows } else { 0 }, rows));
                let sides = [left?, right?];
                let Some(factor) = moderate(a) else { return Ok(false) };
                if !engine.eig(a, values, sides)? {
                    return Ok(false);
                }
                rescale(values, factor);
                for (vectors, result) in sides.into_iter().filter(|vectors| vectors.rows() > 0).zip(2..) {
                    arrays.rows(result).transpose_from(vectors, false);
                }
            }
            Schur => {
                let (t, basis) = (load()?, memory.identity(rows, rows)?);
                let Some(factor) = moderate(t) else { return Ok(false) };
                if !engine.schur(t, basis)? {
                    return Ok(false);
                }
                store(1, t);
                store(2, basis);
                rescale::<T>(arrays.list(1), factor);
            }
        }
        Ok(true)
    }
}
