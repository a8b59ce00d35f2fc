//! The AMX micro-kernel. Its register tile is two by two AMX tiles of the product, and the other four tile registers
//! hold the operands.

use std::arch::asm;
use std::mem::MaybeUninit;

use super::Factor;
use crate::library::contraction::amx_tiles::{AMX_SIDE, BAND_ROWS, Band};
use crate::library::simd::{Vector, prefetch_near};

/// A staging buffer for a finished register tile. Vector code copies it to the product while AMX computes the next:
/// vector stores can be masked at an edge, and their cache misses do not stall the tile registers.
#[repr(align(64))]
struct StagingTile<V>(MaybeUninit<[[V; 2]; BAND_ROWS]>);

/// # Safety
///
/// The registers are configured, the operands are padded to whole AMX tiles, and every element of the product is valid.
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
pub unsafe fn multiply<T: Factor>(band: &mut Band) {
    let mut staging = StagingTile::<T::Sums>(MaybeUninit::uninit());
    // SAFETY: The tiles cover the band and no more, and each is put in place before the next is finished.
    unsafe {
        for column in (0..band.columns).step_by(2 * AMX_SIDE) {
            match (band.product_rows.len() > AMX_SIDE, band.columns - column > AMX_SIDE) {
                (true, true) => tile::<T, true, true>(band, column, &mut staging),
                (true, false) => tile::<T, true, false>(band, column, &mut staging),
                (false, true) => tile::<T, false, true>(band, column, &mut staging),
                (false, false) => tile::<T, false, false>(band, column, &mut staging),
            }
        }
        for row in 0..band.product_rows.len() {
            put(band, &staging, row, (band.columns - 1) / (2 * AMX_SIDE) * (2 * AMX_SIDE));
        }
    }
}

/// Computes the register tile at `column`, which is one or two AMX tiles each way. Meanwhile it copies the previous one
/// to the product.
#[inline(always)]
unsafe fn tile<T: Factor, const TALL: bool, const WIDE: bool>(
    band: &mut Band,
    column: usize,
    staging: &mut StagingTile<T::Sums>,
) {
    let rows = band.product_rows.len();
    let rows_per_step = rows.div_ceil(band.steps);
    // SAFETY: The caller vouches for the band. Registers 0 to 3 hold sums, 4 and 5 the left operand, 6 and 7 the right.
    unsafe {
        asm!("tilezero tmm0", "tilezero tmm1", "tilezero tmm2", "tilezero tmm3", options(nomem, nostack));
        let (mut left, mut right) = (band.left, band.right.add(column / (2 * AMX_SIDE) * band.panel_stride));
        let mut row = 0;
        for _ in 0..band.steps {
            load::<4>(left, band.left_stride);
            stream::<6>(right, 64);
            T::multiply::<0, 4, 6>();
            if WIDE {
                stream::<7>(right.add(1024), 64);
                T::multiply::<1, 4, 7>();
            }
            if TALL {
                load::<5>(left.add(AMX_SIDE * band.left_stride), band.left_stride);
                T::multiply::<2, 5, 6>();
                if WIDE {
                    T::multiply::<3, 5, 7>();
                }
            }
            (left, right) = (left.wrapping_add(64), right.wrapping_add(2048));

            band.ahead.advance();
            let end = rows.min(row + rows_per_step);
            while row < end {
                if column > 0 {
                    put(band, staging, row, column - 2 * AMX_SIDE);
                }
                let next = band.product.wrapping_add(band.product_rows[row] + 4 * column);
                prefetch_near(next);
                prefetch_near(next.wrapping_add(64));
                row += 1;
            }
        }
        let to = staging.0.as_mut_ptr().cast::<u8>();
        store::<0>(to);
        if WIDE {
            store::<1>(to.add(64));
        }
        if TALL {
            store::<2>(to.add(AMX_SIDE * 128));
            if WIDE {
                store::<3>(to.add(AMX_SIDE * 128 + 64));
            }
        }
    }
}

/// Moves one row of the tile that starts at `column` to the product.
#[inline(always)]
unsafe fn put<V: Vector>(band: &Band, staging: &StagingTile<V>, row: usize, column: usize) {
    // SAFETY: The caller vouches for the row. A half with no columns was not computed, and is not read.
    unsafe {
        for half in 0..2 {
            let first = column + half * AMX_SIDE;
            let count = band.columns.saturating_sub(first).min(AMX_SIDE);
            if count == 0 {
                break;
            }
            let to = band.product.add(band.product_rows[row]).cast::<V::Element>().add(first);
            let mut sums = staging.0.as_ptr().cast::<V>().add(2 * row + half).read();
            if let Some(sign) = band.store.sign() {
                sums = sums.multiply_add(V::splat(sign), V::load_first(to, count));
            }
            sums.store_first(to, count);
        }
    }
}

/// # Safety
///
/// The registers are configured, and sixteen rows of 64 bytes are valid.
#[inline(always)]
unsafe fn load<const REGISTER: u8>(from: *const u8, stride: usize) {
    // SAFETY: By the caller.
    unsafe {
        asm!("tileloadd tmm{}, [{} + {}]", const REGISTER, in(reg) from, in(reg) stride, options(readonly, nostack));
    }
}

/// As [`load`], for what should not displace the left operand from the first-level cache.
#[inline(always)]
unsafe fn stream<const REGISTER: u8>(from: *const u8, stride: usize) {
    // SAFETY: By the caller.
    unsafe {
        asm!("tileloaddt1 tmm{}, [{} + {}]", const REGISTER, in(reg) from, in(reg) stride, options(readonly, nostack));
    }
}

/// As [`load`], but stores one AMX tile into a [`StagingTile`].
#[inline(always)]
unsafe fn store<const REGISTER: u8>(to: *mut u8) {
    // SAFETY: By the caller.
    unsafe { asm!("tilestored [{} + {}], tmm{}", in(reg) to, in(reg) 128usize, const REGISTER, options(nostack)) }
}
