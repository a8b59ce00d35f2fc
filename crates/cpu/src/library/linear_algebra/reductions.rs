//! Reductions by reflectors on both sides, to Hessenberg, tridiagonal and bidiagonal form.
//!
//! Within a panel, the matrix stands for `a - left right*`. Only the row or column at hand is brought up to date, and
//! the rest follows in one product.

use super::basics::Operand::{Adjoint, Plain};
use super::basics::{Engine, List, Matrix, Result, Scalar, Workspace};
use crate::library::contraction::Store;

fn panel_width(order: usize) -> usize {
    order.min(if order < 384 { 16 } else { 32 })
}

/// Copies the vector of a packed reflector.
fn unpack<T: Scalar>(vector: List<T>, packed: List<T>) {
    vector.iter().zip(packed).for_each(|(to, from)| to.set(from.get()));
    vector[0].set(T::ONE);
}

impl<T: Scalar> Engine<'_, T> {
    /// Subtracts a column of `left right*` from `y`.
    #[inline]
    fn catch_up(&self, y: List<T>, left: Matrix<T>, right: Matrix<T>, column: usize, spare: List<T>) {
        let weights = &spare[..right.columns()];
        weights.iter().enumerate().for_each(|(at, weight)| weight.set(right.get(column, at).conjugate()));
        self.add_columns(y, left, weights, -1.0);
    }

    /// Subtracts `left right* x` from `y`, and leaves `right* x` in `spare`.
    #[inline]
    fn correct(&self, y: List<T>, left: Matrix<T>, right: Matrix<T>, x: List<T>, spare: List<T>) {
        self.dot_columns(&spare[..right.columns()], right, x);
        self.add_columns(y, left, &spare[..right.columns()], -1.0);
    }

    pub fn hessenberg(&self, a: Matrix<T>, taus: List<T>) -> Result {
        let (order, width) = (a.rows(), panel_width(a.rows()));
        for first in (0..taus.len()).step_by(width) {
            let (memory, count) = (Workspace::new(), width.min(taus.len() - first));
            let (above, below) = (a.part(..=first, first + 1..), a.part(first + 1.., first..));
            let (vectors, images) =
                (memory.matrix(order - first - 1, count)?, memory.matrix(order - first - 1, count)?);
            let (weights, spare, other) = (memory.matrix(count, count)?, memory.list(count)?, memory.list(count)?);
            for step in 0..count {
                let (column, earlier, left) = (below.column(step), vectors.part(.., ..step), images.part(.., ..step));
                if step > 0 {
                    self.catch_up(column, left, earlier, step - 1, spare);
                    self.dot_columns(&spare[..step], earlier, column);
                    self.dot_columns(&other[..step], weights.part(..step, ..step), &spare[..step]);
                    self.add_columns(column, earlier, &other[..step], -1.0);
                }
                let (tau, vector) = (self.make_reflector(&column[step..]), &vectors.column(step)[step..]);
                taus[first + step].set(tau);
                unpack(vector, &column[step..]);
                self.add_columns(images.column(step), below.part(.., step + 1..), vector, 1.0);
                self.correct(images.column(step), left, earlier.part(step.., ..), vector, spare);
                self.mix([images.column(step)], &[[tau]]);
                self.extend_weights(weights, &spare[..step], tau);
            }
            let (along, weighted) = (memory.matrix(first + 1, count)?, memory.matrix(first + 1, count)?);
            self.multiply(along, Store::Replace, Plain(above), Plain(vectors))?;
            self.multiply(weighted, Store::Replace, Plain(along), Plain(weights))?;
            self.multiply(above, Store::Subtract, Plain(weighted), Adjoint(vectors))?;
            let rest = below.part(.., count..);
            self.multiply(rest, Store::Subtract, Plain(images), Adjoint(vectors.part(count - 1.., ..)))?;
            self.apply_weighted(vectors, weights, rest, true)?;
        }
        Ok(())
    }

    /// Reads the lower triangle, and overwrites the upper one.
    pub fn tridiagonal(&self, whole: Matrix<T>, taus: List<T>) -> Result {
        let width = panel_width(whole.rows());
        for first in (0..whole.rows()).step_by(width) {
            let (memory, a) = (Workspace::new(), whole.part(first.., first..));
            let (order, count) = (a.rows(), width.min(a.rows()));
            let (left, right, spare) =
                (memory.matrix(order, 2 * count)?, memory.matrix(order, 2 * count)?, memory.list(2 * count)?);
            for step in 0..count {
                let (column, next, used) = (&a.column(step)[step..], step + 1, 2 * step);
                self.catch_up(column, left.part(step.., ..used), right.part(.., ..used), step, spare);
                column[0].set(T::real(column[0].get().re()));
                if next == order {
                    return Ok(());
                }
                let tau = self.make_reflector(&column[1..]);
                taus[first + step].set(tau);
                let (vector, image) = (&left.column(used)[next..], &left.column(used + 1)[next..]);
                unpack(vector, &column[1..]);
                self.hermitian_product(image, a.part(next.., next..), vector)?;
                self.correct(image, left.part(next.., ..used), right.part(next.., ..used), vector, spare);
                let along = T::real(-0.5 * tau.square() * self.dot(image, vector).re());
                let twins = [&right.column(used)[next..], &right.column(used + 1)[next..]];
                for (((image, vector), first), second) in image.iter().zip(vector).zip(twins[0]).zip(twins[1]) {
                    image.set(tau * image.get() + along * vector.get());
                    first.set(image.get());
                    second.set(vector.get());
                }
            }
            for band in (count..order).step_by(128) {
                let columns = band..order.min(band + 128);
                let (left, right) = (left.part(band.., ..), right.part(columns.clone(), ..));
                self.multiply(a.part(band.., columns), Store::Subtract, Plain(left), Adjoint(right))?;
            }
        }
        Ok(())
    }

    /// Makes a matrix with no more columns than rows upper bidiagonal. The diagonal and the left reflectors are packed
    /// in it. The superdiagonal and the right reflectors are packed in the square `across`, from its subdiagonal down.
    pub fn bidiagonal(&self, whole: Matrix<T>, across: Matrix<T>, [left_taus, right_taus]: [List<T>; 2]) -> Result {
        let width = panel_width(whole.columns());
        for first in (0..whole.columns()).step_by(width) {
            let (memory, a) = (Workspace::new(), whole.part(first.., first..));
            let count = width.min(a.columns());
            let (left, right) = (memory.matrix(a.rows(), 2 * count)?, memory.matrix(a.columns(), 2 * count)?);
            let spare = memory.list(2 * count)?;
            for step in 0..count {
                let (column, next, used) = (&a.column(step)[step..], step + 1, 2 * step);
                self.catch_up(column, left.part(step.., ..used), right.part(.., ..used), step, spare);
                let tau = self.make_reflector(column);
                left_taus[first + step].set(tau);
                if next == a.columns() {
                    return Ok(());
                }
                let (vector, image) = (&left.column(used)[step..], &right.column(used)[next..]);
                unpack(vector, column);
                self.dot_columns(image, a.part(step.., next..), vector);
                self.correct(image, right.part(next.., ..used), left.part(step.., ..used), vector, spare);
                self.mix([image], &[[tau]]);

                let (row, used) = (&across.column(first + step)[first + next..], used + 1);
                row.iter().zip(next..).for_each(|(cell, column)| cell.set(a.get(step, column).conjugate()));
                self.catch_up(row, right.part(next.., ..used), left.part(.., ..used), step, spare);
                let tau = self.make_reflector(row);
                right_taus[first + step].set(tau);
                let (vector, image) = (&right.column(used)[next..], &left.column(used)[next..]);
                unpack(vector, row);
                self.add_columns(image, a.part(next.., next..), vector, 1.0);
                self.correct(image, left.part(next.., ..used), right.part(next.., ..used), vector, spare);
                self.mix([image], &[[tau]]);
            }
            let (left, right) = (left.part(count.., ..), right.part(count.., ..));
            self.multiply(a.part(count.., count..), Store::Subtract, Plain(left), Adjoint(right))?;
        }
        Ok(())
    }
}
