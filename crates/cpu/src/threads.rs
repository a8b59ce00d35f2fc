//! The threads that a client's devices share.

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_runtime::fork::Mutex;
use tenon_runtime::links::Threads;

use crate::pool::Pool;

/// Devices run concurrently only if that keeps at least this many tenths of the threads busy.
const MIN_BUSY_TENTHS: usize = 7;

thread_local! {
    /// While devices run concurrently, the pool of the device that this thread is running.
    static SHARE: RefCell<Option<Arc<Pool>>> = const { RefCell::new(None) };
}

pub(crate) struct SharedThreads {
    all: Pool,
    /// The per-device pools for concurrent runs, keyed by the number of threads in each.
    shares: Mutex<FxHashMap<usize, Vec<Arc<Pool>>>>,
}

impl SharedThreads {
    pub fn new(threads: Option<usize>) -> Self {
        Self { all: Pool::new(threads), shares: Mutex::default() }
    }

    pub fn count(&self) -> usize {
        self.all.threads()
    }

    /// Calls `work` with the pool of the device that this thread is running.
    pub fn with_pool<T>(&self, work: impl FnOnce(&Pool) -> T) -> T {
        SHARE.with_borrow(|share| work(share.as_deref().unwrap_or(&self.all)))
    }

    fn shares(&self, devices: usize, threads: usize) -> Vec<Arc<Pool>> {
        let mut shares = self.shares.lock();
        let pools = shares.entry(threads).or_default();
        pools.resize_with(pools.len().max(devices), || Arc::new(Pool::new(Some(threads))));
        pools[..devices].to_vec()
    }
}

impl Threads for SharedThreads {
    fn side_by_side(&self, devices: usize, task: &(dyn Fn(usize) + Sync)) {
        struct Restore(Option<Arc<Pool>>);

        impl Drop for Restore {
            fn drop(&mut self) {
                SHARE.set(self.0.take());
            }
        }

        let each = (self.count() / devices.max(1)).max(1);
        let capacity = (devices * each).next_multiple_of(self.count());
        if devices <= 1 || 10 * devices * each < MIN_BUSY_TENTHS * capacity {
            return (0..devices).for_each(task);
        }
        let shares = self.shares(devices, each);
        self.all.run(devices, &|device| {
            let _restore = Restore(SHARE.replace(Some(Arc::clone(&shares[device]))));
            task(device);
        });
    }

    fn spread(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        self.with_pool(|pool| pool.run(tasks, task));
    }
}
