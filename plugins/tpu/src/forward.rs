//! Passing a call on to libtpu, which refuses an argument struct that is shorter than its own.

use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};

use tenon_abi::*;
use tenon_sdk::{Error, Result};
use tenon_tpu_init::Libtpu;

use crate::error::{answer, convert};

/// libtpu may be newer than this plugin, so its sizes are not known. It accepts any that is larger.
const SPARE_BYTES: usize = 256;

/// A host's struct, followed by zeros: the default of every field that PJRT has appended.
#[repr(C)]
pub struct Padded<A> {
    known: MaybeUninit<A>,
    spare: [MaybeUninit<u8>; SPARE_BYTES],
}

impl<A: Versioned> Padded<A> {
    /// The copy, and how many of its bytes are the host's.
    ///
    /// # Safety
    ///
    /// `host` is null or points to a struct that starts with its own size in bytes.
    unsafe fn read(host: *const A) -> Result<(Self, usize)> {
        // SAFETY: by the caller.
        let size = match unsafe { host.cast::<usize>().as_ref() }.copied() {
            Some(size) if size >= A::OLDEST_SIZE => size.min(size_of::<Self>()),
            // Old headers have this struct's last field, but leave it out of their size constant.
            Some(size)
                if size + size_of::<usize>() == A::STRUCT_SIZE && A::NAME == PJRT_Plugin_Attributes_Args::NAME =>
            {
                A::STRUCT_SIZE
            }
            Some(size) => {
                let (name, needed) = (A::NAME, A::OLDEST_SIZE);
                return Err(Error::invalid(format_args!("{name} has struct_size {size}, but needs at least {needed}")));
            }
            None => return Err(Error::invalid(format_args!("the pointer to {} is null", A::NAME))),
        };
        let mut copy = Self { known: MaybeUninit::zeroed(), spare: [MaybeUninit::zeroed(); SPARE_BYTES] };
        // SAFETY: both have at least `size` bytes, and start with a size.
        unsafe {
            copy.as_raw().cast::<u8>().copy_from_nonoverlapping(host.cast(), size);
            copy.as_raw().cast::<usize>().write(size_of::<Self>());
        }
        Ok((copy, size))
    }
}

impl<A> Padded<A> {
    /// Unlike a reference to the struct, this may be used to reach the padding.
    pub fn as_raw(&mut self) -> *mut A {
        std::ptr::from_mut(self).cast()
    }
}

impl<A> Deref for Padded<A> {
    type Target = A;

    fn deref(&self) -> &A {
        // SAFETY: the bytes are the host's or zero. Outputs may hold anything, and are read only once they are written.
        unsafe { self.known.assume_init_ref() }
    }
}

impl<A> DerefMut for Padded<A> {
    fn deref_mut(&mut self) -> &mut A {
        // SAFETY: as above.
        unsafe { self.known.assume_init_mut() }
    }
}

/// Runs `body` on a padded copy of the host's struct, then writes back the fields that the host has.
///
/// # Safety
///
/// `host` is null or points to a writable struct that starts with its own size in bytes.
pub unsafe fn padded<A: Versioned, R>(host: *mut A, body: impl FnOnce(&mut Padded<A>) -> R) -> Result<R> {
    // SAFETY: by the caller.
    let (mut copy, size) = unsafe { Padded::read(host) }?;
    let (result, start) = (body(&mut copy), size_of::<usize>());
    // SAFETY: both have at least `size` bytes.
    unsafe {
        host.cast::<u8>().add(start).copy_from_nonoverlapping(copy.as_raw().cast::<u8>().add(start), size - start)
    };
    Ok(result)
}

pub fn libtpu() -> Result<&'static Libtpu> {
    Libtpu::load().map_err(convert)
}

/// Calls libtpu, and gives its answer as it is.
///
/// # Safety
///
/// `arguments` are valid for their function.
pub unsafe fn pass<A: Arguments<Table = PJRT_Api>>(arguments: &mut Padded<A>) -> Result<*mut PJRT_Error> {
    // SAFETY: by the caller.
    Ok(unsafe { libtpu()?.function().map_err(convert)?(arguments.as_raw()) })
}

/// Forwards a call unchanged. It fills every slot that needs no special handling.
pub unsafe extern "C" fn pass_through<A: Arguments<Table = PJRT_Api>>(arguments: *mut A) -> *mut PJRT_Error {
    // SAFETY: the host vouches for its arguments.
    answer(|| unsafe { padded(arguments, |args| pass(args))? })
}

pub unsafe extern "C" fn execute(arguments: *mut PJRT_LoadedExecutable_Execute_Args) -> *mut PJRT_Error {
    // SAFETY: the host vouches for its arguments, and libtpu reads the options only during the call.
    answer(|| unsafe {
        padded(arguments, |args| {
            let (mut options, _) = Padded::read(args.options)?;
            let original = std::mem::replace(&mut args.options, options.as_raw());
            let outcome = pass(args);
            args.options = original;
            outcome
        })?
    })
}
