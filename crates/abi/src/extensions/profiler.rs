//! The profiler extension: a table of its own, with its own errors. Hosts do not all fill in `struct_size` here.

use core::ffi::{c_char, c_int, c_void};

use crate::*;

/// The revision of this extension.
pub const PJRT_API_PROFILER_EXTENSION_VERSION: c_int = 1;

/// One profile.
pub struct PLUGIN_Profiler {
    _opaque: [u8; 0],
}

/// A failure of the profiler, owned by whoever received it.
pub struct PLUGIN_Profiler_Error {
    _opaque: [u8; 0],
}

/// Frees an error, which may be null.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PLUGIN_Profiler_Error_Destroy_Args {
    pub struct_size: usize,
    pub private_data: *mut c_void,
    pub error: *mut PLUGIN_Profiler_Error,
}

/// Reads the message, which lives as long as the error.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PLUGIN_Profiler_Error_Message_Args {
    pub struct_size: usize,
    pub private_data: *mut c_void,
    pub error: *const PLUGIN_Profiler_Error,
    /// Out.
    pub message: *const c_char,
    /// Out.
    pub message_size: usize,
}

/// Reads the kind of failure, as a `PJRT_Error_Code`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PLUGIN_Profiler_Error_GetCode_Args {
    pub struct_size: usize,
    pub private_data: *mut c_void,
    pub error: *const PLUGIN_Profiler_Error,
    /// Out.
    pub code: c_int,
}

/// Makes a profile that has not started. The options are a serialized `ProfileOptions`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PLUGIN_Profiler_Create_Args {
    pub struct_size: usize,
    pub options: *const c_char,
    pub options_size: usize,
    /// Out.
    pub profiler: *mut PLUGIN_Profiler,
}

/// Frees a profile, which may be null.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PLUGIN_Profiler_Destroy_Args {
    pub struct_size: usize,
    pub profiler: *mut PLUGIN_Profiler,
}

/// Starts recording, on every device of the plugin.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PLUGIN_Profiler_Start_Args {
    pub struct_size: usize,
    pub profiler: *mut PLUGIN_Profiler,
}

/// Stops recording.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PLUGIN_Profiler_Stop_Args {
    pub struct_size: usize,
    pub profiler: *mut PLUGIN_Profiler,
}

/// Reads a stopped profile as a serialized `XSpace`. A null `buffer` is replaced by bytes that the profile owns; any
/// other has room for as many as such a call gave, and receives them.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PLUGIN_Profiler_CollectData_Args {
    pub struct_size: usize,
    pub profiler: *mut PLUGIN_Profiler,
    pub buffer: *mut u8,
    /// Out.
    pub buffer_size_in_bytes: usize,
}

/// The functions of the profiler.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PLUGIN_Profiler_Api {
    pub struct_size: usize,
    pub private_data: *mut c_void,
    pub error_destroy: Option<unsafe extern "C" fn(args: *mut PLUGIN_Profiler_Error_Destroy_Args)>,
    pub error_message: Option<unsafe extern "C" fn(args: *mut PLUGIN_Profiler_Error_Message_Args)>,
    pub error_get_code:
        Option<unsafe extern "C" fn(args: *mut PLUGIN_Profiler_Error_GetCode_Args) -> *mut PLUGIN_Profiler_Error>,
    pub create: Option<unsafe extern "C" fn(args: *mut PLUGIN_Profiler_Create_Args) -> *mut PLUGIN_Profiler_Error>,
    pub destroy: Option<unsafe extern "C" fn(args: *mut PLUGIN_Profiler_Destroy_Args) -> *mut PLUGIN_Profiler_Error>,
    pub start: Option<unsafe extern "C" fn(args: *mut PLUGIN_Profiler_Start_Args) -> *mut PLUGIN_Profiler_Error>,
    pub stop: Option<unsafe extern "C" fn(args: *mut PLUGIN_Profiler_Stop_Args) -> *mut PLUGIN_Profiler_Error>,
    pub collect_data:
        Option<unsafe extern "C" fn(args: *mut PLUGIN_Profiler_CollectData_Args) -> *mut PLUGIN_Profiler_Error>,
}

/// The table of `PJRT_Extension_Type_Profiler`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PJRT_Profiler_Extension {
    pub base: PJRT_Extension_Base,
    pub profiler_api: *mut PLUGIN_Profiler_Api,
    pub traceme_context_id: i64,
}

struct_sizes! {
    PLUGIN_Profiler_Api: collect_data,
    PJRT_Profiler_Extension: profiler_api..=traceme_context_id,
}
