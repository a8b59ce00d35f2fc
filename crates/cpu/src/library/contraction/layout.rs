//! How a task lays out its scratch memory.

use super::hooks::Hooks;
use super::plan::{Access, Plan};
use crate::library::axis::{LEFT, PRODUCT, RIGHT};

/// The rows of the left operand that are packed into panels together: whole strips, and whole panels.
pub const PACKED_ROWS: usize = 48;

/// The most that any task of a run covers.
#[derive(Clone, Copy)]
pub struct TaskSize {
    pub batch: usize,
    pub rows: usize,
    pub columns: usize,
    pub window_bytes: usize,
}

/// Where each of a task's tables and blocks lies, in bytes.
#[derive(Clone, Copy)]
pub struct ScratchLayout {
    pub batch: [usize; 3],
    /// Each of these has a table for the operand, one for its packed copy, and one for the product.
    pub rows: [usize; 3],
    pub columns: [usize; 3],
    /// For the left operand, the right operand, and the packed left operand.
    pub depth: [usize; 3],
    pub packed: [usize; 2],
    /// The tile of each array that has a kernel, or the left operand's window.
    pub tiles: [usize; 3],
    /// The table of the rows in the product's tile.
    pub tile_rows: usize,
    /// For running the hooks.
    pub frame: usize,
    pub bytes: usize,
}

impl ScratchLayout {
    #[inline]
    pub fn new(plan: &Plan, size: TaskSize, hooks: &Hooks, packs_right: bool) -> Self {
        let TaskSize { batch, rows, columns, window_bytes } = size;
        let mut bytes = 0;
        let mut reserve = |more: usize| {
            bytes += more.next_multiple_of(64);
            bytes - more.next_multiple_of(64)
        };
        let mut tables = |entries: [usize; 3]| entries.map(|entries| reserve(entries * size_of::<usize>()));
        let (batch, depth) = (tables([batch; 3]), tables([plan.block_depth; 3]));
        let (row_tables, column_tables) = (tables([rows, PACKED_ROWS, rows]), tables([columns; 3]));
        let left_lines = if plan.left.access == Access::InPlace { 0 } else { PACKED_ROWS };
        let right_lines = if packs_right { columns.next_multiple_of(plan.kernels.tile_columns) } else { 0 };
        let packed = [left_lines, right_lines].map(|lines| reserve(lines * plan.packed_stride(1)));

        let tiles = [(LEFT, rows), (RIGHT, columns), (PRODUCT, plan.tile_rows(rows))].map(|(array, lines)| {
            let tile_rows = if array == PRODUCT || plan.is_along_depth(array) { lines } else { plan.block_depth };
            let own = hooks.kernels[array].map_or(0, |kernel| tile_rows * kernel.pitch());
            reserve(own.max(if array == LEFT { window_bytes } else { 0 }))
        });
        let tile_rows = reserve(hooks.kernels[PRODUCT].map_or(0, |_| rows * size_of::<usize>()));
        let frames = hooks.kernels.iter().flatten().map(|it| it.frame_bytes());
        let frame = reserve(frames.fold(hooks.window.map_or(0, |it| it.frame_bytes()), usize::max));
        Self { batch, rows: row_tables, columns: column_tables, depth, packed, tiles, tile_rows, frame, bytes }
    }
}

impl Plan {
    /// The distance between packed panels of this width, or between packed lines. A spare cache line spreads them over
    /// the cache's sets.
    pub(super) fn packed_stride(&self, width: usize) -> usize {
        (width * self.block_depth.div_ceil(self.kernels.steps) * self.kernels.sum_bytes).next_multiple_of(64) + 64
    }
}
