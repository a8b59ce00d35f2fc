//! The typing rules. They are the verifier: code made from a [`Function`](crate::Function) checks none of this again.
//!
//! # Invariants
//!
//! - Every type keeps to the limits of [`TensorType`], and a token is a scalar. Only control flow, barriers, `AfterAll`
//!   and custom calls take or give tokens.
//! - An operation has the right number of operands, with element kinds on which it is defined.
//! - Dimension numbers are in range and distinct, and ascend where the operation says so. Sizes that must agree do.
//! - Slices and windows fit their operand, so a clamped start always leads to elements that exist.
//! - Strides and dilations are at least 1. No step or edge reaches further than [`MAX_REACH`] elements, so index
//!   arithmetic fits in an `i64`, and the padded array that a window slides over keeps to the limits of a type.
//! - A nested function has the signature that its operation needs. A combiner, comparator or selector holds only
//!   scalars, and only constants, elementwise operations and bitcasts that keep the width.
//! - The groups of a collective have one size, and hold each rank below their total once.
//! - Functions nest at most [`MAX_NESTING`] deep, so a pass may recurse into them.

/// Refuses the operation, with a formatted reason, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {
        if !$condition {
            return Err($crate::infer::invalid(format_args!($($reason)+)));
        }
    };
}

mod attention;
mod checks;
mod control;
mod devices;
mod elementwise;
mod indexing;
mod linear;
mod linear_algebra;
mod movement;
mod reduction;

use std::fmt;

use smallvec::{SmallVec, smallvec};

use crate::print::List;
use crate::{ElementType, Operation, TensorType};

pub use devices::check_sharding;

/// The most levels of functions within a function.
pub const MAX_NESTING: u32 = 64;
/// The longest distance in memory, in elements, that one stride, dilation or edge of padding may stand for.
pub const MAX_REACH: u64 = 1 << 56;

/// Why an instruction was refused.
#[derive(Clone, Debug, thiserror::Error)]
pub enum TypeError {
    /// The instruction has no meaning.
    #[error("{0}")]
    Invalid(String),
    /// The instruction may have a meaning, but is too large.
    #[error("{0}")]
    OverLimit(String),
}

type Result<T = TensorType> = std::result::Result<T, TypeError>;
type Types = SmallVec<[TensorType; 1]>;

#[cold]
fn invalid(reason: fmt::Arguments) -> TypeError {
    TypeError::Invalid(reason.to_string())
}

#[cold]
fn over_limit(reason: fmt::Arguments) -> TypeError {
    TypeError::OverLimit(reason.to_string())
}

/// Checks that a value may have this type.
pub fn check_limits(ty: &TensorType) -> Result<()> {
    if ty.rank() > TensorType::MAX_RANK {
        return Err(over_limit(format_args!("rank {} is over the limit of {}", ty.rank(), TensorType::MAX_RANK)));
    }
    if !ty.is_within_limits() {
        return Err(over_limit(format_args!("{ty} is over the limit of {} elements", TensorType::MAX_ELEMENTS)));
    }
    require!(ty.element != ElementType::Token || ty.rank() == 0, "a token cannot have the shape {:?}", ty.shape);
    Ok(())
}

/// The types of the results of `operation` on operands of the given types, which must keep to the limits.
pub fn result_types(operation: &Operation, operands: &[&TensorType]) -> Result<Types> {
    let checked = apply(operation, operands).and_then(|types| types.iter().try_for_each(check_limits).map(|()| types));
    checked.map_err(|mut error| {
        let (TypeError::Invalid(reason) | TypeError::OverLimit(reason)) = &mut error;
        *reason = format!("{}({}): {reason}", operation.name(), List(operands.iter()));
        error
    })
}

