//! Stable sorting of rows.
//!
//! A row's order is found first, on items that hold 32 bits of a key above a position. The payloads then move once.

use std::cmp::Ordering;
use std::slice;

use tenon_compiler::library::Sort;
use tenon_runtime::device::{Address, DeviceError};

use super::Prepared;
use super::tasks::run_ranges;
use crate::pool::Pool;

/// From this length on, a radix sort beats comparisons.
const RADIX_LENGTH: usize = 256;
/// From this length on, 11-bit digits pay: they save a pass, but need eight times as many counters.
const WIDE_DIGIT_LENGTH: usize = 4096;

pub struct Sorter {
    call: Sort,
    /// The keys' 32-bit words, most significant first.
    words: Vec<Word>,
}

#[derive(Clone, Copy)]
struct Word {
    key: usize,
    /// The words in a key, and this one's place among them.
    stride: usize,
    offset: usize,
}

impl Sorter {
    pub fn new(call: &Sort) -> Result<Self, DeviceError> {
        if u32::try_from(call.length).is_err() {
            return Err(DeviceError::Unsupported(format!("sorting {} elements, over {},", call.length, u32::MAX)));
        }
        let words_of = |(key, bytes): (usize, &usize)| {
            let stride = bytes / 4;
            (0..stride).rev().map(move |offset| Word { key, stride, offset })
        };
        Ok(Self { call: call.clone(), words: call.key_bytes.iter().enumerate().flat_map(words_of).collect() })
    }

    /// Sorts one row's positions, and gives them in the low halves of one of the two arrays.
    fn order<'a>(
        &self,
        read: impl Fn(Word, u32) -> u32,
        mut items: &'a mut [u64],
        mut spare: &'a mut [u64],
    ) -> &'a [u64] {
        let rekey = |items: &mut [u64], word: Word| {
            items
                .iter_mut()
                .for_each(|item| *item = u64::from(read(word, *item as u32)) << 32 | u64::from(*item as u32));
        };
        match self.words[..] {
            [first, ref others @ ..] if items.len() < RADIX_LENGTH => {
                rekey(items, first);
                items.sort_unstable();
                let by_others = |a: &u64, b: &u64| {
                    let mut orders = others.iter().map(|&word| read(word, *a as u32).cmp(&read(word, *b as u32)));
                    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal).then(a.cmp(b))
                };
                if !others.is_empty() {
                    items.chunk_by_mut(|a, b| a >> 32 == b >> 32).for_each(|ties| ties.sort_unstable_by(by_others));
                }
            }
            _ => {
                for &word in self.words.iter().rev() {
                    rekey(items, word);
                    if items.len() < WIDE_DIGIT_LENGTH {
                        radix_sort::<4, 256>(&mut items, &mut spare);
                    } else {
                        radix_sort::<3, 2048>(&mut items, &mut spare);
                    }
                }
            }
        }
        items
    }
}

/// Sorts stably by the high halves, least significant digit first. The two arrays may change places.
fn radix_sort<'a, const DIGITS: usize, const RADIX: usize>(items: &mut &'a mut [u64], spare: &mut &'a mut [u64]) {
    let digit = |item: u64, place: usize| (item >> (32 + place as u32 * RADIX.ilog2())) as usize % RADIX;
    let mut counts = [[0u32; RADIX]; DIGITS];
    for &item in items.iter() {
        for (place, counts) in counts.iter_mut().enumerate() {
            counts[digit(item, place)] += 1;
        }
    }
    for (place, next) in counts.iter_mut().enumerate() {
        if next[digit(items[0], place)] as usize == items.len() {
            continue;
        }
        next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for &item in items.iter() {
            let next = &mut next[digit(item, place)];
            spare[*next as usize] = item;
            *next += 1;
        }
        std::mem::swap(items, spare);
    }
}

/// # Safety
///
/// Both rows have an element of `BYTES` for each item, and the items' low halves are positions in them.
unsafe fn permute<const BYTES: usize>(order: &[u64], from: Address, to: Address) {
    let (from, to) = (from.pointer::<[u8; BYTES]>(), to.pointer::<[u8; BYTES]>());
    for (position, &item) in order.iter().enumerate() {
        // SAFETY: The caller vouches for both positions.
        unsafe { to.add(position).write(from.add(item as u32 as usize).read()) };
    }
}

impl Prepared for Sorter {
    fn scratch_bytes(&self, threads: usize) -> usize {
        threads.min(self.call.rows) * 2 * self.call.length * size_of::<u64>()
    }

    unsafe fn run(&self, buffers: &[Address], pool: &Pool) -> Result<(), DeviceError> {
        let Sort { rows, length, ref key_bytes, ref payload_bytes } = self.call;
        let (keys, rest) = buffers.split_at(key_bytes.len());
        let (payloads, outputs) = rest.split_at(payload_bytes.len());
        let cycles = (length * (15 * self.words.len() + 2 * payloads.len())) as f64;
        run_ranges(pool, rows, cycles, 2 * length * size_of::<u64>(), &|rows, scratch| {
            // SAFETY: The scratch memory holds both arrays, every position is below the length of the caller's rows,
            // and tasks write distinct rows.
            unsafe {
                scratch.cast::<u64>().write_bytes(0, 2 * length);
                let (items, spare) = slice::from_raw_parts_mut(scratch.cast::<u64>(), 2 * length).split_at_mut(length);
                for first in rows.map(|row| row * length) {
                    items.iter_mut().zip(0..).for_each(|(item, position)| *item = position);
                    let read = |word: Word, position: u32| {
                        keys[word.key]
                            .pointer::<u32>()
                            .add((first + position as usize) * word.stride + word.offset)
                            .read()
                    };
                    let order = self.order(read, items, spare);
                    for ((&bytes, from), to) in payload_bytes.iter().zip(payloads).zip(outputs) {
                        let permute = [permute::<1>, permute::<2>, permute::<4>, permute::<8>, permute::<16>];
                        permute[bytes.ilog2() as usize](order, from.offset(first * bytes), to.offset(first * bytes));
                    }
                }
            }
        })
    }
}
