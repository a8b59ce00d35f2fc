//! Calls into the plugin. Every call also checks for writes past the argument struct, and for a malformed error.

use std::marker::PhantomData;
use std::ptr::{null, null_mut};

use tenon_abi::*;

use super::{Refusal, Result, Stop};

/// Calls a function with the given fields, and gives back its argument struct. The first argument has a field `api`.
macro_rules! call {
    ($owner:expr, $arguments:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {
        call!($owner, with $arguments { $($field $(: $value)?,)* ..Arguments::new() })
    };
    ($owner:expr, with $arguments:expr) => {{
        let (api, arguments) = ($owner.api, $arguments);
        // SAFETY: the crate's invariant that checks pass live handles and memory.
        unsafe { api.call(arguments) }
    }};
}

/// Copies the list in two fields of a call's answer.
macro_rules! items {
    ($start:expr, $length:expr) => {{
        let (start, length) = ($start, $length);
        // SAFETY: the plugin vouches for its list. If it is wrong, only the worker dies.
        unsafe { $crate::host::Api::items(start, length) }
    }};
}

/// Like `call!`, and gives the list in the two fields that are named last.
macro_rules! list {
    ($owner:expr, $arguments:ident $fields:tt, $start:ident, $length:ident) => {
        call!($owner, $arguments $fields).and_then(|answer| items!(answer.$start, answer.$length))
    };
}

/// Like `list!`, for text.
macro_rules! text {
    ($owner:expr, $arguments:ident $fields:tt, $start:ident, $length:ident) => {
        call!($owner, $arguments $fields).and_then(|answer| text!(answer.$start, answer.$length))
    };
    ($start:expr, $length:expr) => {
        items!($start.cast::<u8>(), $length).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    };
}

/// Like `call!`, and gives the serialized bytes after freeing their owner with its deleter.
macro_rules! serialized {
    ($owner:expr, $arguments:ident $fields:tt, $backing:ident, $deleter:ident) => {
        call!($owner, $arguments $fields).and_then(|answer| {
            let bytes = items!(answer.serialized_bytes.cast::<u8>(), answer.serialized_bytes_size)?;
            let deleter = answer.$deleter.ok_or($crate::host::Stop::Wrong("the bytes have no deleter".into()))?;
            // SAFETY: both come from one call, and this is their only use.
            unsafe { deleter(answer.$backing) };
            Ok(bytes)
        })
    };
}

const GUARD: u64 = 0xA5A5_A5A5_A5A5_A5A5;
const GUARD_WORDS: usize = 32;
/// The bytes appended to each struct to imitate a newer host. They are left zero.
const FUTURE_BYTES: usize = 64;
const LONGEST_LIST: usize = 1 << 30;

/// The version of the interface whose structs the host pretends to have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Skew {
    Oldest,
    Current,
    Future,
}

#[derive(Clone, Copy)]
pub struct Api {
    /// Valid for the life of the process, as far as its `struct_size`.
    pub table: *const PJRT_Api,
    pub skew: Skew,
}

// SAFETY: the table never changes, and its functions may be called from any thread.
unsafe impl Send for Api {}
// SAFETY: as above.
unsafe impl Sync for Api {}

type Function<A, R> = unsafe extern "C" fn(*mut A) -> R;

impl Api {
    pub fn table_size(self) -> usize {
        // SAFETY: every table starts with this.
        unsafe { (*self.table).struct_size }
    }

    pub fn version(self) -> PJRT_Api_Version {
        // SAFETY: the loader refuses a table that ends before this.
        unsafe { (*self.table).pjrt_api_version }
    }

    /// # Safety
    ///
    /// `table` starts with its size, and if it reaches `offset` it has such a function there.
    unsafe fn slot<A, R>(table: *const (), offset: usize, name: &str) -> Result<Function<A, R>> {
        // SAFETY: by the caller.
        let function = unsafe {
            let is_present = offset + size_of::<usize>() <= table.cast::<usize>().read();
            is_present.then(|| table.byte_add(offset).cast::<Option<Function<A, R>>>().read()).flatten()
        };
        function.ok_or_else(|| Stop::Unsupported(format!("the plugin does not have {name}")))
    }

    /// The chain of extensions, each with its address.
    pub fn extensions(self) -> Result<Vec<(*const PJRT_Extension_Base, PJRT_Extension_Base)>> {
        // SAFETY: every table has this field.
        let (mut next, mut found) = (unsafe { (*self.table).extension_start }.cast_const(), Vec::new());
        // SAFETY: the plugin vouches for its chain.
        while let Some(&base) = unsafe { next.as_ref() } {
            ensure!(found.iter().all(|&(seen, _)| seen != next), "the chain of extensions is a cycle");
            found.push((next, base));
            next = base.next;
        }
        Ok(found)
    }

    /// # Safety
    ///
    /// `arguments` are valid for their function.
    pub unsafe fn call<A: Arguments<Table: Table>>(self, arguments: A) -> Result<A> {
        let mut frame = Frame::new(arguments, self.skew);
        // SAFETY: by the caller, who owns the error.
        let refusal = unsafe { self.take_error(self.call_for_error(frame.pointer())?, A::FUNCTION) };
        let answer = frame.finish()?;
        refusal?.map_or(Ok(answer), |refusal| Err(Stop::Refused { function: A::FUNCTION, refusal }))
    }

    /// Gives the function's error as it is, or null.
    ///
    /// # Safety
    ///
    /// As for [`Self::call`].
    pub unsafe fn call_for_error<A: Arguments<Table: Table>>(self, arguments: *mut A) -> Result<*mut PJRT_Error> {
        // SAFETY: the table is `A::Table`, and the caller vouches for the arguments.
        Ok(unsafe { Self::slot(A::Table::find(self)?, A::SLOT, A::FUNCTION)?(arguments) })
    }

