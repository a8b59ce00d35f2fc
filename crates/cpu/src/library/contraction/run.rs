//! Running a plan: cutting it into tasks. Tasks pack for themselves, so threads never wait for each other.

use tenon_runtime::device::{Address, DeviceError};

use super::amx_tiles::BAND_ROWS;
use super::epilogue::Parts;
use super::plan::{Access, Method};
use super::task::{Job, PACKED_ROWS, ScratchLayout, Target, Task};
use super::tiles::STRIP_ROWS;
use super::{Plan, Store};
use crate::allocator::with_scratch;
use crate::library::axis::{Axis, PRODUCT};
use crate::library::simd::MAX_TRANSPOSE;
use crate::library::tasks::{Partition, run_with_scratch, task_count};
use crate::pool::Pool;

/// Limits that keep a task's tables small.
const TASK_ROWS: usize = 2048;
const TASK_MATRICES: usize = 512;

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
    pub unsafe fn run(
        &self,
        [left, right, product]: [Address; 3],
        store: Store,
        pool: &Pool,
    ) -> Result<(), DeviceError> {
        let operands = if self.swapped { [right, left] } else { [left, right] };
        let shape = &self.shape;
        if !self.uses_scratch {
            let target =
                Target { start: product, axes: [&shape.batch, &shape.rows, &shape.columns], part_stride: 0, store };
            // SAFETY: The caller vouches for all three arrays.
            return unsafe { self.compute(operands, &target, pool) };
        }

        let ([batch, rows, columns, depth], bytes) = (self.sizes, self.kernels.sum_bytes);
        let (count, row_stride) = (depth.div_ceil(self.part_depth), columns * bytes);
        let part_stride = self.part_stride();
        let dense = [(batch, rows * row_stride), (rows, row_stride), (columns, bytes)];
        let dense = dense.map(|(size, stride)| Axis::single(size, [0, 0, stride]));
        let all_rows: Axis = shape.batch.dimensions().chain(shape.rows.dimensions()).collect();
        with_scratch(self.scratch_bytes(), |parts| {
            let parts = Address::from_pointer(parts);
            let target = Target { start: parts, axes: dense.each_ref(), part_stride, store: Store::Replace };
            // SAFETY: The scratch memory holds every part.
            unsafe { self.compute(operands, &target, pool)? };

            let tasks = task_count((batch * rows * columns * (count + 4)) as f64 / 4.0, pool);
            let row_cut = Partition::new(batch * rows, tasks, 16, 16 * 64);
            let column_cut = Partition::new(columns, tasks.div_ceil(row_cut.count), 16, 256);
            let is_contiguous = shape.columns.is_contiguous(PRODUCT, bytes);
            let table_bytes = (row_cut.longest + column_cut.longest) * size_of::<usize>();
            run_with_scratch(pool, tasks > 1, row_cut.count * column_cut.count, table_bytes, &|task, tables| {
                let (rows, columns) =
                    (row_cut.range(task / column_cut.count), column_cut.range(task % column_cut.count));
                // SAFETY: The scratch memory holds both tables, and tasks finish distinct elements.
                unsafe {
                    (self.kernels.epilogue)(&Parts {
                        first: parts.offset(rows.start * row_stride + columns.start * bytes).pointer(),
                        count,
                        part_stride,
                        row_stride,
                        product: product.pointer(),
                        product_rows: all_rows.list(PRODUCT, rows, tables.cast()),
                        columns: columns.len(),
                        product_columns: shape.columns.list(
                            PRODUCT,
                            if is_contiguous { columns.start..columns.start + 1 } else { columns },
                            tables.cast::<usize>().add(row_cut.longest),
                        ),
                        store,
                    });
                }
            })
        })?
    }

    /// Cuts the batch, the rows and the columns for `wanted` tasks of each part, or more if the blocks are smaller.
    fn cut(&self, wanted: usize, threads: usize) -> [Partition; 3] {
        let [batch, rows, columns, _] = self.sizes;
        let (row_unit, column_unit) = match self.method {
            Method::RegisterTiles if self.left.access == Access::InPlace => (STRIP_ROWS, self.kernels.tile_columns),
            Method::RegisterTiles => (PACKED_ROWS / 2, self.kernels.tile_columns),
            Method::AmxTiles => (BAND_ROWS, self.kernels.tile_columns),
            Method::Dots => (MAX_TRANSPOSE, 3),
        };
        let batch = Partition::new(batch, wanted, 1, TASK_MATRICES);
        let cut = |row_count, column_count| {
            (
                Partition::new(rows, row_count, row_unit, TASK_ROWS),
                Partition::new(columns, column_count, column_unit, self.block_columns),
            )
        };
        let (mut rows, mut columns) = cut(1, 1);
        // Splitting the rows repacks the right operand, and splitting the columns rereads the left one. So once the
        // threads are evenly loaded, splitting continues only while blocks stay large.
        let repacks = self.right.access != Access::InPlace;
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
    unsafe fn compute(&self, operands: [Address; 2], target: &Target, pool: &Pool) -> Result<(), DeviceError> {
        let (depth, tasks) = (self.sizes[3], task_count(self.cycles, pool));
        let parts = if self.part_depth == depth { 1 } else { depth.div_ceil(self.part_depth) };
        let threads = pool.threads().min(tasks);
        let [batch, rows, columns] = if parts == 1 {
            self.cut(tasks, threads)
        } else {
            self.cut(tasks.div_ceil(parts), threads.div_ceil(parts))
        };
        let layout = ScratchLayout::new(self, batch.longest, rows.longest, columns.longest);
        let (count, parts) =
            (batch.count * parts * rows.count * columns.count, Partition::every(depth, self.part_depth));
        let task = |mut number: usize| {
            let [columns, rows, depth, batch] = [columns, rows, parts, batch].map(|cut| cut.take(&mut number));
            Task { batch, rows, columns, depth }
        };
        let job = Job { plan: self, operands, target, layout };
        run_with_scratch(pool, tasks > 1, count, layout.bytes, &|number, scratch| {
            // A thread most likely goes on with the next task.
            let next = (number + 1 < count).then(|| task(number + 1));
            // SAFETY: The caller vouches for the arrays, tasks write distinct elements, and the layout fits every task.
            unsafe {
                let mut run = || job.run(&task(number), next.as_ref(), scratch);
                if let Some(unit) = self.kernels.unit { (unit.enable)(&mut run) } else { run() }
            }
        })
    }
}
