//! The reference evaluator: plain and slow. It is the oracle of the tests, and the constant folder.
//!
//! This crate is internal to Tenon and makes no promise of stability.
//!
//! # Invariants
//!
//! - Clarity comes before speed: each operation is written as its definition reads.
//! - Floats are computed in `f64` and rounded once to their type. Sums and products of many floats (reductions, dots,
//!   convolutions, transforms and factorizations) round only at the end.
//! - Memory that cannot be had is an [`Error`], never an abort.

#![forbid(unsafe_code)]

mod array;
mod devices;
mod fourier;
mod indexing;
mod layout;
mod linear_algebra;
mod order;
mod product;
mod random;
mod reduction;
mod scalar;
mod triangular;

use tenon_ir::{Function, Literal, Operation, TensorType};

use crate::array::generate;
pub use crate::devices::evaluate_on_devices;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The caller's fault: the arguments do not fit the function.
    #[error("{0}")]
    Invalid(String),
    #[error("the reference evaluator does not support {0}")]
    Unsupported(String),
    #[error("cannot allocate {bytes} bytes")]
    OutOfMemory { bytes: usize },
}

type Result<T> = std::result::Result<T, Error>;

/// Runs `function` on `arguments`.
pub fn evaluate(function: &Function, arguments: &[Literal]) -> Result<Vec<Literal>> {
    check_arguments(function, arguments)?;
    let mut uses = vec![0usize; function.value_count()];
    for value in function.instructions().iter().flat_map(|it| &it.operands).chain(function.results()) {
        uses[value.index()] += 1;
    }
    let mut values = vec![None; function.value_count()];
    for (parameter, argument) in function.parameters().iter().zip(arguments) {
        values[parameter.index()] = Some(argument.clone());
    }
    const LIVE: &str = "a value is defined before its first use and kept until its last";
    for instruction in function.instructions() {
        let operands: Vec<_> = instruction.operands.iter().map(|it| values[it.index()].as_ref().expect(LIVE)).collect();
        let types: Vec<_> = instruction.results.iter().map(|&result| function.ty(result).clone()).collect();
        for (result, literal) in instruction.results.iter().zip(apply(&instruction.operation, &operands, &types)?) {
            values[result.index()] = Some(literal);
        }
        for operand in &instruction.operands {
            uses[operand.index()] -= 1;
            if uses[operand.index()] == 0 {
                values[operand.index()] = None;
            }
        }
    }
    Ok(function.results().iter().map(|result| values[result.index()].clone().expect(LIVE)).collect())
}

fn check_arguments(function: &Function, arguments: &[Literal]) -> Result<()> {
    let expected = function.parameters().len();
    if expected != arguments.len() {
        return Err(Error::Invalid(format!("expected {expected} arguments, but got {}", arguments.len())));
    }
    for (position, (ty, argument)) in function.parameter_types().zip(arguments).enumerate() {
        if ty != argument.ty() {
            return Err(Error::Invalid(format!("argument {position} must be {ty}, but is {}", argument.ty())));
        }
    }
    Ok(())
}

