//! The address space that all devices and pinned host memory share.

pub(crate) mod order;
pub(crate) mod region;
pub(crate) mod shadow;
pub(crate) mod traffic;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

pub use order::Earlier;
use order::Order;
use region::Region;

use crate::{Checked, Fault, Finding};

/// No host mapping is this high, so a host that follows a device pointer crashes, as it would with a GPU.
const FIRST_DEVICE_ADDRESS: u64 = 1 << 60;
/// Unused addresses between allocations: more than a wrapped 32-bit index of 8-byte elements can cross.
const GAP: u64 = 1 << 35;
/// What the drivers promise. Allocations have no more alignment than this.
const ALIGNMENT: u64 = 256;
const REMEMBERED_FREES: usize = 4096;
/// What the host gets in place of uninitialized bytes.
const POISON: u8 = 0xA5;

pub fn is_device_address(address: u64) -> bool {
    address >= FIRST_DEVICE_ADDRESS
}

/// Where an address lies.
#[derive(Clone, Copy)]
pub struct Place {
    pub start: u64,
    pub bytes: usize,
    /// Nothing for pinned host memory.
    pub device: Option<usize>,
}

#[derive(Default)]
pub struct Memory {
    pub(crate) regions: Regions,
    pub(crate) order: Order,
    pub traffic: traffic::Traffic,
    /// Pairs of a device and one whose memory its kernels may use.
    pub peers: BTreeSet<(usize, usize)>,
    /// How many device addresses have been handed out. None is used twice.
    spent: u64,
}

#[derive(Default)]
pub(crate) struct Regions {
    live: BTreeMap<u64, Region>,
    freed: VecDeque<Range<u64>>,
}

impl Regions {
    pub fn find(&mut self, address: u64, bytes: usize) -> Checked<&mut Region> {
        match self.live.range_mut(..=address).next_back() {
            Some((_, region)) if region.holds(address, bytes) => {
                let region: *mut Region = region;
                // SAFETY: this only extends the borrow of `self` to the result, which the other arm prevents.
                Ok(unsafe { &mut *region })
            }
            _ => Err(self.miss(address, bytes)),
        }
    }

    #[cold]
    fn miss(&self, address: u64, bytes: usize) -> Box<Finding> {
        let nearest = self.live.range(..=address.saturating_add(GAP / 2)).next_back().map(|(_, region)| region);
        let nearest =
            nearest.filter(|it| is_device_address(address) && address < it.address + it.bytes as u64 + GAP / 2);
        let below = self.live.range(..=address).next_back().map(|(_, region)| region);
        if self.freed.iter().any(|freed| freed.contains(&address)) && !below.is_some_and(|it| it.holds(address, 0)) {
            return Fault::UseAfterFree.because(format!("address {address:#x} is in an allocation that was freed"));
        }
        Fault::OutOfBounds.because(match nearest.or(below.filter(|it| it.holds(address, 0))) {
            Some(region) => format!("{bytes} bytes at {}", region.locate(address)),
            None => format!("address {address:#x} is in no device or pinned allocation"),
        })
    }
}

impl Memory {
    /// Allocates on a device, or else pinned memory on the host.
    pub fn allocate(&mut self, device: Option<usize>, bytes: usize) -> Option<u64> {
        let address = device.map(|_| FIRST_DEVICE_ADDRESS + self.spent + GAP + ALIGNMENT);
        let region = Region::map(address, bytes, device, false)?;
        self.spent += (bytes as u64 + GAP).next_multiple_of(GAP);
        let address = region.address;
        self.regions.live.insert(address, region);
        Some(address)
    }

    /// Pins memory of the host's.
    ///
    /// # Safety
    /// It must stay valid until `free`.
    pub unsafe fn register(&mut self, data: *mut u8, bytes: usize) {
        // SAFETY: the caller's promise.
        self.regions.live.insert(data as u64, unsafe { Region::lent(data, bytes) });
    }

    pub fn free(&mut self, address: u64) {
        if let Some(region) = self.regions.live.remove(&address) {
            self.regions.freed.truncate(REMEMBERED_FREES);
            self.regions.freed.push_front(address..address + region.bytes as u64);
        }
    }

    pub fn place(&self, address: u64) -> Option<Place> {
        let (_, region) = self.regions.live.range(..=address).next_back().filter(|(_, it)| it.holds(address, 1))?;
        Some(Place { start: region.address, bytes: region.bytes, device: region.device })
    }

    /// Checks that the bytes lie in one allocation.
    pub fn check(&mut self, address: u64, bytes: usize) -> Checked {
        self.regions.find(address, bytes).map(drop)
    }

