//! Writes attention as a parallel loop over blocks of queries, around a loop over blocks of keys.
//!
//! For each query, the inner loop keeps the greatest score so far, the sum of `exp(score - greatest)`, and the values'
//! sum with those weights. When the greatest score rises, both sums are scaled down to match.
//!
//! That is not the program's order of operations, which shows if the values are infinite or very large. So a block of
//! queries whose output is not finite takes a second pass, with the final weights.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_ir::{
    BinaryOp, Builder, Dimensions, Direction, ElementType, Function, Operation, TensorType, UnaryOp, Value, Values,
};

use super::axes::Axis;
use super::find::Attention;
use super::scores::reduce;
use super::tile::{Tile, multiply};
use crate::Target;
use crate::error::Result;
use crate::rewrite::declare;

/// A tile of scores is this many times a core's local memory, which is about half of its second-level cache.
const TILE_SHARE: usize = 2;
/// To give every core work, a block shrinks to no fewer vectors' worth of queries. Each block packs all the keys again.
const MIN_QUERY_VECTORS: usize = 4;
/// With fewer blocks of keys, looking for one to skip costs more than it saves.
const MIN_SKIPPING_BLOCKS: usize = 3;

/// Emits the loops, and returns the attention's output. `copies` maps the values of `function` to those of `builder`.
pub(super) fn write(
    builder: &mut Builder,
    attention: &Attention,
    function: &Function,
    copies: &FxHashMap<Value, Value>,
    target: &Target,
) -> Result<Value> {
    let Attention { space, scores, query, feature, output, .. } = attention;
    let arrays = scores.arrays.iter().map(|it| builder.reshape(copies[&it.value], &space.shape(&it.axes)));
    let arrays = arrays.collect::<Result<Vec<_>, _>>()?;
    let (ty, [rows, keys]) = (function.ty(output.value), tile_shape(attention, target));
    let has_f64 = scores.products.iter().chain([output]).any(|it| function.ty(it.value).element == ElementType::F64)
        || attention.weight_element == ElementType::F64;
    let element = if has_f64 { ElementType::F64 } else { ElementType::F32 };
    let order: Dimensions = output.axes.iter().copied().filter(|axis| axis != feature).chain([*feature]).collect();
    let writer = Writer { attention, element, keys, order: &order };

    let mut result = builder.fill(&TensorType::new(ty.element, &space.shape(&order)), 0.0)?;
    let queries = space.sizes[*query];
    for (first, blocks, rows) in [(0, queries / rows, rows), (queries - queries % rows, 1, queries % rows)] {
        if rows > 0 {
            result = writer.query_loop(builder, result, &arrays, first, blocks, rows)?;
        }
    }
    let place = |axis: &Axis| order.iter().take_while(|&it| it != axis).count();
    let result = builder.transpose(result, &output.axes.iter().map(place).collect::<Dimensions>())?;
    Ok(builder.reshape(result, &ty.shape)?)
}

/// The numbers of queries and of keys in a tile.
fn tile_shape(Attention { space, query, .. }: &Attention, target: &Target) -> [usize; 2] {
    let hardware = &target.hardware;
    let elements = TILE_SHARE * hardware.local_bytes / size_of::<f32>();
    // Longer rows spread the cost of each row's maximum and sum.
    let keys = block_length(space.sizes[space.key], (2 * elements).isqrt());
    let all_queries = space.sizes[..space.score_axes].iter().product::<usize>() / space.sizes[space.key];
    let sharing = (all_queries / (2 * hardware.cores)).max(MIN_QUERY_VECTORS * hardware.vector_lanes);
    [block_length(space.sizes[*query], sharing.min(elements / keys)), keys]
}

/// A length near `wanted` in which to cut `size`. One that divides it spares a second copy of the code for the rest.
fn block_length(size: usize, wanted: usize) -> usize {
    let wanted = wanted.max(1);
    let divisors = (wanted - wanted / 3..=wanted + wanted / 2).filter(|&length| size.is_multiple_of(length));
    match divisors.min_by_key(|length| length.abs_diff(wanted)) {
        _ if size <= wanted + wanted / 2 => size,
        Some(divisor) => divisor,
        None => size.div_ceil(size.div_ceil(wanted)),
    }
}

struct Writer<'a> {
    attention: &'a Attention,
    /// The type of the softmax and of the sums.
    element: ElementType,
    /// The length of a block of keys.
    keys: usize,
    /// The axes of the array that the loops fill.
    order: &'a [Axis],
}

