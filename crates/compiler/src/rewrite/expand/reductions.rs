//! Splits a long reduction with few results into two stages, so that the first has many results and runs in parallel.
//!
//! The split depends only on the shape, so results do not depend on the number of threads.

use std::sync::Arc;

use tenon_ir::{BinaryOp, Builder, Dimensions, Function, Operation, Padding, SliceRange, TensorType, Value, Values};

use crate::combiner::{commutes, is_idempotent, monoids};
use crate::error::Result;
use crate::{Target, streaming};

/// The fewest elements that are worth a second kernel.
const LONG: usize = 1 << 16;
/// The same threshold for unequal parts. The terms' producer then has two users, and may have to be stored.
const VERY_LONG: usize = 1 << 19;
/// The fewest terms that are worth a thread block of their own.
const THREAD_BLOCK_TERMS: usize = 1 << 13;
/// A thread block reduces about this many neighbouring columns at once, so that its loads are coalesced.
const THREAD_BLOCK_COLUMNS: usize = 16;
/// An ordered reduction runs on a single lane or thread, so it is split into parts of about this many terms, up to
/// `ORDERED_PARTS` parts in all.
const ORDERED_PART_TERMS: usize = 1 << 8;
const ORDERED_PARTS: usize = 1 << 16;

fn max_parts(ty: &TensorType, dimensions: &[usize], results: usize, target: &Target) -> usize {
    if !target.hardware.has_thread_blocks() {
        return if results < target.hardware.parallelism() { 2 * target.hardware.parallelism() } else { 1 };
    }
    let columns: usize = ty.shape[dimensions.last().map_or(0, |last| last + 1)..].iter().product();
    let blocks = results.div_ceil(columns.min(THREAD_BLOCK_COLUMNS));
    let terms = ty.elements() / blocks;
    // A row of moderate length stays whole, since that lets its producers and consumers share its kernel.
    let stays_whole = blocks >= target.hardware.parallelism() / 2 || terms <= 4 * THREAD_BLOCK_TERMS;
    if stays_whole { 1 } else { (4 * target.hardware.parallelism() / blocks).min(terms / THREAD_BLOCK_TERMS) }
}

/// Splits a dimension into two, of which the outer has size `parts`. Pads with `filler` if that does not divide it.
pub(super) fn in_parts(
    builder: &mut Builder,
    array: Value,
    dimension: usize,
    parts: usize,
    filler: Value,
) -> Result<Value> {
    let shape = builder.ty(array).shape.clone();
    let (length, mut padding) = (shape[dimension].div_ceil(parts), vec![Padding::default(); shape.len()]);
    padding[dimension].high = (parts * length - shape[dimension]) as i64;
    let padded = builder.single(Operation::Pad(padding), &[array, filler])?;
    Ok(builder.reshape(padded, &[&shape[..dimension], &[parts, length], &shape[dimension + 1..]].concat())?)
}

pub(super) fn reduce(
    builder: &mut Builder,
    dimensions: Dimensions,
    combiner: Arc<Function>,
    operands: &[Value],
    target: &Target,
) -> Result<Values> {
    match split(builder, &dimensions, &combiner, operands, target)? {
        Some(results) => Ok(results),
        None => Ok(builder.push(Operation::Reduce { dimensions, combiner }, operands)?),
    }
}

fn split(
    builder: &mut Builder,
    dimensions: &Dimensions,
    combiner: &Arc<Function>,
    operands: &[Value],
    target: &Target,
) -> Result<Option<Values>> {
    let (arrays, initial) = operands.split_at(operands.len() / 2);
    let ty = builder.ty(arrays[0]).clone();
    let results = ty.elements() / dimensions.iter().map(|&dimension| ty.shape[dimension]).product::<usize>();
    let repeats = |(&op, &initial): (&BinaryOp, &Value)| is_idempotent(op, builder.function().constant(initial));
    // A partial sum of narrow floats would be rounded.
    let is_exact = !ty.element.is_float() || ty.element.bits() >= 32;
    let regroups = monoids(combiner).is_none_or(|ops| is_exact && ops.iter().zip(initial).all(repeats));
    let tile_columns = streaming::tile_columns(&ty, dimensions, combiner, target);
    let max_parts = match commutes(combiner) {
        true if ty.elements() < LONG => 1,
        true if let Some(width) = tile_columns => {
            let terms = ty.elements() / results;
            target.hardware.parallelism().div_ceil(results / width).min(terms / streaming::PART_TERMS)
        }
        true => max_parts(&ty, dimensions, results, target),
        false if !target.hardware.has_thread_blocks() && results >= target.hardware.parallelism() => 1,
        false => (ty.elements() / ORDERED_PART_TERMS).min(ORDERED_PARTS) / results,
    };
    if max_parts < 2 || !regroups || dimensions.is_empty() {
        return Ok(None);
    }
    // The leading consecutive reduced dimensions are merged, and then split into `parts` by `length / parts`.
    let first = dimensions[0];
    let run = dimensions.iter().zip(first..).take_while(|&(&dimension, expected)| dimension == expected).count();
    let length: usize = ty.shape[first..first + run].iter().product();
    let max_parts = max_parts.min(length);
    let parts = match (1..=max_parts).rev().find(|parts| length.is_multiple_of(*parts)).unwrap_or(1) {
        // Padding costs a trip through memory, which is less than leaving most of a GPU idle.
        parts if target.hardware.has_thread_blocks() && parts * 8 < max_parts => max_parts,
        1 if target.hardware.has_thread_blocks()
            || tile_columns.is_some()
            || length < 2
            || ty.elements() < VERY_LONG =>
        {
            return Ok(None);
        }
        1 => max_parts,
        parts => parts,
    };
    let flat = [&ty.shape[..first], &[length], &ty.shape[first + run..]].concat();
    let inner: Dimensions =
        [first + 1].into_iter().chain(dimensions[run..].iter().map(|dimension| dimension + 2 - run)).collect();
    let reduce = |builder: &mut Builder, range: SliceRange, parts: usize| -> Result<Values> {
        let mut inputs = Values::new();
        for (&array, &initial) in arrays.iter().zip(initial) {
            let array = builder.reshape(array, &flat)?;
            let piece = builder.slice_along(array, first, range)?;
            inputs.push(in_parts(builder, piece, first, parts, initial)?);
        }
        inputs.extend_from_slice(initial);
        Ok(builder.push(Operation::Reduce { dimensions: inner.clone(), combiner: combiner.clone() }, &inputs)?)
    };
    // On a CPU there is no padding: the remainder is reduced as one extra part.
    let end = if target.hardware.has_thread_blocks() { length } else { length - length % parts };
    let mut partial = reduce(builder, SliceRange::new(0, end), parts)?;
    if end < length {
        for (partial, rest) in partial.iter_mut().zip(reduce(builder, SliceRange::new(end, length), 1)?) {
            *partial = builder.concatenate(&[*partial, rest], first)?;
        }
    }
    partial.extend_from_slice(initial);
    self::reduce(builder, [first][..].into(), combiner.clone(), &partial, target).map(Some)
}
