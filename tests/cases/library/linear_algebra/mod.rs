//! Factors are seldom unique, so these check what defines them. The reference evaluator must pass the same checks.

mod direct;
mod iterative;
mod matrices;

use fastrand::Rng;
use matrices::{KINDS, Matrix, epsilon, sample};
use tenon_compiler::library::LibraryCall;
use tenon_ir::ElementType::{self, C64, C128, F32, F64};
use tenon_ir::{LinearAlgebra, Literal, Operation, infer};

use super::arrays::reference;
use crate::harness::{examine, largest_order};

/// One matrix of a batch, with its results.
struct Case<'a> {
    element: ElementType,
    a: &'a Matrix,
    results: Vec<Matrix>,
    description: String,
}

impl Case<'_> {
    /// The rounding error to expect of a stable method, on numbers near 1.
    fn tolerance(&self) -> f64 {
        epsilon(self.element) * (16 + 2 * self.a.rows.max(self.a.columns)) as f64
    }

    #[track_caller]
    fn require(&self, what: &str, holds: bool) {
        assert!(holds, "{what} fails for {}", self.description);
    }

    #[track_caller]
    fn require_near(&self, what: &str, got: &Matrix, wanted: &Matrix, scale: f64) {
        let (error, bound) = (got.map(|row, column, it| it - wanted.at(row, column)).norm(), self.tolerance() * scale);
        assert!(error <= bound, "{what} is off by {error:e}, over {bound:e}, for {}", self.description);
    }

    #[track_caller]
    fn require_orthonormal(&self, q: &Matrix) {
        self.require_near(
            "orthogonality",
            &q.adjoint().times(q),
            &Matrix::identity(q.columns),
            (q.columns as f64).sqrt(),
        );
    }
}

/// Runs an operation, and shows each matrix's results to `judge`, with the matrix's position.
fn run(operation: LinearAlgebra, operands: &[Literal], note: &str, judge: &dyn Fn(usize, &Case)) {
    let types: Vec<_> = operands.iter().map(|it| it.ty().clone()).collect();
    let results = infer::result_types(&Operation::LinearAlgebra(operation), &Vec::from_iter(&types)).unwrap();
    let (ty, matrices) = (&types[operation.matrix_operand()], Matrix::split(&operands[operation.matrix_operand()]));
    let judge_all = |place: &str, outputs: &[Literal]| {
        let outputs: Vec<_> = outputs.iter().map(Matrix::split).collect();
        for (position, a) in matrices.iter().enumerate() {
            let results = outputs.iter().map(|batch| batch[position].clone()).collect();
            let description = format!("{operation:?} of matrix {position} of {ty}, {note}, on {place}");
            judge(position, &Case { element: ty.element, a, results, description });
        }
    };
    if matrices[0].rows.max(matrices[0].columns) <= 24 {
        judge_all("the evaluator", &reference(Operation::LinearAlgebra(operation), &Vec::from_iter(operands)));
    }
    examine(&LibraryCall::LinearAlgebra { operation, operands: types.clone() }, operands, &results, &judge_all);
}

/// Batches of each type and of many shapes, which between them hold every kind of matrix, with a note on which.
fn batches(seed: u64, is_square: bool) -> impl Iterator<Item = (usize, Literal, String)> {
    let rounds = std::env::var("TENON_TEST_MATRICES").map_or(44, |count| count.parse().unwrap());
    let mut random = Rng::with_seed(seed);
    (0..rounds).map(move |round| {
        let element = [F32, C128, F64, C64][(round + seed as usize) % 4];
        let (count, sizes) = match round % 11 {
            10 if round % 44 < 22 => (1, largest_order() * 3 / 4..largest_order()),
            9 | 10 => (2, largest_order() / 8..largest_order() / 2),
            0..4 => (KINDS, 5..20),
            4..7 => (2 * KINDS, 2..6),
            _ => (3, 17..largest_order() / 8 + 18),
        };
        let rows = random.usize(sizes.clone());
        let shape = match random.u8(..5) {
            _ if is_square => [rows, rows],
            0 => [rows, random.usize(1..=rows.div_ceil(2))],
            1 => [random.usize(1..=rows.div_ceil(2)), rows],
            _ => [rows, random.usize(sizes)],
        };
        let first = if count == 1 && round < 44 { 0 } else { random.usize(..KINDS) };
        let matrices: Vec<_> =
            (first..first + count).map(|it| sample(&mut random, element, shape, it % KINDS)).collect();
        (round, Matrix::stack(element, &matrices), format!("in round {round}, from kind {first}"))
    })
}

/// The Hermitian matrix that has this lower triangle.
fn hermitian(a: &Matrix) -> Matrix {
    a.map(|row, column, entry| match row.cmp(&column) {
        std::cmp::Ordering::Less => a.at(column, row).conj(),
        std::cmp::Ordering::Equal => entry.re.into(),
        std::cmp::Ordering::Greater => entry,
    })
}
