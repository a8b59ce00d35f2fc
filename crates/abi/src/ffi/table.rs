//! The functions that a handler may call.

use core::ffi::{c_char, c_int, c_uint, c_void};

use super::*;
use crate::Versioned;

/// A handler that was built for another major version cannot be served. A later minor one only adds fields.
pub const XLA_FFI_API_MAJOR: c_int = 0;
pub const XLA_FFI_API_MINOR: c_int = 6;

/// A version of the interface.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_Api_Version {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub major_version: c_int,
    pub minor_version: c_int,
}

/// A failure, owned by whoever received it. Null means success.
pub struct XLA_FFI_Error {
    _opaque: [u8; 0],
}

/// Work of a handler that goes on after it has returned.
pub struct XLA_FFI_Future {
    _opaque: [u8; 0],
}

/// One call, as the functions of the table know it.
pub struct XLA_FFI_InvokeContext {
    _opaque: [u8; 0],
}

/// How to free an object of a type.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_TypeInfo {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub deleter: Option<unsafe extern "C" fn(object: *mut c_void)>,
}

/// Makes an error from a C string and a `PJRT_Error_Code`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_Error_Create_Args {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub message: *const c_char,
    pub errc: c_uint,
}

/// Reads an error. Its message is a C string that lives as long as it does.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_Error_GetDetails_Args {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub error: *mut XLA_FFI_Error,
    /// Out.
    pub message: *const c_char,
    /// Out.
    pub errc: c_uint,
}

/// Frees an error.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_Error_Destroy_Args {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub error: *mut XLA_FFI_Error,
}

/// Registers handlers. Fields follow that differ between versions.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_Handler_Register_Args {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub name: XLA_FFI_ByteSpan,
    pub platform: XLA_FFI_ByteSpan,
    pub bundle: XLA_FFI_Handler_Bundle,
}

/// Reads the vendor's stream on which a GPU runs the call.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_Stream_Get_Args {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub ctx: *mut XLA_FFI_InvokeContext,
    /// Out.
    pub stream: *mut c_void,
}

/// Registers a type of state or user data. A number of 0 is replaced by the type's.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_Type_Register_Args {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub name: XLA_FFI_ByteSpan,
    pub type_id: *mut i64,
    pub type_info: *const XLA_FFI_TypeInfo,
}

/// Reads the run's user data of a type.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_InvokeContext_Get_Args {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub ctx: *mut XLA_FFI_InvokeContext,
    pub type_id: *mut i64,
    /// Out.
    pub data: *mut c_void,
}

/// Hands over the state of a call for a stage.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_State_Set_Args {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub ctx: *mut XLA_FFI_InvokeContext,
    pub stage: XLA_FFI_ExecutionStage,
    pub type_id: *mut i64,
    pub state: *mut c_void,
}

/// Reads the state that a stage has set.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_State_Get_Args {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub ctx: *mut XLA_FFI_InvokeContext,
    pub stage: XLA_FFI_ExecutionStage,
    pub type_id: *mut i64,
    /// Out.
    pub state: *mut c_void,
}

/// Allocates scratch memory on the device.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_DeviceMemory_Allocate_Args {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub ctx: *mut XLA_FFI_InvokeContext,
    pub size: usize,
    pub alignment: usize,
    /// Out.
    pub data: *mut c_void,
}

/// Gives scratch memory back.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_DeviceMemory_Free_Args {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub ctx: *mut XLA_FFI_InvokeContext,
    pub size: usize,
    pub data: *mut c_void,
}

/// Has some thread call `task(data)`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_ThreadPool_Schedule_Args {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub ctx: *mut XLA_FFI_InvokeContext,
    pub task: Option<unsafe extern "C" fn(data: *mut c_void)>,
    pub data: *mut c_void,
}

/// Writes how many threads take such tasks.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_ThreadPool_NumThreads_Args {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub ctx: *mut XLA_FFI_InvokeContext,
    pub num_threads: *mut i64,
}

