//! The functions that handlers call.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use tenon_sdk::abi::Versioned;
use tenon_sdk::abi::ffi::*;
use tenon_sdk::fork::Mutex;
use tenon_sdk::{Error, ErrorCode, Event, ForeignFunctions, Promise, Result};

use super::invocation::Context;
use super::{REGISTRY, Resources, threads};
use crate::device::Address;

/// What an `XLA_FFI_Error` is.
struct Failure(ErrorCode, CString);

/// The object behind an `XLA_FFI_Future`. The call frame holds one reference count, and the code that will complete the
/// future holds another.
struct Future(Event, Mutex<Option<Promise>>);

fn give_error(code: ErrorCode, message: CString) -> *mut XLA_FFI_Error {
    Box::into_raw(Box::new(Failure(code, message))).cast()
}

/// # Safety
///
/// `error` is null, or is from this table and not used again.
pub(super) unsafe fn take_error(error: *mut XLA_FFI_Error) -> Result<()> {
    // SAFETY: by the caller.
    let failure = (!error.is_null()).then(|| unsafe { Box::from_raw(error.cast::<Failure>()) });
    failure.map_or(Ok(()), |failure| Err(Error::new(failure.0, failure.1.to_string_lossy())))
}

/// # Safety
///
/// `future` is null, or is from this table and carries a count.
pub(super) unsafe fn take_future(future: *mut XLA_FFI_Future) -> Event {
    // SAFETY: by the caller.
    if future.is_null() { Event::ready() } else { unsafe { Arc::from_raw(future.cast::<Future>()) }.0.clone() }
}

/// # Safety
///
/// `future` is null, or is from this table and has not been completed.
unsafe fn complete(future: *mut XLA_FFI_Future, outcome: Result<()>) -> Result<()> {
    if future.is_null() {
        return Err(Error::invalid("a handler passed a null future"));
    }
    // SAFETY: by the caller.
    let promise = unsafe { Arc::from_raw(future.cast::<Future>()) }.1.lock().take();
    promise.into_iter().for_each(|promise| promise.complete(outcome.clone()));
    Ok(())
}

/// # Safety
///
/// The handler's contract holds for the pointer, during `'a`.
unsafe fn given<'a, T>(pointer: *mut T) -> Result<&'a mut T> {
    // SAFETY: by the caller.
    unsafe { pointer.as_mut() }.ok_or_else(|| Error::invalid("a handler passed a null pointer"))
}

/// # Safety
///
/// As for [`given`].
unsafe fn context<'a>(context: *mut XLA_FFI_InvokeContext) -> Result<&'a Context<'a>> {
    // SAFETY: by the caller.
    unsafe { context.cast::<Context>().as_ref() }.ok_or_else(|| Error::invalid("a handler passed a null context"))
}

/// # Safety
///
/// As for [`given`].
unsafe fn text(span: XLA_FFI_ByteSpan) -> Result<String> {
    // SAFETY: by the caller.
    let bytes = (!span.ptr.is_null()).then(|| unsafe { std::slice::from_raw_parts(span.ptr.cast(), span.len) });
    String::from_utf8(bytes.unwrap_or_default().into()).map_err(|_| Error::invalid("a name is not UTF-8"))
}

/// Checks the arguments' size, and turns a failure or a panic into an error for the handler.
///
/// # Safety
///
/// The handler's contract holds for the arguments.
unsafe fn enter<A: Versioned>(arguments: *mut A, body: impl FnOnce(&mut A) -> Result<()>) -> *mut XLA_FFI_Error {
    let outcome = Error::catch(|| {
        // SAFETY: by the caller, and every such struct starts with its size.
        let (name, size, needed) = (A::NAME, *unsafe { given(arguments.cast::<usize>()) }?, A::OLDEST_SIZE);
        if size < needed {
            return Err(Error::invalid(format_args!("{name} has struct_size {size}, but needs at least {needed}")));
        }
        // SAFETY: by the caller, and the check above.
        body(unsafe { &mut *arguments })
    });
    let give =
        |error: Error| give_error(error.code(), CString::new(error.message().replace('\0', "")).unwrap_or_default());
    outcome.map_or_else(give, |()| null_mut())
}

