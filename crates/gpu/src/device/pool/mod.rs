//! A pooling allocator. The driver's allocator is slow, and its frees synchronize the whole GPU.
//!
//! The pool takes *segments* from the driver as they are needed, splits them into *chunks* by best fit, and joins
//! neighbours as they are freed. The same requests get the same addresses, which is what lets graphs be replayed.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::driver::{Address, Context, DeviceError, Memory, Result};

const ALIGNMENT: usize = 256;
/// Segments are multiples of a GPU's large page.
const GRANULE: usize = 2 << 20;
/// An idle segment is not split for a request this many times smaller, which could keep it from ever being released.
const MAX_SPLIT: usize = 8;

/// Where segments come from.
pub(super) trait Source {
    fn take(&self, bytes: usize) -> Result<Address>;

    /// # Safety
    ///
    /// The address is from [`take`](Self::take), and is no longer used.
    unsafe fn give_back(&self, address: Address);
}

pub(super) struct DriverMemory(pub Arc<dyn Context>, pub Memory);

impl Source for DriverMemory {
    fn take(&self, bytes: usize) -> Result<Address> {
        self.0.allocate(self.1, bytes)
    }

    unsafe fn give_back(&self, address: Address) {
        // SAFETY: by the caller.
        unsafe { self.0.free(self.1, address) }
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
    idle: BTreeSet<(bool, usize, usize)>,
    usage: Usage,
}

#[derive(Clone, Copy)]
struct Chunk {
    bytes: usize,
    /// `None` if idle.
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

    pub fn allocate(&self, requested: usize) -> Result<Address> {
        let state = &mut *self.state.lock();
        let bytes = if self.is_pooled() { requested.checked_next_multiple_of(ALIGNMENT) } else { Some(requested) };
        let bytes = bytes.ok_or_else(|| self.exhausted(state, requested, None))?;
        let is_small = self.granule.is_some_and(|granule| bytes <= granule / 2);
        let is_wasteful =
            |chunk: Chunk| !is_small && chunk.bytes == chunk.segment.bytes && chunk.bytes / MAX_SPLIT > bytes;
        let address = match state.best_fit(is_small, bytes).filter(|address| !is_wasteful(state.chunks[address])) {
            Some(address) => address,
            None => self.grow(state, is_small, bytes).map_err(|refusal| match refusal {
                Some(DeviceError::Exhausted(reason)) => self.exhausted(state, requested, Some(&reason)),
                Some(other) => other,
                None => self.exhausted(state, requested, None),
            })?,
        };

        let chunk = state.remove(address);
        state.insert(address, Chunk { bytes, requested: Some(requested), ..chunk });
        if chunk.bytes > bytes {
            state.insert(address + bytes, Chunk { bytes: chunk.bytes - bytes, ..chunk });
        }
        let usage = &mut state.usage;
        usage.in_use += requested;
        usage.peak = usage.peak.max(usage.in_use);
        usage.largest = usage.largest.max(requested);
        usage.allocations += 1;
        Ok(Address(address))
    }

    /// Returns a free chunk from a new segment. If memory is short, releases idle segments and accepts any chunk that
    /// fits. The error is the driver's, or `None` if the pool's limit was reached.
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
            Err(None | Some(DeviceError::Exhausted(_))) if self.is_pooled() => {
                self.release_idle(state);
                let any_fit = state.best_fit(is_small, bytes).or_else(|| state.best_fit(!is_small, bytes));
                any_fit.map_or_else(|| add(state, bytes), Ok)
            }
            outcome => outcome,
        }
    }

    /// # Safety
    ///
    /// The address is from [`allocate`](Self::allocate), and neither the host nor a GPU uses it any more.
    pub unsafe fn free(&self, Address(mut address): Address) {
        let state = &mut *self.state.lock();
        let mut chunk = state.remove(address);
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

    /// Gives wholly idle segments back to the driver, and says whether there were any.
    pub fn trim(&self) -> bool {
        self.release_idle(&mut self.state.lock())
    }

    fn release_idle(&self, state: &mut State) -> bool {
        let idle = state.idle.iter().map(|&(_, _, address)| state.chunks[&address]);
        let segments: Vec<_> = idle.filter(|chunk| chunk.bytes == chunk.segment.bytes).map(|it| it.segment).collect();
        for segment in &segments {
            state.usage.held -= state.remove(segment.start).bytes;
            self.releases.fetch_add(1, Relaxed);
            // SAFETY: the segment is the source's, and all of it has been freed.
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
    fn best_fit(&self, is_small: bool, bytes: usize) -> Option<usize> {
        let fit = self.idle.range((is_small, bytes, 0)..=(is_small, usize::MAX, usize::MAX)).next();
        fit.map(|&(_, _, address)| address)
    }

    fn insert(&mut self, address: usize, chunk: Chunk) {
        if chunk.requested.is_none() {
            self.idle.insert((chunk.segment.is_small, chunk.bytes, address));
        }
        self.chunks.insert(address, chunk);
    }

    fn remove(&mut self, address: usize) -> Chunk {
        let chunk = self.chunks.remove(&address).expect("the address is that of a chunk");
        if chunk.requested.is_none() {
            self.idle.remove(&(chunk.segment.is_small, chunk.bytes, address));
        }
        chunk
    }
}

/// An allocation that frees itself.
pub(super) struct ScopedAllocation<'a> {
    pool: &'a Pool,
    pub address: Address,
}

impl<'a> ScopedAllocation<'a> {
    /// # Safety
    ///
    /// No GPU uses the memory by the time this is dropped.
    pub unsafe fn new(pool: &'a Pool, bytes: usize) -> Result<Self> {
        Ok(Self { pool, address: pool.allocate(bytes)? })
    }
}

impl Drop for ScopedAllocation<'_> {
    fn drop(&mut self) {
        // SAFETY: by the contract of `new`.
        unsafe { self.pool.free(self.address) }
    }
}
