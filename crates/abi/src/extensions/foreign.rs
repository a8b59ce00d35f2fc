//! The two extensions through which a host registers foreign functions. The FFI extension also has types and user data,
//! and the custom call extension has handlers of several stages.

use core::ffi::{c_char, c_int, c_uint, c_void};

use crate::*;

/// The revision of the FFI extension.
pub const PJRT_API_FFI_EXTENSION_VERSION: c_int = 3;

/// How to treat the objects of a type. Only the deleter is used.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PJRT_FFI_Type_Info {
    pub deleter: Option<unsafe extern "C" fn(object: *mut c_void)>,
    pub serialize: Option<unsafe extern "C" fn()>,
    pub deserialize: Option<unsafe extern "C" fn()>,
}

/// Registers a type of state or user data. A `type_id` of 0 is replaced by the type's number.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PJRT_FFI_Type_Register_Args {
    pub struct_size: usize,
    pub extension_start: *mut PJRT_Extension_Base,
    pub type_name: *const c_char,
    pub type_name_size: usize,
    pub type_id: i64,
    pub type_info: *mut PJRT_FFI_Type_Info,
}

/// An object that stays the host's, and must outlive the runs that get it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PJRT_FFI_UserData {
    pub type_id: i64,
    pub data: *mut c_void,
}

/// Adds an object to a context, which holds at most one of each type.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PJRT_FFI_UserData_Add_Args {
    pub struct_size: usize,
    pub extension_start: *mut PJRT_Extension_Base,
    pub context: *mut PJRT_ExecuteContext,
    pub user_data: PJRT_FFI_UserData,
}

/// What a handler promises about itself.
pub type PJRT_FFI_Handler_TraitsBits = c_uint;
pub const PJRT_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE: PJRT_FFI_Handler_TraitsBits = 1;

/// Registers an `XLA_FFI_Handler` for a custom call target. Tenon's plugins ignore the platform's name and the traits.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PJRT_FFI_Register_Handler_Args {
    pub struct_size: usize,
    pub target_name: *const c_char,
    pub target_name_size: usize,
    pub handler: *mut c_void,
    pub platform_name: *const c_char,
    pub platform_name_size: usize,
    pub traits: PJRT_FFI_Handler_TraitsBits,
}

/// The table of `PJRT_Extension_Type_FFI`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PJRT_FFI_Extension {
    pub base: PJRT_Extension_Base,
    pub type_register: Option<unsafe extern "C" fn(args: *mut PJRT_FFI_Type_Register_Args) -> *mut PJRT_Error>,
    pub user_data_add: Option<unsafe extern "C" fn(args: *mut PJRT_FFI_UserData_Add_Args) -> *mut PJRT_Error>,
    pub register_handler: Option<unsafe extern "C" fn(args: *mut PJRT_FFI_Register_Handler_Args) -> *mut PJRT_Error>,
}

/// Registers an `XLA_FFI_Handler` for each stage of a custom call target. All but the last may be null. `api_version`
/// is 1; 0 stands for an older convention, which Tenon's plugins refuse. They serve this on the CPU too.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PJRT_Gpu_Register_Custom_Call_Args {
    pub struct_size: usize,
    pub function_name: *const c_char,
    pub function_name_size: usize,
    pub api_version: c_int,
    pub handler_instantiate: *mut c_void,
    pub handler_prepare: *mut c_void,
    pub handler_initialize: *mut c_void,
    pub handler_execute: *mut c_void,
}

/// The table of `PJRT_Extension_Type_Gpu_Custom_Call`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PJRT_Gpu_Custom_Call {
    pub base: PJRT_Extension_Base,
    pub custom_call: Option<unsafe extern "C" fn(args: *mut PJRT_Gpu_Register_Custom_Call_Args) -> *mut PJRT_Error>,
}

struct_sizes! {
    PJRT_FFI_Type_Register_Args: type_info,
    PJRT_FFI_UserData_Add_Args: user_data,
    PJRT_FFI_Register_Handler_Args: traits,
    PJRT_FFI_Extension: base..=register_handler,
    PJRT_Gpu_Register_Custom_Call_Args: handler_execute,
    PJRT_Gpu_Custom_Call: base..=custom_call,
}

functions! {
    PJRT_FFI_Extension {
        type_register: PJRT_FFI_Type_Register_Args,
        user_data_add: PJRT_FFI_UserData_Add_Args,
        register_handler: PJRT_FFI_Register_Handler_Args,
    }
}

functions! {
    PJRT_Gpu_Custom_Call {
        custom_call: PJRT_Gpu_Register_Custom_Call_Args,
    }
}
