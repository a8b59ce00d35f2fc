//! The epilogue of a contraction that was computed in scratch memory: it adds the partial sums and stores them in the
//! product.

use super::Store;
use crate::library::simd::Vector;

/// Some rows of the product, dense, once for each part of the depth. Distances count bytes.
pub struct Parts<'a> {
    pub first: *mut u8,
    pub count: usize,
    pub part_stride: usize,
    pub row_stride: usize,
    pub product: *mut u8,
    pub product_rows: &'a [usize],
    /// If the columns are contiguous, only the first is listed.
    pub product_columns: &'a [usize],
    pub columns: usize,
    pub store: Store,
}

/// Overwrites the first part.
///
/// # Safety
///
/// The processor has `V`, and every element that `parts` describes is valid.
pub unsafe fn epilogue<V: Vector>(parts: &Parts) {
    let columns = parts.columns;
    // SAFETY: The caller vouches for the parts, which lie apart from each other and from the product.
    unsafe {
        V::enable(
            #[inline(always)]
            || {
                for (row, &offset) in parts.product_rows.iter().enumerate() {
                    let first = parts.first.add(row * parts.row_stride).cast::<V::Element>();
                    let sums = std::slice::from_raw_parts_mut(first, columns);
                    for part in 1..parts.count {
                        let terms = std::slice::from_raw_parts(first.byte_add(part * parts.part_stride), columns);
                        sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum = *sum + term);
                    }
                    let place = |column: usize| parts.product.add(offset + column).cast::<V::Element>();
                    if let &[first] = parts.product_columns {
                        sums.iter().enumerate().for_each(|(at, &sum)| parts.store.apply(sum, place(first).add(at)));
                    } else {
                        sums.iter()
                            .zip(parts.product_columns)
                            .for_each(|(&sum, &at)| parts.store.apply(sum, place(at)));
                    }
                }
            },
        )
    }
}
