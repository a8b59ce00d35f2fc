//! Interprets a vector program in plain Rust, for processors that there is no code generator for.
//!
//! Each instruction handles 16 lanes in a loop that the Rust compiler vectorizes, which spreads the cost of dispatch.

use std::array::from_fn;

use tenon_kernel::{Binary, Comparison, Scalar};

use super::program::{
    AccessPattern, Address, Instruction, Label, Limit, Operation, Pattern, Transfer, VectorProgram, Word,
};

pub(super) struct Executor {
    program: VectorProgram,
    /// The position of each label.
    targets: Vec<usize>,
}

#[inline]
fn lane(register: &Pattern, is_wide: bool, at: usize) -> u64 {
    if is_wide { u64::from(register[2 * at]) | u64::from(register[2 * at + 1]) << 32 } else { register[at].into() }
}

#[inline]
fn fill(is_wide: bool, lane: impl Fn(usize) -> u64) -> Pattern {
    if is_wide {
        let lanes: [u64; 8] = from_fn(lane);
        from_fn(|at| (lanes[at / 2] >> (at % 2 * 32)) as u32)
    } else {
        from_fn(|at| lane(at) as u32)
    }
}

/// Repeats `$body` with `$name` bound to each listed variant as a constant, so that each copy is specialized.
macro_rules! specialize {
    ($name:ident: $kind:ident in [$($variant:ident)*] => $body:expr) => {
        match $name {
            $($kind::$variant => {
                const SPECIALIZED: $kind = $kind::$variant;
                let $name = || SPECIALIZED;
                $body
            })*
            #[allow(unreachable_patterns, reason = "some lists are complete")]
            _ => {
                let $name = || $name;
                $body
            }
        }
    };
}

fn binary(op: Binary, ty: Scalar, a: &Pattern, b: &Pattern) -> Pattern {
    specialize!(ty: Scalar in [I32 F32 F64] => specialize!(
        op: Binary in [Add Subtract Multiply Divide Lesser Greater And Or Xor ShiftLeft ShiftRightUnsigned] => {
            let is_wide = ty().bits() == 64;
            fill(is_wide, |at| op().apply(ty(), lane(a, is_wide, at), lane(b, is_wide, at)))
        }
    ))
}

fn compute(operation: Operation, a: &Pattern, b: &Pattern, c: &Pattern) -> Pattern {
    let wide = |ty: Scalar| ty.bits() == 64;
    match operation {
        Operation::Copy => *a,
        Operation::Unary(op, from, to) => fill(wide(to), |at| op.apply(from, to, lane(a, wide(to), at))),
        Operation::Widen { op, from, to, upper } => {
            fill(true, |at| op.apply(from, to, a[at + 8 * usize::from(upper)].into()))
        }
        Operation::Narrow { from, to } => fill(false, |at| {
            tenon_kernel::Unary::Convert.apply(from, to, lane(if at < 8 { a } else { b }, true, at % 8))
        }),
        Operation::Binary(op, ty) => binary(op, ty, a, b),
        Operation::Shift(op, ty, count) => binary(op, ty, a, &fill(wide(ty), |_| count.into())),
        Operation::RotateLeft(count) => a.map(|lane| lane.rotate_left(count.into())),
        Operation::MultiplyHalves => fill(true, |at| u64::from(a[2 * at]) * u64::from(b[2 * at])),
        Operation::Compare(op, ty) => {
            specialize!(ty: Scalar in [I32 F32] => specialize!(op: Comparison in [Equal Less] => {
                let is_wide = wide(ty());
                fill(is_wide, |at| u64::from(op().apply(ty(), lane(a, is_wide, at), lane(b, is_wide, at))).wrapping_neg())
            }))
        }
        Operation::Select => from_fn(|at| a[at] & b[at] | !a[at] & c[at]),
        Operation::MultiplyAdd { ty, negate_product, negate_addend } => specialize!(ty: Scalar in [F32 F64] => {
            let (is_wide, sign) = (wide(ty()), |negate: bool| u64::from(negate) << (ty().bits() - 1));
            fill(is_wide, |at| {
                let [a, b, c] = [a, b, c].map(|operand| lane(operand, is_wide, at));
                ty().multiply_add(a ^ sign(negate_product), b, c ^ sign(negate_addend))
            })
        }),
        Operation::Shuffle { .. } => c.map(|pick| if pick < 16 { a } else { b }[pick as usize % 16]),
        Operation::Blend { from_second } => from_fn(|at| if from_second >> at & 1 == 1 { b[at] } else { a[at] }),
        Operation::MoveDown(bytes) => from_fn(|at| a[(at + usize::from(bytes) / 4) % 16]),
        Operation::Broadcast { is_wide } => fill(is_wide, |_| lane(a, is_wide, 0)),
    }
}

/// The address of the cell of each lane that touches memory.
fn cells(transfer: &Transfer, words: &[i64], vectors: &[Pattern]) -> impl Iterator<Item = *mut u8> + use<> {
    let Address { base, index, displacement } = transfer.address;
    let scaled = index.map_or(0, |(index, scale)| words[index.0 as usize] * i64::from(scale));
    let (start, size) = (words[base.0 as usize] + scaled + i64::from(displacement), transfer.cell.bytes() as i64);
    let (stride, offsets, first) = match transfer.pattern {
        AccessPattern::Uniform | AccessPattern::Contiguous => (size, [0; 16], 0),
        AccessPattern::Strided(stride) => (stride.into(), [0; 16], 0),
        AccessPattern::Indexed { offsets, first } => (0, vectors[offsets.0 as usize], usize::from(first)),
    };
    (0..usize::from(transfer.lanes)).map(move |at| {
        std::ptr::with_exposed_provenance_mut(
            (start + at as i64 * stride + i64::from(offsets[first + at] as i32) * size) as usize,
        )
    })
}

