//! The profiler extension. Its errors are `PJRT_Error`s under another name, and XLA leaves its `struct_size`s unset.

use std::ptr::null_mut;

use tenon_abi::*;

use super::entry::not_implemented;
use super::error::{code_directly, destroy_directly, message_directly, to_raw};
use super::pointer::{Handle, null};
use super::{extend, installed};
use crate::fork::Mutex;
use crate::{Error, Plugin, Profiler, Result};

struct Profile {
    profiler: &'static dyn Profiler,
    /// Whether any profile of the plugin is recording.
    is_taken: &'static Mutex<bool>,
    /// Whether this profile is recording, and the data that it has recorded.
    state: Mutex<(bool, Vec<u8>)>,
}

impl Handle for Profile {
    type Raw = PLUGIN_Profiler;
    const NAME: &'static str = "profiler";
}

impl Profile {
    fn start(&self) -> Result<()> {
        let mut is_taken = self.is_taken.lock();
        if *is_taken {
            return Err(Error::new(ErrorCode::FailedPrecondition, "a profile is being recorded already"));
        }
        self.profiler.start()?;
        (*is_taken, self.state.lock().0) = (true, true);
        Ok(())
    }

    fn stop(&self) -> Result<()> {
        let (mut is_taken, mut state) = (self.is_taken.lock(), self.state.lock());
        if std::mem::take(&mut state.0) {
            *is_taken = false;
            state.1 = self.profiler.stop()?;
        }
        Ok(())
    }
}

/// # Safety
///
/// `arguments` is null or valid.
unsafe fn enter<A>(arguments: *mut A, handler: impl FnOnce(&mut A) -> Result<()>) -> *mut PLUGIN_Profiler_Error {
    // SAFETY: by the caller.
    to_raw(Error::catch(|| handler(unsafe { arguments.as_mut() }.ok_or_else(|| null("arguments"))?))).cast()
}

unsafe extern "C" fn error_destroy(arguments: *mut PLUGIN_Profiler_Error_Destroy_Args) {
    // SAFETY: the host's contract.
    unsafe { arguments.as_ref().inspect(|args| destroy_directly(args.error.cast())) };
}

unsafe extern "C" fn error_message(arguments: *mut PLUGIN_Profiler_Error_Message_Args) {
    // SAFETY: the host's contract.
    unsafe {
        if let Some(args) = arguments.as_mut() {
            message_directly(args.error.cast(), &raw mut args.message, &raw mut args.message_size);
        }
    }
}

unsafe extern "C" fn error_get_code(arguments: *mut PLUGIN_Profiler_Error_GetCode_Args) -> *mut PLUGIN_Profiler_Error {
    // SAFETY: the host's contract.
    unsafe {
        enter(arguments, |args| {
            args.code = code_directly(args.error.cast()) as _;
            Ok(())
        })
    }
}

unsafe extern "C" fn create<P: Plugin>(arguments: *mut PLUGIN_Profiler_Create_Args) -> *mut PLUGIN_Profiler_Error {
    // SAFETY: the host's contract.
    unsafe {
        enter(arguments, |args| {
            let profiler = P::profiler().ok_or_else(|| not_implemented("the profiler"))?;
            let is_taken = &installed::<P>().is_profiling;
            args.profiler = Profile { profiler, is_taken, state: Mutex::default() }.into_raw();
            Ok(())
        })
    }
}

unsafe extern "C" fn destroy(arguments: *mut PLUGIN_Profiler_Destroy_Args) -> *mut PLUGIN_Profiler_Error {
    // SAFETY: the host's contract; it gives the profile up.
    unsafe { enter(arguments, |args| Profile::take(args.profiler).map_or(Ok(()), |profile| profile.stop())) }
}

unsafe extern "C" fn start(arguments: *mut PLUGIN_Profiler_Start_Args) -> *mut PLUGIN_Profiler_Error {
    // SAFETY: the host's contract.
    unsafe { enter(arguments, |args| Profile::borrow(args.profiler)?.start()) }
}

unsafe extern "C" fn stop(arguments: *mut PLUGIN_Profiler_Stop_Args) -> *mut PLUGIN_Profiler_Error {
    // SAFETY: the host's contract.
    unsafe { enter(arguments, |args| Profile::borrow(args.profiler)?.stop()) }
}

unsafe extern "C" fn collect_data(arguments: *mut PLUGIN_Profiler_CollectData_Args) -> *mut PLUGIN_Profiler_Error {
    // SAFETY: the host's contract, by which a buffer of its own has room. It may also pass ours back.
    unsafe {
        enter(arguments, |args| {
            let data = &mut Profile::borrow(args.profiler)?.state.lock().1;
            if args.buffer.is_null() {
                args.buffer = data.as_mut_ptr();
            } else {
                args.buffer.copy_from(data.as_ptr(), data.len());
            }
            args.buffer_size_in_bytes = data.len();
            Ok(())
        })
    }
}

pub(super) fn install<P: Plugin>(api: &mut PJRT_Api) {
    let fill = |table: &mut PJRT_Profiler_Extension| {
        table.profiler_api = Box::into_raw(Box::new(PLUGIN_Profiler_Api {
            struct_size: PLUGIN_Profiler_Api::STRUCT_SIZE,
            private_data: null_mut(),
            error_destroy: Some(error_destroy),
            error_message: Some(error_message),
            error_get_code: Some(error_get_code),
            create: Some(create::<P>),
            destroy: Some(destroy),
            start: Some(start),
            stop: Some(stop),
            collect_data: Some(collect_data),
        }));
    };
    if P::profiler().is_some() {
        // SAFETY: the table is that of this extension.
        unsafe { extend(api, PJRT_Extension_Type_Profiler, fill) };
    }
}
