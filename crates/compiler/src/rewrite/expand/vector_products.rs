//! A matrix times a few vectors, as one reduction.
//!
//! Such a product uses each element of the matrix only a few times, so reading the matrix is all that it costs. As a
//! reduction it fuses with whatever makes the matrix: a dequantized or sliced matrix is then never stored.

use tenon_ir::{
    BinaryOp, Builder, Dimensions, Direction, ElementType, Operation, SliceRange, TensorType, UnaryOp, Value, Values,
};

use super::reductions;
use crate::error::Result;
use crate::rewrite::declare;
use crate::{Target, streaming};

/// With more vectors, the library's register tiles win back the cost of a prologue.
pub(super) const MAX_VECTORS: usize = 4;

/// An operand of a product, with its dimensions by kind.
pub(super) struct Factor<'a> {
    pub value: Value,
    pub batch: &'a [usize],
    pub free: &'a [usize],
    pub depth: &'a [usize],
}

/// Whether a matrix is large, and would have to be computed into memory before the library could read it.
pub(super) fn is_computed(
    builder: &Builder,
    matrix: &Factor,
    vectors: &Factor,
    wide: ElementType,
    target: &Target,
) -> bool {
    let (ty, mut value) = (builder.ty(matrix.value), matrix.value);
    if !streaming::is_large(ty, target) {
        return false;
    }
    while let Some(instruction) = builder.function().definition(value) {
        match &instruction.operation {
            Operation::Reshape(_) | Operation::Transpose(_) | Operation::Slice(_) => value = instruction.operands[0],
            Operation::DynamicSlice(_) | Operation::Gather { .. } | Operation::Bitcast(_) => return true,
            operation if operation.is_elementwise() => return true,
            _ => break,
        }
    }
    ty.element != wide && ty.element != builder.ty(vectors.value).element
}

/// Reduces in the matrix's own order, so that nothing large is transposed. Gives `[batch, rows, columns]`.
pub(super) fn by_reduction(
    builder: &mut Builder,
    matrix: &Factor,
    vectors: &Factor,
    is_left_matrix: bool,
    wide: ElementType,
    may_flush: bool,
    target: &Target,
) -> Result<Value> {
    let rank = builder.ty(matrix.value).rank();
    // Where each of the matrix's dimensions lies in memory.
    let (stored, place) = match builder.function().definition(matrix.value) {
        Some(it) if let Operation::Transpose(permutation) = &it.operation => (it.operands[0], permutation.clone()),
        _ => (matrix.value, (0..rank).collect()),
    };
    let size = |value: Value, dimensions: &[usize]| dimensions.iter().map(|&it| builder.ty(value).shape[it]).product();
    let (batch, length, count): (usize, usize, usize) =
        (size(matrix.value, matrix.batch), size(matrix.value, matrix.free), size(vectors.value, vectors.free));
    let shape = builder.ty(stored).shape.clone();

    let own = vectors.batch.iter().chain(vectors.depth).copied();
    let mut shared: Vec<_> = matrix.batch.iter().chain(matrix.depth).map(|&it| place[it]).zip(own).collect();
    shared.sort_unstable();
    let (places, order): (Vec<usize>, Vec<usize>) = shared.into_iter().unzip();
    let vector_shape: Vec<usize> = places.iter().map(|&it| shape[it]).collect();
    let stack = builder.transpose(vectors.value, &[vectors.free, &order].concat())?;
    let stack = builder.reshape(stack, &[&[count], &vector_shape[..]].concat())?;
    let (stored, stack) = (builder.convert(stored, wide)?, builder.convert(stack, wide)?);
    let stack = if may_flush { flush_subnormals(builder, stack)? } else { stack };
    let mut operands = Values::new();
    for number in 0..count {
        let vector = builder.slice_along(stack, 0, SliceRange::new(number, number + 1))?;
        let vector = builder.reshape(vector, &vector_shape)?;
        let vector = builder.broadcast(vector, &shape, &places)?;
        operands.push(builder.binary(BinaryOp::Multiply, stored, vector)?);
    }

    // One reduction with a result for each vector computes each element of the matrix once.
    let scalar = TensorType::scalar(wide);
    let mut combiner = Builder::new();
    let parameters = declare(&mut combiner, vec![&scalar; 2 * count])?;
    let sums = (0..count).map(|it| combiner.binary(BinaryOp::Add, parameters[it], parameters[count + it]));
    let sums = sums.collect::<Result<Vec<_>, _>>()?;
    operands.extend(vec![builder.fill(&scalar, 0.0)?; count]);
    let mut summed: Dimensions = matrix.depth.iter().map(|&it| place[it]).collect();
    summed.sort_unstable();
    let remaining = |&it: &usize| place[it] - summed.iter().filter(|&&other| other < place[it]).count();
    let order: Vec<usize> = matrix.batch.iter().chain(matrix.free).map(remaining).collect();
    let mut products = reductions::reduce(builder, summed, combiner.finish(&sums).into(), &operands, target)?;

    let (shape, dimension) = if is_left_matrix { ([batch, length, 1], 2) } else { ([batch, 1, length], 1) };
    for product in &mut products {
        let ordered = builder.transpose(*product, &order)?;
        *product = builder.reshape(ordered, &shape)?;
    }
    Ok(builder.concatenate(&products, dimension)?)
}

/// Kernels keep subnormal numbers, which some processors multiply very slowly. A sharp softmax gives vectors full of them.
fn flush_subnormals(builder: &mut Builder, value: Value) -> Result<Value> {
    let ty = builder.ty(value).clone();
    let least = if ty.element == ElementType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    let (magnitude, least, zero) =
        (builder.unary(UnaryOp::Abs, value)?, builder.fill(&ty, least)?, builder.fill(&ty, 0.0)?);
    let is_subnormal = builder.compare(Direction::Less, magnitude, least)?;
    Ok(builder.single(Operation::Select, &[is_subnormal, zero, value])?)
}