impl Writer<'_> {
    fn tile<'a>(&'a self, shape: [usize; 2], captured: &'a [Value]) -> Tile<'a> {
        let Attention { space, scores, query, .. } = self.attention;
        let (starts, arrays) = captured.split_at(space.score_axes);
        Tile { space, scores, query: *query, shape, arrays, starts }
    }

    /// Fills `blocks` blocks of `rows` queries from `first` on, in every head.
    fn query_loop(
        &self,
        builder: &mut Builder,
        output: Value,
        arrays: &[Value],
        first: usize,
        blocks: usize,
        rows: usize,
    ) -> Result<Value> {
        let Attention { space, query, .. } = self.attention;
        // The queries vary fastest, so that neighbouring iterations find their keys and values in the cache.
        let others = (0..space.score_axes).rev().filter(|axis| ![space.key, *query].contains(axis));
        let digits: Vec<(Axis, usize)> =
            [(*query, blocks)].into_iter().chain(others.map(|it| (it, space.sizes[it]))).collect();
        let count = digits.iter().map(|&(_, radix)| radix).product();
        let results = counted_loop(builder, count, &[output], arrays, |builder, number, output, arrays| {
            let (mut starts, mut divisor) = (vec![integer(builder, 0)?; space.score_axes], 1);
            for &(axis, radix) in &digits {
                let quotient = with_integer(builder, BinaryOp::Divide, number, divisor)?;
                starts[axis] = with_integer(builder, BinaryOp::Remainder, quotient, radix)?;
                divisor *= radix;
            }
            starts[*query] = match blocks {
                1 => integer(builder, first)?,
                _ => with_integer(builder, BinaryOp::Multiply, starts[*query], rows)?,
            };
            let captured = [&starts[..], arrays].concat();
            let (block, tile) = (self.attend(builder, rows, &captured)?, self.tile([rows, 1], &captured));
            let block = builder.convert(block, builder.ty(output[0]).element)?;
            let block =
                builder.reshape(block, &self.order.iter().map(|&it| tile.extent(it)).collect::<Dimensions>())?;
            let operands = [&[output[0], block], &tile.starts_of(builder, self.order)?[..]].concat();
            Ok(builder.push(Operation::DynamicUpdateSlice, &operands)?)
        })?;
        Ok(results[0])
    }

    /// The output for one block of queries. `captured` holds a start for each axis of the scores, and then the arrays.
    fn attend(&self, builder: &mut Builder, rows: usize, captured: &[Value]) -> Result<Value> {
        let Attention { space, scores, query, feature, .. } = self.attention;
        let (blocks, rest) = (space.sizes[space.key] / self.keys, space.sizes[space.key] % self.keys);
        let mut state = if blocks == 1 {
            self.add_keys(builder, self.tile([rows, self.keys], captured), &[])?
        } else {
            let shapes = [(&[rows][..], self.lowest()), (&[rows], 0.0), (&[rows, space.sizes[*feature]], 0.0)];
            let initial =
                shapes.iter().map(|&(shape, number)| builder.fill(&TensorType::new(self.element, shape), number));
            let initial = initial.collect::<Result<Vec<_>, _>>()?;
            let skips = blocks >= MIN_SKIPPING_BLOCKS && scores.has_mask();
            counted_loop(builder, blocks, &initial, captured, |builder, mut number, state, captured| {
                if skips {
                    // Masks usually keep the diagonal. Starting there gives each query a score that rules out later blocks.
                    let diagonal = with_integer(builder, BinaryOp::Divide, captured[*query], self.keys)?;
                    let turned = builder.binary(BinaryOp::Add, number, diagonal)?;
                    number = with_integer(builder, BinaryOp::Remainder, turned, blocks)?;
                }
                let captured = self.at_key(captured, with_integer(builder, BinaryOp::Multiply, number, self.keys)?);
                match skips {
                    true => self.add_keys_unless_negligible(builder, [rows, self.keys], &captured, state),
                    false => self.add_keys(builder, self.tile([rows, self.keys], &captured), state),
                }
            })?
        };
        if rest > 0 {
            let captured = self.at_key(captured, integer(builder, blocks * self.keys)?);
            state = self.add_keys(builder, self.tile([rows, rest], &captured), &state)?;
        }
        let output = by_row(builder, BinaryOp::Divide, state[2], state[1])?;

        // A query whose weights are NaN, or all zero, rightly has an output of NaN.
        let (zeros, is_finite) = (builder.fill_like(state[1], 0.0)?, builder.unary(UnaryOp::IsFinite, output)?);
        let has_weights = builder.compare(Direction::Greater, state[1], zeros)?;
        let is_suspect = builder.unary(UnaryOp::Not, is_finite)?;
        let is_suspect = by_row(builder, BinaryOp::And, is_suspect, has_weights)?;
        let is_suspect = builder.convert(is_suspect, ElementType::I32)?;
        let index = reduce(builder, BinaryOp::Or, is_suspect, &[0, 1], 0.0)?;
        let arguments = [&[output, state[0], state[1]], captured].concat();
        let keep = nested(builder, &arguments, |_, parameters| Ok(parameters[..1].into()))?;
        let again =
            nested(builder, &arguments, |builder, parameters| self.attend_again(builder, rows, &parameters[1..]))?;
        Ok(builder.single(Operation::Case(vec![keep, again]), &[&[index], &arguments[..]].concat())?)
    }

    fn at_key(&self, captured: &[Value], start: Value) -> Vec<Value> {
        let key = self.attention.space.key;
        [&captured[..key], &[start], &captured[key + 1..]].concat()
    }

    /// The second pass. `known` holds each query's greatest score and sum, and then what [`attend`](Self::attend) captures.
    fn attend_again(&self, builder: &mut Builder, rows: usize, known: &[Value]) -> Result<Values> {
        let &Attention { ref space, values, feature, weight_element, precision, has_normalized_weights, .. } =
            self.attention;
        let (all_keys, ty) = (space.sizes[space.key], TensorType::new(self.element, &[rows, space.sizes[feature]]));
        let (zeros, blocks) = (builder.fill(&ty, 0.0)?, all_keys.div_ceil(self.keys));
        let mixture = counted_loop(builder, blocks, &[zeros], known, |builder, number, before, known| {
            // The last block overlaps the one before it, so that there is one copy of this code.
            let first_new = with_integer(builder, BinaryOp::Multiply, number, self.keys)?;
            let start = with_integer(builder, BinaryOp::Minimum, first_new, all_keys - self.keys)?;
            let captured = self.at_key(&known[2..], start);
            let tile = self.tile([rows, self.keys], &captured);
            let scores = tile.scores(builder)?;
            let scores = builder.convert(scores, self.element)?;
            let shifted = by_row(builder, BinaryOp::Subtract, scores, known[0])?;
            let mut weights = builder.unary(UnaryOp::Exp, shifted)?;
            if has_normalized_weights {
                weights = by_row(builder, BinaryOp::Divide, weights, known[1])?;
            }
            let mut matrices =
                [builder.convert(weights, weight_element)?, tile.matrix(builder, values, [space.key, feature])?];
            if !all_keys.is_multiple_of(self.keys) {
                let (repeated, ty) =
                    (builder.binary(BinaryOp::Subtract, first_new, start)?, builder.ty(matrices[1]).clone());
                let keys = builder.iota(TensorType::new(ElementType::I32, &ty.shape), 0)?;
                let (repeated, zeros) = (builder.broadcast(repeated, &ty.shape, &[])?, builder.fill(&ty, 0.0)?);
                let is_new = builder.compare(Direction::GreaterOrEqual, keys, repeated)?;
                matrices[1] = builder.select(is_new, matrices[1], zeros)?;
            }
            let added = multiply(builder, matrices, precision, self.element)?;
            Ok([builder.binary(BinaryOp::Add, before[0], added)?][..].into())
        })?;
        if has_normalized_weights {
            Ok(mixture)
        } else {
            Ok([by_row(builder, BinaryOp::Divide, mixture[0], known[1])?][..].into())
        }
    }

    /// What the greatest score starts as. It is finite, so that a block of scores of -infinity has weights of 0 and not NaN.
    /// A query that has no other scores ends with 0 / 0, which is the NaN that the program gives.
    fn lowest(&self) -> f64 {
        if self.element == ElementType::F64 { f64::MIN } else { f32::MIN.into() }
    }

    /// One step of the online softmax. `state` is empty, or holds the greatest scores, the sums and the weighted values.
    fn add_keys(&self, builder: &mut Builder, tile: Tile, state: &[Value]) -> Result<Values> {
        let &Attention { values, feature, weight_element, precision, .. } = self.attention;
        let scores = tile.scores(builder)?;
        let scores = builder.convert(scores, self.element)?;
        let mut greatest = reduce(builder, BinaryOp::Maximum, scores, &[1], self.lowest())?;
        if let Some(&before) = state.first() {
            greatest = builder.binary(BinaryOp::Maximum, before, greatest)?;
        }
        let shifted = by_row(builder, BinaryOp::Subtract, scores, greatest)?;
        let weights = builder.unary(UnaryOp::Exp, shifted)?;
        let mut sum = reduce(builder, BinaryOp::Add, weights, &[1], 0.0)?;
        let matrices =
            [builder.convert(weights, weight_element)?, tile.matrix(builder, values, [tile.space.key, feature])?];
        let mut mixture = multiply(builder, matrices, precision, self.element)?;
        if let &[greatest_before, sum_before, mixture_before] = state {
            let fall = builder.binary(BinaryOp::Subtract, greatest_before, greatest)?;
            let scale = builder.unary(UnaryOp::Exp, fall)?;
            let scaled = builder.binary(BinaryOp::Multiply, sum_before, scale)?;
            sum = builder.binary(BinaryOp::Add, scaled, sum)?;
            let scaled = by_row(builder, BinaryOp::Multiply, mixture_before, scale)?;
            mixture = builder.binary(BinaryOp::Add, scaled, mixture)?;
        }
        Ok([greatest, sum, mixture][..].into())
    }

    /// Skips a block that would change nothing: each of its weights would underflow to zero, and its values are finite.
    fn add_keys_unless_negligible(
        &self,
        builder: &mut Builder,
        shape: [usize; 2],
        captured: &[Value],
        state: &[Value],
    ) -> Result<Values> {
        let (tile, &Attention { values, feature, .. }) = (self.tile(shape, captured), self.attention);
        let bounds = tile.bounds(builder)?;
        let bounds = builder.convert(bounds, self.element)?;
        let bounds = reduce(builder, BinaryOp::Maximum, bounds, &[1], f64::NEG_INFINITY)?;
        let exponents = builder.binary(BinaryOp::Subtract, bounds, state[0])?;
        let exponent = reduce(builder, BinaryOp::Maximum, exponents, &[0], f64::NEG_INFINITY)?;
        let weight = builder.unary(UnaryOp::Exp, exponent)?;
        let zero = builder.fill_like(weight, 0.0)?;
        let is_zero = builder.compare(Direction::Equal, weight, zero)?;
        let largest = tile.largest_magnitude(builder, values, [tile.space.key, feature], self.element)?;
        let is_finite = builder.unary(UnaryOp::IsFinite, largest)?;
        let is_negligible = builder.binary(BinaryOp::And, is_zero, is_finite)?;

        let arguments = [state, captured].concat();
        let add = nested(builder, &arguments, |builder, parameters| {
            let (state, captured) = parameters.split_at(state.len());
            self.add_keys(builder, self.tile(shape, captured), state)
        })?;
        let skip = nested(builder, &arguments, |_, parameters| Ok(parameters[..state.len()].into()))?;
        let index = builder.convert(is_negligible, ElementType::I32)?;
        Ok(builder.push(Operation::Case(vec![add, skip]), &[&[index], &arguments[..]].concat())?)
    }
}

