//! One task of a contraction: stepping through its blocks, and bringing each one's operands within reach.
//!
//! A task keeps one block of the right operand in its core's second-level cache, and passes the rows of the left
//! operand over it, a group at a time.

use std::ops::Range;

use tenon_runtime::device::Address;

use super::hooks::Hooks;
use super::layout::{PACKED_ROWS, ScratchLayout};
use super::pack::{Block, Contiguity};
use super::plan::{Access, Method};
use super::prefetch::Prefetcher;
use super::tiles::STRIP_ROWS;
use super::walk::{Finish, Right, Walk};
use super::{Plan, Store};
use crate::library::axis::{Axis, LEFT, PRODUCT, RIGHT, list_steps};
use crate::library::simd::MAX_TRANSPOSE;

/// How many of an epilogue's arrays are fetched ahead: usually its result and a residual.
const EPILOGUE_STREAMS: usize = 2;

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

/// What the tasks of one run share.
pub struct Job<'a> {
    pub plan: &'a Plan,
    pub operands: [Address; 2],
    /// The whole right operand, packed.
    pub prepacked: Option<Address>,
    pub target: &'a Target<'a>,
    pub hooks: Hooks<'a>,
    pub layout: ScratchLayout,
}

/// A block of one of a task's matrices.
#[derive(Clone)]
struct Position<'a> {
    task: &'a Task,
    matrix: usize,
    depth: Range<usize>,
}

