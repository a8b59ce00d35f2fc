//! The greatest keys of each row.
//!
//! One pass collects the keys above a threshold, the `k`th best so far. The threshold rises each time the buffer fills,
//! and soon whole vectors of keys are rejected at once.

use std::marker::PhantomData;
use std::slice;

use tenon_runtime::device::{Address, DeviceError};

use super::Prepared;
use super::simd::vectorized;
use super::tasks::run_ranges;
use crate::isa::Isa;
use crate::pool::Pool;

const CHUNK: usize = 16;
/// For `k` up to this, an insertion sort is cheaper than a selection.
const FEW: usize = 16;

pub trait Key: Copy + Ord + Send + Sync {
    /// A key and its position as one number, which is less for a better candidate.
    type Candidate: Copy + Ord;

    fn candidate(self, position: usize) -> Self::Candidate;
    fn split(candidate: Self::Candidate) -> (Self, u32);
}

macro_rules! key {
    ($key:ty, $candidate:ty) => {
        impl Key for $key {
            type Candidate = $candidate;

            fn candidate(self, position: usize) -> $candidate {
                <$candidate>::from(!self) << 32 | position as $candidate
            }

            fn split(candidate: $candidate) -> (Self, u32) {
                (!(candidate >> 32) as $key, candidate as u32)
            }
        }
    };
}
key!(u32, u64);
key!(u64, u128);

pub struct TopK<K> {
    pub rows: usize,
    pub length: usize,
    pub k: usize,
    pub isa: Isa,
    pub key: PhantomData<K>,
}

/// Moves the last candidate to its place among the first `k`, which are in order, without a branch to mispredict.
#[inline(always)]
fn insert<C: Copy + Ord>(candidates: &mut [C], k: usize) {
    if let Some((last, earlier)) = candidates.split_last_mut() {
        *last = earlier
            .iter_mut()
            .take(k)
            .fold(*last, |moving, kept| std::mem::replace(kept, moving.min(*kept)).max(moving));
    }
}

/// Leaves the best `k` candidates, in order, at the start of `pool`, which has room for `2 k` and a chunk.
#[inline(always)]
fn select<K: Key>(keys: &[K], k: usize, pool: &mut [K::Candidate]) {
    let keep_best = |candidates: &mut [K::Candidate]| {
        if k <= FEW {
            (0..candidates.len()).for_each(|at| insert(&mut candidates[..=at], k));
        } else {
            candidates.select_nth_unstable(k - 1);
        }
        K::split(candidates[k - 1]).0
    };
    for (position, key) in keys[..k].iter().enumerate() {
        pool[position] = key.candidate(position);
    }
    let (mut count, mut threshold) = (k, keep_best(&mut pool[..k]));
    // Of equal keys the earliest wins, so a later one must be strictly greater.
    let mut offer = |chunk: &[K], first: usize, threshold: &mut K| {
        for (position, &key) in (first..).zip(chunk) {
            pool[count] = key.candidate(position);
            count += usize::from(key > *threshold);
        }
        if count >= 2 * k {
            (*threshold, count) = (keep_best(&mut pool[..count]), k);
        }
    };
    let (chunks, rest) = keys[k..].as_chunks::<CHUNK>();
    for (number, chunk) in chunks.iter().enumerate() {
        if chunk.iter().fold(false, |any, &key| any | (key > threshold)) {
            offer(chunk, k + number * CHUNK, &mut threshold);
        }
    }
    offer(rest, keys.len() - rest.len(), &mut threshold);
    keep_best(&mut pool[..count]);
    pool[..k].sort_unstable();
}

impl<K: Key> Prepared for TopK<K> {
    fn scratch_bytes(&self, threads: usize) -> usize {
        threads.min(self.rows) * 2 * self.k * size_of::<K::Candidate>()
    }

    unsafe fn run(&self, buffers: &[Address], pool: &Pool) -> Result<(), DeviceError> {
        let &Self { rows, length, k, .. } = self;
        let room = 2 * k + CHUNK;
        run_ranges(pool, rows, (length + 200 * k) as f64, room * size_of::<K::Candidate>(), &|rows, scratch| {
            // SAFETY: The scratch memory holds the candidates, which are integers. The caller vouches for the rows, and
            // tasks write distinct ones.
            unsafe {
                scratch.cast::<K::Candidate>().write_bytes(0, room);
                let candidates = slice::from_raw_parts_mut(scratch.cast::<K::Candidate>(), room);
                for row in rows {
                    let keys = slice::from_raw_parts(buffers[0].pointer::<K>().add(row * length), length);
                    vectorized(
                        self.isa,
                        #[inline(always)]
                        || select(keys, k, candidates),
                    );
                    for (rank, &candidate) in candidates[..k].iter().enumerate() {
                        buffers[1].pointer::<u32>().add(row * k + rank).write(K::split(candidate).1);
                    }
                }
            }
        })
    }
}
