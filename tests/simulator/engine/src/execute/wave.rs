//! One wave: its registers, and the groups into which its lanes have diverged.

use super::Machine;
use crate::program::{Block, BlockIndex, End, Function, Kernel, ROW_LANES, Row, Slot, Step};
use crate::{Checked, Fault};

/// How many blocks a wave runs before the others get a turn, in case it spins on something that they do.
const TURN: u32 = 1 << 14;
/// What registers and local memory hold before they are written.
const GARBAGE: u8 = 0xCD;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Aligned(Row);

/// Lanes that are at the same block.
pub type Group = (BlockIndex, u64);

pub struct Wave {
    rows: Vec<Aligned>,
    width: usize,
    pub local: Vec<u8>,
    /// The number in the block of lane 0's thread.
    pub first: usize,
    pub live: u64,
    /// The groups that can run, with the earliest block last.
    pub ready: Vec<Group>,
    /// The groups that wait at the end of their block.
    pub waiting: Vec<Group>,
    /// What `Order` knows of this wave.
    pub barrier: u64,
    pub has_acquired: bool,
}

/// The lanes of a mask, from the lowest.
#[inline(always)]
pub fn lanes(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then_some(mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

pub fn join(groups: &mut Vec<Group>, block: BlockIndex, mask: u64) {
    if mask != 0 {
        match groups.binary_search_by(|group| block.cmp(&group.0)) {
            Ok(index) => groups[index].1 |= mask,
            Err(index) => groups.insert(index, (block, mask)),
        }
    }
}

impl Wave {
    pub fn new(kernel: &Kernel, width: usize) -> Self {
        let rows =
            vec![Aligned([u64::from_le_bytes([GARBAGE; 8]); ROW_LANES]); kernel.slots as usize * width / ROW_LANES];
        let (local, ready, waiting) = (vec![GARBAGE; kernel.local_bytes * width], Vec::new(), Vec::new());
        let mut wave = Self { rows, width, local, first: 0, live: 0, ready, waiting, barrier: 0, has_acquired: false };
        kernel.constants.iter().for_each(|&(slot, value)| wave.slot_mut(slot).fill(value));
        wave
    }

    pub fn restart(&mut self, first: usize, threads: usize) {
        (self.first, self.live, self.barrier, self.has_acquired) = (first, u64::MAX >> (64 - threads), 0, false);
        self.ready.push((0, self.live));
    }

    #[inline(always)]
    pub fn slot(&self, slot: Slot) -> &[u64] {
        // SAFETY: the rows are lanes without padding.
        let all = unsafe { std::slice::from_raw_parts(self.rows.as_ptr().cast(), self.rows.len() * ROW_LANES) };
        &all[slot as usize * self.width..][..self.width]
    }

    #[inline(always)]
    pub fn slot_mut(&mut self, slot: Slot) -> &mut [u64] {
        // SAFETY: the rows are lanes without padding.
        let all = unsafe { std::slice::from_raw_parts_mut(self.rows.as_mut_ptr().cast(), self.rows.len() * ROW_LANES) };
        &mut all[slot as usize * self.width..][..self.width]
    }

    pub fn broadcast(&mut self, slot: Slot, mask: u64, value: u64) {
        for (row, mask) in self.slot_mut(slot).as_chunks_mut().0.iter_mut().zip([mask as u32, (mask >> 32) as u32]) {
            blend(row, &[value; ROW_LANES], mask);
        }
    }

    /// The lanes in which a predicate is true.
    #[inline]
    pub fn truths(&self, slot: Slot) -> u64 {
        let row = |row: &Row| (0..ROW_LANES).fold(0, |mask, lane| mask | (row[lane] & 1) << lane);
        self.slot(slot).as_chunks().0.iter().rev().fold(0, |mask, it| mask << ROW_LANES | row(it))
    }

    #[inline(always)]
    fn compute(&mut self, function: &Function, to: Slot, from: &[Slot; 4], mask: u64) {
        let (rows, count) = (self.rows.as_mut_ptr().cast::<Row>(), self.width / ROW_LANES);
        for half in 0..count {
            let mask = (mask >> (half * ROW_LANES)) as u32;
            // SAFETY: decoding numbers every slot below `Kernel::slots`, for which there are rows. The target is
            // borrowed together with a source only when they are different slots.
            unsafe {
                let row = |slot: Slot| rows.add(slot as usize * count + half);
                match function {
                    _ if mask == 0 => {}
                    Function::Rows(function) if mask == !0 && to != from[0] && to != from[1] && to != from[2] => {
                        function(&mut *row(to), &*row(from[0]), &*row(from[1]), &*row(from[2]));
                    }
                    Function::Rows(function) => {
                        let mut result = Aligned([0; ROW_LANES]);
                        function(&mut result.0, &*row(from[0]), &*row(from[1]), &*row(from[2]));
                        blend(&mut *row(to), &result.0, mask);
                    }
                    Function::Lanes(function) => {
                        lanes(mask.into())
                            .for_each(|lane| (*row(to))[lane] = function(from.map(|it| (*row(it))[lane])));
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn blend(target: &mut Row, source: &Row, mask: u32) {
    for (lane, target) in target.iter_mut().enumerate() {
        let chosen = 0u64.wrapping_sub(u64::from(mask) >> lane & 1);
        *target = source[lane] & chosen | *target & !chosen;
    }
}

impl<'a> Machine<'a> {
    /// Runs until every lane has exited or waits at a barrier, or until the wave's turn is over.
    pub(super) fn run_wave(&mut self, wave: &mut Wave) -> Checked {
        (self.memory.order.wave_barrier, self.memory.order.has_acquired) = (wave.barrier, wave.has_acquired);
        for remaining in (0..TURN).rev() {
            // The last step goes to the lanes that are furthest on, in case the others spin on a lock of theirs.
            let group =
                if remaining == 0 && !wave.ready.is_empty() { Some(wave.ready.remove(0)) } else { wave.ready.pop() };
            let Some(group) = group else { break };
            self.run_group(wave, group)?;
            if wave.ready.is_empty() {
                self.release_stragglers(wave)?;
            }
        }
        (wave.barrier, wave.has_acquired) = (self.memory.order.wave_barrier, self.memory.order.has_acquired);
        Ok(())
    }

    fn run_group(&mut self, wave: &mut Wave, (index, mask): Group) -> Checked {
        let block: &'a Block = &self.launch.kernel.blocks[index];
        self.counts.instructions += u64::from(block.instructions) * u64::from(mask.count_ones());
        for step in &block.steps {
            match *step {
                Step::Compute { ref function, to, ref from } => wave.compute(function, to, from, mask),
                Step::Access(ref access) => self.access(wave, access, mask)?,
                Step::Parameter { to, offset, element } => {
                    let mut bytes = [0; 8];
                    bytes[..element.bytes()].copy_from_slice(&self.launch.parameters[offset..][..element.bytes()]);
                    wave.broadcast(to, mask, element.extend(u64::from_le_bytes(bytes)));
                }
                Step::ActiveMask { to } => wave.broadcast(to, mask, mask),
                Step::Fence => self.fenced = self.memory.order.tick(),
                Step::Multiply(ref multiply) => self.multiply(wave, multiply)?,
                Step::Copy(ref accesses) => self.start_copy(wave, accesses, mask)?,
                Step::CommitCopies => self.commit_copies(wave, mask),
                Step::WaitForCopies(pending) => self.wait_for_copies(wave, pending, mask)?,
            }
        }
        match block.end {
            End::Exit => wave.live &= !mask,
            End::Trap => return Err(self.blame_group(Fault::Trap.because("the kernel gave up"), wave, (index, mask))),
            End::Jump(next) => join(&mut wave.ready, next, mask),
            End::Branch { condition, taken, other } => {
                let truths = wave.truths(condition);
                join(&mut wave.ready, taken, mask & truths);
                join(&mut wave.ready, other, mask & !truths);
            }
            End::Table { index: slot, ref targets } => {
                for lane in lanes(mask) {
                    let Some(&target) = targets.get(wave.slot(slot)[lane] as u32 as usize) else {
                        let finding = Fault::OutOfBounds.because("the index is past the table of branches");
                        return Err(self.blame_group(finding, wave, (index, 1 << lane)));
                    };
                    join(&mut wave.ready, target, 1 << lane);
                }
            }
            End::Meet(_) => {
                join(&mut wave.waiting, index, mask);
                self.release_complete(wave, index)?;
            }
        }
        Ok(())
    }
}
