//! Running a plan: cutting it into tasks. Tasks pack for themselves, so threads never wait for each other.

use std::ops::Range;

use num_integer::lcm;
use tenon_runtime::device::{Address, DeviceError};

use super::amx_tiles::BAND_ROWS;
use super::hooks::Hooks;
use super::layout::{PACKED_ROWS, ScratchLayout, TaskSize};
use super::parts::Parts;
use super::plan::{Access, Method, PROLOGUE_ROWS};
use super::task::{Job, Target, Task};
use super::tiles::STRIP_ROWS;
use super::walk::Finish;
use super::{Plan, Store};
use crate::allocator::with_scratch;
use crate::codegen::{TILE_ALIGNMENT, Tile};
use crate::library::axis::{Axis, LEFT, PRODUCT, RIGHT, list_steps};
use crate::library::simd::MAX_TRANSPOSE;
use crate::library::tasks::{Partition, run_with_scratch, task_count};
use crate::pool::Pool;

/// Limits that keep a task's tables small.
const TASK_ROWS: usize = 2048;
const TASK_MATRICES: usize = 512;
/// The rows of a task that keeps unfinished sums in a tile. Fewer would stay in a nearer cache, but each task packs the
/// right operand again.
const TILE_ROWS: usize = 512;
/// About the most of the left operand that a task's window adds to the rows that it shares with its neighbours.
const WINDOW_BYTES: usize = 256 << 10;
/// The second pass moves this many rows at once, which fill a cache line if it transposes them.
const MOVED_ROWS: usize = 16;

impl Plan {
    /// The memory for partial sums that cannot go straight into the product.
    pub fn scratch_bytes(&self) -> usize {
        if self.uses_scratch { self.sizes[3].div_ceil(self.part_depth) * self.part_stride() } else { 0 }
    }

    fn part_stride(&self) -> usize {
        (self.sizes[..3].iter().product::<usize>() * self.kernels.sum_bytes).next_multiple_of(64)
    }

    /// # Safety
    ///
    /// Every element that the contraction describes is valid, and those of the product are distinct from each other and
    /// from the operands'. Nothing else writes any of them, or reads the product, meanwhile.
    pub unsafe fn run(&self, arrays: [Address; 3], store: Store, pool: &Pool) -> Result<(), DeviceError> {
        // SAFETY: The contracts are the same.
        unsafe { self.run_with(arrays, store, &Hooks::default(), None, pool) }
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run). The hooks are those that the plan was made for, and `prepacked` is its packed form.
    pub(super) unsafe fn run_with(
        &self,
        [left, right, product]: [Address; 3],
        store: Store,
        hooks: &Hooks,
        prepacked: Option<Address>,
        pool: &Pool,
    ) -> Result<(), DeviceError> {
        let (shape, mut operands, mut hooks) = (&self.shape, [left, right], *hooks);
        if self.swapped {
            operands.swap(LEFT, RIGHT);
            hooks.kernels.swap(LEFT, RIGHT);
        }
        if !self.uses_scratch {
            let target =
                Target { start: product, axes: [&shape.batch, &shape.rows, &shape.columns], part_stride: 0, store };
            // SAFETY: The caller vouches for all three arrays.
            return unsafe { self.compute(operands, prepacked, &target, hooks, pool) };
        }

        let ([batch, rows, columns, _], bytes) = (self.sizes, self.kernels.sum_bytes);
        let dense = [(batch, rows * columns * bytes), (rows, columns * bytes), (columns, bytes)];
        let dense = dense.map(|(size, stride)| Axis::single(size, [0, 0, stride]));
        let epilogue = hooks.kernels[PRODUCT].take();
        with_scratch(self.scratch_bytes(), |parts| {
            let (parts, part_stride) = (Address::from_pointer(parts), self.part_stride());
            let target = Target { start: parts, axes: dense.each_ref(), part_stride, store: Store::Replace };
            // SAFETY: The scratch memory holds every part.
            unsafe {
                self.compute(operands, prepacked, &target, hooks, pool)?;
                match epilogue {
                    Some(epilogue) => self.finish_parts(parts, product.0, epilogue, pool),
                    None => self.store_parts(parts, product, store, pool),
                }
            }
        })?
    }

