//! One task: some tiles, and some groups of their output channels.

use std::ops::Range;

use tenon_runtime::device::Address;

use super::transforms::Points;
use super::{POINTS, Winograd};
use crate::codegen::Tile;
use crate::library::axis::{LEFT, PRODUCT, RIGHT, list_steps};
use crate::library::contraction::{Hooks, Prefetcher, STRIP_ROWS, Store, Strip};

const FLOAT: usize = size_of::<f32>();

/// What the tasks of one run share.
pub struct Job<'a> {
    plan: &'a Winograd,
    arrays: [Address; 3],
    transformed_filter: Option<Address>,
    epilogue: Option<Tile<'a>>,
    /// The distance between the tiles of a block of transformed patches, and between its points.
    patch_pitch: usize,
    patch_stride: usize,
    /// The distance between the points of the sums.
    sum_stride: usize,
    layout: Layout,
}

/// Where each part of a task's scratch memory lies.
struct Layout {
    patches: usize,
    sums: usize,
    /// One block of the filter, if each task transforms its own.
    filter: usize,
    chunk: usize,
    /// The pixel that stands for padding.
    zeros: usize,
    /// Two rows of outputs for the epilogue, and a place for those beyond the image.
    outputs: usize,
    offsets: usize,
    frame: usize,
    bytes: usize,
}

/// A tile's image, and the row and column of its first output.
type Corner = [usize; 3];

impl<'a> Job<'a> {
    pub fn new(
        plan: &'a Winograd,
        arrays: [Address; 3],
        transformed_filter: Option<Address>,
        hooks: &Hooks<'a>,
        tiles: usize,
    ) -> Self {
        // A spare cache line spreads the points over the cache's sets.
        let (patch_pitch, epilogue) = (plan.block_depth * FLOAT, hooks.kernels[PRODUCT]);
        let (patch_stride, sum_stride) = ((tiles * patch_pitch) | 64, (tiles * plan.group_columns * FLOAT) | 64);
        let mut bytes = 0;
        let mut reserve = |more: usize| {
            bytes += more.next_multiple_of(64);
            bytes - more.next_multiple_of(64)
        };
        let layout = Layout {
            patches: reserve(plan.depth_blocks().count * POINTS * patch_stride),
            sums: reserve(POINTS * sum_stride),
            filter: reserve(if transformed_filter.is_some() { 0 } else { plan.filter_block_bytes() }),
            chunk: reserve(plan.chunk_bytes()),
            zeros: reserve(plan.input[2] * FLOAT),
            outputs: reserve(4 * tiles * plan.group_columns * FLOAT),
            offsets: reserve(plan.block_depth * size_of::<usize>()),
            frame: reserve(epilogue.map_or(0, |it| it.frame_bytes())),
            bytes: reserve(0),
        };
        Self { plan, arrays, transformed_filter, epilogue, patch_pitch, patch_stride, sum_stride, layout }
    }

    pub fn scratch_bytes(&self) -> usize {
        self.layout.bytes
    }

    /// # Safety
    ///
    /// The arrays are valid, and nothing else uses this task's outputs. The scratch memory was sized for as many tiles.
    pub unsafe fn run(&self, tiles: Range<usize>, groups: Range<usize>, scratch: *mut u8) {
        let (plan, blocks) = (self.plan, self.plan.depth_blocks());
        // SAFETY: By the caller. Each part of the scratch memory has room for what is put there.
        unsafe {
            scratch.add(self.layout.zeros).write_bytes(0, plan.input[2] * FLOAT);
            list_steps(0, FLOAT, plan.block_depth, scratch.add(self.layout.offsets).cast());
            for (position, tile) in tiles.clone().enumerate() {
                let patch = self.patch(self.corner(tile), scratch);
                for block in 0..blocks.count {
                    let channels = blocks.range(block);
                    let pixels = patch.map(|pixel| pixel.add(channels.start * plan.kernels.operand_bytes));
                    let start = self.patches(block, 0, scratch).add(position * self.patch_pitch).cast();
                    (plan.transforms.input)(&pixels, channels.len(), Points { start, stride: self.patch_stride });
                }
            }
            let numbers = groups.start * blocks.count..groups.end * blocks.count;
            for number in numbers.clone() {
                self.multiply(tiles.len(), number, number + 1 < numbers.end, scratch);
                if (number + 1) % blocks.count == 0 {
                    self.finish(&tiles, plan.groups().range(number / blocks.count), scratch);
                }
            }
        }
    }

