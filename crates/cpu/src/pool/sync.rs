//! How the pool's threads wait: they spin, then yield, then sleep.

pub use std::sync::atomic;
pub use std::thread;
use std::time::{Duration, Instant};

/// How long a waiting thread keeps its core to itself before it starts offering it to others.
const SPIN: Duration = Duration::from_micros(20);
/// How long an idle worker stays awake: enough to bridge the serial steps of a program, and a host's next call.
const STAY_AWAKE: Duration = Duration::from_micros(300);
/// How long a caller polls for the last tasks before it sleeps between polls.
const STAY_POLLING: Duration = Duration::from_millis(5);
const POLL_INTERVAL: Duration = Duration::from_micros(50);

/// Polls `ready` for as long as an idle worker stays awake. Returns whether it became true.
pub fn poll_briefly(ready: impl Fn() -> bool) -> bool {
    poll(STAY_AWAKE, ready)
}

pub fn wait_until(ready: impl Fn() -> bool) {
    if !poll(STAY_POLLING, &ready) {
        while !ready() {
            thread::sleep(POLL_INTERVAL);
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
