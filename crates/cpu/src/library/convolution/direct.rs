//! Convolutions, as contractions.
//!
//! Once the input is padded, the place of a tap's element is the sum of an offset for the output position and one for
//! the tap. So the matrix of patches needs no copy, in any layout, and the gradients are only other layouts.
//!
//! With the channels last, a task reads only a band of each image. It pads that band for itself, in its own cache.

use std::cmp::Reverse;
use std::ops::Range;

use tenon_ir::{Convolution, TensorType, Window};
use tenon_runtime::device::{Address, DeviceError};

use super::input::{InputView, Padded, PaddedInput, byte_strides};
use super::phase::{Phase, phases};
use crate::allocator::with_scratch;
use crate::isa::Isa;
use crate::library::Fusible;
use crate::library::axis::{Axis, Dimension, LEFT, PRODUCT, RIGHT};
use crate::library::contraction::{Context, Contraction, Hooks, MicroKernels, Plans};
use crate::library::tasks::run_ranges;
use crate::pool::Pool;

/// A sum of at most this many terms fits in the cache in any order. It uses the specification's order, taps and then
/// features, so it rounds the same in every layout. A longer sum follows the memory order of the input or
/// of the filter.
const SHORT_SUM: usize = 128;
/// A long signal with fewer than `FEW_LINES` rows is folded into rows of `FOLDED_LENGTH`, which is a whole number of
/// register tiles and not a multiple of a page.
const FEW_LINES: usize = 24;
const FOLDED_LENGTH: usize = 192;
/// The cycles that it takes to zero one byte.
const CLEARING_CYCLES: f64 = 0.06;
/// If one output reads a longer stretch of the input than this, tasks would mostly pad the same bytes.
const MAX_REACH_BYTES: usize = 512 << 10;

pub struct Direct {
    padded: Option<Padded>,
    /// Each task pads its own part of the input.
    has_windows: bool,
    /// The bytes of one position's features in the input.
    pixel_bytes: usize,
    /// How much of the output to zero first: all of it if the pieces do not cover it, and otherwise nothing.
    cleared_bytes: usize,
    /// One for each combination of phases, with its offsets in the padded input, the filter and the output.
    pieces: Vec<(Plans, [usize; 3])>,
}

impl Direct {
    pub fn new(
        convolution: &Convolution,
        [input, filter, output]: [&TensorType; 3],
        kernels: &'static MicroKernels,
        isa: Isa,
        mut context: Context,
    ) -> Result<Self, DeviceError> {
        let (from, taps, to) = (&convolution.input, &convolution.filter, &convolution.output);
        let (group_dimension, bytes) = (input.rank(), kernels.operand_bytes);
        let pixel_bytes = input.shape[from.feature] * bytes;

        let whole: Vec<Range<i128>> = input.shape.iter().map(|&size| 0..size as i128).collect();
        let (mut ranges, mut all_phases, mut covered) = (whole.clone(), Vec::new(), true);
        for (axis, window) in convolution.windows.iter().enumerate() {
            let (size, outputs) = (input.shape[from.spatial[axis]] as i128, output.shape[to.spatial[axis]]);
            let mut phases = phases(window, outputs);
            // An epilogue must see every output, even one that reads only padding.
            phases.retain(|phase| context.has_kernel[PRODUCT] || (phase.input_first < size && phase.input_end() > 0));
            let (first, end) =
                (phases.iter().map(|it| it.input_first).min(), phases.iter().map(Phase::input_end).max());
            let Some((first, end)) = first.zip(end) else {
                let cleared_bytes = output.bytes();
                return Ok(Self { padded: None, has_windows: false, pixel_bytes, cleared_bytes, pieces: Vec::new() });
            };
            ranges[from.spatial[axis]] = first..end;
            covered &= phases.iter().map(|phase| phase.outputs.count).sum::<usize>() == outputs;
            all_phases.push(phases);
        }

        let reaches_out = ranges.iter().zip(&whole).any(|(range, whole)| range.start < 0 || range.end > whole.end);
        // The prologue fills the padded input, so the contractions do not see it.
        let is_padded = std::mem::take(&mut context.has_kernel[LEFT]) || reaches_out;
        let padded = is_padded.then(|| Padded::new(input, &ranges)).transpose()?;
        let view = InputView::new(convolution, input, if is_padded { &ranges } else { &whole });
        if is_padded {
            let reach = |(window, &dimension): (&Window, &usize)| {
                (window.size - 1).saturating_mul(window.window_dilation).saturating_mul(view.strides[dimension])
            };
            let reach = convolution.windows.iter().zip(&from.spatial).map(reach).fold(0, usize::saturating_add);
            context.has_window = from.has_channels_last() && to.has_channels_last() && reach <= MAX_REACH_BYTES;
            context.reuse[LEFT] = Default::default();
        }

        // A group with few outputs would leave most lanes idle, so then positions or groups go across them instead.
        let groups = view.sizes[group_dimension];
        let group_outputs = output.shape[to.feature] / groups;
        let narrow = 2 * group_outputs <= kernels.lanes && !kernels.widens();
        let is_long_and_contiguous = |(axis, window): (usize, &Window)| {
            view.strides[from.spatial[axis]] == bytes
                && window.stride == 1
                && output.shape[to.spatial[axis]] >= kernels.lanes * window.base_dilation
        };
        let planar = narrow
            && !context.has_kernel[PRODUCT]
            && (groups > 1 || group_outputs <= 2)
            && convolution.windows.iter().enumerate().any(is_long_and_contiguous);
        context.has_window &= !planar;
        let channels = narrow && !planar && groups > group_outputs && view.strides[group_dimension] == bytes;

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
            let sorted = |array: usize| {
                let mut depth = depth.clone();
                depth.sort_by_key(|dimension| Reverse(dimension.strides[array]));
                depth
            };
            let mut orders = vec![sorted(LEFT), sorted(RIGHT)];
            orders.dedup_by(|a, b| a.iter().zip(b).all(|(a, b)| a.strides == b.strides));
            if depth.iter().map(|dimension| dimension.size).product::<usize>() <= SHORT_SUM {
                depth.rotate_left(1);
                orders = vec![depth];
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
            let shape = Contraction { batch, rows: rows.into_iter().collect(), columns, depth: Axis::default() };
            let plan = move |(shape, offsets): (Contraction, [usize; 3])| {
                let in_order = |depth: &Vec<Dimension>| {
                    let shape = Contraction { depth: depth.iter().copied().collect(), ..shape.clone() };
                    let others = MicroKernels::alternatives(isa, input.element, convolution.precision);
                    Plans::fastest(shape, kernels, others, context)
                };
                (orders[1..].iter().map(in_order).fold(in_order(&orders[0]), Plans::or_faster), offsets)
            };
            fold_signal(shape, offsets, planar).into_iter().map(plan)
        };
        let pieces = (0..all_phases.iter().map(Vec::len).product()).flat_map(piece).collect();
        let cleared_bytes = if covered { 0 } else { output.bytes() };
        Ok(Self { padded, has_windows: context.has_window, pixel_bytes, cleared_bytes, pieces })
    }

