//! What a run adds on a device that takes its work in sequences.
//!
//! The futures here are boxed, to keep their state out of the runs of other devices.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tenon_ir::{Location, MemorySpace};
use tenon_sdk::{Error, ErrorCode, Event, Promise, Result};

use super::locate;
use crate::device::{Address, Place, Queue, Span, Work};
use crate::memory::{Block, DeviceState};

/// Trips of a counted loop join one sequence until it is this long, so a device can replay many of them at once.
const LOOP_SEQUENCE_STEPS: usize = 64;
/// The largest scalar that a branch reads.
const SCALAR_BYTES: usize = 4;

type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// A run's place in a device's line. Two runs are under way at once, which keeps the device busy: any more would only
/// hold memory. A run waits only for earlier ones, whose arguments are ready, so the line always moves.
pub(crate) struct Turn {
    earlier: Event,
    previous: Event,
    /// Dropping it lets later runs go on.
    _end: Promise,
}

impl Turn {
    pub fn take(owner: &DeviceState) -> Boxed<'_, Arc<Self>> {
        Box::pin(async { Self::reserve(owner).wait().await })
    }

    pub fn reserve(owner: &DeviceState) -> Arc<Self> {
        let ((ended, end), mut recent) = (Event::pending(), owner.recent_runs.lock());
        let latest = [recent[1].clone(), ended];
        let [earlier, previous] = std::mem::replace(&mut *recent, latest);
        Arc::new(Self { earlier, previous, _end: end })
    }

    pub async fn wait(self: Arc<Self>) -> Arc<Self> {
        let _ = self.earlier.clone().await;
        self
    }

    /// Tries a failed allocation again, once the previous run has given back its memory.
    pub fn retry<'a>(
        turn: Option<&'a Self>,
        error: Error,
        owner: &'a Arc<DeviceState>,
        space: MemorySpace,
        bytes: usize,
    ) -> Boxed<'a, Result<Block>> {
        Box::pin(async move {
            let Some(turn) = turn.filter(|_| error.code() == ErrorCode::ResourceExhausted) else { return Err(error) };
            let _ = turn.previous.clone().await;
            Block::allocate(owner, space, bytes)
        })
    }
}

/// The steps that a run has passed but not yet submitted.
pub(crate) struct Batch<'a> {
    /// First, so that it has finished with `answer` before that is freed.
    queue: Box<dyn Queue + 'a>,
    owner: &'a Arc<DeviceState>,
    sequence: Vec<Work>,
    /// For each of those steps.
    locations: Vec<Option<&'a Location>>,
    /// Pinned memory to which the device copies the scalars that branches read.
    answer: Option<Block>,
}

impl<'a> Batch<'a> {
    pub fn new(queue: Box<dyn Queue + 'a>, owner: &'a Arc<DeviceState>) -> Box<Self> {
        Box::new(Self { queue, owner, sequence: Vec::new(), locations: Vec::new(), answer: None })
    }

    /// # Safety
    ///
    /// As for [`Loaded::launch`](crate::device::Loaded::launch), for as long as the batch lives.
    pub unsafe fn launch(&mut self, routine: usize, buffers: impl Iterator<Item = Span>, location: &'a Location) {
        self.sequence.push(Work::Launch { routine, buffers: buffers.collect() });
        self.locations.push(Some(location));
    }

    /// # Safety
    ///
    /// As for [`Device::copy`](crate::device::Device::copy), for as long as the batch lives.
    pub unsafe fn copy(&mut self, from: Place, to: Place, bytes: usize) -> Boxed<'_, Result<()>> {
        Box::pin(async move {
            let spaces = [from.space, to.space];
            if spaces.contains(&MemorySpace::Device) && !spaces.contains(&MemorySpace::UnpinnedHost) {
                self.sequence.push(Work::Copy { from, to, bytes });
                self.locations.push(None);
                return Ok(());
            }
            // The host takes part in any other copy, so it cannot be left to the device.
            self.drain().await?;
            // SAFETY: by the caller, and the earlier steps are over.
            unsafe { self.owner.transfer(from, to, bytes, None) }.await
        })
    }

    /// # Safety
    ///
    /// `from` has that many bytes, which only the steps so far write.
    pub unsafe fn scalar<const BYTES: usize>(&mut self, from: Place) -> Boxed<'_, Result<[u8; BYTES]>> {
        const { assert!(BYTES <= SCALAR_BYTES) };
        Box::pin(async move {
            assert!(self.owner.device.is_host_addressable(MemorySpace::PinnedHost), "a queue needs pinned memory");
            let to = match &self.answer {
                Some(block) => block.place(),
                None => self.answer.insert(Block::allocate(self.owner, MemorySpace::PinnedHost, SCALAR_BYTES)?).place(),
            };
            // SAFETY: by the caller, and `answer` has room and outlives the queue.
            unsafe { self.copy(from, to, BYTES) }.await?;
            self.drain().await?;
            // SAFETY: the copy is over, and the host can address pinned memory.
            Ok(unsafe { to.address.pointer::<[u8; BYTES]>().read() })
        })
    }

    pub fn end_trip(&mut self) -> Result<()> {
        if self.sequence.len() >= LOOP_SEQUENCE_STEPS { self.submit() } else { Ok(()) }
    }

    pub fn submit(&mut self) -> Result<()> {
        // SAFETY: each step was added with that promise, for as long as the queue lives.
        let outcome = unsafe { self.queue.submit(&self.sequence) }.map_err(|(position, error)| {
            match self.locations.get(position).copied().flatten() {
                Some(location) => locate(&error.into(), location),
                None => error.into(),
            }
        });
        self.sequence.clear();
        self.locations.clear();
        outcome
    }

    /// As [`Queue::lend_stream`], after the steps so far.
    pub fn lend_stream(&mut self, enqueue: &mut dyn FnMut(Address)) -> Result<()> {
        self.submit()?;
        Ok(self.queue.lend_stream(enqueue)?)
    }

    /// As [`Queue::stamp`], after the steps so far.
    pub fn stamp(&mut self) -> Result<()> {
        self.submit()?;
        Ok(self.queue.stamp()?)
    }

    /// As [`Queue::take_stamps`], after waiting for the device.
    pub async fn take_stamps(&mut self) -> Result<Vec<Duration>> {
        self.drain().await?;
        Ok(self.queue.take_stamps()?)
    }

    /// Submits the steps so far, and waits for them.
    pub fn drain(&mut self) -> Boxed<'_, Result<()>> {
        Box::pin(async {
            self.submit()?;
            Ok(self.owner.scheduler.on_device(self.queue.finish()).await?)
        })
    }

    /// Waits for what has been submitted.
    pub fn end(mut self: Box<Self>) -> Boxed<'a, Result<()>> {
        Box::pin(async move { Ok(self.owner.scheduler.on_device(self.queue.finish()).await?) })
    }
}
