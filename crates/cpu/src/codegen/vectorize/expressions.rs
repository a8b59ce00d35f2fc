//! Arithmetic, in the operations that every instruction set has.

use smallvec::SmallVec;
use tenon_kernel::Scalar::{Bool, F32, F64, I32, I64};
use tenon_kernel::{Binary, Comparison, Expression, Scalar, Unary, Value};

use super::{Lanes, Vectorizer, is_wide};
use crate::codegen::program::{Operation, Vector};

impl Vectorizer<'_> {
    pub(super) fn evaluate(&mut self, value: Value) -> Lanes {
        let kernel = self.kernel;
        let ty = kernel.scalar(value);
        match *kernel.expression(value) {
            Expression::Constant(_) | Expression::Bound => self.get(value),
            Expression::Index(ref index) => self.index_value(index, ty),
            Expression::Load(ref access) => self.load(access),
            Expression::Unary(op, a) => {
                let operand = self.get(a);
                self.unary(op, kernel.scalar(a), ty, &operand)
            }
            Expression::Binary(Binary::Or, a, b)
                if let Some((rotated, count)) = self.rotation(a, b).or(self.rotation(b, a)) =>
            {
                let rotated = self.get(rotated);
                self.each(Operation::RotateLeft(count), &[&rotated])
            }
            Expression::Binary(op @ (Binary::ShiftLeft | Binary::ShiftRight | Binary::ShiftRightUnsigned), a, b)
                if let Some(count) = kernel.constant(b).filter(|_| (op, ty) != (Binary::ShiftRight, I64)) =>
            {
                let shifted = self.get(a);
                self.each(Operation::Shift(op, ty, count as u8 % ty.bits() as u8), &[&shifted])
            }
            Expression::Binary(op, a, b) => {
                let divides = matches!(op, Binary::Divide | Binary::DivideUnsigned) && !ty.is_float();
                let (divisor, a, b) = (kernel.constant(b).filter(|_| divides), self.get(a), self.get(b));
                let quotient = divisor.and_then(|divisor| self.divide_by_constant(op, ty, &a, divisor));
                quotient.unwrap_or_else(|| self.binary(op, ty, &a, &b))
            }
            Expression::Compare(comparison, a, b) => {
                let (left, right) = (self.get(a), self.get(b));
                self.compare(comparison, kernel.scalar(a), &left, &right)
            }
            Expression::Select(condition, a, b) => {
                let (condition, inverted) = self.without(condition, 1);
                let (a, b) = if inverted { (b, a) } else { (a, b) };
                let (condition, if_true, if_false) = (self.get(condition), self.get(a), self.get(b));
                if kernel.constant(b) == Some(0) && ty != Bool {
                    let mask = self.resize_mask(&condition, is_wide(ty));
                    return self.each(Operation::Binary(Binary::And, ty), &[&mask, &if_true]);
                }
                self.select(&condition, &if_true, &if_false)
            }
            Expression::MultiplyAdd(a, b, c) => {
                let [a, b, c] = [a, b, c].map(|operand| self.without(operand, ty.encode(-0.0)));
                let operation = Operation::MultiplyAdd { ty, negate_product: a.1 != b.1, negate_addend: c.1 };
                let [a, b, c] = [a, b, c].map(|(operand, _)| self.get(operand));
                self.each(operation, &[&a, &b, &c])
            }
        }
    }

    /// Strips an `xor` with the constant `flipped` from a value, and returns whether there was one.
    fn without(&self, value: Value, flipped: u64) -> (Value, bool) {
        match *self.kernel.expression(value) {
            Expression::Binary(Binary::Xor, inner, bits) if self.kernel.constant(bits) == Some(flipped) => {
                (inner, true)
            }
            _ => (value, false),
        }
    }

    /// The value and the count, if these are the two shifts of a rotation that the machine can do.
    fn rotation(&self, left: Value, right: Value) -> Option<(Value, u8)> {
        let (&Expression::Binary(Binary::ShiftLeft, a, up), &Expression::Binary(Binary::ShiftRightUnsigned, b, down)) =
            (self.kernel.expression(left), self.kernel.expression(right))
        else {
            return None;
        };
        let (up, down) = (self.kernel.constant(up)?, self.kernel.constant(down)?);
        (self.machine.rotates && self.kernel.scalar(a) == I32 && a == b && up < 32 && up + down == 32)
            .then_some((a, up as u8))
    }

    /// Applies an operation to each register of operands that have one width.
    pub(super) fn each(&mut self, operation: Operation, operands: &[&Lanes]) -> Lanes {
        let (is_wide, is_uniform) = (operands[0].is_wide, operands.iter().all(|operand| operand.is_uniform));
        let count = if is_uniform { 1 } else { self.register_count(is_wide) };
        let register = |number| {
            let operands: SmallVec<[Vector; 3]> = operands.iter().map(|operand| operand.register(number)).collect();
            self.writer.compute(operation, &operands)
        };
        Lanes { registers: (0..count).map(register).collect(), is_wide, is_uniform }
    }

    /// A truth value in lanes of the given width. Any other value has that width already.
    pub(super) fn resize_mask(&mut self, mask: &Lanes, is_wide: bool) -> Lanes {
        match (mask.is_wide, is_wide) {
            (false, true) if !mask.is_uniform => self.unary(Unary::Convert, I32, I64, mask),
            (true, false) if !mask.is_uniform => self.unary(Unary::Convert, I64, I32, mask),
            _ => Lanes { is_wide, ..mask.clone() },
        }
    }

    pub(super) fn select(&mut self, condition: &Lanes, if_true: &Lanes, if_false: &Lanes) -> Lanes {
        let [condition, if_false] = [condition, if_false].map(|it| self.resize_mask(it, if_true.is_wide));
        self.each(Operation::Select, &[&condition, if_true, &if_false])
    }

    pub(super) fn unary(&mut self, op: Unary, from: Scalar, to: Scalar, operand: &Lanes) -> Lanes {
        let count = if operand.is_uniform { 1 } else { self.register_count(is_wide(to)) };
        let registers = match (is_wide(from), is_wide(to)) {
            _ if op == Unary::Bitcast || (op == Unary::Convert && from == to) => return operand.clone(),
            _ if (from, to) == (F32, I64) => {
                let double = self.unary(op, F32, F64, operand);
                return self.unary(op, F64, I64, &double);
            }
            (false, true) => (0..count)
                .map(|it| {
                    self.writer
                        .compute(Operation::Widen { op, from, to, upper: it % 2 == 1 }, &[operand.register(it / 2)])
                })
                .collect(),
            (true, false) => {
                let half = |number: usize| operand.register(number.min(operand.registers.len() - 1));
                (0..count)
                    .map(|it| self.writer.compute(Operation::Narrow { from, to }, &[half(2 * it), half(2 * it + 1)]))
                    .collect()
            }
            _ => return self.each(Operation::Unary(op, from, to), &[operand]),
        };
        Lanes { registers, is_wide: is_wide(to), is_uniform: operand.is_uniform }
    }

    pub(super) fn with_bits(&mut self, op: Binary, ty: Scalar, a: &Lanes, bits: u64) -> Lanes {
        let b = self.constant(ty, bits);
        self.binary(op, ty, a, &b)
    }

    pub(super) fn binary(&mut self, op: Binary, ty: Scalar, a: &Lanes, b: &Lanes) -> Lanes {
        match (op, ty) {
            (_, Bool) => {
                let is_wide = if a.is_uniform { b.is_wide } else { a.is_wide };
                let [a, b] = [a, b].map(|mask| self.resize_mask(mask, is_wide));
                self.each(Operation::Binary(op, I32), &[&a, &b])
            }
            (Binary::Divide | Binary::DivideUnsigned, I32) => self.divide_narrow(op, a, b),
            (Binary::Divide, F32) if self.reuses_divisor(a, b) => self.multiply_by_reciprocal(a, b),
            (Binary::Multiply, I64) => {
                let [a_high, b_high] =
                    [a, b].map(|it| self.each(Operation::Shift(Binary::ShiftRightUnsigned, I64, 32), &[it]));
                let [low, first, second] =
                    [[a, b], [&a_high, b], [a, &b_high]].map(|pair| self.each(Operation::MultiplyHalves, &pair));
                let cross = self.binary(Binary::Add, I64, &first, &second);
                let cross = self.each(Operation::Shift(Binary::ShiftLeft, I64, 32), &[&cross]);
                self.binary(Binary::Add, I64, &low, &cross)
            }
            // Flipping the shifted sign bit and subtracting it again extends it.
            (Binary::ShiftRight, I64) => {
                let top = self.constant(I64, 1 << 63);
                let [shifted, sign] = [a, &top].map(|it| self.binary(Binary::ShiftRightUnsigned, I64, it, b));
                let flipped = self.binary(Binary::Xor, I64, &shifted, &sign);
                self.binary(Binary::Subtract, I64, &flipped, &sign)
            }
            (Binary::Lesser | Binary::Greater | Binary::LesserUnsigned | Binary::GreaterUnsigned, I64) => {
                let is_signed = matches!(op, Binary::Lesser | Binary::Greater);
                let is_less =
                    self.compare(if is_signed { Comparison::Less } else { Comparison::LessUnsigned }, I64, a, b);
                if matches!(op, Binary::Lesser | Binary::LesserUnsigned) {
                    self.select(&is_less, a, b)
                } else {
                    self.select(&is_less, b, a)
                }
            }
            _ => self.each(Operation::Binary(op, ty), &[a, b]),
        }
    }

    fn compare(&mut self, comparison: Comparison, ty: Scalar, a: &Lanes, b: &Lanes) -> Lanes {
        let opposite = match comparison {
            Comparison::NotEqual if !ty.is_float() => self.compare(Comparison::Equal, ty, a, b),
            Comparison::LessOrEqual if !ty.is_float() => self.compare(Comparison::Less, ty, b, a),
            Comparison::LessUnsigned => {
                let [a, b] = [a, b].map(|it| self.with_bits(Binary::Xor, ty, it, 1 << (ty.bits() - 1)));
                return self.compare(Comparison::Less, ty, &a, &b);
            }
            _ => return self.each(Operation::Compare(comparison, ty), &[a, b]),
        };
        self.with_bits(Binary::Xor, Bool, &opposite, 1)
    }
}
