//! NVIDIA's run-time compiler. It needs no driver.

use std::ffi::{CString, c_char, c_int};
use std::ptr::{null, null_mut};
use std::sync::{Arc, OnceLock};

use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};
use tenon_gpu::Architecture;
use tenon_gpu::driver::{CodeFormat, Compiler, DeviceError, Result, compiler_errors};

use crate::{Toolkit, capability, toolkit_search};

const OPTIONS: [&str; 6] = [
    "--std=c++17",
    // Older versions take a generic lambda for a host function, even within a device function.
    "--device-as-default-execution-space",
    "--fmad=false",
    "--ftz=false",
    "--prec-div=true",
    "--prec-sqrt=true",
];

tenon_gpu::vendor_functions! {
    Functions in sys {
        nvrtcVersion(major: *mut c_int, minor: *mut c_int);
        nvrtcGetNumSupportedArchs(count: *mut c_int);
        nvrtcGetSupportedArchs(architectures: *mut c_int);
        nvrtcCreateProgram(
            program: *mut nvrtcProgram, source: *const c_char, name: *const c_char, count: c_int,
            headers: *const *const c_char, names: *const *const c_char,
        );
        nvrtcDestroyProgram(program: *mut nvrtcProgram);
        nvrtcCompileProgram(program: nvrtcProgram, count: c_int, options: *const *const c_char);
        nvrtcGetProgramLogSize(program: nvrtcProgram, bytes: *mut usize);
        nvrtcGetProgramLog(program: nvrtcProgram, log: *mut c_char);
        nvrtcGetCUBINSize(program: nvrtcProgram, bytes: *mut usize);
        nvrtcGetCUBIN(program: nvrtcProgram, image: *mut c_char);
        nvrtcGetPTXSize(program: nvrtcProgram, bytes: *mut usize);
        nvrtcGetPTX(program: nvrtcProgram, image: *mut c_char);
    }
}

struct Nvrtc {
    functions: Functions,
    version: (c_int, c_int),
    identity: String,
    /// The capabilities that it knows, in ascending order.
    known: Vec<c_int>,
}

/// A failure is not remembered, so installing the wheel helps a process that is already running.
pub fn open(toolkit: Toolkit) -> Result<Arc<dyn Compiler>> {
    static OPEN: [OnceLock<Arc<Nvrtc>>; 2] = [const { OnceLock::new() }; 2];
    let slot = &OPEN[toolkit as usize];
    if let Some(nvrtc) = slot.get() {
        return Ok(nvrtc.clone());
    }
    let nvrtc = Nvrtc::open(toolkit)?;
    Ok(slot.get_or_init(|| Arc::new(nvrtc)).clone())
}

impl Nvrtc {
    fn open(toolkit: Toolkit) -> Result<Self> {
        let (names, advice): (&[_], _) = match toolkit {
            Toolkit::Only12 => (
                &["libnvrtc.so.12"],
                "This driver or GPU needs that of CUDA 12: pip install nvidia-cuda-nvrtc-cu12, or set CUDA_HOME",
            ),
            Toolkit::Any => {
                (&["libnvrtc.so.13", "libnvrtc.so.12"], "Run pip install nvidia-cuda-nvrtc, or set CUDA_HOME")
            }
        };
        let wheels = ["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"];
        let library = toolkit_search("NVIDIA's compiler, NVRTC,", names, &wheels, advice).open()?;
        let functions = Functions::load(&library)?;
        let (mut version, mut count, mut known) = ((0, 0), 0, Vec::new());
        // SAFETY: the pointers are to integers, and the list has the length that NVRTC gave.
        unsafe {
            check("nvrtcVersion", (functions.nvrtcVersion)(&mut version.0, &mut version.1))?;
            check("nvrtcGetNumSupportedArchs", (functions.nvrtcGetNumSupportedArchs)(&mut count))?;
            known.resize(count.max(0) as usize, 0);
            check("nvrtcGetSupportedArchs", (functions.nvrtcGetSupportedArchs)(known.as_mut_ptr()))?;
        }
        // NVRTC opens its builtins library by name, which fails in the 13.0 wheel unless the library is already loaded.
        library.neighbour("nvrtcVersion", &format!("libnvrtc-builtins.so.{}.{}", version.0, version.1));
        let identity = format!("NVRTC {version:?} {}", library.fingerprint("nvrtcVersion"));
        Ok(Self { functions, version, identity, known })
    }

