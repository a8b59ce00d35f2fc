//! The freed memory that work on the compute stream may still use.

use std::collections::BTreeMap;
use std::ops::Range;

/// Disjoint ranges of addresses, by their start. Each has its end, and the fence after which it is idle.
#[derive(Default)]
pub(super) struct BusyRanges(BTreeMap<usize, (usize, u64)>);

impl BusyRanges {
    /// The range overlaps no other.
    pub fn insert(&mut self, range: Range<usize>, fence: u64) {
        self.0.insert(range.start, (range.end, fence));
    }

    /// Forgets these addresses. Ranges that reach beyond them keep the rest.
    pub fn remove(&mut self, removed: Range<usize>) {
        while let Some((range, fence)) = { self.overlapping(removed.clone()).next() } {
            self.0.remove(&range.start);
            for rest in [range.start..removed.start, removed.end..range.end].into_iter().filter(|it| !it.is_empty()) {
                self.insert(rest, fence);
            }
        }
    }

    /// The highest start of `bytes` idle bytes within `range`.
    pub fn find_idle(&self, range: Range<usize>, bytes: usize, has_passed: impl Fn(u64) -> bool) -> Option<usize> {
        let mut end = range.end;
        for (busy, _) in self.overlapping(range.clone()).filter(|&(_, fence)| !has_passed(fence)) {
            if end.saturating_sub(busy.end) >= bytes {
                break;
            }
            end = busy.start;
        }
        end.checked_sub(bytes).filter(|&start| start >= range.start)
    }

    /// From the highest down.
    fn overlapping(&self, range: Range<usize>) -> impl Iterator<Item = (Range<usize>, u64)> {
        let below = self.0.range(..range.end).rev().map(|(&start, &(end, fence))| (start..end, fence));
        below.take_while(move |(busy, _)| busy.end > range.start)
    }
}