    /// The parts of some rows, counted through all matrices, and columns. The caller says where they go.
    fn parts_at(&self, parts: Address, row: usize, columns: &Range<usize>) -> Parts<'static> {
        let bytes = self.kernels.sum_bytes;
        Parts {
            first: parts.offset((row * self.sizes[2] + columns.start) * bytes).pointer(),
            count: self.sizes[3].div_ceil(self.part_depth),
            part_stride: self.part_stride(),
            row_stride: self.sizes[2] * bytes,
            product: std::ptr::null_mut(),
            product_rows: &[],
            product_columns: &[],
            columns: columns.len(),
            store: Store::Replace,
        }
    }

    fn second_pass_tasks(&self, pool: &Pool) -> usize {
        let [batch, rows, columns, depth] = self.sizes;
        task_count((batch * rows * columns * (depth.div_ceil(self.part_depth) + 4)) as f64 / 4.0, pool)
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run), and the parts are complete.
    unsafe fn store_parts(
        &self,
        parts: Address,
        product: Address,
        store: Store,
        pool: &Pool,
    ) -> Result<(), DeviceError> {
        let (shape, [batch, rows, columns, _], tasks) = (&self.shape, self.sizes, self.second_pass_tasks(pool));
        let all_rows: Axis = shape.batch.dimensions().chain(shape.rows.dimensions()).collect();
        let row_cut = Partition::new(batch * rows, tasks, MOVED_ROWS, MOVED_ROWS * 64);
        let column_cut = Partition::new(columns, tasks.div_ceil(row_cut.count), 16, 256);
        let is_contiguous = shape.columns.is_contiguous(PRODUCT, self.kernels.sum_bytes);
        let table_bytes = (row_cut.longest + column_cut.longest) * size_of::<usize>();
        run_with_scratch(pool, tasks > 1, row_cut.count * column_cut.count, table_bytes, &|mut task, tables| {
            let ([columns, rows], tables) =
                ([column_cut, row_cut].map(|it| it.take(&mut task)), tables.cast::<usize>());
            let listed = if is_contiguous { columns.start..columns.start + 1 } else { columns.clone() };
            // SAFETY: The scratch memory holds both tables, and tasks finish distinct elements.
            unsafe {
                (self.kernels.add_parts)(&Parts {
                    product: product.pointer(),
                    product_rows: all_rows.list(PRODUCT, rows.clone(), tables),
                    product_columns: shape.columns.list(PRODUCT, listed, tables.add(row_cut.longest)),
                    store,
                    ..self.parts_at(parts, rows.start, &columns)
                });
            }
        })
    }

    /// Like [`store_parts`](Self::store_parts), but each block goes through a tile to the epilogue.
    unsafe fn finish_parts(
        &self,
        parts: Address,
        offset: usize,
        epilogue: Tile,
        pool: &Pool,
    ) -> Result<(), DeviceError> {
        let (shape, bytes, pitch) = (&self.shape, self.kernels.sum_bytes, epilogue.pitch());
        // The rows and columns here are the product's own.
        let [rows, columns] = if self.swapped { [&shape.columns, &shape.rows] } else { [&shape.rows, &shape.columns] };
        let (tasks, row_cut) = (self.second_pass_tasks(pool), Partition::every(rows.size(), MOVED_ROWS));
        let widest = if columns.size() * bytes <= pitch {
            columns.size()
        } else {
            pitch / bytes / TILE_ALIGNMENT * TILE_ALIGNMENT
        };
        let column_cut =
            Partition::new(columns.size(), tasks.div_ceil(self.sizes[0] * row_cut.count), TILE_ALIGNMENT, widest);
        let (frame_bytes, tile_bytes) = (epilogue.frame_bytes().next_multiple_of(64), MOVED_ROWS * pitch);
        let all_bytes = frame_bytes + tile_bytes + (2 * MOVED_ROWS + column_cut.longest) * size_of::<usize>();
        let count = self.sizes[0] * row_cut.count * column_cut.count;
        run_with_scratch(pool, tasks > 1, count, all_bytes, &|mut task, frame| {
            let [own_columns, own_rows] = [column_cut, row_cut].map(|it| it.take(&mut task));
            // SAFETY: The scratch memory holds the frame, the tile and the tables, and tasks finish distinct elements.
            unsafe {
                let (tile, tables) = (frame.add(frame_bytes), frame.add(frame_bytes + tile_bytes).cast::<usize>());
                let down = list_steps(0, pitch, own_rows.len(), tables);
                let across = list_steps(0, bytes, own_columns.len(), tables.add(2 * MOVED_ROWS));
                let (first_row, part_columns, product_rows, product_columns) = match self.swapped {
                    true => (own_columns.start, &own_rows, across, down),
                    false => (own_rows.start, &own_columns, down, &across[..1]),
                };
                let parts = self.parts_at(parts, task * self.sizes[1] + first_row, part_columns);
                (self.kernels.add_parts)(&Parts { product: tile, product_rows, product_columns, ..parts });
                let offset = offset + shape.batch.offset(PRODUCT, task) + own_columns.start * bytes;
                let rows = rows.list(PRODUCT, own_rows.clone(), tables.add(MOVED_ROWS));
                Finish { epilogue, offset, rows, frame }.run(tile, 0..rows.len(), own_columns.len());
            }
        })
    }

    /// The bytes of the left operand that some rows read, if that starts at `offset` and has a window.
    pub(super) fn left_range(&self, offset: usize, rows: &Range<usize>) -> Range<usize> {
        let last = |axis: &Axis| axis.offset(LEFT, axis.size() - 1);
        let (shape, row) = (&self.shape, |row: usize| offset + self.shape.rows.offset(LEFT, row));
        let reach = last(&shape.batch) + last(&shape.columns) + last(&shape.depth) + self.kernels.operand_bytes;
        row(rows.start)..row(rows.end - 1) + reach
    }

    /// The most rows of a task.
    fn most_rows(&self, repacks: bool) -> usize {
        let [_, rows, _, depth] = self.sizes;
        let keeps_sums = self.context.has_kernel[PRODUCT] && !self.uses_scratch && self.block_depth < depth;
        let most = if keeps_sums { TILE_ROWS } else { TASK_ROWS };
        if self.context.has_window {
            let (all, shared) = (self.left_range(0, &(0..rows)).len(), self.left_range(0, &(0..1)).len());
            let fitting = WINDOW_BYTES.max(2 * shared) / all.div_ceil(rows);
            return fitting.clamp(if repacks { TILE_ROWS / 2 } else { STRIP_ROWS }, most);
        }
        if self.context.has_kernel[LEFT] { PROLOGUE_ROWS } else { most }
    }

    /// Cuts the batch, the rows and the columns for `wanted` tasks of each part, or more if the blocks are smaller.
    fn cut(&self, wanted: usize, threads: usize, repacks: bool) -> [Partition; 3] {
        let [batch, rows, columns, _] = self.sizes;
        let strip = match self.method {
            Method::RegisterTiles if self.left.access == Access::InPlace => STRIP_ROWS,
            Method::RegisterTiles => PACKED_ROWS / 2,
            Method::AmxTiles => BAND_ROWS,
            Method::Dots => MAX_TRANSPOSE,
        };
        let is_aligned = self.context.has_kernel[LEFT] && !self.is_along_depth(LEFT);
        let (row_unit, column_unit) = (if is_aligned { lcm(strip, TILE_ALIGNMENT) } else { strip }, self.column_unit());
        let most_rows = self.most_rows(repacks);
        let batch = Partition::new(batch, wanted, 1, TASK_MATRICES);
        let cut = |row_count, column_count| {
            (
                Partition::new(rows, row_count, row_unit, most_rows),
                Partition::new(columns, column_count, column_unit, self.block_columns),
            )
        };
        let (mut rows, mut columns) = cut(1, 1);
        // Splitting the rows repacks the right operand, and splitting the columns rereads the left one. So once the
        // threads are evenly loaded, splitting continues only while blocks stay large.
        loop {
            let tasks = batch.count * rows.count * columns.count;
            let uneven = 8 * tasks <= 7 * tasks.next_multiple_of(threads);
            let (tall, wide) = (rows.longest > row_unit, columns.longest > column_unit);
            let cheap = if repacks { rows.longest >= 2048 || columns.longest > 512 } else { rows.longest >= 96 };
            if wanted == 1 || !(tall || wide) || !(uneven || (tasks < wanted && cheap)) || tasks >= 4 * wanted {
                return [batch, rows, columns];
            }
            let by_rows =
                tall && (!wide || rows.longest >= if repacks { 4 * columns.longest } else { columns.longest.min(49) });
            (rows, columns) = cut(rows.count + usize::from(by_rows), columns.count + usize::from(!by_rows));
        }
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run), with `target` as the product.
    unsafe fn compute(
        &self,
        operands: [Address; 2],
        prepacked: Option<Address>,
        target: &Target,
        hooks: Hooks,
        pool: &Pool,
    ) -> Result<(), DeviceError> {
        let (depth, tasks) = (self.sizes[3], task_count(self.cycles, pool));
        let parts = if self.part_depth == depth { 1 } else { depth.div_ceil(self.part_depth) };
        let (threads, packs_right) =
            (pool.threads().min(tasks), self.right.access != Access::InPlace && prepacked.is_none());
        // A large packed operand comes from memory again for each cut of the rows, which costs as much as packing it.
        let is_uncached = prepacked.is_some() && self.right.prefetch_strides.is_some();
        let repacks = packs_right || is_uncached || self.context.has_kernel[RIGHT];
        let [batch, rows, columns] = if parts == 1 {
            self.cut(tasks, threads, repacks)
        } else {
            self.cut(tasks.div_ceil(parts), threads.div_ceil(parts), repacks)
        };
        let window_bytes = hooks.window.and_then(|window| {
            (0..rows.count).map(|it| window.round(self.left_range(operands[LEFT].0, &rows.range(it))).len()).max()
        });
        let size = TaskSize {
            batch: batch.longest,
            rows: rows.longest,
            columns: columns.longest,
            window_bytes: window_bytes.unwrap_or(0),
        };
        let layout = ScratchLayout::new(self, size, &hooks, packs_right);
        let (count, parts) =
            (batch.count * parts * rows.count * columns.count, Partition::every(depth, self.part_depth));
        let task = |mut number: usize| {
            let [columns, rows, depth, batch] = [columns, rows, parts, batch].map(|cut| cut.take(&mut number));
            Task { batch, rows, columns, depth }
        };
        let job = Job { plan: self, operands, prepacked, target, hooks, layout };
        run_with_scratch(pool, tasks > 1, count, layout.bytes, &|number, scratch| {
            let next = (number + 1 < count).then(|| task(number + 1));
            // SAFETY: The caller vouches for the arrays, tasks write distinct elements, and the layout fits every task.
            unsafe {
                let mut run = || job.run(&task(number), next.as_ref(), scratch);
                if let Some(unit) = self.kernels.unit { (unit.enable)(&mut run) } else { run() }
            }
        })
    }
}
