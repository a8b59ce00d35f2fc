//! Moves transpositions through the operations that do not depend on a layout.

use tenon_ir::{Builder, Dimensions, Operation, Value, Values};

use crate::error::Result;

/// A longer expression is likely to have other uses, for which it would be computed twice.
const MAX_DEPTH: usize = 4;

pub(super) fn inverse(order: &[usize]) -> Dimensions {
    let mut inverse: Dimensions = (0..order.len()).collect();
    inverse.sort_by_key(|&position| order[position]);
    inverse
}

/// A transposition, or for a broadcast the same broadcast in another order.
pub(super) fn transpose(builder: &mut Builder, value: Value, order: &[usize]) -> Result<Value> {
    Ok(match builder.function().definition(value) {
        Some(it) if let Operation::Broadcast { shape, dimensions } = &it.operation => {
            let (source, places) = (it.operands[0], inverse(order));
            let shape: Dimensions = order.iter().map(|&it| shape[it]).collect();
            let dimensions: Dimensions = dimensions.iter().map(|&it| places[it]).collect();
            builder.broadcast(source, &shape, &dimensions)?
        }
        _ => builder.transpose(value, order)?,
    })
}

/// `f(transpose(x)) = transpose(f(x))` for an elementwise `f` whose other operands are broadcasts. A product takes the
/// outer transposition as its strides, and so reads `x` in order.
pub(super) fn transpose_last(builder: &mut Builder, value: Value) -> Result<Value> {
    let (mut chain, mut source) = (Vec::new(), value);
    let (mut result, order) = loop {
        let Some(instruction) = builder.function().definition(source).filter(|_| chain.len() <= MAX_DEPTH) else {
            return Ok(value);
        };
        let is_broadcast = |it: Value| {
            builder.function().definition(it).is_some_and(|it| matches!(it.operation, Operation::Broadcast { .. }))
        };
        let whole: Values = instruction.operands.iter().copied().filter(|&it| !is_broadcast(it)).collect();
        match (&instruction.operation, &whole[..]) {
            (Operation::Transpose(order), &[operand]) if !chain.is_empty() => break (operand, order.clone()),
            (operation, &[operand]) if operation.is_elementwise() => {
                chain.push((operation.clone(), instruction.operands.clone(), operand));
                source = operand;
            }
            _ => return Ok(value),
        }
    };
    for (operation, operands, whole) in chain.into_iter().rev() {
        let moved = |it: Value| if it == whole { Ok(result) } else { transpose(builder, it, &inverse(&order)) };
        let operands = operands.into_iter().map(moved).collect::<Result<Values>>()?;
        result = builder.single(operation, &operands)?;
    }
    Ok(builder.transpose(result, &order)?)
}
