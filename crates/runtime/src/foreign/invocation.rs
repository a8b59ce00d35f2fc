//! One call of one handler, and the frame that it gets.

use std::ffi::c_void;

use tenon_sdk::abi::Versioned;
use tenon_sdk::abi::ffi::*;
use tenon_sdk::{Error, ErrorCode, Event, Result};

use super::resources::State;
use super::table::{TABLE, take_error, take_future};
use super::{Call, Resources, Stage, States};
use crate::device::Address;

/// The first minor version in which a handler names the stage whose state it means.
const STAGED_STATE: i32 = 3;

pub(crate) struct Invocation<'a> {
    frame: XLA_FFI_CallFrame,
    context: Context<'a>,
    buffers: Vec<XLA_FFI_Buffer>,
    pointers: Vec<*mut c_void>,
    /// The type tag of each argument and result. All are buffers, and the tag has the same value in both lists.
    kinds: Vec<XLA_FFI_ArgType>,
}

// SAFETY: its pointers lead into itself, the call and the run's memory, none of which belongs to a thread.
unsafe impl Send for Invocation<'_> {}

/// What a frame's `ctx` points to.
pub(super) struct Context<'a> {
    call: &'a Call,
    /// `None` while the program is being loaded.
    run: Option<(&'a Resources, &'a States)>,
    pub stream: Option<Address>,
}

impl Context<'_> {
    fn run(&self) -> Result<(&Resources, &States)> {
        self.run.ok_or_else(|| Error::new(ErrorCode::FailedPrecondition, "there is no run in the instantiate stage"))
    }

    pub fn resources(&self) -> Result<&Resources> {
        Ok(self.run()?.0)
    }

    pub fn state(&self, stage: XLA_FFI_ExecutionStage) -> Result<&State> {
        if self.call.handlers.minor_version < STAGED_STATE {
            return Err(Error::unsupported(format_args!("state needs version 0.{STAGED_STATE} or later of XLA's FFI")));
        }
        let states = || self.run().map(|run| run.1);
        match stage {
            _ if stage == Stage::Instantiate as u32 => Ok(&self.call.state),
            _ if stage == Stage::Prepare as u32 => Ok(&states()?.prepared),
            _ if stage == Stage::Initialize as u32 => Ok(&states()?.initialized),
            _ => Err(Error::invalid(format_args!("stage {stage} has no state"))),
        }
    }
}

/// A frame with the table, and no context, buffers or attributes.
pub(super) fn empty_frame() -> XLA_FFI_CallFrame {
    // SAFETY: zeros are a valid `Versioned` struct.
    let mut frame: XLA_FFI_CallFrame = unsafe { std::mem::zeroed() };
    (frame.struct_size, frame.api) = (XLA_FFI_CallFrame::OLDEST_SIZE, TABLE);
    frame.stage = XLA_FFI_ExecutionStage_EXECUTE;
    frame.args.struct_size = XLA_FFI_Args::OLDEST_SIZE;
    frame.rets.struct_size = XLA_FFI_Rets::OLDEST_SIZE;
    frame.attrs.struct_size = XLA_FFI_Attrs::OLDEST_SIZE;
    frame
}

impl<'a> Invocation<'a> {
    /// Its buffers have types, but no memory.
    pub(super) fn on_load(call: &'a Call) -> Box<Self> {
        Self::new(Context { call, run: None, stream: None }, std::iter::repeat(Address(0)))
    }

    pub fn in_run(
        call: &'a Call,
        resources: &'a Resources,
        states: &'a States,
        addresses: impl Iterator<Item = Address>,
    ) -> Box<Self> {
        Self::new(Context { call, run: Some((resources, states)), stream: None }, addresses)
    }

    fn new(context: Context<'a>, addresses: impl Iterator<Item = Address>) -> Box<Self> {
        let buffer = |((dtype, dimensions), address): (&(XLA_FFI_DataType, Vec<i64>), Address)| XLA_FFI_Buffer {
            struct_size: XLA_FFI_Buffer::OLDEST_SIZE,
            extension_start: std::ptr::null_mut(),
            dtype: *dtype,
            data: address.pointer(),
            rank: dimensions.len() as i64,
            dims: dimensions.as_ptr().cast_mut(),
        };
        let buffers: Vec<_> = context.call.arrays.iter().zip(addresses).map(buffer).collect();
        let kinds = vec![XLA_FFI_ArgType_BUFFER; buffers.len()];
        Box::new(Self { frame: empty_frame(), context, buffers, pointers: Vec::new(), kinds })
    }

    /// Calls the stage's handler, if there is one. The event ends with its work on the host.
    ///
    /// # Safety
    ///
    /// The buffers are as a launch needs them. Until the event ends, this is neither moved, dropped nor started again.
    pub unsafe fn start(&mut self, stage: Stage, stream: Option<Address>) -> Event {
        let Self { frame, context, buffers, pointers, kinds } = self;
        let (call, operands) = (context.call, context.call.operands);
        let Some(handler) = call.handlers.of(stage) else { return Event::ready() };
        context.stream = stream;
        *pointers = buffers.iter_mut().map(|buffer| std::ptr::from_mut(buffer).cast()).collect();
        let (kinds, results, list) = (kinds.as_mut_ptr(), pointers.len() - operands, pointers.as_mut_ptr());
        (frame.args.size, frame.args.types, frame.args.args) = (operands as i64, kinds, list);
        (frame.rets.size, frame.rets.types, frame.rets.rets) = (results as i64, kinds, list.wrapping_add(operands));
        frame.ctx = std::ptr::from_mut(context).cast();
        (frame.stage, frame.attrs) = (stage as u32, call.attributes.dictionary);

        // SAFETY: by the caller and the handler's contract, by which both the error and the future are ours.
        match unsafe { (take_error(handler(frame)), take_future(std::mem::take(&mut frame.future))) } {
            (Ok(()), end) => end,
            (Err(error), _) => {
                let message = format_args!("{error}, in the foreign function {:?}", call.target);
                Event::completed(Err(Error::new(error.code(), message)))
            }
        }
    }
}
