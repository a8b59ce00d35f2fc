//! Transforms a filter, a block at a time, into the panels that the micro-kernels read.

use std::ops::Range;

use tenon_runtime::device::Address;

use super::transforms::Points;
use super::{POINTS, Winograd};
use crate::library::axis::list_steps;
use crate::library::contraction::{Block, Contiguity, Prefetcher};
use crate::library::simd::MAX_TRANSPOSE;

const TAPS: usize = 9;
/// The input channels that are packed together before they are transformed. They stay in the first-level cache.
pub const CHUNK_CHANNELS: usize = 16;

/// How a filter lies in memory. Distances count bytes.
pub struct Filter {
    pub output_stride: usize,
    pub input_stride: usize,
    pub taps: [usize; TAPS],
    /// The 9 taps of a pair of channels lie together, as PyTorch stores them.
    has_taps_last: bool,
    /// The offsets within a whole chunk, and within the last one.
    chunks: [(Vec<usize>, Contiguity); 2],
}

impl Filter {
    /// The strides are those of the output channels, the input channels, the rows and the columns.
    pub fn new([output_stride, input_stride, row, column]: [usize; 4], channels: usize, bytes: usize) -> Self {
        let taps: [usize; TAPS] = std::array::from_fn(|tap| tap / 3 * row + tap % 3 * column);
        let has_taps_last = input_stride > row.max(column);
        let chunk = |count: usize| {
            let offset = |at: usize| match has_taps_last {
                true => at / TAPS * input_stride + taps[at % TAPS],
                false => at % count * input_stride + taps[at / count],
            };
            let offsets: Vec<usize> = (0..TAPS * count).map(offset).collect();
            let is_run = |group: &[usize]| group.windows(2).all(|pair| pair[1] == pair[0] + bytes);
            let contiguity = match () {
                () if output_stride == bytes => Contiguity::Across,
                () if offsets.chunks(MAX_TRANSPOSE).all(is_run) => Contiguity::Depth,
                () => Contiguity::None,
            };
            (offsets, contiguity)
        };
        Self {
            output_stride,
            input_stride,
            taps,
            has_taps_last,
            chunks: [CHUNK_CHANNELS, channels % CHUNK_CHANNELS].map(chunk),
        }
    }
}

impl Winograd {
    /// A transformed block has, for each point, the panels of one group of output channels.
    pub(super) fn panel_stride(&self) -> usize {
        self.block_depth * self.kernels.tile_columns * size_of::<f32>()
    }

    /// A spare cache line spreads the points over the cache's sets.
    pub(super) fn filter_point_stride(&self) -> usize {
        self.block_depth * self.group_columns * size_of::<f32>() + 64
    }

    pub(super) fn filter_block_bytes(&self) -> usize {
        POINTS * self.filter_point_stride()
    }

    /// The scratch memory for transforming a block.
    pub(super) fn chunk_bytes(&self) -> usize {
        self.group_columns * (TAPS * CHUNK_CHANNELS * size_of::<f32>() + size_of::<usize>())
    }

    /// # Safety
    ///
    /// The ranges are a block of the filter. `to` has room for one, and `chunk` has [`chunk_bytes`](Self::chunk_bytes).
    pub(super) unsafe fn transform_filter(
        &self,
        array: Address,
        outputs: Range<usize>,
        inputs: Range<usize>,
        to: *mut u8,
        chunk: *mut u8,
    ) {
        let (filter, width) = (&self.filter, self.kernels.tile_columns);
        let (line_bytes, panels) = (width * size_of::<f32>(), outputs.len().div_ceil(width));
        let chunk_stride = TAPS * CHUNK_CHANNELS * line_bytes;
        // SAFETY: The chunk has room for the panels and then for the table. Packing pads the last panel.
        unsafe {
            let table = chunk.add(self.group_columns / width * chunk_stride).cast();
            let lines = list_steps(outputs.start * filter.output_stride, filter.output_stride, outputs.len(), table);
            for first in inputs.clone().step_by(CHUNK_CHANNELS) {
                let count = CHUNK_CHANNELS.min(inputs.end - first);
                let (depth, contiguity) = &filter.chunks[usize::from(count < CHUNK_CHANNELS)];
                let start = array.offset(first * filter.input_stride).pointer();
                (self.kernels.pack_panels)(
                    &Block { start, lines, depth, contiguity: *contiguity },
                    chunk,
                    width,
                    chunk_stride,
                );
                for panel in 0..panels {
                    let (from, start) = (chunk.add(panel * chunk_stride), to.add(panel * self.panel_stride()));
                    let to = |channel: usize| Points {
                        start: start.add((first - inputs.start + channel) * line_bytes).cast(),
                        stride: self.filter_point_stride(),
                    };
                    if !filter.has_taps_last {
                        (self.transforms.filter)(from.cast(), count * line_bytes, count * width, to(0));
                        continue;
                    }
                    for channel in 0..count {
                        (self.transforms.filter)(
                            from.add(channel * TAPS * line_bytes).cast(),
                            line_bytes,
                            width,
                            to(channel),
                        );
                    }
                }
            }
        }
    }

    /// Fetches one point's share of a block that is still to be transformed, in `steps` steps.
    pub(super) fn fetch_filter(
        &self,
        array: Address,
        outputs: &Range<usize>,
        inputs: &Range<usize>,
        point: usize,
        steps: usize,
    ) -> Prefetcher {
        let &Filter { output_stride, input_stride, taps, has_taps_last, .. } = &self.filter;
        let start = array.offset(outputs.start * output_stride + inputs.start * input_stride);
        let mut sides = [(output_stride, outputs.len()), (input_stride, inputs.len())];
        sides.sort_unstable();
        let [(step, length), (stride, runs)] = sides;
        if has_taps_last && taps[TAPS - 1] < step {
            let share = runs * point / POINTS..runs * (point + 1) / POINTS;
            return Prefetcher::new(
                start.offset(share.start * stride).pointer(),
                share.len(),
                step * length,
                stride,
                steps,
            );
        }
        let fetch = |&tap: &usize| Prefetcher::new(start.offset(tap).pointer(), runs, step * length, stride, steps);
        taps.get(point).filter(|_| step == self.kernels.operand_bytes).map(fetch).unwrap_or_default()
    }
}