/// Makes a future, for a handler to return in its frame and complete later.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_Future_Create_Args {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    /// Out.
    pub future: *mut XLA_FFI_Future,
}

/// Completes a future.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_Future_SetAvailable_Args {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub future: *mut XLA_FFI_Future,
}

/// Fails a future with an error, which it takes over.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_Future_SetError_Args {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub future: *mut XLA_FFI_Future,
    pub error: *mut XLA_FFI_Error,
}

/// Reads a number that tells runs apart.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_RunId_Get_Args {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub ctx: *mut XLA_FFI_InvokeContext,
    /// Out.
    pub run_id: i64,
}

/// Reads the device's position among those of the process.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_DeviceOrdinal_Get_Args {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub ctx: *mut XLA_FFI_InvokeContext,
    /// Out.
    pub device_ordinal: i32,
}

/// Reads the backend's extension of a type, or null.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_InvokeContext_FindExtension_Args {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub ctx: *mut XLA_FFI_InvokeContext,
    pub extension_type: i64,
    /// Out.
    pub extension: *const c_void,
}

/// Reads the options that the host gave this run.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_CustomOptions_Get_Args {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub ctx: *mut XLA_FFI_InvokeContext,
    /// Out.
    pub attrs: *const XLA_FFI_Attrs,
}

/// Reads the position of the run's device among those of the program.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_LogicalDeviceInfo_Get_Args {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub ctx: *mut XLA_FFI_InvokeContext,
    /// Out.
    pub replica_id: i32,
    /// Out.
    pub partition_id: i32,
    /// Out.
    pub replica_count: i32,
    /// Out.
    pub partition_count: i32,
}

