//! NEON code, for aarch64.
//!
//! `x0` holds the frame and `x1` the kernel's constants. `x2` to `x5` and `v0` to `v3` are scratch within one of the
//! program's instructions. No instruction takes an operand in memory, so a value that got no register is loaded into
//! the scratch register of its position among the operands.

// The assembler converts every register number, whatever its type.
#![allow(clippy::useless_conversion)]

/// Emits instructions, separated by semicolons.
macro_rules! emit {
    ($emitter:expr; $($instructions:tt)*) => {
        dynasmrt::dynasm!($emitter.assembler; .arch aarch64; $($instructions)*)
    };
}

mod arithmetic;
mod conversions;
mod transfers;
mod words;

use dynasmrt::aarch64::Aarch64Relocation;
use dynasmrt::{DynamicLabel, DynasmApi, DynasmLabelApi, VecAssembler};
use rustc_hash::FxHashMap;
use tenon_kernel::Kernel;
use tenon_runtime::device::DeviceError;

use super::allocate::{self, Allocation, ValueLocation};
use super::program::{Instruction, Label, Machine, Operation, Vector, VectorProgram};
use super::vectorize::vectorize;
use super::{EntryPoint, Image};

const NEON: Machine =
    Machine { register_bytes: 16, registers: VECTOR_REGISTERS.len(), rotates: true, shuffles_pairs: true };
/// In both lists, those that a callee must preserve come last, so that a small kernel has none to save.
const VECTOR_REGISTERS: [u8; 28] =
    [4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 8, 9, 10, 11, 12, 13, 14, 15];
const WORD_REGISTERS: [u8; 22] = [6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28];
const FIRST_PRESERVED_VECTOR: usize = 20;
const FIRST_PRESERVED_WORD: usize = 12;
const FRAME: u8 = 0;
const CONSTANTS: u8 = 1;
/// A conditional branch reaches 1 MB, and none of the program's instructions takes more than 256 bytes.
const NEAR_INSTRUCTIONS: usize = 4096;

pub(super) fn assemble(kernels: &[&Kernel]) -> Result<Image, DeviceError> {
    let (mut assembler, mut entries) = (VecAssembler::<Aarch64Relocation>::new(0), Vec::new());
    for kernel in kernels {
        let (mut program, work_split) = vectorize(kernel, NEON);
        shuffle_bytes(&mut program);
        let taken = program.frame_bytes;
        let allocation = allocate::allocate(&mut program, [NEON.registers, WORD_REGISTERS.len()], 16, taken)?;
        let (frame_bytes, labels) =
            (allocation.frame_bytes, (0..program.labels).map(|_| assembler.new_dynamic_label()));
        let (labels, constants) = (labels.collect(), FxHashMap::default());
        let emitter = Emitter { assembler: &mut assembler, program: &program, allocation, labels, constants };
        entries.push(EntryPoint { offset: emitter.function()?, frame_bytes, work_split });
    }
    let bytes = assembler.finalize().map_err(|error| DeviceError::Bug(format!("cannot assemble: {error}")))?;
    Ok(Image { bytes, entries })
}

/// Converts each shuffle's lane indices to the byte indices that `tbl` takes.
fn shuffle_bytes(program: &mut VectorProgram) {
    let mut tables = FxHashMap::default();
    for instruction in &mut program.instructions {
        if let Instruction::Compute { operation: Operation::Shuffle { .. }, operands, .. } = instruction {
            operands[2] = *tables.entry(operands[2]).or_insert_with_key(|picks| {
                let picks = program.vectors[picks.0 as usize];
                program.vectors.push(picks.map(|picks| picks.map(|pick| pick * 0x0404_0404 + 0x0302_0100)));
                Vector(program.vectors.len() as u32 - 1)
            });
        }
    }
}

struct Emitter<'a> {
    assembler: &'a mut VecAssembler<Aarch64Relocation>,
    program: &'a VectorProgram,
    allocation: Allocation,
    labels: Vec<DynamicLabel>,
    /// The offset of each constant from the first.
    constants: FxHashMap<Vector, usize>,
}

