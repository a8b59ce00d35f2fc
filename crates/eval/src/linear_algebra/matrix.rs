//! One matrix, and rotations of it.

use std::ops::{Index, IndexMut};

use num_complex::Complex64;

use crate::Result;
use crate::array::table;

pub struct Matrix {
    pub rows: usize,
    pub columns: usize,
    pub entries: Vec<Complex64>,
}

impl Index<(usize, usize)> for Matrix {
    type Output = Complex64;

    fn index(&self, (row, column): (usize, usize)) -> &Complex64 {
        &self.entries[row * self.columns + column]
    }
}

impl IndexMut<(usize, usize)> for Matrix {
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut Complex64 {
        &mut self.entries[row * self.columns + column]
    }
}

impl Matrix {
    pub fn new(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> Complex64) -> Result<Self> {
        Ok(Self {
            rows,
            columns,
            entries: table(rows.saturating_mul(columns), |at| entry(at / columns, at % columns))?,
        })
    }

    pub fn identity(rows: usize, columns: usize) -> Result<Self> {
        Self::new(rows, columns, |row, column| f64::from(row == column).into())
    }

    pub fn list(length: usize, entry: impl Fn(usize) -> f64) -> Result<Self> {
        Self::new(length, 1, |row, _| entry(row).into())
    }

    pub fn copy(&self) -> Result<Self> {
        Self::new(self.rows, self.columns, |row, column| self[(row, column)])
    }

    pub fn adjoint(&self) -> Result<Self> {
        Self::new(self.columns, self.rows, |row, column| self[(column, row)].conj())
    }

    /// The Hermitian matrix that has this lower triangle.
    pub fn hermitian(&self) -> Result<Self> {
        Self::new(self.rows, self.rows, |row, column| match row.cmp(&column) {
            std::cmp::Ordering::Greater => self[(row, column)],
            std::cmp::Ordering::Equal => self[(row, row)].re.into(),
            std::cmp::Ordering::Less => self[(column, row)].conj(),
        })
    }

    pub fn with_columns(&self, order: &[usize]) -> Result<Self> {
        Self::new(self.rows, order.len(), |row, column| self[(row, order[column])])
    }

    /// The length of a column, from a row downwards.
    pub fn length(&self, column: usize, first: usize) -> f64 {
        (first..self.rows).map(|row| self[(row, column)].norm()).fold(0.0, f64::hypot)
    }

    pub fn swap_rows(&mut self, first: usize, second: usize) {
        (0..self.columns).for_each(|at| self.entries.swap(first * self.columns + at, second * self.columns + at));
    }

    pub fn swap_columns(&mut self, first: usize, second: usize) {
        (0..self.rows).for_each(|row| self.entries.swap(row * self.columns + first, row * self.columns + second));
    }
}

/// The unitary matrix that mixes two positions, and whose first column there is `(x, y)`.
#[derive(Clone, Copy)]
pub struct Rotation {
    positions: [usize; 2],
    x: Complex64,
    y: Complex64,
}

impl Rotation {
    /// The rotation whose first column has the direction of `(x, y)`, if that is not zero.
    pub fn towards(positions: [usize; 2], x: Complex64, y: Complex64) -> Self {
        match x.norm().hypot(y.norm()) {
            0.0 => Self { positions, x: Complex64::ONE, y },
            length => Self { positions, x: x / length, y: y / length },
        }
    }

    /// Multiplies `a` by the rotation on the right.
    pub fn columns(self, a: &mut Matrix) {
        let Self { positions: [p, q], x, y } = self;
        for row in 0..a.rows {
            let (first, second) = (a[(row, p)], a[(row, q)]);
            (a[(row, p)], a[(row, q)]) = (first * x + second * y, second * x.conj() - first * y.conj());
        }
    }

    /// Changes the basis of `a`, and records that in `basis`.
    pub fn transform(self, a: &mut Matrix, basis: &mut Matrix) {
        let Self { positions: [p, q], x, y } = self;
        for column in 0..a.columns {
            let (first, second) = (a[(p, column)], a[(q, column)]);
            (a[(p, column)], a[(q, column)]) = (first * x.conj() + second * y.conj(), second * x - first * y);
        }
        self.columns(a);
        self.columns(basis);
    }
}

/// A quotient that keeps to real arithmetic where it can, so that an infinity does not turn into NaN.
pub fn divide(x: Complex64, y: Complex64) -> Complex64 {
    if x.im == 0.0 && y.im == 0.0 { (x.re / y.re).into() } else { crate::scalar::complex_divide(x, y) }
}
