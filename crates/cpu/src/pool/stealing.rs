//! The pool's lock-free part: dealing out a job's tasks, and work stealing.
//!
//! A job is a range of task numbers, dealt out as one contiguous share for each thread. A thread takes tasks from the
//! front of its own share, and then from the back of the others. A share and all that a thread needs to run it lie in
//! one cache line, on which its owner spins.
//!
//! Atomics and waiting come from the parent's `sync` module, so that a test can run this file under loom.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::{Mutex, OnceLock, PoisonError};

use super::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, fence};
use super::sync::thread::{self, Thread};
use super::sync::{poll_briefly, wait_until};

type Task<'a> = dyn Fn(usize) + Sync + 'a;

pub(super) struct Shared {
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
    pub fn new(threads: usize) -> Self {
        let shares = (0..threads).map(|_| Share::default()).collect();
        Self { shares, stop: AtomicBool::new(false), panic: Mutex::new(None) }
    }

    pub fn threads(&self) -> usize {
        self.shares.len()
    }

    /// Has each worker return from [`work`](Self::work), once it is unparked.
    pub fn stop(&self) {
        self.stop.store(true, SeqCst);
    }

    /// Runs a job on the first `width` threads, and gives the first panic of its tasks.
    ///
    /// # Safety
    ///
    /// No other job is running, and `tasks` fits in 32 bits.
    pub unsafe fn run(&self, tasks: usize, width: usize, task: &Task<'_>) -> Option<Box<dyn Any + Send>> {
        let shares = &self.shares[..width];
        // The caller's share comes last, so that no worker sees it before its own and steals from it.
        for (position, share) in shares.iter().enumerate().rev() {
            let (first, end) = (tasks * position / width, tasks * (position + 1) / width);
            share.task.store((&raw const task).cast_mut().cast(), Relaxed);
            share.width.store(width as u32, Relaxed);
            share.unfinished.store((end - first) as u32, Relaxed);
            share.range.store((end as u64) << 32 | first as u64, Release);
        }
        // With the fence in `work`, either this thread sees a worker asleep, or that worker sees its tasks.
        fence(SeqCst);
        self.wake_two(shares);
        for (position, share) in shares.iter().enumerate() {
            while self.run_one(share, position == 0) {}
        }
        shares.iter().for_each(|share| wait_until(|| share.unfinished.load(Acquire) == 0));
        self.panic.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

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

    /// The main loop of the worker that owns the share at `position`.
    pub fn work(&self, position: usize) {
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
            if !poll_briefly(called) {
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
