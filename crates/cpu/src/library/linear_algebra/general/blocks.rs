//! The blocks on the diagonal of a Schur form. Only a real form has blocks of two rows.

use num_complex::Complex64;

use super::Form;
use crate::library::linear_algebra::basics::{Engine, Matrix, Real, Result, Scalar, Workspace, power_of_two, rotation};
use crate::library::linear_algebra::reflectors::Product;

/// Whether a block of two rows starts here.
#[inline]
pub fn is_pair<T: Scalar>(t: Matrix<T>, at: usize) -> bool {
    at + 1 < t.rows() && t.get(at + 1, at) != T::ZERO
}

/// The rows of the block that ends before `end`.
#[inline]
pub fn height_before<T: Scalar>(t: Matrix<T>, end: usize) -> usize {
    1 + usize::from(end >= 2 && is_pair(t, end - 2))
}

pub fn value<T: Scalar>(t: Matrix<T>, at: usize) -> Complex64 {
    let part = |first: usize| t.get(first, first + 1).size().sqrt() * t.get(first + 1, first).size().sqrt();
    match t.get(at, at).wide() {
        entry if is_pair(t, at) => Complex64::new(entry.re, part(at)),
        entry if at > 0 && is_pair(t, at - 1) => Complex64::new(entry.re, -part(at - 1)),
        entry => entry,
    }
}

impl<T: Scalar> Engine<'_, T> {
    /// Changes the basis at `N` neighbouring positions, to the columns `change`.
    fn change_basis<const N: usize>(&self, Form { t, basis }: Form<T>, at: usize, change: &[[T; N]; N]) {
        let rows = t.part(at..at + N, at..);
        for cells in (0..rows.columns()).map(|column| rows.column(column)) {
            let before: [T; N] = std::array::from_fn(|row| cells[row].get());
            for (cell, weights) in cells.iter().zip(change) {
                cell.set(
                    (1..N)
                        .fold(weights[0].conjugate() * before[0], |sum, it| sum + weights[it].conjugate() * before[it]),
                );
            }
        }
        for matrix in [t.part(..at + N, ..), basis] {
            self.mix(std::array::from_fn(|column| matrix.column(at + column)), change);
        }
    }

    /// Splits a real block of two rows if its eigenvalues are real, and otherwise makes its diagonal entries equal.
    pub(super) fn standardize(&self, form: Form<T>, at: usize) {
        let block = form.t.part(at..at + 2, at..at + 2);
        let rotate = |(cosine, sine, _): (f64, f64, f64)| {
            self.change_basis(form, at, &[[cosine, sine], [-sine, cosine]].map(|column| column.map(T::real)));
        };
        // Rounding in the first rotation may turn the eigenvalues real.
        for _ in 0..2 {
            let entries = [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(row, column)| block.get(row, column).re());
            let scale = power_of_two(entries.iter().map(|entry| entry.abs()).fold(0.0, f64::max));
            let [a, b, c, d] = entries.map(|entry| entry * scale);
            let (half, is_standard) = ((a - d) / 2.0, a == d && b != 0.0 && (b < 0.0) != (c < 0.0));
            if entries[2] == 0.0 || is_standard {
                return;
            }
            if half * half + b * c >= 0.0 {
                let offset = half + (half * half + b * c).sqrt().copysign(half);
                rotate(rotation(offset, c));
                let after = [d + offset, 0.0, b - c, if offset == 0.0 { d } else { d - b * c / offset }];
                return (0..4).for_each(|it| block.set(it % 2, it / 2, T::real(after[it] / scale)));
            }
            let (twice_cosine, twice_sine, _) = rotation(b + c, d - a);
            rotate(rotation(1.0 + twice_cosine.abs(), twice_sine * twice_cosine.signum()));
            (0..2).for_each(|it| block.set(it, it, T::real((a + d) / 2.0 / scale)));
        }
    }

    /// Exchanges the neighbouring blocks that start at `at` and have these heights, unless that would lose accuracy.
    pub(super) fn exchange(&self, form: Form<T>, at: usize, [upper, lower]: [usize; 2]) -> Result<bool> {
        let (t, size) = (form.t, upper + lower);
        if size == 2 {
            let (first, second) = (t.get(at, at), t.get(at + 1, at + 1));
            let (x, y) = (t.get(at, at + 1).wide(), second.wide() - first.wide());
            let scale = power_of_two(x.l1_norm().max(y.l1_norm()));
            let length = ((x * scale).norm_sqr() + (y * scale).norm_sqr()).sqrt();
            if length > 0.0 {
                let (x, y) = (T::narrow(x * scale / length), T::narrow(y * scale / length));
                self.change_basis(form, at, &[[x, y], [-y.conjugate(), x.conjugate()]]);
                [(0, 0, second), (1, 1, first), (1, 0, T::ZERO)]
                    .into_iter()
                    .for_each(|it| t.set(at + it.0, at + it.1, it.2));
            }
            return Ok(true);
        }
        // The lower block's invariant subspace becomes the first columns of the basis.
        let (memory, block) = (Workspace::new(), t.part(at..at + size, at..at + size));
        let greatest = (0..size * size).map(|it| block.get(it % size, it / size).size()).fold(0.0, f64::max);
        let (subspace, taus, change) = (memory.matrix(size, lower)?, memory.list(lower)?, memory.identity(size, size)?);
        let solution = sylvester(block, [upper, lower], (T::Real::EPSILON * greatest).max(1e-200));
        for column in 0..lower {
            (0..upper).for_each(|row| subspace.set(row, column, T::real(-solution[column * upper + row])));
            subspace.set(upper + column, column, T::ONE);
        }
        self.qr(subspace, taus)?;
        self.apply_reflectors(subspace, taus, change, Product::OfIdentity)?;
        let residue = |row: usize, column: usize| {
            let term = |it: usize| {
                change.get(it % size, row).re()
                    * block.get(it % size, it / size).re()
                    * change.get(it / size, column).re()
            };
            (0..size * size).map(term).sum::<f64>().abs()
        };
        if !(lower..size).all(|row| (0..lower).all(|column| residue(row, column) <= 10.0 * T::Real::EPSILON * greatest))
        {
            return Ok(false);
        }
        fn columns<T: Scalar, const N: usize>(change: Matrix<T>) -> [[T; N]; N] {
            std::array::from_fn(|column| std::array::from_fn(|row| change.get(row, column)))
        }
        if size == 3 {
            self.change_basis::<3>(form, at, &columns(change))
        } else {
            self.change_basis::<4>(form, at, &columns(change))
        };
        block.part(lower.., ..lower).update(|_| T::ZERO);
        for (first, _) in [(at, lower), (at + lower, upper)].into_iter().filter(|&(_, height)| height == 2) {
            self.standardize(form, first);
        }
        Ok(true)
    }
}

