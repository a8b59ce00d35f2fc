//! Packed forms of arrays that do not change, kept for the products that read them again and again.
//!
//! A block's forms go when it is freed or donated. A block whose memory the host can write has none, except for the
//! length of one loop. Forms take only a share of the memory that is free, and all are dropped when that runs short.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenon_ir::MemorySpace;
use tenon_sdk::fork::Mutex;

use crate::device::{Address, DeviceError};
use crate::memory::{Block, DeviceState};

/// An array is packed at this use. Most inputs and intermediate results are read fewer times.
const USES_BEFORE_PACKING: u64 = 3;
/// A form for which there was no room is tried again after this many uses, since asking the system takes time.
const USES_BEFORE_RETRYING: u64 = 256;
/// All forms together take at most one part in this many of the memory that is still free.
const SPARE_SHARE: usize = 4;
/// So much is kept without asking, which would take longer than packing it.
pub const LITTLE_BYTES: usize = 16 << 20;
/// Bounds the bookkeeping for an array that is read in many slices.
const MAX_FORMS: usize = 1024;

/// The process has one memory, so these cover all of its clients.
static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);
static HOLDERS: Mutex<Vec<Weak<PackedForms>>> = Mutex::new(Vec::new());

/// For some of a launch's buffers, by their positions: where packed forms may be kept.
pub type PackedBuffers = SmallVec<[(usize, Arc<PackedForms>); 2]>;

/// The packed forms of one array.
pub struct PackedForms {
    owner: Arc<DeviceState>,
    forms: Mutex<FxHashMap<Box<[usize]>, Form>>,
}

#[derive(Default)]
struct Form {
    uses: u64,
    packed: Option<Arc<Packed>>,
}

/// Memory that holds a packed form.
pub struct Packed(Block);

impl Packed {
    pub fn address(&self) -> Address {
        self.0.place().address
    }
}

impl Drop for Packed {
    fn drop(&mut self) {
        HELD_BYTES.fetch_sub(self.0.bytes(), Relaxed);
    }
}

impl std::fmt::Debug for PackedForms {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("PackedForms").finish_non_exhaustive()
    }
}

impl PackedForms {
    pub(crate) fn new(owner: &Arc<DeviceState>) -> Arc<Self> {
        Arc::new(Self { owner: Arc::clone(owner), forms: Mutex::new(FxHashMap::default()) })
    }

    /// The form that `layout` describes, if it is worth keeping and there is room. To make it, `pack` fills `bytes` of
    /// device memory. Equal layouts must mean equal forms.
    pub fn get(
        self: &Arc<Self>,
        layout: &[usize],
        bytes: usize,
        pack: impl FnOnce(Address) -> Result<(), DeviceError>,
    ) -> Result<Option<Arc<Packed>>, DeviceError> {
        let mut forms = self.forms.lock();
        if forms.len() < MAX_FORMS && !forms.contains_key(layout) {
            forms.insert(layout.into(), Form::default());
        }
        let Some(form) = forms.get_mut(layout) else { return Ok(None) };
        form.uses += 1;
        if form.packed.is_some() || form.uses % USES_BEFORE_RETRYING != USES_BEFORE_PACKING {
            return Ok(form.packed.clone());
        }
        // Other runs go on without the form meanwhile.
        drop(forms);
        let Some(packed) = self.allocate(bytes) else { return Ok(None) };
        pack(packed.address())?;
        self.forms.lock().entry(layout.into()).or_default().packed = Some(Arc::clone(&packed));
        let mut holders = HOLDERS.lock();
        if holders.len() == holders.capacity() {
            holders.retain(|holder| holder.strong_count() > 0);
        }
        holders.push(Arc::downgrade(self));
        Ok(Some(packed))
    }

    fn allocate(&self, bytes: usize) -> Option<Arc<Packed>> {
        let device = Some(&self.owner.device).filter(|device| device.keeps_packed_forms())?;
        let is_little = HELD_BYTES.load(Relaxed) + bytes <= LITTLE_BYTES;
        let allowed = if is_little { LITTLE_BYTES } else { device.spare_bytes()? / SPARE_SHARE };
        HELD_BYTES.try_update(Relaxed, Relaxed, |held| Some(held + bytes).filter(|&it| it <= allowed)).ok()?;
        let block = Block::allocate(&self.owner, MemorySpace::Device, bytes);
        block.inspect_err(|_| _ = HELD_BYTES.fetch_sub(bytes, Relaxed)).ok().map(|block| Arc::new(Packed(block)))
    }
}

/// Drops every form that no product is reading, and returns whether there were any.
pub(crate) fn release_all() -> bool {
    if HELD_BYTES.load(Relaxed) == 0 {
        return false;
    }
    let holders = std::mem::take(&mut *HOLDERS.lock());
    holders.iter().filter_map(Weak::upgrade).for_each(|holder| holder.forms.lock().clear());
    true
}

/// Drops the forms if filling `bytes` more would leave less memory free than they take. The system would grant the
/// allocation, and then kill the process.
pub(crate) fn make_room(owner: &DeviceState, bytes: usize) {
    let held = HELD_BYTES.load(Relaxed);
    if held > LITTLE_BYTES && owner.device.spare_bytes().is_some_and(|spare| spare.saturating_sub(bytes) < held) {
        release_all();
    }
}
