//! Code for a vector machine with unlimited registers.
//!
//! Every vector register has the machine's full width, as lanes of 32 or 64 bits. A truth value is a lane with all of
//! its bits set or clear. Words are 64-bit integers, for addresses and counters.

use smallvec::SmallVec;
use tenon_kernel::{Binary, Cell, Comparison, Scalar, Unary};

/// What the vectorizer needs to know of an instruction set.
#[derive(Clone, Copy, Debug)]
pub(super) struct Machine {
    pub register_bytes: usize,
    /// The vector registers that are free to hold values.
    pub registers: usize,
    pub rotates: bool,
    /// One instruction picks lanes from two registers.
    pub shuffles_pairs: bool,
}

impl Machine {
    /// The shape of AVX-512. The portable executor has it too, so any processor can check code of this shape.
    pub const WIDEST: Self = Self { register_bytes: 64, registers: 30, rotates: true, shuffles_pairs: true };

    pub fn lanes(self, is_wide: bool) -> usize {
        self.register_bytes / if is_wide { 8 } else { 4 }
    }
}

/// An axis's bounds are three words: the start and the end of a task's whole strips, and whether it runs the remainder.
pub(super) const BOUND_WORDS: usize = 3;
/// The frame starts with the bounds of the axis that threads divide. The arguments' addresses follow from this position.
/// After those, a kernel that runs on boxes has bounds for every axis of its grid.
pub(super) const FIRST_ARGUMENT: usize = BOUND_WORDS;

/// The contents of a 512-bit register. A narrower machine uses a prefix.
pub(super) type Pattern = [u32; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Vector(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Word(pub u32);

impl Word {
    /// The address of the frame.
    pub const FRAME: Self = Self(0);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Label(pub u32);

/// Operands and results have one type, unless a variant says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operation {
    Copy,
    /// Keeps the width of the lanes. The types are the operand's and the result's.
    Unary(Unary, Scalar, Scalar),
    /// Converts the lower or upper half of a register's 32-bit lanes into 64-bit ones.
    Widen {
        op: Unary,
        from: Scalar,
        to: Scalar,
        upper: bool,
    },
    /// Converts the 64-bit lanes of two registers into the 32-bit lanes of one.
    Narrow {
        from: Scalar,
        to: Scalar,
    },
    /// Any operation except 32-bit integer division and, on `I64`, `Multiply`, `ShiftRight`, minimum and maximum.
    Binary(Binary, Scalar),
    /// Any shift but `ShiftRight` on `I64`, by a constant.
    Shift(Binary, Scalar, u8),
    /// On `I32`, if the machine [`rotates`](Machine::rotates).
    RotateLeft(u8),
    /// The 64-bit products of the low halves of 64-bit lanes.
    MultiplyHalves,
    /// On integers, only `Equal` and `Less`.
    Compare(Comparison, Scalar),
    Select,
    MultiplyAdd {
        ty: Scalar,
        negate_product: bool,
        negate_addend: bool,
    },
    /// Takes `(a, b, indices)`. Each 32-bit lane of the constant `indices` selects a lane of `a` followed by `b`.
    /// `from_second` has a bit set for each result lane that comes from `b`.
    Shuffle {
        from_second: u16,
    },
    /// Takes `(a, b)`. Each 32-bit lane comes from `b` if its bit is set, and otherwise from `a`. Only a machine that
    /// does not shuffle pairs has it.
    Blend {
        from_second: u16,
    },
    /// `MoveDown(n)` moves bytes `n..2 * n` to the start of the register. The rest is unspecified.
    MoveDown(u8),
    /// Fills the register with its first lane.
    Broadcast {
        is_wide: bool,
    },
}

/// `base + index * scale + displacement`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub base: Word,
    /// The scale is 1, 2, 4 or 8.
    pub index: Option<(Word, u8)>,
    pub displacement: i32,
}

/// Where each lane's cell (its element in memory) lies, relative to an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum AccessPattern {
    /// Every lane is loaded from the one cell, or the first is stored to it.
    Uniform,
    Contiguous,
    /// This many bytes apart.
    Strided(i32),
    /// A gather or scatter. The offsets, in cells, are the signed 32-bit lanes of `offsets` from lane `first` on.
    Indexed {
        offsets: Vector,
        first: u8,
    },
}

