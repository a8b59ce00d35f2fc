//! `PJRT_ExecuteContext`, and the extensions that register foreign functions.

use std::ffi::{c_char, c_void};

use tenon_abi::ffi::{XLA_FFI_Handler, XLA_FFI_Handler_Bundle};
use tenon_abi::*;

use super::entry::{not_implemented, serve};
use super::extend;
use super::pointer::{Handle, null, string};
use crate::fork::Mutex;
use crate::{Error, ForeignFunctions, Plugin, Result};

/// Pairs of a type's number and an address.
#[derive(Default)]
struct Context(Mutex<Vec<(i64, usize)>>);

impl Handle for Context {
    type Raw = PJRT_ExecuteContext;
    const NAME: &'static str = "context";
}

/// # Safety
///
/// The host's contract holds for `context`.
pub(super) unsafe fn user_data(context: *const PJRT_ExecuteContext) -> Vec<(i64, usize)> {
    // SAFETY: by the caller.
    unsafe { context.cast::<Context>().as_ref() }.map(|context| context.0.lock().clone()).unwrap_or_default()
}

fn registry<P: Plugin>() -> Result<&'static dyn ForeignFunctions> {
    P::foreign_functions().ok_or_else(|| not_implemented("the FFI extension"))
}

/// # Safety
///
/// The host's contract holds for the name, and each of the stages is null or a handler.
unsafe fn register<P: Plugin>(name: *const c_char, name_size: usize, stages: [*mut c_void; 4]) -> Result<()> {
    // SAFETY: by the caller.
    unsafe {
        let [instantiate, prepare, initialize, execute] =
            stages.map(|stage| std::mem::transmute::<*mut c_void, Option<XLA_FFI_Handler>>(stage));
        execute.ok_or_else(|| null("handler"))?;
        let handlers = XLA_FFI_Handler_Bundle { instantiate, prepare, initialize, execute };
        registry::<P>()?.register_handlers(string(name, name_size, "target's name")?, handlers)
    }
}

pub(super) fn install<P: Plugin>(api: &mut PJRT_Api) {
    serve(&mut api.PJRT_ExecuteContext_Create, |args| {
        args.context = Context::default().into_raw();
        Ok(())
    });
    destructor!(api.PJRT_ExecuteContext_Destroy, context as Context);
    if P::foreign_functions().is_some() {
        // SAFETY: the tables are those of these extensions.
        unsafe {
            extend(api, PJRT_Extension_Type_FFI, fill_ffi::<P>);
            extend(api, PJRT_Extension_Type_Gpu_Custom_Call, fill_custom_call::<P>);
        }
    }
}

fn fill_ffi<P: Plugin>(table: &mut PJRT_FFI_Extension) {
    serve(&mut table.type_register, |args| {
        // SAFETY: the host's contract.
        args.type_id = unsafe {
            let name = string(args.type_name, args.type_name_size, "type's name")?;
            let deleter = args.type_info.as_ref().and_then(|info| info.deleter);
            registry::<P>()?.register_type(name, Some(args.type_id).filter(|&id| id != 0), deleter)
        }?;
        Ok(())
    });
    method!(table.user_data_add, |context: &Context, args| {
        let (PJRT_FFI_UserData { type_id, data }, mut objects) = (args.user_data, context.0.lock());
        if objects.iter().any(|&(known, _)| known == type_id) {
            let message = format_args!("the context already has user data of the type {type_id}");
            return Err(Error::new(ErrorCode::AlreadyExists, message));
        }
        objects.push((type_id, data.expose_provenance()));
        Ok(())
    });
    serve(&mut table.register_handler, |args| {
        let none = std::ptr::null_mut();
        // SAFETY: the host's contract.
        unsafe { register::<P>(args.target_name, args.target_name_size, [none, none, none, args.handler]) }
    });
}

fn fill_custom_call<P: Plugin>(table: &mut PJRT_Gpu_Custom_Call) {
    serve(&mut table.custom_call, |args| {
        if args.api_version != 1 {
            let version = args.api_version;
            return Err(Error::unsupported(format_args!("a custom call must have api_version 1, not {version}")));
        }
        let stages = [args.handler_instantiate, args.handler_prepare, args.handler_initialize, args.handler_execute];
        // SAFETY: the host's contract.
        unsafe { register::<P>(args.function_name, args.function_name_size, stages) }
    });
}
