//! The factorizations that are made of reflectors.

use std::ops::Range;

use num_complex::Complex64;

use super::matrix::{Matrix, divide};
use crate::Result;

struct Reflector {
    /// The position of the vector's first entry.
    first: usize,
    vector: Vec<Complex64>,
    tau: Complex64,
}

impl Reflector {
    fn stored(packed: &Matrix, first: usize, column: usize, tau: Complex64) -> Self {
        let entry = |row| if row == first { Complex64::ONE } else { packed[(row, column)] };
        Self { first, vector: (first..packed.rows).map(entry).collect(), tau }
    }

    /// The Householder reflector that zeroes a column below row `first`. Its vector is stored in the zeroed entries.
    fn clearing(a: &mut Matrix, first: usize, column: usize) -> Self {
        let mut tau = Complex64::ZERO;
        if a.length(column, first + 1) != 0.0 || a[(first, column)].im != 0.0 {
            // A subnormal length has too few digits.
            let scale = if a.length(column, first) < 1e-200 { libm::exp2(600.0) } else { 1.0 };
            (first..a.rows).for_each(|row| a[(row, column)] *= scale);
            let head = a[(first, column)];
            let image = -a.length(column, first).copysign(head.re);
            (first + 1..a.rows).for_each(|row| a[(row, column)] = divide(a[(row, column)], head - image));
            (a[(first, column)], tau) = ((image / scale).into(), (image - head) / image);
        }
        Self::stored(a, first, column, tau)
    }

    fn apply_on_left(&self, a: &mut Matrix, columns: Range<usize>, adjoint: bool) {
        let (tau, entries) = (if adjoint { self.tau.conj() } else { self.tau }, || (self.first..).zip(&self.vector));
        for column in columns.filter(|_| tau != Complex64::ZERO) {
            let along: Complex64 = entries().map(|(row, entry)| entry.conj() * a[(row, column)]).sum();
            entries().for_each(|(row, entry)| a[(row, column)] -= tau * along * entry);
        }
    }

    fn apply_on_right(&self, a: &mut Matrix) {
        let entries = || (self.first..).zip(&self.vector);
        for row in (0..a.rows).filter(|_| self.tau != Complex64::ZERO) {
            let along: Complex64 = entries().map(|(column, entry)| a[(row, column)] * entry).sum();
            entries().for_each(|(column, entry)| a[(row, column)] -= self.tau * along * entry.conj());
        }
    }
}

/// With pivoting if there are `marks`.
pub fn qr(mut a: Matrix, marks: Option<&Matrix>) -> Result<Vec<Matrix>> {
    let mut order = Matrix::list(a.columns, |column| column as f64)?;
    let mut taus = Matrix::list(a.rows.min(a.columns), |_| 0.0)?;
    let mut fixed = 0;
    for column in (0..a.columns).filter(|&column| marks.is_none_or(|marks| marks.entries[column].re != 0.0)) {
        a.swap_columns(fixed, column);
        order.swap_rows(fixed, column);
        fixed += 1;
    }
    for step in 0..taus.rows {
        if step >= fixed {
            let longer = |best, other| if a.length(other, step) > a.length(best, step) { other } else { best };
            let longest = (step..a.columns).fold(step, longer);
            a.swap_columns(step, longest);
            order.swap_rows(step, longest);
        }
        let (reflector, rest) = (Reflector::clearing(&mut a, step, step), step + 1..a.columns);
        reflector.apply_on_left(&mut a, rest, true);
        taus.entries[step] = reflector.tau;
    }
    Ok(if marks.is_some() { vec![a, order, taus] } else { vec![a, taus] })
}

/// `Q c`, or `Q* c`.
pub fn multiply(packed: &Matrix, taus: &Matrix, mut c: Matrix, adjoint: bool) -> Matrix {
    for step in 0..taus.rows {
        let (at, columns) = (if adjoint { step } else { taus.rows - 1 - step }, 0..c.columns);
        Reflector::stored(packed, at, at, taus.entries[at]).apply_on_left(&mut c, columns, adjoint);
    }
    c
}

/// Packs `a`, multiplies `basis` by `Q`, and gives the taus.
pub fn hessenberg(a: &mut Matrix, basis: &mut Matrix) -> Result<Matrix> {
    let mut taus = Matrix::list(a.rows.saturating_sub(1), |_| 0.0)?;
    for step in 0..taus.rows {
        let reflector = Reflector::clearing(a, step + 1, step);
        reflector.apply_on_right(a);
        reflector.apply_on_left(a, step + 1..a.columns, true);
        reflector.apply_on_right(basis);
        taus.entries[step] = reflector.tau;
    }
    Ok(taus)
}
