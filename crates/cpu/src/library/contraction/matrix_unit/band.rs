//! The kernel: two by two squares of the product stay in registers while squares of the operands pass through.

use std::arch::asm;
use std::mem::MaybeUninit;

use super::Factor;
use crate::library::contraction::squares::{BAND_ROWS, Band, SIDE};
use crate::library::simd::{Vector, prefetch_near};

/// A tile of the product, on its way from the registers. Vectors take it from here, while the unit works on the next:
/// they can stop at an edge, and their stores do not hold up the registers when they miss the cache.
#[repr(align(64))]
struct Finished<V>(MaybeUninit<[[V; 2]; BAND_ROWS]>);

/// # Safety
///
/// The registers are configured, the operands have whole squares, and every element of the product is valid.
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
pub unsafe fn multiply<T: Factor>(band: &mut Band) {
    let mut finished = Finished::<T::Sums>(MaybeUninit::uninit());
    // SAFETY: The tiles cover the band and no more, and each is put in place before the next is finished.
    unsafe {
        for column in (0..band.columns).step_by(2 * SIDE) {
            match (band.product_rows.len() > SIDE, band.columns - column > SIDE) {
                (true, true) => tile::<T, true, true>(band, column, &mut finished),
                (true, false) => tile::<T, true, false>(band, column, &mut finished),
                (false, true) => tile::<T, false, true>(band, column, &mut finished),
                (false, false) => tile::<T, false, false>(band, column, &mut finished),
            }
        }
        for row in 0..band.product_rows.len() {
            put(band, &finished, row, (band.columns - 1) / (2 * SIDE) * (2 * SIDE));
        }
    }
}

/// Computes the tile that starts at `column`, which is one or two squares each way, and puts the last in its place.
#[inline(always)]
unsafe fn tile<T: Factor, const TALL: bool, const WIDE: bool>(
    band: &mut Band,
    column: usize,
    finished: &mut Finished<T::Sums>,
) {
    let rows = band.product_rows.len();
    let rows_per_step = rows.div_ceil(band.steps);
    // SAFETY: The caller vouches for the band. Registers 0 to 3 hold sums, 4 and 5 the left operand, 6 and 7 the right.
    unsafe {
        asm!("tilezero tmm0", "tilezero tmm1", "tilezero tmm2", "tilezero tmm3", options(nomem, nostack));
        let (mut left, mut right) = (band.left, band.right.add(column / (2 * SIDE) * band.panel_stride));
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
                load::<5>(left.add(SIDE * band.left_stride), band.left_stride);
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
                    put(band, finished, row, column - 2 * SIDE);
                }
                let next = band.product.wrapping_add(band.product_rows[row] + 4 * column);
                prefetch_near(next);
                prefetch_near(next.wrapping_add(64));
                row += 1;
            }
        }
        let to = finished.0.as_mut_ptr().cast::<u8>();
        store::<0>(to);
        if WIDE {
            store::<1>(to.add(64));
        }
        if TALL {
            store::<2>(to.add(SIDE * 128));
            if WIDE {
                store::<3>(to.add(SIDE * 128 + 64));
            }
        }
    }
}

/// Moves one row of the tile that starts at `column` to the product.
#[inline(always)]
unsafe fn put<V: Vector>(band: &Band, finished: &Finished<V>, row: usize, column: usize) {
    // SAFETY: The caller vouches for the row. A half with no columns was not computed, and is not read.
    unsafe {
        for half in 0..2 {
            let first = column + half * SIDE;
            let count = band.columns.saturating_sub(first).min(SIDE);
            if count == 0 {
                break;
            }
            let to = band.product.add(band.product_rows[row]).cast::<V::Element>().add(first);
            let mut sums = finished.0.as_ptr().cast::<V>().add(2 * row + half).read();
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

/// As [`load`], but writes a square of a [`Finished`].
#[inline(always)]
unsafe fn store<const REGISTER: u8>(to: *mut u8) {
    // SAFETY: By the caller.
    unsafe { asm!("tilestored [{} + {}], tmm{}", in(reg) to, in(reg) 128usize, const REGISTER, options(nostack)) }
}
