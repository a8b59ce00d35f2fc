//! One task of a contraction: walking its blocks, and packing them for the kernels.
//!
//! A task keeps one block of the right operand in its core's second-level cache, and passes the rows of the left
//! operand over it, a group at a time.

use std::ops::Range;

use tenon_runtime::device::Address;

use super::amx_tiles::{AMX_SIDE, BAND_ROWS, Band, MatrixUnit};
use super::dots::{DOT_ROWS, Dots};
use super::narrow::NarrowBlock;
use super::pack::{Block, Contiguity};
use super::plan::{Access, Method, Operand};
use super::prefetch::Prefetcher;
use super::tiles::{STRIP_ROWS, Strip};
use super::{Plan, Store};
use crate::library::axis::{Axis, LEFT, PRODUCT, RIGHT, list_steps};
use crate::library::simd::MAX_TRANSPOSE;

/// The rows of the left operand that are packed into panels together: whole strips, and whole panels.
pub const PACKED_ROWS: usize = 48;

/// The array that the kernels write.
pub struct Target<'a> {
    pub start: Address,
    /// The batch, the rows and the columns.
    pub axes: [&'a Axis; 3],
    /// The distance between the parts of a sum.
    pub part_stride: usize,
    pub store: Store,
}

pub struct Task {
    pub batch: Range<usize>,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub depth: Range<usize>,
}

/// Where each of a task's tables and packed blocks lies in its scratch memory, in bytes.
#[derive(Clone, Copy)]
pub struct ScratchLayout {
    batch: [usize; 3],
    /// Each of these has a table for the operand, one for its packed copy, and one for the product.
    rows: [usize; 3],
    columns: [usize; 3],
    /// For the left operand, the right operand, and the packed left operand.
    depth: [usize; 3],
    packed: [usize; 2],
    pub bytes: usize,
}

impl ScratchLayout {
    #[inline]
    pub fn new(plan: &Plan, batch: usize, rows: usize, columns: usize) -> Self {
        let mut bytes = 0;
        let mut reserve = |more: usize| {
            bytes += more.next_multiple_of(64);
            bytes - more.next_multiple_of(64)
        };
        let mut tables = |entries: [usize; 3]| entries.map(|entries| reserve(entries * size_of::<usize>()));
        let (batch, depth) = (tables([batch; 3]), tables([plan.block_depth; 3]));
        let (row_tables, column_tables) = (tables([rows, PACKED_ROWS, rows]), tables([columns; 3]));
        let lines = [(plan.left, PACKED_ROWS), (plan.right, columns.next_multiple_of(plan.kernels.tile_columns))];
        let packed = lines.map(|(operand, lines)| {
            reserve(if operand.access == Access::InPlace { 0 } else { lines * plan.packed_stride(1) })
        });
        Self { batch, rows: row_tables, columns: column_tables, depth, packed, bytes }
    }
}

impl Plan {
    /// The distance between packed panels of this width, or between packed lines. A spare cache line spreads them over
    /// the cache's sets.
    fn packed_stride(&self, width: usize) -> usize {
        (width * self.block_depth.div_ceil(self.kernels.steps) * self.kernels.sum_bytes).next_multiple_of(64) + 64
    }

    /// Fetches `lines` of one of an operand's matrices over `depth`, in `steps` steps.
    fn prefetcher(
        &self,
        operand: Operand,
        matrix: *const u8,
        lines: Range<usize>,
        depth: Range<usize>,
        steps: usize,
    ) -> Prefetcher {
        let Some((line_stride, depth_stride)) = operand.prefetch_strides else { return Prefetcher::default() };
        let start = matrix.wrapping_add(lines.start * line_stride + depth.start * depth_stride);
        let bytes = self.kernels.operand_bytes;
        match operand.contiguity {
            Contiguity::Across => Prefetcher::new(start, depth.len(), lines.len() * bytes, depth_stride, steps),
            Contiguity::Depth => Prefetcher::new(start, lines.len(), depth.len() * bytes, line_stride, steps),
            Contiguity::None => Prefetcher::default(),
        }
    }
}

/// What the tasks of one run share.
pub struct Job<'a> {
    pub plan: &'a Plan,
    pub operands: [Address; 2],
    pub target: &'a Target<'a>,
    pub layout: ScratchLayout,
}

/// A task under way, with the tables that serve all its blocks.
///
/// # Safety
///
/// Callers of its methods must pass blocks of the task's operands, and the start of the matching matrix of the target.
struct Walk<'a> {
    plan: &'a Plan,
    task: &'a Task,
    product_rows: &'a [usize],
    product_columns: &'a [usize],
    /// Where packing puts each operand. The offsets are empty where nothing needs them.
    packed: [Block<'a>; 2],
    store: Store,
}