    fn corner(&self, tile: usize) -> Corner {
        let [_, rows, columns] = self.plan.tiles;
        [tile / columns / rows, 2 * (tile / columns % rows), 2 * (tile % columns)]
    }

    fn patch(&self, [image, row, column]: Corner, scratch: *mut u8) -> [*const u8; POINTS] {
        let (plan, [rows, columns, channels]) = (self.plan, self.plan.input);
        let within = |first: usize, padding: i64, size: usize| -> [Option<usize>; 4] {
            std::array::from_fn(|it| {
                usize::try_from((first + it) as i128 - i128::from(padding)).ok().filter(|&it| it < size)
            })
        };
        let (down, across) = (within(row, plan.padding[0], rows), within(column, plan.padding[1], columns));
        std::array::from_fn(|point| match (down[point / 4], across[point % 4]) {
            (Some(row), Some(column)) => {
                let pixel = (image * rows + row) * columns + column;
                self.arrays[LEFT].offset(pixel * channels * plan.kernels.operand_bytes).pointer::<u8>().cast_const()
            }
            _ => scratch.wrapping_add(self.layout.zeros).cast_const(),
        })
    }

    fn patches(&self, block: usize, point: usize, scratch: *mut u8) -> *mut u8 {
        scratch.wrapping_add(self.layout.patches + (block * POINTS + point) * self.patch_stride)
    }

    /// Adds the products with the filter's block of this number to the sums.
    unsafe fn multiply(&self, tiles: usize, number: usize, has_next: bool, scratch: *mut u8) {
        let (plan, kernels, layout) = (self.plan, self.plan.kernels, &self.layout);
        let ([outputs, inputs], point_bytes) = (plan.filter_block(number), plan.filter_point_stride());
        let (sum_pitch, next) = (plan.group_columns * FLOAT, has_next.then(|| plan.filter_block(number + 1)));
        let steps = tiles.div_ceil(STRIP_ROWS) * (outputs.len() / kernels.tile_columns).max(1);
        // SAFETY: By the caller. The strips describe only the transformed tiles and the block's channels.
        unsafe {
            let filter = match self.transformed_filter {
                Some(whole) => whole.offset(number * plan.filter_block_bytes()).pointer(),
                None => {
                    let (to, chunk) = (scratch.add(layout.filter), scratch.add(layout.chunk));
                    plan.transform_filter(self.arrays[RIGHT], outputs.clone(), inputs.clone(), to, chunk);
                    to
                }
            };
            for point in 0..POINTS {
                let (left, right) =
                    (self.patches(inputs.start / plan.block_depth, point, scratch), filter.add(point * point_bytes));
                let sums = scratch.add(layout.sums + point * self.sum_stride);
                let ahead = match (&next, self.transformed_filter) {
                    (_, Some(_)) => Prefetcher::new(right.wrapping_add(point_bytes), 1, point_bytes, 0, steps),
                    (Some([outputs, inputs]), None) => {
                        plan.fetch_filter(self.arrays[RIGHT], outputs, inputs, point, steps)
                    }
                    (None, None) => Prefetcher::default(),
                };
                let mut strip = Strip {
                    left: [left; STRIP_ROWS],
                    depth: std::slice::from_raw_parts(scratch.add(layout.offsets).cast(), inputs.len()),
                    right,
                    right_stride: kernels.tile_columns * FLOAT,
                    panel_stride: plan.panel_stride(),
                    is_padded: true,
                    product: [sums; STRIP_ROWS],
                    columns: outputs.len(),
                    store: if inputs.start == 0 { Store::Replace } else { Store::Add },
                    streams: false,
                    ahead: &mut [ahead],
                };
                for first in (0..tiles).step_by(STRIP_ROWS) {
                    let last = tiles.min(first + STRIP_ROWS) - 1;
                    for row in 0..STRIP_ROWS {
                        strip.left[row] = left.add(last.min(first + row) * self.patch_pitch);
                        strip.product[row] = sums.add(last.min(first + row) * sum_pitch);
                    }
                    kernels.strips[last - first](&mut strip);
                }
            }
        }
    }

