//! Reductions and running totals along a dimension that is cut.

use std::sync::Arc;

use smallvec::smallvec;
use tenon_ir::{BinaryOp, Exchange, Function, Operation, Reduction, SliceRange, Value, Values};

use super::local::{Outcome, ShardedOperation};
use crate::Result;
use crate::device::DeviceBuilder;
use crate::layout::{Digits, has};

impl DeviceBuilder<'_> {
    pub(super) fn reduce(
        &mut self,
        operation: &Operation,
        combiner: &Arc<Function>,
        sharded: &ShardedOperation,
    ) -> Result<Outcome> {
        if let Some(reduction) = Reduction::of(combiner) {
            // The initial value counts once.
            let initial = self.as_partials(sharded.operands[1], sharded.reduced, reduction)?;
            return Ok((self.builder.push(operation.clone(), &[sharded.operands[0], initial])?, Some(reduction)));
        }
        let digits: Digits =
            sharded.from[0].cuts.iter().flatten().copied().filter(|&it| has(sharded.reduced, it)).collect();
        let (groups, mut operands) = (self.grid.groups(&digits), sharded.operands.clone());
        for (operand, own) in operands.iter_mut().zip(self.builder.push(operation.clone(), &sharded.operands)?) {
            *operand = self.builder.exchange(Exchange::AllGather, &groups, own)?;
        }
        Ok((
            self.builder.push(Operation::Reduce { dimensions: smallvec![0], combiner: combiner.clone() }, &operands)?,
            None,
        ))
    }

    /// Each device runs through its own part, then takes in the totals of the parts before it.
    pub(super) fn cumulative(
        &mut self,
        operation: &Operation,
        dimension: usize,
        reverse: bool,
        combiner: &Function,
        sharded: &ShardedOperation,
    ) -> Result<Values> {
        let (digits, shape) = (&sharded.from[0].cuts[dimension], &sharded.shapes[0]);
        let (own, groups) = (self.builder.push(operation.clone(), &sharded.operands)?, self.grid.groups(digits));
        let (end, mut totals) = (if reverse { 0 } else { shape[dimension] - 1 }, sharded.operands.clone());
        for (total, &own) in totals.iter_mut().zip(&own) {
            let last = self.builder.slice_along(own, dimension, SliceRange::new(end, end + 1))?;
            *total = self.builder.all_gather(last, dimension, &groups)?;
        }
        let part = self.offset(digits, 1, tenon_ir::ElementType::I32)?;
        let neighbour = self.with_number(if reverse { BinaryOp::Add } else { BinaryOp::Subtract }, part, 1)?;
        let mut arguments = Vec::<Value>::new();
        for running in self.builder.push(operation.clone(), &totals)? {
            let before = self.slice_from(running, dimension, neighbour, 1)?;
            arguments.push(self.builder.broadcast(before, shape, &(0..shape.len()).collect::<Vec<_>>())?);
        }
        arguments.extend(&own);
        let combined = self.builder.inline_elementwise(combiner, &arguments, shape)?;
        let is_first = self.is_part(digits, if reverse { self.grid.count(digits) - 1 } else { 0 })?;
        own.into_iter().zip(combined).map(|(own, combined)| self.choose(is_first, own, combined)).collect()
    }
}
