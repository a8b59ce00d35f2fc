//! Two arrays that take turns along a dimension. An associative scan writes that as a sum of two paddings.

use tenon_ir::{BinaryOp, Operation, Padding, SliceRange, Value};

use super::simplify::Simplifier;
use crate::error::Result;

impl Simplifier<'_> {
    /// The array, its zero and the dimension, if a value has it at every other place from `first` on.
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

    pub(super) fn interleave(&mut self, op: BinaryOp, operands: &[Value]) -> Result<Option<Value>> {
        let (Some((even, zero, dimension)), Some((odd, _, other))) =
            (self.spaced(operands[0], 0), self.spaced(operands[1], 1))
        else {
            return Ok(None);
        };
        if dimension != other {
            return Ok(None);
        }
        let mut shape = self.builder.ty(odd).shape.clone();
        let (pairs, evens) = (shape[dimension], self.builder.ty(even).shape[dimension]);
        let whole = shape.clone();
        let part = |this: &mut Self, array: Value, start: usize, limit: usize| {
            let mut ranges: Vec<_> = whole.iter().map(|&size| SliceRange::new(0, size)).collect();
            ranges[dimension] = SliceRange::new(start, limit);
            let part = this.single(Operation::Slice(ranges), &[array])?;
            // The sum would have cleared the sign of a zero.
            let zeros = this.spread(zero, &this.builder.ty(part).shape.clone())?;
            this.single(Operation::Binary(op), &[part, zeros])
        };
        shape.insert(dimension + 1, 1);
        let mut columns = Vec::new();
        for array in [even, odd] {
            let column = part(self, array, 0, pairs)?;
            columns.push(self.single(Operation::Reshape(shape.clone()), &[column])?);
        }
        let mut paired = self.single(Operation::Concatenate(dimension + 1), &columns)?;
        shape.remove(dimension + 1);
        shape[dimension] *= 2;
        paired = self.single(Operation::Reshape(shape), &[paired])?;
        let rest = part(self, even, pairs, evens)?;
        self.single(Operation::Concatenate(dimension), &[paired, rest]).map(Some)
    }
}
