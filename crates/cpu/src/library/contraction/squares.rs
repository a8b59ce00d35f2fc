//! What a task asks of a matrix unit, which multiplies whole squares of words.

use super::Store;
use super::prefetch::Prefetcher;

/// The words along each side of a square.
pub const SIDE: usize = 16;
pub const BAND_ROWS: usize = 2 * SIDE;

#[derive(Clone, Copy)]
pub struct Unit {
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
    /// Panels, two squares wide.
    pub right: *const u8,
    pub panel_stride: usize,
    /// The depth, in squares.
    pub steps: usize,
    /// Rows are contiguous.
    pub product: *mut u8,
    pub product_rows: &'a [usize],
    pub columns: usize,
    pub store: Store,
    /// The next band of the left operand. It advances once for each step of each tile.
    pub ahead: Prefetcher,
}
