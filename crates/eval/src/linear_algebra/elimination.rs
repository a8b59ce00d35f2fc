//! Gaussian elimination with row exchanges.

use super::matrix::{Matrix, divide};
use crate::Result;

pub fn lu(mut a: Matrix) -> Result<Vec<Matrix>> {
    let mut pivots = Matrix::list(a.rows.min(a.columns), |_| 0.0)?;
    let mut permutation = Matrix::list(a.rows, |row| row as f64)?;
    for step in 0..pivots.rows {
        let size = |row: usize| a[(row, step)].l1_norm();
        let pivot = (step..a.rows).fold(step, |best, row| if size(row) > size(best) { row } else { best });
        pivots.entries[step] = (pivot as f64).into();
        a.swap_rows(step, pivot);
        permutation.swap_rows(step, pivot);
        for row in step + 1..a.rows {
            if a[(step, step)].l1_norm() != 0.0 {
                a[(row, step)] = divide(a[(row, step)], a[(step, step)]);
            }
            for column in step + 1..a.columns {
                a[(row, column)] = a[(row, column)] - a[(row, step)] * a[(step, column)];
            }
        }
    }
    Ok(vec![a, pivots, permutation])
}

/// `perturb` holds the element type's rounding error and least normal number.
pub fn tridiagonal_solve(
    diagonals: &[Matrix],
    mut x: Matrix,
    perturb: Option<[f64; 2]>,
) -> Result<Option<Vec<Matrix>>> {
    let size = x.rows;
    // Each row from its first entry that is not yet eliminated.
    let mut band = Matrix::new(size, 3, |row, at| match at + usize::from(row == 0) {
        diagonal if diagonal < 2 + usize::from(row + 1 < size) => diagonals[diagonal].entries[row],
        _ => 0.0.into(),
    })?;
    for row in 1..size {
        if band[(row, 0)].l1_norm() > band[(row - 1, 0)].l1_norm() {
            band.swap_rows(row - 1, row);
            x.swap_rows(row - 1, row);
        }
        let factor =
            if band[(row, 0)].l1_norm() == 0.0 { 0.0.into() } else { divide(band[(row, 0)], band[(row - 1, 0)]) };
        for at in 0..3 {
            band[(row, at)] = if at < 2 { band[(row, at + 1)] - factor * band[(row - 1, at + 1)] } else { 0.0.into() };
        }
        (0..x.columns).for_each(|column| x[(row, column)] = x[(row, column)] - factor * x[(row - 1, column)]);
    }
    let greatest = band.entries.iter().map(|entry| entry.l1_norm()).fold(0.0, f64::max);
    for row in (0..size).rev() {
        for column in 0..x.columns {
            let known = (1..3.min(size - row)).map(|at| band[(row, at)] * x[(row + at, column)]);
            let (rest, mut pivot) = (known.fold(x[(row, column)], |rest, term| rest - term), band[(row, 0)]);
            match perturb {
                Some([error, least]) if pivot.l1_norm() <= rest.l1_norm() * least => {
                    pivot += (error * greatest).max(least * rest.l1_norm().max(1.0)).copysign(pivot.re);
                }
                None if pivot.l1_norm() == 0.0 => return Ok(None),
                _ => {}
            }
            x[(row, column)] = divide(rest, pivot);
        }
    }
    Ok(Some(vec![x]))
}
