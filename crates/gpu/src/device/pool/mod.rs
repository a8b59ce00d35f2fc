//! A pooling allocator. The driver's allocator is slow, and its frees synchronize the whole GPU.
//!
//! The pool takes *segments* from the driver as they are needed, splits them into *chunks* by best fit, and joins
//! neighbours as they are freed. The same requests get the same addresses, which is what lets graphs be replayed.
//!
//! A run frees its memory as soon as its work is on the compute stream. Later runs on that stream reuse it at once, so
//! their addresses do not depend on how far the GPU has got. Uploads and copies take only memory that is known to be idle.

mod busy;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use self::busy::BusyRanges;
use super::stream::Stream;
use crate::driver::{Address, Context, DeviceError, Memory, Result};

const ALIGNMENT: usize = 256;
/// Segments are multiples of a GPU's large page.
const GRANULE: usize = 2 << 20;
/// An idle segment is not split for a request this many times smaller, which could keep it from ever being released.
const MAX_SPLIT: usize = 8;
/// Rather than wait for busy memory, the pool grows to twice its peak use and this much more. That bounds the inputs that
/// a host can upload ahead of the GPU.
const SPARE_BYTES: usize = 256 << 20;

/// What uses an allocation.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    /// Anything, from when it is allocated until it is freed.
    Any,
    /// Work on the compute stream, which may run after the memory is freed.
    Stream,
}

/// Where segments come from, and the stream that uses them.
pub(super) trait Source {
    fn take(&self, bytes: usize) -> Result<Address>;

    /// # Safety
    ///
    /// The address is from [`take`](Self::take), and is no longer used.
    unsafe fn give_back(&self, address: Address);

    /// The fence that follows all flushed work.
    fn last_fence(&self) -> u64;

    fn has_passed(&self, fence: u64) -> bool;

    /// Blocks until the stream has passed its last fence.
    fn synchronize(&self);
}

pub(super) struct DriverMemory {
    pub context: Arc<dyn Context>,
    pub memory: Memory,
    pub stream: Arc<Stream>,
}

impl Source for DriverMemory {
    fn take(&self, bytes: usize) -> Result<Address> {
        self.context.allocate(self.memory, bytes)
    }

    unsafe fn give_back(&self, address: Address) {
        // SAFETY: by the caller.
        unsafe { self.context.free(self.memory, address) }
    }

    fn last_fence(&self) -> u64 {
        self.stream.last_fence()
    }

    fn has_passed(&self, fence: u64) -> bool {
        self.stream.has_passed(fence)
    }