/// The table. Each function is documented on its arguments.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct XLA_FFI_Api {
    pub struct_size: usize,
    pub extension_start: *mut XLA_FFI_InternalExtension,
    pub api_version: XLA_FFI_Api_Version,
    pub internal_api: *const c_void,
    pub XLA_FFI_Error_Create: Option<unsafe extern "C" fn(args: *mut XLA_FFI_Error_Create_Args) -> *mut XLA_FFI_Error>,
    pub XLA_FFI_Error_GetDetails: Option<unsafe extern "C" fn(args: *mut XLA_FFI_Error_GetDetails_Args)>,
    pub XLA_FFI_Error_Destroy: Option<unsafe extern "C" fn(args: *mut XLA_FFI_Error_Destroy_Args)>,
    pub XLA_FFI_Handler_Register:
        Option<unsafe extern "C" fn(args: *mut XLA_FFI_Handler_Register_Args) -> *mut XLA_FFI_Error>,
    pub XLA_FFI_Stream_Get: Option<unsafe extern "C" fn(args: *mut XLA_FFI_Stream_Get_Args) -> *mut XLA_FFI_Error>,
    pub XLA_FFI_Type_Register:
        Option<unsafe extern "C" fn(args: *mut XLA_FFI_Type_Register_Args) -> *mut XLA_FFI_Error>,
    pub XLA_FFI_InvokeContext_Get:
        Option<unsafe extern "C" fn(args: *mut XLA_FFI_InvokeContext_Get_Args) -> *mut XLA_FFI_Error>,
    pub XLA_FFI_State_Set: Option<unsafe extern "C" fn(args: *mut XLA_FFI_State_Set_Args) -> *mut XLA_FFI_Error>,
    pub XLA_FFI_State_Get: Option<unsafe extern "C" fn(args: *mut XLA_FFI_State_Get_Args) -> *mut XLA_FFI_Error>,
    pub XLA_FFI_DeviceMemory_Allocate:
        Option<unsafe extern "C" fn(args: *mut XLA_FFI_DeviceMemory_Allocate_Args) -> *mut XLA_FFI_Error>,
    pub XLA_FFI_DeviceMemory_Free:
        Option<unsafe extern "C" fn(args: *mut XLA_FFI_DeviceMemory_Free_Args) -> *mut XLA_FFI_Error>,
    pub XLA_FFI_ThreadPool_Schedule:
        Option<unsafe extern "C" fn(args: *mut XLA_FFI_ThreadPool_Schedule_Args) -> *mut XLA_FFI_Error>,
    pub XLA_FFI_ThreadPool_NumThreads:
        Option<unsafe extern "C" fn(args: *mut XLA_FFI_ThreadPool_NumThreads_Args) -> *mut XLA_FFI_Error>,
    pub XLA_FFI_Future_Create:
        Option<unsafe extern "C" fn(args: *mut XLA_FFI_Future_Create_Args) -> *mut XLA_FFI_Error>,
    pub XLA_FFI_Future_SetAvailable:
        Option<unsafe extern "C" fn(args: *mut XLA_FFI_Future_SetAvailable_Args) -> *mut XLA_FFI_Error>,
    pub XLA_FFI_Future_SetError:
        Option<unsafe extern "C" fn(args: *mut XLA_FFI_Future_SetError_Args) -> *mut XLA_FFI_Error>,
    pub XLA_FFI_RunId_Get: Option<unsafe extern "C" fn(args: *mut XLA_FFI_RunId_Get_Args) -> *mut XLA_FFI_Error>,
    pub XLA_FFI_DeviceOrdinal_Get:
        Option<unsafe extern "C" fn(args: *mut XLA_FFI_DeviceOrdinal_Get_Args) -> *mut XLA_FFI_Error>,
    pub XLA_FFI_InvokeContext_FindExtension:
        Option<unsafe extern "C" fn(args: *mut XLA_FFI_InvokeContext_FindExtension_Args) -> *mut XLA_FFI_Error>,
    pub XLA_FFI_CustomOptions_Get:
        Option<unsafe extern "C" fn(args: *mut XLA_FFI_CustomOptions_Get_Args) -> *mut XLA_FFI_Error>,
    pub XLA_FFI_LogicalDeviceInfo_Get:
        Option<unsafe extern "C" fn(args: *mut XLA_FFI_LogicalDeviceInfo_Get_Args) -> *mut XLA_FFI_Error>,
}

struct_sizes! {
    XLA_FFI_Api_Version: minor_version,
    XLA_FFI_TypeInfo: deleter,
    XLA_FFI_Error_Create_Args: errc,
    XLA_FFI_Error_GetDetails_Args: message..=errc,
    XLA_FFI_Error_Destroy_Args: error,
    XLA_FFI_Handler_Register_Args: bundle,
    XLA_FFI_Stream_Get_Args: stream,
    XLA_FFI_Type_Register_Args: type_id..=type_info,
    XLA_FFI_InvokeContext_Get_Args: data,
    XLA_FFI_State_Set_Args: state,
    XLA_FFI_State_Get_Args: state,
    XLA_FFI_DeviceMemory_Allocate_Args: data,
    XLA_FFI_DeviceMemory_Free_Args: data,
    XLA_FFI_ThreadPool_Schedule_Args: data,
    XLA_FFI_ThreadPool_NumThreads_Args: num_threads,
    XLA_FFI_Future_Create_Args: extension_start..=future,
    XLA_FFI_Future_SetAvailable_Args: future,
    XLA_FFI_Future_SetError_Args: error,
    XLA_FFI_RunId_Get_Args: run_id,
    XLA_FFI_DeviceOrdinal_Get_Args: device_ordinal,
    XLA_FFI_InvokeContext_FindExtension_Args: extension,
    XLA_FFI_CustomOptions_Get_Args: attrs,
    XLA_FFI_LogicalDeviceInfo_Get_Args: partition_count,
    XLA_FFI_Api: XLA_FFI_CustomOptions_Get..=XLA_FFI_LogicalDeviceInfo_Get,
}
