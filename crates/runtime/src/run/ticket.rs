//! Limits how many runs are in flight on a device that has a stream.

use std::sync::Arc;

use tenon_ir::MemorySpace;
use tenon_sdk::{Error, ErrorCode, Event, Promise, Result};

use super::Boxed;
use crate::memory::{Block, DeviceState};

/// A run's position in its device's FIFO order. At most two runs are in flight, which keeps the device busy; more would
/// only hold memory. A run takes its ticket once its arguments are ready, and waits only for earlier tickets, so there
/// can be no deadlock.
pub(crate) struct Ticket {
    /// The end of the run before the previous one.
    earlier: Event,
    previous: Event,
    /// Dropping it lets later runs go on.
    _end: Promise,
}

impl Ticket {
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
            let _ = ticket.previous.clone().await;
            Block::allocate(owner, space, bytes)
        })
    }
}
