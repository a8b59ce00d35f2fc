//! Gives convolutions their channels as the last dimension, and keeps that layout from layer to layer.
//!
//! A convolution's result is made in the new layout and transposed back. Each operation that can work in any layout then
//! takes the array from before that transposition, and transposes its own result back. Simplification drops the
//! transpositions that nothing uses, which leaves one where a network starts and one where it ends.

use rustc_hash::FxHashMap;
use smallvec::smallvec;
use tenon_ir::{Builder, Convolution, ConvolutionLayout, Dimensions, Function, Operation, Value, Values};

use super::rebuild;
use super::transposition::{inverse, transpose};
use crate::Target;
use crate::error::Result;

/// With fewer channels, the lanes are better spent on positions.
const MIN_CHANNELS: usize = 16;
/// With one tap, a convolution is a plain product in any layout. A larger window than this is a filter's gradient.
const TAPS: std::ops::RangeInclusive<usize> = 2..=1024;

/// Returns `None` if no convolution gains.
pub(crate) fn put_channels_last(function: &Function, target: &Target) -> Result<Option<Function>> {
    (target.library.prefers_channels_last && any_gains(function)).then(|| rewrite(function)).transpose()
}

fn any_gains(function: &Function) -> bool {
    function.instructions().iter().any(|instruction| match &instruction.operation {
        Operation::Convolution(convolution) => gains(convolution, function, &instruction.operands),
        other => other.functions().into_iter().any(|nested| any_gains(nested)),
    })
}

/// Whether a convolution is worth its own transpositions.
fn gains(convolution: &Convolution, function: &Function, operands: &[Value]) -> bool {
    let [input, filter] = [0, 1].map(|side| &function.ty(operands[side]).shape);
    let outputs = filter[convolution.filter.batch];
    // A depthwise convolution is as fast along long rows as across its channels.
    let has_long_rows = convolution.input.feature + 1 < input.len() && input[input.len() - 1] >= MIN_CHANNELS;
    convolution.output.feature + 1 < input.len()
        && convolution.input.batch == 0
        && convolution.batch_groups == 1
        && TAPS.contains(&convolution.windows.iter().map(|window| window.size).product())
        && outputs >= MIN_CHANNELS
        && (outputs / convolution.feature_groups >= MIN_CHANNELS / 2 || !has_long_rows)
}

/// For each value that is a transposition back: the array before it, and the permutation that makes that of the value.
#[derive(Default)]
struct Permuted(FxHashMap<Value, (Value, Dimensions)>);

fn rewrite(function: &Function) -> Result<Function> {
    let mut permuted = Permuted::default();
    rebuild(function, |builder, instruction, operands| {
        let operation = match &instruction.operation {
            Operation::Convolution(it) => return Ok(smallvec![permuted.convolution(builder, it, operands)?]),
            control @ (Operation::While { .. } | Operation::Case(_)) => &control.map_functions(rewrite)?,
            other => other,
        };
        let order = operands.iter().find_map(|it| permuted.0.get(it)).map(|(_, order)| order.clone());
        let Some((renamed, order)) = order.and_then(|order| Some((rename(operation, &order)?, order))) else {
            return Ok(builder.push(operation.clone(), operands)?);
        };
        let operands = operands.iter().map(|&it| permuted.arrange(builder, it, &order)).collect::<Result<Values>>()?;
        let result_order = match operation {
            Operation::Reduce { dimensions, .. } => {
                let renumber = |&it: &usize| it - dimensions.iter().filter(|&&reduced| reduced < it).count();
                order.iter().filter(|it| !dimensions.contains(it)).map(renumber).collect()
            }
            _ => order,
        };
        builder.push(renamed, &operands)?.into_iter().map(|it| permuted.restore(builder, it, &result_order)).collect()
    })
}

