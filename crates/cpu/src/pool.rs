//! A fork-join thread pool in which the caller works.
//!
//! A job is a range of task numbers, dealt out as one contiguous share for each thread. A thread takes tasks from the
//! front of its own share, and then from the back of the others. A share and all that a thread needs to run it lie in
//! one cache line, on which its owner spins.
//!
//! No job depends on a worker turning up, because the caller takes whatever is left. That is why workers may sleep,
//! fail to start, or be missing after a `fork`.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, fence};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, TryLockError};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use tenon_runtime::float_mode::{is_flushing, with_flushing};

/// How long a waiting thread keeps its core to itself before it starts offering it to others.
const SPIN: Duration = Duration::from_micros(20);
/// How long an idle worker stays awake: enough to bridge the serial steps of a program, and a host's next call.
const STAY_AWAKE: Duration = Duration::from_micros(300);
/// How long a caller polls for the last tasks before it naps between looks.
const PATIENCE: Duration = Duration::from_millis(5);
const MAX_THREADS: usize = 1024;

type Task<'a> = dyn Fn(usize) + Sync + 'a;

pub struct Pool {
    shared: Arc<Shared>,
    /// Held by the one caller that the workers are serving. It is never waited for.
    crew: Mutex<Crew>,
}

#[derive(Default)]
struct Crew {
    workers: Vec<JoinHandle<()>>,
    /// How many workers have been asked to start.
    attempted: usize,
    /// The process that the workers run in.
    process: u32,
}

struct Shared {
    /// The caller's, then each worker's.
    shares: Box<[Share]>,
    stop: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// Two cache lines, since processors fetch them in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Share {
    /// The unclaimed tasks: the first in the low half, and the end in the high half.
    range: AtomicU64,
    /// The tasks that have not returned, claimed or not.
    unfinished: AtomicU32,
    /// The address of the caller's `&Task`. Valid while `unfinished` is not 0.
    task: AtomicPtr<()>,
    /// How many shares the job has.
    width: AtomicU32,
    asleep: AtomicBool,
    owner: OnceLock<Thread>,
}

impl Pool {
    /// A pool of `threads` threads, the caller included. The default follows CPU affinity and the container's quota.
    pub fn new(threads: Option<usize>) -> Self {
        let threads = threads.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from));
        let shares = (0..threads.clamp(1, MAX_THREADS)).map(|_| Share::default()).collect();
        let shared = Shared { shares, stop: AtomicBool::new(false), panic: Mutex::new(None) };
        Self { shared: Arc::new(shared), crew: Mutex::default() }
    }

    pub fn threads(&self) -> usize {
        self.shared.shares.len()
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

    fn share(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let width = tasks.min(self.threads());
        if width <= 1 {
            return (0..tasks).for_each(task);
        }
        if u32::try_from(tasks).is_err() {
            let group = tasks.div_ceil(1 << 20);
            return self.share(tasks.div_ceil(group), &|it| (it * group..tasks).take(group).for_each(task));
        }
        let mut crew = match self.crew.try_lock() {
            Ok(crew) => crew,
            Err(TryLockError::Poisoned(crew)) => crew.into_inner(),
            Err(TryLockError::WouldBlock) => return (0..tasks).for_each(task),
        };
        if crew.attempted + 1 < width {
            crew.grow(&self.shared, width - 1);
        }

        let shares = &self.shared.shares[..width];
        // The caller's share comes last, so that no worker sees it before its own and steals from it.
        for (position, share) in shares.iter().enumerate().rev() {
            let (first, end) = (tasks * position / width, tasks * (position + 1) / width);
            share.task.store((&raw const task).cast_mut().cast(), Relaxed);
            share.width.store(width as u32, Relaxed);
            share.unfinished.store((end - first) as u32, Relaxed);
            share.range.store((end as u64) << 32 | first as u64, Release);
        }
        fence(SeqCst);
        self.shared.wake_two(shares);
        for (position, share) in shares.iter().enumerate() {
            while self.shared.run_one(share, position == 0) {}
        }
        for share in shares {
            let finished = || share.unfinished.load(Acquire) == 0;
            if !poll(PATIENCE, finished) {
                nap_until(finished);
            }
        }

        let panic = self.shared.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        drop(crew);
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let crew = self.crew.get_mut().unwrap_or_else(PoisonError::into_inner);
        self.shared.stop.store(true, SeqCst);
        for worker in crew.workers.drain(..) {
            if crew.process == std::process::id() {
                worker.thread().unpark();
                // A worker catches its tasks' panics, so it has nothing to report.
                let _ = worker.join();
            } else {
                // The thread stayed behind in the parent process.
                std::mem::forget(worker);
            }
        }
    }
}

