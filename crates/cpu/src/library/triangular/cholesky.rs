//! The Cholesky factorization.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::OnceLock;

use tenon_ir::TensorType;
use tenon_runtime::device::{Address, DeviceError};

use super::{BLOCK, Elimination, Field, Matrix, for_each_tiled, panel_rows, pieces};
use crate::isa::Isa;
use crate::library::Prepared;
use crate::library::contraction::MicroKernels;
use crate::library::simd::vectorized;
use crate::library::tasks::run_ranges;
use crate::pool::Pool;

pub struct Cholesky<T> {
    lower: bool,
    matrices: usize,
    size: usize,
    kernels: &'static MicroKernels,
    isa: Isa,
    element: PhantomData<T>,
}

impl<T: Field> Cholesky<T> {
    pub fn new(lower: bool, ty: &TensorType, kernels: &'static MicroKernels, isa: Isa) -> Self {
        let size = ty.shape[ty.rank() - 1];
        Self { lower, matrices: ty.elements() / (size * size), size, kernels, isa, element: PhantomData }
    }

    /// Finds the upper factor row by row. Its conjugate transpose, the lower factor, grows in the other triangle, and
    /// supplies the coefficients. In the end one of the two is cleared.
    ///
    /// # Safety
    ///
    /// Both matrices are valid and distinct, and nothing else uses `factor`.
    #[inline(always)]
    unsafe fn factor(&self, matrix: Matrix<T>, factor: Matrix<T>, pool: &Pool) -> Result<(), DeviceError> {
        let (size, elimination) = (self.size, Elimination { coefficients: factor, rows: factor });
        let mut definite = true;
        // SAFETY: Every row and column is below the size, and the factor is initialized first.
        unsafe {
            if self.lower {
                for_each_tiled(size, size, |row, column| {
                    factor.at(row, column).write(matrix.at(column, row).read().conjugate())
                });
            } else {
                factor.start.copy_from_nonoverlapping(matrix.start, size * size);
            }
            let subtract = |rows: &Range<usize>, first: usize| {
                if first == rows.start {
                    Ok(())
                } else {
                    elimination.subtract_block(rows, first..rows.start, rows.start..size, self.kernels, pool)
                }
            };
            for block in pieces(0..size, BLOCK) {
                subtract(&block, 0)?;
                for panel in pieces(block.clone(), panel_rows(size)) {
                    subtract(&panel, block.start)?;
                    for row in panel.clone() {
                        elimination.subtract_row(row, panel.start..row, row..size);
                        let root = factor.at(row, row).read().positive_root();
                        definite &= root.is_some();
                        factor.at(row, row).write(root.unwrap_or(T::NAN));
                        elimination.divide_row(row, row + 1..size, root.unwrap_or(T::NAN));
                        for column in row + 1..panel.end {
                            factor.at(column, row).write(factor.at(row, column).read().conjugate());
                        }
                    }
                    for column in panel.end..size {
                        panel
                            .clone()
                            .for_each(|row| factor.at(column, row).write(factor.at(row, column).read().conjugate()));
                    }
                }
            }
            for row in 0..size {
                let (before, after) =
                    std::slice::from_raw_parts_mut(factor.at(row, 0), size).split_at_mut(row + usize::from(self.lower));
                let (kept, cleared) = if self.lower { (before, after) } else { (after, before) };
                cleared.fill(T::ZERO);
                if !definite {
                    kept.fill(T::NAN);
                }
            }
        }
        Ok(())
    }
}

impl<T: Field> Prepared for Cholesky<T> {
    fn scratch_bytes(&self, threads: usize) -> usize {
        // A product of complex numbers takes two copies of the finished rows, from the diagonal on: at most a quarter
        // each.
        if T::I.is_some() { threads.min(self.matrices) * self.size * self.size / 2 * size_of::<T>() } else { 0 }
    }

    unsafe fn run(&self, buffers: &[Address], pool: &Pool) -> Result<(), DeviceError> {
        let (size, failure) = (self.size as f64, OnceLock::new());
        run_ranges(pool, self.matrices, size * (40.0 + size * (2.0 + size / 60.0)), 0, &|matrices, _| {
            vectorized(
                self.isa,
                #[inline(always)]
                || {
                    for first in matrices.map(|matrix| matrix * self.size * self.size) {
                        let [matrix, factor] =
                            [0, 1].map(|it| Matrix::dense(buffers[it].pointer::<T>().wrapping_add(first), self.size));
                        // SAFETY: The caller vouches for the buffers, and tasks take distinct matrices.
                        if let Err(error) = unsafe { self.factor(matrix, factor, pool) } {
                            failure.get_or_init(|| error);
                        }
                    }
                },
            );
        })?;
        failure.into_inner().map_or(Ok(()), Err)
    }
}