    /// Turns the sums into outputs, a row of tiles at a time.
    unsafe fn finish(&self, tiles: &Range<usize>, channels: Range<usize>, scratch: *mut u8) {
        let (plan, [rows, columns, all_channels]) = (self.plan, self.plan.output);
        let (pitch, spare) = (plan.group_columns * FLOAT, scratch.wrapping_add(self.layout.outputs));
        let mut first = tiles.start;
        while first < tiles.end {
            let [image, row, column] = self.corner(first);
            let count = (tiles.end - first).min(plan.tiles[2] - column / 2);
            let (height, width) = ((rows - row).min(2), (columns - column).min(2 * count));
            let offset = |down: usize, across: usize| {
                (((image * rows + row + down) * columns + column + across) * all_channels + channels.start) * FLOAT
            };
            let place = |down: usize, across: usize| match self.epilogue {
                None if down < height && across < width => self.arrays[PRODUCT].offset(offset(down, across)).pointer(),
                _ => spare.wrapping_add((down * 2 * count + across) * pitch),
            };
            // SAFETY: By the caller. An output beyond the image goes to the scratch memory.
            unsafe {
                for tile in 0..count {
                    let start = scratch.add(self.layout.sums + (first - tiles.start + tile) * pitch).cast();
                    let pixels = std::array::from_fn(|it| place(it / 2, 2 * tile + it % 2).cast::<f32>());
                    if !(plan.transforms.output)(Points { start, stride: self.sum_stride }, channels.len(), &pixels) {
                        self.repair(&self.patch([image, row, column + 2 * tile], scratch), &channels, &pixels);
                    }
                }
                for (down, epilogue) in (0..height).filter_map(|down| Some((down, self.epilogue?))) {
                    epilogue.run(
                        place(down, 0),
                        offset(down, 0),
                        [width, channels.len()],
                        scratch.add(self.layout.frame),
                    );
                }
            }
            first += count;
        }
    }

    /// Computes a tile's outputs that are not finite again, directly.
    #[cold]
    unsafe fn repair(&self, patch: &[*const u8; POINTS], channels: &Range<usize>, pixels: &[*mut f32; 4]) {
        let (plan, filter, widen) = (self.plan, &self.plan.filter, self.plan.transforms.widen);
        for (position, &pixel) in pixels.iter().enumerate() {
            let window = |tap: usize| patch[4 * (position / 2 + tap / 3) + position % 2 + tap % 3];
            let terms = || (0..filter.taps.len()).flat_map(|tap| (0..plan.input[2]).map(move |input| (tap, input)));
            // SAFETY: The patch's pixels have every input channel, and the outputs have these.
            unsafe {
                let element = |(tap, input): (usize, usize)| widen(window(tap).add(input * plan.kernels.operand_bytes));
                // Both shortcuts keep a run quick after a model has diverged, when everything is NaN.
                if terms().any(|term| element(term).is_nan()) {
                    continue;
                }
                for (at, channel) in channels.clone().enumerate().filter(|&(at, _)| !pixel.add(at).read().is_finite()) {
                    let add = |sum: f32, (tap, input): (usize, usize)| {
                        let offset = channel * filter.output_stride + input * filter.input_stride + filter.taps[tap];
                        Some(sum + element((tap, input)) * widen(self.arrays[RIGHT].offset(offset).pointer()))
                            .filter(|it| !it.is_nan())
                    };
                    pixel.add(at).write(terms().try_fold(0.0, add).unwrap_or(f32::NAN));
                }
            }
        }
    }
}
