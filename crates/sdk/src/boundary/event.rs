//! `PJRT_Event`.

use tenon_abi::*;

use super::entry::serve;
use super::error::to_raw;
use super::pointer::{Handle, bytes, null};
use crate::fork::Mutex;
use crate::{Error, Event, Promise};

struct EventHandle {
    event: Event,
    /// Present until the host completes an event that it created.
    promise: Mutex<Option<Promise>>,
}

impl Handle for EventHandle {
    type Raw = PJRT_Event;
    const NAME: &'static str = "event";
}

/// Gives an event to the host.
pub(super) fn give(event: Event) -> *mut PJRT_Event {
    EventHandle { event, promise: Mutex::new(None) }.into_raw()
}

pub(super) fn install(api: &mut PJRT_Api) {
    destructor!(api.PJRT_Event_Destroy, event as EventHandle);
    method!(api.PJRT_Event_IsReady, |event: &EventHandle, args| {
        args.is_ready = event.event.is_ready();
        Ok(())
    });
    method!(api.PJRT_Event_Error, |event: &EventHandle, args| {
        let early = || Err(Error::new(ErrorCode::FailedPrecondition, "the event is not ready, so it has no outcome"));
        event.event.outcome().unwrap_or_else(early)
    });
    // Await, OnReady and Set work on values taken out of the handle, since a callback may destroy it meanwhile.
    method!(api.PJRT_Event_Await, |event: &EventHandle, args| event.event.clone().wait());
    method!(api.PJRT_Event_OnReady, |event: &EventHandle, args| {
        let callback = args.callback.ok_or_else(|| null("callback"))?;
        let user_arg = args.user_arg.expose_provenance();
        event.event.clone().on_ready(move |outcome| {
            // SAFETY: the host asked for this call, on any thread.
            unsafe { callback(to_raw(outcome), std::ptr::with_exposed_provenance_mut(user_arg)) }
        });
        Ok(())
    });
    serve(&mut api.PJRT_Event_Create, |args| {
        let (event, promise) = Event::pending();
        args.event = EventHandle { event, promise: Mutex::new(Some(promise)) }.into_raw();
        Ok(())
    });
    method!(api.PJRT_Event_Set, |event: &EventHandle, args| {
        let outcome = if args.error_code == PJRT_Error_Code_OK {
            Ok(())
        } else {
            // SAFETY: the host's contract.
            let message = unsafe { bytes(args.error_message, args.error_message_size, "error message") }?;
            Err(Error::new(ErrorCode::from_raw(args.error_code), String::from_utf8_lossy(message)))
        };
        let promise = event.promise.lock().take();
        let refusal = "only an event made by PJRT_Event_Create can be set, and only once";
        promise.ok_or_else(|| Error::new(ErrorCode::FailedPrecondition, refusal))?.complete(outcome);
        Ok(())
    });
}
