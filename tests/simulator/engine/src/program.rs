//! Kernels in the form that runs: basic blocks of simple operations on numbered slots.
//!
//! A slot holds 64 bits for each lane. Bits above a value's width mean nothing, so every reader truncates.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::matrix::MatrixInstruction;
use crate::syntax::{Space, Type};

pub type Slot = u32;
pub type BlockIndex = usize;

pub const ROW_LANES: usize = 32;
/// One slot of 32 lanes. A wave of 64 has two rows for each slot.
pub type Row = [u64; ROW_LANES];

/// Where the other spaces appear among generic addresses. Each window is 4 GiB wide.
pub const SHARED_WINDOW: u64 = 0xFFFF_0001 << 32;
pub const LOCAL_WINDOW: u64 = 0xFFFF_0002 << 32;
pub const PARAMETER_WINDOW: u64 = 0xFFFF_0003 << 32;
/// Shared variable `n` starts at `(n + 1) << SHARED_SPACING`, so an overrun of one never lands in the next.
pub const SHARED_SPACING: u32 = 20;

pub struct Module {
    pub kernels: FxHashMap<String, Arc<Kernel>>,
    /// The address and size of each global or constant variable.
    pub variables: FxHashMap<String, (u64, usize)>,
}

#[derive(Default)]
pub struct Kernel {
    pub name: String,
    /// Where each parameter lies in the parameter buffer.
    pub parameters: Vec<Range<usize>>,
    pub most_threads: Option<u32>,
    pub required_threads: Option<[u32; 3]>,
    pub local_bytes: usize,
    /// The size of each shared variable. Zero stands for the dynamic one.
    pub(crate) shared: Vec<usize>,
    pub(crate) text: Arc<str>,
    /// The first is the entry, and a join comes after the paths that lead to it.
    pub(crate) blocks: Vec<Block>,
    pub(crate) slots: u32,
    pub(crate) constants: Vec<(Slot, u64)>,
    pub(crate) specials: Vec<(Slot, Special)>,
}

impl Kernel {
    pub fn parameter_bytes(&self) -> usize {
        self.parameters.last().map_or(0, |last| last.end)
    }

