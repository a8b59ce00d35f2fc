//! Starting and ending MPI, once in a process.
//!
//! Those calls wait for every other process without limit, and belong to one thread. So they have a thread of their own,
//! which others wait for only as long as they choose.

use std::ffi::{c_int, c_void};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use parking_lot::RwLock;
use tenon_runtime::device::DeviceError;
use tenon_runtime::fork::Process;

use super::api::{ANY_THREADS, Api, Result};

type Errand = Box<dyn FnOnce() + Send>;

pub(super) struct Library {
    pub api: Api,
    errands: Sender<Errand>,
    /// Whether Tenon started it, once it has started.
    started: OnceLock<Result<bool>>,
    /// Read while MPI is being called.
    has_ended: RwLock<bool>,
    /// Some process may never come to the end, so this one must not wait there.
    is_spoiled: AtomicBool,
    process: Process,
}

static LIBRARY: OnceLock<Result<Library>> = OnceLock::new();

unsafe extern "C" {
    /// Like `atexit`, with the status. glibc has it.
    fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

impl Library {
    /// The first call decides which library it is.
    pub fn get(named: Option<&Path>) -> Result<&'static Self> {
        LIBRARY.get_or_init(|| Self::open(named)).as_ref().map_err(Clone::clone)
    }

    fn open(named: Option<&Path>) -> Result<Self> {
        let (api, (errands, inbox)) = (Api::open(named)?, channel::<Errand>());
        super::spawn(move || inbox.into_iter().for_each(|errand| errand()))?;
        let (started, process) = (OnceLock::new(), Process::current());
        Ok(Self { api, errands, started, has_ended: false.into(), is_spoiled: false.into(), process })
    }

    /// Calls `work` on MPI's thread once MPI has started. `None` if the two together take longer than `timeout`.
    pub fn collectively<T: Send + 'static>(
        &'static self,
        timeout: Duration,
        work: impl FnOnce(&Api) -> Result<T> + Send + 'static,
    ) -> Option<Result<T>> {
        let (sender, outcome) = channel();
        let errand =
            move || _ = sender.send(self.started.get_or_init(|| self.start()).clone().and_then(|_| work(&self.api)));
        self.errands.send(Box::new(errand)).ok()?;
        outcome.recv_timeout(timeout).inspect_err(|_| self.spoil()).ok()
    }

    fn start(&self) -> Result<bool> {
        let is_ours = self.api.start()?;
        // SAFETY: the function may be called at any time, since this library is never unloaded.
        unsafe { on_exit(end, std::ptr::null_mut()) };
        if self.api.ask(self.api.threading)? < ANY_THREADS {
            return Err(DeviceError::Unavailable(
                "MPI was started without MPI_THREAD_MULTIPLE, which Tenon needs".into(),
            ));
        }
        Ok(is_ours)
    }

    /// Makes calls that do not wait for another process.
    pub fn call<T>(&self, calls: impl FnOnce(&Api) -> Result<T>) -> Result<T> {
        if self.process.is_ancestor() {
            return Err(DeviceError::Unavailable("a forked process cannot use its parent's MPI".into()));
        }
        let has_ended = self.has_ended.read_recursive();
        if *has_ended || self.api.ask(self.api.is_finalized)? != 0 {
            return Err(DeviceError::Unavailable("MPI has been finalized".into()));
        }
        calls(&self.api)
    }

    pub fn spoil(&self) {
        self.is_spoiled.store(true, SeqCst);
    }
}

/// A launcher takes a process that exits without finalizing for one that failed, and ends the job. That is just what
/// should happen after a failure, when finalizing would wait for processes that wait for this one.
extern "C" fn end(status: c_int, _: *mut c_void) {
    let Some(Ok(library)) = LIBRARY.get() else { return };
    if library.process.is_ancestor() {
        return;
    }
    *library.has_ended.write() = true;
    if status == 0 && matches!(library.started.get(), Some(Ok(true))) && !library.is_spoiled.load(SeqCst) {
        let (api, (sender, ended)) = (&library.api, channel::<()>());
        let _ = library.errands.send(Box::new(move || {
            if api.ask(api.is_finalized).is_ok_and(|is_finalized| is_finalized == 0) {
                // SAFETY: this is the thread that started MPI, and no other calls it any more.
                unsafe { (api.finalize)() };
            }
            drop(sender);
        }));
        let _ = ended.recv();
    }
}
