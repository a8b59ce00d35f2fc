//! A limit on the memory that a client's arrays take.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tenon_runtime::device::DeviceError;

pub(crate) struct Budget {
    limit: usize,
    in_use: AtomicUsize,
}

impl Budget {
    /// A share of the machine's memory.
    pub fn of_memory(fraction: f64) -> Self {
        // SAFETY: `sysconf` has no preconditions.
        let [pages, page_bytes] = [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
        Self { limit: (pages as f64 * page_bytes as f64 * fraction) as usize, in_use: AtomicUsize::new(0) }
    }

    pub fn take(&self, bytes: usize) -> Result<(), DeviceError> {
        let (limit, grown) = (self.limit, |in_use: usize| in_use.checked_add(bytes).filter(|&it| it <= self.limit));
        self.in_use.try_update(Relaxed, Relaxed, grown).map(drop).map_err(|in_use| {
            DeviceError::Exhausted(format!(
                "cannot allocate {bytes} bytes: {in_use} are in use, of the {limit} that memory_fraction allows"
            ))
        })
    }

    pub fn give_back(&self, bytes: usize) {
        self.in_use.fetch_sub(bytes, Relaxed);
    }
}
