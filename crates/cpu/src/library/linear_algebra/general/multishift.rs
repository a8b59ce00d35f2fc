//! The QR iteration for large matrices, with chains of bulges and aggressive early deflation (Braman, Byers and
//! Mathias).
//!
//! Both work within a window on the diagonal, and bring the rest up to date by matrix products.

use std::ops::Range;

use num_complex::Complex64;

use super::Form;
use super::blocks::{height_before, value};
use super::iteration::{Chase, STEPS_PER_VALUE, exceptional_shift, split_off};
use crate::library::contraction::Store;
use crate::library::linear_algebra::basics::Operand::{Adjoint, Plain};
use crate::library::linear_algebra::basics::{Engine, Matrix, Real, Result, Scalar, Workspace};

/// Up to this many rows, the single-bulge iteration is used.
const SMALL: usize = 75;

/// Conjugates stay together, and so each pair is real or conjugate if the matrix is real.
fn pair_up<T: Scalar>(values: &[Complex64]) -> Vec<[Complex64; 2]> {
    let (conjugate, other): (Vec<Complex64>, Vec<Complex64>) =
        values.iter().partition(|it| !T::IS_COMPLEX && it.im != 0.0);
    let conjugate = conjugate.into_iter().filter(|value| value.im > 0.0).map(|value| [value, value.conj()]);
    other.chunks(2).map(|pair| [pair[0], pair[pair.len() - 1]]).chain(conjugate).collect()
}

impl<T: Scalar> Engine<'_, T> {
    /// Takes a Hessenberg matrix to its Schur form. Says whether it converged.
    pub(super) fn triangularize(&self, form: Form<T>) -> Result<bool> {
        let (t, mut end, mut stalls) = (form.t, form.t.rows(), 0);
        if end <= SMALL {
            return Ok(self.iterate(form));
        }
        while end > 0 {
            let start = split_off(t, end);
            if end - start == 1 {
                end = start;
                continue;
            }
            let shifts = ((end - start) / 10).clamp(10, 64).max((end - start) / 32);
            let window = if end - start <= SMALL { end - start } else { shifts + shifts / 2 + stalls % 4 };
            let Some(values) = self.deflate_early(form, start..end, window)?.filter(|_| stalls < STEPS_PER_VALUE)
            else {
                return Ok(false);
            };
            let deflated = window - values.len();
            (end, stalls) = (end - deflated, if deflated > 0 { 0 } else { stalls + 1 });
            // If many eigenvalues deflated, another deflation is cheaper than a sweep.
            if deflated * 100 <= window * 14 && end - start > SMALL {
                let unusual = |pair| exceptional_shift(t, end - 1 - 2 * pair);
                let pairs = match stalls % 6 {
                    5 => (0..shifts / 2).map(unusual).map(|shift| [shift, shift.conj()]).collect(),
                    _ => pair_up::<T>(&values[..values.len().min(shifts)]),
                };
                self.sweep(form, start..end, &pairs)?;
            }
        }
        Ok(true)
    }

    /// Applies a change of basis, already made within `window`, to the rest.
    fn propagate(
        &self,
        Form { t, basis }: Form<T>,
        block: &Range<usize>,
        window: Range<usize>,
        change: Matrix<T>,
    ) -> Result {
        let (memory, reach) = (Workspace::new(), if basis.rows() > 0 { 0..t.rows() } else { block.clone() });
        let right = t.part(window.clone(), window.end..reach.end);
        self.multiply(right, Store::Replace, Adjoint(change), Plain(memory.copy(right)?))?;
        self.multiply_in_place(t.part(reach.start..window.start, window.clone()), change)?;
        self.multiply_in_place(basis.part(.., window), change)
    }

    /// Takes the last rows of a block to their Schur form, which leaves a spike in the column before them, and cuts off
    /// each eigenvalue whose entry in the spike is negligible. Gives the others, unless it failed to converge.
    fn deflate_early(&self, form: Form<T>, block: Range<usize>, size: usize) -> Result<Option<Vec<Complex64>>> {
        let (memory, first) = (Workspace::new(), block.end - size);
        let corner = if first > block.start { form.t.get(first, first - 1) } else { T::ZERO };
        // The spike is the first column of the bordered matrix.
        let (bordered, window) = (memory.matrix(size + 1, size + 1)?, first..block.end);
        let local @ Form { t, basis } = Form { t: bordered.part(1.., 1..), basis: memory.identity(size, size)? };
        t.copy_from(form.t.part(window.clone(), window.clone()));
        if !(if size <= 2 * SMALL { self.iterate(local) } else { self.triangularize(local)? }) {
            return Ok(None);
        }
        let (mut kept, mut end) = (0, size);
        'blocks: while kept < end {
            let height = height_before(t, end).min(end - kept);
            let mut at = end - height;
            let spike = corner.size() * (at..end).map(|column| basis.get(0, column).size()).fold(0.0, f64::max);
            let scale = Some(value(t, at).l1_norm()).filter(|&scale| scale > 0.0).unwrap_or(corner.size());
            if spike <= T::Real::EPSILON * scale.max(T::Real::LEAST / T::Real::EPSILON.powi(2)) {
                end = at;
                continue;
            }
            while at > kept {
                let above = height_before(t, at);
                if !self.exchange(local, at - above, [above, height])? {
                    break 'blocks;
                }
                at -= above;
            }
            kept += height;
        }
        let values = (0..end).map(|at| value(t, at)).collect();
        if end == size {
            return Ok(Some(values));
        }
        if end > 0 {
            (0..end).for_each(|row| bordered.set(row + 1, 0, corner * basis.get(0, row).conjugate()));
            let change = memory.identity(size + 1, size + 1)?;
            self.reduce(Form { t: bordered, basis: change })?;
            self.multiply_in_place(basis, change.part(1.., 1..))?;
        }
        if first > block.start {
            form.t.set(first, first - 1, bordered.get(1, 0));
        }
        form.t.part(window.clone(), window.clone()).copy_from(t);
        self.propagate(form, &block, window, basis).map(|()| Some(values))
    }

    /// Chases a bulge for each pair of shifts through a block, three rows apart.
    fn sweep(&self, form: Form<T>, block: Range<usize>, pairs: &[[Complex64; 2]]) -> Result {
        let (length, last) = (3 * (pairs.len() - 1), block.end - 2);
        // The leading position keeps advancing past the block until the last bulge has left it.
        for first in (block.start..=last + length).step_by(length + 3) {
            let leads = first..(first + length + 3).min(last + length + 1);
            let window = first.saturating_sub(length).max(block.start)..block.end.min(leads.end + 2);
            let memory = Workspace::new();
            let basis = memory.identity(window.len(), window.len())?;
            let chase = Chase { t: form.t, block: block.clone(), reach: window.clone(), basis, origin: window.start };
            for lead in leads {
                for (at, shifts) in (block.start..=lead).rev().step_by(3).zip(pairs).filter(|&(at, _)| at <= last) {
                    self.chase_pair(&chase, at, shifts);
                }
            }
            self.propagate(form, &block, window, basis)?;
        }
        Ok(())
    }
}
