//! Micro-kernels on Intel's matrix unit (AMX), whose eight tile registers each hold 16 by 16 words of 32 bits.
//!
//! As in [`grouped`](super::grouped), a word holds consecutive steps of the depth. Both operands are padded with zeros
//! to whole AMX tiles, so the registers always have the same shape.

mod band;
mod pack;

use std::arch::x86_64::*;
use std::arch::{asm, is_x86_feature_detected as has};
use std::sync::LazyLock;

pub use band::multiply;
use half::bf16;
pub use pack::{lines, panels};

use crate::library::simd::{F32x16, I32x16, Vector};

/// An operand's element type.
pub trait Factor: Copy + Default {
    type Sums: Vector;
    /// The elements in a 32-bit word.
    const STEPS: usize = 4 / size_of::<Self>();

    /// Adds the product of two registers to a third.
    ///
    /// # Safety
    ///
    /// The registers are configured, and these three differ.
    unsafe fn multiply<const SUMS: u8, const LEFT: u8, const RIGHT: u8>();
}

macro_rules! factor {
    ($ty:ty, $sums:ty, $instruction:literal) => {
        impl Factor for $ty {
            type Sums = $sums;

            #[inline(always)]
            unsafe fn multiply<const SUMS: u8, const LEFT: u8, const RIGHT: u8>() {
                // SAFETY: It touches only the unit's registers, in which the compiler keeps nothing.
                unsafe {
                    asm!(
                        concat!($instruction, " tmm{}, tmm{}, tmm{}"), const SUMS, const LEFT, const RIGHT,
                        options(nomem, nostack, preserves_flags),
                    );
                }
            }
        }
    };
}
factor!(bf16, F32x16, "tdpbf16ps");
factor!(i8, I32x16, "tdpbssd");

/// Whether the processor has the unit, for both types.
pub fn is_present() -> bool {
    // The answer is cached, because `cpuid` takes microseconds in a virtual machine.
    static PRESENT: LazyLock<bool> = LazyLock::new(|| {
        const BF16_TILE_INT8: u32 = 1 << 22 | 1 << 24 | 1 << 25;
        has!("avx512vbmi") && __cpuid_count(7, 0).edx & BF16_TILE_INT8 == BF16_TILE_INT8
    });
    *PRESENT
}

/// Requests permission to use AMX. Once it is granted, Linux refuses signal stacks too small for the tile registers, so
/// only a product that will use AMX asks. Linux declines if a thread already has such a stack.
pub fn is_permitted() -> bool {
    static PERMITTED: LazyLock<bool> = LazyLock::new(|| {
        const REQUEST_PERMISSION: libc::c_long = 0x1023;
        const TILE_DATA: libc::c_long = 18;
        // SAFETY: This request takes no pointer.
        is_present() && unsafe { libc::syscall(libc::SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) } == 0
    });
    *PERMITTED
}

/// Calls `body` with every tile register configured as 16 rows of 64 bytes. The registers are released afterwards, so
/// that a context switch need not save them.
///
/// # Safety
///
/// The unit [is permitted](is_permitted).
pub unsafe fn with_registers(body: &mut dyn FnMut()) {
    #[repr(C, align(64))]
    struct Configuration {
        palette: [u8; 16],
        row_bytes: [u16; 16],
        rows: [u8; 16],
    }
    static FULL_TILES: Configuration = Configuration {
        palette: 1u128.to_le_bytes(),
        row_bytes: [64, 64, 64, 64, 64, 64, 64, 64, 0, 0, 0, 0, 0, 0, 0, 0],
        rows: [16, 16, 16, 16, 16, 16, 16, 16, 0, 0, 0, 0, 0, 0, 0, 0],
    };
    // SAFETY: The configuration is valid, and the calling convention preserves nothing of the unit across calls.
    unsafe {
        asm!("ldtilecfg [{}]", in(reg) &raw const FULL_TILES, options(readonly, nostack, preserves_flags));
        body();
        asm!("tilerelease", options(nomem, nostack, preserves_flags));
    }
}
