//! Operations that keep each lane's type.

use iced_x86::Code::*;
use iced_x86::Register::{EDX, K1, RAX};
use smallvec::SmallVec;
use tenon_kernel::{Binary, Comparison, Scalar};

use super::assembler::{Operand, displaced};
use super::opcodes::{self, Forms};
use super::{Emitter, emit, resized};
use crate::codegen::allocate::ValueLocation;
use crate::codegen::program::{Operation, Vector};

impl Emitter<'_> {
    pub(super) fn compute(&mut self, to: Vector, operation: Operation, operands: &[Vector]) {
        let places: SmallVec<[Operand; 3]> = operands.iter().map(|&operand| self.vector(operand)).collect();
        let (a, b) = (places[0], places[places.len().min(2) - 1]);
        if operation == Operation::Copy {
            // A loop's copy of a constant that got no register is read from the constant pool, so there is nothing to
            // write.
            if !matches!(self.allocation.vectors[to.0 as usize], ValueLocation::Constant(_)) {
                let to = self.vector(to);
                self.move_vector(to, a);
            }
            return;
        }
        self.define(to, |this, to| match operation {
            Operation::Unary(op, from, ty) => this.unary(to, op, from, ty, a),
            Operation::Widen { op, from, to: ty, upper } => this.widen(to, op, from, ty, a, upper),
            Operation::Narrow { from, to: ty } => this.narrow(to, from, ty, a, b),
            Operation::Binary(op @ (Binary::Divide | Binary::DivideUnsigned), Scalar::I64) => this.divide(to, op, a, b),
            Operation::Binary(op, ty) if let Some(forms) = opcodes::binary(op, ty) => {
                let exchange = op.is_commutative() && matches!(a, Operand::Memory(_));
                if exchange { this.binary(forms, to, b, a) } else { this.binary(forms, to, a, b) }
            }
            Operation::Shift(op, ty, count) if let Some((avx2, avx512)) = opcodes::shift(op, ty) => {
                emit!(this, this.pick(avx2, avx512), to, this.in_register(a, 0), i64::from(count));
            }
            Operation::RotateLeft(count) => emit!(this, EVEX_Vprold_zmm_k1z_zmmm512b32_imm8, to, a, i64::from(count)),
            Operation::MultiplyHalves => {
                this.binary((VEX_Vpmuludq_ymm_ymm_ymmm256, EVEX_Vpmuludq_zmm_k1z_zmm_zmmm512b64), to, a, b);
            }
            Operation::Compare(comparison, ty) => this.compare(to, comparison, ty, a, b),
            Operation::Select => this.select(to, a, b, places[2]),
            Operation::MultiplyAdd { ty, negate_product, negate_addend } => {
                this.multiply_add(
                    opcodes::multiply_add(ty == Scalar::F64, negate_product, negate_addend),
                    to,
                    a,
                    b,
                    places[2],
                );
            }
            Operation::Shuffle { from_second } => this.shuffle(to, [a, b, places[2]], from_second),
            Operation::Blend { from_second } => {
                emit!(this, VEX_Vpblendd_ymm_ymm_ymmm256_imm8, to, this.in_register(a, 0), b, i64::from(from_second));
            }
            Operation::MoveDown(bytes) => this.move_down(to, a, bytes.into()),
            Operation::Broadcast { is_wide } => this.broadcast(to, a, is_wide),
            _ => this.assembler.fail(format!("there is no instruction for {operation:?}")),
        });
    }

    fn binary(&mut self, (avx2, avx512): Forms, to: Operand, a: Operand, b: Operand) {
        emit!(self, self.pick(avx2, avx512), to, self.in_register(a, 0), b);
    }

    /// Fills a register with the first lane of another, or with a cell of memory.
    pub(super) fn broadcast(&mut self, to: Operand, from: Operand, is_wide: bool) {
        let code = match is_wide {
            true => self.pick(VEX_Vbroadcastsd_ymm_xmm, EVEX_Vbroadcastsd_zmm_k1z_xmmm64),
            false => self.pick(VEX_Vbroadcastss_ymm_xmm, EVEX_Vbroadcastss_zmm_k1z_xmmm32),
        };
        let code = match (code, from) {
            (VEX_Vbroadcastsd_ymm_xmm, Operand::Memory(_)) => VEX_Vbroadcastsd_ymm_m64,
            (VEX_Vbroadcastss_ymm_xmm, Operand::Memory(_)) => VEX_Vbroadcastss_ymm_m32,
            _ => code,
        };
        emit!(self, code, to, resized(from, 16));
    }

    pub(super) fn move_down(&mut self, to: Operand, from: Operand, bytes: usize) {
        let from = self.in_register(from, 0);
        match bytes {
            32 => emit!(self, EVEX_Vextracti64x4_ymmm256_k1z_zmm_imm8, resized(to, 32), from, 1),
            16 => {
                let code = self.pick(VEX_Vextracti128_xmmm128_ymm_imm8, EVEX_Vextracti32x4_xmmm128_k1z_zmm_imm8);
                emit!(self, code, resized(to, 16), from, 1);
            }
            _ => {
                emit!(self, self.pick(VEX_Vpsrldq_ymm_ymm_imm8, EVEX_Vpsrldq_zmm_zmmm512_imm8), to, from, bytes as i64)
            }
        }
    }

    fn shuffle(&mut self, to: Operand, [a, b, picks]: [Operand; 3], from_second: u16) {
        let first = self.scratch(0);
        if from_second == 0 {
            self.binary((VEX_Vpermd_ymm_ymm_ymmm256, EVEX_Vpermd_zmm_k1z_zmm_zmmm512b32), to, picks, a);
        } else if to == a {
            emit!(self, EVEX_Vpermt2d_zmm_k1z_zmm_zmmm512b32, to, self.in_register(picks, 1), b);
        } else {
            let result = if to == b { first } else { to };
            self.move_vector(result, picks);
            emit!(self, EVEX_Vpermi2d_zmm_k1z_zmm_zmmm512b32, result, self.in_register(a, 1), b);
            self.move_vector(to, result);
        }
    }

    fn compare(&mut self, to: Operand, comparison: Comparison, ty: Scalar, a: Operand, b: Operand) {
        let result = self.pick(to, K1.into());
        if ty.is_float() {
            let predicate = match comparison {
                Comparison::Equal => 0,
                Comparison::Less | Comparison::LessUnsigned => 1,
                Comparison::LessOrEqual => 2,
                Comparison::Unordered => 3,
                Comparison::NotEqual => 4,
            };
            let code = match ty {
                Scalar::F32 => self.pick(VEX_Vcmpps_ymm_ymm_ymmm256_imm8, EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae),
                _ => self.pick(VEX_Vcmppd_ymm_ymm_ymmm256_imm8, EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae),
            };
            emit!(self, code, result, self.in_register(a, 0), b, predicate);
        } else {
            let forms = match (comparison, ty) {
                (Comparison::Equal, Scalar::I32) => (VEX_Vpcmpeqd_ymm_ymm_ymmm256, EVEX_Vpcmpeqd_kr_k1_zmm_zmmm512b32),
                (Comparison::Equal, _) => (VEX_Vpcmpeqq_ymm_ymm_ymmm256, EVEX_Vpcmpeqq_kr_k1_zmm_zmmm512b64),
                (_, Scalar::I32) => (VEX_Vpcmpgtd_ymm_ymm_ymmm256, EVEX_Vpcmpgtd_kr_k1_zmm_zmmm512b32),
                _ => (VEX_Vpcmpgtq_ymm_ymm_ymmm256, EVEX_Vpcmpgtq_kr_k1_zmm_zmmm512b64),
            };
            // x86 only compares for "greater than", so the operands are swapped.
            self.binary(forms, result, b, a);
        }
        if self.is_avx512 {
            emit!(self, if ty.bits() == 64 { EVEX_Vpmovm2q_zmm_kr } else { EVEX_Vpmovm2d_zmm_kr }, to, K1);
        }
    }

    fn select(&mut self, to: Operand, mask: Operand, if_true: Operand, if_false: Operand) {
        if !self.is_avx512 {
            let (mask, if_false) = (self.in_register(mask, 0), self.in_register(if_false, 1));
            return emit!(self, VEX_Vblendvps_ymm_ymm_ymmm256_ymm, to, if_false, if_true, mask);
        }
        // Any operand can be the one that is overwritten, given the right truth table.
        let mut order = [0, 1, 2];
        let operands = [mask, if_true, if_false];
        order.swap(0, operands.iter().position(|&operand| operand == to).unwrap_or(0));
        let [mut mask_bits, mut true_bits, mut false_bits] = [0i64; 3];
        for (operand, bits) in order.into_iter().zip([0xF0, 0xCC, 0xAA]) {
            *[&mut mask_bits, &mut true_bits, &mut false_bits][operand] = bits;
        }
        let table = mask_bits & true_bits | !mask_bits & false_bits;
        self.move_vector(to, operands[order[0]]);
        let second = self.in_register(operands[order[1]], 1);
        emit!(self, EVEX_Vpternlogd_zmm_k1z_zmm_zmmm512b32_imm8, to, second, operands[order[2]], table);
    }

    fn multiply_add(&mut self, forms: [Forms; 3], to: Operand, a: Operand, b: Operand, c: Operand) {
        let [over_factor_reversed, over_factor, over_addend] = forms.map(|(avx2, avx512)| self.pick(avx2, avx512));
        let is_memory = |operand| matches!(operand, Operand::Memory(_));
        if to == c || (to != a && to != b) {
            self.move_vector(to, c);
            let (a, b) = if is_memory(a) { (b, a) } else { (a, b) };
            return emit!(self, over_addend, to, self.in_register(a, 1), b);
        }
        let other = if to == a { b } else { a };
        if is_memory(other) {
            emit!(self, over_factor_reversed, to, self.in_register(c, 1), other);
        } else {
            emit!(self, over_factor, to, other, c);
        }
    }

    /// Scalarizes an operation through the frame. `lane` is called with the address of each 64-bit lane in the two
    /// operands, and must leave its result in the first.
    pub(super) fn each_wide_lane(
        &mut self,
        to: Operand,
        operands: &[Operand],
        lane: impl Fn(&mut Self, Operand, Operand),
    ) {
        for (number, &operand) in operands.iter().enumerate() {
            self.move_vector(self.staging(number).into(), operand);
        }
        for at in (0..self.register_bytes() as i64).step_by(8) {
            lane(self, displaced(self.staging(0), at).into(), displaced(self.staging(1), at).into());
        }
        self.move_vector(to, self.staging(0).into());
    }

    /// No vector instruction divides integers.
    fn divide(&mut self, to: Operand, op: Binary, a: Operand, b: Operand) {
        self.each_wide_lane(to, &[a, b], |this, dividend, divisor| {
            emit!(this, Mov_r64_rm64, RAX, dividend);
            if op == Binary::Divide {
                this.assembler.emit(Cqo, &[]);
                emit!(this, Idiv_rm64, divisor);
            } else {
                emit!(this, Xor_r32_rm32, EDX, EDX);
                emit!(this, Div_rm64, divisor);
            }
            emit!(this, Mov_rm64_r64, dividend, RAX);
        });
    }
}
