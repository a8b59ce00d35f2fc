//! Calling a plugin's C functions, and reading what they return.

use std::ffi::c_char;

use tenon_abi::*;

use crate::{Error, Result};

/// Calls a function with the given fields, and gives back its argument struct. This is unsafe: the fields must be
/// valid for the function.
macro_rules! call {
    ($api:expr, $arguments:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {
        $api.call($arguments { $($field $(: $value)?,)* ..Arguments::new() })
    };
}
pub(crate) use call;

/// A plugin's function table, which has the right major version and is never unloaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Api(pub Handle<PJRT_Api>);

/// A pointer to an object of a plugin.
pub(crate) struct Handle<T>(pub *mut T);

// SAFETY: PJRT's objects may be used from any thread, and by several at once.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Handle<T> {}

type Function<A, R = *mut PJRT_Error> = unsafe extern "C" fn(*mut A) -> R;

/// The function at `offset` of a table, unless the table ends before it or the slot is null.
///
/// # Safety
///
/// `table` starts with its size in bytes, and if it reaches `offset` it has such a function there.
unsafe fn slot<A, R>(table: *const (), offset: usize) -> Option<Function<A, R>> {
    // SAFETY: by the caller.
    unsafe {
        let is_present = offset + size_of::<usize>() <= table.cast::<usize>().read();
        is_present.then(|| table.byte_add(offset).cast::<Option<Function<A, R>>>().read()).flatten()
    }
}

impl Api {
    /// # Safety
    ///
    /// `arguments` are valid for their function.
    pub unsafe fn call<A: Arguments<Table = PJRT_Api>>(self, arguments: A) -> Result<A> {
        // SAFETY: by the caller.
        unsafe { self.call_in(self.0.0.cast(), arguments) }
    }

    /// # Safety
    ///
    /// As for [`Self::call`].
    pub unsafe fn call_tenon<A: Arguments<Table = PJRT_Tenon_Extension>>(self, arguments: A) -> Result<A> {
        // SAFETY: by the caller.
        unsafe { self.call_extension(PJRT_Extension_Type_Tenon, arguments) }
    }

    /// # Safety
    ///
    /// As for [`Self::call`], and the function is one of that extension.
    pub unsafe fn call_extension<A: Arguments>(self, kind: PJRT_Extension_Type, arguments: A) -> Result<A> {
        let table = self.extension(kind).ok_or(Error::Missing { function: A::FUNCTION })?;
        // SAFETY: by the caller.
        unsafe { self.call_in(table.cast(), arguments) }
    }

    pub fn extension(self, kind: PJRT_Extension_Type) -> Option<*mut PJRT_Extension_Base> {
        self.extensions().find(|&(found, _)| found == kind).map(|(_, table)| table)
    }

    unsafe fn call_in<A: Arguments>(self, table: *const (), mut arguments: A) -> Result<A> {
        // SAFETY: the table is `A::Table`, and the caller vouches for the arguments.
        unsafe {
            let function = slot::<A, _>(table, A::SLOT).ok_or(Error::Missing { function: A::FUNCTION })?;
            let error: *mut PJRT_Error = function(&raw mut arguments);
            if error.is_null() { Ok(arguments) } else { Err(self.take_error(error)) }
        }
    }

    /// Copies an error of this plugin's, and frees it.
    ///
    /// # Safety
    ///
    /// `error` is live, and is not used again.
    #[cold]
    pub unsafe fn take_error(self, error: *mut PJRT_Error) -> Error {
        let (table, extension_start) = (self.0.0.cast(), std::ptr::null_mut());
        let mut code = PJRT_Error_GetCode_Args { error, ..Arguments::new() };
        let struct_size = PJRT_Error_Message_Args::STRUCT_SIZE;
        let mut message =
            PJRT_Error_Message_Args { struct_size, extension_start, error, message: std::ptr::null(), message_size: 0 };
        // SAFETY: each offset goes with its argument type, and `error` is live until the last call.
        unsafe {
            let destroy = |error: *mut PJRT_Error| {
                let struct_size = PJRT_Error_Destroy_Args::STRUCT_SIZE;
                let function = slot::<_, ()>(table, std::mem::offset_of!(PJRT_Api, PJRT_Error_Destroy));
                if let Some(function) = function.filter(|_| !error.is_null()) {
                    function(&mut PJRT_Error_Destroy_Args { struct_size, extension_start, error });
                }
            };
            if let Some(function) = slot(table, PJRT_Error_GetCode_Args::SLOT) {
                destroy(function(&raw mut code));
            }
            if let Some(function) = slot::<_, ()>(table, std::mem::offset_of!(PJRT_Api, PJRT_Error_Message)) {
                function(&raw mut message);
            }
            let message = string(message.message, message.message_size);
            destroy(error);
            Error::Plugin { code: ErrorCode::from_raw(code.code), message }
        }
    }

    /// The type and table of each extension.
    pub fn extensions(self) -> impl Iterator<Item = (PJRT_Extension_Type, *mut PJRT_Extension_Base)> {
        // SAFETY: every version of the table has this field.
        let mut next = unsafe { (*self.0.0).extension_start };
        std::iter::from_fn(move || {
            let table = next;
            // SAFETY: the chain is null-terminated, and lives as long as the plugin.
            let base = unsafe { table.as_ref() }?;
            next = base.next;
            Some((base.r#type, table))
        })
    }
}

/// The C form of a StableHLO program, which points into `code`.
pub(crate) fn program(code: &[u8]) -> PJRT_Program {
    let format = "mlir";
    PJRT_Program {
        struct_size: PJRT_Program::STRUCT_SIZE,
        extension_start: std::ptr::null_mut(),
        code: code.as_ptr().cast_mut().cast(),
        code_size: code.len(),
        format: format.as_ptr().cast(),
        format_size: format.len(),
    }
}

/// A plugin's list. An empty one may be null.
///
/// # Safety
///
/// `start` is null, or points to `length` values that do not change during `'a`.
pub(crate) unsafe fn list<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: by the caller.
    if start.is_null() || length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, length) } }
}

/// A copy of a plugin's text.
///
/// # Safety
///
/// As for [`list`].
pub(crate) unsafe fn string(start: *const c_char, length: usize) -> String {
    // SAFETY: by the caller.
    String::from_utf8_lossy(unsafe { list(start.cast(), length) }).into_owned()
}

/// Copies bytes that a plugin has handed over, and frees their owner.
///
/// # Safety
///
/// The four values are the outputs of one call.
pub(crate) unsafe fn take_bytes<T>(
    start: *const c_char,
    length: usize,
    owner: *mut T,
    deleter: Option<Function<T, ()>>,
) -> Vec<u8> {
    // SAFETY: by the caller.
    unsafe {
        let bytes = list(start.cast(), length).to_vec();
        if let Some(deleter) = deleter {
            deleter(owner);
        }
        bytes
    }
}