impl Crew {
    #[cold]
    fn grow(&mut self, shared: &Arc<Shared>, workers: usize) {
        if self.attempted == 0 {
            self.process = std::process::id();
        }
        if self.process == std::process::id() {
            for position in self.attempted + 1..=workers {
                let shared = shared.clone();
                let builder = thread::Builder::new().name(format!("tenon-cpu-{position}"));
                self.workers.extend(builder.spawn(move || shared.work(position)));
            }
        }
        self.attempted = workers;
    }
}

impl Share {
    fn has_tasks(&self) -> bool {
        let range = self.range.load(Relaxed);
        (range as u32) < (range >> 32) as u32
    }

    fn claim(&self, from_front: bool) -> Option<usize> {
        let step = if from_front { 1 } else { (1u64 << 32).wrapping_neg() };
        let shrink = |range: u64| ((range as u32) < (range >> 32) as u32).then(|| range.wrapping_add(step));
        let range = self.range.fetch_update(AcqRel, Relaxed, shrink).ok()?;
        Some(if from_front { range as u32 as usize } else { (range >> 32) as usize - 1 })
    }
}

impl Shared {
    /// Runs one of a share's tasks, unless none is left.
    fn run_one(&self, share: &Share, from_front: bool) -> bool {
        let Some(number) = share.claim(from_front) else { return false };
        // SAFETY: The claim read a range that was released after this pointer was stored. The caller that stored it
        // neither returns nor starts another job until the claimed task is counted below.
        let task = unsafe { *share.task.load(Relaxed).cast::<&Task<'_>>() };
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| task(number))) {
            self.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(panic);
        }
        share.unfinished.fetch_sub(1, Release);
        true
    }

    /// Wakes up to two sleepers that have work. Each wakes two more, so that nobody makes many system calls.
    fn wake_two(&self, shares: &[Share]) {
        let needed =
            |share: &&Share| share.asleep.load(Relaxed) && share.has_tasks() && share.asleep.swap(false, AcqRel);
        shares.iter().filter(needed).take(2).filter_map(|share| share.owner.get()).for_each(Thread::unpark);
    }

    fn work(&self, position: usize) {
        let own = &self.shares[position];
        own.owner.get_or_init(thread::current);
        let called = || own.has_tasks() || self.stop.load(Relaxed);
        while !self.stop.load(Relaxed) {
            while self.run_one(own, true) {}
            let width = own.width.load(Relaxed) as usize;
            for victim in (position + 1..width).chain(0..position) {
                while self.shares[victim].has_tasks() && !own.has_tasks() && self.run_one(&self.shares[victim], false) {
                }
            }
            if !poll(STAY_AWAKE, called) {
                own.asleep.store(true, Release);
                fence(SeqCst);
                if !called() {
                    thread::park();
                }
                own.asleep.store(false, Relaxed);
                self.wake_two(&self.shares);
            }
        }
    }
}

/// Whether `ready` came to hold within about `limit`.
fn poll(limit: Duration, ready: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..32 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        let waited = start.get_or_insert_with(Instant::now).elapsed();
        if waited > limit {
            return false;
        } else if waited > SPIN {
            thread::yield_now();
        }
    }
}

#[cold]
fn nap_until(ready: impl Fn() -> bool) {
    while !ready() {
        thread::sleep(Duration::from_micros(50));
    }
}
