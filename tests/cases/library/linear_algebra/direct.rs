use fastrand::Rng;
use num_complex::Complex64;
use tenon_compiler::library::LibraryCall;
use tenon_ir::ElementType::{C64, C128, F32, F64, I32};
use tenon_ir::{LinearAlgebra, Literal, Operation, TensorType};

use super::matrices::{Matrix, epsilon, sample};
use super::{Case, batches, hermitian, run};
use crate::harness::check;
use crate::library::arrays::{random_array, reference, tolerance};

fn positions(list: &Matrix) -> Vec<usize> {
    list.entries.iter().map(|entry| entry.re as usize).collect()
}

/// The product of the reflectors that start `shift` rows below the diagonal.
fn product(packed: &Matrix, taus: &Matrix, shift: usize) -> Matrix {
    let mut q = Matrix::identity(packed.rows);
    for (at, tau) in taus.entries.iter().enumerate().rev() {
        let entry = |row, _| if row > at + shift { packed.at(row, at) } else { f64::from(row == at + shift).into() };
        let vector = Matrix::new(packed.rows, 1, entry);
        let along = vector.adjoint().times(&q);
        (0..q.entries.len())
            .for_each(|it| q.entries[it] -= tau * vector.entries[it / q.rows] * along.entries[it % q.rows]);
    }
    q
}

/// Checks `a = Q R`, and that each reflector has LAPACK's sign.
fn judge_qr(case: &Case, a: &Matrix, taus: &Matrix) {
    let q = product(&case.results[0], taus, 0);
    case.require_orthonormal(&q);
    case.require_near("Q R", &q.times(&case.results[0].keep(|row, column| row <= column)), a, a.norm());
    case.require("the sign", taus.entries.iter().all(|&tau| tau == Complex64::ZERO || tau.re >= 1.0));
    case.require("a real diagonal", (0..taus.rows).all(|at| case.results[0].at(at, at).im == 0.0));
}

#[test]
fn lu() {
    for (_, a, note) in batches(0, false) {
        run(LinearAlgebra::Lu, &[a], &note, &|_, case @ Case { a, results, .. }| {
            let mut order: Vec<usize> = (0..a.rows).collect();
            positions(&results[1]).into_iter().enumerate().for_each(|(step, pivot)| order.swap(step, pivot));
            case.require("the permutation", order == positions(&results[2]));
            let lower =
                results[0].map(|row, column, it| if row > column { it } else { f64::from(row == column).into() });
            case.require("pivoting", lower.entries.iter().all(|entry| entry.norm() < 1.415));
            let product = lower.times(&results[0].keep(|row, column| row <= column));
            case.require_near("L U", &product, &a.map(|row, column, _| a.at(order[row], column)), a.norm());
        });
    }
}

#[test]
fn qr() {
    for (_, a, note) in batches(1, false) {
        run(LinearAlgebra::Qr, &[a], &note, &|_, case| judge_qr(case, case.a, &case.results[1]));
    }
}

#[test]
fn pivoted_qr() {
    for (round, a, note) in batches(2, false) {
        let [count, _, columns] = a.ty().shape[..] else { unreachable!() };
        let is_marked = |column: usize| round % 3 == 0 && column % 4 == 2;
        let marks = (0..count * columns).flat_map(|at| i32::from(is_marked(at % columns)).to_le_bytes());
        let marks = Literal::new(TensorType::new(I32, &[count, columns]), marks.collect());
        run(LinearAlgebra::PivotedQr, &[a, marks], &note, &|_, case @ Case { a, results, .. }| {
            let (order, marked) = (positions(&results[1]), Vec::from_iter((0..columns).filter(|&it| is_marked(it))));
            case.require("the order", order.starts_with(&marked) && (0..columns).all(|it| order.contains(&it)));
            judge_qr(case, &a.map(|row, column, _| a.at(row, order[column])), &results[2]);
            let (size, slack) = (|at| results[0].at(at, at).norm(), case.tolerance() * a.norm());
            case.require(
                "descent",
                (marked.len() + 1..results[2].rows).all(|at| size(at) <= size(at - 1) * 1.01 + slack),
            );
        });
    }
}

fn reduce(operation: LinearAlgebra, seed: u64) {
    for (_, a, note) in batches(seed, true) {
        run(operation, &[a], &note, &|_, case @ Case { a, results, .. }| {
            let (q, band) = (product(&results[0], &results[1], 1), results[0].keep(|row, column| row <= column + 1));
            case.require_orthonormal(&q);
            let (whole, band) = if operation == LinearAlgebra::Hessenberg {
                ((*a).clone(), band)
            } else {
                (hermitian(a), hermitian(&band))
            };
            case.require_near("Q H Q*", &q.times(&band).times(&q.adjoint()), &whole, whole.norm());
            if operation == LinearAlgebra::Tridiagonal {
                let [before, after] = [a, &results[0]].map(|it| it.keep(|row, column| row < column));
                case.require_near("the upper triangle", &after, &before, 0.0);
            }
        });
    }
}

