//! Propagates a *cut*, the dimension along which an array is divided into blocks, through each operation.

use tenon_ir::{BinaryOp, Dimensions, ElementType, Function, Instruction, Operation};

use crate::combiner::{is_idempotent, monoids};

/// For each operand, the dimension that is cut, or `None` if all of it is needed.
pub(super) type OperandCuts = Vec<Option<usize>>;

/// What one block of an instruction's work gives.
#[derive(Clone)]
pub(super) enum Cut {
    /// A block of the results, along this dimension.
    Along(usize),
    /// A partial result of the full shape, which this operation combines with those of the other blocks.
    Partial(BinaryOp, OperandCuts),
}

/// Whether an operation can be computed in blocks along some dimension.
pub(crate) fn may_be_cut(operation: &Operation) -> bool {
    use Operation::*;
    operation.is_elementwise()
        || matches!(operation, Transpose(_) | Broadcast { .. } | Reshape(_) | Reduce { .. } | Dot(_))
}

/// Every way to cut an instruction's work, with what that asks of its operands.
pub(super) fn cuts(function: &Function, instruction: &Instruction) -> Vec<(Cut, OperandCuts)> {
    let result = function.ty(instruction.results[0]);
    let along =
        (0..result.rank()).filter_map(|it| Some((Cut::Along(it), operand_dimensions(function, instruction, it)?)));
    let partial = |op, operands: OperandCuts| (Cut::Partial(op, operands.clone()), operands);
    let partials = match &instruction.operation {
        Operation::Reduce { dimensions, combiner }
            if let Some(&[op]) = monoids(combiner).as_deref()
                && is_idempotent(op, function.constant(instruction.operands[1])) =>
        {
            dimensions.iter().map(|&it| partial(op, vec![Some(it), None])).collect()
        }
        Operation::Dot(dot) if result.element != ElementType::Bool => {
            let pairs = dot.left_contracting.iter().zip(&dot.right_contracting);
            pairs.map(|(&left, &right)| partial(BinaryOp::Add, vec![Some(left), Some(right)])).collect()
        }
        _ => Vec::new(),
    };
    along.chain(partials).collect()
}

/// What a block of the results along `dimension` needs of the operands.
pub(super) fn operand_dimensions(
    function: &Function,
    instruction: &Instruction,
    dimension: usize,
) -> Option<OperandCuts> {
    let count = instruction.operands.len();
    let first = *instruction.operands.first()?;
    let (shape, result) = (&function.ty(first).shape, &function.ty(instruction.results[0]).shape);
    let others = |rank: usize, used: [&Dimensions; 2]| -> Vec<usize> {
        (0..rank).filter(|it| !used[0].contains(it) && !used[1].contains(it)).collect()
    };
    Some(match &instruction.operation {
        operation if operation.is_elementwise() => vec![Some(dimension); count],
        Operation::Transpose(permutation) => vec![Some(permutation[dimension])],
        Operation::Broadcast { dimensions, .. } => {
            vec![dimensions.iter().position(|&it| it == dimension).filter(|&it| shape[it] > 1)]
        }
        Operation::Reshape(_) => {
            let outer =
                |shape: &[usize], dimension: usize| (shape[..dimension].iter().product::<usize>(), shape[dimension]);
            vec![Some((0..shape.len()).find(|&it| outer(shape, it) == outer(result, dimension))?)]
        }
        Operation::Reduce { dimensions, .. } => {
            let kept = others(shape.len(), [dimensions; 2])[dimension];
            (0..count).map(|operand| (operand < count / 2).then_some(kept)).collect()
        }
        Operation::Dot(dot) => {
            let left = others(shape.len(), [&dot.left_batch, &dot.left_contracting]);
            let right = others(function.ty(instruction.operands[1]).rank(), [&dot.right_batch, &dot.right_contracting]);
            match dimension.checked_sub(dot.left_batch.len()) {
                None => vec![Some(dot.left_batch[dimension]), Some(dot.right_batch[dimension])],
                Some(free) if free < left.len() => vec![Some(left[free]), None],
                Some(free) => vec![None, Some(right[free - left.len()])],
            }
        }
        _ => return None,
    })
}
