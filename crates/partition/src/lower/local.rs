//! One operation on the shards of one device. Most need only their shapes changed.

use smallvec::smallvec;
use tenon_ir::ElementType::U64;
use tenon_ir::{
    BinaryOp, Dimensions, Direction, Operation, RandomAlgorithm, Reduction, SliceRange, TensorType, Value, Values,
};

use crate::Result;
use crate::device::{Device, position_type};
use crate::layout::{Digit, DigitSet, Layout};
use crate::rules::random_parts;

pub struct Task<'a> {
    /// Shards.
    pub operands: Values,
    /// The layouts of the operands, and of the results.
    pub from: &'a [Layout],
    pub to: &'a [Layout],
    /// Of the results' shards.
    pub shapes: Vec<Dimensions>,
    /// The digits that cut an operand but no result.
    pub reduced: DigitSet,
}

/// The shards of the results, and the reduction that they still await along the task's reduced digits.
pub type Outcome = (Values, Option<Reduction>);

impl Device<'_> {
    pub fn apply(&mut self, operation: &Operation, task: &Task) -> Result<Outcome> {
        let Task { operands, from, to, shapes, .. } = task;
        let only = |value| Ok((smallvec![value], None));
        let local = match operation {
            _ if from.iter().chain(*to).all(|layout| layout.cutting() == 0) => operation.clone(),
            Operation::Constant(literal) => {
                let whole = self.builder.constant(literal.clone())?;
                return only(self.reshard(whole, &Layout::whole(shapes[0].len()), &to[0])?);
            }
            Operation::Iota { ty, dimension } => return only(self.iota(ty, *dimension, task)?),
            Operation::Broadcast { dimensions, .. } => {
                Operation::Broadcast { shape: shapes[0].clone(), dimensions: dimensions.clone() }
            }
            Operation::Reshape(_) => Operation::Reshape(shapes[0].clone()),
            Operation::Reverse(dimensions) => {
                let reversed = self.builder.single(operation.clone(), operands)?;
                let digits: Vec<Digit> = dimensions.iter().flat_map(|&it| &from[0].cuts[it]).copied().collect();
                let last = self.grid.count(&digits) - 1;
                return only(if last == 0 {
                    reversed
                } else {
                    self.permute(reversed, &digits, |part| Some(last - part))?
                });
            }
            Operation::Slice(ranges) => return self.slice(ranges, task),
            Operation::DynamicSlice(_) => return self.dynamic_slice(&operands[1..], task),
            Operation::DynamicUpdateSlice => return only(self.dynamic_update_slice(task)?),
            Operation::Gather { indexing, slice_sizes } => return self.gather(indexing, slice_sizes, task),
            Operation::Scatter { indexing, combiner, .. } => return self.scatter(operation, indexing, combiner, task),
            Operation::Reduce { combiner, .. } if task.reduced != 0 => return self.reduce(operation, combiner, task),
            Operation::Cumulative { dimension, reverse, combiner } if !from[0].cuts[*dimension].is_empty() => {
                return Ok((self.cumulative(operation, *dimension, *reverse, combiner, task)?, None));
            }
            Operation::ReduceWindow { windows, combiner } => {
                return Ok((self.reduce_window(windows, combiner, task)?, None));
            }
            Operation::SelectAndScatter { windows, select, combiner } => {
                let (windows, _) = self.with_halos(windows, 0..windows.len(), &[], &[], &from[0])?;
                Operation::SelectAndScatter { windows, select: select.clone(), combiner: combiner.clone() }
            }
            Operation::Convolution(convolution) => return self.convolution(convolution, task),
            Operation::Dot(_) => return Ok((self.builder.push(operation.clone(), operands)?, Some(Reduction::Sum))),
            Operation::RandomBits { algorithm, ty } => return Ok((self.random_bits(*algorithm, ty, task)?, None)),
            other => other.clone(),
        };
        Ok((self.builder.push(local, operands)?, None))
    }

    fn iota(&mut self, ty: &TensorType, dimension: usize, task: &Task) -> Result<Value> {
        let (shape, digits) = (&task.shapes[0], &task.to[0].cuts[dimension]);
        if digits.is_empty() {
            return Ok(self.builder.iota(TensorType::new(ty.element, shape), dimension)?);
        }
        let element = position_type(ty.shape[dimension]);
        let within = self.builder.iota(TensorType::new(element, shape), dimension)?;
        let offset = self.offset(digits, shape[dimension], element)?;
        let offset = self.builder.broadcast(offset, shape, &[])?;
        let position = self.builder.binary(BinaryOp::Add, within, offset)?;
        Ok(self.builder.convert(position, ty.element)?)
    }

    /// Each device starts where the counter would stand on reaching its part, so the bits are those of one device.
    fn random_bits(&mut self, algorithm: RandomAlgorithm, whole: &TensorType, task: &Task) -> Result<Values> {
        let (state, digits) = (task.operands[0], &task.to[1].cuts[0]);
        let ty = TensorType::new(whole.element, &task.shapes[1]);
        let steps = ty.elements() / random_parts(algorithm, whole).1;
        let (skipped, all) = (self.offset(digits, steps, U64)?, steps * self.grid.count(digits));
        let all = self.builder.fill_like(skipped, all as f64)?;

        let length = self.ty(state).shape[0];
        let mut word = |position: usize| self.builder.slice_along(state, 0, SliceRange::new(position, position + 1));
        // A state of two words lends its key to the upper half of Philox's counter.
        let (key, low, high) = (word(0)?, word(1)?, word(2 % length)?);
        let mut advance = |steps: Value, length: usize| -> Result<Value> {
            let steps = self.builder.reshape(steps, &[1])?;
            let sum = self.builder.binary(BinaryOp::Add, low, steps)?;
            let carry = self.builder.compare(Direction::Less, sum, low)?;
            let carry = self.builder.convert(carry, U64)?;
            let high = self.builder.binary(BinaryOp::Add, high, carry)?;
            Ok(self.builder.concatenate(&[key, sum, high][..length], 0)?)
        };
        let (own, next) =
            (advance(skipped, if algorithm == RandomAlgorithm::Philox { 3 } else { 2 })?, advance(all, length)?);
        Ok(smallvec![next, self.builder.push(Operation::RandomBits { algorithm, ty }, &[own])?[1]])
    }
}