/// The same operation on operands that have been transposed by `order`, if there is one.
fn rename(operation: &Operation, order: &[usize]) -> Option<Operation> {
    fn permute<T: Copy>(all: &[T], order: &[usize]) -> Vec<T> {
        order.iter().map(|&it| all[it]).collect()
    }
    let places = |dimensions: &[usize]| (0..order.len()).filter(|&it| dimensions.contains(&order[it])).collect();
    let mut renamed = operation.clone();
    match &mut renamed {
        Operation::Bitcast(_) => return None,
        Operation::Slice(ranges) => *ranges = permute(ranges, order),
        Operation::Pad(padding) => *padding = permute(padding, order),
        Operation::Concatenate(dimension) => *dimension = inverse(order)[*dimension],
        Operation::Reverse(dimensions) => *dimensions = places(dimensions),
        // These meet their terms in row-major order, which must not change.
        Operation::ReduceWindow { windows, .. } | Operation::SelectAndScatter { windows, .. } => {
            order.iter().filter(|&&it| windows[it].size > 1).is_sorted().then_some(())?;
            *windows = permute(windows, order);
        }
        Operation::Reduce { dimensions, .. } => {
            order.iter().filter(|it| dimensions.contains(it)).is_sorted().then_some(())?;
            *dimensions = places(dimensions);
        }
        other => other.is_elementwise().then_some(())?,
    }
    Some(renamed)
}

impl Permuted {
    /// A value transposed by `order`. A scalar stays as it is.
    fn arrange(&self, builder: &mut Builder, value: Value, order: &[usize]) -> Result<Value> {
        match self.0.get(&value) {
            _ if builder.ty(value).rank() == 0 => Ok(value),
            Some((source, own)) if own[..] == *order => Ok(*source),
            _ => transpose(builder, value, order),
        }
    }

    /// Undoes a transposition by `order`.
    fn restore(&mut self, builder: &mut Builder, value: Value, order: &Dimensions) -> Result<Value> {
        if order.is_sorted() {
            return Ok(value);
        }
        let restored = builder.transpose(value, &inverse(order))?;
        self.0.insert(restored, (value, order.clone()));
        Ok(restored)
    }

    fn convolution(&mut self, builder: &mut Builder, convolution: &Convolution, operands: &[Value]) -> Result<Value> {
        let order_of = |layout: &ConvolutionLayout| -> Dimensions {
            [layout.batch].into_iter().chain(layout.spatial.iter().copied()).chain([layout.feature]).collect()
        };
        let mut orders = [0, 1].map(|side| self.0.get(&operands[side]).map(|(_, order)| order.clone()));
        // A filter's gradient takes two activations in whatever layout they have, and its result keeps its own.
        let is_layer = match &orders {
            [Some(order), None] => *order == order_of(&convolution.input),
            [None, None] => gains(convolution, builder.function(), operands),
            _ => false,
        };
        // An image with a few colours is read as it is.
        if is_layer && builder.ty(operands[0]).shape[convolution.input.feature] >= MIN_CHANNELS {
            orders[0] = Some(order_of(&convolution.input));
        }
        let (mut renamed, mut operands) = (convolution.clone(), [operands[0], operands[1]]);
        for ((layout, operand), order) in
            [&mut renamed.input, &mut renamed.filter].into_iter().zip(&mut operands).zip(orders)
        {
            let Some(order) = order else { continue };
            let places = inverse(&order);
            *operand = self.arrange(builder, *operand, &order)?;
            [&mut layout.batch, &mut layout.feature]
                .into_iter()
                .chain(&mut layout.spatial)
                .for_each(|it| *it = places[*it]);
        }
        if !is_layer {
            return Ok(builder.single(Operation::Convolution(renamed.into()), &operands)?);
        }
        renamed.output = ConvolutionLayout::channels_last(convolution.windows.len() + 2);
        let result = builder.single(Operation::Convolution(renamed.into()), &operands)?;
        self.restore(builder, result, &order_of(&convolution.output))
    }
}
