//! The part of NCCL's interface that Tenon uses. RCCL's is the same, down to the names and numbers.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use tenon_ir::{ElementType, Reduction};

use crate::driver::{Address, DeviceError, Result, SharedLibrary};

/// 2.18.0, whose layout of [`Config`] every later release accepts.
const VERSION: c_int = 21800;

pub type Status = c_uint;
pub const SUCCESS: Status = 0;
pub const IN_PROGRESS: Status = 7;
/// `ncclUint8`, the type used for all collectives that only move data.
pub const BYTE: c_uint = 1;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct UniqueId(pub [u8; 128]);

#[repr(C)]
pub struct Config {
    size: usize,
    magic: c_uint,
    version: c_uint,
    blocking: c_int,
    /// The size of a cluster, and the fewest and most blocks.
    tuning: [c_int; 3],
    network: *const c_char,
    /// `splitShare`, and what later releases put in the padding after it.
    further: [c_int; 2],
}

impl Config {
    pub fn new(blocks: bool) -> Self {
        const UNSET: c_int = c_int::MIN;
        Self {
            size: size_of::<Self>(),
            magic: 0xcafe_beef,
            version: VERSION as c_uint,
            blocking: blocks.into(),
            tuning: [UNSET; 3],
            network: std::ptr::null(),
            further: [UNSET; 2],
        }
    }
}

macro_rules! functions {
    ($($field:ident = $name:ident($($ty:ty),*) -> $result:ty;)*) => {
        /// Pointers of all kinds are [`Address`]es, and a communicator and a stream come last, in that order.
        pub struct Api {
            pub name: &'static str,
            $(pub $field: unsafe extern "C" fn($($ty),*) -> $result,)*
        }

        impl Api {
            fn find(name: &'static str, library: &SharedLibrary) -> Result<Self> {
                // SAFETY: the types are those of `nccl.h` and `rccl.h`.
                unsafe { Ok(Self { name, $($field: library.function(stringify!($name))?,)* }) }
            }
        }
    };
}

functions! {
    version = ncclGetVersion(*mut c_int) -> Status;
    describe = ncclGetErrorString(Status) -> *const c_char;
    last_error = ncclGetLastError(*mut c_void) -> *const c_char;
    unique_id = ncclGetUniqueId(*mut UniqueId) -> Status;
    open = ncclCommInitRankConfig(*mut Address, c_int, UniqueId, c_int, *mut Config) -> Status;
    destroy = ncclCommDestroy(Address) -> Status;
    abort = ncclCommAbort(Address) -> Status;
    state = ncclCommGetAsyncError(Address, *mut Status) -> Status;
    size = ncclCommCount(Address, *mut c_int) -> Status;
    group_start = ncclGroupStart() -> Status;
    group_end = ncclGroupEnd() -> Status;
    all_reduce = ncclAllReduce(Address, Address, usize, c_uint, c_uint, Address, Address) -> Status;
    reduce_scatter = ncclReduceScatter(Address, Address, usize, c_uint, c_uint, Address, Address) -> Status;
    all_gather = ncclAllGather(Address, Address, usize, c_uint, Address, Address) -> Status;
    send = ncclSend(Address, usize, c_uint, c_int, Address, Address) -> Status;
    receive = ncclRecv(Address, usize, c_uint, c_int, Address, Address) -> Status;
}

impl Api {
    pub fn load(name: &'static str, library: &SharedLibrary) -> Result<Self> {
        let (api, mut version) = (Self::find(name, library)?, 0);
        // SAFETY: the pointer is to an integer.
        api.check(unsafe { (api.version)(&mut version) })?;
        if version < VERSION {
            let (major, minor) = (version / 10_000, version / 100 % 100);
            return Err(DeviceError::Unavailable(format!("{name} is {major}.{minor}, and Tenon needs 2.18 or later")));
        }
        Ok(api)
    }

    /// A call that is still in progress has not failed.
    pub fn check(&self, status: Status) -> Result<()> {
        if [SUCCESS, IN_PROGRESS].contains(&status) {
            return Ok(());
        }
        // SAFETY: both give null or text that the library keeps, and the second ignores its argument.
        let [what, why] = unsafe { [(self.describe)(status), (self.last_error)(std::ptr::null_mut())] }.map(|text| {
            // SAFETY: as above.
            if text.is_null() { "".into() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy() }
        });
        let why = if why.trim().is_empty() { String::new() } else { format!(": {}", why.trim()) };
        Err(DeviceError::Unavailable(format!("{} failed with status {status}, {what}{why}", self.name)))
    }

    /// Makes the calls within one NCCL group, so that a single thread can drive several devices.
    pub fn together(&self, calls: impl FnOnce() -> Result<()>) -> Result<()> {
        // SAFETY: these take nothing, and come as a pair on one thread.
        unsafe {
            self.check((self.group_start)())?;
            calls().and(self.check((self.group_end)()))
        }
    }
}

pub fn data_type(element: ElementType) -> Result<c_uint> {
    Ok(match element {
        ElementType::I32 => 2,
        ElementType::U32 => 3,
        ElementType::I64 => 4,
        ElementType::U64 => 5,
        ElementType::F32 => 7,
        ElementType::F64 => 8,
        other => return Err(DeviceError::Bug(format!("a reduction of {other} between devices"))),
    })
}

pub fn operation(reduction: Reduction) -> c_uint {
    match reduction {
        Reduction::Sum => 0,
        Reduction::Product => 1,
        Reduction::Maximum => 2,
        Reduction::Minimum => 3,
    }
}