/// The memory operand of a vector load or store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Transfer {
    pub address: Address,
    pub cell: Cell,
    pub pattern: AccessPattern,
    /// Only this many lanes touch memory. A load leaves the others unspecified.
    pub lanes: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Limit {
    Word(Word),
    Constant(i64),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Instruction {
    Compute {
        to: Vector,
        operation: Operation,
        operands: SmallVec<[Vector; 3]>,
    },
    Load {
        to: Vector,
        transfer: Transfer,
    },
    Store {
        from: Vector,
        transfer: Transfer,
    },
    /// Asks for a line to be brought into the second-level cache. Any address is harmless.
    Prefetch(Address),
    /// Fills a register with a word, or its low half.
    Splat {
        to: Vector,
        from: Word,
        is_wide: bool,
    },
    /// The first lane of a register, zero-extended.
    FirstLane {
        to: Word,
        from: Vector,
        is_wide: bool,
    },
    /// The word at this position of the frame.
    Parameter {
        to: Word,
        position: usize,
    },
    Immediate {
        to: Word,
        value: i64,
    },
    /// `base + term * factor`
    AddScaled {
        to: Word,
        base: Option<Word>,
        term: Word,
        factor: i64,
    },
    Label(Label),
    Jump(Label),
    /// Jumps if every lane is false.
    JumpIfNone {
        mask: Vector,
        target: Label,
    },
    JumpUnlessLess {
        value: Word,
        limit: Limit,
        target: Label,
    },
    /// Adds `step` to the counter, and jumps back if it is still less than the limit.
    Advance {
        counter: Word,
        step: i32,
        limit: Limit,
        target: Label,
    },
}

/// A register that an instruction names.
pub(super) enum Register<'a> {
    Vector(&'a mut Vector),
    Word(&'a mut Word),
}

impl Instruction {
    /// Calls `visit` with each register that is read, and then, with `true`, with the one that is written.
    pub fn visit(&mut self, mut visit: impl FnMut(Register, bool)) {
        use Register::{Vector as V, Word as W};
        if let Self::Load { transfer: Transfer { address, .. }, .. }
        | Self::Store { transfer: Transfer { address, .. }, .. }
        | Self::Prefetch(address) = self
        {
            visit(W(&mut address.base), false);
            address.index.iter_mut().for_each(|(index, _)| visit(W(index), false));
        }
        if let Self::Load { transfer, .. } | Self::Store { transfer, .. } = self
            && let AccessPattern::Indexed { offsets, .. } = &mut transfer.pattern
        {
            visit(V(offsets), false);
        }
        if let Self::JumpUnlessLess { limit: Limit::Word(limit), .. }
        | Self::Advance { limit: Limit::Word(limit), .. } = self
        {
            visit(W(limit), false);
        }
        let (read, written) = match self {
            Self::Compute { to, operands, .. } => {
                operands.iter_mut().for_each(|operand| visit(V(operand), false));
                (None, Some(V(to)))
            }
            Self::Load { to, .. } => (None, Some(V(to))),
            Self::Store { from, .. } | Self::JumpIfNone { mask: from, .. } => (Some(V(from)), None),
            Self::Splat { to, from, .. } => (Some(W(from)), Some(V(to))),
            Self::FirstLane { to, from, .. } => (Some(V(from)), Some(W(to))),
            Self::Parameter { to, .. } | Self::Immediate { to, .. } => (None, Some(W(to))),
            Self::AddScaled { to, base, term, .. } => {
                base.iter_mut().for_each(|base| visit(W(base), false));
                (Some(W(term)), Some(W(to)))
            }
            Self::JumpUnlessLess { value, .. } | Self::Advance { counter: value, .. } => (Some(W(value)), None),
            Self::Label(_) | Self::Jump(_) | Self::Prefetch(_) => (None, None),
        };
        read.into_iter().for_each(|register| visit(register, false));
        written.into_iter().for_each(|register| visit(register, true));
    }
}

/// Loops nest properly, and the only backward jump to a label is the one that ends its loop.
#[derive(Debug, Default)]
pub(super) struct VectorProgram {
    pub instructions: Vec<Instruction>,
    /// For each vector register, its contents if it is a constant, which no instruction writes.
    pub vectors: Vec<Option<Pattern>>,
    pub words: usize,
    pub labels: usize,
    /// The part of the frame that holds the parameters and the locals. A multiple of 64.
    pub frame_bytes: usize,
}
