//! The forward pass: divides the bags among threads, and zeroes the outputs that no bag writes.

use std::ops::Range;

use tenon_embedding_index::cpu::{Cells, checked_bytes, each_range, with_checked};
use tenon_kernel_api::Address;
use tenon_kernel_api::Result;
use tenon_kernel_api::cpu::{CustomRoutine, Host};

use super::pool::Pool;
use super::{Routine, each_segment, weights};
use crate::calls::Lookup;
use crate::layout::Pooling;

impl CustomRoutine for Routine<Lookup> {
    fn scratch_bytes(&self) -> usize {
        checked_bytes(&self.0.layout.bags)
    }

    unsafe fn run(&self, buffers: &[Address], host: &dyn Host) -> Result<()> {
        let &Self(Lookup { ref layout, is_weighted, format, output }, isa) = self;
        let (output, element_bytes) = (buffers[output], format.row_bytes(1));
        // SAFETY: by the caller. The check vouches for the rows, and each bag or lookup has its own part of the output.
        unsafe {
            let bytes = Cells::<u8>::new(output, layout.output.elements() * element_bytes);
            let clear =
                |elements: Range<usize>| bytes.fill(elements.start * element_bytes..elements.end * element_bytes, 0);
            let weights = weights(layout, is_weighted, buffers);
            with_checked(&layout.bags, buffers, isa, host, |checked| {
                let pool = |table: usize, starts, bags, offset: usize, stride: usize| {
                    let table = layout.tables[table];
                    let pool = Pool {
                        isa,
                        table,
                        cells: buffers[table.buffer].pointer(),
                        rows: checked.rows,
                        weights,
                        starts,
                        is_mean: layout.pooling == Pooling::Mean,
                        output: output.offset(offset * element_bytes).pointer(),
                        output_stride: stride * element_bytes,
                        output_format: format,
                    };
                    pool.run(bags);
                };
                let width = layout.width;
                if checked.is_refused {
                    each_range(host, layout.output.elements(), element_bytes, &clear);
                } else if layout.pooling == Pooling::None {
                    each_range(host, layout.bags.lookups, 4 * width, &|range| {
                        checked.unused(&range).into_iter().for_each(|it| clear(it.start * width..it.end * width));
                        for (feature, part) in checked.features_in(range) {
                            pool(feature.table, None, part.clone(), part.start * width, width);
                        }
                    });
                } else {
                    each_segment(layout, checked, host, 4 * width, &|segment, bags| {
                        let offset = segment.offset + (bags.start - segment.first_bag) * segment.stride;
                        pool(segment.table, Some(checked.starts), bags, offset, segment.stride);
                    });
                }
                Ok(())
            })
        }
    }
}
