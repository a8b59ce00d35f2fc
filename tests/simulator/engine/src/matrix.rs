//! Matrix instructions, as data: which element each lane holds in each of its registers.
//!
//! NVIDIA's layouts are those of the PTX manual, and agree with CUTLASS's. AMD's are those of the CDNA and RDNA manuals,
//! and agree with AMD's matrix instruction calculator.

use half::{bf16, f16};

use crate::syntax::Type;

/// The row and the column of a lane's element, given the lane and the element's number. Elements fill a lane's registers
/// in order, the earlier of two in a register's low half.
type Layout = fn(usize, usize) -> [usize; 2];

/// `D = A B + C`, where A is 16 by `depth` and the sums are `f32`.
pub struct MatrixInstruction {
    /// The opcode, without the types.
    pub name: &'static str,
    pub elements: &'static [Type],
    pub lanes: usize,
    pub columns: usize,
    pub depth: usize,
    /// For A, B and the sums: the elements in each lane, and where they lie.
    pub layouts: [(usize, Layout); 3],
}

const NARROW: &[Type] = &[Type::Half, Type::Brain];
const MMA_SUMS: (usize, Layout) = (4, |lane, i| [lane / 4 + i / 2 * 8, lane % 4 * 2 + i % 2]);
const MFMA_SUMS: (usize, Layout) = (4, |lane, i| [lane / 16 * 4 + i, lane % 16]);

/// Those named `wave` are not PTX. They stand for AMD's, in code from the stand-in hipRTC.
pub const INSTRUCTIONS: [MatrixInstruction; 5] = [
    MatrixInstruction {
        name: "mma.sync.aligned.m16n8k16.row.col",
        elements: NARROW,
        lanes: 32,
        columns: 8,
        depth: 16,
        layouts: [
            (8, |lane, i| [lane / 4 + i / 2 % 2 * 8, lane % 4 * 2 + i % 2 + i / 4 * 8]),
            (4, |lane, i| [lane % 4 * 2 + i % 2 + i / 2 * 8, lane / 4]),
            MMA_SUMS,
        ],
    },
    MatrixInstruction {
        name: "mma.sync.aligned.m16n8k8.row.col",
        elements: &[Type::Tensor],
        lanes: 32,
        columns: 8,
        depth: 8,
        layouts: [
            (4, |lane, i| [lane / 4 + i % 2 * 8, lane % 4 + i / 2 * 4]),
            (2, |lane, i| [lane % 4 + i * 4, lane / 4]),
            MMA_SUMS,
        ],
    },
    MatrixInstruction {
        name: "wave.mfma.m16n16k16",
        elements: NARROW,
        lanes: 64,
        columns: 16,
        depth: 16,
        layouts: [
            (4, |lane, i| [lane % 16, lane / 16 * 4 + i]),
            (4, |lane, i| [lane / 16 * 4 + i, lane % 16]),
            MFMA_SUMS,
        ],
    },
    MatrixInstruction {
        name: "wave.mfma.m16n16k4",
        elements: &[Type::Single],
        lanes: 64,
        columns: 16,
        depth: 4,
        layouts: [(1, |lane, _| [lane % 16, lane / 16]), (1, |lane, _| [lane / 16, lane % 16]), MFMA_SUMS],
    },
    // Both halves of the wave must hold the same operands.
    MatrixInstruction {
        name: "wave.wmma.m16n16k16",
        elements: NARROW,
        lanes: 32,
        columns: 16,
        depth: 16,
        layouts: [
            (16, |lane, i| [lane % 16, i]),
            (16, |lane, i| [i, lane % 16]),
            (8, |lane, i| [2 * i + lane / 16, lane % 16]),
        ],
    },
];

/// The number in an operand's bits. With `flushes`, a subnormal one of 16 bits counts as zero.
pub fn operand(element: Type, bits: u32, flushes: bool) -> f32 {
    match element {
        Type::Half if flushes && bits & 0x7C00 == 0 => 0.0,
        Type::Brain if flushes && bits & 0x7F80 == 0 => 0.0,
        Type::Half => f16::from_bits(bits as u16).to_f32(),
        Type::Brain => bf16::from_bits(bits as u16).to_f32(),
        // The low bits are ignored, not rounded.
        Type::Tensor => f32::from_bits(bits & !0x1FFF),
        _ => f32::from_bits(bits),
    }
}
