//! The Schur form of a general matrix, by the QR iteration, and the eigenvectors that follow from it.

use num_complex::Complex64;

use super::matrix::{Matrix, Rotation, divide};
use super::reflectors;
use crate::Result;

const STEPS_PER_VALUE: usize = 300;

/// For the 2 by 2 block at `at`: the offset from its last diagonal entry to the eigenvalue that is farther from that
/// entry.
fn far_offset(t: &Matrix, at: usize) -> Complex64 {
    let half = (t[(at, at)] - t[(at + 1, at + 1)]) / 2.0;
    let root = (half * half + t[(at, at + 1)] * t[(at + 1, at)]).sqrt();
    if (half.conj() * root).re < 0.0 { half - root } else { half + root }
}

/// Makes the block at `at` triangular, by a rotation that starts with one of its eigenvectors.
fn split(t: &mut Matrix, q: &mut Matrix, at: usize, offset: Complex64) {
    Rotation::towards([at, at + 1], offset, t[(at + 1, at)]).transform(t, q);
    t[(at + 1, at)] = Complex64::ZERO;
}

/// Makes a 2 by 2 block triangular. A real block with complex eigenvalues gets equal diagonal entries instead.
fn finish_block(t: &mut Matrix, q: &mut Matrix, at: usize, is_real: bool) {
    if is_real && far_offset(t, at).im != 0.0 {
        let angle = (t[(at + 1, at + 1)] - t[(at, at)]).re.atan2((t[(at, at + 1)] + t[(at + 1, at)]).re) / 2.0;
        Rotation::towards([at, at + 1], angle.cos().into(), angle.sin().into()).transform(t, q);
        t[(at + 1, at + 1)] = t[(at, at)];
    }
    if !is_real || far_offset(t, at).im == 0.0 {
        split(t, q, at, far_offset(t, at));
    }
}

/// One step on the rows from `first` to `last`, at least three, with two shifts that have this sum and product.
fn step(t: &mut Matrix, q: &mut Matrix, [first, last]: [usize; 2], sum: Complex64, product: Complex64) {
    let entry = |row, column| t[(first + row, first + column)];
    let start = [
        entry(0, 0) * (entry(0, 0) - sum) + product + entry(0, 1) * entry(1, 0),
        entry(1, 0) * (entry(0, 0) + entry(1, 1) - sum),
        entry(1, 0) * entry(2, 1),
    ];
    let lower = start[1].norm().hypot(start[2].norm());
    Rotation::towards([first + 1, first + 2], start[1], start[2]).transform(t, q);
    Rotation::towards([first, first + 1], start[0], lower.into()).transform(t, q);
    for column in first..last {
        for row in (column + 2..=last.min(column + 3)).rev() {
            Rotation::towards([row - 1, row], t[(row - 1, column)], t[(row, column)]).transform(t, q);
            t[(row, column)] = Complex64::ZERO;
        }
    }
}

pub fn schur(mut t: Matrix, is_real: bool) -> Result<Option<Vec<Matrix>>> {
    let (mut q, mut end, mut steps) = (Matrix::identity(t.rows, t.rows)?, t.rows, 0);
    reflectors::hessenberg(&mut t, &mut q)?;
    (0..end).for_each(|row| (0..row.saturating_sub(1)).for_each(|column| t[(row, column)] = Complex64::ZERO));
    let negligible = f64::EPSILON * t.entries.iter().map(|entry| entry.norm()).fold(0.0, f64::hypot);
    while let Some(last) = end.checked_sub(1) {
        let first = (1..end).rev().find(|&row| t[(row, row - 1)].norm() <= negligible).unwrap_or(0);
        if first > 0 {
            t[(first, first - 1)] = Complex64::ZERO;
        }
        if last - first < 2 {
            if last > first {
                finish_block(&mut t, &mut q, first, is_real);
            }
            (end, steps) = (first, 0);
            continue;
        }
        steps += 1;
        if steps > STEPS_PER_VALUE {
            return Ok(None);
        }
        // Moving the origin to the last entry keeps the shifts accurate where eigenvalues cluster.
        let origin = t[(last, last)];
        (first..end).for_each(|at| t[(at, at)] -= origin);
        // Some matrices are fixed points of the usual shifts.
        let unusual = Complex64::from(t[(last, last - 1)].norm() + t[(last - 1, last - 2)].norm());
        let usual = (t[(last - 1, last - 1)], -t[(last - 1, last)] * t[(last, last - 1)]);
        let (sum, product) = if steps % 10 == 0 { (1.5 * unusual, unusual * unusual) } else { usual };
        step(&mut t, &mut q, [first, last], sum, product);
        (first..end).for_each(|at| t[(at, at)] += origin);
    }
    Ok(Some(vec![t, q]))
}

