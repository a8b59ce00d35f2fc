//! The stream extension: ordering a plugin's buffers with work that another library has put on a device's streams.

use core::ffi::c_int;

use crate::*;

/// The revision of this extension.
pub const PJRT_API_STREAM_EXTENSION_VERSION: c_int = 0;

/// Gives a stream that the producer of an array can make wait for that array, before the host asks for a view of it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PJRT_Get_Stream_For_External_Ready_Events_Args {
    pub struct_size: usize,
    pub device: *mut PJRT_Device,
    /// Out.
    pub stream: isize,
}

/// Makes later work on another library's stream see the contents of a buffer.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PJRT_Wait_Until_Buffer_Ready_On_Stream_Args {
    pub struct_size: usize,
    pub stream: isize,
    pub buffer: *mut PJRT_Buffer,
}

/// The table of `PJRT_Extension_Type_Stream`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PJRT_Stream_Extension {
    pub base: PJRT_Extension_Base,
    pub get_stream:
        Option<unsafe extern "C" fn(args: *mut PJRT_Get_Stream_For_External_Ready_Events_Args) -> *mut PJRT_Error>,
    pub wait_stream:
        Option<unsafe extern "C" fn(args: *mut PJRT_Wait_Until_Buffer_Ready_On_Stream_Args) -> *mut PJRT_Error>,
}

struct_sizes! {
    PJRT_Get_Stream_For_External_Ready_Events_Args: stream,
    PJRT_Wait_Until_Buffer_Ready_On_Stream_Args: buffer,
    PJRT_Stream_Extension: base..=wait_stream,
}

functions! {
    PJRT_Stream_Extension {
        get_stream: PJRT_Get_Stream_For_External_Ready_Events_Args,
        wait_stream: PJRT_Wait_Until_Buffer_Ready_On_Stream_Args,
    }
}
