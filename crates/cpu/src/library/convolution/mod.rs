//! Convolutions, as contractions.
//!
//! Once the input is padded, the place of a tap's element is the sum of an offset for the output position and one for
//! the tap. So the matrix of patches needs no copy, in any layout, and the gradients are only other layouts.

mod input;
mod phase;

use std::cmp::Reverse;

use tenon_ir::{Convolution, TensorType, Window};
use tenon_runtime::device::{Address, DeviceError};

use self::input::{InputView, PaddedInput, Runs, byte_strides};
use self::phase::{Phase, phases};
use super::Prepared;
use super::axis::{Axis, Dimension, LEFT, PRODUCT};
use super::contraction::{Contraction, MicroKernels, Plan, Store};

use crate::allocator::with_scratch;
use crate::isa::Isa;
use crate::pool::Pool;

/// A sum of at most this many terms fits in the cache in any order. It uses the specification's order, taps and then
/// features, so it rounds the same in every layout. A longer sum follows the input's memory order.
const SHORT_SUM: usize = 128;
/// A long signal with fewer than `FEW_LINES` rows is folded into rows of `FOLDED_LENGTH`, which is a whole number of
/// register tiles and not a multiple of a page.
const FEW_LINES: usize = 24;
const FOLDED_LENGTH: usize = 192;

pub struct Convolver {
    padding: Option<PaddedInput>,
    /// The part of the output to zero first: all of it if the pieces do not cover it, and otherwise nothing.
    cleared: Runs,
    /// One for each combination of phases, with its offsets in the padded input, the filter and the output.
    pieces: Vec<(Plan, [usize; 3])>,
}

impl Convolver {
    pub fn new(
        convolution: &Convolution,
        [input, filter, output]: [&TensorType; 3],
        kernels: &'static MicroKernels,
        isa: Isa,
    ) -> Result<Self, DeviceError> {
        let (from, taps, to) = (&convolution.input, &convolution.filter, &convolution.output);
        let mut view = InputView::new(convolution, input);
        let group_dimension = input.rank();

        let mut ranges: Vec<_> = view.sizes.iter().map(|&size| (0, size as i128)).collect();
        let (mut all_phases, mut covered) = (Vec::new(), true);
        for (axis, window) in convolution.windows.iter().enumerate() {
            let (size, outputs) = (input.shape[from.spatial[axis]] as i128, output.shape[to.spatial[axis]]);
            let mut phases = phases(window, outputs);
            phases.retain(|phase| phase.input_first < size && phase.input_end() > 0);
            let (first, end) =
                (phases.iter().map(|it| it.input_first).min(), phases.iter().map(Phase::input_end).max());
            let Some(range) = first.zip(end) else {
                return Ok(Self { padding: None, cleared: Runs::first(output.bytes()), pieces: Vec::new() });
            };
            ranges[from.spatial[axis]] = range;
            covered &= phases.iter().map(|phase| phase.outputs.count).sum::<usize>() == outputs;
            all_phases.push(phases);
        }

        // A group with few outputs would leave most lanes idle, so then positions or groups go across them instead.
        let (groups, bytes) = (view.sizes[group_dimension], kernels.sum_bytes);
        let group_outputs = output.shape[to.feature] / groups;
        let narrow = 2 * group_outputs <= kernels.lanes;
        let is_long_and_contiguous = |(axis, window): (usize, &Window)| {
            view.strides[from.spatial[axis]] == bytes
                && window.stride == 1
                && output.shape[to.spatial[axis]] >= kernels.lanes * window.base_dilation
        };
        let planar = narrow
            && (groups > 1 || group_outputs <= 2)
            && convolution.windows.iter().enumerate().any(is_long_and_contiguous);
        let channels = narrow && !planar && groups > group_outputs;
        let reaches_out = ranges.iter().zip(&view.sizes).any(|(&(first, end), &size)| first < 0 || end > size as i128);
        let mut padding = None;
        if reaches_out || (channels && view.strides[group_dimension] != bytes) {
            let (padded_view, padded) = view.padded(&ranges, channels, bytes, isa)?;
            (view, padding) = (padded_view, Some(padded));
        }

        let (filter_strides, output_strides) = (byte_strides(filter), byte_strides(output));
        let (filter_output, output_feature) = (filter_strides[taps.batch], output_strides[to.feature]);
        let outputs = Axis::single(group_outputs, [0, filter_output, output_feature]);
        let groups = Axis::single(
            groups,
            [view.strides[group_dimension], group_outputs * filter_output, group_outputs * output_feature],
        );

        let piece = |mut number: usize| {
            let mut rows = vec![Dimension {
                size: view.sizes[from.batch],
                strides: [view.strides[from.batch], 0, output_strides[to.batch]],
            }];
            let mut depth = vec![Dimension {
                size: view.sizes[from.feature],
                strides: [view.strides[from.feature], filter_strides[taps.feature], 0],
            }];
            let mut offsets = [0; 3];
            for (axis, phases) in all_phases.iter().enumerate() {
                let phase = phases[number % phases.len()];
                number /= phases.len();
                let (input, filter, output) = (
                    view.strides[from.spatial[axis]],
                    filter_strides[taps.spatial[axis]],
                    output_strides[to.spatial[axis]],
                );
                let (outputs, taps) = (phase.outputs, phase.taps);
                rows.push(Dimension {
                    size: outputs.count,
                    strides: [outputs.input_step * input, 0, outputs.spacing * output],
                });
                depth
                    .push(Dimension { size: taps.count, strides: [taps.input_step * input, taps.spacing * filter, 0] });
                offsets[0] += (phase.input_first - view.origin[from.spatial[axis]]) as usize * input;
                offsets[1] += taps.first * filter;
                offsets[2] += outputs.first * output;
            }
            rows.sort_by_key(|dimension| Reverse(dimension.strides[PRODUCT]));
            if depth.iter().map(|dimension| dimension.size).product::<usize>() <= SHORT_SUM {
                depth.rotate_left(1);
            } else {
                depth.sort_by_key(|dimension| Reverse(dimension.strides[LEFT]));
            }
            let (batch, columns) =
                match rows.iter().rposition(|it| it.strides[LEFT] == bytes && it.size >= kernels.lanes) {
                    Some(line) if planar => (
                        groups.dimensions().chain(outputs.dimensions()).collect(),
                        Axis::from_iter([rows.remove(line)]),
                    ),
                    _ if channels => (outputs.clone(), groups.clone()),
                    _ => (groups.clone(), outputs.clone()),
                };
            let (rows, depth) = (rows.into_iter().collect(), depth.into_iter().collect());
            let parts = fold_signal(Contraction { batch, rows, columns, depth }, offsets, planar);
            parts.into_iter().map(|(shape, offsets)| (Plan::new(shape, kernels), offsets))
        };
        let pieces = (0..all_phases.iter().map(Vec::len).product()).flat_map(piece).collect();
        Ok(Self { padding, cleared: Runs::first(if covered { 0 } else { output.bytes() }), pieces })
    }

