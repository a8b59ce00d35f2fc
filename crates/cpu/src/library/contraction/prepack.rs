//! Packs a whole right operand, for runs that will meet it again.
//!
//! The packed form has the same blocks that tasks would pack for themselves: for each matrix and each block of the depth,
//! the panels of all the columns in order.

use smallvec::SmallVec;
use tenon_runtime::device::{Address, DeviceError};

use super::hooks::Hooks;
use super::pack::Block;
use super::plan::Access;
use super::{Plan, Plans, Store};
use crate::library::axis::RIGHT;
use crate::library::tasks::{Partition, run_with_scratch};
use crate::pool::Pool;

impl Plans {
    /// # Safety
    ///
    /// As for [`Plan::run`]. The hooks are those that the plans were made for.
    pub unsafe fn run(&self, arrays: [Address; 3], hooks: &Hooks, pool: &Pool) -> Result<(), DeviceError> {
        // SAFETY: By the caller. A form is kept only while its array stays the same, and its key says how it was made.
        unsafe {
            if let Some(plan) = &self.prepacked
                && let side = usize::from(!plan.swapped)
                && let Some(forms) = hooks.packed[side]
                && let pack = (|to| plan.pack_all(arrays[side], to, pool))
                && let Some(packed) = forms.get(&plan.packing_key(arrays[side]), plan.packed_bytes(), pack)?
            {
                return plan.run_with(arrays, Store::Replace, hooks, Some(packed.address()), pool);
            }
            self.plain.run_with(arrays, Store::Replace, hooks, None, pool)
        }
    }
}

impl Plan {
    /// The columns that are packed side by side.
    fn panel_width(&self) -> usize {
        if self.right.access == Access::Lines { 1 } else { self.kernels.tile_columns }
    }

    pub(super) fn packed_block_bytes(&self, columns: usize) -> usize {
        columns.div_ceil(self.panel_width()) * self.packed_stride(self.panel_width())
    }

    fn blocks_per_part(&self) -> usize {
        self.part_depth.div_ceil(self.block_depth)
    }

    fn blocks_per_matrix(&self) -> usize {
        self.sizes[3].div_ceil(self.part_depth) * self.blocks_per_part()
    }

    pub(super) fn packed_bytes(&self) -> usize {
        self.sizes[0] * self.blocks_per_matrix() * self.packed_block_bytes(self.sizes[2])
    }

    /// Where the block that starts at this matrix, depth and column lies.
    pub(super) fn packed_offset(&self, matrix: usize, depth: usize, column: usize) -> usize {
        let block = depth / self.part_depth * self.blocks_per_part() + depth % self.part_depth / self.block_depth;
        (matrix * self.blocks_per_matrix() + block) * self.packed_block_bytes(self.sizes[2])
            + self.packed_block_bytes(column)
    }

    /// All that the packed form depends on.
    fn packing_key(&self, operand: Address) -> SmallVec<[usize; 16]> {
        let kernels = std::ptr::from_ref(self.kernels).addr();
        let mut key =
            SmallVec::from_slice(&[kernels, operand.0, self.panel_width(), self.block_depth, self.part_depth]);
        for axis in [&self.shape.batch, &self.shape.columns, &self.shape.depth] {
            key.extend(axis.dimensions().flat_map(|it| [it.size, it.strides[RIGHT]]).chain([0]));
        }
        key
    }

    /// # Safety
    ///
    /// The block is one of the right operand's, and `to` has room.
    pub(super) unsafe fn pack_right(&self, block: &Block, to: *mut u8) {
        let stride = self.packed_stride(self.panel_width());
        // SAFETY: By the caller.
        unsafe {
            match self.right.access {
                Access::Lines => (self.kernels.pack_lines)(block, to, stride),
                _ => (self.kernels.pack_panels)(block, to, self.panel_width(), stride),
            }
        }
    }

    /// # Safety
    ///
    /// `operand` is the right one, and `to` has [`packed_bytes`](Self::packed_bytes).
    pub(super) unsafe fn pack_all(&self, operand: Address, to: Address, pool: &Pool) -> Result<(), DeviceError> {
        let (shape, [batch, _, columns, depth]) = (&self.shape, self.sizes);
        let columns = Partition::every(columns, self.block_columns.next_multiple_of(self.panel_width()));
        let (parts, table_bytes) =
            (Partition::every(depth, self.part_depth), (columns.longest + self.block_depth) * size_of::<usize>());
        run_with_scratch(pool, true, batch * parts.count * columns.count, table_bytes, &|mut task, tables| {
            let [lines, part] = [columns, parts].map(|cut| cut.take(&mut task));
            let (start, tables) = (operand.offset(shape.batch.offset(RIGHT, task)).pointer(), tables.cast::<usize>());
            for first in part.clone().step_by(self.block_depth) {
                // SAFETY: The scratch memory holds both tables, and each block has a place of its own.
                unsafe {
                    let block = Block {
                        start,
                        lines: shape.columns.list(RIGHT, lines.clone(), tables),
                        depth: shape.depth.list(
                            RIGHT,
                            first..part.end.min(first + self.block_depth),
                            tables.add(columns.longest),
                        ),
                        contiguity: self.right.contiguity,
                    };
                    self.pack_right(&block, to.offset(self.packed_offset(task, first, lines.start)).pointer());
                }
            }
        })
    }
}
