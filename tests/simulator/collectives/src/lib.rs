//! What NCCL and RCCL have in common, which is all that Tenon uses of them.
//!
//! - It is built on the stand-in driver's own interface. A collective is a copy to pinned memory, a host function that
//!   trades with the other ranks, and a copy back. So the driver checks its bounds and its order like any other work's.
//! - As with the real kernels, a rank's stream waits until its peers come or its communicator is aborted.
//! - Ranks trade through files, so they may be in different processes.

mod communicator;
mod driver;
mod exports;
mod mailbox;
mod operation;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
pub use simulator_driver::{Handle, Out, Vendor};

use crate::communicator::Communicator;
use crate::driver::Driver;
pub use crate::operation::{Kind, Operation};

pub const VERSION: i32 = 22_707;
const IN_PROGRESS: u32 = 7;

#[derive(Clone)]
pub enum Error {
    /// The driver refused the work.
    Driver,
    InProgress,
    // The rest are findings.
    Invalid(String),
    Misused(String),
}

impl Error {
    fn status(&self) -> u32 {
        match self {
            Self::Driver => 1,
            Self::Invalid(_) => 4,
            Self::Misused(_) => 5,
            Self::InProgress => IN_PROGRESS,
        }
    }
}

pub type Outcome<T = ()> = Result<T, Error>;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct UniqueId([u8; 128]);

/// The start of `ncclConfig_t`.
#[repr(C)]
pub struct Config {
    size: usize,
    magic: u32,
    _version: u32,
    blocking: i32,
}

/// The calls since `ncclGroupStart`, for each communicator. A new one has none.
type Calls = Vec<(Arc<Communicator>, Vec<Operation>)>;

thread_local! {
    /// The depth of this thread's group, and its calls.
    static GROUP: RefCell<(usize, Calls)> = RefCell::default();
    /// The communicators of this thread's last group, if they do not block and have had no call on it since. Releases
    /// 2.19 to 2.25 crash if the thread starts a group with any other.
    static UNFINISHED: RefCell<Vec<Weak<Communicator>>> = RefCell::default();
}

pub struct Library {
    vendor: Vendor,
    driver: OnceLock<Option<Driver>>,
    /// The last handle, and the live ones.
    communicators: Mutex<(Handle, BTreeMap<Handle, Arc<Communicator>>)>,
    operations: AtomicU64,
}

fn put<T>(out: Out<T>, value: T) -> Outcome {
    simulator_driver::put(out, value).map_err(|_| Error::Invalid("a pointer to a result is null".into()))
}

fn finish_last_group(communicator: &Arc<Communicator>) {
    UNFINISHED.with_borrow_mut(|last| {
        if last.iter().any(|it| it.as_ptr() == Arc::as_ptr(communicator)) {
            last.clear();
        }
    });
}

impl Library {
    pub const fn new(vendor: Vendor) -> Self {
        let communicators = Mutex::new((0x5300_0000, BTreeMap::new()));
        Self { vendor, driver: OnceLock::new(), communicators, operations: AtomicU64::new(0) }
    }

