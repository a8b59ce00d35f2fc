//! Sliding windows. Afterwards, a `ReduceWindow` has no padding or base dilation, and `SelectAndScatter` is gone.

use std::sync::Arc;

use smallvec::smallvec;
use tenon_ir::{Builder, Direction, ElementType, Function, Indexing, Operation, TensorType, Value, Values, Window};

use super::thread_blocks;
use crate::Target;
use crate::combiner::commutes;
use crate::error::Result;
use crate::rewrite::declare;
use crate::rewrite::formula::Formula;

pub(super) fn reduce(
    builder: &mut Builder,
    windows: &[Window],
    combiner: &Arc<Function>,
    operands: &[Value],
    target: &Target,
) -> Result<Values> {
    if let Some((dimension, reverse)) = cumulative(windows, &builder.ty(operands[0]).shape) {
        // A reverse scan meets the later elements first, but the window has them on the right.
        let combiner = if reverse && !commutes(combiner) { &swapped(combiner)? } else { combiner };
        return thread_blocks::cumulative(builder, dimension, reverse, combiner, operands, target);
    }
    reduce_padded(builder, windows, combiner.clone(), operands, target)
}

/// The combiner with its two sides exchanged.
fn swapped(combiner: &Function) -> Result<Arc<Function>> {
    let mut builder = Builder::new();
    let mut parameters = declare(&mut builder, combiner.parameter_types())?;
    parameters.rotate_left(combiner.results().len());
    let results = builder.inline(combiner, &parameters)?;
    Ok(builder.finish(&results).into())
}

fn reduce_padded(
    builder: &mut Builder,
    windows: &[Window],
    combiner: Arc<Function>,
    operands: &[Value],
    target: &Target,
) -> Result<Values> {
    let (mut padded, padding) = (operands.to_vec(), windows.iter().map(Window::padding).collect::<Vec<_>>());
    for (operand, &initial) in padded.iter_mut().zip(&operands[operands.len() / 2..]) {
        *operand = thread_blocks::pad(builder, &padding, *operand, initial, target)?;
    }
    let windows =
        windows.iter().map(|&it| Window { padding_low: 0, padding_high: 0, base_dilation: 1, ..it }).collect();
    Ok(builder.push(Operation::ReduceWindow { windows, combiner }, &padded)?)
}

/// The dimension and direction, if the windows are those of `cumsum` and its kin.
fn cumulative(windows: &[Window], shape: &[usize]) -> Option<(usize, bool)> {
    let mut sliding = windows.iter().enumerate().filter(|&(_, &window)| window != Window::plain(1));
    let (dimension, &window) = sliding.next().filter(|_| sliding.next().is_none())?;
    let (whole, reach) = (Window::plain(shape[dimension]), shape[dimension] as i64 - 1);
    let forms = [Window { padding_low: reach, ..whole }, Window { padding_high: reach, ..whole }];
    forms.iter().position(|&form| reach > 0 && form == window).map(|form| (dimension, form == 1))
}

/// Finds the position that each window selects, then scatters to those positions.
pub(in crate::rewrite) fn select_and_scatter(
    builder: &mut Builder,
    windows: &[Window],
    select: &Function,
    combiner: &Arc<Function>,
    operands: &[Value],
    target: &Target,
) -> Result<Value> {
    let (operand, source, initial) = (operands[0], operands[1], operands[2]);
    let ty = builder.ty(operand).clone();
    let integer = if ty.elements() <= i32::MAX as usize { ElementType::I32 } else { ElementType::I64 };
    let positions = builder.iota(TensorType::new(integer, &[ty.elements()]), 0)?;
    let positions = builder.reshape(positions, &ty.shape)?;
    // Padding has position -1, which is never chosen over a real one, and which a scatter skips.
    let (anything, nowhere) =
        (builder.fill(&TensorType::scalar(ty.element), 0.0)?, builder.fill(&TensorType::scalar(integer), -1.0)?);
    let chooser = chooser(select, ty.element, integer)?;
    let chosen = reduce_padded(builder, windows, chooser, &[operand, positions, anything, nowhere], target)?[1];

    let count = builder.ty(source).elements();
    let start = builder.broadcast(initial, &[ty.elements()], &[])?;
    let (indices, updates) = (builder.reshape(chosen, &[count, 1])?, builder.reshape(source, &[count])?);
    let indexing = Indexing { collapsed_dimensions: smallvec![0], index_map: smallvec![0], ..Indexing::default() };
    let scatter = Operation::Scatter { indexing: indexing.into(), combiner: combiner.clone(), unique_indices: false };
    let result = thread_blocks::scatter(builder, scatter, &[start, indices, updates], target)?[0];
    Ok(builder.reshape(result, &ty.shape)?)
}

/// A combiner of a value and its position that keeps the earlier pair if `select` says so.
fn chooser(select: &Function, element: ElementType, integer: ElementType) -> Result<Arc<Function>> {
    let mut builder = Builder::new();
    let types = [element, integer, element, integer].map(TensorType::scalar);
    let parameters = declare(&mut builder, &types)?;
    let prefers_old = builder.inline(select, &[parameters[0], parameters[2]])?[0];
    let zero = builder.fill(&types[1], 0.0)?;
    let [has_old, has_new] = [1, 3].map(|it| builder.compare(Direction::GreaterOrEqual, parameters[it], zero));
    let conditions = [prefers_old, has_old?, has_new?];
    let results = Formula::build(&mut builder, |formula| {
        let [prefers_old, has_old, has_new] = conditions.map(|it| formula.array(it));
        let keep = !has_new | (has_old & prefers_old);
        [0, 1].map(|it| keep.select(formula.array(parameters[it]), formula.array(parameters[it + 2])).value)
    })?;
    Ok(Arc::new(builder.finish(&results)))
}
