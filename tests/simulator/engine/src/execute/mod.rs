//! Runs a grid: one block after another, and in a block each wave until it must wait.

mod accesses;
mod collectives;
mod copies;
mod matrices;
mod wave;

use std::time::{Duration, Instant};

use crate::memory::Memory;
use crate::memory::region::Region;
use crate::program::{BlockIndex, End, Kernel, Meeting, SHARED_SPACING, Special};
use crate::{Checked, Fault, Finding, syntax};
use wave::{Wave, lanes};

/// A launch that is within the device's limits.
pub struct Launch<'a> {
    pub kernel: &'a Kernel,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: usize,
    pub parameters: &'a [u8],
    pub device: usize,
    /// 32 or 64.
    pub wave_width: usize,
    pub timeout: Duration,
}

/// What kernels have done. Bytes are those of global memory.
#[derive(Default)]
pub struct Counts {
    /// One for each thread that runs an instruction.
    pub instructions: u64,
    pub atomics: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    /// The bytes of the 32-byte sectors that each access of a wave touches.
    pub sector_bytes_read: u64,
    pub sector_bytes_written: u64,
    /// The extra passes that accesses to shared memory take because lanes want different words of one bank.
    pub bank_conflicts: u64,
    /// One for each wave that runs a matrix instruction.
    pub matrix_instructions: u64,
}

struct Machine<'a> {
    launch: &'a Launch<'a>,
    memory: &'a mut Memory,
    counts: &'a mut Counts,
    shared: Vec<Region>,
    block: [u32; 3],
    /// The epoch of the block's last fence.
    fenced: u64,
    /// Waves that have finished, whose registers hold the constants already.
    spare: Vec<Wave>,
    /// The unfinished asynchronous copies of each wave of the block.
    copies: Vec<copies::Copies<'a>>,
    deadline: Instant,
}

impl Launch<'_> {
    /// To be called within `Memory::operation`.
    pub fn run(&self, memory: &mut Memory, counts: &mut Counts) -> Checked {
        let shared = self.kernel.shared.iter().zip(1..).map(|(&bytes, number)| {
            let bytes = if bytes == 0 { self.dynamic_shared_bytes } else { bytes };
            Region::map(Some(number << SHARED_SPACING), bytes, Some(self.device), true)
        });
        let shared = shared.collect::<Option<_>>().ok_or_else(|| Fault::Trap.because("the host is out of memory"))?;
        memory.order.wave_shift = self.wave_width.trailing_zeros();
        let deadline = Instant::now() + self.timeout;
        let (spare, copies) = (Vec::new(), Vec::new());
        let mut machine =
            Machine { launch: self, memory, counts, shared, block: [0; 3], fenced: 0, spare, copies, deadline };
        (0..self.grid.iter().map(|&extent| u64::from(extent)).product()).try_for_each(|index| {
            machine.block = coordinates(index, self.grid);
            machine.run_block().and_then(|()| machine.check_time())
        })
    }

    fn threads(&self) -> usize {
        self.block.iter().product::<u32>() as usize
    }
}

fn coordinates(index: u64, [x, y, _]: [u32; 3]) -> [u32; 3] {
    let (x, y) = (u64::from(x), u64::from(y));
    if index < x { [index as u32, 0, 0] } else { [index % x, index / x % y, index / x / y].map(|it| it as u32) }
}

impl<'a> Machine<'a> {
    fn run_block(&mut self) -> Checked {
        let order = &mut self.memory.order;
        let now = order.tick();
        (order.block, order.barrier, self.fenced) = (now, now, now);
        order.published.push(now..now);
        self.copies.clear();
        let mut waves = Vec::new();
        for first in (0..self.launch.threads()).step_by(self.launch.wave_width) {
            let mut wave = self.start_wave(first);
            self.run_wave(&mut wave)?;
            if wave.live == 0 { &mut self.spare } else { &mut waves }.push(wave);
        }
        while !waves.is_empty() {
            if waves.iter().all(|wave| wave.ready.is_empty()) {
                self.pass_barrier(&mut waves)?;
            }
            if let Some((wave, &group)) = waves.iter().find_map(|wave| Some((wave, wave.ready.first()?))) {
                self.check_time().map_err(|finding| self.blame_group(finding, wave, group))?;
            }
            waves.iter_mut().try_for_each(|wave| self.run_wave(wave))?;
            self.spare.extend(waves.extract_if(.., |wave| wave.live == 0));
        }
        Ok(())
    }

    fn check_time(&self) -> Checked {
        if Instant::now() > self.deadline {
            return Err(Fault::Timeout.because(format!("still running after {:?}", self.launch.timeout)));
        }
        Ok(())
    }

    fn start_wave(&mut self, first: usize) -> Wave {
        let (launch, width) = (self.launch, self.launch.wave_width);
        let mut wave = self.spare.pop().unwrap_or_else(|| Wave::new(launch.kernel, width));
        wave.restart(first, width.min(launch.threads() - first));
        for &(slot, special) in &launch.kernel.specials {
            let values = wave.slot_mut(slot);
            let mut each =
                |value: &dyn Fn(u64) -> u64| values.iter_mut().zip(0..).for_each(|(it, lane)| *it = value(lane));
            match special {
                Special::Thread(0) if launch.block[1..] == [1, 1] => each(&|lane| first as u64 + lane),
                Special::Thread(axis) => each(&|lane| coordinates(first as u64 + lane, launch.block)[axis].into()),
                Special::Lane => each(&|lane| lane),
                Special::LaneMask([below, equal, above]) => each(&|lane| {
                    (u64::from(below) * ((1 << lane) - 1))
                        | u64::from(equal) << lane
                        | (u64::from(above) * (!1 << lane))
                }),
                Special::Threads(axis) => values.fill(launch.block[axis].into()),
                Special::Block(axis) => values.fill(self.block[axis].into()),
                Special::Blocks(axis) => values.fill(launch.grid[axis].into()),
                Special::Wave => values.fill((first / width) as u64),
                Special::WaveWidth => values.fill(width as u64),
                Special::DynamicSharedBytes => values.fill(launch.dynamic_shared_bytes as u64),
            }
        }
        wave
    }

    fn meeting(&self, block: BlockIndex) -> &'a Meeting {
        let End::Meet(meeting) = &self.launch.kernel.blocks[block].end else {
            unreachable!("lanes wait only at meetings")
        };
        meeting
    }

    /// Adds to a finding where in the grid and in the code it was made.
    #[cold]
    fn blame(&self, mut finding: Box<Finding>, thread: usize, position: u32) -> Box<Finding> {
        let kernel = self.launch.kernel;
        let (thread, instruction) =
            (coordinates(thread as u64, self.launch.block), syntax::quote(&kernel.text, position));
        finding.detail +=
            &format!("; in kernel {}, block {:?}, thread {thread:?}, at {instruction}", kernel.name, self.block);
        finding
    }

    fn blame_group(&self, finding: Box<Finding>, wave: &Wave, (block, mask): (BlockIndex, u64)) -> Box<Finding> {
        self.blame(finding, wave.first + lanes(mask).next().unwrap_or(0), self.launch.kernel.blocks[block].position)
    }
}