    pub fn static_shared_bytes(&self) -> usize {
        self.shared.iter().sum()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Special {
    Thread(usize),
    Threads(usize),
    Block(usize),
    Blocks(usize),
    Lane,
    Wave,
    WaveWidth,
    /// The lanes that are below, equal to or above this one.
    LaneMask([bool; 3]),
    DynamicSharedBytes,
}

#[derive(Default)]
pub struct Block {
    pub steps: Vec<Step>,
    pub end: End,
    /// Where the instruction that ends the block stands in the text.
    pub position: u32,
    /// How many instructions of the text it holds.
    pub instructions: u32,
}

pub enum Step {
    Compute {
        function: Function,
        to: Slot,
        from: [Slot; 4],
    },
    Parameter {
        to: Slot,
        offset: usize,
        element: Type,
    },
    ActiveMask {
        to: Slot,
    },
    Access(Box<Access>),
    Fence,
    Multiply(Box<Multiply>),
    /// Starts an asynchronous copy: a load from global memory, and a store to shared memory that a later wait completes.
    /// The load's one operand says how many of the bytes it reads. The rest are zero.
    Copy(Box<[Access; 2]>),
    CommitCopies,
    /// Waits until at most this many groups of copies are unfinished.
    WaitForCopies(u32),
}

pub struct Multiply {
    pub instruction: &'static MatrixInstruction,
    pub element: Type,
    /// Whether subnormal operands count as zero.
    pub flushes: bool,
    pub to: Vec<Slot>,
    /// The registers of A, B and C.
    pub from: [Vec<Slot>; 3],
    pub position: u32,
}

pub enum Function {
    /// For common operations: a whole row at once, which the host's compiler vectorizes.
    Rows(fn(&mut Row, &Row, &Row, &Row)),
    Lanes(Box<dyn Fn([u64; 4]) -> u64 + Send + Sync>),
}

pub struct Access {
    pub action: Action,
    pub space: Space,
    pub element: Type,
    pub base: Slot,
    pub offset: u64,
    pub loaded: Vec<Slot>,
    pub operands: Vec<Slot>,
    pub strength: Strength,
    /// A bit for each byte of a load that the kernel goes on to use.
    pub used: u32,
    pub position: u32,
}

pub enum Action {
    Load,
    Store,
    /// `ldmatrix`: each eight lanes name the rows of an 8 by 8 matrix of 16-bit cells, which is dealt out to all lanes.
    LoadMatrices {
        transposes: bool,
    },
    /// The new value, given the old one and the operands.
    Atomic(Box<dyn Fn(u64, u64, u64) -> u64 + Send + Sync>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Strength {
    Weak,
    Volatile,
    Atomic,
}

#[derive(Default)]
pub enum End {
    #[default]
    Exit,
    Trap,
    Jump(BlockIndex),
    Branch {
        condition: Slot,
        taken: BlockIndex,
        other: BlockIndex,
    },
    Table {
        index: Slot,
        targets: Vec<BlockIndex>,
    },
    Meet(Meeting),
}

/// An instruction at which threads wait for each other.
pub struct Meeting {
    pub kind: Collective,
    /// The lanes to wait for. AMD has no such mask: whichever lanes can get there take part.
    pub members: Option<Slot>,
    pub to: [Slot; 2],
    pub from: [Slot; 3],
    pub next: BlockIndex,
}

#[derive(Clone, Copy)]
pub enum Collective {
    /// Gives the number of threads whose operand is true, and the number whose operand is false.
    Barrier,
    WaveBarrier,
    /// Comes before an instruction that every lane of the wave must run together.
    Converge,
    Shuffle(Shuffle),
    /// Gives the lanes whose operand is true, and the lanes whose operand is false.
    Ballot,
    /// Gives the lanes whose operand equals this one's, and the lanes whose operand differs.
    Match(Type),
    Reduce(Type, fn(i128, i128) -> i128),
}

#[derive(Clone, Copy)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
    /// AMD's: reads from any lane of the wave.
    Permute,
}

impl Step {
    /// Visits the slots that are read, then with `true` those that are written.
    pub fn visit(&mut self, mut visit: impl FnMut(&mut Slot, bool)) {
        match self {
            Self::Compute { to, from, .. } => {
                from.iter_mut().for_each(|slot| visit(slot, false));
                visit(to, true);
            }
            Self::Parameter { to, .. } | Self::ActiveMask { to } => visit(to, true),
            Self::Access(access) => {
                access.operands.iter_mut().chain([&mut access.base]).for_each(|slot| visit(slot, false));
                access.loaded.iter_mut().for_each(|slot| visit(slot, true));
            }
            Self::Multiply(it) => {
                it.from.iter_mut().flatten().for_each(|slot| visit(slot, false));
                it.to.iter_mut().for_each(|slot| visit(slot, true));
            }
            Self::Copy(accesses) => {
                for access in accesses.iter_mut() {
                    access.operands.iter_mut().chain([&mut access.base]).for_each(|slot| visit(slot, false));
                }
            }
            Self::Fence | Self::CommitCopies | Self::WaitForCopies(_) => {}
        }
    }
}

impl End {
    pub fn slots(&mut self) -> Vec<&mut Slot> {
        match self {
            Self::Exit | Self::Trap | Self::Jump(_) => Vec::new(),
            Self::Branch { condition: slot, .. } | Self::Table { index: slot, .. } => vec![slot],
            Self::Meet(Meeting { members, to, from, .. }) => members.iter_mut().chain(to).chain(from).collect(),
        }
    }

    pub fn successors(&mut self) -> Vec<&mut BlockIndex> {
        match self {
            Self::Exit | Self::Trap => Vec::new(),
            Self::Jump(next) | Self::Meet(Meeting { next, .. }) => vec![next],
            Self::Branch { taken, other, .. } => vec![taken, other],
            Self::Table { targets, .. } => targets.iter_mut().collect(),
        }
    }
}
