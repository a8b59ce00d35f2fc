//! Surviving a `fork`. The child has none of the parent's other threads, so it must never wait for what they began.
//!
//! This module serves Tenon's own runtime, and makes no promise of stability.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use parking_lot::lock_api;

use crate::{Error, ErrorCode};

static GENERATION: AtomicU32 = AtomicU32::new(1);

/// A process, told apart from its ancestors without a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(u32);

impl Process {
    /// The one that is running.
    pub fn current() -> Self {
        Self(GENERATION.load(Relaxed))
    }

    /// Whether the running process was forked from this one.
    pub fn is_ancestor(self) -> bool {
        self != Self::current()
    }
}

/// Has every later `fork` counted.
pub(crate) fn watch() {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler only changes an atomic. The C library forgets it if this library is unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

pub(crate) fn left_behind() -> Error {
    let message = "this process was forked while the work was under way, and the work stayed with the parent";
    Error::new(ErrorCode::FailedPrecondition, message)
}

/// A lock for brief use. One that was held during a `fork` fails the child's call instead of blocking it.
pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;

/// The generation of the holder's process, or 0.
pub struct RawMutex(AtomicU32);

// SAFETY: only the thread that changes the word from 0 holds the lock, until it stores 0 again.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self(AtomicU32::new(0));
    type GuardMarker = lock_api::GuardNoSend;

    fn lock(&self) {
        if !self.try_lock() {
            self.wait();
        }
    }

    fn try_lock(&self) -> bool {
        self.0.compare_exchange(0, Process::current().0, Acquire, Relaxed).is_ok()
    }

    unsafe fn unlock(&self) {
        self.0.store(0, Release);
    }
}

impl RawMutex {
    #[cold]
    fn wait(&self) {
        for attempt in 0u64.. {
            match (self.0.load(Relaxed), attempt) {
                (0, _) if lock_api::RawMutex::try_lock(self) => return,
                // What it guards may be half changed. The call's guard turns this into its error.
                (holder @ 1.., _) if Process(holder).is_ancestor() => {
                    std::panic::resume_unwind(Box::new(left_behind()))
                }
                (_, ..64) => std::hint::spin_loop(),
                (_, ..128) => std::thread::yield_now(),
                _ => std::thread::sleep(Duration::from_micros(50)),
            }
        }
    }
}
