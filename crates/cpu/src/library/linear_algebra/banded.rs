//! Tridiagonal systems.

use super::basics::{List, Matrix, Real, Result, Scalar, Workspace};

/// The columns of `rows` are the rows of the right-hand sides, and are overwritten with the solutions. Returns false if
/// the matrix is singular.
pub fn solve<T: Scalar>([below, on, above]: [List<T>; 3], rows: Matrix<T>, perturb: bool) -> Result<bool> {
    let (memory, order) = (Workspace::new(), on.len());
    // The three entries of each row of `U`.
    let upper = Matrix::dense(memory.list(3 * order)?, 3, order);
    let beyond = |row: usize| if row + 1 < order { above[row].get() } else { T::ZERO };
    let (mut current, mut greatest) = ([on[0].get(), beyond(0), T::ZERO], 0f64);
    for row in 0..order {
        let mut finished = current;
        if row + 1 < order {
            let mut next = [below[row + 1].get(), on[row + 1].get(), beyond(row + 1)];
            if next[0].size() > finished[0].size() {
                std::mem::swap(&mut finished, &mut next);
                rows.swap_columns(row, row + 1);
            }
            let factor = if next[0] == T::ZERO { T::ZERO } else { next[0].divide(finished[0]) };
            current = [next[1] - factor * finished[1], next[2] - factor * finished[2], T::ZERO];
            let pairs = rows.column(row + 1).iter().zip(rows.column(row));
            pairs.for_each(|(cell, known)| cell.set(cell.get() - factor * known.get()));
        }
        upper.column(row).iter().zip(finished).for_each(|(cell, entry)| cell.set(entry));
        if perturb {
            greatest = finished.iter().map(|entry| entry.size()).fold(greatest, f64::max);
        } else if finished[0] == T::ZERO {
            return Ok(false);
        }
    }
    for row in (0..order).rev() {
        for ahead in 1..3.min(order - row) {
            let (factor, pairs) = (upper.get(ahead, row), rows.column(row).iter().zip(rows.column(row + ahead)));
            pairs.for_each(|(cell, known)| cell.set(cell.get() - factor * known.get()));
        }
        let pivot = upper.get(0, row);
        rows.part(.., row..=row).update(|rest| match perturb && pivot.size() <= rest.size() * T::Real::LEAST {
            true => {
                let change = (T::Real::EPSILON * greatest).max(T::Real::LEAST * rest.size().max(1.0));
                rest.divide(pivot + T::real(change.copysign(pivot.re())))
            }
            false => rest.divide(pivot),
        });
    }
    Ok(true)
}
