//! Sums of products over strided arrays: the engine under matrix products, convolutions and factorizations.
//!
//! An element's address is the sum of one offset for each of its axes, and the kernels look those offsets up in small
//! tables. So they read a transposed matrix, or the patches of a convolution, in place and at full speed.
//!
//! [`plan`] chooses an orientation, a kernel and block sizes from the shapes alone, and those fix the order of every
//! sum. [`run`] then cuts the work to suit the number of threads, which therefore never changes a result.

mod dots;
mod finish;
#[cfg(target_arch = "x86_64")]
mod grouped;
mod kernels;
#[cfg(target_arch = "x86_64")]
mod matrix_unit;
mod pack;
mod plan;
mod prefetch;
mod run;
mod squares;
mod task;
#[cfg(test)]
mod tests;
mod tiles;

pub use kernels::Kernels;
pub use plan::{BLOCK_DEPTH, PANEL_COLUMNS, Plan};

use super::axis::Axis;
use super::simd::Number;

/// For each position of `batch`, `rows` and `columns`, a sum over `depth` of left times right. No axis is empty.
#[derive(Clone, Debug, Default)]
pub struct Contraction {
    pub batch: Axis,
    /// The right operand does not depend on it.
    pub rows: Axis,
    /// The left operand does not depend on it or, if the columns are channels, is contiguous along it and not narrow.
    pub columns: Axis,
    /// The product does not depend on it.
    pub depth: Axis,
}

/// What becomes of a sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    Replace,
    Add,
    Subtract,
}

impl Store {
    /// What to do with the later parts of a sum.
    fn continued(self) -> Self {
        if self == Self::Replace { Self::Add } else { self }
    }

    /// What a sum is multiplied by, if it is added to what is there.
    #[inline(always)]
    fn sign<T: Number>(self) -> Option<T> {
        match self {
            Self::Replace => None,
            Self::Add => Some(T::ONE),
            Self::Subtract => Some(T::ZERO - T::ONE),
        }
    }

    /// # Safety
    ///
    /// `to` is valid for writing and, unless it is replaced, initialized.
    #[inline(always)]
    unsafe fn apply<T: Number>(self, sum: T, to: *mut T) {
        // SAFETY: The caller vouches for `to`.
        unsafe {
            to.write(match self {
                Self::Replace => sum,
                Self::Add => to.read() + sum,
                Self::Subtract => to.read() - sum,
            });
        }
    }
}