/// The `x`, column by column, for which `a x - x b = c`, where the real `block` is `[[a, c], [0, b]]`.
fn sylvester<T: Scalar>(block: Matrix<T>, [upper, lower]: [usize; 2], least_pivot: f64) -> [f64; 4] {
    let (count, mut system, mut x) = (upper * lower, [[0.0; 5]; 4], [0.0; 4]);
    for (number, equation) in system[..count].iter_mut().enumerate() {
        let (row, column) = (number % upper, number / upper);
        (0..upper).for_each(|it| equation[column * upper + it] += block.get(row, it).re());
        (0..lower).for_each(|it| equation[it * upper + row] -= block.get(upper + it, upper + column).re());
        equation[4] = block.get(row, upper + column).re();
    }
    for step in 0..count {
        let better =
            |best: usize, row: usize| if system[row][step].abs() > system[best][step].abs() { row } else { best };
        let pivot = (step..count).fold(step, better);
        system.swap(step, pivot);
        if system[step][step].abs() < least_pivot {
            system[step][step] = least_pivot;
        }
        for row in step + 1..count {
            let factor = system[row][step] / system[step][step];
            (step..5).for_each(|it| system[row][it] -= factor * system[step][it]);
        }
    }
    for row in (0..count).rev() {
        x[row] = (system[row][4] - (row + 1..count).map(|it| system[row][it] * x[it]).sum::<f64>()) / system[row][row];
    }
    x
}
