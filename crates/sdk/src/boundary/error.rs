//! `PJRT_Error`, reachable through the function table and through its own.

use std::ffi::{c_char, c_void};

use tenon_abi::*;

use super::entry::enter;
use super::pointer::{Handle, bytes, text};
use crate::{Error, Result};

#[repr(C)]
struct ErrorHandle {
    header: PJRT_Error,
    error: Error,
}

impl Handle for ErrorHandle {
    type Raw = PJRT_Error;
    const NAME: &'static str = "error";
}

const FUNCTIONS: &PJRT_Error_FunctionTable = &PJRT_Error_FunctionTable {
    struct_size: PJRT_Error_FunctionTable::STRUCT_SIZE,
    instance_size: PJRT_Error::STRUCT_SIZE,
    extension_start: std::ptr::null_mut(),
    destroy: Some(destroy_directly),
    message: Some(message_directly),
    get_code: Some(code_directly),
    for_each_payload: Some(no_payload),
};

/// Gives an outcome to the host: null, or an error that it must destroy.
pub(super) fn to_raw(outcome: Result<()>) -> *mut PJRT_Error {
    match outcome {
        Ok(()) => std::ptr::null_mut(),
        Err(error) => ErrorHandle { header: PJRT_Error { vtable: FUNCTIONS }, error }.into_raw(),
    }
}

/// Takes back an outcome that was given to the host.
///
/// # Safety
///
/// `raw` came from [`to_raw`], and is not used again.
pub(super) unsafe fn from_raw(raw: *mut PJRT_Error) -> Result<()> {
    // SAFETY: by the caller.
    unsafe { ErrorHandle::take(raw) }.map_or(Ok(()), |handle| Err(handle.error))
}

/// What a host's callback makes its error with.
pub(super) unsafe extern "C" fn fail(code: PJRT_Error_Code, message: *const c_char, size: usize) -> *mut PJRT_Error {
    // SAFETY: the host's contract.
    let message = String::from_utf8_lossy(unsafe { bytes(message, size, "message") }.unwrap_or_default());
    to_raw(if code == PJRT_Error_Code_OK { Ok(()) } else { Err(Error::new(ErrorCode::from_raw(code), message)) })
}

pub(super) fn install(api: &mut PJRT_Api) {
    method!(api.PJRT_Error_GetCode, |error: &ErrorHandle, args| {
        args.code = error.error.code().to_raw();
        Ok(())
    });
    super::serve(&mut api.PJRT_Error_ForEachPayload, |_| Ok(()));
}

// These two functions cannot report a bad argument struct, so they do nothing with one.

pub(super) unsafe extern "C" fn destroy(arguments: *mut PJRT_Error_Destroy_Args) {
    // SAFETY: the host's contract.
    let _ = unsafe {
        enter(arguments, |args| {
            destroy_directly(args.error);
            Ok(())
        })
    };
}

pub(super) unsafe extern "C" fn message(arguments: *mut PJRT_Error_Message_Args) {
    // SAFETY: the host's contract.
    let _ = unsafe {
        enter(arguments, |args| {
            message_directly(args.error, &raw mut args.message, &raw mut args.message_size);
            Ok(())
        })
    };
}

pub(super) unsafe extern "C" fn destroy_directly(error: *mut PJRT_Error) {
    // SAFETY: the host's contract; it gives the error up.
    drop(unsafe { ErrorHandle::take(error) });
}

pub(super) unsafe extern "C" fn message_directly(
    error: *const PJRT_Error,
    message: *mut *const c_char,
    size: *mut usize,
) {
    if !message.is_null() && !size.is_null() {
        // SAFETY: the host's contract, and neither output is null.
        unsafe { (*message, *size) = text(ErrorHandle::borrow(error).map_or("", |handle| handle.error.message())) };
    }
}

pub(super) unsafe extern "C" fn code_directly(error: *const PJRT_Error) -> PJRT_Error_Code {
    // SAFETY: the host's contract.
    unsafe { ErrorHandle::borrow(error) }.map_or(PJRT_Error_Code_OK, |handle| handle.error.code().to_raw())
}

extern "C" fn no_payload(_: *const PJRT_Error, _: PJRT_Error_PayloadVisitor, _: *mut c_void) {}
