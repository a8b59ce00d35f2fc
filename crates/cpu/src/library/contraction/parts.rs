//! Finishes a contraction that was computed in scratch memory: adds the partial sums, and stores them in the product's order.

use super::Store;
use crate::library::simd::Vector;

/// This many elements fill a cache line, or two.
const GROUP_ROWS: usize = 16;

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
pub unsafe fn add<V: Vector>(parts: &Parts) {
    let columns = parts.columns;
    // SAFETY: The caller vouches for the parts, which lie apart from each other and from the product.
    unsafe {
        V::enable(
            #[inline(always)]
            || {
                for (group, offsets) in parts.product_rows.chunks(GROUP_ROWS).enumerate() {
                    let start = |row: usize| {
                        parts.first.add((group * GROUP_ROWS + row) * parts.row_stride).cast::<V::Element>()
                    };
                    let place = |row: usize, column: usize| parts.product.add(row + column).cast::<V::Element>();
                    for (row, &offset) in offsets.iter().enumerate() {
                        let sums = std::slice::from_raw_parts_mut(start(row), columns);
                        for part in 1..parts.count {
                            let terms =
                                std::slice::from_raw_parts(start(row).byte_add(part * parts.part_stride), columns);
                            sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum = *sum + term);
                        }
                        if let &[first] = parts.product_columns {
                            sums.iter()
                                .enumerate()
                                .for_each(|(at, &sum)| parts.store.apply(sum, place(offset, first).add(at)));
                        }
                    }
                    if parts.product_columns.len() == 1 {
                        continue;
                    }
                    // A transposed product is contiguous down its columns, so it is written a column of the group at a time.
                    let is_run = |pair: &[usize]| pair[1] == pair[0] + size_of::<V::Element>();
                    let is_contiguous = offsets.len() == GROUP_ROWS && offsets.windows(2).all(is_run);
                    for (column, &at) in parts.product_columns.iter().enumerate() {
                        let sum = |row: usize| start(row).add(column).read();
                        if is_contiguous && parts.store == Store::Replace {
                            place(offsets[0], at).cast::<[V::Element; GROUP_ROWS]>().write(std::array::from_fn(sum));
                        } else {
                            offsets
                                .iter()
                                .enumerate()
                                .for_each(|(row, &offset)| parts.store.apply(sum(row), place(offset, at)));
                        }
                    }
                }
            },
        )
    }
}
