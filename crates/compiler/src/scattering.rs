//! Chooses whether a scatter's updates run serially, in parallel, or in parallel with atomics.

use tenon_ir::{BinaryOp, Function, Operation, Value};

use crate::Target;
use crate::combiner::monoids;

/// A scatter with at most this many updates stays serial, so that it can be unrolled.
const UNROLLED_UPDATES: usize = 16;
/// Up to these sizes a serial scatter is cheap, and it guarantees that the last of several writes to an element wins.
const FEW_WINDOWS: usize = 32;
const FEW_UPDATES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scattering {
    /// One window after another.
    InOrder,
    /// In parallel, since no two windows overlap.
    Disjoint,
    /// In parallel, with an atomic update of each element.
    Atomic,
}

impl Scattering {
    /// Any other operation is `InOrder`.
    pub fn of(function: &Function, operation: &Operation, operands: &[Value], target: &Target) -> Self {
        let Operation::Scatter { combiner, unique_indices, .. } = operation else { return Self::InOrder };
        let arrays = operands.len() / 2;
        let (indices, updates) = (function.ty(operands[arrays]), function.ty(operands[arrays + 1]).elements());
        let windows: usize = indices.shape[..indices.rank() - 1].iter().product();
        if !target.hardware.has_atomics || updates <= UNROLLED_UPDATES {
            Self::InOrder
        } else if *unique_indices || windows == 1 {
            Self::Disjoint
        } else if arrays > 1
            || (windows <= FEW_WINDOWS && updates <= FEW_UPDATES && monoids(combiner).is_none())
            || (target.deterministic && order_matters(combiner))
        {
            Self::InOrder
        } else {
            Self::Atomic
        }
    }
}

/// Whether the order of updates can change a result, if only by rounding.
fn order_matters(combiner: &Function) -> bool {
    let rounds = combiner.result_types().any(|ty| ty.element.is_float() || ty.element.is_complex());
    monoids(combiner).is_none_or(|ops| rounds && ops.iter().any(|op| matches!(op, BinaryOp::Add | BinaryOp::Multiply)))
}
