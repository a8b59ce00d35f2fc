//! The driver's functions, and what its statuses mean.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUevent, CUfunction, CUfunction_attribute, CUgraph,
    CUgraphExec, CUmodule, CUresult, CUstream, CUstreamCaptureMode,
};
use tenon_gpu::driver::{DeviceError, Result, Search};

tenon_gpu::vendor_functions! {
    Functions in sys {
        cuInit(flags: c_uint);
        cuDriverGetVersion(version: *mut c_int);
        cuDeviceGetCount(count: *mut c_int);
        cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
        cuDeviceGetName(name: *mut c_char, length: c_int, device: CUdevice);
        cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
        cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
        cuDeviceCanAccessPeer(answer: *mut c_int, device: CUdevice, peer: CUdevice);
        cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
        cuDevicePrimaryCtxRelease_v2(device: CUdevice);
        cuCtxGetCurrent(context: *mut CUcontext);
        cuCtxSetCurrent(context: CUcontext);
        cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint);
        cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
        cuMemFree_v2(address: CUdeviceptr);
        cuMemHostAlloc(pointer: *mut *mut c_void, bytes: usize, flags: c_uint);
        cuMemFreeHost(pointer: *mut c_void);
        cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
        cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
        cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream);
        cuMemcpyPeerAsync(
            to: CUdeviceptr, to_context: CUcontext, from: CUdeviceptr, from_context: CUcontext, bytes: usize,
            stream: CUstream,
        );
        cuMemsetD8Async(to: CUdeviceptr, value: u8, count: usize, stream: CUstream);
        cuStreamCreate(stream: *mut CUstream, flags: c_uint);
        cuStreamDestroy_v2(stream: CUstream);
        cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
        cuStreamSynchronize(stream: CUstream);
        cuEventCreate(event: *mut CUevent, flags: c_uint);
        cuEventDestroy_v2(event: CUevent);
        cuEventRecord(event: CUevent, stream: CUstream);
        cuEventQuery(event: CUevent);
        cuEventSynchronize(event: CUevent);
        cuEventElapsedTime(milliseconds: *mut f32, earlier: CUevent, later: CUevent);
        cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
        cuModuleUnload(module: CUmodule);
        cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
        cuFuncSetAttribute(function: CUfunction, attribute: CUfunction_attribute, value: c_int);
        cuLaunchKernel(
            function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
            block_z: c_uint, shared_bytes: c_uint, stream: CUstream, parameters: *mut *mut c_void,
            extra: *mut *mut c_void,
        );
        cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode);
        cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
        cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
        cuGraphDestroy(graph: CUgraph);
        cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
        cuGraphExecDestroy(executable: CUgraphExec);
    }
}

/// `cuGetErrorName` and `cuGetErrorString`, which must take statuses that `CUresult` cannot hold.
type Describe = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;

pub struct Api {
    pub functions: Functions,
    describe: [Describe; 2],
}

/// Calls a function of the driver, and turns its status into a result.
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
        let search = Search {
            title: "the NVIDIA driver",
            // The name without a version is often the toolkit's stub.
            names: &["libcuda.so.1"],
            wheels: &[],
            variables: &[],
            roots: &["/usr/local/nvidia", "/usr/lib/wsl"],
            advice: "Install it, or start the container with access to the GPU",
        };
        let library = search.open()?;
        // SAFETY: these are their types in cuda.h.
        let describe = unsafe { [library.function("cuGetErrorName")?, library.function("cuGetErrorString")?] };
        Ok(Self { functions: Functions::load(&library)?, describe })
    }

    pub fn check(&self, function: &str, status: u32) -> Result<()> {
        if status == 0 { Ok(()) } else { Err(self.error(function, status)) }
    }

    #[cold]
    fn error(&self, function: &str, status: u32) -> DeviceError {
        use CUresult::*;
        let [name, meaning] = self.describe.map(|describe| {
            let mut text = std::ptr::null();
            // SAFETY: any status may be asked about, and the answer is a static string or null.
            unsafe { (describe(status, &mut text) == 0 && !text.is_null()).then(|| CStr::from_ptr(text)) }
                .map_or("unknown".into(), CStr::to_string_lossy)
        });
        let message = format!("{function} failed with {name} ({status}): {meaning}");
        let is_among = |statuses: &[CUresult]| statuses.iter().any(|&it| it as u32 == status);
        if is_among(&[CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES]) {
            DeviceError::Exhausted(message)
        } else if is_among(&[
            CUDA_ERROR_INVALID_VALUE,
            CUDA_ERROR_INVALID_CONTEXT,
            CUDA_ERROR_INVALID_HANDLE,
            CUDA_ERROR_INVALID_PTX,
            CUDA_ERROR_NOT_FOUND,
            CUDA_ERROR_ILLEGAL_ADDRESS,
            CUDA_ERROR_ASSERT,
            CUDA_ERROR_HARDWARE_STACK_ERROR,
            CUDA_ERROR_ILLEGAL_INSTRUCTION,
            CUDA_ERROR_MISALIGNED_ADDRESS,
            CUDA_ERROR_INVALID_ADDRESS_SPACE,
            CUDA_ERROR_INVALID_PC,
            CUDA_ERROR_LAUNCH_FAILED,
        ]) {
            DeviceError::Bug(message)
        } else if is_among(&[CUDA_ERROR_STUB_LIBRARY]) {
            DeviceError::Unavailable("the libcuda.so.1 on the library path is the toolkit's stub, not a driver".into())
        } else if is_among(&[CUDA_ERROR_UNSUPPORTED_PTX_VERSION]) {
            DeviceError::Unavailable(format!("{message}. Install a newer driver, or an older NVRTC"))
        } else {
            DeviceError::Unavailable(message)
        }
    }
}
