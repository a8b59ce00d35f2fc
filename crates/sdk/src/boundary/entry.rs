//! The wrapper around every C entry point, which handles struct sizes, null arguments and panics.

use std::any::TypeId;
use std::mem::MaybeUninit;

use tenon_abi::{Arguments, PJRT_Error, PJRT_Plugin_Attributes_Args, Versioned};

use super::error::to_raw;
use crate::{Error, Result};

type Slot<A> = Option<unsafe extern "C" fn(*mut A) -> *mut PJRT_Error>;

/// Fills `slot` with a C function that calls `handler`, a closure that captures nothing.
pub(super) fn serve<A, F>(slot: &mut Slot<A>, _handler: F)
where
    A: Arguments + 'static,
    F: Fn(&mut A) -> Result<()> + Copy + Send + 'static,
{
    unsafe extern "C" fn function<A, F>(arguments: *mut A) -> *mut PJRT_Error
    where
        A: Arguments + 'static,
        F: Fn(&mut A) -> Result<()>,
    {
        const { assert!(size_of::<F>() == 0, "a handler must not capture") };
        // SAFETY: `F` has no bytes and is `Copy`, so this is a copy of the value that `serve` was given.
        let handler: F = unsafe { std::mem::zeroed() };
        // SAFETY: the host's contract.
        to_raw(unsafe { enter(arguments, handler) })
    }
    *slot = Some(function::<A, F>);
}

/// Like [`serve`], for a function of a handle. The closure's first parameter is named after the handle's field.
macro_rules! method {
    ($slot:expr, |$field:ident: &$handle:ty, $args:ident| $body:expr) => {
        $crate::boundary::entry::serve(&mut $slot, |$args| {
            // SAFETY: the host's contract.
            let $field = unsafe { <$handle as $crate::boundary::pointer::Handle>::borrow($args.$field) }?;
            $body
        })
    };
}

/// Like [`serve`], for a function that frees the handle in a field. Null is allowed.
macro_rules! destructor {
    ($slot:expr, $field:ident as $handle:ty) => {
        $crate::boundary::entry::serve(&mut $slot, |args| {
            // SAFETY: the host's contract; it gives the handle up.
            drop(unsafe { <$handle as $crate::boundary::pointer::Handle>::take(args.$field) });
            Ok(())
        })
    };
}

/// The function in every slot that nothing serves.
pub(super) extern "C" fn unimplemented<A: Arguments>(_: *mut A) -> *mut PJRT_Error {
    to_raw(Err(not_implemented(A::FUNCTION)))
}

pub(super) fn not_implemented(function: &str) -> Error {
    Error::unsupported(format_args!("{function} is not implemented by this plugin"))
}

/// Runs `handler` on a full-length copy of the host's struct, then writes back the part that the host has.
///
/// # Safety
///
/// As for [`read`], and the struct is writable.
pub(super) unsafe fn enter<A: Versioned + 'static>(
    host: *mut A,
    handler: impl FnOnce(&mut A) -> Result<()>,
) -> Result<()> {
    // SAFETY: by the caller.
    let (mut arguments, size) = unsafe { read(host) }?;
    // SAFETY: the bytes are the host's or zero. Outputs may hold anything, and handlers only write those.
    Error::catch(|| handler(unsafe { arguments.assume_init_mut() }))?;
    // SAFETY: both structs have at least `size` bytes.
    unsafe { host.cast::<u8>().copy_from_nonoverlapping(arguments.as_ptr().cast(), size) };
    Ok(())
}

/// Copies a struct of any version. Fields that the host lacks are zero, and those that we lack are left behind.
/// Also returns how many bytes the two versions share.
///
/// # Safety
///
/// `host` is null or points to a struct that starts with its own size in bytes.
pub(super) unsafe fn read<A: Versioned + 'static>(host: *const A) -> Result<(MaybeUninit<A>, usize)> {
    // SAFETY: by the caller.
    let declared = unsafe { host.cast::<usize>().as_ref() }.copied();
    let size = match declared {
        Some(size) if size >= A::OLDEST_SIZE => size.min(A::STRUCT_SIZE),
        // Old headers have this struct's last field, but leave it out of their size constant.
        Some(size) if size == A::STRUCT_SIZE - size_of::<usize>() && is::<A, PJRT_Plugin_Attributes_Args>() => {
            A::STRUCT_SIZE
        }
        _ => return Err(refusal(A::NAME, declared, A::OLDEST_SIZE)),
    };
    let mut copy = MaybeUninit::<A>::zeroed();
    // SAFETY: both structs have at least `size` bytes.
    unsafe { copy.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(host.cast(), size) };
    Ok((copy, size))
}

fn is<A: 'static, B: 'static>() -> bool {
    TypeId::of::<A>() == TypeId::of::<B>()
}

#[cold]
fn refusal(name: &str, declared: Option<usize>, needed: usize) -> Error {
    match declared {
        None => Error::invalid(format_args!("the pointer to {name} is null")),
        Some(size) => Error::invalid(format_args!("{name} has struct_size {size}, but needs at least {needed}")),
    }
}
