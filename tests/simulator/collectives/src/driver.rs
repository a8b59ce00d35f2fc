//! The stand-in driver, which is opened by its name as the real libraries do.

use std::ffi::{CString, c_char};

use libloading::Library;
use simulator_driver::{Handle, Status, Vendor};

use crate::{Error, Outcome};

macro_rules! functions {
    ($($field:ident = $cuda:literal $hip:literal ($($ty:ty),*);)*) => {
        pub struct Driver {
            _library: Library,
            $(pub $field: extern "C" fn($($ty),*) -> Status,)*
        }

        impl Driver {
            pub fn open(vendor: Vendor) -> Option<Self> {
                let name = |cuda, hip| if vendor == Vendor::Cuda { cuda } else { hip };
                // SAFETY: opening the driver has no conditions. These are its functions' types, and it checks addresses.
                unsafe {
                    let library = Library::new(name("libcuda.so.1", "libamdhip64.so.6")).ok()?;
                    Some(Self { $($field: *library.get(name($cuda, $hip)).ok()?,)* _library: library })
                }
            }
        }
    };
}

functions! {
    get_context = "cuCtxGetCurrent" "hipCtxGetCurrent" (&mut Handle);
    set_context = "cuCtxSetCurrent" "hipCtxSetCurrent" (Handle);
    get_device = "cuCtxGetDevice" "hipGetDevice" (&mut i32);
    allocate = "cuMemHostAlloc" "hipHostMalloc" (&mut u64, usize, u32);
    free = "cuMemFreeHost" "hipHostFree" (u64);
    synchronize = "cuCtxSynchronize" "hipDeviceSynchronize" ();
    download = "cuMemcpyDtoHAsync_v2" "hipMemcpyDtoHAsync" (u64, u64, usize, Handle);
    upload = "cuMemcpyHtoDAsync_v2" "hipMemcpyHtoDAsync" (u64, u64, usize, Handle);
    call_host = "cuLaunchHostFunc" "hipLaunchHostFunc" (Handle, extern "C" fn(usize), usize);
    relay = "tenon_sim_report" "tenon_sim_report" (*const c_char);
}

pub fn check(status: Status) -> Outcome {
    if status == Status::SUCCESS { Ok(()) } else { Err(Error::Driver) }
}

impl Driver {
    pub fn report(&self, finding: &str) {
        (self.relay)(CString::new(finding).unwrap_or_default().as_ptr());
    }

    pub fn within<T>(&self, context: Handle, body: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
        let mut previous = 0;
        check((self.get_context)(&mut previous)).and_then(|()| check((self.set_context)(context)))?;
        let outcome = body();
        (self.set_context)(previous);
        outcome
    }
}
