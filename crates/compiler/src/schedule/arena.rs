//! Packs the temporary slots into one block, so that those alive at different times share memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use tenon_ir::MemorySpace;

use super::Slot;
use crate::error::{Error, Result};
use crate::plan::{ALIGNMENT, Arena, Buffer, Storage};

/// More working memory than any machine has. It keeps offsets from overflowing.
const MAX_BYTES: usize = 1 << 56;

/// A buffer for each slot, and the arenas: the device's, and the host's if anything is offloaded.
pub(super) fn lay_out(slots: &[Slot]) -> Result<(Vec<Buffer>, Vec<Arena>)> {
    let mut buffers: Vec<Buffer> = slots.iter().map(buffer).collect();
    let mut arenas = vec![Arena { space: MemorySpace::Device, bytes: pack(slots, &mut buffers, 0)? }];
    if slots.iter().any(|slot| slot.is_offloaded) {
        arenas.push(Arena { space: MemorySpace::PinnedHost, bytes: pack(slots, &mut buffers, 1)? });
    }
    Ok((buffers, arenas))
}

/// Like [`lay_out`], but each buffer is a whole arena, which only buffers of the same size reuse. Arena 0 is empty.
pub(super) fn separate_arenas(slots: &[Slot]) -> (Vec<Buffer>, Vec<Arena>) {
    let mut buffers: Vec<Buffer> = slots.iter().map(buffer).collect();
    let mut arenas = vec![Arena { space: MemorySpace::Device, bytes: 0 }];
    // For each size, its arenas with the last step that needs each.
    let mut by_size = BTreeMap::<usize, BinaryHeap<_>>::new();
    for (first, Reverse(bytes), last, index) in temporaries(slots, &buffers, 0) {
        let alike = by_size.entry(bytes).or_default();
        let number = match alike.peek() {
            Some(&Reverse((end, number))) if end < first => {
                alike.pop();
                number
            }
            _ => {
                arenas.push(Arena { space: MemorySpace::Device, bytes });
                arenas.len() - 1
            }
        };
        alike.push(Reverse((last, number)));
        buffers[index].storage = Storage::Arena(number);
    }
    (buffers, arenas)
}

fn buffer(slot: &Slot) -> Buffer {
    Buffer {
        storage: slot.storage.unwrap_or(Storage::Arena(slot.is_offloaded.into())),
        offset: 0,
        bytes: if slot.storage.is_some() || slot.lifetime.is_some() { slot.bytes } else { 0 },
    }
}

/// The first step, size, last step and position of each slot that needs memory in an arena, in that order.
fn temporaries(slots: &[Slot], buffers: &[Buffer], number: usize) -> Vec<(usize, Reverse<usize>, usize, usize)> {
    let mut temporaries: Vec<_> = (slots.iter().enumerate())
        .filter(|&(index, slot)| buffers[index].storage == Storage::Arena(number) && slot.bytes > 0)
        .filter_map(|(index, slot)| slot.lifetime.map(|(first, last)| (first, Reverse(slot.bytes), last, index)))
        .collect();
    temporaries.sort_unstable();
    temporaries
}

/// Sets the offsets of one arena's buffers, and gives its size.
fn pack(slots: &[Slot], buffers: &mut [Buffer], number: usize) -> Result<usize> {
    let (mut arena, mut alive) = (Gaps::default(), BinaryHeap::new());
    for (first, Reverse(bytes), last, index) in temporaries(slots, buffers, number) {
        while let Some(&Reverse((end, offset, bytes))) = alive.peek()
            && end < first
        {
            arena.release(offset, bytes);
            alive.pop();
        }
        let bytes = bytes.next_multiple_of(ALIGNMENT);
        buffers[index].offset = arena.take(bytes);
        alive.push(Reverse((last, buffers[index].offset, bytes)));
        if arena.size > MAX_BYTES {
            return Err(Error::OverLimit {
                what: "bytes of working memory",
                needed: arena.size as u128,
                limit: MAX_BYTES as u128,
            });
        }
    }
    Ok(arena.size)
}

#[derive(Default)]
struct Gaps {
    /// The length of each free range, by its offset. No two touch.
    free: BTreeMap<usize, usize>,
    size: usize,
}

impl Gaps {
    /// Uses the tightest gap, or else grows the arena.
    fn take(&mut self, bytes: usize) -> usize {
        let tightest = self.free.iter().filter(|&(_, &length)| length >= bytes).min_by_key(|&(_, &length)| length);
        let at_end = || self.free.last_key_value().filter(|&(offset, length)| offset + length == self.size);
        let (offset, length) = tightest.or_else(at_end).map_or((self.size, 0), |(&offset, &length)| (offset, length));
        self.free.remove(&offset);
        if length > bytes {
            self.free.insert(offset + bytes, length - bytes);
        }
        self.size = self.size.max(offset + bytes);
        offset
    }

    fn release(&mut self, offset: usize, bytes: usize) {
        let bytes = bytes + self.free.remove(&(offset + bytes)).unwrap_or(0);
        match self.free.range_mut(..offset).next_back() {
            Some((&before, length)) if before + *length == offset => *length += bytes,
            _ => drop(self.free.insert(offset, bytes)),
        }
    }
}
