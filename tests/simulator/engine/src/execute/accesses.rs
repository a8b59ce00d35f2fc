//! A wave's loads, stores and atomics, with their checks.

use super::Machine;
use super::wave::{Wave, lanes};
use crate::memory::order::Order;
use crate::memory::reachable;
use crate::memory::region::Region;
use crate::memory::shadow::Touch;
use crate::memory::traffic::SECTOR;
use crate::program::{Access, Action, LOCAL_WINDOW, PARAMETER_WINDOW, SHARED_SPACING, SHARED_WINDOW, Strength};
use crate::syntax::{Space, Type};
use crate::{Checked, Fault, Finding};

/// Shared memory has this many banks, each a word wide.
const BANKS: usize = 32;

/// A finding, and the lane that made it.
type ByLane<T = ()> = Result<T, (usize, Box<Finding>)>;

/// For each lane, the address that it names, and then the checked place of those bytes on the host.
pub(super) type Places = [u64; 64];

impl Machine<'_> {
    #[inline(never)]
    pub(super) fn access(&mut self, wave: &mut Wave, access: &Access, mask: u64) -> Checked {
        let mut places = addresses(wave, access);
        let count = access.loaded.len().max(if let Action::Store = access.action { access.operands.len() } else { 1 });
        self.check_access(wave, access, mask, &mut places, count * access.element.bytes())?;
        // SAFETY: `check` has given each lane of the mask a place for all its elements.
        unsafe {
            match access.element.bytes() {
                1 => transfer::<1>(wave, access, mask, &places),
                2 => transfer::<2>(wave, access, mask, &places),
                4 => transfer::<4>(wave, access, mask, &places),
                _ => transfer::<8>(wave, access, mask, &places),
            }
        }
        if let Action::Atomic(_) = access.action {
            self.counts.atomics += u64::from(mask.count_ones());
        }
        Ok(())
    }

    /// Turns the addresses of the lanes in `mask` into places that hold `bytes`, and records the access.
    pub(super) fn check_access(
        &mut self,
        wave: &mut Wave,
        access: &Access,
        mask: u64,
        places: &mut Places,
        bytes: usize,
    ) -> Checked {
        let checked = self.check(wave, access, mask, places, bytes);
        checked.map_err(|(lane, finding)| self.blame(finding, wave.first + lane, access.position))
    }

    fn check(&mut self, wave: &mut Wave, access: &Access, mask: u64, places: &mut Places, bytes: usize) -> ByLane {
        if places.iter().fold(0, |all, place| all | place) & (bytes as u64 - 1) != 0
            && let Some(lane) = lanes(mask).find(|&lane| places[lane] & (bytes as u64 - 1) != 0)
        {
            return Err((lane, Fault::Misaligned.because(format!("{bytes} bytes at address {:#x}", places[lane]))));
        }
        let mut remaining = mask;
        while let Some(first) = lanes(remaining).next() {
            let (mut space, mut part) = (access.space, remaining);
            if space == Space::Generic {
                space = space_of(places[first]);
                part = lanes(remaining)
                    .filter(|&lane| space_of(places[lane]) == space)
                    .fold(0, |all, lane| all | 1 << lane);
            }
            match space {
                Space::Local | Space::Parameter => self.check_private(wave, access, space, part, places, bytes)?,
                _ => self.check_tracked(wave.first, access, space == Space::Shared, part, places, bytes)?,
            }
            remaining &= !part;
        }
        Ok(())
    }

    fn check_private(
        &self,
        wave: &mut Wave,
        access: &Access,
        space: Space,
        mask: u64,
        places: &mut Places,
        bytes: usize,
    ) -> ByLane {
        let (local, parameters) = (self.launch.kernel.local_bytes, self.launch.parameters);
        let (name, start, size, stride) = match (space, &access.action) {
            (Space::Local, _) => ("local memory", wave.local.as_mut_ptr() as usize, local, local),
            (_, Action::Load) => ("parameters", parameters.as_ptr() as usize, parameters.len(), 0),
            _ => ("writable parameters", 0, 0, 0),
        };
        for lane in lanes(mask) {
            let offset = places[lane] as u32 as usize;
            if offset + bytes > size {
                let detail = format!("{bytes} bytes at offset {} in {size} bytes of {name}", offset as i32);
                return Err((lane, Fault::OutOfBounds.because(detail)));
            }
            places[lane] = (start + lane * stride + offset) as u64;
        }
        Ok(())
    }

    fn check_tracked(
        &mut self,
        first: usize,
        access: &Access,
        is_shared: bool,
        mut mask: u64,
        places: &mut Places,
        bytes: usize,
    ) -> ByLane {
        let touch = match (&access.action, access.strength) {
            (Action::Atomic(_), _) => Touch::Update,
            (Action::Load, Strength::Weak) | (Action::LoadMatrices { .. }, _) => Touch::Read,
            (Action::Load, _) => Touch::AtomicRead,
            // `volatile` must not excuse code that relies on a wave running in lockstep.
            (Action::Store, Strength::Volatile) if is_shared => Touch::Write,
            (Action::Store, Strength::Weak) => Touch::Write,
            (Action::Store, _) => Touch::AtomicWrite,
        };
        if is_shared {
            replace(places, mask, |_, place| place & u64::from(u32::MAX));
            self.counts.bank_conflicts += bank_conflicts(places, mask, bytes);
        } else {
            self.count(touch, mask, places, bytes);
        }
        while let Some(lane) = lanes(mask).next() {
            let (address, memory) = (places[lane], &mut *self.memory);
            let region = if is_shared {
                find_shared(&mut self.shared, address, bytes)
            } else {
                let region = memory.regions.find(address, bytes);
                region.and_then(|it| reachable(it, &memory.peers, self.launch.device, address).map(|()| it))
            };
            let visit = Visit {
                region: region.map_err(|it| (lane, it))?,
                order: &memory.order,
                first,
                bytes,
                used: access.used,
            };
            mask = visit.lanes(touch, mask, places)?;
        }
        let order = &mut self.memory.order;
        order.has_acquired |= !is_shared && matches!(touch, Touch::AtomicRead | Touch::Update);
        if let (false, Touch::AtomicWrite | Touch::Update, Some(published)) =
            (is_shared, touch, order.published.last_mut())
        {
            published.end = self.fenced;
        }
        Ok(())
    }

    fn count(&mut self, touch: Touch, mask: u64, addresses: &Places, bytes: usize) {
        let (mut sectors, mut count, mut last, mut is_sorted) = ([0; 64], 0, 0, true);
        for sector in lanes(mask).map(|lane| addresses[lane] / SECTOR) {
            is_sorted &= sector >= last;
            sectors[count % 64] = sector;
            count += usize::from(sector != last);
            last = sector;
        }
        if !is_sorted {
            sectors[..count].sort_unstable();
            let mut distinct = 1;
            for index in 1..count {
                sectors[distinct] = sectors[index];
                distinct += usize::from(sectors[index] != sectors[distinct - 1]);
            }
            count = distinct;
        }
        let (requested, moved) = (u64::from(mask.count_ones()) * bytes as u64, count as u64 * SECTOR);
        if !matches!(touch, Touch::Write | Touch::AtomicWrite) {
            self.counts.bytes_read += requested;
            self.counts.sector_bytes_read += moved;
            sectors[..count].iter().for_each(|&sector| self.memory.traffic.read(sector..sector + 1));
        }
        if !matches!(touch, Touch::Read | Touch::AtomicRead) {
            self.counts.bytes_written += requested;
            self.counts.sector_bytes_written += moved;
            sectors[..count].iter().for_each(|&sector| self.memory.traffic.write(sector..sector + 1));
        }
    }
}

