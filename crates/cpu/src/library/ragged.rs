//! Ragged products: one plain product for each group, planned when the groups' sizes are known.

use std::ops::Range;

use tenon_compiler::library::MatrixProduct;
use tenon_runtime::device::{Address, DeviceError};

use super::contraction::{Context, MicroKernels};
use super::matrix::Product;
use super::{Fusible, Hooks, Prepared};
use crate::isa::Isa;
use crate::pool::Pool;

/// If a thread's share of the work is this many times the largest group, threads take whole groups and never wait.
const GROUPS_PER_THREAD: usize = 2;

pub struct RaggedProduct {
    pub whole: MatrixProduct,
    pub has_ragged_rows: bool,
    pub kernels: &'static MicroKernels,
    pub isa: Isa,
}

impl RaggedProduct {
    /// The size of the dimension that the groups divide.
    fn length(&self) -> usize {
        if self.has_ragged_rows { self.whole.rows } else { self.whole.depth }
    }

    fn product_of(&self, group: usize, range: Range<usize>) -> Product {
        let mut call = MatrixProduct { batch: Default::default(), ..self.whole.clone() };
        for view in [&mut call.left, &mut call.right, &mut call.product] {
            view.offset += group * std::mem::take(&mut view.batch_strides)[0];
        }
        if self.has_ragged_rows {
            call.rows = range.len();
            call.left.offset += range.start * call.left.row_stride;
            call.product.offset += range.start * call.product.row_stride;
        } else {
            call.depth = range.len();
            call.left.offset += range.start * call.left.column_stride;
            call.right.offset += range.start * call.right.row_stride;
        }
        Product::new(&call, self.kernels, self.isa, Context::default())
    }
}

impl Prepared for RaggedProduct {
    /// An estimate: what one group would need if it had everything.
    fn scratch_bytes(&self, _: usize) -> usize {
        self.product_of(0, 0..self.length()).scratch_bytes()
    }

    unsafe fn run(&self, buffers: &[Address], pool: &Pool) -> Result<(), DeviceError> {
        let (&[left, right, sizes, product], whole) = (buffers, &self.whole) else {
            return Err(DeviceError::Bug(format!("a ragged product has 4 buffers, not {}", buffers.len())));
        };
        let row_bytes = whole.columns * self.kernels.sum_bytes;
        // SAFETY: The product is dense, and only rows within it are cleared.
        let clear = |rows: Range<usize>| unsafe {
            product.offset(rows.start * row_bytes).pointer::<u8>().write_bytes(0, rows.len() * row_bytes);
        };
        // SAFETY: The third buffer has a size for each group.
        let sizes = unsafe { std::slice::from_raw_parts(sizes.pointer::<i64>(), whole.batch[0]) };
        // The sizes are the program's data, so each is clamped to what is left.
        let (mut groups, mut end) = (Vec::new(), 0);
        for (group, &size) in sizes.iter().enumerate() {
            let start = end;
            end += usize::try_from(size).unwrap_or(0).min(self.length() - start);
            if start < end {
                groups.push((group, start..end));
            } else if !self.has_ragged_rows {
                clear(group * whole.rows..(group + 1) * whole.rows);
            }
        }
        if self.has_ragged_rows {
            clear(end..whole.rows);
        }

        // SAFETY: Each group's views lie within the whole's, and the groups write different rows of the product.
        let multiply = |(group, range): &(usize, Range<usize>), pool: &Pool| unsafe {
            self.product_of(*group, range.clone()).run([left, right, product], &[], &Hooks::default(), pool)
        };
        let longest = groups.iter().map(|(_, range)| range.len()).max().unwrap_or(0);
        if longest * pool.threads() * GROUPS_PER_THREAD > end {
            return groups.iter().try_for_each(|group| multiply(group, pool));
        }
        let alone = Pool::new(Some(1));
        pool.try_run(groups.len(), &|task| multiply(&groups[task], &alone))
    }
}
