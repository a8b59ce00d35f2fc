//! The host's key-value callbacks.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::time::Duration;

use tenon_abi::*;

use super::error::{fail, from_raw};
use super::pointer::{bytes, text};
use crate::Result;

type Callback<Arguments> = (unsafe extern "C" fn(*mut Arguments) -> *mut PJRT_Error, *mut c_void);

pub(crate) struct StoreCallbacks {
    get: Callback<PJRT_KeyValueGetCallback_Args>,
    put: Callback<PJRT_KeyValuePutCallback_Args>,
}

// SAFETY: PJRT requires these to be safe to call on any thread.
unsafe impl Send for StoreCallbacks {}
// SAFETY: as above.
unsafe impl Sync for StoreCallbacks {}

impl StoreCallbacks {
    /// # Safety
    ///
    /// The host's contract holds for `args`, and the result is dropped before the host hears that the client is gone.
    pub(super) unsafe fn new(args: &PJRT_Client_Create_Args) -> Option<Self> {
        Some(Self {
            get: (args.kv_get_callback?, args.kv_get_user_arg),
            put: (args.kv_put_callback?, args.kv_put_user_arg),
        })
    }

    pub(crate) fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let ((callback, user_arg), (key, key_size), mut fail) = (self.put, text(key), Some(fail as _));
        let mut args = PJRT_KeyValuePutCallback_Args {
            struct_size: PJRT_KeyValuePutCallback_Args::STRUCT_SIZE,
            extension_start: null_mut(),
            key,
            key_size,
            value: value.as_ptr().cast(),
            value_size: value.len(),
            callback_error: &raw mut fail,
            user_arg,
        };
        // SAFETY: the client is open, so the host expects this call. Any error that it gives was made by `fail`.
        unsafe { from_raw(callback(&raw mut args)) }
    }

    pub(crate) fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        let ((callback, user_arg), (key, key_size), mut fail) = (self.get, text(key), Some(fail as _));
        let mut args = PJRT_KeyValueGetCallback_Args {
            struct_size: PJRT_KeyValueGetCallback_Args::STRUCT_SIZE,
            extension_start: null_mut(),
            key,
            key_size,
            timeout_in_ms: timeout.as_millis().clamp(1, i32::MAX as u128) as i32,
            callback_error: &raw mut fail,
            user_arg,
            value: null_mut(),
            value_size: 0,
            value_deleter_callback: None,
        };
        // SAFETY: as in `put`, and after a success the value is ours to read and then to delete.
        unsafe {
            from_raw(callback(&raw mut args))?;
            let value = bytes(args.value, args.value_size, "stored value").map(<[u8]>::to_vec);
            if let Some(delete) = args.value_deleter_callback {
                delete(args.value);
            }
            value
        }
    }
}
