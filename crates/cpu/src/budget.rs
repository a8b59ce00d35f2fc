//! Limits on the memory that a client's arrays take: its own, and the system's.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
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

    pub fn left(&self) -> usize {
        self.limit - self.in_use.load(Relaxed)
    }

    pub fn give_back(&self, bytes: usize) {
        self.in_use.fetch_sub(bytes, Relaxed);
    }
}

/// The memory that the process could still fill, within the machine and within its control group.
pub(crate) fn available_bytes() -> Option<usize> {
    let (mut system, own) = (System::new().ok()?, sysinfo::Pid::from_u32(std::process::id()));
    system.refresh_memory();
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[own]),
        false,
        ProcessRefreshKind::nothing().without_tasks(),
    );
    let group = system.process(own).and_then(|process| process.cgroup_limits());
    let within_group = group.map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    Some(system.available_memory().min(within_group) as usize)
}
