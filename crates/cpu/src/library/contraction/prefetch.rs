//! Fetching an operand's next block a little at a time, while the kernel computes with the current one.

use crate::library::simd::prefetch;

const LINE: usize = 64;
/// A core can have about this many misses under way. It pays to spread out only a longer burst.
const BURST_LINES: usize = 16;

/// Walks equal runs of bytes that lie a fixed distance apart. The default walks nothing.
#[derive(Clone, Copy, Default)]
pub struct Prefetcher {
    next: usize,
    run_start: usize,
    run_bytes: usize,
    stride: usize,
    lines_left: usize,
    lines_per_step: usize,
    /// What is left of the current step.
    due: usize,
}

impl Prefetcher {
    /// Walks `runs` runs in `steps` calls of [`advance`](Self::advance).
    pub fn new(start: *const u8, runs: usize, run_bytes: usize, stride: usize, steps: usize) -> Self {
        let start = start.addr();
        let run_bytes = (start % LINE + run_bytes).next_multiple_of(LINE);
        let lines = runs * run_bytes / LINE;
        Self {
            next: 0,
            run_start: start,
            run_bytes,
            stride,
            lines_left: lines,
            lines_per_step: lines.div_ceil(steps.max(1)),
            due: 0,
        }
    }

    /// Takes one step at once.
    #[inline(always)]
    pub fn advance(&mut self) {
        self.start_step();
        self.fetch(usize::MAX);
    }

    #[inline(always)]
    fn start_step(&mut self) -> usize {
        self.due = self.lines_per_step.min(self.lines_left);
        self.lines_left -= self.due;
        self.due
    }

    #[inline(always)]
    fn fetch(&mut self, most: usize) {
        let (lines, mut next, mut run_start) = (self.due.min(most), self.next, self.run_start);
        for _ in 0..lines {
            prefetch(std::ptr::without_provenance(run_start + next));
            next += LINE;
            if next == self.run_bytes {
                (next, run_start) = (0, run_start + self.stride);
            }
        }
        (self.due, self.next, self.run_start) = (self.due - lines, next, run_start);
    }
}

/// One step of several prefetchers, spread over the trips of a loop. A burst would fill the core's buffers for misses,
/// and the loop's own loads would wait behind it.
pub struct Spread<'a> {
    waiting: &'a mut [Prefetcher],
    lines_per_trip: usize,
}

impl<'a> Spread<'a> {
    #[inline(always)]
    pub fn new(prefetchers: &'a mut [Prefetcher], trips: usize) -> Self {
        let mut lines = 0;
        for prefetcher in prefetchers.iter_mut().filter(|it| it.lines_left > 0) {
            if prefetcher.start_step() <= BURST_LINES {
                prefetcher.fetch(usize::MAX);
            }
            lines += prefetcher.due;
        }
        if lines == 0 {
            return Self { waiting: &mut [], lines_per_trip: 0 };
        }
        // Rounding the trips down to a power of two saves a division.
        let shift = trips.max(1).ilog2();
        let mut spread = Self { waiting: prefetchers, lines_per_trip: ((lines >> shift) + 1).max(BURST_LINES / 4) };
        spread.skip_finished();
        spread
    }

    #[inline(always)]
    fn skip_finished(&mut self) {
        while self.waiting.first().is_some_and(|it| it.due == 0) {
            self.waiting.split_off_first_mut();
        }
    }

    /// Returns whether there is more to fetch.
    #[inline(always)]
    pub fn trip(&mut self) -> bool {
        if let Some(first) = self.waiting.first_mut() {
            first.fetch(self.lines_per_trip);
            self.skip_finished();
        }
        !self.waiting.is_empty()
    }

    #[inline(always)]
    pub fn finish(self) {
        self.waiting.iter_mut().for_each(|it| it.fetch(usize::MAX));
    }
}
