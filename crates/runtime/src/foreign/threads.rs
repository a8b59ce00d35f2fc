//! The threads to which handlers give tasks. They start when first needed and sleep when idle.

use std::collections::VecDeque;
use std::sync::OnceLock;

use parking_lot::{Condvar, Mutex, MutexGuard};
use tenon_sdk::fork::Process;

use crate::memory::DeviceState;

type Task = Box<dyn FnOnce() + Send>;

struct Pool {
    tasks: VecDeque<Task>,
    threads: usize,
    idle: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { tasks: VecDeque::new(), threads: 0, idle: 0 });
static HAS_TASK: Condvar = Condvar::new();

pub(super) fn count(owner: &DeviceState) -> usize {
    static PROCESSORS: OnceLock<usize> = OnceLock::new();
    owner
        .threads
        .unwrap_or_else(|| *PROCESSORS.get_or_init(|| std::thread::available_parallelism().map_or(1, Into::into)))
}

/// Runs `task` on the pool, or on the caller's thread if no thread can be started, as in a forked child.
pub(super) fn schedule(threads: usize, task: impl FnOnce() + Send + 'static) {
    static PROCESS: OnceLock<Process> = OnceLock::new();
    if !PROCESS.get_or_init(Process::current).is_ancestor() {
        let mut pool = POOL.lock();
        if pool.idle <= pool.tasks.len() && pool.threads < threads {
            pool.threads += usize::from(std::thread::Builder::new().name("tenon-ffi".into()).spawn(work).is_ok());
        }
        if pool.threads > 0 {
            pool.tasks.push_back(Box::new(task));
            HAS_TASK.notify_one();
            return;
        }
    }
    task();
}

fn work() {
    let mut pool = POOL.lock();
    loop {
        if let Some(task) = pool.tasks.pop_front() {
            MutexGuard::unlocked(&mut pool, task);
        } else {
            pool.idle += 1;
            HAS_TASK.wait(&mut pool);
            pool.idle -= 1;
        }
    }
}
