//! Surviving a `fork`. The child has none of the parent's other threads, so it must never wait for what they began.
//!
//! Whatever depends on a thread notes its [`Process`], and checks that before it waits. [`Mutex`] does so for locks.
//!
//! This module serves Tenon's own runtime, and makes no promise of stability.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use parking_lot::lock_api;

use crate::{Error, ErrorCode};

/// Grows in the child of each `fork`. It is 0 until forks are being counted.
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// A process, told apart from its ancestors without a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(u32);

impl Process {
    /// The one that is running.
    pub fn current() -> Self {
        if GENERATION.load(Relaxed) == 0 {
            count_forks();
        }
        Self(GENERATION.load(Relaxed))
    }

    /// Whether the running process was forked from this one.
    pub fn is_ancestor(self) -> bool {
        self != Self::current()
    }
}

/// Two threads may both get here, which only makes each fork count twice.
#[cold]
fn count_forks() {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler only changes an atomic. The C library forgets it if this library is unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    let _ = GENERATION.compare_exchange(0, 1, Relaxed, Relaxed);
}

pub(crate) fn forked_error() -> Error {
    let message = "this process was forked while the work was under way, and the work stayed with the parent";
    Error::new(ErrorCode::FailedPrecondition, message)
}

/// A lock for short critical sections. If it was held during a `fork`, locking it in the child fails the call instead
/// of blocking.
pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;

/// Takes the lock, unless it was held during a `fork`. This suits a cache, which the child can do without.
pub fn lock_unless_orphaned<T>(mutex: &Mutex<T>) -> Option<lock_api::MutexGuard<'_, RawMutex, T>> {
    // SAFETY: the raw lock is only taken here, and a guard is made only if that succeeded.
    unsafe { mutex.raw().acquire().then(|| mutex.make_guard_unchecked()) }
}

/// The generation of the holder's process, or 0.
pub struct RawMutex(AtomicU32);

// SAFETY: only the thread that changes the word from 0 holds the lock, until it stores 0 again.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self(AtomicU32::new(0));
    type GuardMarker = lock_api::GuardNoSend;

    fn lock(&self) {
        if !self.acquire() {
            // The guarded data may be half updated. `Error::catch` at the entry point turns this unwind into an error.
            std::panic::resume_unwind(Box::new(forked_error()));
        }
    }

    fn try_lock(&self) -> bool {
        self.0.compare_exchange(0, Process::current().0, Acquire, Relaxed).is_ok()
    }

    unsafe fn unlock(&self) {
        self.0.store(0, Release);
    }
}

/// A contended lock spins up to the first attempt count, yields up to the second, and then sleeps between attempts.
/// Spinning longer would take a briefly held lock sooner, but waste a core when the holder is descheduled.
const SPIN_UNTIL: u64 = 64;
const YIELD_UNTIL: u64 = 128;
const RETRY_SLEEP: Duration = Duration::from_micros(50);

impl RawMutex {
    /// Takes the lock, or gives `false` if its holder stayed behind in a parent process.
    fn acquire(&self) -> bool {
        let mut attempts = 0u64;
        loop {
            match (self.0.load(Relaxed), attempts) {
                (0, _) if lock_api::RawMutex::try_lock(self) => return true,
                (holder @ 1.., _) if Process(holder).is_ancestor() => return false,
                (_, ..SPIN_UNTIL) => std::hint::spin_loop(),
                (_, ..YIELD_UNTIL) => std::thread::yield_now(),
                _ => std::thread::sleep(RETRY_SLEEP),
            }
            attempts += 1;
        }
    }
}
