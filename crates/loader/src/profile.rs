//! Recording what a plugin's devices do.

use std::fmt;
use std::ptr::{null, null_mut};

use tenon_abi::*;

use crate::raw::{Handle, list, string};
use crate::{Error, Plugin, Result};

/// A recording under way. Dropping it discards it.
pub struct Profile {
    table: Handle<PLUGIN_Profiler_Api>,
    profiler: Handle<PLUGIN_Profiler>,
}

/// Calls a function of the profiler's table with the given fields, and gives back its argument struct. This is unsafe:
/// the fields must be valid for the function.
macro_rules! call {
    ($table:expr, $function:ident, $arguments:ident { $($field:ident $(: $value:expr)?),* }) => {{
        let mut arguments = $arguments { struct_size: size_of::<$arguments>(), $($field $(: $value)?),* };
        let function = (*$table.0).$function.ok_or(Error::Missing { function: stringify!($function) });
        function.and_then(|function| check($table, function(&raw mut arguments))).map(|()| arguments)
    }};
}

/// # Safety
///
/// `error` is null, or is from this table and not used again.
unsafe fn check(table: Handle<PLUGIN_Profiler_Api>, error: *mut PLUGIN_Profiler_Error) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    let (struct_size, private_data) = (size_of::<PLUGIN_Profiler_Error_Message_Args>(), null_mut());
    let mut text =
        PLUGIN_Profiler_Error_Message_Args { struct_size, private_data, error, message: null(), message_size: 0 };
    let struct_size = size_of::<PLUGIN_Profiler_Error_GetCode_Args>();
    let mut code = PLUGIN_Profiler_Error_GetCode_Args { struct_size, private_data, error, code: 0 };
    let struct_size = size_of::<PLUGIN_Profiler_Error_Destroy_Args>();
    // SAFETY: by the caller, and `error` is live until the last call.
    unsafe {
        let PLUGIN_Profiler_Api { error_message, error_get_code, error_destroy, .. } = *table.0;
        error_message.inspect(|function| function(&raw mut text));
        error_get_code.inspect(|function| _ = function(&raw mut code));
        let message = string(text.message, text.message_size);
        error_destroy.inspect(|it| it(&mut PLUGIN_Profiler_Error_Destroy_Args { struct_size, private_data, error }));
        Err(Error::Plugin { code: ErrorCode::from_raw(code.code as _), message })
    }
}

impl Plugin {
    /// Starts to record the runs of all of the plugin's clients.
    pub fn profile(&self) -> Result<Profile> {
        self.table()?;
        let extension = self.api().extension(PJRT_Extension_Type_Profiler);
        // SAFETY: that extension's table has this field in every version.
        let table = extension.map(|table| unsafe { (*table.cast::<PJRT_Profiler_Extension>()).profiler_api });
        let table = Handle(table.filter(|it| !it.is_null()).ok_or(Error::Missing { function: "the profiler" })?);
        // A serialized `ProfileOptions` of version 1, which turns the tracing of devices on.
        let options = [3 << 3, 1, 5 << 3, 1];
        // SAFETY: the table lives as long as the plugin, the options outlive the call, and the profiler is ours.
        unsafe {
            let (options, options_size) = (options.as_ptr(), options.len());
            let made =
                call!(table, create, PLUGIN_Profiler_Create_Args { options, options_size, profiler: null_mut() });
            let profile = Profile { table, profiler: Handle(made?.profiler) };
            call!(table, start, PLUGIN_Profiler_Start_Args { profiler: profile.profiler.0 })?;
            Ok(profile)
        }
    }
}

impl Profile {
    /// Ends the recording, and gives the runs that have finished as a serialized `XSpace`, which XProf reads.
    pub fn stop(self) -> Result<Vec<u8>> {
        let (table, profiler, buffer) = (self.table, self.profiler.0, null_mut());
        // SAFETY: the profiler is ours, and owns the bytes that it gives.
        unsafe {
            call!(table, stop, PLUGIN_Profiler_Stop_Args { profiler })?;
            let data = call!(
                table,
                collect_data,
                PLUGIN_Profiler_CollectData_Args { profiler, buffer, buffer_size_in_bytes: 0 }
            )?;
            Ok(list(data.buffer, data.buffer_size_in_bytes).to_vec())
        }
    }
}

impl Drop for Profile {
    fn drop(&mut self) {
        // SAFETY: the profiler is ours.
        let _ = unsafe { call!(self.table, destroy, PLUGIN_Profiler_Destroy_Args { profiler: self.profiler.0 }) };
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Profile").finish_non_exhaustive()
    }
}
