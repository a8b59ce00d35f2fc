//! Hermitian eigenvalues and singular values: reduce to a real matrix of two diagonals, solve that, and transform back.

mod divide;
mod iteration;
mod secular;

use super::basics::{Engine, List, Matrix, Result, Scalar, Workspace, power_of_two};
use super::reflectors::Product;

/// A symmetric tridiagonal or an upper bidiagonal matrix. `beside` is as long as `on`, and ends in zero, unless a
/// bidiagonal matrix has a column more than it has rows.
#[derive(Clone, Copy)]
struct Diagonals<'a> {
    on: List<'a, f64>,
    beside: List<'a, f64>,
}

impl<'a> Diagonals<'a> {
    /// Takes the diagonal of one matrix and the subdiagonal of another, times the factor that brings them near 1.
    fn gather<T: Scalar>(memory: &'a Workspace, on: Matrix<T>, beside: Matrix<T>) -> Result<(Self, f64)> {
        let order = on.columns();
        let all = memory.list(2 * order)?;
        (0..order).for_each(|at| all[at].set(on.get(at, at).re()));
        (1..order).for_each(|at| all[order + at - 1].set(beside.get(at, at - 1).re()));
        let scale = power_of_two(all.iter().map(|cell| cell.get().abs()).fold(0.0, f64::max));
        all.iter().for_each(|cell| cell.set(cell.get() * scale));
        Ok((Self { on: &all[..order], beside: &all[order..] }, scale))
    }

    fn part(self, range: std::ops::Range<usize>) -> Self {
        Self { on: &self.on[range.clone()], beside: &self.beside[range] }
    }
}

/// The positions of the values, by ascending `sign` times value.
fn order(values: List<f64>, sign: f64) -> smallvec::SmallVec<[usize; 32]> {
    let mut order: smallvec::SmallVec<_> = (0..values.len()).collect();
    order.sort_by(|&left: &usize, &right| (sign * values[left].get()).total_cmp(&(sign * values[right].get())));
    order
}

/// Copies real vectors, in the given order, into a corner of `to`.
fn arrange<T: Scalar>(to: Matrix<T>, from: Matrix<T::Real>, order: &[usize]) {
    for (column, &source) in order.iter().enumerate() {
        to.part(..from.rows(), column..=column).map_from(from.part(.., source..=source), |entry| T::real(entry.re()));
    }
}

impl<T: Scalar> Engine<'_, T> {
    /// Reads the lower triangle of `a`, and overwrites `a`. `vectors` may have no rows. Returns whether it converged.
    pub fn eigh(&self, a: Matrix<T>, values: List<T::Real>, vectors: Matrix<T>) -> Result<bool> {
        let (memory, size) = (Workspace::new(), a.rows());
        let (taus, basis) = (memory.list(size - 1)?, memory.identity(vectors.rows(), size)?);
        self.tridiagonal(a, taus)?;
        let (diagonals, scale) = Diagonals::gather(&memory, a, a)?;
        if !self.real().solve_tridiagonal(diagonals, basis)? {
            return Ok(false);
        }
        let order = order(diagonals.on, 1.0);
        values.iter().zip(&order).for_each(|(cell, &at)| cell.set(Scalar::real(diagonals.on[at].get() / scale)));
        if vectors.rows() > 0 {
            arrange(vectors, basis, &order);
            self.apply_shifted_reflectors(a, taus, vectors, Product::Plain)?;
        }
        Ok(true)
    }

    /// Overwrites `a`, which has no more columns than rows. The singular vectors are the columns of `left` and `right`,
    /// which start as the identity or have no rows. Returns whether it converged.
    pub fn svd(&self, a: Matrix<T>, values: List<T::Real>, left: Matrix<T>, right: Matrix<T>) -> Result<bool> {
        let (memory, size, wanted) = (Workspace::new(), a.columns(), right.rows());
        let taus = memory.list(size)?;
        // A tall matrix is faster to reduce by QR first, and then take the SVD of the triangular factor.
        if a.rows() > size + size / 2 && a.rows() * size > 1024 {
            self.qr(a, taus)?;
            let square = memory.copy(a.part(..size, ..))?;
            (0..size).for_each(|column| square.part(column + 1.., column..=column).update(|_| T::ZERO));
            let converged = self.svd(square, values, left.part(..wanted, ..size), right)?;
            if wanted > 0 {
                self.apply_reflectors(a, taus, left, Product::Plain)?;
            }
            return Ok(converged);
        }
        let (across, right_taus) = (memory.matrix(size, size)?, memory.list(size - 1)?);
        self.bidiagonal(a, across, [taus, right_taus])?;
        let (diagonals, scale) = Diagonals::gather(&memory, a, across)?;
        let bases = [memory.identity(wanted, size)?, memory.identity(wanted, size)?];
        if !self.real().solve_bidiagonal(diagonals, bases)? {
            return Ok(false);
        }
        let order = order(diagonals.on, -1.0);
        values.iter().zip(&order).for_each(|(cell, &at)| cell.set(Scalar::real(diagonals.on[at].get() / scale)));
        if wanted > 0 {
            arrange(left, bases[0], &order);
            arrange(right, bases[1], &order);
            self.apply_reflectors(a, taus, left, Product::Plain)?;
            self.apply_shifted_reflectors(across, right_taus, right, Product::Plain)?;
        }
        Ok(true)
    }
}
