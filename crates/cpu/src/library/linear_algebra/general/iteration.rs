//! The QR iteration with one bulge at a time: two shifts for a real matrix, and one for a complex one.

use std::cell::Cell;
use std::ops::Range;

use num_complex::Complex64;

use super::Form;
use crate::library::linear_algebra::basics::{Engine, Matrix, Real, Scalar, divide, power_of_two};
use crate::library::linear_algebra::reflectors::{is_moderate, reflector};

pub const STEPS_PER_VALUE: usize = 300;

/// Whether the entry to the left of a diagonal one is negligible, by the test of Ahues and Tisseur.
#[inline]
fn is_negligible<T: Scalar>(t: Matrix<T>, row: usize) -> bool {
    let (below, least) = (t.get(row, row - 1).size(), T::Real::LEAST / T::Real::EPSILON);
    let (upper, lower) = (t.get(row - 1, row - 1), t.get(row, row));
    let mut around = upper.size() + lower.size();
    if around == 0.0 {
        around = [row - 1, row + 1]
            .into_iter()
            .filter(|&it| 0 < it && it < t.rows())
            .map(|it| t.get(it, it - 1).size())
            .sum();
    }
    below <= least
        || below <= T::Real::EPSILON * around && {
            let (above, gap) = (t.get(row - 1, row).size(), (upper - lower).size());
            let scale = below.max(above) + gap.max(lower.size());
            below * (above / scale) <= least.max(T::Real::EPSILON * gap * (lower.size() / scale))
        }
}

/// The first row of the block that ends before `end`, which it cuts off from the rows above.
pub fn split_off<T: Scalar>(t: Matrix<T>, end: usize) -> usize {
    (1..end).rev().find(|&row| is_negligible(t, row)).inspect(|&row| t.set(row, row - 1, T::ZERO)).unwrap_or(0)
}

/// The eigenvalue of the two rows before `end` that is nearer to their last diagonal entry.
fn nearer_value<T: Scalar>(t: Matrix<T>, end: usize) -> Complex64 {
    let [a, b, c, d] = [(2, 2), (2, 1), (1, 2), (1, 1)].map(|(row, column)| t.get(end - row, end - column).wide());
    let scale = power_of_two((a - d).l1_norm() + b.l1_norm() + c.l1_norm());
    let (half, product) = ((a - d) * (scale / 2.0), (b * scale) * (c * scale));
    let square = half * half + product;
    // The general root goes by way of angles, which is slow.
    let length = if T::IS_COMPLEX { square.norm_sqr().sqrt() } else { square.re.abs() };
    let major = ((length + square.re.abs()) / 2.0).sqrt();
    let minor = if major == 0.0 { 0.0 } else { square.im / (2.0 * major) };
    let root = if square.re >= 0.0 { Complex64::new(major, minor) } else { Complex64::new(minor, major) };
    let far = if (half.conj() * root).re < 0.0 { half - root } else { half + root };
    if far == Complex64::ZERO { d } else { d - divide(product, far) / scale }
}

/// An exceptional shift, for matrices on which the usual shifts make no progress.
pub fn exceptional_shift<T: Scalar>(t: Matrix<T>, row: usize) -> Complex64 {
    let size = t.get(row, row - 1).size() + if row > 1 { t.get(row - 1, row - 2).size() } else { 0.0 };
    t.get(row, row).wide() + Complex64::new(0.75, 0.4375f64.sqrt()) * size
}

/// The direction of the first column of `(t - first)(t - second)`, for the block that starts at `at`.
#[inline]
pub fn first_column<T: Scalar>(t: Matrix<T>, at: usize, [first, second]: [Complex64; 2]) -> [T; 3] {
    let entry = |row, column| t.get(at + row, at + column).wide();
    let scale = power_of_two((entry(0, 0) - second).l1_norm() + entry(1, 0).l1_norm());
    let below = entry(1, 0) * scale;
    let head = (entry(0, 0) - first) * ((entry(0, 0) - second) * scale) + entry(0, 1) * below;
    [head, below * ((entry(0, 0) - first) + (entry(1, 1) - second)), below * entry(2, 1)].map(T::narrow)
}

