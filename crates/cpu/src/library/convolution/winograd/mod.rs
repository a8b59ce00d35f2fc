//! 3 by 3 convolutions by Winograd's minimal filtering, F(2 x 2, 3 x 3) (Lavin and Gray, 2016).
//!
//! The output is cut into *tiles* of 2 by 2 pixels, each of which reads a patch of 4 by 4. Patches and filters are both
//! transformed to 16 *points*. For each point, the sum over the input channels is a matrix product, and a last transform
//! turns the 16 sums into the tile. That takes 16 multiplications where the direct method takes 36.
//!
//! Larger tiles would save more, but round several times worse, and let an output depend on pixels outside its window.
//! The transforms would turn an infinity into NaN, so a tile that is not finite is computed again directly.

mod filter;
mod task;
mod transforms;

use std::ops::Range;

use tenon_compiler::library::Reuse;
use tenon_ir::{Convolution, Precision, TensorType, Window};
use tenon_runtime::device::{Address, DeviceError};

use self::filter::{CHUNK_CHANNELS, Filter};
use self::task::Job;
use self::transforms::Transforms;
use super::input::{Padded, PaddedInput, byte_strides};
use crate::allocator::with_scratch;
use crate::codegen::TILE_ALIGNMENT;
use crate::isa::Isa;
use crate::library::Fusible;
use crate::library::axis::{LEFT, RIGHT};
use crate::library::contraction::{Context, Hooks, MicroKernels, STRIP_ROWS, even_blocks};
use crate::library::tasks::{Partition, run_with_scratch, task_count};
use crate::pool::Pool;

const POINTS: usize = 16;
/// The input channels in a block. The 16 points of the filter's block then fit in the second-level cache.
const BLOCK_DEPTH: usize = 128;
/// The tiles of a task. Fewer would read the filter more often, and more would not keep their points in the cache.
const TASK_TILES: usize = 48;
/// Up to this many tiles are one block, so each part of the filter is needed once and is transformed just before.
const FEW_TILES: usize = 72;
/// With fewer channels on either side, the transforms cost more than they save.
const MIN_CHANNELS: usize = 16;

/// The cycles of each step, for one vector of channels.
mod cost {
    pub const MULTIPLY_ADD: f64 = 0.55;
    pub const INPUT: f64 = 60.0;
    pub const OUTPUT: f64 = 40.0;
    pub const FILTER: f64 = 60.0;
}

pub struct Winograd {
    kernels: &'static MicroKernels,
    transforms: &'static Transforms,
    /// The rows, columns and channels of an image.
    input: [usize; 3],
    output: [usize; 3],
    /// The padding above and to the left.
    padding: [i64; 2],
    /// The images, and the rows and columns of tiles in each.
    tiles: [usize; 3],
    filter: Filter,
    block_depth: usize,
    /// The output channels that are finished together.
    group_columns: usize,
    /// Set if a prologue makes the input, which is then stored first.
    computed_input: Option<Padded>,
    may_keep_filter: bool,
}

impl Winograd {
    pub fn new(
        convolution: &Convolution,
        [input, filter, output]: [&TensorType; 3],
        kernels: &'static MicroKernels,
        isa: Isa,
        context: Context,
    ) -> Option<Self> {
        let (&[images, rows, columns, channels], &[_, output_rows, output_columns, outputs], [down, across]) =
            (&input.shape[..], &output.shape[..], &convolution.windows[..])
        else {
            return None;
        };
        let is_plain = |window: &Window| Window { padding_low: 0, padding_high: 0, ..*window } == Window::plain(3);
        let fits = convolution.precision == Precision::Default
            && convolution.input.has_channels_last()
            && convolution.output.has_channels_last()
            && convolution.feature_groups * convolution.batch_groups == 1
            && convolution.windows.iter().all(is_plain)
            && channels.min(outputs) >= MIN_CHANNELS;
        let (layout, strides) = (&convolution.filter, byte_strides(filter));
        let strides = [layout.batch, layout.feature, layout.spatial[0], layout.spatial[1]].map(|it| strides[it]);
        let whole: Vec<_> = input.shape.iter().map(|&size| 0..size as i128).collect();
        Some(Self {
            kernels,
            transforms: Transforms::get(isa, input.element).filter(|_| fits)?,
            input: [rows, columns, channels],
            output: [output_rows, output_columns, outputs],
            padding: [down.padding_low, across.padding_low],
            tiles: [images, output_rows.div_ceil(2), output_columns.div_ceil(2)],
            filter: Filter::new(strides, channels, kernels.operand_bytes),
            block_depth: even_blocks(channels, BLOCK_DEPTH, CHUNK_CHANNELS),
            group_columns: kernels.tile_columns.max(TILE_ALIGNMENT),
            computed_input: context.has_kernel[LEFT].then(|| Padded::new(input, &whole)).transpose().ok()?,
            may_keep_filter: context.reuse[RIGHT] != Reuse::None,
        })
    }

    fn tile_count(&self) -> usize {
        self.tiles.iter().product()
    }

    /// An estimate of the work, in cycles of one core.
    pub fn cycles(&self) -> f64 {
        let (tiles, channels) = (self.tile_count() as f64, self.input[2] as f64);
        let [inputs, outputs] = [self.input[2], self.output[2]].map(|it| it.div_ceil(self.kernels.lanes) as f64);
        tiles * (inputs * cost::INPUT + outputs * cost::OUTPUT)
            + channels * outputs * (tiles * POINTS as f64 * cost::MULTIPLY_ADD + cost::FILTER)
    }

