//! Asynchronous copies from global to shared memory.
//!
//! A copy may write at any time between its start and the wait for it. So its destination counts as written at both, and
//! as uninitialized in between. Reading it too early, or overwriting what others may still read, is then a finding.

use super::Machine;
use super::accesses::{Places, addresses, find_shared};
use super::wave::{Wave, lanes};
use crate::program::Access;
use crate::{Checked, Fault};

const LANES: usize = 32;

/// The copies of one wave.
#[derive(Default)]
pub struct Copies<'a> {
    /// How many groups each lane has committed.
    committed: [u32; LANES],
    pending: Vec<Pending<'a>>,
}

/// One instruction's copies.
struct Pending<'a> {
    store: &'a Access,
    /// The lanes that have not yet waited for theirs.
    mask: u64,
    groups: [u32; LANES],
    addresses: Places,
    contents: [[u8; 16]; LANES],
}

impl<'a> Machine<'a> {
    fn copies_of(&mut self, wave: &Wave) -> &mut Copies<'a> {
        let index = wave.first / LANES;
        self.copies.resize_with(self.copies.len().max(index + 1), Copies::default);
        &mut self.copies[index]
    }

    pub(super) fn start_copy(&mut self, wave: &mut Wave, [load, store]: &'a [Access; 2], mask: u64) -> Checked {
        let (bytes, mut reading) = (4 * store.operands.len(), 0);
        for lane in lanes(mask) {
            match wave.slot(load.operands[0])[lane] as u32 as usize {
                0 => {}
                length if length == bytes => reading |= 1 << lane,
                length => {
                    let finding = Fault::Trap.because(format!("the simulator cannot copy {length} of {bytes} bytes"));
                    return Err(self.blame(finding, wave.first + lane, load.position));
                }
            }
        }
        let (mut sources, mut contents) = (addresses(wave, load), [[0; 16]; LANES]);
        self.check_access(wave, load, reading, &mut sources, bytes)?;
        // SAFETY: the check has given each of these lanes a place that holds so many bytes.
        lanes(reading)
            .for_each(|lane| unsafe { contents[lane].as_mut_ptr().copy_from(sources[lane] as *const u8, bytes) });

        let addresses = addresses(wave, store);
        self.check_access(wave, store, mask, &mut addresses.clone(), bytes)?;
        for address in lanes(mask).map(|lane| u64::from(addresses[lane] as u32)) {
            let region = find_shared(&mut self.shared, address, bytes)?;
            let start = (address - region.address) as usize;
            region.shadow.define(start..start + bytes, false);
        }
        let copies = self.copies_of(wave);
        copies.pending.push(Pending { store, mask, groups: copies.committed, addresses, contents });
        Ok(())
    }

    pub(super) fn commit_copies(&mut self, wave: &Wave, mask: u64) {
        let copies = self.copies_of(wave);
        lanes(mask).for_each(|lane| copies.committed[lane] += 1);
    }

    pub(super) fn wait_for_copies(&mut self, wave: &mut Wave, unfinished: u32, mask: u64) -> Checked {
        let (mut copies, conflicts) = (std::mem::take(self.copies_of(wave)), self.counts.bank_conflicts);
        for pending in &mut copies.pending {
            let is_due = |&lane: &usize| pending.groups[lane] + unfinished < copies.committed[lane];
            let (due, bytes) = (
                lanes(pending.mask & mask).filter(is_due).fold(0, |due, lane| due | 1 << lane),
                4 * pending.store.operands.len(),
            );
            let mut places = pending.addresses;
            self.check_access(wave, pending.store, due, &mut places, bytes)?;
            // SAFETY: the check has given each of these lanes a place that holds so many bytes.
            lanes(due).for_each(|lane| unsafe {
                (places[lane] as *mut u8).copy_from(pending.contents[lane].as_ptr(), bytes)
            });
            pending.mask &= !due;
        }
        copies.pending.retain(|pending| pending.mask != 0);
        // The conflicts were counted when the copies started.
        (*self.copies_of(wave), self.counts.bank_conflicts) = (copies, conflicts);
        Ok(())
    }
}
