//! Counts what would cross the memory bus, if a cache held all that one kernel, product or copy touches and nothing else.

use std::ops::Range;

use rustc_hash::FxHashMap;

/// Memory moves in sectors of this many bytes.
pub const SECTOR: u64 = 32;

#[derive(Default)]
pub struct Traffic {
    pub bytes: u64,
    /// For each 64 sectors, those that the operation has in the cache, and those that it has written.
    sectors: FxHashMap<u64, [u64; 2]>,
}

impl Traffic {
    pub(crate) fn start_operation(&mut self) {
        self.sectors.clear();
    }

    pub(crate) fn read(&mut self, sectors: Range<u64>) {
        self.touch(sectors, 0);
    }

    pub(crate) fn write(&mut self, sectors: Range<u64>) {
        self.touch(sectors, 1);
    }

    fn touch(&mut self, Range { mut start, end }: Range<u64>, kind: usize) {
        while start < end {
            let count = (end - start).min(64 - start % 64);
            let (mask, known) = (u64::MAX >> (64 - count) << (start % 64), self.sectors.entry(start / 64).or_default());
            self.bytes += SECTOR * u64::from((mask & !known[kind]).count_ones());
            known[0] |= mask;
            known[kind] |= mask;
            start += count;
        }
    }
}

pub(crate) fn sectors(address: u64, bytes: usize) -> Range<u64> {
    address / SECTOR..(address + bytes as u64).div_ceil(SECTOR)
}
