//! What may stand in for a contraction's arrays.
//!
//! An array that a hook stands for is never stored. Its address is then an offset from 0, and each task holds only the part
//! that it is working on.

use std::ops::Range;
use std::sync::Arc;

use tenon_compiler::library::Reuse;
use tenon_runtime::packed::PackedForms;

use crate::codegen::Tile;

/// Which hooks a plan's runs will have. Each array is for the left operand, the right one and the product.
#[derive(Clone, Copy, Debug, Default)]
pub struct Context {
    /// An array with a kernel is a dense matrix, or a stack of them.
    pub has_kernel: [bool; 3],
    /// The rows and the depth of a left operand with a window both move forward in memory.
    pub has_window: bool,
    pub reuse: [Reuse; 2],
}

#[derive(Clone, Copy, Default)]
pub struct Hooks<'a> {
    /// The prologues and the epilogue.
    pub kernels: [Option<Tile<'a>>; 3],
    pub window: Option<&'a dyn Window>,
    pub packed: [Option<&'a Arc<PackedForms>>; 2],
}

/// Makes any range of the left operand's bytes, as of a padded image.
pub trait Window: Sync {
    /// The scratch memory that [`fill`](Self::fill) needs.
    fn frame_bytes(&self) -> usize;

    /// The range to fill for reading these bytes.
    fn round(&self, range: Range<usize>) -> Range<usize>;

    /// # Safety
    ///
    /// The range is rounded and within the operand. `to` has room, and so has `frame`, which is aligned to 64 bytes.
    unsafe fn fill(&self, range: Range<usize>, to: *mut u8, frame: *mut u8);
}

impl Context {
    pub(super) fn swapped(mut self) -> Self {
        self.has_kernel.swap(0, 1);
        self.reuse.swap(0, 1);
        self
    }

    pub(super) fn has_prologue(&self) -> bool {
        self.has_kernel[0] || self.has_kernel[1]
    }
}

/// The distance between rows of so many bytes in scratch memory. A spare cache line spreads long ones over the cache's sets.
pub fn pitch(bytes: usize) -> usize {
    let lines = bytes.div_ceil(64);
    64 * if lines > 4 { lines | 1 } else { lines }
}
