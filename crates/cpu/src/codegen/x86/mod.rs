//! AVX2 and AVX-512 code. Both come from one emitter, and differ only where the instructions do.
//!
//! `rbp` holds the frame. `rax`, `rcx`, `rdx`, the first two vector registers and `k1` are scratch within one of the
//! program's instructions. Truth values stay in vector registers on AVX-512 as well.

mod arithmetic;
mod assembler;
mod conversions;
mod opcodes;
mod transfers;

use assembler::{Assembler, Operand, memory, offset};
use iced_x86::Register::{self, EAX, K1, R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RDI, RDX, RSI};
use iced_x86::{Code, MemoryOperand};
use tenon_kernel::Kernel;
use tenon_runtime::device::DeviceError;

use super::allocate::{self, Allocation, ValueLocation};
use super::program::{Instruction, Label, Limit, Machine, Vector, VectorProgram, Word};
use super::vectorize::vectorize;
use super::{EntryPoint, Image};

const AVX2: Machine = Machine { register_bytes: 32, registers: 14, rotates: false, shuffles_pairs: false };
/// Callee-saved registers come last, so that a small kernel has none to save.
const WORD_REGISTERS: [Register; 11] = [RSI, RDI, R8, R9, R10, R11, RBX, R12, R13, R14, R15];
const FIRST_PRESERVED: usize = 6;
const SCRATCH_VECTORS: u32 = 2;

pub(super) fn assemble(kernels: &[&Kernel], is_avx512: bool) -> Result<Image, DeviceError> {
    let machine = if is_avx512 { Machine::WIDEST } else { AVX2 };
    let (mut assembler, mut entries, mut first_label) = (Assembler::new(), Vec::new(), 0);
    for kernel in kernels {
        let (mut program, work_split) = vectorize(kernel, machine);
        let (registers, taken) = ([machine.registers, WORD_REGISTERS.len()], program.frame_bytes + 128);
        let allocation = allocate::allocate(&mut program, registers, machine.register_bytes, taken)?;
        assembler.align(64);
        entries.push(EntryPoint { offset: assembler.position(), frame_bytes: allocation.frame_bytes, work_split });
        Emitter { assembler: &mut assembler, program: &program, allocation, is_avx512, first_label }.function();
        first_label += program.labels as u32;
    }
    let (bytes, start) = assembler.finish().map_err(DeviceError::Bug)?;
    entries.iter_mut().for_each(|entry| entry.offset += start);
    Ok(Image { bytes, entries })
}

struct Emitter<'a> {
    assembler: &'a mut Assembler,
    program: &'a VectorProgram,
    allocation: Allocation,
    is_avx512: bool,
    /// Keeps the labels of one kernel apart from the others'.
    first_label: u32,
}

/// Emits an instruction: `emit!(self, code, operands...)`.
macro_rules! emit {
    ($emitter:expr, $code:expr $(, $operand:expr)*) => {{
        let (code, operands) = ($code, [$(Operand::from($operand)),*]);
        $emitter.assembler.emit(code, &operands)
    }};
}
use emit;

/// A vector register, or the memory that holds one, as 16, 32 or 64 bytes.
fn resized(operand: impl Into<Operand>, bytes: usize) -> Operand {
    match operand.into() {
        Operand::Register(register) => {
            let number = (register as u32 - Register::XMM0 as u32) % 32;
            Operand::Register(Register::XMM0 + (bytes.ilog2() - 4) * 32 + number)
        }
        other => other,
    }
}

