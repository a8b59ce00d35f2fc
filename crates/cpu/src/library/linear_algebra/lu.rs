//! The LU factorization. It works on the transpose, which is how the arrays lie, so that rows are contiguous.

use std::ops::Range;

use super::basics::Operand::Plain;
use super::basics::{Engine, List, Matrix, Result, Scalar, Workspace};
use crate::library::contraction::Store;

const PANEL: usize = 16;

/// Half of a length of more than one panel, in whole panels.
fn half(length: usize) -> usize {
    (length / 2).next_multiple_of(PANEL)
}

impl<T: Scalar> Engine<'_, T> {
    /// The columns of `rows` are the matrix's rows.
    pub fn lu(&self, rows: Matrix<T>, pivots: List<i32>) -> Result {
        let steps = pivots.len();
        self.eliminate(rows, pivots, 0..steps)?;
        self.substitute(rows.part(..steps, ..steps), rows.part(steps.., ..steps))
    }

    /// Factors some columns, from which all earlier ones have been eliminated. Rows are exchanged whole.
    fn eliminate(&self, rows: Matrix<T>, pivots: List<i32>, steps: Range<usize>) -> Result {
        let Range { start, end } = steps;
        if end - start > 2 * PANEL {
            let middle = start + half(end - start);
            self.eliminate(rows, pivots, start..middle)?;
            let (upper, lower) = (rows.part(middle..end, start..middle), rows.part(start..middle, middle..));
            self.substitute(rows.part(start..middle, start..middle), upper)?;
            self.multiply(rows.part(middle..end, middle..), Store::Subtract, Plain(upper), Plain(lower))?;
            return self.eliminate(rows, pivots, middle..end);
        }
        let memory = Workspace::new();
        let (panel, row) = (memory.transpose(rows.part(steps.clone(), start..), false)?, memory.list(end - start)?);
        for step in 0..panel.columns() {
            let column = &panel.column(step)[step..];
            let pivot = step + greatest(column);
            pivots[start + step].set((start + pivot) as i32);
            if pivot != step {
                panel.swap_rows(step, pivot);
                rows.part(..start, ..).swap_columns(start + step, start + pivot);
                rows.part(end.., ..).swap_columns(start + step, start + pivot);
            }
            let (divisor, rest) = (column[0].get(), panel.part(step + 1.., step + 1..));
            if divisor != T::ZERO {
                column[1..].iter().for_each(|cell| cell.set(cell.get().divide(divisor)));
            }
            (step + 1..panel.columns()).for_each(|at| row[at].set(panel.get(step, at)));
            self.subtract_outer(rest, &column[1..], &row[step + 1..]);
        }
        rows.part(steps, start..).transpose_from(panel, false);
        Ok(())
    }

    /// Turns the rows that are the columns of `unknowns` into those of `U`, given the transpose of `L`.
    fn substitute(&self, lower: Matrix<T>, unknowns: Matrix<T>) -> Result {
        let order = lower.rows();
        if order <= 2 * PANEL || unknowns.rows() == 0 {
            for row in (1..order).filter(|_| unknowns.rows() > 0) {
                self.add_columns(unknowns.column(row), unknowns.part(.., ..row), &lower.column(row)[..row], -1.0);
            }
            return Ok(());
        }
        let middle = half(order);
        let (first, second) = (unknowns.part(.., ..middle), unknowns.part(.., middle..));
        self.substitute(lower.part(..middle, ..middle), first)?;
        self.multiply(second, Store::Subtract, Plain(first), Plain(lower.part(..middle, middle..)))?;
        self.substitute(lower.part(middle.., middle..), second)
    }
}

/// The position of the first entry of the greatest size.
fn greatest<T: Scalar>(column: List<T>) -> usize {
    let (mut best, mut size) = (0, column[0].get().size());
    // Few groups contain a new maximum, and testing a whole group for one needs no branches.
    for (group, cells) in column.chunks(16).enumerate() {
        if cells.len() < 16 || cells.iter().fold(false, |found, cell| found | (cell.get().size() > size)) {
            for (at, cell) in cells.iter().enumerate() {
                if cell.get().size() > size {
                    (best, size) = (16 * group + at, cell.get().size());
                }
            }
        }
    }
    best
}