/// The eigenvector for a diagonal entry of `q t q*`, where `t` is triangular.
fn vector(t: &Matrix, q: &Matrix, at: usize, left: bool) -> Result<Matrix> {
    let mut x = Matrix::list(t.rows, |row| f64::from(row == at))?;
    let entry = |row, column| if left { t[(column, row)].conj() } else { t[(row, column)] };
    for row in if left { (at + 1..t.rows).collect::<Vec<_>>() } else { (0..at).rev().collect() } {
        let known: Complex64 = (0..t.rows).map(|column| entry(row, column) * x.entries[column]).sum();
        let (gap, least) = (entry(at, at) - entry(row, row), (f64::EPSILON * entry(at, at).norm()).max(1e-100));
        x.entries[row] = divide(known, if gap.norm() < least { least.into() } else { gap });
        let length = x.length(0, 0);
        x.entries.iter_mut().for_each(|entry| *entry /= length);
    }
    let mut vector = Matrix::new(t.rows, 1, |row, _| (0..t.rows).map(|it| q[(row, it)] * x.entries[it]).sum())?;
    let longer =
        |best: usize, row: usize| if vector.entries[row].norm() > vector.entries[best].norm() { row } else { best };
    let greatest = (0..t.rows).fold(0, longer);
    let phase = vector.entries[greatest].conj() / vector.entries[greatest].norm();
    vector.entries.iter_mut().for_each(|entry| *entry *= phase);
    vector.entries[greatest].im = 0.0;
    Ok(vector)
}

/// Brings the length of each row near that of its column, and gives the power of two that multiplies each column.
fn balance(a: &mut Matrix) -> Vec<f64> {
    let mut factors = vec![1.0; a.rows];
    for at in (0..a.rows).cycle().take(20 * a.rows) {
        let (down, across) = (a.length(at, 0), (0..a.rows).map(|column| a[(at, column)].norm()).fold(0.0, f64::hypot));
        let factor = ((across / down).log2() / 2.0).round().exp2();
        if down * factor + across / factor < 0.95 * (down + across) && (1e-100..1e100).contains(&(factors[at] * factor))
        {
            (0..a.rows).for_each(|row| a[(row, at)] *= factor);
            (0..a.rows).for_each(|column| a[(at, column)] /= factor);
            factors[at] *= factor;
        }
    }
    factors
}

pub fn eig(mut a: Matrix, is_real: bool, left: bool, right: bool) -> Result<Option<Vec<Matrix>>> {
    let scales = balance(&mut a);
    let Some(mut factors) = schur(a, is_real)? else { return Ok(None) };
    let (mut q, mut t) = (factors.remove(1), factors.remove(0));
    for at in 1..t.rows {
        if t[(at, at - 1)] != Complex64::ZERO {
            let value = Complex64::new(t[(at, at)].re, far_offset(&t, at - 1).im.abs());
            split(&mut t, &mut q, at - 1, Complex64::I * value.im);
            (t[(at - 1, at - 1)], t[(at, at)]) = (value, value.conj());
        }
    }
    let mut results = vec![Matrix::new(t.rows, 1, |at, _| t[(at, at)])?];
    for (_, is_left) in [(left, true), (right, false)].into_iter().filter(|side| side.0) {
        let mut vectors = Matrix::identity(t.rows, t.rows)?;
        let basis =
            Matrix::new(t.rows, t.rows, |row, at| q[(row, at)] * scales[row].powi(if is_left { -1 } else { 1 }))?;
        for at in 0..t.rows {
            let found = vector(&t, &basis, at, is_left)?;
            for row in 0..t.rows {
                vectors[(row, at)] = match t[(at, at)].im {
                    0.0 if is_real => found.entries[row].re.into(),
                    ..0.0 if is_real => vectors[(row, at - 1)].conj(),
                    _ => found.entries[row],
                };
            }
            let length = vectors.length(at, 0);
            (0..t.rows).for_each(|row| vectors[(row, at)] /= length);
        }
        results.push(vectors);
    }
    Ok(Some(results))
}
