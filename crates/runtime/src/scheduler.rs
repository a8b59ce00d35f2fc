//! Runs one device's futures on a thread that starts when first needed and sleeps when idle. While that thread is
//! blocked in the host's code, another worker takes over its queue.

use std::cell::Cell;
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Waker};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use async_task::Runnable;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tenon_sdk::fork::Process;
use tenon_sdk::{Error, Result};

/// How long backpressure blocks a host while no future finishes. Each consecutive timeout lengthens the next wait by
/// this much, so slow runs soon throttle the host too.
const BACKPRESSURE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long closing waits for the thread. It may be in a long run, or in a callback that needs a lock of the closer's.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(100);
/// The usual stack size of a main thread, since the reference evaluator recurses.
const STACK_BYTES: usize = 8 << 20;

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
    /// The scheduler that counts this thread as running.
    static RUNNING_FOR: Cell<Option<Arc<Shared>>> = const { Cell::new(None) };
}

pub(crate) struct Scheduler(Arc<Shared>);

struct Shared {
    process: Process,
    /// The number of unfinished futures at which the host is made to wait.
    limit: usize,
    state: Mutex<State>,
    /// Workers wait here.
    has_work: Condvar,
    /// Hosts wait here under backpressure, or for the workers to stop.
    progressed: Condvar,
    /// The number of futures that are waiting for work already submitted to the device.
    on_device: AtomicUsize,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Runnable>,
    /// Futures that have not finished: queued, running or waiting.
    unfinished: usize,
    finished: u64,
    /// How many backpressure waits in a row have timed out.
    consecutive_timeouts: u32,
    workers: Vec<JoinHandle<()>>,
    /// The number of workers that are polling a future. A worker takes a new future only when this is zero.
    running: usize,
    /// The number of workers inside [`block_in_place`].
    blocked: usize,
    stopped: usize,
    closed: bool,
}

impl State {
    fn is_working(&self) -> bool {
        self.running + self.blocked > 0
    }

    fn has_stopped(&self) -> bool {
        self.stopped == self.workers.len()
    }
}

impl Scheduler {
    pub fn new(limit: usize) -> Self {
        let (has_work, progressed) = (Condvar::new(), Condvar::new());
        let (process, on_device) = (Process::current(), AtomicUsize::new(0));
        Self(Arc::new(Shared { process, limit, state: Mutex::default(), has_work, progressed, on_device }))
    }

    /// Runs `future` in the background, in order of arrival except while it waits.
    pub fn spawn(&self, future: impl Future<Output = ()> + Send + 'static) {
        let unfinished = Unfinished::new(&self.0);
        let task = async move {
            let _unfinished = unfinished;
            // A panic drops the future's promises, and that is how the host hears of it.
            let _ = catch(std::pin::pin!(async {
                future.await;
                Ok(())
            }))
            .await;
        };
        let shared = Arc::clone(&self.0);
        let (runnable, task) = async_task::spawn(task, move |runnable| shared.enqueue(runnable));
        task.detach();
        runnable.schedule();
    }

    /// Runs `future` on this thread until it would wait, and from there on in the background.
    pub fn start(&self, future: impl Future<Output = ()> + Send + 'static) {
        let mut future = Box::pin(future);
        if poll_once(future.as_mut()).is_pending() {
            self.spawn(future);
        }
    }

    /// Blocks while too many futures are unfinished and the worker or the device is busy. If both are idle, the futures
    /// may be waiting for the caller. A callback or a stream may be waiting for the caller too, so the wait has a
    /// timeout.
    ///
    /// The caller must hold no future that has started and is not yet spawned.
    pub fn apply_backpressure(&self) {
        let Some(mut state) = self.0.lock().filter(|it| it.unfinished >= self.0.limit && !IS_WORKER.get()) else {
            return;
        };
        // Wait until half the limit is free. Waking after every run would make the host compete with the runs for a
        // core.
        let must_wait = |state: &mut State| {
            let is_busy = state.is_working() || !state.queue.is_empty() || self.0.on_device.load(SeqCst) > 0;
            is_busy && state.unfinished > self.0.limit / 2
        };
        while must_wait(&mut state) {
            let (finished, deadline) =
                (state.finished, Instant::now() + BACKPRESSURE_TIMEOUT * (state.consecutive_timeouts + 1));
            let timed_out = self.0.progressed.wait_while_until(&mut state, must_wait, deadline).timed_out();
            if timed_out && state.finished == finished {
                state.consecutive_timeouts += 1;
                return;
            }
        }
        state.consecutive_timeouts = 0;
    }

    /// Awaits work that the device has been given, and so will end with no more help from the host.
    pub async fn on_device<F: Future + Unpin>(&self, mut work: F) -> F::Output {
        let mut counted = None;
        std::future::poll_fn(|context| {
            let poll = Pin::new(&mut work).poll(context);
            if poll.is_pending() {
                counted.get_or_insert_with(|| OnDevice::new(&self.0));
            }
            poll
        })
        .await
    }

