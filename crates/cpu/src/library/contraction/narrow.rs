//! The micro-kernel for a product whose rows fit in one vector.
//!
//! A strip of such a product is too little work for a call of its own, so this kernel loops over the rows itself.

use super::Store;
use super::pack::Block;
use crate::library::simd::{Number, Vector};

/// Enough independent sums to hide the latency of two multiply-add units.
const ROWS: usize = 8;

/// Distances count bytes.
pub struct NarrowBlock<'a> {
    pub left: &'a Block<'a>,
    /// Contiguous along its columns.
    pub right: *const u8,
    pub right_stride: usize,
    pub product: *mut u8,
    pub product_rows: &'a [usize],
    pub columns: usize,
    pub store: Store,
}

/// Computes whole groups of rows, and gives how many rows that was.
///
/// # Safety
///
/// The processor has `V`, the columns fit in it, and every element that the block describes is valid.
pub unsafe fn multiply<V: Vector>(block: &NarrowBlock) -> usize {
    let &NarrowBlock { left, right, right_stride, product, product_rows, columns, store } = block;
    let (groups, places) = (left.lines.as_chunks::<ROWS>().0, product_rows.as_chunks::<ROWS>().0);
    // SAFETY: The caller vouches for the block, and only its columns are touched.
    unsafe {
        V::enable(
            #[inline(always)]
            || {
                for (lines, places) in groups.iter().zip(places) {
                    let mut sums = [V::splat(Number::ZERO); ROWS];
                    for (step, &offset) in left.depth.iter().enumerate() {
                        let factor = V::load_first(right.add(step * right_stride).cast(), columns);
                        for (sum, &line) in sums.iter_mut().zip(lines) {
                            *sum = V::splat(left.start.add(offset + line).cast::<V::Element>().read())
                                .multiply_add(factor, *sum);
                        }
                    }
                    for (mut sum, &place) in sums.into_iter().zip(places) {
                        let to = product.add(place).cast();
                        if let Some(sign) = store.sign() {
                            sum = sum.multiply_add(V::splat(sign), V::load_first(to, columns));
                        }
                        sum.store_first(to, columns);
                    }
                }
            },
        );
    }
    groups.len() * ROWS
}
