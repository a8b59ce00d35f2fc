//! The micro-kernel for few columns: dot products of lines that are contiguous along the depth.

use super::Store;
use crate::library::simd::{Number, Vector};

pub const DOT_ROWS: usize = 4;
pub const DOT_COLUMNS: usize = 3;

/// A block of the product. Offsets count bytes.
pub struct Dots<'a> {
    pub left: *const u8,
    pub left_rows: &'a [usize],
    pub right: *const u8,
    pub right_columns: &'a [usize],
    pub depth: usize,
    pub product: *mut u8,
    pub product_rows: &'a [usize],
    pub product_columns: &'a [usize],
    pub store: Store,
}

/// # Safety
///
/// The processor has `V`, and every element that `block` describes is valid.
pub unsafe fn dots<V: Vector>(block: &Dots) {
    // SAFETY: Each group lies within the block.
    unsafe {
        V::enable(
            #[inline(always)]
            || {
                // A group's rows are `groups` apart, so each row starts where a row of the previous group ended. That
                // makes a few long streams for the hardware prefetcher.
                let groups = block.left_rows.len().div_ceil(DOT_ROWS);
                for first in 0..groups {
                    let rows = std::array::from_fn(|it| {
                        Some(first + it * groups).filter(|&row| row < block.left_rows.len()).unwrap_or(first)
                    });
                    for column in (0..block.right_columns.len()).step_by(DOT_COLUMNS) {
                        match block.right_columns.len() - column {
                            1 => group::<V, 1>(block, rows, column),
                            2 => group::<V, 2>(block, rows, column),
                            _ => group::<V, 3>(block, rows, column),
                        }
                    }
                }
            },
        )
    }
}

#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant bounds unroll, which keeps the arrays in registers")]
unsafe fn group<V: Vector, const COLUMNS: usize>(block: &Dots, rows: [usize; DOT_ROWS], first_column: usize) {
    // SAFETY: The caller vouches for the block. A short group reads its first row again, and stores it once.
    unsafe {
        let left: [*const V::Element; DOT_ROWS] =
            std::array::from_fn(|row| block.left.add(block.left_rows[rows[row]]).cast());
        let right: [*const V::Element; COLUMNS] =
            std::array::from_fn(|column| block.right.add(block.right_columns[first_column + column]).cast());
        let mut sums = [[V::splat(Number::ZERO); COLUMNS]; DOT_ROWS];
        macro_rules! step {
            ($at:expr, $load:ident $(, $count:expr)?) => {
                let mut factors = [V::splat(Number::ZERO); COLUMNS];
                for column in 0..COLUMNS {
                    factors[column] = V::$load(right[column].add($at) $(, $count)?);
                }
                for row in 0..DOT_ROWS {
                    let elements = V::$load(left[row].add($at) $(, $count)?);
                    for column in 0..COLUMNS {
                        sums[row][column] = elements.multiply_add(factors[column], sums[row][column]);
                    }
                }
            };
        }
        let whole = block.depth / V::LANES;
        for vector in 0..whole {
            step!(vector * V::LANES, load);
        }
        if whole * V::LANES < block.depth {
            step!(whole * V::LANES, load_first, block.depth % V::LANES);
        }
        for row in 0..DOT_ROWS {
            for column in 0..COLUMNS {
                if row == 0 || rows[row] != rows[0] {
                    let offset = block.product_rows[rows[row]] + block.product_columns[first_column + column];
                    block.store.apply(sums[row][column].sum(), block.product.add(offset).cast());
                }
            }
        }
    }
}
