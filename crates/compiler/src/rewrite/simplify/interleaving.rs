//! The rule for two interleaved arrays, which an associative scan writes as a sum of two paddings.

use tenon_ir::{BinaryOp, Operation, Padding, SliceRange, Value};

use super::{Simplifier, Site};
use crate::error::Result;

impl Simplifier<'_> {
    /// If a value is an array with zeros between its elements, starting at `first`: that array, the zero and the
    /// dimension.
    fn spaced(&self, value: Value, first: i64) -> Option<(Value, Value, usize)> {
        let function = self.builder.function();
        let instruction = function.definition(value)?;
        let Operation::Pad(padding) = &instruction.operation else { return None };
        let mut padded = padding.iter().enumerate().filter(|&(_, it)| *it != Padding::default());
        let (dimension, padding) = padded.next().filter(|_| padded.next().is_none())?;
        let is_zero = function.constant(instruction.operands[1])?.bits(0) == 0;
        let fits = padding.interior == 1 && padding.low == first && (0..=1).contains(&padding.high);
        (is_zero && fits).then(|| (instruction.operands[0], instruction.operands[1], dimension))
    }
}

/// `[a0, 0, a1, 0, ..] + [0, b0, 0, b1, ..] = [a0 + 0, b0 + 0, a1 + 0, b1 + 0, ..]`, and the same for `or`. The right
/// side is a concatenation along a new dimension, which writes each element once.
pub(super) fn interleave(simplifier: &mut Simplifier, site: &Site) -> Result<Option<Value>> {
    let (&Operation::Binary(op @ (BinaryOp::Add | BinaryOp::Or)), operands) = (site.operation, site.operands) else {
        return Ok(None);
    };
    let (Some((even, zero, dimension)), Some((odd, _, other))) =
        (simplifier.spaced(operands[0], 0), simplifier.spaced(operands[1], 1))
    else {
        return Ok(None);
    };
    if dimension != other {
        return Ok(None);
    }
    let mut shape = simplifier.builder.ty(odd).shape.clone();
    let (pairs, evens) = (shape[dimension], simplifier.builder.ty(even).shape[dimension]);
    let whole = shape.clone();
    let part = |simplifier: &mut Simplifier, array: Value, start: usize, limit: usize| {
        let mut ranges: Vec<_> = whole.iter().map(|&size| SliceRange::new(0, size)).collect();
        ranges[dimension] = SliceRange::new(start, limit);
        let part = simplifier.single(Operation::Slice(ranges), &[array])?;
        // The sum would have cleared the sign of a zero.
        let zeros = simplifier.broadcast_scalar(zero, &simplifier.builder.ty(part).shape.clone())?;
        simplifier.single(Operation::Binary(op), &[part, zeros])
    };
    shape.insert(dimension + 1, 1);
    let mut columns = Vec::new();
    for array in [even, odd] {
        let column = part(simplifier, array, 0, pairs)?;
        columns.push(simplifier.single(Operation::Reshape(shape.clone()), &[column])?);
    }
    let mut paired = simplifier.single(Operation::Concatenate(dimension + 1), &columns)?;
    shape.remove(dimension + 1);
    shape[dimension] *= 2;
    paired = simplifier.single(Operation::Reshape(shape), &[paired])?;
    let rest = part(simplifier, even, pairs, evens)?;
    simplifier.single(Operation::Concatenate(dimension), &[paired, rest]).map(Some)
}