#[test]
fn hessenberg() {
    reduce(LinearAlgebra::Hessenberg, 3);
}

#[test]
fn tridiagonal() {
    reduce(LinearAlgebra::Tridiagonal, 4);
}

fn compare(operation: LinearAlgebra, operands: &[Literal]) {
    let expected = reference(Operation::LinearAlgebra(operation), &Vec::from_iter(operands));
    let call = LibraryCall::LinearAlgebra { operation, operands: operands.iter().map(|it| it.ty().clone()).collect() };
    check(&call, operands, &expected, tolerance(operands[0].ty().element));
}

#[test]
fn products_of_reflectors() {
    let mut random = Rng::with_seed(5);
    for (round, a, _) in batches(5, false) {
        let (element, [count, rows, columns]) = (a.ty().element, a.ty().shape[..].try_into().unwrap());
        let mut operands = reference(Operation::LinearAlgebra(LinearAlgebra::Qr), &[&a]);
        let used = if round % 3 == 1 { random.usize(1..=rows.min(columns)) } else { rows.min(columns) };
        let ranges = [count, used].map(|size| tenon_ir::SliceRange::new(0, size));
        operands[1] = reference(Operation::Slice(ranges.into()), &[&operands[1]]).remove(0);
        if rows >= columns {
            compare(LinearAlgebra::ReflectorProduct, &operands);
        }
        let (left_side, adjoint, other) = (random.bool(), random.bool(), random.usize(1..2 * rows));
        let shape = if left_side { [count, rows, other] } else { [count, other, rows] };
        operands.push(random_array(&mut random, TensorType::new(element, &shape)));
        compare(LinearAlgebra::ApplyReflectors { left_side, adjoint }, &operands);
    }
}

/// The first matrix of each batch is zero. The entries that lie outside the others are NaN, and must not be read.
#[test]
fn tridiagonal_solve() {
    let mut random = Rng::with_seed(6);
    for round in 0..48 {
        let (element, perturb) = ([F32, F64, C64, C128][round % 4], round % 3 == 2);
        let (order, systems) = ((round * 7 + 5) % 24 + 1, random.usize(1..5));
        let bands: Vec<_> =
            (0..4).map(|it| sample(&mut random, element, [order, 3], if it == 0 { 7 } else { 0 })).collect();
        let diagonal = |which: usize| {
            let entry = |band: &Matrix, row| {
                if (1..=order).contains(&(row + which)) { band.at(row, which) } else { f64::NAN.into() }
            };
            let lists: Vec<_> = bands.iter().map(|band| Matrix::new(order, 1, |row, _| entry(band, row))).collect();
            Matrix::stack(element, &lists).reinterpret(TensorType::new(element, &[4, order]))
        };
        let b = random_array(&mut random, TensorType::new(element, &[4, order, systems]));
        let operands = [diagonal(0), diagonal(1), diagonal(2), b];
        run(LinearAlgebra::TridiagonalSolve { perturb }, &operands, "", &|position, case| {
            let (x, band) = (&case.results[0], &bands[position]);
            if position == 0 {
                return case.require(
                    "singularity",
                    x.entries.iter().all(|it| if perturb { it.is_finite() } else { it.is_nan() }),
                );
            }
            let a = Matrix::new(order, order, |row, column| {
                if row.abs_diff(column) < 2 { band.at(row, column + 1 - row) } else { Complex64::ZERO }
            });
            case.require_near("A x", &a.times(x), case.a, a.norm() * x.norm());
        });
    }
}

/// Subnormal columns still give reflectors, whose squares would have vanished.
#[test]
fn subnormal_columns() {
    for (element, size) in [(C64, 1e-42), (F32, 1e-42), (F64, 1e-320), (C128, 1e-320)] {
        let a = sample(&mut Rng::with_seed(7), element, [9, 6], 0).map(|_, _, entry| entry * size);
        run(LinearAlgebra::Qr, &[Matrix::stack(element, &[a])], "", &|_, case| {
            let q = product(&case.results[0], &case.results[1], 0);
            case.require_orthonormal(&q);
            let r = case.results[0].keep(|row, column| row <= column);
            case.require_near("Q R", &q.times(&r), case.a, 1e-2 * size / epsilon(element));
        });
    }
}