fn apply(operation: &Operation, operands: &[&TensorType]) -> Result<Types> {
    use Operation::*;
    use checks::exactly;

    let nesting = operation.nesting();
    if nesting > MAX_NESTING {
        return Err(over_limit(format_args!("functions nest {nesting} deep, over the limit of {MAX_NESTING}")));
    }
    if !matches!(operation, While { .. } | Case(_) | Barrier | AfterAll | Send(_) | Receive { .. } | CustomCall(_)) {
        require!(operands.iter().all(|ty| ty.element != ElementType::Token), "a token holds no data");
    }
    let result = match operation {
        Constant(literal) => {
            exactly::<0>(operands)?;
            checks::data(literal.ty().element)?;
            literal.ty().clone()
        }
        Iota { ty, dimension } => movement::iota(ty, *dimension, exactly(operands)?)?,

        Unary(op) => elementwise::unary(*op, exactly(operands)?)?,
        Binary(op) => elementwise::binary(*op, exactly(operands)?)?,
        Compare { total_order, .. } => elementwise::compare(*total_order, exactly(operands)?)?,
        Select => elementwise::select(exactly(operands)?)?,
        MultiplyAdd => elementwise::multiply_add(exactly(operands)?)?,
        Convert(element) => elementwise::convert(*element, exactly(operands)?)?,
        Bitcast(element) => elementwise::bitcast(*element, exactly(operands)?)?,
        ReducePrecision { exponent_bits, .. } => elementwise::reduce_precision(*exponent_bits, exactly(operands)?)?,

        Broadcast { shape, dimensions } => movement::broadcast(shape, dimensions, exactly(operands)?)?,
        Reshape(shape) => movement::reshape(shape, exactly(operands)?)?,
        Transpose(permutation) => movement::transpose(permutation, exactly(operands)?)?,
        Reverse(dimensions) => movement::reverse(dimensions, exactly(operands)?)?,
        Slice(ranges) => movement::slice(ranges, exactly(operands)?)?,
        Pad(paddings) => movement::pad(paddings, exactly(operands)?)?,
        Concatenate(dimension) => movement::concatenate(*dimension, operands)?,
        DynamicSlice(shape) => indexing::dynamic_slice(shape, operands)?,
        DynamicUpdateSlice => indexing::dynamic_update_slice(operands)?,
        Gather { indexing, slice_sizes } => indexing::gather(indexing, slice_sizes, exactly(operands)?)?,
        Scatter { indexing, combiner, .. } => return indexing::scatter(indexing, combiner, operands),

        Reduce { dimensions, combiner } => return reduction::reduce(dimensions, combiner, operands),
        ReduceWindow { windows, combiner } => return reduction::reduce_window(windows, combiner, operands),
        Cumulative { dimension, combiner, .. } => return reduction::cumulative(*dimension, combiner, operands),
        SelectAndScatter { windows, select, combiner } => {
            reduction::select_and_scatter(windows, select, combiner, exactly(operands)?)?
        }
        Sort { dimension, comparator } => return reduction::sort(*dimension, comparator, operands),
        TopK(count) => return reduction::top_k(*count, exactly(operands)?),

        Dot(dot) => linear::dot(dot, exactly(operands)?)?,
        RaggedDot(_) => linear::ragged_dot(exactly(operands)?)?,
        Attention(pass) => return attention::pass(pass, operands),
        Convolution(convolution) => linear::convolution(convolution, exactly(operands)?)?,
        Fft(fft) => linear::fft(fft, exactly(operands)?)?,
        Cholesky { .. } => linear::cholesky(exactly(operands)?)?,
        TriangularSolve(solve) => linear::triangular_solve(solve, exactly(operands)?)?,
        LinearAlgebra(operation) => return linear_algebra::apply(*operation, operands),
        RandomBits { algorithm, ty } => return control::random_bits(*algorithm, ty, exactly(operands)?),

        While { condition, body } => return control::while_loop(condition, body, operands),
        Case(branches) => return control::case(branches, operands),
        Place(_) => exactly::<1>(operands)?[0].clone(),
        Barrier => return Ok(operands.iter().copied().cloned().collect()),
        Seed => exactly::<0>(operands).map(|_| TensorType::new(crate::ElementType::U64, &[2]))?,
        AfterAll => control::after_all(operands)?,
        Send(_) => control::after_all(&exactly::<2>(operands)?[1..])?,
        Receive { ty, .. } => return Ok(smallvec![ty.clone(), control::after_all(&exactly::<1>(operands)?)?]),
        CustomCall(call) => return control::custom_call(call, operands),

        Collective(collective) => devices::collective(collective, exactly(operands)?)?,
        Annotate(annotation) => devices::annotate(annotation, exactly(operands)?)?,
        Rank => exactly::<0>(operands).map(|_| TensorType::scalar(ElementType::U32))?,
    };
    Ok(smallvec![result])
}
