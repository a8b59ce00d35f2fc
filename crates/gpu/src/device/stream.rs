//! Streams, and waiting for them without holding a thread.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use parking_lot::Mutex;
use tenon_runtime::device::Progress;
use tenon_runtime::fork::Process;

use crate::driver::{Context, DeviceError, Handle, Kind, Result};

/// How long the caller spins before handing the wait to the watcher thread. The handoff itself costs a good part of
/// this.
const CALLER_SPIN_TIME: Duration = Duration::from_micros(200);
/// How long the watcher polls before it sleeps in the driver, whose interrupt wakes it tens of microseconds late.
const WATCHER_SPIN_TIME: Duration = Duration::from_millis(2);

/// A handle that destroys itself.
pub(super) struct Owned {
    context: Arc<dyn Context>,
    kind: Kind,
    handle: Handle,
}

impl Owned {
    /// # Safety
    ///
    /// The handle is a new one of this kind and context.
    pub unsafe fn new(context: &Arc<dyn Context>, kind: Kind, handle: Handle) -> Self {
        Self { context: Arc::clone(context), kind, handle }
    }

    pub fn handle(&self) -> Handle {
        self.handle
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: this is the handle's one owner.
        unsafe { self.context.destroy(self.kind, self.handle) }
    }
}

type FreeEvents = Arc<Mutex<Vec<Arc<Owned>>>>;

/// An event recorded on a stream. Dropping it returns the event to the stream's free list.
pub(super) struct RecordedEvent {
    event: Arc<Owned>,
    free_events: FreeEvents,
}

impl RecordedEvent {
    pub fn is_complete(&self) -> Result<bool> {
        // SAFETY: the event is live, and of this context.
        unsafe { self.event.context.is_done(self.event.handle) }
    }

    /// Polls until the event completes. Returns false on timeout.
    fn poll(&self, timeout: Duration, pause: fn()) -> Result<bool> {
        let started = Instant::now();
        while !self.is_complete()? {
            if started.elapsed() > timeout {
                return Ok(false);
            }
            pause();
        }
        Ok(true)
    }

    fn wait(&self) -> Result<()> {
        if self.poll(WATCHER_SPIN_TIME, thread::yield_now)? {
            return Ok(());
        }
        // SAFETY: the event is live, and of this context.
        unsafe { self.event.context.wait_for_event(self.event.handle) }
    }
}

impl Drop for RecordedEvent {
    fn drop(&mut self) {
        // A stream that was ordered after the event is not affected when it is recorded again.
        self.free_events.lock().push(Arc::clone(&self.event));
    }
}

/// A point of a stream at which the host may wait. Fences are numbered in order, from 1.
struct Fence {
    number: u64,
    event: RecordedEvent,
}

type Request = (Fence, oneshot::Sender<Result<()>>);

pub(super) struct Stream {
    stream: Arc<Owned>,
    free_events: FreeEvents,
    last_fence: AtomicU64,
    /// The last fence that the host knows the stream to have passed.
    passed: Arc<AtomicU64>,
    /// The thread that waits for long work. It starts when first needed, and sleeps when there is none.
    watcher: Mutex<Option<(Sender<Request>, JoinHandle<()>)>>,
    process: Process,
}

impl Stream {
    pub fn new(context: &Arc<dyn Context>) -> Result<Self> {
        // SAFETY: the stream is new.
        let stream = Arc::new(unsafe { Owned::new(context, Kind::Stream, context.create_stream()?) });
        Ok(Self {
            stream,
            free_events: FreeEvents::default(),
            last_fence: 0.into(),
            passed: Arc::default(),
            watcher: Mutex::new(None),
            process: Process::current(),
        })
    }

    pub fn handle(&self) -> Handle {
        self.stream.handle
    }

    /// Records an event after the work enqueued so far.
    pub fn record_event(&self) -> Result<RecordedEvent> {
        let (context, spare) = (&self.stream.context, self.free_events.lock().pop());
        let event = match spare {
            Some(event) => event,
            // SAFETY: the event is new.
            None => Arc::new(unsafe { Owned::new(context, Kind::Event, context.create_event()?) }),
        };
        // SAFETY: both are live, and of this context.
        unsafe { context.record(self.handle(), event.handle) }?;
        Ok(RecordedEvent { event, free_events: Arc::clone(&self.free_events) })
    }