impl Job<'_> {
    /// # Safety
    ///
    /// As for [`Plan::run`], with the target as the product. `scratch` has the layout, which fits the task.
    pub unsafe fn run(&self, task: &Task, next: Option<&Task>, scratch: *mut u8) {
        let Self { plan, target, layout, .. } = self;
        let shape = &plan.shape;
        let (tiles, packs_left, packs_right) =
            (plan.method != Method::Dots, plan.left.access != Access::InPlace, plan.right.access != Access::InPlace);
        // Where a kernel steps through memory by itself, it needs only the first offset.
        let listed = |range: &Range<usize>, all: bool| range.start..if all { range.end } else { range.start + 1 };
        let part = if task.depth.start == 0 { 0 } else { task.depth.start / plan.part_depth };
        let starts = [
            self.operands[LEFT].offset(task.columns.start * shape.columns.step(LEFT)),
            self.operands[RIGHT],
            target.start.offset(part * target.part_stride),
        ];
        // SAFETY: Every table has its own place in the layout, and leads only to elements of the contraction.
        unsafe {
            let table = |place: usize| scratch.add(place).cast::<usize>();
            let batch = [(LEFT, &shape.batch), (RIGHT, &shape.batch), (PRODUCT, target.axes[0])]
                .map(|(array, axis)| axis.list(array, task.batch.clone(), table(layout.batch[array])));
            let rows = shape.rows.list(LEFT, task.rows.clone(), table(layout.rows[0]));
            let columns =
                shape.columns.list(RIGHT, listed(&task.columns, !tiles || packs_right), table(layout.columns[0]));
            let mut walk = Walk {
                plan,
                task,
                product_rows: target.axes[1].list(PRODUCT, task.rows.clone(), table(layout.rows[2])),
                product_columns: target.axes[2].list(PRODUCT, listed(&task.columns, !tiles), table(layout.columns[2])),
                packed: self.packed_blocks(task, scratch),
                store: target.store,
            };

            let mut depth = self.block_at(task, task.depth.start);
            while !depth.is_empty() {
                let left_depth = shape.depth.list(LEFT, listed(&depth, tiles || packs_left), table(layout.depth[LEFT]));
                let right_depth = shape.depth.list(RIGHT, listed(&depth, packs_right), table(layout.depth[RIGHT]));
                for (matrix, offsets) in (0..task.batch.len()).map(|it| batch.map(|table| table[it])).enumerate() {
                    let start = |array: usize| starts[array].offset(offsets[array]).pointer::<u8>();
                    let left =
                        Block { start: start(LEFT), lines: rows, depth: left_depth, contiguity: plan.left.contiguity };
                    let right = Block {
                        start: start(RIGHT),
                        lines: columns,
                        depth: right_depth,
                        contiguity: plan.right.contiguity,
                    };
                    if let Some(unit) = plan.kernels.unit {
                        walk.amx_tiles(unit, &left, &right, start(PRODUCT), &depth);
                    } else if tiles {
                        walk.tiles(&left, &right, start(PRODUCT), &depth, self.next_block(task, next, matrix, &depth));
                    } else {
                        walk.dots(&left, &right, start(PRODUCT), depth.len());
                    }
                }
                walk.store = walk.store.continued();
                depth = self.block_at(task, depth.end);
            }
        }
    }

    fn block_at(&self, task: &Task, start: usize) -> Range<usize> {
        start..task.depth.end.min(start + self.plan.block_depth)
    }

    /// Fetches the block of the right operand that follows the given one.
    #[inline]
    fn next_block(&self, task: &Task, next: Option<&Task>, matrix: usize, depth: &Range<usize>) -> Prefetcher {
        let plan = self.plan;
        let (owner, matrix, start) = match next {
            _ if plan.right.prefetch_strides.is_none() => return Prefetcher::default(),
            _ if matrix + 1 < task.batch.len() => (task, matrix + 1, depth.start),
            _ if depth.end < task.depth.end => (task, 0, depth.end),
            Some(next) => (next, 0, next.depth.start),
            None => return Prefetcher::default(),
        };
        let matrix = self.operands[RIGHT].offset(plan.shape.batch.offset(RIGHT, owner.batch.start + matrix));
        let tiles = task.rows.len().div_ceil(STRIP_ROWS) * (task.columns.len() / plan.kernels.tile_columns);
        plan.prefetcher(plan.right, matrix.pointer(), owner.columns.clone(), self.block_at(owner, start), tiles)
    }

    /// # Safety
    ///
    /// `scratch` has the layout, which fits the task.
    #[inline]
    unsafe fn packed_blocks(&self, task: &Task, scratch: *mut u8) -> [Block<'_>; 2] {
        let Self { plan, layout, .. } = self;
        let bytes = plan.kernels.sum_bytes;
        // SAFETY: Each table has its own place in the layout.
        unsafe {
            let [mut left, mut right] = layout.packed.map(|place| Block {
                start: scratch.add(place),
                lines: &[],
                depth: &[],
                contiguity: Contiguity::None,
            });
            let [rows, columns, depth] =
                [layout.rows[1], layout.columns[1], layout.depth[2]].map(|place| scratch.add(place).cast::<usize>());
            match plan.left.access {
                Access::InPlace => {}
                Access::Lines => {
                    left.lines = list_steps(0, plan.packed_stride(1), STRIP_ROWS, rows);
                    left.depth = list_steps(0, bytes, plan.block_depth, depth);
                }
                Access::Panels => {
                    for panel in 0..PACKED_ROWS / MAX_TRANSPOSE {
                        list_steps(
                            panel * plan.packed_stride(MAX_TRANSPOSE),
                            bytes,
                            MAX_TRANSPOSE,
                            rows.add(panel * MAX_TRANSPOSE),
                        );
                    }
                    left.lines = std::slice::from_raw_parts(rows, PACKED_ROWS);
                    left.depth = list_steps(0, MAX_TRANSPOSE * bytes, plan.block_depth, depth);
                }
            }
            if plan.right.access == Access::Lines {
                right.lines = list_steps(0, plan.packed_stride(1), task.columns.len(), columns);
            }
            [left, right]
        }
    }
}

