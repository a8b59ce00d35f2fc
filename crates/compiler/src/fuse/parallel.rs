//! Finds the loops whose iterations are independent, so that each core can run whole iterations in its own cache.
//!
//! Such a loop carries only a counter and *outputs*: arrays that it never reads, and of which each iteration writes a
//! different block. `lax.map` makes these loops, and so do the passes that compute in blocks.

use tenon_ir::{BinaryOp, Function, Instruction, Operation, Value, Values};

use super::updates::{Pairs, updated_by_kernel};
use super::{Callee, Fusion, Role};
use crate::plan::Routine;
use crate::rewrite::Counting;

pub(crate) struct Parallel<'a> {
    /// The condition and the body.
    pub nested: Vec<Fusion<'a>>,
    pub counting: Counting,
    /// The loop's operands, less the counter and the initial values of outputs that are overwritten in full.
    pub inputs: Values,
    /// The inputs that become outputs in place.
    pub updates: Pairs,
}

/// The role of a loop that does not fit in one kernel.
pub(super) fn loop_role<'a>(fusion: &Fusion, instruction: &Instruction, nested: Vec<Fusion<'a>>) -> Role<'a> {
    let Some((counting, is_covered)) = independent(fusion, instruction, &nested[1]) else {
        return Role::Control(nested);
    };
    let kept = (0..is_covered.len()).filter(|&position| !is_covered[position]);
    let positions = kept.clone().chain(is_covered.len()..instruction.operands.len());
    let inputs = positions.map(|position| instruction.operands[position]).collect();
    Role::Parallel(Box::new(Parallel { nested, counting, inputs, updates: kept.enumerate().collect() }))
}

/// If the iterations are independent, how the loop counts, and for each carried value whether its initial value is
/// never seen.
fn independent(fusion: &Fusion, instruction: &Instruction, body: &Fusion) -> Option<(Counting, Vec<bool>)> {
    let (target, function) = (fusion.target, body.function);
    let counting = Counting::of(fusion.function, instruction).filter(|it| it.start == 0 && it.trips > 1)?;
    let is_suitable = target.library.offers_parallel_loops
        && !instruction.operation.has_side_effect()
        && fusion.use_counts[instruction.results[counting.counter].index()] == 0
        && body.peak_bytes <= target.hardware.iteration_bytes()
        && runs_on_device(body);
    let is_covered = |(position, (&old, &new)): (usize, (&Value, &Value))| {
        if position == counting.counter {
            return Some(true);
        }
        let update = function.definition(new).filter(|it| it.operation == Operation::DynamicUpdateSlice)?;
        let is_only_written = update.operands[0] == old
            && [old, new].iter().all(|it| body.use_counts[it.index()] == 1)
            && matches!(body.roles[function.position(new)?], Role::Root)
            && !updated_by_kernel(body, update).is_empty();
        let blocks = usize::try_from(counting.trips).ok()?;
        (is_only_written && writes_distinct_blocks(function, update, function.parameters()[counting.counter], blocks))
            .then(|| blocks * function.ty(update.operands[1]).elements() == function.ty(new).elements())
    };
    let carried = function.parameters().iter().zip(function.results()).enumerate();
    let is_covered = is_suitable.then(|| carried.map(is_covered).collect::<Option<_>>())??;
    Some((counting, is_covered))
}

/// Whether a function needs only kernels and library calls, and so nothing of the runtime or the host.
fn runs_on_device(fusion: &Fusion) -> bool {
    fusion.roles.iter().all(|role| match role {
        Role::Call(call) => matches!(&call.callee, Callee::Routine(it) if matches!(**it, Routine::Library(_))),
        Role::Control(nested) => nested.iter().all(runs_on_device),
        _ => true,
    })
}

/// `(counter / divisor) % radix * step`: one digit of the counter in a mixed radix, scaled.
#[derive(Clone, Copy)]
struct Digit {
    divisor: usize,
    radix: usize,
    step: usize,
}

impl Digit {
    /// `count` is the number of values that the counter takes.
    fn of(function: &Function, value: Value, counter: Value, count: usize) -> Option<Self> {
        // The operations from the value back to the counter, each with its constant.
        let (mut chain, mut source) = (Vec::new(), value);
        while source != counter {
            let Instruction { operation: Operation::Binary(op), operands, .. } = function.definition(source)? else {
                return None;
            };
            let constant = usize::try_from(function.constant(operands[1])?.integer(0)).ok().filter(|&it| it > 0)?;
            chain.push((*op, constant));
            source = operands[0];
        }
        let whole = Self { divisor: 1, radix: count, step: 1 };
        let digit = chain.into_iter().rev().try_fold(whole, |digit, (op, constant)| match op {
            BinaryOp::Multiply => Some(Self { step: digit.step.checked_mul(constant)?, ..digit }),
            BinaryOp::Divide if digit.step == 1 && digit.radix.is_multiple_of(constant) => {
                Some(Self { divisor: digit.divisor * constant, radix: digit.radix / constant, ..digit })
            }
            BinaryOp::Remainder if digit.step == 1 && digit.radix.is_multiple_of(constant) => {
                Some(Self { radix: constant, ..digit })
            }
            _ => None,
        })?;
        let greatest = (digit.radix - 1).checked_mul(digit.step)?;
        (greatest as i128 <= function.ty(value).element.integer_range().1).then_some(digit)
    }
}

/// Whether an update's blocks lie apart for all `count` values of the counter. They do if the starts together hold every
/// digit of the counter, step by at least a block, and are never clamped.
fn writes_distinct_blocks(function: &Function, update: &Instruction, counter: Value, count: usize) -> bool {
    let [array, block] = [0, 1].map(|position| &function.ty(update.operands[position]).shape);
    let separating = |(dimension, &start): (usize, &Value)| {
        let digit = Digit::of(function, start, counter, count)?;
        let room = array[dimension] - block[dimension];
        (digit.step >= block[dimension] && (digit.radix - 1) * digit.step <= room).then_some(digit)
    };
    let mut digits: Vec<Digit> = update.operands[2..].iter().enumerate().filter_map(separating).collect();
    digits.sort_by_key(|digit| digit.divisor);
    let extend = |known: usize, digit: &Digit| if digit.divisor == known { known * digit.radix } else { known };
    digits.iter().fold(1, extend) == count
}
