//! Packs the temporary slots into one block, so that those alive at different times share memory.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use tenon_ir::MemorySpace;

use super::Slot;
use crate::error::{Error, Result};
use crate::plan::{ALIGNMENT, Arena, Buffer, Storage};

/// More working memory than any machine has. It keeps offsets from overflowing.
const MAX_BYTES: usize = 1 << 56;
/// Packing by size takes quadratic time, which is a few milliseconds for this many buffers.
const MAX_PACKED_BY_SIZE: usize = 2048;

/// A slot's first step, size, last step and position.
type Temporary = (usize, Reverse<usize>, usize, usize);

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

/// The slots that need memory in an arena, by their first steps.
fn temporaries(slots: &[Slot], buffers: &[Buffer], number: usize) -> Vec<Temporary> {
    let mut temporaries: Vec<_> = (slots.iter().enumerate())
        .filter(|&(index, slot)| buffers[index].storage == Storage::Arena(number) && slot.bytes > 0)
        .filter_map(|(index, slot)| slot.lifetime.map(|(first, last)| (first, Reverse(slot.bytes), last, index)))
        .collect();
    temporaries.sort_unstable();
    temporaries
}

/// Sets the offsets of one arena's buffers, and gives its size.
fn pack(slots: &[Slot], buffers: &mut [Buffer], number: usize) -> Result<usize> {
    let temporaries = temporaries(slots, buffers, number);
    let (mut size, mut offsets) = pack_by_start(&temporaries)?;
    if temporaries.len() <= MAX_PACKED_BY_SIZE {
        (size, offsets) = std::cmp::min_by_key((size, offsets), pack_by_size(&temporaries), |packing| packing.0);
    }
    temporaries.iter().zip(offsets).for_each(|(&(.., index), offset)| buffers[index].offset = offset);
    Ok(size)
}

/// Allocates and frees as the steps go by, with best fit. Gives the size and the offsets.
fn pack_by_start(temporaries: &[Temporary]) -> Result<(usize, Vec<usize>)> {
    let (mut arena, mut alive, mut offsets) = (Gaps::default(), BinaryHeap::new(), Vec::new());
    for &(first, Reverse(bytes), last, _) in temporaries {
        while let Some(&Reverse((end, offset, bytes))) = alive.peek()
            && end < first
        {
            arena.release(offset, bytes);
            alive.pop();
        }
        let bytes = bytes.next_multiple_of(ALIGNMENT);
        alive.push(Reverse((last, *offsets.push_mut(arena.take(bytes)), bytes)));
        if arena.size > MAX_BYTES {
            return Err(Error::OverLimit {
                what: "bytes of working memory",
                needed: arena.size as u128,
                limit: MAX_BYTES as u128,
            });
        }
    }
    Ok((arena.size, offsets))
}

/// Places the largest buffers first, each as low as it fits, so that small ones cannot split the room for a large one.
fn pack_by_size(temporaries: &[Temporary]) -> (usize, Vec<usize>) {
    let mut order: Vec<usize> = (0..temporaries.len()).collect();
    order.sort_by_key(|&position| temporaries[position].1);
    // The offset, end, first step and last step of each buffer so far, by offset.
    let mut placed: Vec<[usize; 4]> = Vec::new();
    let (mut size, mut offsets) = (0, vec![0; temporaries.len()]);
    for position in order {
        let (first, Reverse(bytes), last, _) = temporaries[position];
        let (bytes, mut offset) = (bytes.next_multiple_of(ALIGNMENT), 0usize);
        for &[start, end, ..] in placed.iter().filter(|other| other[2] <= last && first <= other[3]) {
            if offset.saturating_add(bytes) <= start {
                break;
            }
            offset = offset.max(end);
        }
        let end = offset.saturating_add(bytes);
        placed.insert(placed.partition_point(|other| other[0] < offset), [offset, end, first, last]);
        (size, offsets[position]) = (size.max(end), offset);
    }
    (size, offsets)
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
