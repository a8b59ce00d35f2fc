//! AMD's run-time compiler. It needs no GPU.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{null, null_mut};
use std::sync::{Arc, OnceLock};

use tenon_gpu::Architecture;
use tenon_gpu::driver::{CodeFormat, Compiler, DeviceError, Result, SharedLibrary, compiler_errors};

use crate::Release;
use crate::bindings::{self, hiprtcProgram, hiprtcResult};

const OPTIONS: [&str; 5] = [
    "-std=c++17",
    "-O3",
    "-ffp-contract=off",
    "-fno-gpu-flush-denormals-to-zero",
    "-fhip-fp32-correctly-rounded-divide-sqrt",
];
/// The architectures that every release supports, used when the compiler cannot be queried.
const ALWAYS_KNOWN: [&str; 11] = [
    "gfx900", "gfx906", "gfx908", "gfx90a", "gfx942", "gfx1030", "gfx1031", "gfx1032", "gfx1100", "gfx1101", "gfx1102",
];

tenon_gpu::vendor_functions! {
    Functions in bindings {
        hiprtcVersion(major: *mut c_int, minor: *mut c_int);
        hiprtcCreateProgram(
            program: *mut hiprtcProgram, source: *const c_char, name: *const c_char, count: c_int,
            headers: *mut *const c_char, names: *mut *const c_char,
        );
        hiprtcDestroyProgram(program: *mut hiprtcProgram);
        hiprtcCompileProgram(program: hiprtcProgram, count: c_int, options: *mut *const c_char);
        hiprtcGetProgramLogSize(program: hiprtcProgram, bytes: *mut usize);
        hiprtcGetProgramLog(program: hiprtcProgram, log: *mut c_char);
        hiprtcGetCodeSize(program: hiprtcProgram, bytes: *mut usize);
        hiprtcGetCode(program: hiprtcProgram, image: *mut c_char);
    }
}

tenon_gpu::vendor_functions! {
    /// The code object manager, which holds the compiler behind hipRTC.
    Manager in bindings {
        amd_comgr_get_isa_count(count: *mut usize);
        amd_comgr_get_isa_name(index: usize, name: *mut *const c_char);
    }
}

struct Hiprtc {
    functions: Functions,
    identity: String,
    known: Vec<String>,
}

/// Opens the hipRTC of this ROCm release or an older one, whose code a newer runtime still loads. Failures are not
/// cached.
pub fn open(release: Release) -> Result<Arc<dyn Compiler>> {
    static OPEN: [OnceLock<Arc<Hiprtc>>; 2] = [const { OnceLock::new() }; 2];
    let slot = &OPEN[release as usize];
    if let Some(hiprtc) = slot.get() {
        return Ok(hiprtc.clone());
    }
    let hiprtc = Hiprtc::open(release)?;
    Ok(slot.get_or_init(|| Arc::new(hiprtc)).clone())
}

impl Hiprtc {
    fn open(release: Release) -> Result<Self> {
        let names = ["libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so"];
        let library =
            crate::search("AMD's compiler, hipRTC,", &names[usize::from(release == Release::Six)..]).open()?;
        let (functions, mut version) = (Functions::load(&library)?, (0, 0));
        // SAFETY: the pointers are to integers.
        check("hiprtcVersion", unsafe { (functions.hiprtcVersion)(&mut version.0, &mut version.1) })?;
        let identity = format!("hipRTC {version:?} {}", library.fingerprint("hiprtcVersion"));
        let known = known_architectures(&library).unwrap_or_else(|| ALWAYS_KNOWN.map(String::from).into());
        Ok(Self { functions, identity, known })
    }
}

