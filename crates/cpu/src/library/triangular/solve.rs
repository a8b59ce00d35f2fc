//! Triangular solves.
//!
//! Transposing both sides puts the matrix on the left, and conjugating both sides leaves it unconjugated. So the matrix
//! is read in place, and only the right-hand sides are copied.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::OnceLock;

use tenon_ir::{TensorType, TriangularSolve};
use tenon_runtime::device::{Address, DeviceError};

use super::{BLOCK, Elimination, Field, Matrix, for_each_tiled, panel_rows, pieces};
use crate::isa::Isa;
use crate::library::Prepared;
use crate::library::contraction::MicroKernels;
use crate::library::simd::vectorized;
use crate::library::tasks::run_ranges;
use crate::pool::Pool;

/// The right-hand sides that one task solves together.
const SYSTEMS: usize = 128;

pub struct Solve<T> {
    solve: TriangularSolve,
    matrices: usize,
    size: usize,
    systems: usize,
    kernels: &'static MicroKernels,
    isa: Isa,
    element: PhantomData<T>,
}

impl<T: Field> Solve<T> {
    pub fn new(solve: TriangularSolve, ty: &TensorType, kernels: &'static MicroKernels, isa: Isa) -> Self {
        let (rows, columns) = (ty.shape[ty.rank() - 2], ty.shape[ty.rank() - 1]);
        let (size, systems) = if solve.left_side { (rows, columns) } else { (columns, rows) };
        Self { solve, matrices: ty.elements() / (size * systems), size, systems, kernels, isa, element: PhantomData }
    }

    /// Turns `count` right-hand sides, the columns of `unknowns`, into the solutions.
    ///
    /// # Safety
    ///
    /// Both matrices are valid and initialized, and nothing else uses `unknowns`.
    #[inline(always)]
    unsafe fn substitute(
        &self,
        matrix: Matrix<T>,
        unknowns: Matrix<T>,
        count: usize,
        pool: &Pool,
    ) -> Result<(), DeviceError> {
        let transposed = self.solve.transpose == self.solve.left_side;
        let elimination = Elimination { coefficients: matrix.transposed_if(transposed), rows: unknowns };
        // The loops count steps. Those of an upper triangle go from the last row to the first.
        let rows = |steps: Range<usize>| {
            if self.solve.lower != transposed { steps } else { self.size - steps.end..self.size - steps.start }
        };
        // SAFETY: Every row is below the size, and known rows come from earlier steps than those that change.
        unsafe {
            let subtract = |steps: &Range<usize>, first: usize| {
                if first == steps.start {
                    Ok(())
                } else {
                    elimination.subtract_block(
                        &rows(steps.clone()),
                        rows(first..steps.start),
                        0..count,
                        self.kernels,
                        pool,
                    )
                }
            };
            for block in pieces(0..self.size, BLOCK) {
                subtract(&block, 0)?;
                for panel in pieces(block.clone(), panel_rows(self.size)) {
                    subtract(&panel, block.start)?;
                    for step in panel.clone() {
                        let row = rows(step..step + 1).start;
                        elimination.subtract_row(row, rows(panel.start..step), 0..count);
                        if !self.solve.unit_diagonal {
                            elimination.divide_row(row, 0..count, matrix.at(row, row).read());
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

impl<T: Field> Prepared for Solve<T> {
    fn scratch_bytes(&self, threads: usize) -> usize {
        // A product of complex numbers takes two more copies of the rows that are already solved.
        let copies = if T::I.is_some() { 3 } else { 1 };
        let tasks = threads.min(self.matrices * self.systems.div_ceil(SYSTEMS));
        tasks * copies * self.size * self.systems.min(SYSTEMS) * size_of::<T>()
    }

    unsafe fn run(&self, buffers: &[Address], pool: &Pool) -> Result<(), DeviceError> {
        let &Self { size, systems, solve, .. } = self;
        let (groups, widest, failure) = (systems.div_ceil(SYSTEMS), systems.min(SYSTEMS), OnceLock::new());
        let cycles = size as f64 * (20.0 + 3.0 * widest as f64 + size as f64 * (0.3 + widest as f64 / 20.0));
        let adjust = |element: T| if solve.conjugate { element.conjugate() } else { element };
        run_ranges(pool, self.matrices * groups, cycles, size * widest * size_of::<T>(), &|numbers, scratch| {
            vectorized(
                self.isa,
                #[inline(always)]
                || {
                    for number in numbers {
                        let (position, first) = (number / groups, number % groups * SYSTEMS);
                        let count = widest.min(systems - first);
                        let matrix =
                            Matrix::dense(buffers[0].pointer::<T>().wrapping_add(position * size * size), size);
                        let [given, solved] = [1, 2].map(|it| {
                            let start = buffers[it].pointer::<T>().wrapping_add(position * size * systems);
                            Matrix::dense(start, if solve.left_side { systems } else { size })
                                .transposed_if(!solve.left_side)
                        });
                        let unknowns = Matrix::dense(scratch.cast::<T>(), count);
                        // SAFETY: The caller vouches for the buffers, the scratch memory holds the unknowns, and tasks
                        // take distinct right-hand sides.
                        unsafe {
                            for_each_tiled(size, count, |row, it| {
                                unknowns.at(row, it).write(adjust(given.at(row, first + it).read()))
                            });
                            if let Err(error) = self.substitute(matrix, unknowns, count, pool) {
                                failure.get_or_init(|| error);
                            }
                            for_each_tiled(size, count, |row, it| {
                                solved.at(row, first + it).write(adjust(unknowns.at(row, it).read()))
                            });
                        }
                    }
                },
            );
        })?;
        failure.into_inner().map_or(Ok(()), Err)
    }
}
