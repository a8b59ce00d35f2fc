//! Algebraic properties of a *combiner*: the scalar function of a reduction, scan or scatter. Any long reduction may be
//! reassociated, but its terms may be reordered only if the combiner commutes.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenon_ir::{BinaryOp, Function, Literal, Operation};

/// A reduction of at most this many terms is not reassociated, in case an unknown combiner is not associative.
pub(crate) const ORDERED_TERMS: usize = 64;
/// The most terms that one `F32` accumulator adds. Their error stays near 5e-6, even if all have one sign.
pub(crate) const MAX_ROUNDINGS: usize = 512;

/// The commutative operation behind each result of a combiner, if every result is just `op(left, right)`.
pub(crate) fn monoids(combiner: &Function) -> Option<Vec<BinaryOp>> {
    let (left, right) = combiner.parameters().split_at(combiner.results().len());
    let monoid = |(position, &result)| {
        let instruction = combiner.definition(result)?;
        let op = commutative(&instruction.operation)?;
        let (a, b) = (left[position], right[position]);
        (instruction.operands[..] == [a, b] || instruction.operands[..] == [b, a]).then_some(op)
    };
    combiner.results().iter().enumerate().map(monoid).collect()
}

/// Whether combining an initial value in many times is the same as doing so once.
pub(crate) fn is_idempotent(op: BinaryOp, initial: Option<&Literal>) -> bool {
    match op {
        BinaryOp::Add | BinaryOp::Xor => initial.is_some_and(|initial| initial.float(0) == 0.0),
        BinaryOp::Multiply => initial.is_some_and(|initial| initial.float(0) == 1.0),
        _ => true,
    }
}

fn commutative(operation: &Operation) -> Option<BinaryOp> {
    use BinaryOp::{Add, And, Maximum, Minimum, Multiply, Or, Xor};
    match *operation {
        Operation::Binary(op @ (Add | And | Maximum | Minimum | Multiply | Or | Xor)) => Some(op),
        _ => None,
    }
}

/// Whether a combiner is the same formula with its operands swapped. This is conservative: it misses some combiners
/// that do commute.
pub(crate) fn commutes(combiner: &Function) -> bool {
    monoids(combiner).is_some() || same_formulas(combiner, combiner, combiner.results().len())
}

/// Whether two functions are written alike, up to the order of commutative operands, once the parameters of the second
/// are rotated by `rotation`.
pub(crate) fn same_formulas(first: &Function, second: &Function, rotation: usize) -> bool {
    let count = first.parameters().len();
    // Value numbering: equal expressions get one number, in whichever function they are.
    let mut known = FxHashMap::default();
    let mut number_results = |function: &Function, rotation: usize| -> Vec<usize> {
        let mut numbers = vec![0; function.value_count()];
        for (position, parameter) in function.parameters().iter().enumerate() {
            numbers[parameter.index()] = (position + rotation) % count;
        }
        for instruction in function.instructions() {
            let mut operation = instruction.operation.clone();
            let mut operands: SmallVec<[usize; 3]> =
                instruction.operands.iter().map(|it| numbers[it.index()]).collect();
            if let Operation::Compare { direction, .. } = &mut operation {
                if !operands.is_sorted() {
                    *direction = direction.swapped();
                    operands.reverse();
                }
            } else if commutative(&operation).is_some() {
                operands.sort_unstable();
            }
            for (position, result) in instruction.results.iter().enumerate() {
                let next = count + known.len();
                numbers[result.index()] = *known.entry((operation.clone(), operands.clone(), position)).or_insert(next);
            }
        }
        function.results().iter().map(|result| numbers[result.index()]).collect()
    };
    first.parameter_types().eq(second.parameter_types()) && number_results(first, 0) == number_results(second, rotation)
}