#[inline(always)]
pub(super) fn addresses(wave: &Wave, access: &Access) -> Places {
    let mut places = [0; 64];
    places.iter_mut().zip(wave.slot(access.base)).for_each(|(place, base)| *place = base.wrapping_add(access.offset));
    places
}

/// Shared memory serves adjacent lanes together, as many as could fill each bank once. Each further word that they want
/// of one bank takes another pass.
fn bank_conflicts(addresses: &Places, mask: u64, bytes: usize) -> u64 {
    // An access is aligned, so it takes a whole group of banks or none of it.
    let (size, mut conflicts) = (bytes.max(4) as u64, 0);
    let together = BANKS * 4 / size as usize;
    for first in (0..64 - mask.leading_zeros() as usize).step_by(together) {
        let (mut words, mut wanted) = ([[0u32; BANKS]; BANKS], [0; BANKS]);
        for word in
            lanes(mask >> first & ((1 << together) - 1)).map(|lane| (addresses[first + lane] >> size.ilog2()) as u32)
        {
            let bank = word as usize & (together - 1);
            if !words[bank][..wanted[bank]].contains(&word) {
                words[bank][wanted[bank]] = word;
                wanted[bank] += 1;
            }
        }
        conflicts += wanted.into_iter().max().unwrap_or(0).saturating_sub(1) as u64;
    }
    conflicts
}

/// Changes the places of the lanes in a mask, in a way that the host's compiler vectorizes.
#[inline(always)]
fn replace(places: &mut Places, mask: u64, change: impl Fn(usize, u64) -> u64) {
    for (lane, place) in places.iter_mut().enumerate() {
        *place = std::hint::select_unpredictable(mask >> lane & 1 == 1, change(lane, *place), *place);
    }
}

/// Visits the lanes of a mask, more quickly where they are all of a wave's.
#[inline(always)]
fn each_lane(mask: u64, mut visit: impl FnMut(usize)) {
    match mask {
        0xFFFF_FFFF => (0..32).for_each(visit),
        u64::MAX => (0..64).for_each(visit),
        _ => lanes(mask).for_each(&mut visit),
    }
}

fn space_of(address: u64) -> Space {
    match address >> 32 << 32 {
        SHARED_WINDOW => Space::Shared,
        LOCAL_WINDOW => Space::Local,
        PARAMETER_WINDOW => Space::Parameter,
        _ => Space::Global,
    }
}