fn integer(builder: &mut Builder, number: usize) -> Result<Value> {
    Ok(builder.fill(&TensorType::scalar(ElementType::I32), number as f64)?)
}

fn with_integer(builder: &mut Builder, op: BinaryOp, value: Value, number: usize) -> Result<Value> {
    let number = integer(builder, number)?;
    Ok(builder.binary(op, value, number)?)
}

/// Combines each row of a matrix with its own element of a vector.
fn by_row(builder: &mut Builder, op: BinaryOp, matrix: Value, vector: Value) -> Result<Value> {
    let repeated = builder.broadcast(vector, &builder.ty(matrix).shape.clone(), &[0])?;
    Ok(builder.binary(op, matrix, repeated)?)
}

/// A function that takes values of the types of `arguments`.
fn nested(
    outer: &Builder,
    arguments: &[Value],
    write: impl FnOnce(&mut Builder, &[Value]) -> Result<Values>,
) -> Result<Arc<Function>> {
    let mut builder = Builder::new();
    builder.locate(outer.location().clone());
    let parameters = declare(&mut builder, arguments.iter().map(|&argument| outer.ty(argument)))?;
    let results = write(&mut builder, &parameters)?;
    Ok(builder.finish(&results).into())
}

/// Repeats `body`, which takes the iteration's number, the carried values and the invariant ones.
fn counted_loop(
    builder: &mut Builder,
    count: usize,
    carried: &[Value],
    invariant: &[Value],
    body: impl FnOnce(&mut Builder, Value, &[Value], &[Value]) -> Result<Values>,
) -> Result<Values> {
    let zero = integer(builder, 0)?;
    if count == 1 {
        return body(builder, zero, carried, invariant);
    }
    let operands = [&[zero], carried, invariant].concat();
    let condition = nested(builder, &operands, |builder, parameters| {
        let count = integer(builder, count)?;
        Ok([builder.compare(Direction::Less, parameters[0], count)?][..].into())
    })?;
    let body = nested(builder, &operands, |builder, parameters| {
        let (carried, invariant) = parameters[1..].split_at(carried.len());
        let mut results = body(builder, parameters[0], carried, invariant)?;
        results.insert(0, with_integer(builder, BinaryOp::Add, parameters[0], 1)?);
        Ok(results)
    })?;
    Ok(builder.push(Operation::While { condition, body }, &operands)?[1..].into())
}
