//! Dead code elimination and copy coalescing.

use crate::codegen::program::{Instruction, Operation, Register, Vector, VectorProgram};

/// How far back to look for the instruction whose result a copy takes.
const WINDOW: usize = 256;

pub(super) fn run(program: &mut VectorProgram) {
    let (mut vector_uses, mut word_uses) = (vec![0u32; program.vectors.len()], vec![0u32; program.words]);
    let mut adjust = |instruction: &mut Instruction, change: i32| {
        let mut is_used = true;
        instruction.visit(|register, is_written| {
            let uses = match register {
                Register::Vector(vector) => &mut vector_uses[vector.0 as usize],
                Register::Word(word) => &mut word_uses[word.0 as usize],
            };
            if is_written { is_used = *uses > 0 } else { *uses = uses.wrapping_add_signed(change) }
        });
        is_used
    };
    for instruction in &mut program.instructions {
        adjust(instruction, 1);
    }
    let mut kept = Vec::with_capacity(program.instructions.len());
    for mut instruction in program.instructions.drain(..).rev() {
        if adjust(&mut instruction, 0) {
            kept.push(instruction);
        } else {
            adjust(&mut instruction, -1);
        }
    }
    for instruction in kept.into_iter().rev() {
        match instruction {
            Instruction::Compute { to, operation: Operation::Copy, ref operands }
                if write_directly(&mut program.instructions, to, operands[0], vector_uses[operands[0].0 as usize]) => {}
            _ => program.instructions.push(instruction),
        }
    }
}

/// Coalesces a copy, by making the instruction that defines `from` write `to` instead. All `uses` of `from` must lie in
/// the straight-line code from there to the copy, and that code must not mention `to`.
fn write_directly(earlier: &mut [Instruction], to: Vector, from: Vector, mut uses: u32) -> bool {
    let mut start = None;
    for (position, instruction) in earlier.iter_mut().enumerate().rev().take(WINDOW) {
        let (mut defines, mut reads, mut conflicts) = (false, 0, false);
        instruction.visit(|register, is_written| {
            if let Register::Vector(&mut vector) = register {
                defines |= vector == from && is_written;
                reads += u32::from(vector == from && !is_written);
                conflicts |= vector == to;
            }
        });
        if defines {
            start = Some(position).filter(|_| uses == 1 && reads == 0);
            break;
        }
        use Instruction::{Advance, Jump, JumpIfNone, JumpUnlessLess, Label};
        if conflicts
            || matches!(instruction, Label(_) | Jump(_) | JumpIfNone { .. } | JumpUnlessLess { .. } | Advance { .. })
        {
            break;
        }
        uses -= reads;
    }
    let Some(start) = start else { return false };
    for instruction in &mut earlier[start..] {
        instruction.visit(|register, _| match register {
            Register::Vector(vector) if *vector == from => *vector = to,
            _ => {}
        });
    }
    true
}
