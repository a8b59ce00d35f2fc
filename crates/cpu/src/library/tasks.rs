//! Cutting a routine's work into tasks for the pool.

use std::ops::Range;

use tenon_runtime::device::DeviceError;

use crate::allocator::with_scratch;
use crate::pool::Pool;

/// Less work than this does not pay for moving its data to another core.
const TASK_CYCLES: f64 = 12e3;
/// More tasks than threads let the others make up for one that starts late or runs slowly.
const TASKS_PER_THREAD: usize = 4;

/// How many tasks suit work that takes one core about this long.
pub fn task_count(cycles: f64, pool: &Pool) -> usize {
    let (threads, affordable) = (pool.threads(), (cycles / TASK_CYCLES) as usize);
    if threads == 1 || affordable <= threads {
        affordable.clamp(1, threads)
    } else {
        (affordable / threads).min(TASKS_PER_THREAD) * threads
    }
}

/// A partition of `0..length` into nearly equal, non-empty ranges that start at multiples of `unit`.
#[derive(Clone, Copy, Debug)]
pub struct Partition {
    pub count: usize,
    /// No range is longer.
    pub longest: usize,
    length: usize,
    unit: usize,
    units: usize,
}

impl Partition {
    /// At most `wanted` ranges, unless it takes more to keep each within `limit`, rounded up to the unit.
    #[inline]
    pub fn new(length: usize, wanted: usize, unit: usize, limit: usize) -> Self {
        if length <= unit || (wanted <= 1 && length <= limit) {
            return Self { count: 1, longest: length, length, unit: length, units: 1 };
        }
        let units = length.div_ceil(unit);
        let count = wanted.max(units.div_ceil(limit.div_ceil(unit))).min(units);
        Self { count, longest: length.min(units.div_ceil(count) * unit), length, unit, units }
    }

    /// Ranges of `unit`, and what is left.
    pub fn every(length: usize, unit: usize) -> Self {
        let units = length.div_ceil(unit);
        Self { count: units, longest: length.min(unit), length, unit, units }
    }

    #[inline]
    pub fn range(&self, number: usize) -> Range<usize> {
        if self.count == 1 {
            return 0..self.length;
        }
        let start = |number: usize| (self.units as u128 * number as u128 / self.count as u128) as usize * self.unit;
        start(number)..start(number + 1).min(self.length)
    }

    /// Treats `task` as a mixed-radix number: removes its lowest digit, and returns that digit's range.
    #[inline]
    pub fn take(&self, task: &mut usize) -> Range<usize> {
        if self.count == 1 {
            return 0..self.length;
        }
        let number = *task % self.count;
        *task /= self.count;
        self.range(number)
    }
}

/// Runs tasks, on the pool if `parallel`, and lends each `bytes` of scratch memory.
pub fn run_with_scratch(
    pool: &Pool,
    parallel: bool,
    tasks: usize,
    bytes: usize,
    task: &(dyn Fn(usize, *mut u8) + Sync),
) -> Result<(), DeviceError> {
    if !parallel || tasks == 1 {
        return with_scratch(bytes, |scratch| (0..tasks).for_each(|number| task(number, scratch)));
    }
    pool.try_run(tasks, &|number| with_scratch(bytes, |scratch| task(number, scratch)))
}

/// Shares `items` that each take about `cycles` among the threads, and lends each task `bytes` of scratch memory.
pub fn run_ranges(
    pool: &Pool,
    items: usize,
    cycles: f64,
    bytes: usize,
    task: &(dyn Fn(Range<usize>, *mut u8) + Sync),
) -> Result<(), DeviceError> {
    let cut = Partition::new(items, task_count(items as f64 * cycles, pool), 1, usize::MAX);
    run_with_scratch(pool, true, cut.count, bytes, &|number, scratch| task(cut.range(number), scratch))
}