impl Executor {
    pub fn new(program: VectorProgram) -> Self {
        let mut targets = vec![0; program.labels];
        for (position, instruction) in program.instructions.iter().enumerate() {
            if let Instruction::Label(label) = instruction {
                targets[label.0 as usize] = position;
            }
        }
        Self { program, targets }
    }

    /// # Safety
    ///
    /// `frame` has the size that the program asks for, and holds the parameters, whose buffers suit the kernel.
    pub unsafe fn run(&self, frame: *mut u8) {
        let mut vectors: Vec<Pattern> =
            self.program.vectors.iter().map(|constant| constant.unwrap_or_default()).collect();
        let mut words = vec![0i64; self.program.words];
        words[Word::FRAME.0 as usize] = frame.expose_provenance() as i64;
        let mut position = 0;
        while let Some(instruction) = self.program.instructions.get(position) {
            // SAFETY: the caller's promise, and a kernel's accesses all lie within its buffers.
            let jump = unsafe { step(instruction, frame, &mut words, &mut vectors) };
            position = jump.map_or(position + 1, |label| self.targets[label.0 as usize]);
        }
    }
}

/// Runs one instruction. Gives the label that it jumps to, if it does.
///
/// # Safety
///
/// The memory that the instruction names is valid.
#[inline]
unsafe fn step(instruction: &Instruction, frame: *mut u8, words: &mut [i64], vectors: &mut [Pattern]) -> Option<Label> {
    let word = |words: &[i64], word: Word| words[word.0 as usize];
    let is_less = |words: &[i64], value: Word, limit: Limit| match limit {
        Limit::Word(limit) => word(words, value) < word(words, limit),
        Limit::Constant(limit) => word(words, value) < limit,
    };
    match *instruction {
        Instruction::Compute { to, operation, ref operands } => {
            let operand = |at: usize| &vectors[operands[at.min(operands.len() - 1)].0 as usize];
            vectors[to.0 as usize] = compute(operation, operand(0), operand(1), operand(2));
        }
        Instruction::Load { to, ref transfer } => {
            let (size, mut lanes) = (transfer.cell.bytes(), [0; 16]);
            let mut cells = cells(transfer, words, vectors);
            if is_whole_register(transfer) {
                // SAFETY: the caller's promise.
                vectors[to.0 as usize] = unsafe { cells.next()?.cast::<Pattern>().read_unaligned() };
                return None;
            }
            for (lane, cell) in lanes.iter_mut().zip(cells) {
                // SAFETY: the caller's promise.
                let bytes = unsafe { std::slice::from_raw_parts(cell, size) };
                *lane = transfer.cell.extend(bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)));
            }
            vectors[to.0 as usize] =
                fill(size == 8, |at| lanes[if transfer.pattern == AccessPattern::Uniform { 0 } else { at }]);
        }
        Instruction::Prefetch(_) => {}
        Instruction::Store { from, ref transfer } => {
            let (size, register) = (transfer.cell.bytes(), &vectors[from.0 as usize]);
            let mut cells = cells(transfer, words, vectors);
            if is_whole_register(transfer) {
                // SAFETY: the caller's promise.
                unsafe { cells.next()?.cast::<Pattern>().write_unaligned(*register) };
                return None;
            }
            for (at, cell) in cells.enumerate() {
                // SAFETY: the caller's promise.
                unsafe { cell.copy_from_nonoverlapping(lane(register, size == 8, at).to_le_bytes().as_ptr(), size) };
            }
        }
        Instruction::Splat { to, from, is_wide } => {
            vectors[to.0 as usize] = fill(is_wide, |_| word(words, from) as u64)
        }
        Instruction::FirstLane { to, from, is_wide } => {
            words[to.0 as usize] = lane(&vectors[from.0 as usize], is_wide, 0) as i64
        }
        Instruction::Parameter { to, position } => {
            // SAFETY: the frame is aligned and holds every parameter.
            words[to.0 as usize] = unsafe { frame.cast::<i64>().add(position).read() }
        }
        Instruction::Immediate { to, value } => words[to.0 as usize] = value,
        Instruction::AddScaled { to, base, term, factor } => {
            words[to.0 as usize] = base.map_or(0, |base| word(words, base)) + word(words, term) * factor;
        }
        Instruction::Label(_) => {}
        Instruction::Jump(target) => return Some(target),
        Instruction::JumpIfNone { mask, target } => return (vectors[mask.0 as usize] == [0; 16]).then_some(target),
        Instruction::JumpUnlessLess { value, limit, target } => {
            return (!is_less(words, value, limit)).then_some(target);
        }
        Instruction::Advance { counter, step, limit, target } => {
            words[counter.0 as usize] += i64::from(step);
            return is_less(words, counter, limit).then_some(target);
        }
    }
    None
}

fn is_whole_register(transfer: &Transfer) -> bool {
    transfer.pattern == AccessPattern::Contiguous
        && usize::from(transfer.lanes) * transfer.cell.bytes() == size_of::<Pattern>()
}
