//! Rules for operations that only move elements.

use tenon_ir::{Dimensions, ElementType, Literal, Operation, SliceRange, Value};

use super::{Rule, Simplifier, Site};
use crate::error::Result;
use crate::view::window_shape;

/// A kernel interleaves up to this many arrays in registers. More are better transposed in tiles.
const MAX_STACKED: usize = 4;

/// The rules for an operation, in the order in which they are tried.
pub(super) fn rules(operation: &Operation) -> &'static [Rule] {
    match operation {
        Operation::Reshape(_) | Operation::Concatenate(_) | Operation::Pad(_) => &[as_reshape],
        Operation::Broadcast { .. } => &[as_reshape, move_filled, merge_broadcasts],
        Operation::Transpose(_) => &[as_reshape, move_filled, merge_transposes, transpose_of_stack],
        Operation::Reverse(_) => &[as_reshape, move_filled],
        Operation::Slice(_) => &[as_reshape, move_filled, slice_of_concatenation],
        Operation::DynamicSlice(_) => &[as_reshape, move_filled, slice_at_known_start],
        Operation::DynamicUpdateSlice => &[update_of_everything],
        Operation::Bitcast(_) => &[bitcast_to_same_type],
        Operation::Scatter { .. } => &[scatter_of_one_window],
        _ => &[],
    }
}

/// Whether the result has all of the first operand's elements, in their order.
fn keeps_order(simplifier: &Simplifier, site: &Site) -> bool {
    let operand = simplifier.builder.ty(site.operands[0]);
    let is_ascending = |dimensions: &Dimensions, sizes: &[usize]| {
        dimensions.iter().zip(sizes).filter(|&(_, &size)| size != 1).map(|(dimension, _)| dimension).is_sorted()
    };
    site.ty.elements() == operand.elements()
        && match site.operation {
            Operation::Reshape(_) | Operation::Slice(_) | Operation::DynamicSlice(_) => true,
            Operation::Broadcast { dimensions, .. } => is_ascending(dimensions, &operand.shape),
            Operation::Transpose(permutation) => is_ascending(permutation, &site.ty.shape),
            Operation::Reverse(dimensions) => dimensions.iter().all(|&dimension| operand.shape[dimension] == 1),
            Operation::Concatenate(_) => site.operands.len() == 1,
            Operation::Pad(padding) => padding.iter().all(|it| it.low == 0 && it.high == 0),
            _ => false,
        }
}

/// `move(x) = reshape(x)` if it keeps all elements in order. That is `x` itself if the shape stays, a broadcast if `x`
/// is a scalar or a broadcast of one, and `reshape(y)` if `x = reshape(y)`.
fn as_reshape(simplifier: &mut Simplifier, site: &Site) -> Result<Option<Value>> {
    let (operand, shape) = (site.operands[0], &site.ty.shape);
    if !keeps_order(simplifier, site) {
        return Ok(None);
    } else if simplifier.builder.ty(operand).shape == *shape {
        return Ok(Some(operand));
    } else if let Some(filled) = move_filled(simplifier, site)? {
        return Ok(Some(filled));
    }
    let is_scalar = simplifier.builder.ty(operand).rank() == 0;
    match (site.operation, simplifier.source(operand)) {
        (_, Some((Operation::Reshape(_), source))) => simplifier.single(Operation::Reshape(shape.clone()), &[source]),
        (Operation::Reshape(_), _) if is_scalar => simplifier.broadcast_scalar(operand, shape),
        (Operation::Broadcast { .. }, _) if is_scalar => return Ok(None),
        (Operation::Reshape(_), _) => return Ok(None),
        _ => simplifier.single(Operation::Reshape(shape.clone()), &[operand]),
    }
    .map(Some)
}

/// `move(broadcast(s)) = broadcast(s)` for a scalar `s`, if the move takes its elements from that operand alone.
fn move_filled(simplifier: &mut Simplifier, site: &Site) -> Result<Option<Value>> {
    match simplifier.source(site.operands[0]) {
        Some((Operation::Broadcast { dimensions, .. }, scalar)) if dimensions.is_empty() => {
            simplifier.broadcast_scalar(scalar, &site.ty.shape).map(Some)
        }
        _ => Ok(None),
    }
}

/// `broadcast(broadcast(x)) = broadcast(x)`, with the two maps of dimensions composed.
fn merge_broadcasts(simplifier: &mut Simplifier, site: &Site) -> Result<Option<Value>> {
    let (
        Operation::Broadcast { shape, dimensions: outer },
        Some((Operation::Broadcast { dimensions: inner, .. }, source)),
    ) = (site.operation, simplifier.source(site.operands[0]))
    else {
        return Ok(None);
    };
    let dimensions = inner.iter().map(|&dimension| outer[dimension]).collect();
    simplifier.single(Operation::Broadcast { shape: shape.clone(), dimensions }, &[source]).map(Some)
}

/// `transpose(transpose(x)) = transpose(x)`, with the two permutations composed.
fn merge_transposes(simplifier: &mut Simplifier, site: &Site) -> Result<Option<Value>> {
    let (Operation::Transpose(outer), Some((Operation::Transpose(inner), source))) =
        (site.operation, simplifier.source(site.operands[0]))
    else {
        return Ok(None);
    };
    let permutation = outer.iter().map(|&dimension| inner[dimension]).collect();
    simplifier.single(Operation::Transpose(permutation), &[source]).map(Some)
}