    /// Checks also that a kernel on `device` may use them.
    pub fn check_from(&mut self, device: usize, address: u64, bytes: usize) -> Checked {
        reachable(self.regions.find(address, bytes)?, &self.peers, device, address)
    }

    pub(crate) fn initialize(&mut self, address: u64, contents: &[u8]) {
        if let Ok(region) = self.regions.find(address, contents.len()) {
            // SAFETY: the region starts at `address` and holds this many bytes.
            unsafe { region.data.copy_from_nonoverlapping(contents.as_ptr(), contents.len()) };
            region.shadow.define(0..contents.len(), true);
        }
    }

    /// Runs one kernel, copy or library call, which races with any of `unordered` that touched the same bytes.
    /// Gives the epochs that it took.
    pub fn operation<T>(&mut self, mut unordered: Vec<Earlier>, work: impl FnOnce(&mut Self) -> T) -> (T, Range<u64>) {
        unordered.sort_by_key(|earlier| earlier.epochs.start);
        self.traffic.start_operation();
        let now = self.order.tick();
        self.order = Order { now, unordered, operation: now, block: now, barrier: now, ..Order::default() };
        (work(self), now..self.order.now + 1)
    }

    /// The bytes, and the parts of them that are uninitialized.
    fn read_any(&mut self, address: u64, bytes: usize) -> Checked<(&[u8], Vec<Range<usize>>)> {
        let region = self.regions.find(address, bytes)?;
        self.traffic.read(traffic::sectors(address, bytes));
        let start = (address - region.address) as usize;
        let undefined = region.shadow.read(start..start + bytes, &self.order);
        let mut undefined = undefined.map_err(|(at, conflict)| region.race(at, conflict, &self.order))?;
        undefined.retain(|_| region.device.is_some());
        undefined.iter_mut().for_each(|part| *part = part.start - start..part.end - start);
        // SAFETY: the region holds these bytes, and is borrowed with `self`.
        Ok((unsafe { std::slice::from_raw_parts(region.data.add(start), bytes) }, undefined))
    }

    /// Reads bytes that must be initialized.
    pub fn read(&mut self, address: u64, bytes: usize) -> Checked<&[u8]> {
        let (contents, undefined) = self.read_any(address, bytes)?;
        match undefined.first() {
            Some(part) => Err(Fault::Uninitialized.because(format!("address {:#x}", address + part.start as u64))),
            None => Ok(contents),
        }
    }

    /// Records a write, and gives the bytes to fill.
    pub fn write(&mut self, address: u64, bytes: usize) -> Checked<&mut [u8]> {
        let region = self.regions.find(address, bytes)?;
        self.traffic.write(traffic::sectors(address, bytes));
        let start = (address - region.address) as usize;
        let written = region.shadow.write(start..start + bytes, &self.order);
        written.map_err(|(at, conflict)| region.race(at, conflict, &self.order))?;
        // SAFETY: the region holds these bytes, and is borrowed with `self`.
        Ok(unsafe { std::slice::from_raw_parts_mut(region.data.add(start), bytes) })
    }

    /// Copies to memory that is not tracked.
    pub fn copy_out(&mut self, to: &mut [u8], from: u64) -> Checked {
        let (contents, undefined) = self.read_any(from, to.len())?;
        to.copy_from_slice(contents);
        undefined.into_iter().for_each(|part| to[part].fill(POISON));
        Ok(())
    }

    /// Copies bytes along with whether they are initialized.
    pub fn copy(&mut self, to: u64, from: u64, bytes: usize) -> Checked {
        if to != from && to.abs_diff(from) < bytes as u64 {
            return Err(Fault::Race.because(format!("the {bytes} bytes at {from:#x} and at {to:#x} overlap")));
        }
        let (contents, undefined) = self.read_any(from, bytes)?;
        let source = contents.as_ptr();
        let target = self.write(to, bytes)?;
        // SAFETY: both ranges were just checked, and no region has been freed since.
        unsafe { target.as_mut_ptr().copy_from(source, bytes) };
        undefined.iter().for_each(|part| target[part.clone()].fill(POISON));
        let region = self.regions.find(to, bytes)?;
        let start = (to - region.address) as usize;
        undefined.into_iter().for_each(|part| region.shadow.define(start + part.start..start + part.end, false));
        Ok(())
    }
}

pub(crate) fn reachable(region: &Region, peers: &BTreeSet<(usize, usize)>, device: usize, address: u64) -> Checked {
    match region.device {
        Some(owner) if owner != device && !peers.contains(&(device, owner)) => {
            Err(Fault::WrongDevice.because(format!("device {device} has no peer access to {}", region.locate(address))))
        }
        _ => Ok(()),
    }
}
