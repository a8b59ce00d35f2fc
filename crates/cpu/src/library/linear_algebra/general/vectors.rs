//! Eigenvectors from a Schur form, by substitution. A conjugate pair of a real form has its two parts in two columns.

use std::cell::Cell;

use num_complex::Complex64;

use super::balance::Balance;
use super::blocks::{height_before, is_pair, value};
use super::{Complex, Form};
use crate::library::contraction::Store;
use crate::library::linear_algebra::basics::Operand::Plain;
use crate::library::linear_algebra::basics::{Engine, Matrix, Real, Result, Scalar, Workspace, divide, power_of_two};

/// One vector, in one column or two.
#[derive(Clone, Copy)]
struct Vector<'a, T>(Matrix<'a, T>);

impl<T: Scalar> Vector<'_, T> {
    #[inline(always)]
    fn get(self, row: usize) -> Complex64 {
        let first = self.0.get(row, 0).wide();
        if self.0.columns() == 2 { Complex64::new(first.re, self.0.get(row, 1).re()) } else { first }
    }

    #[inline(always)]
    fn set(self, row: usize, entry: Complex64) {
        self.0.set(row, 0, T::narrow(entry));
        if self.0.columns() == 2 {
            self.0.set(row, 1, T::real(entry.im));
        }
    }
}

/// Solves two equations, each given as its coefficients and its right-hand side, with no pivot less than `least`.
fn solve_two(mut system: [[Complex64; 3]; 2], least: f64) -> [Complex64; 2] {
    let size = |at: usize| system[at / 2][at % 2].l1_norm();
    let pivot = (1..4).fold(0, |best, at| if size(at) > size(best) { at } else { best });
    system.swap(0, pivot / 2);
    system.iter_mut().for_each(|equation| equation.swap(0, pivot % 2));
    let [[a, b, p], [c, d, q]] = system;
    let floor = |pivot: Complex64| if pivot.l1_norm() < least { least.into() } else { pivot };
    let factor = divide(c, floor(a));
    let second = divide(q - factor * p, floor(d - factor * b));
    let first = divide(p, floor(a)) - divide(b, floor(a)) * second;
    if pivot % 2 == 0 { [first, second] } else { [second, first] }
}

impl<T: Scalar> Engine<'_, T> {
    /// Finds the eigenvector of `t` for its last block, or for the first eigenvalue of that.
    fn back_substitute(&self, t: Matrix<T>, x: Vector<T>) {
        let (mut end, mut height) = (t.rows(), x.0.columns());
        let eigenvalue = value(t, end - height);
        // Where eigenvalues coincide, this stands for their distance.
        let least = (T::Real::EPSILON * eigenvalue.l1_norm()).max(1e-150);
        let mut found = [Complex64::ONE, Complex64::ZERO];
        if height == 2 {
            found[1] = Complex64::new(0.0, eigenvalue.im / t.get(end - 2, end - 1).re());
        }
        loop {
            let (first, size) = (end - height, found[0].l1_norm().max(found[1].l1_norm()));
            if size > 1e4 {
                let scale = power_of_two(size);
                x.0.update(|entry| entry.times(scale));
                found = found.map(|entry| entry * scale);
            }
            (0..height).for_each(|row| x.set(first + row, found[row]));
            for column in (0..x.0.columns()).map(|column| x.0.column(column)) {
                self.add_columns(&column[..first], t.part(..first, first..end), &column[first..end], -1.0);
            }
            if first == 0 {
                return;
            }
            (end, height) = (first, height_before(t, first));
            let entry =
                |row, column| t.get(row, column).wide() - if row == column { eigenvalue } else { Complex64::ZERO };
            found = match entry(end - 1, end - 1) {
                _ if height == 2 => solve_two(
                    [end - 2, end - 1].map(|row| [entry(row, end - 2), entry(row, end - 1), x.get(row)]),
                    least,
                ),
                gap => {
                    [divide(x.get(end - 1), if gap.l1_norm() < least { least.into() } else { gap }), Complex64::ZERO]
                }
            };
        }
    }

    pub(super) fn eigenvectors(
        &self,
        form: Form<T>,
        balance: &Balance,
        is_left: bool,
        vectors: Matrix<Complex<T>>,
    ) -> Result {
        let (memory, order, Form { mut t, mut basis }) = (Workspace::new(), form.t.rows(), form);
        // The left vectors are the right ones of the adjoint, which is upper triangular if positions count backwards.
        let place = |at: usize| if is_left { order - 1 - at } else { at };
        if is_left {
            (t, basis) = (memory.transpose(t, true)?, memory.copy(basis)?);
            for at in 0..order / 2 {
                [t, basis].into_iter().for_each(|matrix| matrix.swap_columns(at, place(at)));
            }
            (0..order).for_each(|column| (0..order / 2).for_each(|at| t.at(at, column).swap(t.at(place(at), column))));
        }
        let (local, packed) = (memory.matrix(order, order)?, memory.matrix(order, order)?);
        let blocks = || {
            (0..order).filter(|&at| at == 0 || !is_pair(t, at - 1)).map(|at| at..at + 1 + usize::from(is_pair(t, at)))
        };
        blocks().for_each(|block| {
            self.back_substitute(t.part(..block.end, ..block.end), Vector(local.part(..block.end, block)))
        });
        for first in (0..order).step_by(256) {
            let (columns, depth) = (first..order.min(first + 256), order.min(first + 257));
            let (basis, local) = (basis.part(.., ..depth), local.part(..depth, columns.clone()));
            self.multiply(packed.part(.., columns), Store::Replace, Plain(basis), Plain(local))?;
        }
        let entries = memory.list::<Complex64>(order)?;
        for block in blocks() {
            let (x, factors) = (Vector(packed.part(.., block.clone())), balance.factors.iter().enumerate());
            factors.for_each(|(row, &factor)| {
                entries[row].set(if is_left { x.get(row) / factor } else { x.get(row) * factor })
            });
            normalize(entries, T::IS_COMPLEX || block.len() == 2);
            for (at, sign) in block.zip([1.0, -1.0]) {
                for (cell, entry) in vectors.column(place(at)).iter().zip(entries) {
                    cell.set(Scalar::narrow(Complex64::new(entry.get().re, sign * entry.get().im)));
                }
            }
        }
        balance.restore_order(vectors);
        Ok(())
    }
}

/// Scales to unit length and, if `fixes_phase`, makes the greatest entry real.
fn normalize(entries: &[Cell<Complex64>], fixes_phase: bool) {
    let scale = power_of_two(entries.iter().map(|cell| cell.get().l1_norm()).fold(0.0, f64::max));
    let (mut total, mut greatest, mut position) = (0.0, 0.0, 0);
    for (row, square) in entries.iter().map(|cell| (cell.get() * scale).norm_sqr()).enumerate() {
        total += square;
        if square > greatest {
            (greatest, position) = (square, row);
        }
    }
    let phase = if fixes_phase { (entries[position].get() * scale).conj() / greatest.sqrt() } else { Complex64::ONE };
    let factor = phase / total.sqrt();
    entries.iter().for_each(|cell| cell.set(cell.get() * scale * factor));
    entries[position].set(entries[position].get().re.into());
}
