//! Hermitian eigenvalues and singular values, by Jacobi's rotations.

use num_complex::Complex64;

use super::matrix::{Matrix, Rotation};
use super::reflectors;
use crate::Result;

/// The most sweeps before giving up. Convergence is quadratic, and usually takes about ten.
const SWEEPS: usize = 100;
/// Entries below this count as zero, since the matrix is scaled so that its greatest entry is near 1.
const NEGLIGIBLE: f64 = 1e-200;

/// The least rotation that makes `[[first, across], [across*, second]]` diagonal.
fn diagonalizing(positions: [usize; 2], first: f64, second: f64, across: Complex64) -> Rotation {
    let half = (first - second) / 2.0;
    Rotation::towards(positions, Complex64::ONE, across.conj() / (half + half.hypot(across.norm()).copysign(half)))
}

/// Visits each pair of positions until `rotate` does nothing, and returns whether it converged.
fn sweep(size: usize, mut rotate: impl FnMut(usize, usize) -> bool) -> bool {
    let pairs = || (0..size).flat_map(|p| (p + 1..size).map(move |q| (p, q)));
    (0..SWEEPS).any(|_| pairs().filter(|&(p, q)| rotate(p, q)).count() == 0)
}

fn ascending(length: usize, key: impl Fn(usize) -> f64) -> Vec<usize> {
    let mut order: Vec<usize> = (0..length).collect();
    order.sort_by(|&left, &right| key(left).total_cmp(&key(right)));
    order
}

pub fn eigh(mut a: Matrix) -> Result<Option<Vec<Matrix>>> {
    let mut vectors = Matrix::identity(a.rows, a.rows)?;
    let converged = sweep(a.rows, |p, q| {
        let rotates = a[(p, q)].norm() > f64::EPSILON * f64::EPSILON;
        if rotates {
            diagonalizing([p, q], a[(p, p)].re, a[(q, q)].re, a[(p, q)]).transform(&mut a, &mut vectors);
            (a[(p, q)], a[(q, p)]) = (Complex64::ZERO, Complex64::ZERO);
        }
        rotates
    });
    let order = ascending(a.rows, |at| a[(at, at)].re);
    let results = vec![Matrix::list(a.rows, |at| a[(order[at], order[at])].re)?, vectors.with_columns(&order)?];
    Ok(converged.then_some(results))
}

pub fn svd(mut a: Matrix, full: bool) -> Result<Option<Vec<Matrix>>> {
    if a.rows < a.columns {
        let Some(mut results) = svd(a.adjoint()?, full)? else { return Ok(None) };
        (results[1], results[2]) = (results[2].adjoint()?, results[1].adjoint()?);
        return Ok(Some(results));
    }
    let mut right = Matrix::identity(a.columns, a.columns)?;
    let converged = sweep(a.columns, |p, q| {
        let product = |p, q| (0..a.rows).map(|row| a[(row, p)].conj() * a[(row, q)]).sum::<Complex64>();
        let (first, second, across) = (product(p, p).re, product(q, q).re, product(p, q));
        let error = 2.0 * f64::EPSILON * (a.rows as f64 * first).sqrt() * second.sqrt();
        let rotates = across.norm() > error && first.min(second) > NEGLIGIBLE;
        if rotates {
            let rotation = diagonalizing([p, q], first, second, across);
            rotation.columns(&mut a);
            rotation.columns(&mut right);
        }
        rotates
    });
    let order = ascending(a.columns, |column| -a.length(column, 0));
    let values = Matrix::list(a.columns, |at| a.length(order[at], 0))?;
    // The columns are orthogonal, so their `R` is diagonal, and `Q` holds a direction even for those that are zero.
    let factors = reflectors::qr(a.with_columns(&order)?, None)?;
    let signs = Matrix::new(a.rows, if full { a.rows } else { a.columns }, |row, column| match row == column {
        true if row < a.columns => 1f64.copysign(factors[0][(row, row)].re).into(),
        is_diagonal => f64::from(is_diagonal).into(),
    })?;
    let left = reflectors::multiply(&factors[0], &factors[1], signs, false);
    Ok(converged.then_some(vec![values, left, right.with_columns(&order)?.adjoint()?]))
}