impl Job<'_> {
    /// # Safety
    ///
    /// As for [`Plan::run`], with the target as the product. `scratch` has the layout, which fits the task.
    pub unsafe fn run(&self, task: &Task, next: Option<&Task>, scratch: *mut u8) {
        let Self { plan, target, layout, hooks, .. } = self;
        let shape = &plan.shape;
        let (tiles, packs_left) = (plan.method != Method::Dots, plan.left.access != Access::InPlace);
        let packs_right = plan.right.access != Access::InPlace && self.prepacked.is_none();
        // Where a kernel steps through memory by itself, it needs only the first offset.
        let listed = |range: &Range<usize>, all: bool| range.start..if all { range.end } else { range.start + 1 };
        let part = if task.depth.start == 0 { 0 } else { task.depth.start / plan.part_depth };
        // SAFETY: Every table has its own place in the layout, and leads only to elements of the contraction.
        unsafe {
            let table = |place: usize| scratch.add(place).cast::<usize>();
            let (left_start, skipped) = self.left_start(task, scratch);
            let starts = [
                left_start.offset(task.columns.start * shape.columns.step(LEFT)),
                self.operands[RIGHT],
                target.start.offset(part * target.part_stride),
            ];
            let batch = [(LEFT, &shape.batch), (RIGHT, &shape.batch), (PRODUCT, target.axes[0])]
                .map(|(array, axis)| axis.list(array, task.batch.clone(), table(layout.batch[array])));
            let rows = table(layout.rows[0]);
            self.list(LEFT, &shape.rows, task.rows.clone(), rows);
            let rows = std::slice::from_raw_parts_mut(rows, task.rows.len());
            if skipped > 0 {
                rows.iter_mut().for_each(|offset| *offset -= skipped);
            }
            let columns = listed(&task.columns, !tiles || packs_right);
            let lines = [&*rows, self.list(RIGHT, &shape.columns, columns, table(layout.columns[0]))];
            let product_rows = target.axes[1].list(PRODUCT, task.rows.clone(), table(layout.rows[2]));
            let product_columns = target.axes[2].list(PRODUCT, listed(&task.columns, !tiles), table(layout.columns[2]));
            let packed = self.packed_blocks(task, scratch);
            let mut walk = Walk { plan, task, product_rows, product_columns, packed, store: target.store };
            if let Some(epilogue) = hooks.kernels[PRODUCT] {
                let period = plan.tile_rows(task.rows.len());
                for first in (0..task.rows.len()).step_by(period) {
                    list_steps(
                        0,
                        epilogue.pitch(),
                        period.min(task.rows.len() - first),
                        table(layout.tile_rows).add(first),
                    );
                }
                walk.product_rows = std::slice::from_raw_parts(table(layout.tile_rows), task.rows.len());
                walk.product_columns = &[0];
            }

            let is_large = plan.left.prefetch_strides.is_some() || plan.right.prefetch_strides.is_some();
            let ahead = match hooks.kernels {
                [_, _, Some(_)] => &mut [Prefetcher::default(); 2 + EPILOGUE_STREAMS][..],
                [None, None, None] if !is_large => &mut [],
                _ => &mut [Prefetcher::default(); 2],
            };
            let (mut position, mut depths) = (Some(self.first_block(task)), [&[][..]; 2]);
            while let Some(block) = position {
                let (matrix, is_first) = (block.matrix - task.batch.start, block.depth.start == task.depth.start);
                if matrix == 0 || block.depth != task.depth {
                    let [left, right] = [listed(&block.depth, tiles || packs_left), listed(&block.depth, packs_right)];
                    depths[LEFT] = self.list(LEFT, &shape.depth, left, table(layout.depth[LEFT]));
                    depths[RIGHT] = self.list(RIGHT, &shape.depth, right, table(layout.depth[RIGHT]));
                }
                let start = |array: usize| starts[array].offset(batch[array][matrix]);
                let left = self.block(LEFT, &block, start(LEFT), [lines[LEFT], depths[LEFT]], scratch);
                let right = self.block(RIGHT, &block, start(RIGHT), [lines[RIGHT], depths[RIGHT]], scratch);
                let finish =
                    hooks.kernels[PRODUCT].filter(|_| block.depth.end == task.depth.end).map(|epilogue| Finish {
                        epilogue,
                        offset: start(PRODUCT).0 + product_columns[0],
                        rows: product_rows,
                        frame: scratch.add(layout.frame),
                    });
                let product =
                    hooks.kernels[PRODUCT].map_or(start(PRODUCT).pointer(), |_| scratch.add(layout.tiles[PRODUCT]));
                position = self.following(&block);
                if !ahead.is_empty() {
                    // A thread most likely goes on with the next task.
                    let coming = position.clone().or_else(|| next.map(|next| self.first_block(next)));
                    ahead.fill(Prefetcher::default());
                    coming
                        .iter()
                        .for_each(|it| [ahead[LEFT], ahead[RIGHT]] = [LEFT, RIGHT].map(|array| self.fetch(array, it)));
                }
                walk.store = if is_first { target.store } else { target.store.continued() };
                walk.multiply(
                    &left,
                    &self.pack_right(right, &block, &walk.packed[RIGHT]),
                    product,
                    &block.depth,
                    ahead,
                    finish,
                );
            }
        }
    }

    fn first_block<'a>(&self, task: &'a Task) -> Position<'a> {
        self.block_at(task, task.batch.start, task.depth.start)
    }

    fn block_at<'a>(&self, task: &'a Task, matrix: usize, start: usize) -> Position<'a> {
        Position { task, matrix, depth: start..task.depth.end.min(start + self.plan.block_depth) }
    }

    fn following<'a>(&self, &Position { task, matrix, ref depth }: &Position<'a>) -> Option<Position<'a>> {
        if depth.end < task.depth.end {
            return Some(self.block_at(task, matrix, depth.end));
        }
        (matrix + 1 < task.batch.end).then(|| self.block_at(task, matrix + 1, task.depth.start))
    }

    /// The distance between neighbours on an axis, in the operand or in its tile.
    fn step(&self, array: usize, axis: &Axis) -> usize {
        let tile = self.hooks.kernels[array].filter(|_| axis.step(array) != self.plan.kernels.operand_bytes);
        tile.map_or(axis.step(array), |tile| tile.pitch())
    }

    /// As [`Axis::list`], but from the start of the tile if the operand has one.
    #[inline]
    unsafe fn list<'a>(&self, array: usize, axis: &Axis, positions: Range<usize>, table: *mut usize) -> &'a [usize] {
        // SAFETY: The contracts are the same.
        unsafe {
            match self.hooks.kernels[array] {
                Some(_) => list_steps(0, self.step(array, axis), positions.len(), table),
                None => axis.list(array, positions, table),
            }
        }
    }

    /// The address from which the offsets of the task's rows count, and what to take off each. If the left operand has a
    /// window, this fills the task's part of it.
    unsafe fn left_start(&self, task: &Task, scratch: *mut u8) -> (Address, usize) {
        let Some(window) = self.hooks.window else { return (self.operands[LEFT], 0) };
        let needed = self.plan.left_range(self.operands[LEFT].0, &task.rows);
        let range = window.round(needed.clone());
        // SAFETY: The layout has room for the longest range of any task.
        unsafe {
            let to = scratch.add(self.layout.tiles[LEFT]);
            window.fill(range.clone(), to, scratch.add(self.layout.frame));
            (Address::from_pointer(to).offset(needed.start - range.start), needed.start - self.operands[LEFT].0)
        }
    }

    /// A block of an operand as rows of contiguous elements: its offset, and how many rows and columns it has.
    fn extent(&self, array: usize, &Position { task, matrix, ref depth }: &Position) -> (usize, [usize; 2]) {
        let shape = &self.plan.shape;
        let (axis, lines) = if array == LEFT { (&shape.rows, &task.rows) } else { (&shape.columns, &task.columns) };
        let offset =
            shape.batch.offset(array, matrix) + lines.start * axis.step(array) + depth.start * shape.depth.step(array);
        (offset, if self.plan.is_along_depth(array) { [lines.len(), depth.len()] } else { [depth.len(), lines.len()] })
    }

    /// A block of an operand. If that has a prologue, this runs it, and the block is in its tile.
    #[inline(always)]
    unsafe fn block<'a>(
        &self,
        array: usize,
        position: &Position,
        start: Address,
        [lines, depth]: [&'a [usize]; 2],
        scratch: *mut u8,
    ) -> Block<'a> {
        let (mut start, operand) = (start.pointer(), if array == LEFT { &self.plan.left } else { &self.plan.right });
        if let Some(prologue) = &self.hooks.kernels[array] {
            let (offset, size) = self.extent(array, position);
            // SAFETY: The layout has room for the block, which the plan has aligned.
            unsafe {
                start = scratch.add(self.layout.tiles[array]);
                prologue.run(start, offset, size, scratch.add(self.layout.frame));
            }
        }
        Block { start, lines, depth, contiguity: operand.contiguity }
    }

    /// Packs a block of the right operand into `to`, unless it is packed already or is read in place.
    #[inline]
    unsafe fn pack_right<'a>(&self, block: Block<'a>, position: &Position, to: &Block<'a>) -> Right<'a> {
        let (plan, kernels) = (self.plan, self.plan.kernels);
        if plan.right.access == Access::InPlace {
            let first = if plan.method == Method::Dots { 0 } else { block.lines[0] };
            let (start, step) = (block.start.wrapping_add(first + block.depth[0]), self.step(RIGHT, &plan.shape.depth));
            return Right {
                start,
                lines: block.lines,
                step,
                panel_stride: kernels.tile_columns * kernels.operand_bytes,
            };
        }
        let start = match self.prepacked {
            Some(whole) => whole.offset(self.prepacked_offset(position)).pointer(),
            None => {
                // SAFETY: The layout has room for the packed block.
                unsafe { plan.pack_right(&block, to.start.cast_mut()) };
                to.start
            }
        };
        let (step, panel_stride) = (kernels.tile_columns * kernels.sum_bytes, plan.packed_stride(kernels.tile_columns));
        Right { start, lines: to.lines, step, panel_stride }
    }

    fn prepacked_offset(&self, block: &Position) -> usize {
        self.plan.packed_offset(block.matrix, block.depth.start, block.task.columns.start)
    }

    /// Fetches what a block of an operand will need from memory, while the block before it is multiplied. A stored
    /// left operand is fetched a group of rows at a time instead.
    #[inline]
    fn fetch(&self, array: usize, block: &Position) -> Prefetcher {
        let (plan, task) = (self.plan, block.task);
        let steps = || task.rows.len().div_ceil(STRIP_ROWS) * task.columns.len().div_ceil(plan.kernels.tile_columns);
        match (self.hooks.kernels[array], self.prepacked) {
            (Some(prologue), _) => {
                let (offset, size) = self.extent(array, block);
                let fetch =
                    |(start, [runs, bytes, stride]): (_, [_; 3])| Prefetcher::new(start, runs, bytes, stride, steps());
                prologue.streams(offset, size).next().map(fetch).unwrap_or_default()
            }
            _ if array == LEFT || plan.right.prefetch_strides.is_none() => Prefetcher::default(),
            (None, Some(whole)) => {
                let start = whole.offset(self.prepacked_offset(block)).pointer();
                Prefetcher::new(start, 1, plan.packed_block_bytes(task.columns.len()), 0, steps())
            }
            (None, None) => {
                let matrix = self.operands[RIGHT].offset(plan.shape.batch.offset(RIGHT, block.matrix));
                plan.prefetcher(plan.right, matrix.pointer(), task.columns.clone(), block.depth.clone(), steps())
            }
        }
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