    /// Makes later work wait for an event recorded on another stream of the same GPU.
    pub fn order_after(&self, recorded: &RecordedEvent) -> Result<()> {
        // SAFETY: both are live, and a session's events never reach another's streams.
        unsafe { self.stream.context.order_after(self.handle(), recorded.event.handle) }
    }

    pub fn last_fence(&self) -> u64 {
        self.last_fence.load(SeqCst)
    }

    pub fn has_passed(&self, fence: u64) -> bool {
        fence <= self.passed.load(SeqCst)
    }

    /// Blocks until the stream is idle or broken. This is for when something has gone wrong, or memory is short.
    pub fn synchronize(&self) {
        let fence = self.last_fence();
        synchronize(&self.stream);
        self.passed.fetch_max(fence, SeqCst);
    }

    fn fence(&self) -> Result<Fence> {
        // Numbering comes first, so that the event is also after the work of every fence with a lower number.
        let number = self.last_fence.fetch_add(1, SeqCst) + 1;
        Ok(Fence { number, event: self.record_event().inspect_err(|_| self.synchronize())? })
    }

    /// Waits for the work so far, spinning at first. Even after a failure, that work is no longer running.
    pub fn finish(&self) -> Progress {
        let fence = self.fence()?;
        if fence.event.poll(CALLER_SPIN_TIME, std::hint::spin_loop).inspect_err(|_| self.synchronize())? {
            self.passed.fetch_max(fence.number, SeqCst);
            return Ok(None);
        }
        self.watch(fence)
    }

    /// The same, for a caller that has other things to do.
    pub fn flush(&self) -> Progress {
        self.watch(self.fence()?)
    }

    fn watch(&self, fence: Fence) -> Progress {
        let (sender, outcome) = oneshot::channel();
        if let Some(request) = self.delegate((fence, sender)) {
            // No watcher thread is available, so the caller blocks.
            serve(&self.stream, &self.passed, request);
        }
        Ok(Some(Box::pin(async {
            outcome.await.unwrap_or_else(|_| Err(DeviceError::Bug("the thread that watches a stream has died".into())))
        })))
    }

    /// Gives the request back if the watcher cannot take it.
    fn delegate(&self, request: Request) -> Option<Request> {
        if self.is_forked() {
            return Some(request);
        }
        let mut watcher = self.watcher.lock();
        if watcher.is_none() {
            let ((sender, requests), stream, passed) = (channel(), Arc::clone(&self.stream), Arc::clone(&self.passed));
            let work = move || requests.into_iter().for_each(|request| serve(&stream, &passed, request));
            *watcher = thread::Builder::new().name("tenon-gpu".into()).spawn(work).ok().map(|it| (sender, it));
        }
        match &*watcher {
            Some((sender, _)) => sender.send(request).err().map(|refused| refused.0),
            None => Some(request),
        }
    }

    /// A forked child has no watcher.
    fn is_forked(&self) -> bool {
        self.process.is_ancestor()
    }
}

fn synchronize(stream: &Owned) {
    // SAFETY: the stream is live, and of this context.
    let _ = unsafe { stream.context.wait_for_stream(stream.handle) };
}

fn serve(stream: &Owned, passed: &AtomicU64, (fence, sender): Request) {
    let outcome = fence.event.wait().inspect_err(|_| synchronize(stream));
    passed.fetch_max(fence.number, SeqCst);
    drop(fence);
    let _ = sender.send(outcome);
}

impl Drop for Stream {
    fn drop(&mut self) {
        let Some((sender, thread)) = self.watcher.get_mut().take() else { return };
        if self.is_forked() {
            return std::mem::forget((sender, thread));
        }
        drop(sender);
        if thread.thread().id() != thread::current().id() {
            let _ = thread.join();
        }
    }
}