/// A function of the table. Its body may rely on the handler's contract.
macro_rules! function {
    (|$args:ident: $arguments:ty| $body:expr) => {{
        unsafe extern "C" fn function(arguments: *mut $arguments) -> *mut XLA_FFI_Error {
            // SAFETY: the handler's contract.
            unsafe { enter(arguments, |$args| $body) }
        }
        Some(function)
    }};
}

unsafe extern "C" fn create_error(arguments: *mut XLA_FFI_Error_Create_Args) -> *mut XLA_FFI_Error {
    // SAFETY: the handler's contract.
    match unsafe { arguments.as_ref() } {
        Some(args) if args.errc == 0 => null_mut(),
        // SAFETY: as above.
        Some(args) if !args.message.is_null() => unsafe {
            give_error(ErrorCode::from_raw(args.errc), CStr::from_ptr(args.message).into())
        },
        _ => give_error(ErrorCode::Unknown, c"an error with no message".into()),
    }
}

unsafe extern "C" fn read_error(arguments: *mut XLA_FFI_Error_GetDetails_Args) {
    // SAFETY: the handler's contract. An older struct ends before the code, so no reference is made to it.
    unsafe {
        if !arguments.is_null()
            && let Some(Failure(code, message)) = (*arguments).error.cast::<Failure>().as_ref()
        {
            (*arguments).message = message.as_ptr();
            if (*arguments).struct_size >= XLA_FFI_Error_GetDetails_Args::STRUCT_SIZE {
                (*arguments).errc = code.to_raw();
            }
        }
    }
}

unsafe extern "C" fn destroy_error(arguments: *mut XLA_FFI_Error_Destroy_Args) {
    // SAFETY: the handler's contract; it gives the error up.
    drop(unsafe { arguments.as_ref().map(|args| take_error(args.error)) });
}

/// The message starts with XLA's wording, because programs match on it.
const NO_STREAM: &str = "XLA FFI GPU context is not available: only a run on a GPU has a stream";

const NO_OPTIONS: &XLA_FFI_Attrs = &XLA_FFI_Attrs {
    struct_size: XLA_FFI_Attrs::OLDEST_SIZE,
    extension_start: null_mut(),
    size: 0,
    types: null_mut(),
    names: null_mut(),
    attrs: null_mut(),
};

/// A handler of a later minor version may call a function that is newer than this table, without looking at the table's
/// size. It then finds one of these, and gets an error rather than a jump to nowhere.
const SPARE_FUNCTIONS: usize = 64;

#[repr(C)]
struct PaddedTable {
    table: XLA_FFI_Api,
    spare: [extern "C" fn(*mut c_void) -> *mut XLA_FFI_Error; SPARE_FUNCTIONS],
}

extern "C" fn too_new(_: *mut c_void) -> *mut XLA_FFI_Error {
    give_error(ErrorCode::Unimplemented, c"the handler called a function of XLA's FFI that is newer than Tenon".into())
}

pub(super) const TABLE: *const XLA_FFI_Api = {
    const PADDED: &PaddedTable = &PaddedTable { table: FUNCTIONS, spare: [too_new; SPARE_FUNCTIONS] };
    std::ptr::from_ref(PADDED).cast()
};