impl<'a> Walk<'a> {
    /// Some rows of the left operand, packed if the plan says so.
    #[inline(always)]
    unsafe fn group(&self, left: &Block<'a>, rows: Range<usize>) -> Block<'a> {
        let (plan, packed) = (self.plan, &self.packed[LEFT]);
        let (group, to) = (Block { lines: &left.lines[rows.clone()], ..*left }, packed.start.cast_mut());
        // SAFETY: The layout has room for `PACKED_ROWS`, and no group is larger.
        unsafe {
            match plan.left.access {
                Access::InPlace => return group,
                Access::Panels => {
                    (plan.kernels.pack_panels)(&group, to, MAX_TRANSPOSE, plan.packed_stride(MAX_TRANSPOSE))
                }
                Access::Lines => (plan.kernels.pack_lines)(&group, to, plan.packed_stride(1)),
            }
        }
        Block {
            lines: &packed.lines[..rows.len()],
            depth: &packed.depth[..left.depth.len().div_ceil(plan.kernels.steps)],
            ..*packed
        }
    }

    #[inline(always)]
    unsafe fn tiles(&self, left: &Block<'a>, right: &Block, product: *mut u8, depth: &Range<usize>, ahead: Prefetcher) {
        let Self { plan, task, .. } = self;
        let (kernels, rows) = (plan.kernels, left.lines.len());
        let in_place = plan.right.access == Access::InPlace;
        let own_kernel = match kernels.widening_strips {
            Some(widening) if in_place => Some(widening[usize::from(rows > 1)]),
            _ => plan.has_channels().then_some(kernels.channel_strip),
        };
        let group_rows = if plan.left.access == Access::Panels { PACKED_ROWS } else { STRIP_ROWS };
        // SAFETY: The layout has room for the packed panels, and strips describe only elements of the blocks.
        unsafe {
            let (right, right_stride, panel_stride) = if in_place {
                let start = right.start.add(right.lines[0] + right.depth[0]);
                (start, plan.shape.depth.step(RIGHT), kernels.tile_columns * kernels.operand_bytes)
            } else {
                let (panels, stride) = (self.packed[RIGHT].start, plan.packed_stride(kernels.tile_columns));
                (kernels.pack_panels)(right, panels.cast_mut(), kernels.tile_columns, stride);
                (panels, kernels.tile_columns * kernels.sum_bytes, stride)
            };
            let mut strip = Strip {
                left: [left.start; STRIP_ROWS],
                depth: &[],
                right,
                right_stride,
                panel_stride,
                is_padded: !in_place && kernels.steps == 1,
                product: [product; STRIP_ROWS],
                columns: task.columns.len(),
                store: self.store,
                streams: plan.streams && in_place,
                ahead: [Prefetcher::default(), ahead],
            };
            let is_narrow =
                strip.columns <= kernels.lanes && plan.left.access == Access::InPlace && own_kernel.is_none();
            let mut end = kernels.narrow.filter(|_| is_narrow).map_or(0, |multiply| {
                let (product, product_rows) = (product.add(self.product_columns[0]), self.product_rows);
                let (columns, store) = (strip.columns, self.store);
                multiply(&NarrowBlock { left, right, right_stride, product, product_rows, columns, store })
            });
            while end < rows {
                let first = end;
                end = rows.min(first + group_rows);
                let group = self.group(left, first..end);
                if plan.left.prefetch_strides.is_some() && end < rows {
                    let following = task.rows.start + end..task.rows.end.min(task.rows.start + end + group_rows);
                    let tiles = group_rows / STRIP_ROWS * (strip.columns / kernels.tile_columns);
                    strip.ahead[LEFT] = plan.prefetcher(plan.left, left.start, following, depth.clone(), tiles);
                }
                strip.depth = group.depth;
                for (lines, places) in
                    group.lines.chunks(STRIP_ROWS).zip(self.product_rows[first..end].chunks(STRIP_ROWS))
                {
                    let last = lines.len() - 1;
                    strip.left = std::array::from_fn(|row| group.start.add(lines[row.min(last)]));
                    strip.product =
                        std::array::from_fn(|row| product.add(places[row.min(last)] + self.product_columns[0]));
                    own_kernel.unwrap_or(kernels.strips[last])(&mut strip);
                }
            }
        }
    }

    unsafe fn amx_tiles(&self, unit: MatrixUnit, left: &Block, right: &Block, product: *mut u8, depth: &Range<usize>) {
        let Self { plan, task, .. } = self;
        let (kernels, rows) = (plan.kernels, left.lines.len());
        let in_place = plan.left.access == Access::InPlace;
        let mut band = Band {
            left: self.packed[LEFT].start,
            left_stride: if in_place { plan.shape.rows.step(LEFT) } else { plan.packed_stride(1) },
            right: self.packed[RIGHT].start,
            panel_stride: plan.packed_stride(kernels.tile_columns),
            steps: depth.len().div_ceil(AMX_SIDE * kernels.steps),
            product: product.wrapping_add(self.product_columns[0]),
            product_rows: &[],
            columns: task.columns.len(),
            store: self.store,
            ahead: Prefetcher::default(),
        };
        let steps = band.steps * band.columns.div_ceil(kernels.tile_columns);
        // SAFETY: A block's depth is whole AMX tiles, so the layout has room for the padding too. An operand is read in
        // place only if it needs no padding, and tasks cut it between AMX tiles.
        unsafe {
            (kernels.pack_panels)(right, band.right.cast_mut(), kernels.tile_columns, band.panel_stride);
            for first in (0..rows).step_by(BAND_ROWS) {
                let end = rows.min(first + BAND_ROWS);
                if in_place {
                    band.left = left.start.add(left.lines[first] + left.depth[0]);
                } else {
                    let group = Block { lines: &left.lines[first..end], ..*left };
                    (kernels.pack_lines)(&group, band.left.cast_mut(), band.left_stride);
                }
                let following = task.rows.start + end..task.rows.end.min(task.rows.start + end + BAND_ROWS);
                band.ahead = plan.prefetcher(plan.left, left.start, following, depth.clone(), steps);
                band.product_rows = &self.product_rows[first..end];
                (unit.multiply)(&mut band);
            }
        }
    }

    unsafe fn dots(&self, left: &Block<'a>, right: &Block<'a>, product: *mut u8, depth: usize) {
        let (plan, rows) = (self.plan, left.lines.len());
        let group_rows = if plan.left.access == Access::InPlace { rows } else { DOT_ROWS };
        // SAFETY: The layout has room for the packed lines, and the kernel is given only elements of the blocks.
        unsafe {
            let (right, right_columns) = if plan.right.access == Access::InPlace {
                (right.start.add(right.depth[0]), right.lines)
            } else {
                (plan.kernels.pack_lines)(right, self.packed[RIGHT].start.cast_mut(), plan.packed_stride(1));
                (self.packed[RIGHT].start, self.packed[RIGHT].lines)
            };
            for first in (0..rows).step_by(group_rows) {
                let members = first..rows.min(first + group_rows);
                let group = self.group(left, members.clone());
                (plan.kernels.dots)(&Dots {
                    left: group.start.add(group.depth[0]),
                    left_rows: group.lines,
                    right,
                    right_columns,
                    depth,
                    product,
                    product_rows: &self.product_rows[members],
                    product_columns: self.product_columns,
                    store: self.store,
                });
            }
        }
    }
}