/// Runs one operation.
///
/// # Panics
///
/// May panic unless the operands' types and `result_types` are those of a well-typed instruction.
pub fn apply(operation: &Operation, operands: &[&Literal], result_types: &[TensorType]) -> Result<Vec<Literal>> {
    let owned = |literals: &[&Literal]| literals.iter().map(|&literal| literal.clone()).collect::<Vec<_>>();
    match operation {
        Operation::While { condition, body } => {
            let mut state = owned(operands);
            while evaluate(condition, &state)?[0].bits(0) != 0 {
                let carried = evaluate(body, &state)?;
                state.splice(..carried.len(), carried);
            }
            state.truncate(result_types.len());
            Ok(state)
        }
        Operation::Case(branches) => {
            let chosen = usize::try_from(operands[0].integer(0)).unwrap_or(usize::MAX).min(branches.len() - 1);
            evaluate(&branches[chosen], &owned(&operands[1..]))
        }
        Operation::Barrier | Operation::Place(_) => Ok(owned(operands)),
        Operation::Send(_) | Operation::Receive { .. } => Err(Error::Unsupported("an exchange with the host".into())),
        Operation::Collective(_) | Operation::Rank | Operation::Annotate(_) => {
            Err(Error::Unsupported(format!("{} on a device that runs alone", operation.name())))
        }
        _ if operation.is_ordering() => Ok(Vec::new()),
        Operation::Attention(_) => Err(Error::Unsupported("a pass of attention, which only the compiler makes".into())),
        Operation::CustomCall(call) => Err(Error::Unsupported(format!("the custom call {:?}", call.target))),
        // The other dimensions of an empty array may be huge, so nothing below should loop over them.
        _ if result_types.iter().all(|ty| ty.bytes() == 0) => {
            Ok(result_types.iter().map(|ty| Literal::new(ty.clone(), Vec::new())).collect())
        }
        Operation::Scatter { indexing, combiner, .. } => indexing::scatter(operands, indexing, combiner),
        Operation::Reduce { dimensions, combiner } => reduction::reduce(operands, dimensions, combiner, result_types),
        Operation::ReduceWindow { windows, combiner } => {
            reduction::reduce_window(operands, windows, combiner, result_types)
        }
        Operation::Cumulative { dimension, reverse, combiner } => {
            reduction::cumulative(operands, *dimension, *reverse, combiner, result_types)
        }
        Operation::Sort { dimension, comparator } => order::sort(operands, *dimension, comparator),
        Operation::LinearAlgebra(operation) => linear_algebra::apply(*operation, operands, result_types),
        Operation::TopK(k) => order::top_k(operands[0], *k, result_types),
        Operation::RandomBits { algorithm, ty } => random::random_bits(*algorithm, operands[0], ty),
        _ => Ok(vec![apply_single(operation, operands, &result_types[0])?]),
    }
}

/// Runs an operation that has one result, which is not empty.
fn apply_single(operation: &Operation, operands: &[&Literal], ty: &TensorType) -> Result<Literal> {
    match operation {
        Operation::Constant(literal) => Ok(literal.clone()),
        Operation::Seed => random::seed(ty),
        Operation::Iota { dimension, .. } => layout::iota(ty, *dimension),
        Operation::Bitcast(_) => layout::bitcast(operands[0], ty),
        Operation::Broadcast { dimensions, .. } => layout::broadcast(operands[0], dimensions, ty),
        Operation::Reshape(_) => Ok(operands[0].reinterpret(ty.clone())),
        Operation::Transpose(permutation) => layout::transpose(operands[0], permutation, ty),
        Operation::Reverse(dimensions) => layout::reverse(operands[0], dimensions),
        Operation::Slice(ranges) => layout::slice(operands[0], ranges, ty),
        Operation::Pad(padding) => layout::pad(operands[0], operands[1], padding, ty),
        Operation::Concatenate(dimension) => layout::concatenate(operands, *dimension, ty),
        Operation::DynamicSlice(_) => indexing::dynamic_slice(operands[0], &operands[1..], ty),
        Operation::DynamicUpdateSlice => indexing::dynamic_update_slice(operands[0], operands[1], &operands[2..]),
        Operation::Gather { indexing, slice_sizes } => {
            indexing::gather(operands[0], operands[1], indexing, slice_sizes, ty)
        }
        Operation::SelectAndScatter { windows, select, combiner } => {
            reduction::select_and_scatter(operands, windows, select, combiner)
        }
        Operation::Dot(dot) => product::dot(operands[0], operands[1], dot, ty),
        Operation::RaggedDot(_) => product::ragged_dot(operands[0], operands[1], operands[2], ty),
        Operation::Convolution(convolution) => product::convolution(operands[0], operands[1], convolution, ty),
        Operation::Fft(fft) => fourier::transform(operands[0], fft, ty),
        Operation::Cholesky { lower } => triangular::cholesky(operands[0], *lower),
        Operation::TriangularSolve(solve) => triangular::solve(operands[0], operands[1], *solve),
        elementwise => {
            let element = operands[0].ty().element;
            generate(ty, |position| {
                let bits = std::array::from_fn(|operand| operands.get(operand).map_or(0, |it| it.bits(position)));
                scalar::apply(elementwise, element, bits, ty.element)
            })
        }
    }
}
