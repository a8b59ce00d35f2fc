//! The small arrays that describe batches.

use tenon_kernel_api::Address;
use tenon_kernel_api::Result;
use tenon_kernel_api::cpu::{CustomRoutine, Host};

use super::memory::{Cells, Integers};
use super::tasks::each_range;
use crate::calls::{InfosMetadata, VbeMetadata};

/// The last position whose value is at most `value`, or 0. It takes the same steps as the GPU's, so that they agree on
/// values that are out of order too.
fn last_at_most(values: &[i32], value: i32) -> usize {
    let (mut low, mut high) = (0, values.len());
    while high - low > 1 {
        let middle = (low + high) / 2;
        if values[middle] <= value { low = middle } else { high = middle }
    }
    low
}

impl CustomRoutine for InfosMetadata {
    unsafe fn run(&self, buffers: &[Address], _: &dyn Host) -> Result<()> {
        for (buffer, value) in buffers.iter().zip(self.results) {
            // SAFETY: each buffer is a result of one `i32`.
            unsafe { buffer.pointer::<u32>().write(value) };
        }
        Ok(())
    }
}

impl CustomRoutine for VbeMetadata {
    unsafe fn run(&self, buffers: &[Address], host: &dyn Host) -> Result<()> {
        let &Self { features, ranks, bags, sample_bits, offset_type } = self;
        // SAFETY: the buffers have the types that were checked, and each task writes its own range.
        unsafe {
            let [batch_offsets, width_offsets] = [0, 3].map(|it| Cells::<i32>::new(buffers[it], features + 1).all());
            let rank_offsets = Cells::<i32>::new(buffers[1], features * (ranks + 1)).all();
            let output_offsets = Integers::new(buffers[2], ranks * features + 1, offset_type.bytes());
            let (row_offsets, infos) =
                (Integers::new(buffers[4], bags, offset_type.bytes()), Cells::new(buffers[5], bags));
            each_range(host, bags, 64, &|range| {
                for bag in range {
                    let feature = last_at_most(&batch_offsets[..features], bag as i32);
                    let sample = (bag as i32).wrapping_sub(batch_offsets[feature]);
                    let firsts = &rank_offsets[feature * (ranks + 1)..][..ranks];
                    let rank = last_at_most(firsts, sample);
                    let width = width_offsets[feature + 1].wrapping_sub(width_offsets[feature]);
                    let within = i64::from(sample.wrapping_sub(firsts[rank])) * i64::from(width);
                    row_offsets.set(bag, output_offsets.get(rank * features + feature).wrapping_add(within));
                    infos.set(bag, (feature as u32) << sample_bits | sample as u32);
                }
            });
        }
        Ok(())
    }
}