    fn depth_blocks(&self) -> Partition {
        Partition::every(self.input[2], self.block_depth)
    }

    fn groups(&self) -> Partition {
        Partition::every(self.output[2], self.group_columns)
    }

    /// The whole filter, transformed, has the blocks of each group in turn.
    fn filter_bytes(&self) -> usize {
        self.groups().count * self.depth_blocks().count * self.filter_block_bytes()
    }

    fn filter_block(&self, number: usize) -> [Range<usize>; 2] {
        let blocks = self.depth_blocks();
        [self.groups().range(number / blocks.count), blocks.range(number % blocks.count)]
    }

    /// # Safety
    ///
    /// `to` has [`filter_bytes`](Self::filter_bytes).
    unsafe fn transform_whole_filter(&self, filter: Address, to: Address, pool: &Pool) -> Result<(), DeviceError> {
        run_with_scratch(
            pool,
            true,
            self.filter_bytes() / self.filter_block_bytes(),
            self.chunk_bytes(),
            &|number, chunk| {
                let ([outputs, inputs], to) =
                    (self.filter_block(number), to.offset(number * self.filter_block_bytes()));
                // SAFETY: By the caller, and each block has a place of its own.
                unsafe { self.transform_filter(filter, outputs, inputs, to.pointer(), chunk) }
            },
        )
    }

    /// # Safety
    ///
    /// As for [`Fusible::run`], with an input that is stored.
    unsafe fn convolve(&self, arrays: [Address; 3], hooks: &Hooks, pool: &Pool) -> Result<(), DeviceError> {
        // SAFETY: By the caller. A form is kept only while the filter stays the same, and its key says how it was made.
        unsafe {
            let transform = |to| self.transform_whole_filter(arrays[RIGHT], to, pool);
            if let Some(forms) = hooks.packed[RIGHT].filter(|_| self.may_keep_filter)
                && let Filter { output_stride, input_stride, taps, .. } = self.filter
                && let code = std::ptr::from_ref(self.transforms).addr()
                && let key = [code, self.input[2], self.output[2], output_stride, input_stride, taps[1], taps[3]]
                && let Some(kept) = forms.get(&key, self.filter_bytes(), transform)?
            {
                return self.run_tasks(arrays, Some(kept.address()), hooks, pool);
            }
            if self.tile_count() <= FEW_TILES {
                return self.run_tasks(arrays, None, hooks, pool);
            }
            with_scratch(self.filter_bytes(), |whole| {
                transform(Address::from_pointer(whole))?;
                self.run_tasks(arrays, Some(Address::from_pointer(whole)), hooks, pool)
            })?
        }
    }

    /// # Safety
    ///
    /// As for [`convolve`](Self::convolve). `transformed` is the whole filter.
    unsafe fn run_tasks(
        &self,
        arrays: [Address; 3],
        transformed: Option<Address>,
        hooks: &Hooks,
        pool: &Pool,
    ) -> Result<(), DeviceError> {
        let (count, threads) = (self.tile_count(), pool.threads().min(task_count(self.cycles(), pool)));
        let blocks = if count <= FEW_TILES { 1 } else { count.div_ceil(TASK_TILES) };
        // Each cut of the output channels transforms the input again, so that is only for threads that would be idle.
        let tiles = Partition::new(
            count,
            if blocks < threads { blocks } else { blocks.next_multiple_of(threads) },
            STRIP_ROWS,
            count,
        );
        let groups = Partition::new(self.groups().count, threads.div_ceil(tiles.count), 1, usize::MAX);
        let job = Job::new(self, arrays, transformed, hooks, tiles.longest);
        run_with_scratch(pool, threads > 1, tiles.count * groups.count, job.scratch_bytes(), &|mut task, scratch| {
            let [groups, tiles] = [groups, tiles].map(|cut| cut.take(&mut task));
            // SAFETY: By the caller, and tasks write distinct parts of the output.
            unsafe { job.run(tiles, groups, scratch) }
        })
    }
}

impl Fusible for Winograd {
    fn pitches(&self) -> [usize; 3] {
        [self.input[2] * self.kernels.operand_bytes, 0, self.group_columns * size_of::<f32>()]
    }

    fn scratch_bytes(&self) -> usize {
        let filter = if self.tile_count() <= FEW_TILES { 0 } else { self.filter_bytes() };
        self.computed_input.as_ref().map_or(0, |input| input.bytes) + filter
    }

    unsafe fn run(&self, arrays: [Address; 3], _: &[Address], hooks: &Hooks, pool: &Pool) -> Result<(), DeviceError> {
        let [input, filter, output] = arrays;
        // SAFETY: The caller vouches for the buffers, and the scratch memory is as large as the input.
        unsafe {
            let Some(padded) = &self.computed_input else { return self.convolve(arrays, hooks, pool) };
            with_scratch(padded.bytes, |whole| {
                let whole = Address::from_pointer(whole);
                PaddedInput { padded, input, prologue: hooks.kernels[LEFT] }.fill_all(whole, pool)?;
                self.convolve([whole, filter, output], hooks, pool)
            })?
        }
    }
}
