//! The interface between a task and a matrix unit (AMX), which multiplies whole tiles of 32-bit words.

use super::Store;
use super::prefetch::Prefetcher;

/// The words along each side of an AMX tile.
pub const AMX_SIDE: usize = 16;
pub const BAND_ROWS: usize = 2 * AMX_SIDE;

#[derive(Clone, Copy)]
pub struct MatrixUnit {
    /// Calls its argument with the unit ready.
    pub enable: unsafe fn(&mut dyn FnMut()),
    pub multiply: unsafe fn(&mut Band),
}

/// Up to [`BAND_ROWS`] rows of the product. Distances count bytes.
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code, reason = "only x86-64 has a unit"))]
pub struct Band<'a> {
    /// Lines, which are contiguous along the depth.
    pub left: *const u8,
    pub left_stride: usize,
    /// Packed panels, two AMX tiles wide.
    pub right: *const u8,
    pub panel_stride: usize,
    /// The depth, in AMX tiles.
    pub steps: usize,
    /// Rows are contiguous.
    pub product: *mut u8,
    pub product_rows: &'a [usize],
    pub columns: usize,
    pub store: Store,
    /// The next band of the left operand. It advances once for each step of each tile.
    pub ahead: Prefetcher,
}
