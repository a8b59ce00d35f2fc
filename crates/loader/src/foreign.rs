//! Registering foreign functions with a plugin.

use std::ffi::c_void;

use tenon_abi::ffi::{XLA_FFI_Handler, XLA_FFI_Handler_Bundle};
use tenon_abi::*;

use crate::{Plugin, Result};

impl Plugin {
    /// Has the programs that are compiled from now on serve a custom call target with a handler.
    ///
    /// # Safety
    ///
    /// The handler keeps to XLA's foreign function interface, and may be called on any thread at any later time.
    pub unsafe fn register_handler(&self, target: &str, execute: XLA_FFI_Handler) -> Result<()> {
        // SAFETY: by the caller.
        unsafe {
            self.register_handlers(target, XLA_FFI_Handler_Bundle { execute: Some(execute), ..Default::default() })
        }
    }

    /// Like [`Self::register_handler`], with a handler for each stage.
    ///
    /// # Safety
    ///
    /// The same holds for each handler.
    pub unsafe fn register_handlers(&self, target: &str, handlers: XLA_FFI_Handler_Bundle) -> Result<()> {
        self.table()?;
        let address = |handler: Option<XLA_FFI_Handler>| handler.map_or(std::ptr::null_mut(), |it| it as *mut c_void);
        let arguments = PJRT_Gpu_Register_Custom_Call_Args {
            function_name: target.as_ptr().cast(),
            function_name_size: target.len(),
            api_version: 1,
            handler_instantiate: address(handlers.instantiate),
            handler_prepare: address(handlers.prepare),
            handler_initialize: address(handlers.initialize),
            handler_execute: address(handlers.execute),
            ..Arguments::new()
        };
        // SAFETY: by the caller, and the name outlives the call.
        unsafe { self.api().call_extension(PJRT_Extension_Type_Gpu_Custom_Call, arguments) }.map(drop)
    }

    /// Registers a type of handlers' state, and gives its number.
    ///
    /// # Safety
    ///
    /// `deleter` frees an object of the type, and may be called on any thread at any later time.
    pub unsafe fn register_type(&self, name: &str, deleter: unsafe extern "C" fn(*mut c_void)) -> Result<i64> {
        self.table()?;
        let mut info = PJRT_FFI_Type_Info { deleter: Some(deleter), serialize: None, deserialize: None };
        let arguments = PJRT_FFI_Type_Register_Args {
            type_name: name.as_ptr().cast(),
            type_name_size: name.len(),
            type_info: &raw mut info,
            ..Arguments::new()
        };
        // SAFETY: by the caller, and the name and the information outlive the call.
        Ok(unsafe { self.api().call_extension(PJRT_Extension_Type_FFI, arguments) }?.type_id)
    }
}
