//! Closures as the callbacks of a run's `send` and `recv` operations.

use std::ffi::c_void;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::Arc;

use tenon_abi::*;

use crate::RunOptions;
use crate::raw::{Api, call, list};

type Receiver = Arc<dyn Fn(&[u8]) -> Result<(), String> + Send + Sync>;
type Supplier = Arc<dyn Fn(&mut [u8]) + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Callbacks {
    sends: Vec<(i64, Receiver)>,
    receives: Vec<(i64, Supplier)>,
}

impl RunOptions {
    /// Calls `callback`, on any thread, with each dense array that the program sends on a channel. An error or a panic
    /// fails the run.
    #[must_use]
    pub fn on_send(
        mut self,
        channel: i64,
        callback: impl Fn(&[u8]) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        self.callbacks.sends.push((channel, Arc::new(callback)));
        self
    }

    /// Has `callback`, on any thread, fill in each dense array that the program receives on a channel. A panic fails
    /// the run.
    #[must_use]
    pub fn on_receive(mut self, channel: i64, callback: impl Fn(&mut [u8]) + Send + Sync + 'static) -> Self {
        self.callbacks.receives.push((channel, Arc::new(callback)));
        self
    }
}

impl fmt::Debug for Callbacks {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} callbacks", self.sends.len() + self.receives.len())
    }
}

/// The C form of one run's callbacks, which must live until the run is over.
pub(crate) struct Installed {
    sends: Vec<PJRT_SendCallbackInfo>,
    receives: Vec<PJRT_RecvCallbackInfo>,
    /// The lists of the run's one device.
    rows: (*mut PJRT_SendCallbackInfo, *mut PJRT_RecvCallbackInfo),
    receivers: Vec<Receiver>,
    suppliers: Vec<(Api, Supplier)>,
}

impl Callbacks {
    /// `None` if there are none.
    pub fn install(&self, api: Api, options: &mut PJRT_ExecuteOptions) -> Option<*mut Installed> {
        if self.sends.is_empty() && self.receives.is_empty() {
            return None;
        }
        let it = Box::leak(Box::new(Installed {
            sends: Vec::new(),
            receives: Vec::new(),
            rows: (null_mut(), null_mut()),
            receivers: self.sends.iter().map(|(_, callback)| Arc::clone(callback)).collect(),
            suppliers: self.receives.iter().map(|(_, callback)| (api, Arc::clone(callback))).collect(),
        }));
        for (&(channel_id, _), receiver) in self.sends.iter().zip(&it.receivers) {
            let user_arg = std::ptr::from_ref(receiver).cast_mut().cast();
            it.sends.push(PJRT_SendCallbackInfo { channel_id, user_arg, send_callback: Some(send) });
        }
        for (&(channel_id, _), supplier) in self.receives.iter().zip(&it.suppliers) {
            let user_arg = std::ptr::from_ref(supplier).cast_mut().cast();
            it.receives.push(PJRT_RecvCallbackInfo { channel_id, user_arg, recv_callback: Some(receive) });
        }
        it.rows = (it.sends.as_mut_ptr(), it.receives.as_mut_ptr());
        (options.send_callbacks, options.num_send_ops) = (&raw mut it.rows.0, it.sends.len());
        (options.recv_callbacks, options.num_recv_ops) = (&raw mut it.rows.1, it.receives.len());
        options.use_major_to_minor_data_layout_for_callbacks = true;
        Some(it)
    }
}

impl Installed {
    /// Frees the callbacks when an event ends, or now if there is none.
    ///
    /// # Safety
    ///
    /// They are from [`Callbacks::install`], and `done` is the live event of their run, or null if that never started.
    pub unsafe fn free_after(installed: *mut Self, api: Api, done: *mut PJRT_Event) {
        unsafe extern "C" fn free(error: *mut PJRT_Error, state: *mut c_void) {
            // SAFETY: this is the state below, and the plugin calls once, with an error that is ours.
            unsafe {
                let (api, installed) = *Box::from_raw(state.cast::<(Api, *mut Installed)>());
                let _ = catch_unwind(AssertUnwindSafe(|| drop(Box::from_raw(installed))));
                drop((!error.is_null()).then(|| api.take_error(error)));
            }
        }
        let user_arg = Box::into_raw(Box::new((api, installed))).cast();
        // SAFETY: by the caller. If the plugin refuses, they are leaked, since it may still call them.
        unsafe {
            if done.is_null() {
                free(null_mut(), user_arg);
            } else {
                let _ = call!(api, PJRT_Event_OnReady_Args { event: done, callback: Some(free), user_arg });
            }
        }
    }
}

unsafe extern "C" fn send(
    chunk: *mut PJRT_Chunk,
    fail: *mut PJRT_CallbackError,
    total: usize,
    _: bool,
    receiver: *mut c_void,
) -> *mut PJRT_Error {
    // SAFETY: the plugin passes a chunk that is ours, its way to fail, and the argument that it was given.
    unsafe {
        let PJRT_Chunk { data, size, deleter, deleter_arg } = *chunk;
        let call = || (*receiver.cast::<Receiver>())(list(data.cast(), size));
        let outcome = if size == total {
            catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|_| Err("a send callback panicked".into()))
        } else {
            Err("the plugin sent an array in pieces".into())
        };
        deleter.inspect(|deleter| deleter(data, deleter_arg));
        match (outcome, *fail) {
            (Err(message), Some(fail)) => fail(PJRT_Error_Code_UNKNOWN, message.as_ptr().cast(), message.len()),
            _ => null_mut(),
        }
    }
}

unsafe extern "C" fn receive(stream: *mut PJRT_CopyToDeviceStream, supplier: *mut c_void) {
    unsafe extern "C" fn delete(_: *mut c_void, owner: *mut c_void) {
        // SAFETY: the plugin passes back the owner made below, once.
        drop(unsafe { Box::from_raw(owner.cast::<Vec<u8>>()) });
    }
    // SAFETY: the plugin passes a stream that is ours, and the argument that it was given. That may be freed once the
    // chunk is added.
    unsafe {
        let (api, supplier) = (*supplier.cast::<(Api, Supplier)>()).clone();
        let _ = catch_unwind(AssertUnwindSafe(move || {
            let size = call!(api, PJRT_CopyToDeviceStream_TotalBytes_Args { stream })?.total_bytes as usize;
            let mut array = vec![0; size];
            supplier(&mut array);
            let (data, deleter_arg) = (array.as_mut_ptr().cast(), Box::into_raw(Box::new(array)).cast());
            let chunk = &mut PJRT_Chunk { data, size, deleter: Some(delete), deleter_arg };
            let event = call!(api, PJRT_CopyToDeviceStream_AddChunk_Args { stream, chunk })?.transfer_complete;
            call!(api, PJRT_Event_Destroy_Args { event })
        }));
        // A stream that is not full by now fails the run.
        let _ = call!(api, PJRT_CopyToDeviceStream_Destroy_Args { stream });
    }
}