    fn driver(&'static self) -> Outcome<&'static Driver> {
        self.driver.get_or_init(|| Driver::open(self.vendor)).as_ref().ok_or(Error::Driver)
    }

    /// Runs one call of the C interface.
    pub fn enter(&'static self, call: &str, body: impl FnOnce() -> Outcome) -> u32 {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
        let Err(error) = outcome.unwrap_or(Err(Error::Misused("the simulator panicked".into()))) else { return 0 };
        if let Error::Invalid(text) | Error::Misused(text) = &error {
            let finding = format!("bad call: {text}; in {call}");
            self.driver().map_or_else(|_| simulator_driver::report(&finding), |driver| driver.report(&finding));
        }
        error.status()
    }

    pub fn version(&self, out: Out<i32>) -> Outcome {
        put(out, VERSION)
    }

    pub fn unique_id(&self, out: Out<UniqueId>) -> Outcome {
        let mut id = UniqueId([0; _]);
        // The generator's seed is the time and the thread, which two processes may share.
        fastrand::fill(&mut id.0[..12]);
        id.0[12..16].copy_from_slice(&std::process::id().to_le_bytes());
        put(out, id)
    }

    pub fn open(
        &'static self,
        out: Out<Handle>,
        size: i32,
        id: UniqueId,
        rank: i32,
        config: Option<&Config>,
    ) -> Outcome {
        if !(0..size).contains(&rank) {
            return Err(Error::Invalid(format!("rank {rank} is not among {size}")));
        }
        let blocks = match config {
            Some(config) if config.magic != 0xcafe_beef || config.size < size_of::<Config>() => {
                return Err(Error::Invalid("the configuration was not made by NCCL_CONFIG_INITIALIZER".into()));
            }
            config => config.is_none_or(|config| config.blocking != 0),
        };
        let name = id.0[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        let new = Arc::new(Communicator::new(self.driver()?, name, rank as usize, size as usize, blocks)?);
        {
            let (last, live) = &mut *self.communicators.lock();
            if live.values().any(|other| other.shares_a_device_with(&new)) {
                return Err(Error::Misused("two ranks of a communicator are on one device".into()));
            }
            *last += 16;
            put(out, *last)?;
            live.insert(*last, Arc::clone(&new));
        }
        self.add(new, None)
    }

    fn communicator(&self, handle: Handle) -> Outcome<Arc<Communicator>> {
        let found = self.communicators.lock().1.get(&handle).cloned();
        found.ok_or_else(|| Error::Invalid(format!("{handle:#x} is not a live communicator")))
    }

    /// Without `aborts`, this waits for the communicator's work.
    pub fn close(&self, handle: Handle, aborts: bool) -> Outcome {
        let communicator = self.communicator(handle)?;
        self.communicators.lock().1.remove(&handle);
        communicator.close(aborts);
        Ok(())
    }

    pub fn state(&self, handle: Handle, out: Out<u32>) -> Outcome {
        put(out, self.communicator(handle)?.advance().map_or_else(|error| error.status(), |()| 0))
    }

    pub fn size(&self, handle: Handle, out: Out<i32>) -> Outcome {
        let communicator = self.communicator(handle)?;
        finish_last_group(&communicator);
        put(out, communicator.size as i32)
    }

    pub fn call(&self, handle: Handle, operation: Operation) -> Outcome {
        let communicator = self.communicator(handle)?;
        finish_last_group(&communicator);
        communicator.accept(&operation)?;
        self.operations.fetch_add(1, SeqCst);
        self.add(communicator, Some(operation))
    }

    fn add(&self, communicator: Arc<Communicator>, operation: Option<Operation>) -> Outcome {
        if UNFINISHED.with_borrow(|last| last.iter().any(|it| it.strong_count() > 0)) {
            return Err(Error::Misused("this thread's last group, on another communicator, is not finished".into()));
        }
        self.start_group()?;
        GROUP.with_borrow_mut(|(_, calls)| {
            match calls.iter_mut().find(|(known, _)| Arc::ptr_eq(known, &communicator)) {
                Some((_, operations)) => operations.extend(operation),
                None => calls.push((communicator, operation.into_iter().collect())),
            }
        });
        self.end_group()
    }

    pub fn start_group(&self) -> Outcome {
        GROUP.with_borrow_mut(|(depth, _)| *depth += 1);
        Ok(())
    }

    pub fn end_group(&self) -> Outcome {
        let calls = GROUP.with_borrow_mut(|(depth, calls)| {
            *depth = depth.checked_sub(1).ok_or_else(|| Error::Misused("no group has been started".into()))?;
            Ok(if *depth == 0 { std::mem::take(calls) } else { Vec::new() })
        })?;
        let unfinished = calls.iter().filter(|(it, _)| !it.blocks).map(|(it, _)| Arc::downgrade(it));
        UNFINISHED.with_borrow_mut(|last| last.extend(unfinished));
        communicator::run_group(calls)
    }

    pub fn counter(&self, name: &[u8], out: Out<u64>) -> Outcome {
        match name {
            b"operations" => put(out, self.operations.load(SeqCst)),
            b"live_communicators" => put(out, self.communicators.lock().1.len() as u64),
            _ => Err(Error::Invalid(format!("there is no counter {:?}", String::from_utf8_lossy(name)))),
        }
    }
}