/// Asks the code object manager that was installed with this hipRTC.
fn known_architectures(hiprtc: &SharedLibrary) -> Option<Vec<String>> {
    // If a folder has both, the older one's list is the safer.
    let names = ["libamd_comgr.so.2", "libamd_comgr.so.3", "libamd_comgr.so"];
    let manager = Manager::load(hiprtc)
        .ok()
        .or_else(|| names.iter().find_map(|name| Manager::load(&hiprtc.neighbour("hiprtcVersion", name)?).ok()))?;
    let mut count = 0;
    // SAFETY: each pointer is to what the call writes, and a name is a static string such as `amdgcn-amd-amdhsa--gfx942`.
    unsafe {
        ((manager.amd_comgr_get_isa_count)(&mut count) == 0).then_some(())?;
        let name = |index| {
            let mut name = null();
            ((manager.amd_comgr_get_isa_name)(index, &mut name) == 0 && !name.is_null()).then_some(())?;
            Some(CStr::from_ptr(name).to_str().ok()?.rsplit_once("--")?.1.to_owned())
        };
        Some((0..count).filter_map(name).collect())
    }
}

impl Compiler for Hiprtc {
    fn identity(&self) -> &str {
        &self.identity
    }

    fn code_formats(&self, Architecture { name, .. }: &Architecture) -> Result<Vec<CodeFormat>> {
        if !self.known.contains(name) {
            let known = self.known.join(", ");
            return Err(DeviceError::Invalid(format!("the installed hipRTC does not know {name}; it knows {known}")));
        }
        let options = [format!("--offload-arch={name}")].into_iter().chain(OPTIONS.map(String::from)).collect();
        Ok(vec![CodeFormat { options, is_native: true, extension: "hsaco" }])
    }

    fn compile(&self, source: &str, code_format: &CodeFormat) -> Result<Vec<u8>> {
        let string = |text: &str| CString::new(text).map_err(|error| DeviceError::Bug(error.to_string()));
        let (source, options) =
            (string(source)?, code_format.options.iter().map(|it| string(it)).collect::<Result<Vec<_>>>()?);
        let mut options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (api, mut program, name) = (&self.functions, null_mut(), c"kernels.cu");
        // SAFETY: the strings outlive the program, which is used between its making and its end.
        unsafe {
            let status =
                (api.hiprtcCreateProgram)(&mut program, source.as_ptr(), name.as_ptr(), 0, null_mut(), null_mut());
            check("hiprtcCreateProgram", status)?;
            let image = match (api.hiprtcCompileProgram)(program, options.len() as c_int, options.as_mut_ptr()) {
                0 => read(program, api.hiprtcGetCodeSize, api.hiprtcGetCode),
                status => {
                    let log = read(program, api.hiprtcGetProgramLogSize, api.hiprtcGetProgramLog).unwrap_or_default();
                    Err(error(status, format!("hipRTC failed with status {status}: {}", compiler_errors(&log))))
                }
            };
            (api.hiprtcDestroyProgram)(&mut program);
            image
        }
    }
}

/// # Safety
///
/// The program is live, and the functions give the size and the contents of the same thing.
unsafe fn read(
    program: hiprtcProgram,
    size: unsafe extern "C" fn(hiprtcProgram, *mut usize) -> u32,
    contents: unsafe extern "C" fn(hiprtcProgram, *mut c_char) -> u32,
) -> Result<Vec<u8>> {
    let mut length = 0;
    // SAFETY: by the caller. The vector has the size that hipRTC gave, and room for a final zero that it may not count.
    unsafe {
        check("sizing hipRTC's output", size(program, &mut length))?;
        let mut bytes = vec![0u8; length + 1];
        check("reading hipRTC's output", contents(program, bytes.as_mut_ptr().cast()))?;
        bytes.truncate(length);
        Ok(bytes)
    }
}

fn check(what: &str, status: u32) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(error(status, format!("{what} failed with status {status}"))) }
}

fn error(status: u32, message: String) -> DeviceError {
    if status == hiprtcResult::HIPRTC_ERROR_OUT_OF_MEMORY.0 {
        DeviceError::Exhausted(message)
    } else {
        DeviceError::Bug(message)
    }
}
