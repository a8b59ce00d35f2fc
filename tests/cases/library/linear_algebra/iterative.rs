use fastrand::Rng;
use num_complex::Complex64;
use tenon_ir::ElementType::{C64, C128, F32, F64};
use tenon_ir::{LinearAlgebra, SingularVectors};

use super::matrices::{Matrix, sample};
use super::{Case, batches, hermitian, run};
use crate::harness::largest_order;

fn scale_columns(vectors: &Matrix, values: &Matrix) -> Matrix {
    Matrix::new(vectors.rows, values.rows, |row, column| vectors.at(row, column) * values.entries[column])
}

/// Unitary changes keep the sum of the squares.
fn require_same_norm(case: &Case, values: &Matrix, a: &Matrix) {
    case.require("the norm", (values.norm() - a.norm()).abs() <= case.tolerance() * a.norm());
}

#[test]
fn eigh() {
    for (round, a, note) in batches(0, true) {
        run(LinearAlgebra::Eigh { vectors: round % 7 != 3 }, &[a], &note, &|_, case| {
            let (a, values) = (hermitian(case.a), &case.results[0]);
            case.require("ascent", values.entries.is_sorted_by_key(|value| value.re));
            require_same_norm(case, values, &a);
            if let Some(vectors) = case.results.get(1) {
                case.require_orthonormal(vectors);
                case.require_near("A V", &a.times(vectors), &scale_columns(vectors, values), a.norm());
            }
        });
    }
}

#[test]
fn svd() {
    for (round, a, note) in batches(1, false) {
        let vectors = if round % 7 == 3 {
            SingularVectors::None
        } else {
            [SingularVectors::Full, SingularVectors::Thin][round % 3 % 2]
        };
        run(LinearAlgebra::Svd(vectors), &[a], &note, &|_, case @ Case { a, results, .. }| {
            let values = &results[0];
            case.require(
                "descent",
                values.entries.is_sorted_by_key(|it| -it.re) && values.entries[values.rows - 1].re >= 0.0,
            );
            require_same_norm(case, values, a);
            if let [_, left, right] = &results[..] {
                case.require_orthonormal(left);
                case.require_orthonormal(&right.adjoint());
                case.require_near("U S V*", &scale_columns(left, values).times(right), a, a.norm());
            }
        });
    }
}

#[test]
fn schur() {
    for (_, a, note) in batches(2, true) {
        run(LinearAlgebra::Schur, &[a], &note, &|_, case @ Case { a, results, .. }| {
            let (t, q) = (&results[0], &results[1]);
            case.require_orthonormal(q);
            case.require_near("Q T Q*", &q.times(t).times(&q.adjoint()), a, a.norm());
            let is_pair = |at: usize| !case.element.is_complex() && at + 1 < t.rows && t.at(at + 1, at).re != 0.0;
            case.require_near("the form", &t.keep(|row, column| row <= column + usize::from(is_pair(column))), t, 0.0);
            for at in (0..t.rows).filter(|&at| is_pair(at)) {
                let opposite = t.at(at, at + 1).re.signum() == -t.at(at + 1, at).re.signum();
                case.require("a standard block", opposite && t.at(at, at) == t.at(at + 1, at + 1) && !is_pair(at + 1));
            }
        });
    }
}

#[test]
fn eig() {
    for (round, a, note) in batches(3, true) {
        let (left, right) = (round % 3 != 1, round % 5 != 2);
        run(LinearAlgebra::Eig { left, right }, &[a], &note, &|_, case @ Case { a, results, .. }| {
            let values = &results[0];
            let excess: Complex64 = (0..a.rows).map(|at| values.entries[at] - a.at(at, at)).sum();
            case.require("the trace", excess.norm() <= case.tolerance() * a.norm() * 2.0);
            for at in (0..a.rows).filter(|&at| !case.element.is_complex() && values.entries[at].im != 0.0) {
                let other = if values.entries[at].im > 0.0 { at + 1 } else { at - 1 };
                case.require("pairing", values.entries[other] == values.entries[at].conj());
            }
            let sides = [(left, a.adjoint(), values.map(|_, _, it| it.conj())), (right, (*a).clone(), values.clone())];
            for ((_, a, values), vectors) in sides.iter().filter(|side| side.0).zip(&results[1..]) {
                case.require_near(
                    "A V",
                    &a.times(vectors),
                    &scale_columns(vectors, values),
                    a.norm() * (a.rows as f64).sqrt(),
                );
                for vector in vectors.adjoint().entries.chunks(a.rows) {
                    let length: f64 = vector.iter().map(Complex64::norm_sqr).sum();
                    let greatest = vector.iter().map(|entry| entry.norm()).fold(0.0, f64::max);
                    let is_turned = vector.iter().any(|entry| entry.im == 0.0 && entry.norm() > 0.999 * greatest);
                    case.require("normalization", is_turned && (length - 1.0).abs() <= case.tolerance());
                }
            }
        });
    }
}

/// The second difference has the eigenvalues `2 - 2 cos(k pi / (n + 1))`, which no scaling of its basis changes.
#[test]
fn known_spectrum() {
    let operations = [
        LinearAlgebra::Eig { left: false, right: false },
        LinearAlgebra::Eigh { vectors: false },
        LinearAlgebra::Svd(SingularVectors::None),
    ];
    for (round, element) in [F32, C128, F64, C64].into_iter().enumerate() {
        for (number, operation) in operations.into_iter().enumerate() {
            let order = [12, largest_order() / 2][round / 2];
            let scale = |at: usize| if number == 0 { 1e4f64.powi(at as i32 % 2) } else { 1.0 };
            let entry =
                |row: usize, column: usize| [2.0, -1.0, 0.0][row.abs_diff(column).min(2)] * scale(row) / scale(column);
            let value = |at: usize, _| 2.0 - 2.0 * ((at + 1) as f64 * std::f64::consts::PI / (order + 1) as f64).cos();
            run(operation, &[Matrix::stack(element, &[Matrix::new(order, order, entry)])], "", &|_, case| {
                let mut values = case.results[0].clone();
                values.entries.sort_by(|left, right| left.re.total_cmp(&right.re));
                case.require_near("the spectrum", &values, &Matrix::new(order, 1, value), 8.0);
            });
        }
    }
}

/// The iterations give NaN throughout, the others at least somewhere, and the next matrix is not affected.
#[test]
fn numbers_that_are_not_finite() {
    use LinearAlgebra::*;

    let operations = [
        Eig { left: true, right: true },
        Eigh { vectors: true },
        Svd(SingularVectors::Full),
        Schur,
        Lu,
        Qr,
        Hessenberg,
        Tridiagonal,
    ];
    let mut random = Rng::with_seed(8);
    for round in 0..32 {
        let (operation, element, order) =
            (operations[round % 8], [F32, F64, C64, C128][round / 8], random.usize(3..20));
        let mut matrices = [0; 3].map(|kind| sample(&mut random, element, [order; 2], kind));
        matrices[0].entries[random.usize(..order) * order] = f64::NAN.into();
        matrices[1].entries[random.usize(..order) * order] = f64::NEG_INFINITY.into();
        run(operation, &[Matrix::stack(element, &matrices)], "", &|position, case| {
            let mut entries = case.results.iter().flat_map(|result| &result.entries);
            let holds = match position {
                2 => entries.all(|entry| entry.is_finite()),
                _ if round % 8 < 4 => entries.all(|entry| entry.re.is_nan()),
                _ => entries.any(|entry| !entry.is_finite()),
            };
            case.require("containment", holds);
        });
    }
}
