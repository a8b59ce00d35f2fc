//! A fork-join thread pool in which the caller works.
//!
//! A job never depends on a worker, because the caller runs every task that is left. So workers may sleep, fail to
//! start, or be missing after a `fork`.

mod stealing;
mod sync;

use std::panic::resume_unwind;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use tenon_runtime::float_mode::{is_flushing, with_flushing};
use tenon_runtime::fork::{Mutex, Process};

use self::stealing::Shared;

const MAX_THREADS: usize = 1024;

pub struct Pool {
    shared: Arc<Shared>,
    /// Locked by the caller whose job the workers are running. Other callers only try the lock, and never block on it.
    workers: Mutex<Workers>,
}

#[derive(Default)]
struct Workers {
    threads: Vec<JoinHandle<()>>,
    /// How many have been asked to start.
    attempted: usize,
    /// The process that they run in, once any has started.
    process: Option<Process>,
}

impl Pool {
    /// A pool of `threads` threads, the caller included. The default follows CPU affinity and the container's quota.
    pub fn new(threads: Option<usize>) -> Self {
        let threads = threads.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from));
        Self { shared: Arc::new(Shared::new(threads.clamp(1, MAX_THREADS))), workers: Mutex::default() }
    }

    pub fn threads(&self) -> usize {
        self.shared.threads()
    }

    /// Calls `task` once with each number below `tasks`, and returns when all calls have. If the workers are serving
    /// another call, this one runs on the calling thread alone. A task's panic is raised again here.
    ///
    /// Tasks flush subnormal numbers if the caller does.
    pub fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        if is_flushing() {
            // Any worker that starts now inherits the default mode.
            with_flushing(false, || self.share(tasks, &|number| with_flushing(true, || task(number))));
        } else {
            self.share(tasks, task);
        }
    }

    /// Like [`run`](Self::run), for tasks that may fail. All of them run, and one of their errors is returned.
    pub fn try_run<E: Send + Sync>(
        &self,
        tasks: usize,
        task: &(dyn Fn(usize) -> Result<(), E> + Sync),
    ) -> Result<(), E> {
        let failure = OnceLock::new();
        self.run(tasks, &|number| drop(task(number).map_err(|error| failure.set(error))));
        failure.into_inner().map_or(Ok(()), Err)
    }

    fn share(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let width = tasks.min(self.threads());
        if width <= 1 {
            return (0..tasks).for_each(task);
        }
        if u32::try_from(tasks).is_err() {
            let group = tasks.div_ceil(1 << 20);
            return self.share(tasks.div_ceil(group), &|it| (it * group..tasks).take(group).for_each(task));
        }
        let Some(mut workers) = self.workers.try_lock() else { return (0..tasks).for_each(task) };
        if workers.attempted + 1 < width {
            workers.grow(&self.shared, width - 1);
        }
        // SAFETY: the lock keeps other jobs out, and a count beyond 32 bits was split above.
        if let Some(panic) = unsafe { self.shared.run(tasks, width, task) } {
            resume_unwind(panic);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let workers = self.workers.get_mut();
        self.shared.stop();
        for worker in workers.threads.drain(..) {
            if workers.process.is_some_and(Process::is_ancestor) {
                // The thread stayed behind in the parent process.
                std::mem::forget(worker);
            } else {
                worker.thread().unpark();
                // A worker catches its tasks' panics, so it has nothing to report.
                let _ = worker.join();
            }
        }
    }
}

impl Workers {
    #[cold]
    fn grow(&mut self, shared: &Arc<Shared>, count: usize) {
        if !self.process.get_or_insert_with(Process::current).is_ancestor() {
            for position in self.attempted + 1..=count {
                let shared = shared.clone();
                let builder = thread::Builder::new().name(format!("tenon-cpu-{position}"));
                self.threads.extend(builder.spawn(move || shared.work(position)));
            }
        }
        self.attempted = count;
    }
}
