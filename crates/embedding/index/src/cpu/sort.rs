//! A stable radix sort, least significant digit first.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use tenon_runtime::device::Address;
use tenon_runtime::library::Result;
use tenon_runtime::library::cpu::{CustomRoutine, Host};

use super::memory::{Cells, Integers, with_cells};
use super::tasks::{each_range, share, task_count};
use crate::calls::{Order, SortPairs};

/// With more, the places that a pass writes to would not stay in the cache.
const MOST_DIGIT_BITS: u32 = 11;

/// Lends `body` records in the order of the low `bits` of their keys.
///
/// # Safety
///
/// `make` writes every record of the range that it is given, and no other. `key` gives the same for a record each time.
pub unsafe fn with_sorted<T: Copy + Sync>(
    host: &dyn Host,
    (count, bits): (usize, u32),
    make: impl Fn(Range<usize>, Cells<'_, T>) + Sync,
    key: impl Fn(T) -> u64 + Sync,
    body: impl FnOnce(&[T]) -> Result<()>,
) -> Result<()> {
    with_cells(host, count, |first| {
        with_cells(host, count, |second| {
            let (mut from, mut to) = (first, second);
            each_range(host, count, size_of::<T>(), &|range| make(range, from));
            // Few records do not pay for many buckets.
            let passes = bits.div_ceil(count.max(16).ilog2().min(MOST_DIGIT_BITS));
            for pass in 0..passes {
                let (low, high) = (bits * pass / passes, bits * (pass + 1) / passes);
                let buckets = 1 << (high - low);
                // SAFETY: `from` is all written, by `make` or the last pass, and `to` is as long.
                unsafe { distribute(host, from.all(), to, buckets, |it| (key(it) >> low) as usize & (buckets - 1)) };
                (from, to) = (to, from);
            }
            // SAFETY: as above.
            body(unsafe { from.all() })
        })
    })
}

/// # Safety
///
/// Nothing else uses `to`, and `digit` gives the same for a record each time.
unsafe fn distribute<T: Copy + Sync>(
    host: &dyn Host,
    from: &[T],
    to: Cells<'_, T>,
    buckets: usize,
    digit: impl Fn(T) -> usize + Sync + Copy,
) {
    let tasks = task_count(host, size_of_val(from)).min(host.threads());
    let mut places: Vec<_> = (0..tasks).map(|_| Mutex::new(vec![0u32; buckets])).collect();
    host.run(tasks, &|task| {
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
    host.run(tasks, &|task| {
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
    // SAFETY: each position of a range is written, and a key depends on its pair alone.
    unsafe {
        let make = |range: Range<usize>, pairs: Cells<'_, _>| range.for_each(|it| pairs.set(it, pair(it)));
        with_sorted(host, (count, order.bits), make, |(key, _)| key as u64 ^ order.flip, body)
    }
}

impl CustomRoutine for SortPairs {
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