    /// Reads and frees an error that `source` gave.
    ///
    /// # Safety
    ///
    /// `error` is null, or is live and not used again.
    pub unsafe fn take_error(self, error: *mut PJRT_Error, source: &str) -> Result<Option<Refusal>> {
        if error.is_null() {
            return Ok(None);
        }
        let table = self.table.cast();
        let mut code = Frame::new(PJRT_Error_GetCode_Args { error, ..Arguments::new() }, self.skew);
        let message = PJRT_Error_Message_Args {
            struct_size: 0,
            extension_start: null_mut(),
            error,
            message: null(),
            message_size: 0,
        };
        let mut message = Frame::new(message, self.skew);
        // SAFETY: each offset goes with its argument type, and `error` is live.
        let nested: *mut PJRT_Error = unsafe {
            let offset = std::mem::offset_of!(PJRT_Api, PJRT_Error_Message);
            Self::slot::<_, ()>(table, offset, "PJRT_Error_Message")?(message.pointer());
            Self::slot(table, PJRT_Error_GetCode_Args::SLOT, "PJRT_Error_GetCode")?(code.pointer())
        };
        ensure!(nested.is_null(), "PJRT_Error_GetCode failed on an error from {source}");
        let (code, message) = (code.finish()?.code, message.finish()?);
        let message = text!(message.message, message.message_size)?;
        // SAFETY: by the caller.
        unsafe { self.destroy_error(error) }?;
        let codes = PJRT_Error_Code_CANCELLED..=PJRT_Error_Code_UNAUTHENTICATED;
        ensure!(codes.contains(&code), "{source} gave an error with the code {code}, which is no error's: {message}");
        let is_explained = !message.is_empty() || code == PJRT_Error_Code_UNIMPLEMENTED;
        ensure!(is_explained, "{source} gave an error with no message");
        Ok(Some(Refusal { code: ErrorCode::from_raw(code), message }))
    }

    /// # Safety
    ///
    /// As for [`Self::take_error`].
    pub unsafe fn destroy_error(self, error: *mut PJRT_Error) -> Result {
        let arguments = PJRT_Error_Destroy_Args { struct_size: 0, extension_start: null_mut(), error };
        let (mut frame, offset) =
            (Frame::new(arguments, self.skew), std::mem::offset_of!(PJRT_Api, PJRT_Error_Destroy));
        // SAFETY: the offset goes with the argument type, and the caller vouches for the error.
        unsafe { Self::slot::<_, ()>(self.table.cast(), offset, "PJRT_Error_Destroy")?(frame.pointer()) };
        frame.finish().map(drop)
    }

    /// # Safety
    ///
    /// `start` is null, or points to `length` values.
    pub unsafe fn items<T: Copy>(start: *const T, length: usize) -> Result<Vec<T>> {
        if length == 0 {
            return Ok(Vec::new());
        }
        let is_sane = !start.is_null() && start.is_aligned() && length <= LONGEST_LIST;
        ensure!(is_sane, "the plugin gave a list of {length} items at the address {start:?}");
        // SAFETY: by the caller.
        Ok(unsafe { std::slice::from_raw_parts(start, length) }.to_vec())
    }
}

/// A table of functions.
pub trait Table {
    fn find(api: Api) -> Result<*const ()>;
}

impl Table for PJRT_Api {
    fn find(api: Api) -> Result<*const ()> {
        Ok(api.table.cast())
    }
}

impl Table for PJRT_Layouts_Extension {
    fn find(api: Api) -> Result<*const ()> {
        let found = api.extensions()?.into_iter().find(|(_, base)| base.r#type == PJRT_Extension_Type_Layouts);
        found.map(|(table, _)| table.cast()).ok_or(Stop::Unsupported("the plugin has no layouts extension".into()))
    }
}

/// A struct as a host of some version has it. What follows it is neither null nor to be changed.
pub struct Frame<A> {
    words: Vec<u64>,
    size: usize,
    contents: PhantomData<A>,
}

impl<A: Versioned> Frame<A> {
    /// `value` starts with its `struct_size`, which this sets.
    pub fn new(value: A, skew: Skew) -> Self {
        let size = match skew {
            Skew::Oldest => A::OLDEST_SIZE,
            Skew::Current => A::STRUCT_SIZE,
            Skew::Future => size_of::<A>() + FUTURE_BYTES,
        };
        let mut words = vec![0; size.div_ceil(8)];
        words.extend([GUARD; GUARD_WORDS]);
        let shared = size.min(A::STRUCT_SIZE);
        // SAFETY: both have that many bytes. Padding is copied too, and is never read as a number.
        unsafe { words.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping((&raw const value).cast(), shared) };
        words[0] = size as u64;
        Self { words, size, contents: PhantomData }
    }

    pub fn pointer(&mut self) -> *mut A {
        self.words.as_mut_ptr().cast()
    }

    /// The struct as the plugin has left it.
    pub fn finish(self) -> Result<A> {
        let (name, size, end) = (A::NAME, self.size, self.size.div_ceil(8));
        let is_intact = self.words[end..].iter().all(|&word| word == GUARD);
        ensure!(is_intact, "the plugin wrote past the end of a {name} whose struct_size is {size}");
        // SAFETY: zeros are a valid `A`, and both have that many bytes.
        unsafe {
            let mut value: A = std::mem::zeroed();
            (&raw mut value)
                .cast::<u8>()
                .copy_from_nonoverlapping(self.words.as_ptr().cast(), size.min(A::STRUCT_SIZE));
            Ok(value)
        }
    }
}