/// Where a bulge is being chased.
#[derive(Clone)]
pub struct Chase<'a, T> {
    pub t: Matrix<'a, T>,
    /// The rows and columns of the block.
    pub block: Range<usize>,
    /// The first row and the end of the columns that are updated.
    pub reach: Range<usize>,
    pub basis: Matrix<'a, T>,
    /// The position that the first column of the basis stands for.
    pub origin: usize,
}

impl<T: Scalar> Engine<'_, T> {
    /// Moves a bulge of `N` rows past row `at`. At the top of the block, `start` makes it.
    #[inline(always)]
    pub(super) fn chase<const N: usize>(&self, chase: &Chase<T>, at: usize, start: impl FnOnce() -> [T; N]) {
        let t = chase.t;
        let bulge = (at > chase.block.start).then(|| &t.column(at - 1)[at..at + N]);
        let mut vector = bulge.map_or_else(start, |cells| std::array::from_fn(|row| cells[row].get()));
        let square = vector.iter().map(|entry| entry.square()).sum();
        let (image, tau) = if is_moderate::<T>(square) && vector[1..].iter().any(|&entry| entry != T::ZERO) {
            let (image, tau, factor) = reflector(vector[0], square);
            vector = vector.map(|entry| entry * factor);
            (T::real(image), tau)
        } else {
            let tau = self.make_reflector(Cell::from_mut(&mut vector[..]).as_slice_of_cells());
            (vector[0], tau)
        };
        vector[0] = T::ONE;
        bulge
            .into_iter()
            .flatten()
            .enumerate()
            .for_each(|(row, cell)| cell.set(if row == 0 { image } else { T::ZERO }));

        let (rows, weights) = (t.part(at..at + N, at..chase.reach.end), vector.map(|entry| tau.conjugate() * entry));
        for cells in (0..rows.columns()).map(|column| &rows.column(column)[..N]) {
            let before: [T; N] = std::array::from_fn(|row| cells[row].get());
            let along = (1..N).fold(before[0], |sum, row| sum + vector[row].conjugate() * before[row]);
            (0..N).for_each(|row| cells[row].set(before[row] - weights[row] * along));
        }
        let identity = |row, column| if row == column { T::ONE } else { T::ZERO };
        let change = std::array::from_fn(|column| {
            std::array::from_fn(|row| identity(row, column) - vector[row] * weights[column].conjugate())
        });
        let rows = t.part(chase.reach.start..chase.block.end.min(at + N + 1), ..);
        self.mix::<N>(std::array::from_fn(|column| rows.column(at + column)), &change);
        self.mix::<N>(std::array::from_fn(|column| chase.basis.column(at - chase.origin + column)), &change);
    }

    /// Moves a bulge of two shifts past row `at`.
    pub(super) fn chase_pair(&self, chase: &Chase<T>, at: usize, shifts: &[Complex64; 2]) {
        if at + 3 <= chase.block.end {
            self.chase(chase, at, || first_column(chase.t, at, *shifts));
        } else {
            self.chase(chase, at, || [T::ZERO; 2]);
        }
    }

    /// Takes a Hessenberg matrix to its Schur form. Says whether it converged.
    pub(super) fn iterate(&self, form @ Form { t, basis }: Form<T>) -> bool {
        let (mut end, mut steps) = (t.rows(), 0);
        while end > 0 {
            let start = split_off(t, end);
            if end - start <= if T::IS_COMPLEX { 1 } else { 2 } {
                if end - start == 2 {
                    self.standardize(form, start);
                }
                (end, steps) = (start, 0);
                continue;
            }
            steps += 1;
            if steps > STEPS_PER_VALUE {
                return false;
            }
            let shift = match steps % 20 {
                0 => exceptional_shift(t, end - 1),
                10 => exceptional_shift(t, end.min(start + 3) - 1),
                _ => nearer_value(t, end),
            };
            let reach = if basis.rows() > 0 { 0..t.rows() } else { start..end };
            let chase = Chase { t, block: start..end, reach, basis, origin: 0 };
            for at in start..end - 1 {
                match T::IS_COMPLEX {
                    true => self.chase(&chase, at, || [t.get(at, at) - T::narrow(shift), t.get(at + 1, at)]),
                    false => self.chase_pair(&chase, at, &[shift, shift.conj()]),
                }
            }
        }
        true
    }
}
