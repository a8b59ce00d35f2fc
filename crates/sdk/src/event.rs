//! The outcome of work that may still be running.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Waker};

use smallvec::SmallVec;

use crate::fork::{self, Mutex, Process};
use crate::{Error, ErrorCode, Result};

type Callback = Box<dyn FnOnce(Result<()>) + Send>;

struct State {
    outcome: OnceLock<Result<()>>,
    callbacks: Mutex<SmallVec<[Callback; 1]>>,
    /// Where the work runs.
    process: Process,
}

impl State {
    fn new(outcome: OnceLock<Result<()>>) -> Arc<Self> {
        Arc::new(Self { outcome, callbacks: Mutex::default(), process: Process::current() })
    }

    fn outcome(&self) -> Option<Result<()>> {
        self.outcome.get().cloned().or_else(|| self.process.is_ancestor().then(|| Err(fork::forked_error())))
    }
}

/// Work that ends once, in success or an error. Clones watch the same work. It can be awaited.
#[derive(Clone)]
pub struct Event(Option<Arc<State>>);

impl Event {
    /// An event that has succeeded. It allocates nothing.
    pub const fn ready() -> Self {
        Self(None)
    }

    /// An event that has ended with `outcome`.
    pub fn completed(outcome: Result<()>) -> Self {
        Self(outcome.is_err().then(|| State::new(outcome.into())))
    }

    /// An event that has not ended, and the means to end it.
    pub fn pending() -> (Self, Promise) {
        let state = State::new(OnceLock::new());
        (Self(Some(Arc::clone(&state))), Promise(state))
    }

    /// The outcome, or `None` while the work is running.
    pub fn outcome(&self) -> Option<Result<()>> {
        self.0.as_ref().map_or(Some(Ok(())), |state| state.outcome())
    }

    /// Whether the work has ended, in success or not.
    pub fn is_ready(&self) -> bool {
        self.0.as_ref().is_none_or(|state| state.outcome.get().is_some() || state.process.is_ancestor())
    }

    /// Blocks until the work ends.
    pub fn wait(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |state| state.outcome().unwrap_or_else(|| state.outcome.wait().clone()))
    }

    /// Calls `callback` once with the outcome: now if there is one, or else on the thread that completes the event.
    pub fn on_ready(&self, callback: impl FnOnce(Result<()>) + Send + 'static) {
        if let Some(state) = self.0.as_ref().filter(|_| !self.is_ready()) {
            // The promise sets the outcome before it takes this lock, so a callback pushed here is always seen.
            let mut callbacks = state.callbacks.lock();
            if state.outcome.get().is_none() {
                return callbacks.push(Box::new(callback));
            }
        }
        callback(self.wait());
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Event").field(&self.outcome()).finish()
    }
}

/// Completes an [`Event`]. Dropping it instead fails the event, so that nobody waits for ever.
pub struct Promise(Arc<State>);

impl Promise {
    /// Ends the event, and runs its callbacks on this thread.
    pub fn complete(self, outcome: Result<()>) {
        self.settle(|| outcome);
    }

    fn settle(&self, outcome: impl FnOnce() -> Result<()>) {
        if self.0.process.is_ancestor() {
            // Here the event has failed already, and its callbacks are the parent's.
            return;
        }
        let outcome = self.0.outcome.get_or_init(outcome);
        let callbacks = std::mem::take(&mut *self.0.callbacks.lock());
        for callback in callbacks {
            // One callback's panic must not keep the outcome from the others.
            let _ = Error::catch(|| {
                callback(outcome.clone());
                Ok(())
            });
        }
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        if self.0.outcome.get().is_none() {
            self.settle(|| Err(Error::new(ErrorCode::Aborted, "the work was dropped before it finished")));
        }
    }
}

impl fmt::Debug for Promise {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Promise").finish_non_exhaustive()
    }
}

/// Waits for an [`Event`] without holding a thread.
#[derive(Debug)]
pub struct EventFuture {
    event: Event,
    registered: Option<Waker>,
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        EventFuture { event: self, registered: None }
    }
}

impl Future for EventFuture {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if let Some(outcome) = self.event.outcome() {
            return Poll::Ready(outcome);
        }
        if !self.registered.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
            let waker = context.waker().clone();
            self.registered = Some(waker.clone());
            self.event.on_ready(move |_| waker.wake());
        }
        Poll::Pending
    }
}