const FUNCTIONS: XLA_FFI_Api = XLA_FFI_Api {
    struct_size: XLA_FFI_Api::STRUCT_SIZE,
    extension_start: null_mut(),
    api_version: XLA_FFI_Api_Version {
        struct_size: XLA_FFI_Api_Version::STRUCT_SIZE,
        extension_start: null_mut(),
        major_version: XLA_FFI_API_MAJOR,
        minor_version: XLA_FFI_API_MINOR,
    },
    // Only code that is linked with XLA itself reads this.
    internal_api: null(),
    XLA_FFI_Error_Create: Some(create_error),
    XLA_FFI_Error_GetDetails: Some(read_error),
    XLA_FFI_Error_Destroy: Some(destroy_error),
    XLA_FFI_Handler_Register: function!(|args: XLA_FFI_Handler_Register_Args| {
        REGISTRY.register_handlers(&text(args.name)?, args.bundle)
    }),
    XLA_FFI_Stream_Get: function!(|args: XLA_FFI_Stream_Get_Args| {
        let stream = context(args.ctx)?.stream.ok_or_else(|| Error::unsupported(NO_STREAM))?;
        args.stream = stream.pointer();
        Ok(())
    }),
    XLA_FFI_Type_Register: function!(|args: XLA_FFI_Type_Register_Args| {
        let (id, deleter) = (given(args.type_id)?, args.type_info.as_ref().and_then(|info| info.deleter));
        *id = REGISTRY.register_type(&text(args.name)?, Some(*id).filter(|&id| id != 0), deleter)?;
        Ok(())
    }),
    XLA_FFI_InvokeContext_Get: function!(|args: XLA_FFI_InvokeContext_Get_Args| {
        args.data = context(args.ctx)?.resources()?.user_data(*given(args.type_id)?)?.pointer();
        Ok(())
    }),
    XLA_FFI_State_Set: function!(|args: XLA_FFI_State_Set_Args| {
        context(args.ctx)?.state(args.stage)?.set(*given(args.type_id)?, Address::from_pointer(args.state))
    }),
    XLA_FFI_State_Get: function!(|args: XLA_FFI_State_Get_Args| {
        args.state = context(args.ctx)?.state(args.stage)?.get(*given(args.type_id)?)?.pointer();
        Ok(())
    }),
    XLA_FFI_DeviceMemory_Allocate: function!(|args: XLA_FFI_DeviceMemory_Allocate_Args| {
        args.data = context(args.ctx)?.resources()?.allocate(args.size, args.alignment)?.pointer();
        Ok(())
    }),
    XLA_FFI_DeviceMemory_Free: function!(|args: XLA_FFI_DeviceMemory_Free_Args| {
        context(args.ctx)?.resources()?.free(Address::from_pointer(args.data))
    }),
    XLA_FFI_ThreadPool_Schedule: function!(|args: XLA_FFI_ThreadPool_Schedule_Args| {
        let (task, data) =
            (args.task.ok_or_else(|| Error::invalid("the task is null"))?, Address::from_pointer(args.data));
        // The task may end the run, and with it the context, before this returns.
        let threads = threads::count(&context(args.ctx)?.resources()?.owner);
        threads::schedule(threads, move || task(data.pointer()));
        Ok(())
    }),
    XLA_FFI_ThreadPool_NumThreads: function!(|args: XLA_FFI_ThreadPool_NumThreads_Args| {
        *given(args.num_threads)? = threads::count(&context(args.ctx)?.resources()?.owner) as i64;
        Ok(())
    }),
    XLA_FFI_Future_Create: function!(|args: XLA_FFI_Future_Create_Args| {
        let (event, promise) = Event::pending();
        let future = Arc::into_raw(Arc::new(Future(event, Mutex::new(Some(promise)))));
        Arc::increment_strong_count(future);
        args.future = future.cast_mut().cast();
        Ok(())
    }),
    XLA_FFI_Future_SetAvailable: function!(|args: XLA_FFI_Future_SetAvailable_Args| complete(args.future, Ok(()))),
    XLA_FFI_Future_SetError: function!(|args: XLA_FFI_Future_SetError_Args| complete(
        args.future,
        take_error(args.error)
    )),
    XLA_FFI_RunId_Get: function!(|args: XLA_FFI_RunId_Get_Args| {
        args.run_id = context(args.ctx)?.resources()?.run_id;
        Ok(())
    }),
    XLA_FFI_DeviceOrdinal_Get: function!(|args: XLA_FFI_DeviceOrdinal_Get_Args| {
        let owner = &context(args.ctx)?.resources()?.owner;
        args.device_ordinal = owner.device.ordinal().unwrap_or(owner.index) as i32;
        Ok(())
    }),
    XLA_FFI_InvokeContext_FindExtension: function!(|args: XLA_FFI_InvokeContext_FindExtension_Args| {
        args.extension = null();
        Ok(())
    }),
    XLA_FFI_CustomOptions_Get: function!(|args: XLA_FFI_CustomOptions_Get_Args| {
        args.attrs = NO_OPTIONS;
        Ok(())
    }),
    XLA_FFI_LogicalDeviceInfo_Get: function!(|args: XLA_FFI_LogicalDeviceInfo_Get_Args| {
        let Resources { rank, devices, .. } = context(args.ctx)?.resources()?;
        (args.replica_id, args.partition_id) = ((rank / devices.partitions) as i32, (rank % devices.partitions) as i32);
        (args.replica_count, args.partition_count) = (devices.replicas as i32, devices.partitions as i32);
        Ok(())
    }),
};
