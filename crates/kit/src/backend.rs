//! An author's device as a backend of the runtime.

use std::marker::PhantomData;
use std::sync::{Arc, Once};

use tenon_compiler::Target;
use tenon_compiler::plan::Routine;
use tenon_ir::MemorySpace;
use tenon_runtime::device::{self as runtime, Address, DeviceError, DeviceSettings, Loaded, Place, Progress};

use crate::device::copy_through_host;
use crate::kernels::{DeviceOpSet, Kernels};
use crate::memory::{Block, allocate_on_host, free_on_host};
use crate::{Device, Error, MemoryStats, Result};

/// Calls an author's code. A panic must not unwind past memory that the device may still be using.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T, DeviceError> {
    Error::catch(work).map_err(DeviceError::Foreign)
}

pub(crate) struct Backend<D>(PhantomData<D>);

impl<D: Device> runtime::Backend for Backend<D> {
    const PLATFORM: &'static str = D::PLATFORM;
    const OPTIONS: &'static [&'static str] = D::OPTIONS;

    fn open(settings: &DeviceSettings) -> Result<Vec<Arc<dyn runtime::Device>>, DeviceError> {
        stay_loaded();
        let all: Vec<Arc<D>> = guarded(|| D::open(&settings.options))?.into_iter().map(Arc::new).collect();
        let adapt = |device: &Arc<D>| {
            let target = Target { op_set: Some(Arc::new(DeviceOpSet(Arc::clone(device)))), ..Target::default() };
            Arc::new(Adapter { device: Arc::clone(device), peers: all.clone(), target }) as Arc<dyn runtime::Device>
        };
        Ok(all.iter().map(adapt).collect())
    }
}

/// Keeps a host's `dlclose` from unmapping the code of the runtime's threads, so that an author needs no linker flag.
fn stay_loaded() {
    static ONCE: Once = Once::new();
    // SAFETY: `dladdr` fills the structure when it succeeds, and with `RTLD_NOLOAD` no initializer runs. A plugin that
    // is linked into its host is not found, and needs nothing.
    ONCE.call_once(|| unsafe {
        let mut library = std::mem::zeroed::<libc::Dl_info>();
        if libc::dladdr((&raw const ONCE).cast(), &mut library) != 0 && !library.dli_fname.is_null() {
            libc::dlopen(library.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        }
    });
}

struct Adapter<D> {
    device: Arc<D>,
    /// All of the client's devices.
    peers: Vec<Arc<D>>,
    target: Target,
}

impl<D: Device> runtime::Device for Adapter<D> {
    fn kind(&self) -> &str {
        self.device.kind()
    }

    fn attributes(&self) -> Vec<(&'static str, String)> {
        self.device.attributes()
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn is_host_addressable(&self, space: MemorySpace) -> bool {
        space != MemorySpace::Device
    }

    fn allocate(&self, space: MemorySpace, bytes: usize) -> Result<Address, DeviceError> {
        match space {
            MemorySpace::Device => Ok(Block { memory: guarded(|| self.device.allocate(bytes))?, bytes }.into_address()),
            _ => allocate_on_host(bytes),
        }
    }

    unsafe fn free(&self, space: MemorySpace, address: Address, bytes: usize) {
        // This is called while dropping, where there is nobody to tell of a panic.
        let _ = guarded(|| {
            // SAFETY: by the caller, `allocate` gave this address for this space and size.
            unsafe {
                match space {
                    MemorySpace::Device => drop(Block::<D::Memory>::from_address(address)),
                    _ => free_on_host(address, bytes),
                }
            }
            Ok(())
        });
    }

    unsafe fn transfer(&self, from: Place, to: Place, bytes: usize, peer: Option<usize>) -> Progress {
        // SAFETY: by the caller, and the device is synchronized below. With a peer, both sides are device memory.
        let started = unsafe {
            match peer.map(|peer| &*self.peers[peer]) {
                None => copy(&*self.device, from, to, bytes),
                Some(peer) => guarded(|| {
                    let (from, to) = (Block::shared(from.address, bytes), Block::exclusive(to.address, bytes));
                    copy_through_host((peer, from), (&*self.device, to), bytes)
                }),
            }
        };
        started.and(guarded(|| self.device.synchronize())).map(|()| None)
    }

    fn memory_stats(&self) -> Option<MemoryStats> {
        self.device.memory_stats()
    }

    fn load(&self, routines: &[Routine]) -> Result<Box<dyn Loaded>, DeviceError> {
        Ok(Box::new(Kernels::new(&self.device, routines)?))
    }
}

/// Starts a copy between any two spaces.
///
/// # Safety
///
/// As for [`runtime::Device::transfer`], until the device has been synchronized.
pub(crate) unsafe fn copy<D: Device>(device: &D, from: Place, to: Place, bytes: usize) -> Result<(), DeviceError> {
    let spaces = [from, to].map(|place| place.space == MemorySpace::Device);
    let (from, to) = (from.address, to.address);
    // SAFETY: by the caller both are valid and apart, the source is complete, and nothing else uses the destination.
    // An address in device memory is a block's. Memory on the host is initialized before it is lent as a slice.
    guarded(|| unsafe {
        match spaces {
            [true, true] => device.copy(Block::shared(from, bytes), Block::exclusive(to, bytes), bytes),
            [false, true] => {
                device.write(std::slice::from_raw_parts(from.pointer(), bytes), Block::exclusive(to, bytes))
            }
            [true, false] => {
                to.pointer::<u8>().write_bytes(0, bytes);
                device.read(Block::shared(from, bytes), std::slice::from_raw_parts_mut(to.pointer(), bytes))
            }
            [false, false] => {
                to.pointer::<u8>().copy_from_nonoverlapping(from.pointer(), bytes);
                Ok(())
            }
        }
    })
}