    /// Lets the threads end once their work is done.
    pub fn close(&self) {
        let Some(mut state) = self.0.lock() else { return };
        state.closed = true;
        self.0.has_work.notify_all();
        if !IS_WORKER.get() {
            let deadline = Instant::now() + CLOSE_TIMEOUT;
            self.0.progressed.wait_while_until(&mut state, |state| !state.has_stopped(), deadline);
            if state.has_stopped() {
                state.stopped = 0;
                let workers = std::mem::take(&mut state.workers);
                drop(state);
                workers.into_iter().for_each(|worker| drop(worker.join()));
            }
        }
    }
}

/// Calls host code that may block on other futures of this thread's scheduler. Another worker runs those futures
/// meanwhile.
pub(crate) fn block_in_place<T>(call: impl FnOnce() -> T) -> T {
    struct Blocked(Arc<Shared>);

    impl Drop for Blocked {
        fn drop(&mut self) {
            if let Some(mut state) = self.0.lock() {
                (state.running, state.blocked) = (state.running + 1, state.blocked - 1);
            }
            RUNNING_FOR.set(Some(Arc::clone(&self.0)));
        }
    }

    let _blocked = RUNNING_FOR.take().map(|shared| {
        if let Some(mut state) = shared.lock() {
            (state.running, state.blocked) = (state.running - 1, state.blocked + 1);
            if !state.queue.is_empty() && shared.ensure_worker(&mut state) {
                shared.has_work.notify_one();
            }
        }
        Blocked(shared)
    });
    call()
}

impl Shared {
    /// `None` in a forked child, which has no worker, and where the lock may be held for ever.
    fn lock(&self) -> Option<MutexGuard<'_, State>> {
        (!self.process.is_ancestor()).then(|| self.state.lock())
    }

    /// Starts a worker if all are blocked or stopped. Returns whether one is now available.
    fn ensure_worker(self: &Arc<Self>, state: &mut State) -> bool {
        if state.workers.len() == state.blocked + state.stopped {
            let shared = Arc::clone(self);
            let builder = std::thread::Builder::new().name("tenon-runs".into()).stack_size(STACK_BYTES);
            state.workers.extend(builder.spawn(move || shared.work()).ok());
        }
        state.workers.len() > state.blocked + state.stopped
    }

    fn enqueue(self: &Arc<Self>, runnable: Runnable) {
        if let Some(mut state) = self.lock()
            && self.ensure_worker(&mut state)
        {
            state.queue.push_back(runnable);
            drop(state);
            self.has_work.notify_one();
            return;
        }
        // No worker could be started, so the caller runs the future.
        runnable.run();
    }

    fn work(self: &Arc<Self>) {
        IS_WORKER.set(true);
        RUNNING_FOR.set(Some(Arc::clone(self)));
        let mut state = self.state.lock();
        while !(state.closed && state.unfinished == 0) {
            let Some(runnable) = (if state.running == 0 { state.queue.pop_front() } else { None }) else {
                if self.on_device.load(SeqCst) == 0 {
                    self.progressed.notify_all();
                }
                self.has_work.wait(&mut state);
                continue;
            };
            state.running += 1;
            MutexGuard::unlocked(&mut state, || runnable.run());
            state.running -= 1;
        }
        state.stopped += 1;
        self.progressed.notify_all();
    }
}

/// Counts a future until it finishes or is dropped.
struct Unfinished(Arc<Shared>);

impl Unfinished {
    fn new(shared: &Arc<Shared>) -> Self {
        if let Some(mut state) = shared.lock() {
            state.unfinished += 1;
        }
        Self(Arc::clone(shared))
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some(mut state) = self.0.lock() {
            state.unfinished -= 1;
            state.finished += 1;
            if state.unfinished == self.0.limit / 2 {
                self.0.progressed.notify_all();
            }
            if state.closed {
                self.0.has_work.notify_all();
            }
        }
    }
}

/// Counts a future while it waits for the device.
struct OnDevice<'a>(&'a Shared);

impl<'a> OnDevice<'a> {
    fn new(shared: &'a Shared) -> Self {
        shared.on_device.fetch_add(1, SeqCst);
        Self(shared)
    }
}

impl Drop for OnDevice<'_> {
    fn drop(&mut self) {
        // This may run on any thread. If a worker is busy, that worker notifies the waiting hosts when it becomes idle.
        if self.0.on_device.fetch_sub(1, SeqCst) == 1 && self.0.lock().is_some_and(|state| !state.is_working()) {
            self.0.progressed.notify_all();
        }
    }
}

/// Polls once with a no-op waker. If the future is pending, it must be handed to a scheduler.
pub(crate) fn poll_once<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// Awaits `future`, and turns a panic within it into an error.
pub(crate) fn catch<T>(mut future: Pin<&mut impl Future<Output = Result<T>>>) -> impl Future<Output = Result<T>> {
    std::future::poll_fn(move |context| {
        Error::catch(|| Ok(future.as_mut().poll(context))).unwrap_or_else(|panic| Poll::Ready(Err(panic)))
    })
}
