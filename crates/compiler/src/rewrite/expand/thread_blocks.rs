//! GPU rewrites, mostly of operations that would otherwise process a large array in a single thread block. Each
//! function emits the original operation if its rewrite does not apply.

use std::sync::Arc;

use smallvec::smallvec;
use tenon_ir::{Builder, ElementType, Function, Operation, Padding, SliceRange, TensorType, Value, Values};

use super::reductions::in_parts;
use crate::Target;
use crate::combiner::{is_idempotent, monoids};
use crate::error::Result;
use crate::rewrite::declare;
use crate::scattering::Scattering;

/// One thread block processes this many elements in about the time of a kernel launch.
const THREAD_BLOCK_ELEMENTS: usize = 1 << 14;

/// Rewrites interior padding as edge padding of new dimensions. That writes each element once, instead of filling the
/// result and then overwriting it.
pub(super) fn pad(
    builder: &mut Builder,
    padding: &[Padding],
    mut array: Value,
    filler: Value,
    target: &Target,
) -> Result<Value> {
    let (shape, mut padding) = (builder.ty(array).shape.clone(), padding.to_vec());
    let spread: Vec<usize> =
        shape.iter().zip(&padding).map(|(size, it)| size.saturating_mul(it.interior + 1)).collect();
    let elements = spread.iter().copied().fold(1, usize::saturating_mul);
    // The last element gains padding too, which must not outweigh the rest.
    let is_wasteful = shape.iter().zip(&padding).any(|(&size, it)| size == 1 && it.interior > 0);
    if target.hardware.has_thread_blocks()
        && elements > THREAD_BLOCK_ELEMENTS
        && spread[..] != shape[..]
        && !is_wasteful
    {
        let pairs: Vec<usize> = shape.iter().flat_map(|&size| [size, 1]).collect();
        let gaps =
            padding.iter().flat_map(|it| [0, it.interior as i64]).map(|high| Padding { high, ..Padding::default() });
        let columns = builder.reshape(array, &pairs)?;
        let columns = builder.single(Operation::Pad(gaps.collect()), &[columns, filler])?;
        array = builder.reshape(columns, &spread)?;
        padding.iter_mut().for_each(|it| (it.high, it.interior) = (it.high - it.interior as i64, 0));
    }
    Ok(builder.single(Operation::Pad(padding), &[array, filler])?)
}

/// A few long scans become many short ones, each of which starts from the total of those before it.
pub(super) fn cumulative(
    builder: &mut Builder,
    dimension: usize,
    reverse: bool,
    combiner: &Arc<Function>,
    operands: &[Value],
    target: &Target,
) -> Result<Values> {
    let ty = builder.ty(operands[0]).clone();
    let scan = |dimension| Operation::Cumulative { dimension, reverse, combiner: combiner.clone() };
    let (length, initial) = (ty.shape[dimension], operands[1]);
    let is_exact = !ty.element.is_float() || ty.element.bits() >= 32;
    let is_long = target.hardware.has_thread_blocks()
        && length >= 4 * THREAD_BLOCK_ELEMENTS
        && ty.elements() / length < target.hardware.parallelism();
    let op = match monoids(combiner).as_deref() {
        Some(&[op]) if is_long && is_exact && is_idempotent(op, builder.function().constant(initial)) => op,
        _ => return Ok(builder.push(scan(dimension), operands)?),
    };
    let parts = length.div_ceil(THREAD_BLOCK_ELEMENTS / 4);
    let array = in_parts(builder, operands[0], dimension, parts, initial)?;
    let shape = builder.ty(array).shape.clone();
    let total = Operation::Reduce { dimensions: smallvec![dimension + 1], combiner: combiner.clone() };
    let totals = builder.single(total, &[array, initial])?;
    let (mut shift, step) = (vec![Padding::default(); ty.rank()], if reverse { -1 } else { 1 });
    (shift[dimension].low, shift[dimension].high) = (step, -step);
    let earlier = builder.single(Operation::Pad(shift), &[totals, initial])?;
    let starts = builder.single(scan(dimension), &[earlier, initial])?;
    let others: Vec<usize> = (0..shape.len()).filter(|&it| it != dimension + 1).collect();
    let starts = builder.broadcast(starts, &shape, &others)?;
    let within = builder.single(scan(dimension + 1), &[array, initial])?;
    let (result, mut padded) = (builder.binary(op, starts, within)?, ty.shape);
    padded[dimension] = parts * shape[dimension + 1];
    let result = builder.reshape(result, &padded)?;
    Ok(smallvec![builder.slice_along(result, dimension, SliceRange::new(0, length))?])
}

/// Atomics work on whole 32-bit words, so an array whose size is not a multiple of 4 bytes is widened for the scatter.
pub(super) fn scatter(
    builder: &mut Builder,
    scatter: Operation,
    operands: &[Value],
    target: &Target,
) -> Result<Values> {
    let ty = builder.ty(operands[0]).clone();
    if ty.bytes().is_multiple_of(4)
        || Scattering::of(builder.function(), &scatter, operands, target) != Scattering::Atomic
    {
        return Ok(builder.push(scatter, operands)?);
    }
    let wide = if ty.element.is_float() { ElementType::F32 } else { ElementType::I32 };
    let widened = scatter.map_functions(|combiner| -> Result<Function> {
        let mut builder = Builder::new();
        let parameters = declare(&mut builder, [&TensorType::scalar(wide); 2])?;
        let narrow = [builder.convert(parameters[0], ty.element)?, builder.convert(parameters[1], ty.element)?];
        let result = builder.inline(combiner, &narrow)?[0];
        let result = builder.convert(result, wide)?;
        Ok(builder.finish(&[result]))
    })?;
    let operands = [builder.convert(operands[0], wide)?, operands[1], builder.convert(operands[2], wide)?];
    let result = builder.single(widened, &operands)?;
    Ok(smallvec![builder.convert(result, ty.element)?])
}
