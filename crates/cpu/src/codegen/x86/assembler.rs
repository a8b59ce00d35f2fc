//! Encodes instructions, with their constants and jumps.

use iced_x86::{Code, Encoder, Instruction, MemoryOperand, OpKind, Register};
use rustc_hash::FxHashMap;

use crate::codegen::program::{Label, Pattern};

/// Where the code is taken to start while it is written. The constants grow downwards from there, so neither part
/// needs to know the other's final size.
const ORIGIN: u64 = 1 << 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operand {
    Register(Register),
    Memory(MemoryOperand),
    Immediate(i64),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<MemoryOperand> for Operand {
    fn from(memory: MemoryOperand) -> Self {
        Self::Memory(memory)
    }
}

impl From<i64> for Operand {
    fn from(value: i64) -> Self {
        Self::Immediate(value)
    }
}

pub(super) fn memory(base: Register, index: Register, scale: u32, displacement: i64) -> MemoryOperand {
    MemoryOperand::with_base_index_scale_displ_size(base, index, scale, displacement, u32::from(displacement != 0))
}

pub(super) fn offset(base: Register, displacement: usize) -> MemoryOperand {
    memory(base, Register::None, 1, displacement as i64)
}

pub(super) fn displaced(operand: MemoryOperand, distance: i64) -> MemoryOperand {
    memory(operand.base, operand.index, operand.scale, operand.displacement + distance)
}

pub(super) struct Assembler {
    encoder: Encoder,
    length: usize,
    constants: FxHashMap<Pattern, usize>,
    labels: FxHashMap<Label, usize>,
    /// The end of each jump, whose last four bytes are its distance.
    jumps: Vec<(usize, Label)>,
    /// The first encoding error, which is always a bug in Tenon.
    error: Option<String>,
}

impl Assembler {
    pub fn new() -> Self {
        let (constants, labels) = Default::default();
        Self { encoder: Encoder::new(64), length: 0, constants, labels, jumps: Vec::new(), error: None }
    }

    pub fn position(&self) -> usize {
        self.length
    }

    pub fn constant(&mut self, pattern: Pattern) -> MemoryOperand {
        let next = self.constants.len() + 1;
        let address = ORIGIN as usize - size_of::<Pattern>() * *self.constants.entry(pattern).or_insert(next);
        offset(Register::RIP, address)
    }

    pub fn emit(&mut self, code: Code, operands: &[Operand]) {
        self.emit_masked(code, operands, Register::None, false);
    }

    /// With an AVX-512 mask. The lanes outside it are cleared if `zeroing`, and otherwise left alone.
    pub fn emit_masked(&mut self, code: Code, operands: &[Operand], mask: Register, zeroing: bool) {
        let mut instruction = Instruction::default();
        instruction.set_code(code);
        instruction.set_op_mask(mask);
        instruction.set_zeroing_masking(zeroing);
        for (position, &operand) in (0..).zip(operands) {
            match operand {
                Operand::Register(register) => instruction.set_op_register(position, register),
                Operand::Memory(memory) => {
                    instruction.set_op_kind(position, OpKind::Memory);
                    instruction.set_memory_base(memory.base);
                    instruction.set_memory_index(memory.index);
                    instruction.set_memory_index_scale(memory.scale);
                    instruction.set_memory_displ_size(memory.displ_size);
                    instruction.set_memory_displacement64(memory.displacement as u64);
                }
                Operand::Immediate(value) => {
                    let kind = match code {
                        Code::Mov_r64_imm64 => OpKind::Immediate64,
                        Code::Mov_rm64_imm32
                        | Code::Add_rm64_imm32
                        | Code::Cmp_rm64_imm32
                        | Code::Imul_r64_rm64_imm32 => OpKind::Immediate32to64,
                        _ => OpKind::Immediate8,
                    };
                    instruction.set_op_kind(position, kind);
                    instruction.set_immediate_i64(position, value);
                }
            }
        }
        self.encode(&instruction);
    }

    fn encode(&mut self, instruction: &Instruction) {
        match self.encoder.encode(instruction, ORIGIN + self.length as u64) {
            Ok(length) => self.length += length,
            Err(error) => self.fail(format!("cannot encode instruction {}: {error}", instruction.code() as u32)),
        }
    }

    pub fn fail(&mut self, reason: String) {
        self.error.get_or_insert(reason);
    }

    pub fn bind(&mut self, label: Label) {
        self.labels.insert(label, self.length);
    }

    /// `code` is a jump with a 32-bit distance.
    pub fn jump(&mut self, code: Code, target: Label) {
        match Instruction::with_branch(code, ORIGIN) {
            Ok(instruction) => self.encode(&instruction),
            Err(error) => self.fail(error.to_string()),
        }
        self.jumps.push((self.length, target));
    }

    /// Pads with instructions that do nothing, up to a multiple of `alignment`.
    pub fn align(&mut self, alignment: usize) {
        while !self.length.is_multiple_of(alignment) {
            // Each prefix lengthens the one-byte `nop`, and up to three cost nothing to decode.
            let length = (alignment - self.length % alignment).min(4);
            (1..=length).for_each(|byte| self.encoder.write_u8(if byte < length { 0x66 } else { 0x90 }));
            self.length += length;
        }
    }

    /// The constants followed by the code, and the offset of the code.
    pub fn finish(mut self) -> Result<(Vec<u8>, usize), String> {
        if let Some(error) = self.error {
            return Err(error);
        }
        let mut code = self.encoder.take_buffer();
        for (end, label) in self.jumps {
            code[end - 4..end].copy_from_slice(&(self.labels[&label] as i32 - end as i32).to_le_bytes());
        }
        let mut constants = vec![Pattern::default(); self.constants.len()];
        let count = constants.len();
        self.constants.into_iter().for_each(|(pattern, number)| constants[count - number] = pattern);
        let mut image: Vec<u8> = constants.as_flattened().iter().flat_map(|lane| lane.to_le_bytes()).collect();
        let start = image.len();
        image.extend(code);
        Ok((image, start))
    }
}