impl Emitter<'_> {
    /// The AVX2 form or the AVX-512 one.
    fn pick<T>(&self, avx2: T, avx512: T) -> T {
        if self.is_avx512 { avx512 } else { avx2 }
    }

    fn register_bytes(&self) -> usize {
        self.pick(32, 64)
    }

    fn scratch(&self, number: u32) -> Operand {
        (self.pick(Register::YMM0, Register::ZMM0) + number).into()
    }

    /// The lower half of a register.
    fn half(&self, operand: Operand) -> Operand {
        resized(operand, self.register_bytes() / 2)
    }

    /// One of two places in the frame through which a register's lanes can be reached one at a time.
    fn staging(&self, number: usize) -> MemoryOperand {
        offset(RBP, self.program.frame_bytes + 64 * number)
    }

    fn vector(&mut self, vector: Vector) -> Operand {
        match self.allocation.vectors[vector.0 as usize] {
            ValueLocation::Register(number) => self.scratch(SCRATCH_VECTORS + number as u32),
            ValueLocation::Frame(at) => offset(RBP, at).into(),
            ValueLocation::Constant(original) => {
                self.assembler.constant(self.program.vectors[original.0 as usize].unwrap_or_default()).into()
            }
        }
    }

    fn move_vector(&mut self, to: Operand, from: Operand) {
        match (to, from) {
            _ if to == from => {}
            (Operand::Register(_), _) => {
                emit!(self, self.pick(Code::VEX_Vmovups_ymm_ymmm256, Code::EVEX_Vmovups_zmm_k1z_zmmm512), to, from);
            }
            _ => {
                let from = self.in_register(from, 0);
                emit!(self, self.pick(Code::VEX_Vmovups_ymmm256_ymm, Code::EVEX_Vmovups_zmmm512_k1z_zmm), to, from);
            }
        }
    }

    /// The operand itself if it is a register, or else a scratch register loaded with it.
    fn in_register(&mut self, operand: Operand, scratch: u32) -> Operand {
        if matches!(operand, Operand::Register(_)) {
            return operand;
        }
        self.move_vector(self.scratch(scratch), operand);
        self.scratch(scratch)
    }

    /// Lets `write` compute into a register, which is the first scratch one if `to` lives in memory. That register may
    /// be an operand's, so it must be written only once they have all been read.
    fn define(&mut self, to: Vector, write: impl FnOnce(&mut Self, Operand)) {
        let place = self.vector(to);
        let register = if matches!(place, Operand::Register(_)) { place } else { self.scratch(0) };
        write(self, register);
        self.move_vector(place, register);
    }

    fn word(&self, word: Word) -> Operand {
        match self.allocation.words[word.0 as usize] {
            _ if word == Word::FRAME => RBP.into(),
            ValueLocation::Register(number) => WORD_REGISTERS[number].into(),
            ValueLocation::Frame(at) => offset(RBP, at).into(),
            ValueLocation::Constant(_) => unreachable!("only vectors are constants"),
        }
    }

    fn word_in_register(&mut self, word: Word, scratch: Register) -> Register {
        match self.word(word) {
            Operand::Register(register) => register,
            memory => {
                emit!(self, Code::Mov_r64_rm64, scratch, memory);
                scratch
            }
        }
    }

    fn define_word(&mut self, to: Word, write: impl FnOnce(&mut Self, Register)) {
        match self.word(to) {
            Operand::Register(register) => write(self, register),
            memory => {
                write(self, RAX);
                emit!(self, Code::Mov_rm64_r64, memory, RAX);
            }
        }
    }

    fn immediate(&mut self, to: Register, value: i64) {
        emit!(self, if i32::try_from(value).is_ok() { Code::Mov_rm64_imm32 } else { Code::Mov_r64_imm64 }, to, value);
    }

    fn label(&self, label: Label) -> Label {
        Label(self.first_label + label.0)
    }

    fn function(&mut self) {
        let used = |&number: &usize| self.allocation.words.contains(&ValueLocation::Register(number));
        let preserved = (FIRST_PRESERVED..WORD_REGISTERS.len()).filter(used).map(|number| WORD_REGISTERS[number]);
        let preserved: Vec<Register> = preserved.chain([RBP]).collect();
        preserved.iter().for_each(|&register| emit!(self, Code::Push_r64, register));
        emit!(self, Code::Mov_r64_rm64, RBP, RDI);
        self.program.instructions.iter().for_each(|instruction| self.instruction(instruction));
        preserved.iter().rev().for_each(|&register| emit!(self, Code::Pop_r64, register));
        self.assembler.emit(Code::VEX_Vzeroupper, &[]);
        self.assembler.emit(Code::Retnq, &[]);
    }

    fn instruction(&mut self, instruction: &Instruction) {
        match *instruction {
            Instruction::Compute { to, operation, ref operands } => self.compute(to, operation, operands),
            Instruction::Load { to, ref transfer } => self.define(to, |this, to| this.load(to, transfer)),
            Instruction::Store { from, ref transfer } => self.store(from, transfer),
            Instruction::Prefetch(address) => self.prefetch(address),
            Instruction::Splat { to, from, is_wide } => self.define(to, |this, to| {
                emit!(this, Code::VEX_Vmovq_xmm_rm64, Register::XMM0, this.word(from));
                this.broadcast(to, Register::XMM0.into(), is_wide);
            }),
            Instruction::FirstLane { to, from, is_wide } => self.define_word(to, |this, to| {
                let from = this.vector(from);
                this.first_lane(to, from, is_wide);
            }),
            Instruction::Parameter { to, position } => {
                self.define_word(to, |this, to| emit!(this, Code::Mov_r64_rm64, to, offset(RBP, 8 * position)));
            }
            Instruction::Immediate { to, value } => self.define_word(to, |this, to| this.immediate(to, value)),
            Instruction::AddScaled { to, base, term, factor } => {
                self.define_word(to, |this, to| this.add_scaled(to, base, term, factor))
            }
            Instruction::Label(label) => self.assembler.bind(self.label(label)),
            Instruction::Jump(target) => self.assembler.jump(Code::Jmp_rel32_64, self.label(target)),
            Instruction::JumpIfNone { mask, target } => {
                let mask = self.vector(mask);
                let mask = self.in_register(mask, 0);
                if self.is_avx512 {
                    emit!(self, Code::EVEX_Vptestmd_kr_k1_zmm_zmmm512b32, K1, mask, mask);
                    emit!(self, Code::VEX_Kortestw_kr_kr, K1, K1);
                } else {
                    emit!(self, Code::VEX_Vtestps_ymm_ymmm256, mask, mask);
                }
                self.assembler.jump(Code::Je_rel32_64, self.label(target));
            }
            Instruction::JumpUnlessLess { value, limit, target } => {
                self.compare_and_jump(value, limit, Code::Jge_rel32_64, target)
            }
            Instruction::Advance { counter, step, limit, target } => {
                emit!(self, Code::Add_rm64_imm32, self.word(counter), i64::from(step));
                self.compare_and_jump(counter, limit, Code::Jl_rel32_64, target);
            }
        }
    }

    /// Moves a register's first lane to a general register, zero-extended.
    fn first_lane(&mut self, to: Register, from: Operand, is_wide: bool) {
        let code = match (from, is_wide) {
            (Operand::Register(_), true) => self.pick(Code::VEX_Vmovq_rm64_xmm, Code::EVEX_Vmovq_rm64_xmm),
            (Operand::Register(_), false) => self.pick(Code::VEX_Vmovd_rm32_xmm, Code::EVEX_Vmovd_rm32_xmm),
            (_, true) => Code::Mov_r64_rm64,
            (_, false) => Code::Mov_r32_rm32,
        };
        emit!(self, code, if is_wide { to } else { EAX + (to as u32 - RAX as u32) }, resized(from, 16));
    }

    fn add_scaled(&mut self, to: Register, base: Option<Word>, term: Word, factor: i64) {
        let product = if base.is_some() { RDX } else { to };
        let (index, scale) = match factor {
            1 | 2 | 4 | 8 if base.is_some() => (self.word_in_register(term, RDX), factor as u32),
            _ if i32::try_from(factor).is_ok() => {
                emit!(self, Code::Imul_r64_rm64_imm32, product, self.word(term), factor);
                (product, 1)
            }
            _ => {
                self.immediate(RDX, factor);
                emit!(self, Code::Imul_r64_rm64, RDX, self.word(term));
                emit!(self, Code::Mov_r64_rm64, product, RDX);
                (product, 1)
            }
        };
        if let Some(base) = base {
            emit!(self, Code::Lea_r64_m, to, memory(self.word_in_register(base, RAX), index, scale, 0));
        }
    }

    fn compare_and_jump(&mut self, value: Word, limit: Limit, jump: Code, target: Label) {
        let limit = match limit {
            Limit::Word(limit) => self.word_in_register(limit, RAX).into(),
            Limit::Constant(limit) if i32::try_from(limit).is_ok() => limit.into(),
            Limit::Constant(limit) => {
                self.immediate(RAX, limit);
                RAX.into()
            }
        };
        let code = if matches!(limit, Operand::Immediate(_)) { Code::Cmp_rm64_imm32 } else { Code::Cmp_rm64_r64 };
        emit!(self, code, self.word(value), limit);
        self.assembler.jump(jump, self.label(target));
    }
}