    fn synchronize(&self) {
        self.stream.synchronize();
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usage {
    /// As requested, before rounding.
    pub in_use: usize,
    pub peak: usize,
    /// The total size of the segments taken from the driver.
    pub held: usize,
    pub largest: usize,
    pub allocations: u64,
}

pub(super) struct Pool<S: Source = DriverMemory> {
    source: S,
    /// What an error calls this memory.
    title: String,
    /// The limit on [`Usage::held`].
    limit: usize,
    /// `None` if every allocation is the driver's own, of its exact size, so that a memory checker sees its bounds.
    granule: Option<usize>,
    releases: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    chunks: BTreeMap<usize, Chunk>,
    /// The free chunks as `(is_small, bytes, address)`, ordered for a best-fit search.
    free: BTreeSet<(bool, usize, usize)>,
    /// Parts of the free chunks.
    busy: BusyRanges,
    usage: Usage,
}

#[derive(Clone, Copy)]
struct Chunk {
    bytes: usize,
    /// `None` if free.
    requested: Option<usize>,
    segment: Segment,
}

#[derive(Clone, Copy, PartialEq)]
struct Segment {
    start: usize,
    bytes: usize,
    /// Small requests have segments of their own, so that they do not break up the large ones.
    is_small: bool,
}

impl<S: Source> Pool<S> {
    pub fn new(source: S, title: String, limit: usize, is_pooled: bool) -> Self {
        // Rounding must not use up a low limit.
        let granule = is_pooled.then(|| GRANULE.min((limit / 64 + 1).next_multiple_of(ALIGNMENT)));
        Self { source, title, limit, granule, releases: 0.into(), state: Mutex::default() }
    }

    pub fn usage(&self) -> Usage {
        self.state.lock().usage
    }

    pub fn is_pooled(&self) -> bool {
        self.granule.is_some()
    }

    /// Changes whenever memory goes back to the driver, after which an old address may name another allocation.
    pub fn releases(&self) -> usize {
        self.releases.load(Relaxed)
    }

    pub fn allocate(&self, requested: usize, usage: Use) -> Result<Address> {
        let state = &mut *self.state.lock();
        let bytes = if self.is_pooled() { requested.checked_next_multiple_of(ALIGNMENT) } else { Some(requested) };
        let bytes = bytes.ok_or_else(|| self.exhausted(state, requested, None))?;
        let is_small = self.granule.is_some_and(|granule| bytes <= granule / 2);
        let is_wasteful =
            |chunk: &Chunk| !is_small && chunk.bytes == chunk.segment.bytes && chunk.bytes / MAX_SPLIT > bytes;
        let fit = |state: &State, usage| {
            self.fit(state, is_small, bytes, usage).filter(|it| !is_wasteful(&state.chunks[&it.0]))
        };
        let mut found = fit(state, usage);
        if found.is_none() && state.usage.held > 2 * state.usage.peak + SPARE_BYTES && fit(state, Use::Stream).is_some()
        {
            self.source.synchronize();
            found = fit(state, usage);
        }
        let (start, address) = match found {
            Some(found) => found,
            None => self.grow(state, is_small, bytes).map(|it| (it, it)).map_err(|refusal| match refusal {
                Some(DeviceError::Exhausted(reason)) => self.exhausted(state, requested, Some(&reason)),
                Some(other) => other,
                None => self.exhausted(state, requested, None),
            })?,
        };

        let chunk = state.remove(start);
        state.busy.remove(address..address + bytes);
        state.insert(address, Chunk { bytes, requested: Some(requested), ..chunk });
        for rest in [start..address, address + bytes..start + chunk.bytes].into_iter().filter(|it| !it.is_empty()) {
            state.insert(rest.start, Chunk { bytes: rest.len(), ..chunk });
        }
        let usage = &mut state.usage;
        usage.in_use += requested;
        usage.peak = usage.peak.max(usage.in_use);
        usage.largest = usage.largest.max(requested);
        usage.allocations += 1;
        Ok(Address(address))
    }

    /// The smallest free chunk with room that `usage` may take, and where in it that room starts.
    fn fit(&self, state: &State, is_small: bool, bytes: usize, usage: Use) -> Option<(usize, usize)> {
        let mut chunks = state.free.range((is_small, bytes, 0)..=(is_small, usize::MAX, usize::MAX));
        chunks.find_map(|&(_, size, start)| match usage {
            _ if !self.is_pooled() => None,
            Use::Stream => Some((start, start)),
            Use::Any if self.is_idle(state, start, bytes) => Some((start, start)),
            Use::Any => {
                Some((start, state.busy.find_idle(start..start + size, bytes, |it| self.source.has_passed(it))?))
            }
        })
    }

    fn is_idle(&self, state: &State, start: usize, bytes: usize) -> bool {
        state.busy.find_idle(start..start + bytes, bytes, |fence| self.source.has_passed(fence)).is_some()
    }

    /// Returns an idle chunk from a new segment. If memory is short, waits for the stream, releases free segments and
    /// accepts any chunk that fits. The error is the driver's, or `None` if the pool's limit was reached.
    fn grow(&self, state: &mut State, is_small: bool, bytes: usize) -> std::result::Result<usize, Option<DeviceError>> {
        let add = |state: &mut State, bytes: usize| {
            if bytes > self.limit - state.usage.held {
                return Err(None);
            }
            let start = self.source.take(bytes)?.0;
            state.insert(start, Chunk { bytes, requested: None, segment: Segment { start, bytes, is_small } });
            state.usage.held += bytes;
            Ok(start)
        };
        match add(state, bytes.checked_next_multiple_of(self.granule.unwrap_or(1)).unwrap_or(bytes)) {
            Err(None | Some(DeviceError::Exhausted(_))) if self.is_pooled() || !state.free.is_empty() => {
                self.release_free(state);
                let any_fit = [is_small, !is_small].into_iter().find_map(|it| self.fit(state, it, bytes, Use::Stream));
                any_fit.map_or_else(|| add(state, bytes), |(start, _)| Ok(start))
            }
            outcome => outcome,
        }
    }

    /// # Safety
    ///
    /// The address is from [`allocate`](Self::allocate), and nothing uses it any more. With [`Use::Stream`], flushed
    /// work on the compute stream still may.
    pub unsafe fn free(&self, Address(mut address): Address, usage: Use) {
        let state = &mut *self.state.lock();
        let (mut chunk, fence) = (state.remove(address), self.source.last_fence());
        if usage == Use::Stream && !self.source.has_passed(fence) {
            state.busy.insert(address..address + chunk.bytes, fence);
        }
        state.usage.in_use -= chunk.requested.take().expect("memory is freed once");
        let segment = chunk.segment;
        let joins = |other: &Chunk| other.requested.is_none() && other.segment == segment;
        if state.chunks.get(&(address + chunk.bytes)).is_some_and(joins) {
            chunk.bytes += state.remove(address + chunk.bytes).bytes;
        }
        if let Some((&before, _)) = state.chunks.range(..address).next_back().filter(|(_, other)| joins(other)) {
            chunk.bytes += state.remove(before).bytes;
            address = before;
        }
        state.insert(address, chunk);
        if !self.is_pooled() {
            self.release_idle(state);
        }
    }

    /// Without pooling, gives back the memory that the stream has finished with.
    pub fn collect(&self) {
        if !self.is_pooled() {
            self.release_idle(&mut self.state.lock());
        }
    }

    /// Gives wholly free segments back to the driver, and says whether there were any.
    pub fn trim(&self) -> bool {
        self.release_free(&mut self.state.lock())
    }

    /// Afterwards, every free chunk is idle.
    fn release_free(&self, state: &mut State) -> bool {
        if !state.free.iter().all(|&(_, bytes, start)| self.is_idle(state, start, bytes)) {
            self.source.synchronize();
        }
        self.release_idle(state)
    }

    fn release_idle(&self, state: &mut State) -> bool {
        let free = state.free.iter().map(|&(_, _, address)| state.chunks[&address]);
        let whole = free.filter(|chunk| chunk.bytes == chunk.segment.bytes).map(|chunk| chunk.segment);
        let segments: Vec<_> = whole.filter(|it| self.is_idle(state, it.start, it.bytes)).collect();
        for segment in &segments {
            state.busy.remove(segment.start..segment.start + segment.bytes);
            state.usage.held -= state.remove(segment.start).bytes;
            self.releases.fetch_add(1, Relaxed);
            // SAFETY: the segment is the source's, and all of it is free and idle.
            unsafe { self.source.give_back(Address(segment.start)) };
        }
        !segments.is_empty()
    }

    fn exhausted(&self, state: &State, requested: usize, refusal: Option<&str>) -> DeviceError {
        let (title, Usage { in_use, held, .. }) = (&self.title, state.usage);
        let limit = if self.limit < usize::MAX { format!(", and the limit is {}", self.limit) } else { String::new() };
        let refusal = refusal.map(|reason| format!(" ({reason})")).unwrap_or_default();
        DeviceError::Exhausted(format!(
            "out of memory: cannot allocate {requested} bytes of {title}, where {in_use} are in use, {held} are held\
             {limit}{refusal}"
        ))
    }
}

impl<S: Source> Drop for Pool<S> {
    fn drop(&mut self) {
        self.trim();
    }
}

impl State {
    fn insert(&mut self, address: usize, chunk: Chunk) {
        if chunk.requested.is_none() {
            self.free.insert((chunk.segment.is_small, chunk.bytes, address));
        }
        self.chunks.insert(address, chunk);
    }

    fn remove(&mut self, address: usize) -> Chunk {
        let chunk = self.chunks.remove(&address).expect("the address is that of a chunk");
        if chunk.requested.is_none() {
            self.free.remove(&(chunk.segment.is_small, chunk.bytes, address));
        }
        chunk
    }
}

/// An allocation that frees itself.
pub(super) struct ScopedAllocation<'a> {
    pool: &'a Pool,
    usage: Use,
    pub address: Address,
}

impl<'a> ScopedAllocation<'a> {
    /// # Safety
    ///
    /// [`Pool::free`] may be called on the memory by the time this is dropped.
    pub unsafe fn new(pool: &'a Pool, bytes: usize, usage: Use) -> Result<Self> {
        Ok(Self { pool, usage, address: pool.allocate(bytes, usage)? })
    }
}

impl Drop for ScopedAllocation<'_> {
    fn drop(&mut self) {
        // SAFETY: by the contract of `new`.
        unsafe { self.pool.free(self.address, self.usage) }
    }
}