impl Emitter<'_> {
    /// Emits the constants and then the code, and gives the offset of the code.
    fn function(mut self) -> Result<usize, DeviceError> {
        self.assembler.align(16, 0);
        let start = self.assembler.offset().0;
        for (vector, pattern) in (0..).map(Vector).zip(&self.program.vectors) {
            if let Some(pattern) = pattern {
                self.constants.insert(vector, self.assembler.offset().0 - start);
                pattern[..4].iter().for_each(|&lane| self.assembler.push_u32(lane));
            }
        }
        let entry = self.assembler.offset().0;
        emit!(self; adr X(CONSTANTS), 0);
        self.add_constant(CONSTANTS, CONSTANTS, start as i64 - entry as i64);

        let preserved = |places: &[ValueLocation], registers: &[u8], first: usize| -> Vec<u8> {
            (first..registers.len())
                .filter(|&it| places.contains(&ValueLocation::Register(it)))
                .map(|it| registers[it])
                .collect()
        };
        let vectors = preserved(&self.allocation.vectors, &VECTOR_REGISTERS, FIRST_PRESERVED_VECTOR);
        let words = preserved(&self.allocation.words, &WORD_REGISTERS, FIRST_PRESERVED_WORD);
        vectors.iter().for_each(|&register| emit!(self; str D(register), [sp, -16]!));
        words.iter().for_each(|&register| emit!(self; str X(register), [sp, -16]!));
        for instruction in &self.program.instructions {
            self.instruction(instruction)?;
        }
        words.iter().rev().for_each(|&register| emit!(self; ldr X(register), [sp], 16));
        vectors.iter().rev().for_each(|&register| emit!(self; ldr D(register), [sp], 16));
        emit!(self; ret);
        Ok(entry)
    }

    /// The register that holds a value: its own, or else `scratch`.
    fn read(&mut self, vector: Vector, scratch: u8) -> u8 {
        let (base, offset) = match self.allocation.vectors[vector.0 as usize] {
            ValueLocation::Register(number) => return VECTOR_REGISTERS[number],
            ValueLocation::Frame(offset) => (FRAME, offset),
            ValueLocation::Constant(original) => (CONSTANTS, self.constants[&original]),
        };
        self.load_vector(scratch, (base, offset as i64), 16);
        scratch
    }

    /// The register to compute a value into, before [`write`](Self::write). It may be an operand's.
    fn destination(&self, vector: Vector) -> u8 {
        match self.allocation.vectors[vector.0 as usize] {
            ValueLocation::Register(number) => VECTOR_REGISTERS[number],
            _ => 0,
        }
    }

    /// Puts the contents of a register in a value's place.
    fn write(&mut self, vector: Vector, from: u8) {
        match self.allocation.vectors[vector.0 as usize] {
            ValueLocation::Register(number) => self.copy(VECTOR_REGISTERS[number], from),
            ValueLocation::Frame(offset) => self.store_vector(from, (FRAME, offset as i64), 16),
            // A loop's copy of a constant that got no register is read from the constant pool, so there is nothing to
            // write.
            ValueLocation::Constant(_) => {}
        }
    }

    fn copy(&mut self, to: u8, from: u8) {
        if to != from {
            emit!(self; mov V(to).B16, V(from).B16);
        }
    }

    fn instruction(&mut self, instruction: &Instruction) -> Result<(), DeviceError> {
        match *instruction {
            Instruction::Compute { to, operation, ref operands } => {
                let mut registers = [0; 3];
                (0..).zip(operands).for_each(|(at, &operand)| registers[usize::from(at)] = self.read(operand, at));
                let result = self.compute(self.destination(to), operation, registers);
                let missing = || DeviceError::Bug(format!("there is no instruction for {operation:?}"));
                self.write(to, result.ok_or_else(missing)?);
            }
            Instruction::Load { to, ref transfer } => {
                let result = self.load(self.destination(to), transfer);
                self.write(to, result);
            }
            Instruction::Store { from, ref transfer } => self.store(from, transfer),
            Instruction::Prefetch(address) => self.prefetch(address),
            Instruction::Splat { to, from, is_wide } => {
                let (register, from) = (self.destination(to), self.read_word(from, 2));
                self.splat(register, from, is_wide);
                self.write(to, register);
            }
            Instruction::FirstLane { to, from, is_wide } => {
                let from = self.read(from, 0);
                self.define_word(to, |this, to| this.extract(to, from, 0, is_wide));
            }
            Instruction::Parameter { to, position } => {
                self.define_word(to, |this, to| this.load_word(to, 8 * position))
            }
            Instruction::Immediate { to, value } => self.define_word(to, |this, to| this.immediate(to, value)),
            Instruction::AddScaled { to, base, term, factor } => {
                let (base, term) = (base.map(|base| self.read_word(base, 2)), self.read_word(term, 4));
                self.define_word(to, |this, to| this.add_scaled(to, base, term, factor));
            }
            Instruction::Label(label) => self.assembler.dynamic_label(self.label(label)),
            Instruction::Jump(target) => {
                let target = self.label(target);
                emit!(self; b =>target);
            }
            Instruction::JumpIfNone { mask, target } => {
                let mask = self.read(mask, 0);
                emit!(self; umaxp v0.s4, V(mask).s4, V(mask).s4; fmov x2, d0; cmp x2, 0);
                self.branch(Condition::Equal, target);
            }
            Instruction::JumpUnlessLess { value, limit, target } => {
                let value = self.read_word(value, 2);
                self.compare_words(value, limit);
                self.branch(Condition::NotLess, target);
            }
            Instruction::Advance { counter, step, limit, target } => {
                let value = self.read_word(counter, 2);
                self.define_word(counter, |this, to| this.add_constant(to, value, step.into()));
                self.compare_words(value, limit);
                self.branch(Condition::Less, target);
            }
        }
        Ok(())
    }

    fn label(&self, label: Label) -> DynamicLabel {
        self.labels[label.0 as usize]
    }

    fn branch(&mut self, condition: Condition, target: Label) {
        let target = self.label(target);
        match (condition, self.program.instructions.len() < NEAR_INSTRUCTIONS) {
            (Condition::Equal, true) => emit!(self; b.eq =>target),
            (Condition::Less, true) => emit!(self; b.lt =>target),
            (Condition::NotLess, true) => emit!(self; b.ge =>target),
            (Condition::Equal, false) => emit!(self; b.ne 8; b =>target),
            (Condition::Less, false) => emit!(self; b.ge 8; b =>target),
            (Condition::NotLess, false) => emit!(self; b.lt 8; b =>target),
        }
    }
}

#[derive(Clone, Copy)]
enum Condition {
    Equal,
    Less,
    NotLess,
}
