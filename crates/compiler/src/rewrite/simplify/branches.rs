//! Branch removal: a known branch is inlined, and tiny ones all run so that the code around them can fuse.

use std::sync::Arc;

use tenon_ir::{Direction, ElementType, Function, Literal, Operation, Value, Values};

use super::Simplifier;
use crate::error::Result;

/// Branches that compute and give at most this many elements together cost less to run than to choose between.
const TINY_BRANCHES: usize = 512;

/// The elements that a branch computes and gives, unless running it needlessly could do harm or take long.
fn size(branch: &Function) -> Option<usize> {
    let is_plain = |operation: &Operation| {
        use Operation::*;
        !matches!(operation, While { .. } | Case(_) | CustomCall(_) | ReduceWindow { .. } | Convolution(_))
            && !operation.has_side_effect()
    };
    let computed = branch.instructions().iter().flat_map(|it| it.operands.iter().chain(&it.results));
    let elements = computed.chain(branch.results()).map(|&value| branch.ty(value).elements());
    let is_pure = branch.instructions().iter().all(|instruction| is_plain(&instruction.operation))
        && branch.result_types().all(|ty| ty.element != ElementType::Token && !ty.element.is_complex());
    is_pure.then(|| elements.fold(0, usize::saturating_add))
}

impl Simplifier<'_> {
    pub(super) fn simplify_branch(&mut self, branches: &[Arc<Function>], operands: &[Value]) -> Result<Option<Values>> {
        let (index, arguments, last) = (operands[0], &operands[1..], branches.len() - 1);
        if let Some(index) = self.builder.function().constant(index).map(|index| index.integer(0)) {
            let branch = usize::try_from(index).map_or(last, |index| index.min(last));
            return self.inline(&branches[branch], arguments).map(Some);
        }
        let total = branches.iter().try_fold(0usize, |total, branch| total.checked_add(size(branch)?));
        if total.is_none_or(|total| total > TINY_BRANCHES) {
            return Ok(None);
        }
        let mut results = self.inline(&branches[last], arguments)?;
        for (number, branch) in branches[..last].iter().enumerate() {
            let number = self.single(Operation::Constant(Literal::from_bits(ElementType::I32, number as u128)), &[])?;
            let equal = Operation::Compare { direction: Direction::Equal, total_order: false };
            let is_taken = self.single(equal, &[index, number])?;
            for (result, taken) in results.iter_mut().zip(self.inline(branch, arguments)?) {
                let is_taken = self.broadcast_scalar(is_taken, &self.builder.ty(taken).shape.clone())?;
                *result = self.single(Operation::Select, &[is_taken, taken, *result])?;
            }
        }
        Ok(Some(results))
    }
}
