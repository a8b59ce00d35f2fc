//! Addresses for an author's blocks, and the two spaces on the host.

use std::alloc::Layout;

use tenon_compiler::plan::ALIGNMENT;
use tenon_runtime::device::{Address, DeviceError};

/// A block of device memory lives in a box, whose address stands for it. A plan for an op set adds no offset to that.
#[repr(align(64))]
pub(crate) struct Block<M> {
    pub memory: M,
    pub bytes: usize,
}

const _: () = assert!(align_of::<Block<()>>() >= ALIGNMENT);

impl<M> Block<M> {
    pub fn into_address(self) -> Address {
        Address::from_pointer(Box::into_raw(Box::new(self)))
    }

    /// # Safety
    ///
    /// The address came from [`into_address`](Self::into_address), and nothing uses it any more.
    pub unsafe fn from_address(address: Address) -> Box<Self> {
        // SAFETY: by the caller.
        unsafe { Box::from_raw(address.pointer()) }
    }

    /// # Safety
    ///
    /// The address is that of a block that lives, and that nothing writes, for `'a`.
    pub unsafe fn shared<'a>(address: Address, bytes: usize) -> &'a M {
        // SAFETY: by the caller.
        let block = unsafe { &*address.pointer::<Self>() };
        assert_eq!(block.bytes, bytes, "an array is the whole of its block");
        &block.memory
    }

    /// # Safety
    ///
    /// The address is that of a block that lives, and that nothing else uses, for `'a`.
    pub unsafe fn exclusive<'a>(address: Address, bytes: usize) -> &'a mut M {
        // SAFETY: by the caller.
        let block = unsafe { &mut *address.pointer::<Self>() };
        assert_eq!(block.bytes, bytes, "an array is the whole of its block");
        &mut block.memory
    }
}

pub(crate) fn allocate_on_host(bytes: usize) -> Result<Address, DeviceError> {
    let layout = Layout::from_size_align(bytes, ALIGNMENT).ok().filter(|_| bytes > 0);
    // SAFETY: the size is not 0.
    let pointer = layout.map(|layout| unsafe { std::alloc::alloc(layout) }).filter(|pointer| !pointer.is_null());
    pointer.map(|pointer| Address::from_pointer(pointer)).ok_or(DeviceError::OutOfMemory { bytes })
}

/// # Safety
///
/// The arguments are those of one call to [`allocate_on_host`], and nothing uses the memory any more.
pub(crate) unsafe fn free_on_host(address: Address, bytes: usize) {
    // SAFETY: by the caller, so the layout was valid.
    unsafe { std::alloc::dealloc(address.pointer(), Layout::from_size_align_unchecked(bytes, ALIGNMENT)) }
}