/// `transpose(concatenate(a, b)) = concatenate(reshape(a), reshape(b))` if each of a few pieces is one element thick, and
/// the transposition moves only the dimension along which they are stacked.
fn transpose_of_stack(simplifier: &mut Simplifier, site: &Site) -> Result<Option<Value>> {
    let (Operation::Transpose(permutation), Some(stack)) =
        (site.operation, simplifier.function().definition(site.operands[0]))
    else {
        return Ok(None);
    };
    let (&Operation::Concatenate(stacked), mut pieces) = (&stack.operation, stack.operands.clone()) else {
        return Ok(None);
    };
    let dimension = permutation.iter().take_while(|&&it| it != stacked).count();
    let only_moves_stack = permutation.iter().filter(|&&it| it != stacked).is_sorted();
    if !only_moves_stack || pieces.len() != site.ty.shape[dimension] || pieces.len() > MAX_STACKED {
        return Ok(None);
    }
    let mut shape = site.ty.shape.clone();
    shape[dimension] = 1;
    for piece in &mut pieces {
        *piece = simplifier.single(Operation::Reshape(shape.clone()), &[*piece])?;
    }
    simplifier.single(Operation::Concatenate(dimension), &pieces).map(Some)
}

/// `slice(concatenate(.., x, ..)) = slice(x)` if the slice lies within `x`.
fn slice_of_concatenation(simplifier: &mut Simplifier, site: &Site) -> Result<Option<Value>> {
    let Operation::Slice(ranges) = site.operation else { return Ok(None) };
    let (mut ranges, mut source) = (ranges.clone(), site.operands[0]);
    // A loop, since concatenations may nest deeper than recursion could follow.
    while let Some(instruction) = simplifier.function().definition(source)
        && let Operation::Concatenate(dimension) = instruction.operation
    {
        let (range, mut end) = (&mut ranges[dimension], 0);
        let holder = instruction.operands.iter().find_map(|&piece| {
            let start = end;
            end += simplifier.builder.ty(piece).shape[dimension];
            (start <= range.start && range.limit <= end).then_some((piece, start))
        });
        let Some((piece, start)) = holder else { break };
        (source, range.start, range.limit) = (piece, range.start - start, range.limit - start);
    }
    (source != site.operands[0]).then(|| simplifier.single(Operation::Slice(ranges), &[source])).transpose()
}

/// `dynamic_slice(x, i) = slice(x)` for a constant `i`, which is clamped as it would be at run time.
fn slice_at_known_start(simplifier: &mut Simplifier, site: &Site) -> Result<Option<Value>> {
    let range = |((&start, &size), &whole): ((&Value, &usize), &usize)| {
        let start = simplifier.function().constant(start)?.integer(0).clamp(0, (whole - size) as i128) as usize;
        Some(SliceRange::new(start, start + size))
    };
    let whole = simplifier.shape(site.operands[0]);
    let Some(ranges) = site.operands[1..].iter().zip(&site.ty.shape).zip(&whole).map(range).collect() else {
        return Ok(None);
    };
    simplifier.single(Operation::Slice(ranges), &site.operands[..1]).map(Some)
}

/// `dynamic_update_slice(x, u, i) = u` if `u` has the shape of `x`, since `i` is then clamped to zero.
fn update_of_everything(simplifier: &mut Simplifier, site: &Site) -> Result<Option<Value>> {
    Ok((simplifier.builder.ty(site.operands[1]) == site.ty).then_some(site.operands[1]))
}

/// `bitcast(x) = x` if `x` has that type already.
fn bitcast_to_same_type(simplifier: &mut Simplifier, site: &Site) -> Result<Option<Value>> {
    Ok((simplifier.builder.ty(site.operands[0]) == site.ty).then_some(site.operands[0]))
}

/// `scatter(x, i, u) = dynamic_update_slice(x, combine(slice(x), u), i)` for one window at a constant `i`, as
/// `x.at[1:-1].set(u)` makes. A window that is out of bounds is dropped, which leaves `x`.
fn scatter_of_one_window(simplifier: &mut Simplifier, site: &Site) -> Result<Option<Value>> {
    let (Operation::Scatter { indexing, combiner, .. }, &[operand, indices, updates]) = (site.operation, site.operands)
    else {
        return Ok(None);
    };
    let Some(indices) = simplifier.known(indices).filter(|it| it.ty().elements() == indexing.index_map.len()) else {
        return Ok(None);
    };
    let (shape, updates_shape) = (simplifier.shape(operand), simplifier.shape(updates));
    let window = window_shape(indexing, &updates_shape, shape.len());
    if window.iter().product::<usize>() != updates_shape.iter().product::<usize>() {
        return Ok(None);
    }
    let mut starts = vec![0; shape.len()];
    for (position, &dimension) in indexing.index_map.iter().enumerate() {
        starts[dimension] = indices.integer(position);
        if !(0..=(shape[dimension] - window[dimension]) as i128).contains(&starts[dimension]) {
            return Ok(Some(operand));
        }
    }
    let ranges =
        starts.iter().zip(&window).map(|(&start, size)| SliceRange::new(start as usize, start as usize + size));
    let old = simplifier.single(Operation::Slice(ranges.collect()), &[operand])?;
    let new = simplifier.single(Operation::Reshape(window.clone()), &[updates])?;
    let mut arguments = vec![operand, simplifier.builder.inline_elementwise(combiner, &[old, new], &window)?[0]];
    for start in starts {
        arguments
            .push(simplifier.single(Operation::Constant(Literal::from_bits(ElementType::I64, start as u128)), &[])?);
    }
    simplifier.single(Operation::DynamicUpdateSlice, &arguments).map(Some)
}
