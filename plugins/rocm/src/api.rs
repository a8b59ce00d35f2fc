//! The HIP runtime's functions, and what its statuses mean.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use hip_sys::hiprt::{
    self, hipDeviceptr_t, hipError_t, hipEvent_t, hipFunction_t, hipGraph_t, hipGraphExec_t, hipModule_t, hipStream_t,
    hipStreamCaptureMode,
};
use tenon_gpu::driver::{DeviceError, Result};

use crate::bindings::{self, hipDeviceProp_tR0600};

tenon_gpu::vendor_functions! {
    Functions in hiprt {
        hipRuntimeGetVersion(version: *mut c_int);
        hipGetLastError();
        hipGetDeviceCount(count: *mut c_int);
        hipGetDevice(device: *mut c_int);
        hipSetDevice(device: c_int);
        hipDeviceCanAccessPeer(answer: *mut c_int, device: c_int, peer: c_int);
        hipDeviceEnablePeerAccess(peer: c_int, flags: c_uint);
        hipMalloc(pointer: *mut *mut c_void, bytes: usize);
        hipFree(pointer: *mut c_void);
        hipHostMalloc(pointer: *mut *mut c_void, bytes: usize, flags: c_uint);
        hipHostFree(pointer: *mut c_void);
        hipMemcpyHtoDAsync(to: hipDeviceptr_t, from: *mut c_void, bytes: usize, stream: hipStream_t);
        hipMemcpyDtoHAsync(to: *mut c_void, from: hipDeviceptr_t, bytes: usize, stream: hipStream_t);
        hipMemcpyDtoDAsync(to: hipDeviceptr_t, from: hipDeviceptr_t, bytes: usize, stream: hipStream_t);
        hipMemcpyPeerAsync(
            to: *mut c_void, to_device: c_int, from: *const c_void, from_device: c_int, bytes: usize,
            stream: hipStream_t,
        );
        hipMemsetD8Async(to: hipDeviceptr_t, value: u8, count: usize, stream: hipStream_t);
        hipStreamCreateWithFlags(stream: *mut hipStream_t, flags: c_uint);
        hipStreamDestroy(stream: hipStream_t);
        hipStreamWaitEvent(stream: hipStream_t, event: hipEvent_t, flags: c_uint);
        hipStreamSynchronize(stream: hipStream_t);
        hipEventCreateWithFlags(event: *mut hipEvent_t, flags: c_uint);
        hipEventDestroy(event: hipEvent_t);
        hipEventRecord(event: hipEvent_t, stream: hipStream_t);
        hipEventQuery(event: hipEvent_t);
        hipEventSynchronize(event: hipEvent_t);
        hipEventElapsedTime(milliseconds: *mut f32, earlier: hipEvent_t, later: hipEvent_t);
        hipModuleLoadData(module: *mut hipModule_t, image: *const c_void);
        hipModuleUnload(module: hipModule_t);
        hipModuleGetFunction(function: *mut hipFunction_t, module: hipModule_t, name: *const c_char);
        hipModuleLaunchKernel(
            function: hipFunction_t, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
            block_z: c_uint, shared_bytes: c_uint, stream: hipStream_t, parameters: *mut *mut c_void,
            extra: *mut *mut c_void,
        );
        hipStreamBeginCapture(stream: hipStream_t, mode: hipStreamCaptureMode);
        hipStreamEndCapture(stream: hipStream_t, graph: *mut hipGraph_t);
        hipGraphInstantiateWithFlags(executable: *mut hipGraphExec_t, graph: hipGraph_t, flags: u64);
        hipGraphDestroy(graph: hipGraph_t);
        hipGraphLaunch(executable: hipGraphExec_t, stream: hipStream_t);
        hipGraphExecDestroy(executable: hipGraphExec_t);
    }
}

tenon_gpu::vendor_functions! {
    /// Newer than `hip-sys`. The suffix names the layout of the structure.
    Newer in bindings {
        hipGetDevicePropertiesR0600(properties: *mut hipDeviceProp_tR0600, device: c_int);
    }
}

/// `hipGetErrorName` and `hipGetErrorString`, which must take statuses that `hipError_t` cannot hold.
type Describe = unsafe extern "C" fn(u32) -> *const c_char;

pub struct Api {
    pub functions: Functions,
    pub newer: Newer,
    describe: [Describe; 2],
}

/// Calls a function of the runtime, and turns its status into a result.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $api.check(stringify!($name), ($api.functions.$name)($($argument),*))
    };
}
pub(crate) use call;

impl Api {
    pub fn get() -> Result<&'static Self> {
        static API: OnceLock<Result<Api>> = OnceLock::new();
        API.get_or_init(Self::open).as_ref().map_err(Clone::clone)
    }

    fn open() -> Result<Self> {
        let names = ["libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"];
        let library = crate::search("AMD's HIP runtime", &names).open()?;
        // SAFETY: these are their types in hip_runtime_api.h.
        let describe = unsafe { [library.function("hipGetErrorName")?, library.function("hipGetErrorString")?] };
        Ok(Self { functions: Functions::load(&library)?, newer: Newer::load(&library)?, describe })
    }

    pub fn check(&self, function: &str, status: u32) -> Result<()> {
        if status == 0 { Ok(()) } else { Err(self.error(function, status)) }
    }

    /// Whether a status is the given one, which the caller then deals with.
    pub fn is(&self, status: u32, expected: hipError_t) -> bool {
        let is_expected = status == expected as u32;
        if is_expected {
            self.forget_error();
        }
        is_expected
    }

    /// Clears the thread's last error, which the next library to check would otherwise mistake for its own.
    fn forget_error(&self) {
        // SAFETY: this call has no conditions.
        unsafe { (self.functions.hipGetLastError)() };
    }

    #[cold]
    fn error(&self, function: &str, status: u32) -> DeviceError {
        use hipError_t::*;
        self.forget_error();
        let [name, meaning] = self.describe.map(|describe| {
            // SAFETY: any status may be asked about, and the answer is a static string or null.
            unsafe { describe(status).as_ref().map(|text| CStr::from_ptr(text)) }
                .map_or("unknown".into(), CStr::to_string_lossy)
        });
        let message = format!("{function} failed with {name} ({status}): {meaning}");
        let is_among = |statuses: &[hipError_t]| statuses.iter().any(|&it| it as u32 == status);
        if is_among(&[hipErrorOutOfMemory, hipErrorLaunchOutOfResources]) {
            DeviceError::Exhausted(message)
        } else if is_among(&[
            hipErrorInvalidValue,
            hipErrorInvalidConfiguration,
            hipErrorInvalidDevicePointer,
            hipErrorInvalidDeviceFunction,
            hipErrorInvalidContext,
            hipErrorInvalidHandle,
            hipErrorNotFound,
            hipErrorIllegalAddress,
            hipErrorAssert,
            hipErrorLaunchFailure,
        ]) {
            DeviceError::Bug(message)
        } else {
            DeviceError::Unavailable(message)
        }
    }
}