    fn code_format(&self, is_native: bool, capability: i32) -> CodeFormat {
        let (prefix, extension) = if is_native { ("sm", "cubin") } else { ("compute", "ptx") };
        let mut options = vec![format!("--gpu-architecture={prefix}_{capability}")];
        options.extend(OPTIONS.map(String::from));
        if self.version >= (12, 9) {
            // NVRTC's own cache would initialize the driver, and duplicate Tenon's cache.
            options.push("--no-cache".into());
        }
        CodeFormat { options, is_native, extension }
    }
}

impl Compiler for Nvrtc {
    fn identity(&self) -> &str {
        &self.identity
    }

    fn code_formats(&self, architecture: &Architecture) -> Result<Vec<CodeFormat>> {
        let wanted = capability(&architecture.name)?;
        let Some(&nearest) = self.known.iter().filter(|&&known| known <= wanted).max() else {
            let ((major, minor), name) = (self.version, &architecture.name);
            let known: Vec<_> = self.known.iter().map(|known| format!("sm_{known}")).collect();
            let known = known.join(", ");
            return Err(DeviceError::Invalid(format!("NVRTC {major}.{minor} does not know {name}; it knows {known}")));
        };
        // The driver compiles PTX for any later GPU.
        let native = (nearest == wanted).then(|| self.code_format(true, wanted));
        Ok(native.into_iter().chain([self.code_format(false, nearest)]).collect())
    }

    fn compile(&self, source: &str, code_format: &CodeFormat) -> Result<Vec<u8>> {
        let string = |text: &str| CString::new(text).map_err(|error| DeviceError::Bug(error.to_string()));
        let (source, options) =
            (string(source)?, code_format.options.iter().map(|it| string(it)).collect::<Result<Vec<_>>>()?);
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (api, mut program) = (&self.functions, null_mut());
        // SAFETY: the strings outlive the program, which is used between its making and its end.
        unsafe {
            let status =
                (api.nvrtcCreateProgram)(&mut program, source.as_ptr(), c"kernels.cu".as_ptr(), 0, null(), null());
            check("nvrtcCreateProgram", status)?;
            let image = match (api.nvrtcCompileProgram)(program, options.len() as c_int, options.as_ptr()) {
                0 if code_format.is_native => read(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN),
                0 => read(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX),
                status => {
                    let log = read(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog).unwrap_or_default();
                    Err(error(status, format!("NVRTC failed with status {status}: {}", compiler_errors(&log))))
                }
            };
            (api.nvrtcDestroyProgram)(&mut program);
            image
        }
    }
}

/// # Safety
///
/// The program is live, and the functions give the size and the contents of the same thing.
unsafe fn read(
    program: nvrtcProgram,
    size: unsafe extern "C" fn(nvrtcProgram, *mut usize) -> u32,
    contents: unsafe extern "C" fn(nvrtcProgram, *mut c_char) -> u32,
) -> Result<Vec<u8>> {
    let mut length = 0;
    // SAFETY: by the caller, and the vector has the size that NVRTC gave.
    unsafe {
        check("sizing NVRTC's output", size(program, &mut length))?;
        let mut bytes = vec![0u8; length];
        check("reading NVRTC's output", contents(program, bytes.as_mut_ptr().cast()))?;
        Ok(bytes)
    }
}

fn check(what: &str, status: u32) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(error(status, format!("{what} failed with status {status}"))) }
}

fn error(status: u32, message: String) -> DeviceError {
    if status == nvrtcResult::NVRTC_ERROR_OUT_OF_MEMORY as u32 {
        DeviceError::Exhausted(message)
    } else if status == nvrtcResult::NVRTC_ERROR_BUILTIN_OPERATION_FAILURE as u32 {
        // It cannot find its companion, libnvrtc-builtins.
        DeviceError::Unavailable(message)
    } else {
        DeviceError::Bug(message)
    }
}
