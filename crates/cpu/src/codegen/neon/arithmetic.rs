//! Operations that keep each lane's type.

use dynasmrt::DynasmApi;
use tenon_kernel::Scalar::{F32, F64, I32, I64};
use tenon_kernel::{Binary, Comparison, Scalar};

use super::Emitter;
use crate::codegen::program::Operation;

/// Emits an instruction on registers of 64-bit lanes or of 32-bit ones.
macro_rules! on_lanes {
    ($emitter:expr, $is_wide:expr; $name:ident $($register:expr),* $(; $immediate:expr)?) => {
        if $is_wide {
            emit!($emitter; $name $(V($register).D2),* $(, $immediate)?)
        } else {
            emit!($emitter; $name $(V($register).S4),* $(, $immediate)?)
        }
    };
}
pub(super) use on_lanes;

/// Free for any operation to use. `v2` is too, if it has fewer than three operands.
pub(super) const SPARE: u8 = 3;

impl Emitter<'_> {
    /// Gives the register that has the result, unless there is no such operation. `to` may be used for it, once the
    /// operands have been read.
    pub(super) fn compute(&mut self, to: u8, operation: Operation, [a, b, c]: [u8; 3]) -> Option<u8> {
        // A register that is neither `a` nor `b`, for a result that takes several instructions.
        let apart = if [a, b].contains(&to) { SPARE } else { to };
        match operation {
            Operation::Copy | Operation::Shift(_, _, 0) => return Some(a),
            Operation::Unary(op, from, _) => self.unary(to, op, from, a)?,
            Operation::Widen { op, from, to: ty, upper } => self.widen(to, op, (from, ty), a, upper)?,
            Operation::Narrow { from, to: ty } => return self.narrow(apart, (from, ty), a, b),
            Operation::Binary(op @ (Binary::Lesser | Binary::Greater), ty @ (F32 | F64)) => {
                // `fmin` and `fmax` treat NaN and the zeros otherwise.
                let (greater, lesser) = if op == Binary::Lesser { (b, a) } else { (a, b) };
                on_lanes!(self, ty == F64; fcmgt apart, greater, lesser);
                return Some(self.select(apart, [apart, a, b]));
            }
            Operation::Binary(op @ (Binary::Divide | Binary::DivideUnsigned), I64) => {
                self.divide(apart, op, a, b);
                return Some(apart);
            }
            Operation::Binary(op, ty) => self.binary(to, op, ty, a, b)?,
            Operation::Shift(op, ty, count) => match (op, u32::from(count)) {
                (Binary::ShiftLeft, count) => on_lanes!(self, ty == I64; shl to, a; count),
                (Binary::ShiftRight, count) => on_lanes!(self, ty == I64; sshr to, a; count),
                (_, count) => on_lanes!(self, ty == I64; ushr to, a; count),
            },
            Operation::RotateLeft(count) => {
                let count = u32::from(count);
                emit!(self; shl V(apart).S4, V(a).S4, count; sri V(apart).S4, V(a).S4, 32 - count);
                return Some(apart);
            }
            Operation::MultiplyHalves => {
                emit!(self; xtn v2.s2, V(a).D2; xtn v3.s2, V(b).D2; umull V(to).D2, v2.s2, v3.s2)
            }
            Operation::Compare(comparison, ty) => self.compare(to, comparison, ty, a, b)?,
            Operation::Select => return Some(self.select(to, [a, b, c])),
            Operation::MultiplyAdd { ty, negate_product, negate_addend } => {
                if negate_addend {
                    on_lanes!(self, ty == F64; fneg apart, c)
                } else {
                    self.copy(apart, c)
                }
                match negate_product {
                    true => on_lanes!(self, ty == F64; fmls apart, a, b),
                    false => on_lanes!(self, ty == F64; fmla apart, a, b),
                }
                return Some(apart);
            }
            Operation::Shuffle { from_second: 0 } => emit!(self; tbl V(to).B16, {V(a).B16 * 1}, V(c).B16),
            Operation::Shuffle { .. } => {
                // `tbl` needs its table in consecutive registers.
                self.copy(0, a);
                self.copy(1, b);
                emit!(self; tbl V(to).B16, {v0.b16, v1.b16}, V(c).B16);
            }
            Operation::MoveDown(bytes) => emit!(self; ext V(to).B16, V(a).B16, V(a).B16, u32::from(bytes)),
            Operation::Blend { .. } => unreachable!("NEON shuffles pairs"),
            Operation::Broadcast { is_wide } => self.broadcast(to, a, is_wide),
        }
        Some(to)
    }

    pub(super) fn broadcast(&mut self, to: u8, from: u8, is_wide: bool) {
        if is_wide { emit!(self; dup V(to).D2, V(from).D[0]) } else { emit!(self; dup V(to).S4, V(from).S[0]) }
    }

    fn binary(&mut self, to: u8, op: Binary, ty: Scalar, a: u8, b: u8) -> Option<()> {
        let is_wide = ty.bits() == 64;
        match (op, ty) {
            (Binary::And, _) => emit!(self; and V(to).B16, V(a).B16, V(b).B16),
            (Binary::Or, _) => emit!(self; orr V(to).B16, V(a).B16, V(b).B16),
            (Binary::Xor, _) => emit!(self; eor V(to).B16, V(a).B16, V(b).B16),
            (Binary::Add, F32 | F64) => on_lanes!(self, is_wide; fadd to, a, b),
            (Binary::Subtract, F32 | F64) => on_lanes!(self, is_wide; fsub to, a, b),
            (Binary::Multiply, F32 | F64) => on_lanes!(self, is_wide; fmul to, a, b),
            (Binary::Divide, F32 | F64) => on_lanes!(self, is_wide; fdiv to, a, b),
            (Binary::Add, _) => on_lanes!(self, is_wide; add to, a, b),
            (Binary::Subtract, _) => on_lanes!(self, is_wide; sub to, a, b),
            (Binary::Multiply, I32) => emit!(self; mul V(to).S4, V(a).S4, V(b).S4),
            (Binary::Lesser, I32) => emit!(self; smin V(to).S4, V(a).S4, V(b).S4),
            (Binary::Greater, I32) => emit!(self; smax V(to).S4, V(a).S4, V(b).S4),
            (Binary::LesserUnsigned, I32) => emit!(self; umin V(to).S4, V(a).S4, V(b).S4),
            (Binary::GreaterUnsigned, I32) => emit!(self; umax V(to).S4, V(a).S4, V(b).S4),
            (Binary::ShiftLeft, _) => on_lanes!(self, is_wide; ushl to, a, b),
            (Binary::ShiftRight | Binary::ShiftRightUnsigned, _) => {
                // A negative count shifts to the right.
                on_lanes!(self, is_wide; neg SPARE, b);
                match op {
                    Binary::ShiftRight => on_lanes!(self, is_wide; sshl to, a, SPARE),
                    _ => on_lanes!(self, is_wide; ushl to, a, SPARE),
                }
            }
            _ => return None,
        }
        Some(())
    }

    /// No vector instruction divides integers.
    fn divide(&mut self, to: u8, op: Binary, a: u8, b: u8) {
        for lane in 0..2 {
            self.extract(2, a, lane, true);
            self.extract(3, b, lane, true);
            if op == Binary::Divide {
                emit!(self; sdiv x2, x2, x3)
            } else {
                emit!(self; udiv x2, x2, x3)
            }
            self.insert(to, lane, 2, true);
        }
    }

    fn compare(&mut self, to: u8, comparison: Comparison, ty: Scalar, a: u8, b: u8) -> Option<()> {
        let is_wide = ty.bits() == 64;
        match (comparison, ty.is_float()) {
            (Comparison::Equal, false) => on_lanes!(self, is_wide; cmeq to, a, b),
            (Comparison::Less, false) => on_lanes!(self, is_wide; cmgt to, b, a),
            (_, false) => return None,
            (Comparison::Equal | Comparison::NotEqual, _) => on_lanes!(self, is_wide; fcmeq to, a, b),
            (Comparison::Less | Comparison::LessUnsigned, _) => on_lanes!(self, is_wide; fcmgt to, b, a),
            (Comparison::LessOrEqual, _) => on_lanes!(self, is_wide; fcmge to, b, a),
            (Comparison::Unordered, _) => {
                // A maximum is NaN if either operand is.
                on_lanes!(self, is_wide; fmax to, a, b);
                on_lanes!(self, is_wide; fcmeq to, to, to);
            }
        }
        if matches!(comparison, Comparison::NotEqual | Comparison::Unordered) {
            emit!(self; not V(to).B16, V(to).B16);
        }
        Some(())
    }

    /// Picks `bit`, `bif` or `bsl`, according to which operand `to` aliases.
    fn select(&mut self, to: u8, [mask, if_true, if_false]: [u8; 3]) -> u8 {
        if to == if_false {
            emit!(self; bit V(to).B16, V(if_true).B16, V(mask).B16);
        } else if to == if_true {
            emit!(self; bif V(to).B16, V(if_false).B16, V(mask).B16);
        } else {
            self.copy(to, mask);
            emit!(self; bsl V(to).B16, V(if_true).B16, V(if_false).B16);
        }
        to
    }
}
