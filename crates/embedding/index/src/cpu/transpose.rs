//! Regrouping lookups by the row that they read.

use tenon_kernel_api::Address;
use tenon_kernel_api::Result;
use tenon_kernel_api::cpu::{CustomRoutine, Host};

use super::bounds::with_starts;
use super::memory::{Cells, Integers, with_cells};
use super::sort::{sorted_bytes, with_sorted_pairs};
use super::tasks::each_range;
use crate::calls::TransposeInput;

impl TransposeInput {
    /// Writes each lookup's key and info.
    ///
    /// # Safety
    ///
    /// As for [`CustomRoutine::run`], and nothing else uses `keys` and `infos`.
    unsafe fn label(&self, buffers: &[Address], host: &dyn Host, starts: &[u32], keys: Integers, infos: Cells<i64>) {
        // SAFETY: the buffers have the types that were checked, and each task writes its own range.
        unsafe {
            let indices = Integers::new(buffers[0], self.lookups, self.types[0].bytes());
            let first_rows = Integers::new(buffers[2], self.features + 1, self.types[2].bytes());
            let bag_infos = self.has_bag_infos.then(|| Cells::<u32>::new(buffers[3], self.bags).all());
            let batch = self.bags / self.features;
            let describe = |bag: usize| match bag_infos {
                Some(infos) => ((infos[bag] >> self.sample_bits) as usize, infos[bag]),
                None => (bag / batch, (((bag / batch) << self.sample_bits) | (bag % batch)) as u32),
            };
            each_range(host, self.lookups, 32, &|range| {
                let mut next_bag = starts.partition_point(|&start| start as usize <= range.start);
                for position in range {
                    next_bag += starts[next_bag..].iter().take_while(|&&start| start as usize <= position).count();
                    let index = indices.get(position);
                    let described = (1..=self.bags).contains(&next_bag).then(|| describe(next_bag - 1));
                    let (key, info) = match described.filter(|&(feature, _)| feature < self.features && index >= 0) {
                        Some((feature, info)) => (
                            first_rows.get(feature).wrapping_add(index),
                            if self.is_unpooled { (position * self.features + feature) as i64 } else { info.into() },
                        ),
                        None => (first_rows.get(self.features), -1),
                    };
                    keys.set(position, key);
                    infos.set(position, info);
                }
            });
        }
    }

    /// Writes all results but the first.
    ///
    /// # Safety
    ///
    /// `results` are those of [`CustomRoutine::run`].
    unsafe fn deliver(&self, results: &[Address], pairs: &[(i64, i64)]) {
        let (lookups, slots, key_bytes) = (self.lookups, self.slots, self.order.key_bytes);
        // SAFETY: the buffers have the types that were checked.
        unsafe {
            let (keys, infos) =
                (Integers::new(results[1], lookups, key_bytes), Integers::new(results[2], lookups, self.info_bytes));
            for (position, &(key, info)) in pairs.iter().enumerate() {
                keys.set(position, key);
                infos.set(position, info);
            }
            let run_keys = Integers::new(results[3], slots, key_bytes);
            let (lengths, offsets) = (Cells::new(results[4], slots), Cells::new(results[6], slots + 1));
            let (mut runs, mut count, mut end) = (pairs.chunk_by(|left, right| left.0 == right.0), 0, 0);
            offsets.set(0, 0);
            for slot in 0..slots {
                let (key, length) = runs.next().map_or((0, 0), |run| (run[0].0, run.len() as u32));
                (count, end) = (count + usize::from(length > 0), end + length);
                run_keys.set(slot, key);
                lengths.set(slot, length);
                offsets.set(slot + 1, end);
            }
            results[5].pointer::<u32>().write((count + runs.count()) as u32);
        }
    }
}

impl CustomRoutine for TransposeInput {
    fn scratch_bytes(&self) -> usize {
        (self.bags + 1) * size_of::<u32>() + self.lookups * size_of::<i64>() + sorted_bytes::<(i64, i64)>(self.lookups)
    }

    unsafe fn run(&self, buffers: &[Address], host: &dyn Host) -> Result<()> {
        let results = &buffers[self.first_result()..];
        // SAFETY: by the caller. The keys and the infos are all written before any is read.
        unsafe {
            let offsets = Integers::new(buffers[1], self.bags + 1, self.types[1].bytes());
            let keys = Integers::new(results[0], self.lookups, self.order.key_bytes);
            with_starts(host, Some(offsets), (self.bags, self.lookups), true, |starts, _| {
                with_cells(host, self.lookups, |infos| {
                    self.label(buffers, host, starts, keys, infos);
                    let pair = |position| (keys.get(position), infos.all()[position]);
                    with_sorted_pairs(host, self.lookups, self.order, pair, |pairs| {
                        self.deliver(results, pairs);
                        Ok(())
                    })
                })
            })
        }
    }
}