    /// An estimate of the work, in cycles of one core.
    pub fn cycles(&self) -> f64 {
        self.pieces.iter().map(|(plans, _)| plans.cycles()).sum()
    }

    /// # Safety
    ///
    /// The arrays are the input, padded if it needs to be, the filter and the output.
    unsafe fn contract(&self, arrays: [Address; 3], hooks: &Hooks, pool: &Pool) -> Result<(), DeviceError> {
        self.pieces.iter().try_for_each(|(plans, offsets)| {
            // SAFETY: Each piece stays within the ranges that the padding was made for.
            unsafe { plans.run(std::array::from_fn(|it| arrays[it].offset(offsets[it])), hooks, pool) }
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

impl Fusible for Direct {
    fn pitches(&self) -> [usize; 3] {
        [self.pixel_bytes, 0, self.pieces.iter().map(|(plans, _)| plans.pitches()[PRODUCT]).max().unwrap_or(0)]
    }

    fn scratch_bytes(&self) -> usize {
        let products = self.pieces.iter().map(|(plans, _)| plans.scratch_bytes()).max();
        self.padded.as_ref().filter(|_| !self.has_windows).map_or(0, |padded| padded.bytes) + products.unwrap_or(0)
    }

    unsafe fn run(&self, arrays: [Address; 3], _: &[Address], hooks: &Hooks, pool: &Pool) -> Result<(), DeviceError> {
        let ([input, filter, output], mut hooks) = (arrays, *hooks);
        // SAFETY: The caller vouches for the buffers, and the scratch memory is as large as the padded input.
        unsafe {
            if self.cleared_bytes > 0 {
                run_ranges(pool, self.cleared_bytes, CLEARING_CYCLES, 0, &|range, _| {
                    output.offset(range.start).pointer::<u8>().write_bytes(0, range.len())
                })?;
            }
            let Some(padded) = &self.padded else { return self.contract(arrays, &hooks, pool) };
            let input = PaddedInput { padded, input, prologue: hooks.kernels[LEFT].take() };
            if self.has_windows {
                return self.contract([Address(0), filter, output], &Hooks { window: Some(&input), ..hooks }, pool);
            }
            with_scratch(padded.bytes, |whole| {
                let whole = Address::from_pointer(whole);
                input.fill_all(whole, pool)?;
                self.contract([whole, filter, output], &hooks, pool)
            })?
        }
    }
}
