//! The QR factorization.

use super::basics::{Engine, List, Matrix, Real, Result, Scalar, Workspace};
use super::reflectors::Product;

impl<T: Scalar> Engine<'_, T> {
    pub fn qr(&self, a: Matrix<T>, taus: List<T>) -> Result {
        if a.columns() <= 32 || a.rows() * a.columns() * size_of::<T>() <= 40 << 10 {
            (0..taus.len()).for_each(|step| self.qr_step(a, taus, step));
            return Ok(());
        }
        let width = if a.columns() >= 384 { 64 } else { 32 };
        for first in (0..taus.len()).step_by(width) {
            let end = taus.len().min(first + width);
            self.qr(a.part(first.., first..end), &taus[first..end])?;
            self.apply_reflectors(
                a.part(first.., first..end),
                &taus[first..end],
                a.part(first.., end..),
                Product::Adjoint,
            )?;
        }
        Ok(())
    }

    fn qr_step(&self, a: Matrix<T>, taus: List<T>, step: usize) {
        let column = &a.column(step)[step..];
        taus[step].set(self.make_reflector(column));
        self.apply_reflector(column, taus[step].get().conjugate(), a.part(step.., step + 1..));
    }

    pub fn pivoted_qr(&self, a: Matrix<T>, marks: List<i32>, order: List<i32>, taus: List<T>) -> Result {
        let memory = Workspace::new();
        // What remains of each column, and what remained when it was last measured rather than estimated.
        let (remaining, measured) = (memory.list::<f64>(a.columns())?, memory.list::<f64>(a.columns())?);
        let measure = |column: usize, row: usize| {
            remaining[column].set(self.length(&a.column(column)[row..]));
            measured[column].set(remaining[column].get());
        };
        let exchange = |first: usize, second: usize| {
            a.swap_columns(first, second);
            order[first].swap(&order[second]);
            remaining[first].swap(&remaining[second]);
            measured[first].swap(&measured[second]);
        };
        let mut fixed = 0;
        for column in 0..a.columns() {
            order[column].set(column as i32);
            measure(column, 0);
            if marks[column].get() != 0 {
                exchange(fixed, column);
                fixed += 1;
            }
        }
        for step in 0..taus.len() {
            if step >= fixed {
                let longer = |best: usize, other: usize| if remaining[other] > remaining[best] { other } else { best };
                exchange(step, (step..a.columns()).fold(step, longer));
            }
            self.qr_step(a, taus, step);
            for column in (step + 1..a.columns()).filter(|&column| remaining[column].get() != 0.0) {
                let share = (1.0 - (a.get(step, column).wide() / remaining[column].get()).norm_sqr()).max(0.0);
                remaining[column].set(remaining[column].get() * share.sqrt());
                // After this much cancellation, half of the estimate's digits are gone.
                if (remaining[column].get() / measured[column].get()).powi(4) <= T::Real::EPSILON {
                    measure(column, step + 1);
                }
            }
        }
        Ok(())
    }
}
