//! Limits how many runs hold working memory on a device that has a stream.

use std::sync::Arc;

use tenon_ir::MemorySpace;
use tenon_sdk::fork::Mutex;
use tenon_sdk::{Error, ErrorCode, Event, Promise, Result};

use super::Boxed;
use crate::memory::{Block, DeviceState};

/// A run's position in its device's FIFO order, which it holds until all of its work is on the stream. At most two runs
/// are being submitted, which keeps the device busy while one waits to read a condition; more would only hold memory. A
/// run takes its ticket once it has its arguments, and waits only for earlier tickets, so there can be no deadlock.
///
/// Runs take their memory in that order too. So one that waits for memory never loses it to a later one.
pub(crate) struct Ticket {
    before: RecentRuns,
    /// One share for each device that has yet to allocate. Dropping the last lets the next run begin.
    allocating: Mutex<Vec<Arc<Promise>>>,
    /// Dropping it lets later runs go on.
    _end: Promise,
}

/// The last two runs that took a ticket.
pub(crate) struct RecentRuns {
    earlier_end: Event,
    previous_allocated: Event,
    previous_end: Event,
}

impl Default for RecentRuns {
    fn default() -> Self {
        Self { earlier_end: Event::ready(), previous_allocated: Event::ready(), previous_end: Event::ready() }
    }
}

impl Ticket {
    pub fn take(owner: &DeviceState) -> Boxed<'_, Arc<Self>> {
        Box::pin(async { Self::reserve(owner, 1).wait().await })
    }

    /// For a run on this many local devices, of which `owner` is the first.
    pub fn reserve(owner: &DeviceState, devices: usize) -> Arc<Self> {
        let [(previous_allocated, allocating), (previous_end, end)] = [Event::pending(), Event::pending()];
        let mut recent = owner.recent_runs.lock();
        let latest = RecentRuns { earlier_end: recent.previous_end.clone(), previous_allocated, previous_end };
        let allocating = Mutex::new(std::iter::repeat_n(Arc::new(allocating), devices).collect());
        Arc::new(Self { before: std::mem::replace(&mut *recent, latest), allocating, _end: end })
    }

    pub async fn wait(self: Arc<Self>) -> Arc<Self> {
        let _ = self.before.earlier_end.clone().await;
        let _ = self.before.previous_allocated.clone().await;
        self
    }

    /// Says that one device has all of its memory.
    pub fn note_allocated(&self) {
        let share = self.allocating.lock().pop();
        drop(share);
    }

    /// Tries a failed allocation again, once the previous run has given back its memory.
    pub fn retry<'a>(
        ticket: Option<&'a Self>,
        error: Error,
        owner: &'a Arc<DeviceState>,
        space: MemorySpace,
        bytes: usize,
    ) -> Boxed<'a, Result<Block>> {
        Box::pin(async move {
            let Some(ticket) = ticket.filter(|_| error.code() == ErrorCode::ResourceExhausted) else {
                return Err(error);
            };
            let _ = ticket.before.previous_end.clone().await;
            Block::allocate_in_stream(owner, space, bytes)
        })
    }
}
