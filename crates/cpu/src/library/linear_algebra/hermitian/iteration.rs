//! The implicit QL and QR iterations on two diagonals, whose greatest entry is at most about 1.

use super::Diagonals;
use crate::library::linear_algebra::basics::{Engine, Matrix, Real, rotation};

/// A few steps find a value, and no known matrix needs nearly this many.
const STEPS_PER_VALUE: usize = 100;
/// An entry this small counts as zero, whatever its neighbours.
const NEGLIGIBLE: f64 = f64::EPSILON * f64::EPSILON;

impl Diagonals<'_> {
    #[inline(always)]
    fn splits_after<R: Real>(self, at: usize) -> bool {
        let around = self.on[at].get().abs() + self.on[at + 1].get().abs();
        // Asking for less than the rounding of the shifts would stall where values cluster.
        self.beside[at].get().abs() <= ((R::EPSILON / 4.0).max(2.0 * f64::EPSILON) * around).max(NEGLIGIBLE)
    }
}

/// The eigenvalue of `[[near, across], [across, far]]` that is closer to `near`.
#[inline(always)]
fn shift(near: f64, across: f64, far: f64) -> f64 {
    let half = (far - near) / 2.0;
    let divisor = half + (half * half + across * across).sqrt().copysign(half);
    if divisor == 0.0 { near } else { near - across * across / divisor }
}

impl<R: Real> Engine<'_, R> {
    /// Leaves the eigenvalues on the diagonal, and rotates the columns of `basis`. Says whether it converged.
    pub(super) fn iterate_tridiagonal(&self, diagonals: Diagonals, basis: Matrix<R>) -> bool {
        let (Diagonals { on, beside }, size) = (diagonals, diagonals.on.len());
        let mut steps = 0..STEPS_PER_VALUE * size;
        for first in 0..size {
            loop {
                let last = (first..size - 1).find(|&at| diagonals.splits_after::<R>(at)).unwrap_or(size - 1);
                if last == first {
                    break;
                }
                if steps.next().is_none() {
                    return false;
                }
                let mut chased = on[last].get() - shift(on[first].get(), beside[first].get(), on[first + 1].get());
                let (mut cosine, mut sine, mut moved) = (1.0, 1.0, 0.0);
                for at in (first..last).rev() {
                    let (bulge, kept) = (sine * beside[at].get(), cosine * beside[at].get());
                    let length;
                    (cosine, sine, length) = rotation(chased, bulge);
                    if at + 1 < last {
                        beside[at + 1].set(length);
                    }
                    let lower = on[at + 1].get() - moved;
                    let mixed = (on[at].get() - lower) * sine + 2.0 * cosine * kept;
                    (moved, chased) = (sine * mixed, cosine * mixed - kept);
                    on[at + 1].set(lower + moved);
                    self.rotate(basis, [at + 1, at], cosine, sine);
                }
                on[first].set(on[first].get() - moved);
                beside[first].set(chased);
                if last + 1 < size {
                    beside[last].set(0.0);
                }
            }
        }
        true
    }

    /// Clears the entry beside row `last` by rotating the next column into those from `first` to `last`.
    fn clear_column(&self, Diagonals { on, beside }: Diagonals, first: usize, last: usize, right: Matrix<R>) {
        let mut bulge = beside[last].replace(0.0);
        for at in (first..=last).rev() {
            let (cosine, sine, length) = rotation(on[at].get(), bulge);
            on[at].set(length);
            self.rotate(right, [at, last + 1], cosine, sine);
            if at > first {
                bulge = -sine * beside[at - 1].replace(cosine * beside[at - 1].get());
            }
        }
    }

    /// Clears a row whose diagonal entry is zero, by rotating it into those up to `last`.
    fn clear_row(&self, Diagonals { on, beside }: Diagonals, row: usize, last: usize, left: Matrix<R>) {
        let mut bulge = beside[row].replace(0.0);
        for at in row + 1..=last {
            let (cosine, sine, length) = rotation(on[at].get(), bulge);
            on[at].set(length);
            self.rotate(left, [at, row], cosine, sine);
            bulge = -sine * beside[at].replace(cosine * beside[at].get());
        }
    }

    /// Leaves the singular values on the diagonal, and rotates the columns of both bases. Says whether it converged.
    pub(super) fn iterate_bidiagonal(&self, diagonals: Diagonals, [left, right]: [Matrix<R>; 2]) -> bool {
        let (Diagonals { on, beside }, size) = (diagonals, diagonals.on.len());
        if right.columns() > size {
            self.clear_column(diagonals, 0, size - 1, right);
        }
        let (mut last, mut steps) = (size - 1, 0..STEPS_PER_VALUE * size);
        while last > 0 {
            let first = (0..last).rev().find(|&at| diagonals.splits_after::<R>(at)).map_or(0, |at| at + 1);
            if first > 0 {
                beside[first - 1].set(0.0);
            }
            if first == last {
                last -= 1;
                continue;
            }
            if steps.next().is_none() {
                return false;
            }
            // No shift gets past a diagonal entry that is lost in the rounding of the block's greatest.
            let greatest = (first..=last).map(|at| on[at].get().abs().max(beside[at].get().abs())).fold(0.0, f64::max);
            if let Some(row) = (first..=last).find(|&at| on[at].get().abs() <= f64::EPSILON / 4.0 * greatest) {
                on[row].set(0.0);
                if row < last {
                    self.clear_row(diagonals, row, last, left)
                } else {
                    self.clear_column(diagonals, first, last - 1, right)
                };
                continue;
            }
            let [upper, corner, lower] = [on[last - 1].get(), beside[last - 1].get(), on[last].get()];
            let shift = shift(lower * lower, lower * corner, upper * upper + corner * corner);
            let (mut chased, mut bulge) =
                (on[first].get() * on[first].get() - shift, on[first].get() * beside[first].get());
            for at in first..last {
                let (cosine, sine, length) = rotation(chased, bulge);
                if at > first {
                    beside[at - 1].set(length);
                }
                self.rotate(right, [at, at + 1], cosine, sine);
                let [upper, corner, lower] = [on[at].get(), beside[at].get(), on[at + 1].get()];
                let (corner, lower, below, upper) =
                    (cosine * corner - sine * upper, cosine * lower, sine * lower, cosine * upper + sine * corner);
                let (cosine, sine, length) = rotation(upper, below);
                self.rotate(left, [at, at + 1], cosine, sine);
                on[at].set(length);
                on[at + 1].set(cosine * lower - sine * corner);
                (chased, bulge) = (cosine * corner + sine * lower, sine * beside[at + 1].get());
                beside[at + 1].set(cosine * beside[at + 1].get());
            }
            beside[last - 1].set(chased);
        }
        for at in (0..size).filter(|&at| on[at].get().is_sign_negative()) {
            on[at].set(-on[at].get());
            right.part(.., at..=at).update(|entry| -entry);
        }
        true
    }
}
