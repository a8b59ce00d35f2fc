//! A stable radix sort, least significant digit first.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use tenon_kernel_api::Address;
use tenon_kernel_api::Result;
use tenon_kernel_api::cpu::{CustomRoutine, Host};

use super::memory::{Cells, Integers, with_cells};
use super::tasks::{each_range, share, task_count};
use crate::calls::{Order, SortPairs};

/// With wider digits, the write positions of all buckets would not stay in the cache.
const MAX_DIGIT_BITS: u32 = 11;

/// A range of records that is sorted independently, by the low `bits` of their keys.
#[derive(Clone, Debug)]
pub struct Part {
    pub range: Range<usize>,
    pub bits: u32,
}

/// The scratch memory that [`with_sorted`] takes.
pub fn sorted_bytes<T>(count: usize) -> usize {
    2 * count * size_of::<T>()
}

/// Calls `body` with the records from `make`, each part sorted. The parts are contiguous and start at 0.
///
/// # Safety
///
/// `make` writes every record. `key` gives the same for a record each time.
pub unsafe fn with_sorted<T: Copy + Sync>(
    host: &dyn Host,
    parts: &[Part],
    make: impl FnOnce(Cells<'_, T>),
    key: impl Fn(T) -> u64 + Sync + Copy,
    body: impl FnOnce(&[T]) -> Result<()>,
) -> Result<()> {
    let count = parts.last().map_or(0, |part| part.range.end);
    with_cells(host, count, |records| {
        // SAFETY: by the caller, and a part is sorted by one task or by all together.
        with_cells(host, count, |spare| unsafe {
            make(records);
            let sort = |host, part: &Part| {
                sort(host, records.range(part.range.clone()), spare.range(part.range.clone()), part.bits, key)
            };
            // A small part stays in one core's cache through all of its passes.
            let (large, small): (Vec<_>, Vec<_>) =
                parts.iter().partition(|part| part.range.len() * host.threads() > count);
            let tasks = task_count(host, count * size_of::<T>());
            host.run(tasks, &|task| small[share(small.len(), task, tasks)].iter().for_each(|part| sort(None, part)));
            large.into_iter().for_each(|part| sort(Some(host), part));
            body(records.all())
        })
    })
}

/// Sorts `records`. Without a `host`, only the calling thread is used.
///
/// # Safety
///
/// As for [`distribute`]. The records are all written, and `spare` is as long.
unsafe fn sort<T: Copy + Sync>(
    host: Option<&dyn Host>,
    records: Cells<'_, T>,
    spare: Cells<'_, T>,
    bits: u32,
    key: impl Fn(T) -> u64 + Sync + Copy,
) {
    // SAFETY: by the caller, and a pass writes every record.
    unsafe {
        let (mut from, mut to, count) = (records, spare, records.all().len());
        // Few records do not pay for many buckets.
        let passes = bits.div_ceil(count.max(16).ilog2().min(MAX_DIGIT_BITS));
        for pass in 0..passes {
            let (low, high) = (bits * pass / passes, bits * (pass + 1) / passes);
            let buckets = 1 << (high - low);
            distribute(host, from.all(), to, buckets, move |it| (key(it) >> low) as usize & (buckets - 1));
            (from, to) = (to, from);
        }
        if passes % 2 == 1 {
            records.part(0..count).write_copy_of_slice(spare.all());
        }
    }
}

/// # Safety
///
/// Nothing else uses `to`, and `digit` gives the same for a record each time.
unsafe fn distribute<T: Copy + Sync>(
    host: Option<&dyn Host>,
    from: &[T],
    to: Cells<'_, T>,
    buckets: usize,
    digit: impl Fn(T) -> usize + Sync + Copy,
) {
    let tasks = host.map_or(1, |host| task_count(host, size_of_val(from)).min(host.threads()));
    let run = |task: &(dyn Fn(usize) + Sync)| host.map_or_else(|| task(0), |host| host.run(tasks, task));
    let mut places: Vec<_> = (0..tasks).map(|_| Mutex::new(vec![0u32; buckets])).collect();
    run(&|task| {
        let (counts, digit) = (&mut places[task].lock().unwrap_or_else(PoisonError::into_inner)[..], digit);
        from[share(from.len(), task, tasks)].iter().for_each(|&record| counts[digit(record)] += 1);
    });
    let mut next = 0;
    for bucket in 0..buckets {
        for counts in &mut places {
            let place = &mut counts.get_mut().unwrap_or_else(PoisonError::into_inner)[bucket];
            next += std::mem::replace(place, next);
        }
    }
    run(&|task| {
        let (places, digit, to) = (&mut places[task].lock().unwrap_or_else(PoisonError::into_inner)[..], digit, to);
        for &record in &from[share(from.len(), task, tasks)] {
            let place = &mut places[digit(record)];
            // SAFETY: the counts give each record a place of its own.
            unsafe { to.set(*place as usize, record) };
            *place += 1;
        }
    });
}

/// Lends `body` the pairs that `pair` gives for each position, sorted by their first halves.
pub(super) fn with_sorted_pairs(
    host: &dyn Host,
    count: usize,
    order: Order,
    pair: impl Fn(usize) -> (i64, i64) + Sync,
    body: impl FnOnce(&[(i64, i64)]) -> Result<()>,
) -> Result<()> {
    // SAFETY: each position is written by one task, and a key depends on its pair alone.
    unsafe {
        let make =
            |pairs: Cells<'_, _>| each_range(host, count, 16, &|range| range.for_each(|it| pairs.set(it, pair(it))));
        with_sorted(host, &[Part { range: 0..count, bits: order.bits }], make, |(key, _)| key as u64 ^ order.flip, body)
    }
}

impl CustomRoutine for SortPairs {
    fn scratch_bytes(&self) -> usize {
        sorted_bytes::<(i64, i64)>(self.count)
    }

    unsafe fn run(&self, buffers: &[Address], host: &dyn Host) -> Result<()> {
        // SAFETY: the buffers have the types that were checked, and each task writes its own range.
        unsafe {
            let [keys, sorted_keys] = [0, 2].map(|it| Integers::new(buffers[it], self.count, self.order.key_bytes));
            let [values, sorted_values] = [1, 3].map(|it| Integers::new(buffers[it], self.count, self.value_bytes));
            let pair = |position| (keys.get(position), values.get(position));
            with_sorted_pairs(host, self.count, self.order, pair, |pairs| {
                each_range(host, self.count, 16, &|range| {
                    for position in range {
                        sorted_keys.set(position, pairs[position].0);
                        sorted_values.set(position, pairs[position].1);
                    }
                });
                Ok(())
            })
        }
    }
}