    /// # Safety
    ///
    /// The arrays are the input, padded if it needs to be, the filter and the output.
    unsafe fn contract(&self, arrays: [Address; 3], pool: &Pool) -> Result<(), DeviceError> {
        self.pieces.iter().try_for_each(|(plan, offsets)| {
            // SAFETY: Each piece stays within the ranges that the padding was made for.
            unsafe { plan.run(std::array::from_fn(|it| arrays[it].offset(offsets[it])), Store::Replace, pool) }
        })
    }
}

/// Cuts a few long lines of positions into many rows, and a rest, since a kernel takes several rows at once.
fn fold_signal(shape: Contraction, offsets: [usize; 3], is_planar: bool) -> Vec<(Contraction, [usize; 3])> {
    let line = match shape.columns.dimensions().collect::<Vec<_>>()[..] {
        [line] if is_planar && line.size >= 8 * FOLDED_LENGTH && shape.rows.size() < FEW_LINES => line,
        _ => return vec![(shape, offsets)],
    };
    let folds = Dimension { size: line.size / FOLDED_LENGTH, strides: line.strides.map(|it| it * FOLDED_LENGTH) };
    let rows = shape.rows.dimensions().chain([folds]).collect();
    let folded = Contraction { rows, columns: Axis::single(FOLDED_LENGTH, line.strides), ..shape.clone() };
    let rest = (line.size % FOLDED_LENGTH > 0).then(|| {
        let offsets = std::array::from_fn(|array| offsets[array] + folds.size * folds.strides[array]);
        (Contraction { columns: Axis::single(line.size % FOLDED_LENGTH, line.strides), ..shape }, offsets)
    });
    [(folded, offsets)].into_iter().chain(rest).collect()
}

impl Prepared for Convolver {
    fn scratch_bytes(&self, _: usize) -> usize {
        let products = self.pieces.iter().map(|(plan, _)| plan.scratch_bytes()).max();
        self.padding.as_ref().map_or(0, |padding| padding.bytes) + products.unwrap_or(0)
    }

    unsafe fn run(&self, buffers: &[Address], pool: &Pool) -> Result<(), DeviceError> {
        let [input, filter, output] = [buffers[0], buffers[1], buffers[2]];
        // SAFETY: The caller vouches for the buffers, and the scratch memory is as large as the padded input.
        unsafe {
            self.cleared.clear(output, pool);
            let Some(padding) = &self.padding else { return self.contract([input, filter, output], pool) };
            with_scratch(padding.bytes, |padded| {
                let padded = Address::from_pointer(padded);
                padding.fill(input, padded, pool)?;
                self.contract([padded, filter, output], pool)
            })?
        }
    }
}
