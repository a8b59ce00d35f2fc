//! The CPU backend, with each launch run on copies of its buffers that end at a page that faults. So a kernel cannot
//! reach a neighbour in the same arena unnoticed.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use memmap2::MmapMut;
use tenon_compiler::Target;
use tenon_compiler::plan::Routine;
use tenon_cpu::CpuBackend;
use tenon_ir::MemorySpace;
use tenon_kernel_api::cpu::{Libraries, Registry};
use tenon_runtime::device::{
    Address, Backend, Device, DeviceError, DeviceSettings, Loaded, Place, Progress, Queue, Span, Work,
};

/// Any more is refused, which keeps runs short.
pub const MOST_BYTES: usize = 1 << 18;
const PAGE: usize = 4096;
const POISON: u8 = 0xA5;
const MARGIN: usize = 256;

pub struct GuardedCpu;

impl Libraries for GuardedCpu {
    fn register(registry: &mut Registry) {
        tenon_embedding_lookup::register_cpu(registry);
    }
}

impl Backend for GuardedCpu {
    const PLATFORM: &'static str = "tenon_cpu";

    fn open(settings: &DeviceSettings) -> Result<Vec<Arc<dyn Device>>, DeviceError> {
        Ok(CpuBackend::<Self>::open(settings)?.into_iter().map(|cpu| Arc::new(GuardedDevice(cpu)) as _).collect())
    }
}

struct GuardedDevice(Arc<dyn Device>);

impl Device for GuardedDevice {
    fn kind(&self) -> &str {
        self.0.kind()
    }

    fn attributes(&self) -> Vec<(&'static str, String)> {
        self.0.attributes()
    }

    fn target(&self) -> &Target {
        self.0.target()
    }

    fn is_host_addressable(&self, _: MemorySpace) -> bool {
        true
    }

    fn allocate(&self, space: MemorySpace, bytes: usize) -> Result<Address, DeviceError> {
        if bytes > MOST_BYTES { Err(DeviceError::OutOfMemory { bytes }) } else { self.0.allocate(space, bytes) }
    }

    unsafe fn free(&self, space: MemorySpace, address: Address, bytes: usize) {
        // SAFETY: by the caller.
        unsafe { self.0.free(space, address, bytes) }
    }

    unsafe fn transfer(&self, from: Place, to: Place, bytes: usize, peer: Option<usize>) -> Progress {
        // SAFETY: by the caller.
        unsafe { self.0.transfer(from, to, bytes, peer) }
    }

    fn load(&self, routines: &[Routine]) -> Result<Box<dyn Loaded>, DeviceError> {
        Ok(Box::new(GuardedRoutines(self.0.load(routines)?)))
    }
}

struct GuardedRoutines(Box<dyn Loaded>);

impl Loaded for GuardedRoutines {
    fn queue(&self) -> Box<dyn Queue + '_> {
        Box::new(self)
    }
}

impl Queue for &GuardedRoutines {
    unsafe fn submit(&mut self, sequence: &[Work]) -> Result<(), (usize, DeviceError)> {
        for (position, work) in sequence.iter().enumerate() {
            // SAFETY: by the caller, and all of this device's memory is the host's.
            unsafe {
                match work {
                    Work::Launch { routine, buffers, .. } => {
                        self.launch_apart(*routine, buffers).map_err(|it| (position, it))?
                    }
                    Work::Copy { from, to, bytes } => {
                        to.address.pointer::<u8>().copy_from_nonoverlapping(from.address.pointer(), *bytes);
                    }
                }
            }
        }
        Ok(())
    }
}

/// Mappings to use again. All but the last page of each can be written.
static SPARES: Mutex<Vec<MmapMut>> = Mutex::new(Vec::new());

fn mapping() -> MmapMut {
    SPARES.lock().unwrap().pop().unwrap_or_else(|| {
        let mut mapping = MmapMut::map_anon(MOST_BYTES + 2 * PAGE).unwrap();
        // SAFETY: this is the last page of our own mapping.
        assert_eq!(unsafe { libc::mprotect(mapping.as_mut_ptr().add(MOST_BYTES + PAGE).cast(), PAGE, 0) }, 0);
        mapping
    })
}

/// The ranges of memory that the buffers cover. Buffers that overlap share one.
fn regions(buffers: &[Span]) -> Vec<Range<usize>> {
    let mut ranges: Vec<_> = buffers.iter().map(|it| it.address.0..it.address.0 + it.bytes).collect();
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        kept.end = if overlaps { kept.end.max(next.end) } else { kept.end };
        overlaps
    });
    ranges
}

impl GuardedRoutines {
    /// # Safety
    ///
    /// As for [`Queue::submit`].
    unsafe fn launch_apart(&self, routine: usize, buffers: &[Span]) -> Result<(), DeviceError> {
        const END: usize = MOST_BYTES + PAGE;
        // SAFETY: the regions are the caller's buffers, which only this launch uses.
        let original = |region: &Range<usize>| unsafe {
            std::slice::from_raw_parts(Address(region.start).pointer::<u8>(), region.len())
        };
        let copy = |region: Range<usize>| {
            let (mut mapping, start) =
                (mapping(), (END - region.len() - region.start % 16) / 16 * 16 + region.start % 16);
            mapping[start - MARGIN..END].fill(POISON);
            mapping[start..][..region.len()].copy_from_slice(original(&region));
            (region, mapping, start)
        };
        let copies: Vec<_> = regions(buffers).into_iter().map(copy).collect();
        let moved = |buffer: &Span| match copies.iter().find(|(region, ..)| region.contains(&buffer.address.0)) {
            Some((region, mapping, start)) if buffer.bytes > 0 => {
                Address::from_pointer(mapping.as_ptr()).offset(start + buffer.address.0 - region.start)
            }
            // An empty buffer is never touched, so any access here faults.
            _ => Address(PAGE / 2),
        };
        let buffers = buffers.iter().map(|buffer| Span { address: moved(buffer), ..*buffer }).collect();
        // SAFETY: the copies stand for the buffers, and overlap as they do. The CPU is done with them when this returns.
        let outcome =
            unsafe { self.0.queue().submit(&[Work::Launch { routine, buffers, packed: Default::default() }]) };
        for (region, mapping, start) in copies {
            let (contents, after) = mapping[start..END].split_at(region.len());
            let is_untouched = mapping[start - MARGIN..start].iter().chain(after).all(|&byte| byte == POISON);
            assert!(is_untouched, "routine {routine} wrote outside a buffer");
            if contents != original(&region) {
                // SAFETY: the routine wrote this buffer, so it is this launch's alone.
                unsafe { Address(region.start).pointer::<u8>().copy_from(contents.as_ptr(), contents.len()) };
            }
            SPARES.lock().unwrap().push(mapping);
        }
        outcome.map_err(|(_, error)| error)
    }
}
