//! The stand-in for `libhiprtc.so.6`. It compiles HIP source with NVRTC and a prelude, so its code objects hold PTX,
//! and only the stand-in runtime loads them.
//!
//! Every exported function expects what hipRTC documents: C strings, and buffers of the sizes that it gave.

mod nvrtc;
mod options;

use std::ffi::{CStr, CString, c_char};

use simulator_driver::{CODE_OBJECT_PREFIX, Out, put};

const SUCCESS: u32 = 0;
const INVALID_INPUT: u32 = 3;
const INVALID_PROGRAM: u32 = 4;
const COMPILATION: u32 = 6;

struct Program {
    source: String,
    headers: Vec<[CString; 2]>,
    code: Vec<u8>,
    log: Vec<u8>,
}

/// # Safety
/// `list` must hold `count` C strings.
unsafe fn strings(list: *const *const c_char, count: i32) -> Vec<CString> {
    // SAFETY: the caller's promise.
    (0..count.max(0) as usize).map(|index| unsafe { CStr::from_ptr(*list.add(index)) }.into()).collect()
}

/// Clang's declaration of a vector type, as one of the prelude's.
fn vector_type(line: &str) -> Option<String> {
    let (start, count) = line.split_once(" __attribute__((ext_vector_type(")?;
    let ((name, element), count) = (start.split_once('=')?, count.split_once(')')?.0);
    Some(format!("{name}= ::simulated::Vector<{element}, {count}>;\n"))
}

#[unsafe(export_name = "hiprtcVersion")]
extern "C" fn version(major: Out<i32>, minor: Out<i32>) -> u32 {
    put(major, 6).and(put(minor, 3)).map_or(INVALID_INPUT, |()| SUCCESS)
}

#[unsafe(export_name = "hiprtcGetErrorString")]
extern "C" fn error_text(status: u32) -> *const c_char {
    match status {
        SUCCESS => c"HIPRTC_SUCCESS",
        INVALID_INPUT => c"HIPRTC_ERROR_INVALID_INPUT",
        INVALID_PROGRAM => c"HIPRTC_ERROR_INVALID_PROGRAM",
        COMPILATION => c"HIPRTC_ERROR_COMPILATION",
        _ => c"Invalid HIPRTC error code",
    }
    .as_ptr()
}

#[unsafe(export_name = "hiprtcCreateProgram")]
unsafe extern "C" fn create(
    out: Out<Box<Program>>,
    source: *const c_char,
    _name: *const c_char,
    count: i32,
    headers: *const *const c_char,
    names: *const *const c_char,
) -> u32 {
    if source.is_null() || count < 0 || count > 0 && (headers.is_null() || names.is_null()) {
        return INVALID_INPUT;
    }
    // SAFETY: the caller passes C strings.
    let (source, headers, names) = unsafe { (CStr::from_ptr(source), strings(headers, count), strings(names, count)) };
    // AMD's constraint for a vector register is NVIDIA's for a float.
    let source = source.to_string_lossy().replace(r#""+v"("#, r#""+f"("#);
    let source: String =
        source.split_inclusive('\n').map(|line| vector_type(line).unwrap_or_else(|| line.into())).collect();
    let source = format!("{}\n#line 1\n{source}", include_str!("prelude.cu"));
    let headers = headers.into_iter().zip(names).map(Into::into).collect();
    put(out, Box::new(Program { source, headers, code: Vec::new(), log: Vec::new() }))
        .map_or(INVALID_PROGRAM, |()| SUCCESS)
}

#[unsafe(export_name = "hiprtcDestroyProgram")]
extern "C" fn destroy(program: Option<&mut Option<Box<Program>>>) -> u32 {
    program.and_then(Option::take).map_or(INVALID_INPUT, |_| SUCCESS)
}

#[unsafe(export_name = "hiprtcCompileProgram")]
unsafe extern "C" fn compile(program: Option<&mut Program>, count: i32, options: *const *const c_char) -> u32 {
    let Some(program) = program.filter(|_| count == 0 || !options.is_null()) else { return INVALID_INPUT };
    // SAFETY: the caller passes C strings.
    let options: Vec<_> = unsafe { strings(options, count) }.iter().map(|it| it.to_string_lossy().into()).collect();
    let code = options::translate(&options).and_then(|(architecture, options)| {
        Ok(format!(
            "{CODE_OBJECT_PREFIX}{architecture}\n{}\0",
            nvrtc::compile(&program.source, &program.headers, &options)?
        ))
    });
    (program.code, program.log) = match code {
        Ok(code) => (code.into(), Vec::new()),
        Err(log) => (Vec::new(), (log + "\0").into()),
    };
    if program.code.is_empty() { COMPILATION } else { SUCCESS }
}

/// Exports the pair of functions that give the size and the bytes of a field.
macro_rules! readers {
    ($($size:literal $contents:literal $field:ident)*) => {$(
        const _: () = {
            #[unsafe(export_name = $size)]
            extern "C" fn size(program: Option<&Program>, out: Out<usize>) -> u32 {
                program.map_or(INVALID_PROGRAM, |it| put(out, it.$field.len()).map_or(INVALID_INPUT, |()| SUCCESS))
            }

            #[unsafe(export_name = $contents)]
            unsafe extern "C" fn contents(program: Option<&Program>, out: *mut u8) -> u32 {
                let Some(program) = program.filter(|_| !out.is_null()) else { return INVALID_INPUT };
                // SAFETY: the caller's buffer has the size that `size` gave.
                unsafe { out.copy_from_nonoverlapping(program.$field.as_ptr(), program.$field.len()) };
                SUCCESS
            }
        };
    )*};
}

readers! {
    "hiprtcGetCodeSize" "hiprtcGetCode" code
    "hiprtcGetProgramLogSize" "hiprtcGetProgramLog" log
}
