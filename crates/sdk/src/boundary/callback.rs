//! The host's send and receive callbacks, and `PJRT_CopyToDeviceStream`.

use std::ffi::c_void;
use std::sync::Arc;

use tenon_abi::*;

use super::error::{fail, from_raw};
use super::event;
use super::pointer::{Handle, bytes, list, null};
use crate::fork::Mutex;
use crate::{Channels, Error, Event, Promise, Result};

/// One device's callbacks.
pub(crate) struct Callbacks {
    sends: Vec<PJRT_SendCallbackInfo>,
    receives: Vec<PJRT_RecvCallbackInfo>,
}

// SAFETY: PJRT lets a plugin call these on any thread.
unsafe impl Send for Callbacks {}
// SAFETY: as above.
unsafe impl Sync for Callbacks {}

/// The channels of the device at this position of a run.
///
/// # Safety
///
/// The host's contract holds for `options`, the run has such a device, and the channels are closed before the host
/// hears that the run is over.
pub(super) unsafe fn channels(options: &PJRT_ExecuteOptions, device: usize) -> Result<Channels> {
    unsafe fn row<T: Copy>(rows: *mut *mut T, device: usize, count: usize) -> Result<Vec<T>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        // SAFETY: by the caller.
        Ok(unsafe { list(list(rows, device + 1, "lists of callbacks")?[device], count, "callbacks") }?.to_vec())
    }
    if options.num_send_ops == 0 && options.num_recv_ops == 0 {
        return Ok(Channels::default());
    }
    // SAFETY: by the caller.
    unsafe {
        let sends = row(options.send_callbacks, device, options.num_send_ops)?;
        Ok(Channels::new(Callbacks { sends, receives: row(options.recv_callbacks, device, options.num_recv_ops)? }))
    }
}

impl Callbacks {
    /// `None` if the channel has no callback.
    pub(crate) fn send(&self, channel: i64, mut array: Vec<u8>) -> Option<Result<()>> {
        unsafe extern "C" fn delete(_: *mut c_void, owner: *mut c_void) {
            // SAFETY: the host passes back the owner made below, once.
            drop(unsafe { Box::from_raw(owner.cast::<Vec<u8>>()) });
        }
        let info = self.sends.iter().find(|info| info.channel_id == channel)?;
        let callback = info.send_callback?;
        // Even an empty array gets an address that is aligned for its elements.
        array.reserve_exact(16usize.saturating_sub(array.len()));
        let (data, size) = (array.as_mut_ptr().cast(), array.len());
        let deleter_arg = Box::into_raw(Box::new(array)).cast();
        let (mut chunk, mut fail) = (PJRT_Chunk { data, size, deleter: Some(delete), deleter_arg }, Some(fail as _));
        // SAFETY: the run is not over, so the host expects this call. Any error that it gives was made by `fail`.
        Some(unsafe { from_raw(callback(&raw mut chunk, &raw mut fail, size, true, info.user_arg)) })
    }

    /// `None` if the channel has no callback.
    pub(crate) fn receive(&self, channel: i64, stream: Stream) -> Option<()> {
        let info = self.receives.iter().find(|info| info.channel_id == channel)?;
        // SAFETY: the run is not over, so the host expects this call.
        unsafe { info.recv_callback?(stream.into_raw(), info.user_arg) };
        Some(())
    }
}

/// Gathers the host's answer to one `recv`.
pub(crate) struct Stream {
    channel: i64,
    total: usize,
    contents: Arc<Mutex<Vec<u8>>>,
    /// The number of bytes received, and the promise to complete when all have arrived or the stream fails.
    progress: Mutex<(usize, Option<Promise>)>,
}

impl Handle for Stream {
    type Raw = PJRT_CopyToDeviceStream;
    const NAME: &'static str = "stream";
}

impl Stream {
    pub(crate) fn new(channel: i64, total: usize) -> (Self, impl Future<Output = Result<Vec<u8>>> + Send) {
        let (full, promise) = (total > 0).then(Event::pending).unzip();
        let full = full.unwrap_or(Event::ready());
        let contents = Arc::<Mutex<Vec<u8>>>::default();
        let stream = Self { channel, total, contents: Arc::clone(&contents), progress: Mutex::new((0, promise)) };
        (stream, async move { full.await.map(|()| std::mem::take(&mut *contents.lock())) })
    }

    fn add(&self, chunk: &[u8]) -> Result<()> {
        let Self { channel, total, .. } = *self;
        let mut progress = self.progress.lock();
        let mut contents = self.contents.lock();
        let (received, room) = (progress.0 + chunk.len(), total - progress.0);
        let outcome = if received > total {
            Err(Error::invalid(format_args!("channel {channel} takes {total} bytes, but the host gave {received}")))
        } else if contents.try_reserve_exact(room).is_err() {
            Err(Error::new(ErrorCode::ResourceExhausted, format_args!("cannot allocate {total} bytes")))
        } else {
            contents.extend_from_slice(chunk);
            progress.0 = received;
            Ok(())
        };
        let promise = progress.1.take_if(|_| received == total || outcome.is_err());
        drop((contents, progress));
        if let Some(promise) = promise {
            promise.complete(outcome.clone());
        }
        outcome
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let (channel, total, (received, promise)) = (self.channel, self.total, self.progress.get_mut());
        if let Some(promise) = promise.take() {
            let message = format_args!("the host closed channel {channel} after {received} of {total} bytes");
            promise.complete(Err(Error::new(ErrorCode::Aborted, message)));
        }
    }
}

pub(super) fn install(api: &mut PJRT_Api) {
    destructor!(api.PJRT_CopyToDeviceStream_Destroy, stream as Stream);
    method!(api.PJRT_CopyToDeviceStream_TotalBytes, |stream: &Stream, args| {
        args.total_bytes = stream.total as i64;
        Ok(())
    });
    method!(api.PJRT_CopyToDeviceStream_GranuleSize, |stream: &Stream, args| {
        let _ = stream;
        args.granule_size_in_bytes = 1;
        Ok(())
    });
    method!(api.PJRT_CopyToDeviceStream_CurrentBytes, |stream: &Stream, args| {
        args.current_bytes = stream.progress.lock().0 as i64;
        Ok(())
    });
    method!(api.PJRT_CopyToDeviceStream_AddChunk, |stream: &Stream, args| {
        // SAFETY: the host's contract; it gives the chunk's bytes up.
        let outcome = unsafe {
            let chunk = *args.chunk.as_ref().ok_or_else(|| null("chunk"))?;
            let outcome = bytes(chunk.data.cast(), chunk.size, "chunk's data").and_then(|data| stream.add(data));
            if let Some(deleter) = chunk.deleter {
                deleter(chunk.data, chunk.deleter_arg);
            }
            outcome
        };
        args.transfer_complete = event::give(Event::completed(outcome));
        Ok(())
    });
}