pub(super) fn find_shared(regions: &mut [Region], address: u64, bytes: usize) -> Checked<&mut Region> {
    let nearest = (address + (1 << (SHARED_SPACING - 1))) >> SHARED_SPACING;
    match regions.get_mut((nearest as usize).wrapping_sub(1)) {
        Some(region) if region.holds(address, bytes) => Ok(region),
        Some(region) => Err(Fault::OutOfBounds.because(format!("{bytes} bytes at {}", region.locate(address)))),
        None => Err(Fault::OutOfBounds.because(format!("address {address:#x} is in no shared array"))),
    }
}

struct Visit<'a> {
    region: &'a mut Region,
    order: &'a Order,
    first: usize,
    bytes: usize,
    used: u32,
}

impl Visit<'_> {
    /// Checks the lanes whose addresses are in the region, and gives the others.
    fn lanes(self, touch: Touch, mask: u64, places: &mut Places) -> ByLane<u64> {
        let Self { region, order, first, bytes, used } = self;
        let (start, last, stamp) = (region.address, (region.bytes - bytes) as u64, order.stamp(first));
        let offsets: Places = std::array::from_fn(|lane| places[lane].wrapping_sub(start));
        let inside = mask & (0..64).fold(0, |inside, lane| inside | u64::from(offsets[lane] <= last) << lane);
        let doubtful = match touch {
            // Pinned memory may start anywhere, and its shadow then cannot follow aligned accesses.
            _ if !start.is_multiple_of(bytes as u64) => 0,
            Touch::Read => region.shadow.touch_plain::<false>(&offsets, inside, bytes, stamp, order),
            Touch::Write => region.shadow.touch_plain::<true>(&offsets, inside, bytes, stamp, order),
            _ => inside,
        };
        for lane in lanes(doubtful) {
            let offset = offsets[lane] as usize;
            let undefined = region.shadow.touch(offset, bytes, touch, stamp + lane as u64, order);
            let undefined = undefined.map_err(|conflict| (lane, region.race(offset, conflict, order)))?;
            let is_uninitialized = match touch {
                Touch::Read => undefined & used != 0,
                // A narrow atomic works on the whole word around it.
                Touch::AtomicRead | Touch::Update => undefined.count_ones() as usize == bytes,
                Touch::Write | Touch::AtomicWrite => false,
            };
            if is_uninitialized && region.device.is_some() {
                let address = places[lane] + u64::from((undefined & used).trailing_zeros() % 32);
                return Err((lane, Fault::Uninitialized.because(region.locate(address))));
            }
        }
        replace(places, inside, |lane, _| offsets[lane].wrapping_add(region.data as u64));
        Ok(mask & !inside)
    }
}

/// Moves elements of `N` bytes between registers and memory.
///
/// # Safety
/// The place of each lane in the mask must be valid for all the elements of the access.
unsafe fn transfer<const N: usize>(wave: &mut Wave, access: &Access, mask: u64, places: &Places) {
    let pointer = |lane: usize, index: usize| (places[lane % 64] as usize + index * N) as *mut u8;
    let load = |lane: usize, index: usize| {
        let mut bytes = [0; 8];
        // SAFETY: the caller's promise.
        unsafe { pointer(lane, index).copy_to_nonoverlapping(bytes.as_mut_ptr(), N) };
        u64::from_le_bytes(bytes)
    };
    // SAFETY: the caller's promise.
    let store = |lane, index, value: u64| unsafe {
        pointer(lane, index).copy_from_nonoverlapping(value.to_le_bytes().as_ptr(), N)
    };
    let sign = if let Type::Signed(bits) = access.element { 1u64 << (bits - 1) } else { 0 };
    match &access.action {
        Action::Load => {
            for (index, &slot) in access.loaded.iter().enumerate() {
                let values = wave.slot_mut(slot);
                each_lane(mask, |lane| values[lane] = (load(lane, index) ^ sign).wrapping_sub(sign));
            }
        }
        &Action::LoadMatrices { transposes } => {
            let cell = |matrix: usize, row: usize, column: usize| {
                load(8 * matrix + row, column / 2) >> (column % 2 * 16) & 0xFFFF
            };
            for (matrix, &slot) in access.loaded.iter().enumerate() {
                for (lane, value) in wave.slot_mut(slot).iter_mut().enumerate() {
                    let (row, column) = (lane / 4 % 8, lane % 4 * 2);
                    let [low, high] = [column, column + 1]
                        .map(|it| if transposes { cell(matrix, it, row) } else { cell(matrix, row, it) });
                    *value = low | high << 16;
                }
            }
        }
        Action::Store => {
            for (index, &slot) in access.operands.iter().enumerate() {
                let values = wave.slot(slot);
                each_lane(mask, |lane| store(lane, index, values[lane]));
            }
        }
        Action::Atomic(update) => {
            let [a, b] = [0, access.operands.len() - 1].map(|index| access.operands[index]);
            for lane in lanes(mask) {
                let old = load(lane, 0);
                store(lane, 0, update(old, wave.slot(a)[lane], wave.slot(b)[lane]));
                if let Some(&slot) = access.loaded.first() {
                    wave.slot_mut(slot)[lane] = old;
                }
            }
        }
    }
}
