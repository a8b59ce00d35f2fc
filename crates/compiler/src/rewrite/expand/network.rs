//! Sorting by any comparator: a loop over the stages of a bitonic network, each of which is elementwise.
//!
//! In a stage, element `i` meets element `i ^ mask`, and the lesser takes the lower place. As every pair is put in
//! ascending order, elements past the end may be taken for infinite, and need not exist.

use std::sync::Arc;

use smallvec::smallvec;
use tenon_ir::ElementType::{I32, I64};
use tenon_ir::{BinaryOp, Builder, Direction, Function, Indexing, Literal, Operation, TensorType, Value, Values};

use crate::error::Result;
use crate::rewrite::declare;
use crate::rewrite::formula::Formula;

/// Each merge mirrors its two runs, and then halves the distance down to neighbours.
fn masks(length: usize) -> Vec<u64> {
    let merge = |level: u32| [(2 << level) - 1].into_iter().chain((0..level).rev().map(|step| 1 << step));
    (0..length.next_power_of_two().ilog2()).flat_map(merge).collect()
}

pub(super) fn sort(builder: &mut Builder, dimension: usize, comparator: &Function, arrays: &[Value]) -> Result<Values> {
    let ty = builder.ty(arrays[0]).clone();
    let masks = masks(ty.shape[dimension]);
    if masks.is_empty() {
        return Ok(arrays.into());
    }
    let integer = if ty.shape[dimension] <= 1 << 30 { I32 } else { I64 };
    let bytes = masks.iter().flat_map(|mask| mask.to_le_bytes().into_iter().take(integer.bytes())).collect();
    // The stage's number, the arrays, their elements' first positions, which break ties, and the masks.
    let mut state = vec![builder.fill(&TensorType::scalar(I32), 0.0)?];
    state.extend(arrays);
    state.push(builder.iota(ty.with_element(integer), dimension)?);
    state.push(builder.constant(Literal::new(TensorType::new(integer, &[masks.len()]), bytes))?);
    let types: Vec<TensorType> = state.iter().map(|&value| builder.ty(value).clone()).collect();

    let mut condition = Builder::new();
    let number = declare(&mut condition, &types)?[0];
    let count = condition.fill_like(number, masks.len() as f64)?;
    let goes_on = condition.compare(Direction::Less, number, count)?;
    let (condition, body) = (condition.finish(&[goes_on]).into(), stage(&types, dimension, comparator)?);
    Ok(builder.push(Operation::While { condition, body }, &state)?[1..=arrays.len()].into())
}

fn stage(types: &[TensorType], dimension: usize, comparator: &Function) -> Result<Arc<Function>> {
    let mut builder = Builder::new();
    let state = declare(&mut builder, types)?;
    let (number, own, masks) = (state[0], &state[1..state.len() - 1], state[state.len() - 1]);
    let (shape, integer) = (&types[1].shape, builder.ty(masks).element);
    let length = shape[dimension];
    let mask = builder.single(Operation::DynamicSlice(smallvec![1]), &[masks, number])?;
    let places = builder.iota(TensorType::new(integer, &[length]), 0)?;
    let [partners, is_lower] = Formula::build(&mut builder, |formula| {
        let places = formula.array(places);
        let partners = places ^ formula.array(mask).reshape(&[]).broadcast_scalar(&[length]);
        let partners = partners.less(length as u64).select(partners, places);
        [partners.reshape(&[length, 1]).value, places.less(partners).value]
    })?;
    let is_lower = builder.broadcast(is_lower, shape, &[dimension])?;

    let indexing = Indexing {
        window_dimensions: (0..shape.len()).filter(|&it| it != dimension).collect(),
        collapsed_dimensions: smallvec![dimension],
        index_map: smallvec![dimension],
        ..Indexing::default()
    };
    let mut slice_sizes = shape.clone();
    slice_sizes[dimension] = 1;
    let gather = Operation::Gather { indexing: indexing.into(), slice_sizes };
    let others =
        own.iter().map(|&it| builder.single(gather.clone(), &[it, partners])).collect::<Result<Vec<_>, _>>()?;
    let mut precedes = |left: &[Value], right: &[Value]| {
        let pairs: Vec<Value> = left.iter().zip(right).flat_map(|(&left, &right)| [left, right]).collect();
        builder.inline_elementwise(comparator, &pairs[..pairs.len() - 2], shape).map(|results| results[0])
    };
    let (is_before, is_after) = (precedes(own, &others)?, precedes(&others, own)?);
    let was_before = builder.compare(Direction::Less, own[own.len() - 1], others[own.len() - 1])?;
    // The two partners reach opposite answers even if the comparator is not a valid ordering, so no element is lost.
    let is_tie = builder.compare(Direction::Equal, is_before, is_after)?;
    let is_lesser = builder.select(is_tie, was_before, is_before)?;
    let stays = builder.compare(Direction::Equal, is_lesser, is_lower)?;

    let one = builder.fill_like(number, 1.0)?;
    let mut results = vec![builder.binary(BinaryOp::Add, number, one)?];
    for (&own, other) in own.iter().zip(others) {
        results.push(builder.select(stays, own, other)?);
    }
    Ok(Arc::new(builder.finish(&results)))
}
