//! The host's end of a run's `send` and `recv` operations.

use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;

use crate::boundary::{Callbacks, Stream};
use crate::{Error, ErrorCode, Event, Result};

/// The callbacks that a host gave for one device's part of a run. They answer until that part is done. Cloning is
/// cheap.
#[derive(Clone, Default)]
pub struct Channels(Option<Arc<RwLock<Option<Callbacks>>>>);

impl Channels {
    pub(crate) fn new(callbacks: Callbacks) -> Self {
        Self(Some(Arc::new(RwLock::new(Some(callbacks)))))
    }

    /// Hands a dense array to the host. Its callback runs on this thread, and may block or start other runs.
    pub fn send(&self, channel: i64, array: Vec<u8>) -> Result<()> {
        self.with("send", channel, |callbacks| callbacks.send(channel, array))?
    }

    /// Asks the host for a dense array of this many bytes. Its callback runs on this thread before this returns, and
    /// may supply them later.
    pub fn receive(&self, channel: i64, bytes: usize) -> impl Future<Output = Result<Vec<u8>>> + Send + use<> {
        let (stream, received) = Stream::new(channel, bytes);
        let asked = self.with("recv", channel, |callbacks| callbacks.receive(channel, stream));
        async {
            asked?;
            received.await
        }
    }

    fn with<T>(&self, kind: &str, channel: i64, call: impl FnOnce(&Callbacks) -> Option<T>) -> Result<T> {
        let missing = || Error::invalid(format_args!("the host gave no {kind} callback for channel {channel}"));
        let callbacks = self.0.as_ref().ok_or_else(missing)?.read_recursive();
        let over = || Error::new(ErrorCode::FailedPrecondition, "the run is over, and with it the host's callbacks");
        call(callbacks.as_ref().ok_or_else(over)?).ok_or_else(missing)
    }

    /// Waits for the callbacks under way, and refuses any more.
    pub(crate) fn close(&self) {
        if let Some(callbacks) = &self.0 {
            *callbacks.write() = None;
        }
    }

    /// An event that follows `done` once the channels are closed. A host frees its callbacks when it hears of the end.
    pub(crate) fn close_after(self, done: Event) -> Event {
        if self.0.is_none() {
            return done;
        }
        let (closed, promise) = Event::pending();
        done.on_ready(move |outcome| {
            self.close();
            promise.complete(outcome);
        });
        closed
    }
}

impl fmt::Debug for Channels {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Channels").finish_non_exhaustive()
    }
}
