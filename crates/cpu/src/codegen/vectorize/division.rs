//! Division: of integers, for which there are no vector instructions, and of floats by a divisor that is used again.

use tenon_kernel::Scalar::{F32, F64, I32, I64};
use tenon_kernel::{Binary, Scalar, Unary};

use super::{Lanes, Vectorizer};
use crate::codegen::program::{Operation, Vector};

impl Vectorizer<'_> {
    /// An `F64` quotient is close enough to truncate to the right 32-bit integer.
    pub(super) fn divide_narrow(&mut self, op: Binary, a: &Lanes, b: &Lanes) -> Lanes {
        let [a, b] = [a, b].map(|it| self.as_double(op, it));
        let quotient = self.binary(Binary::Divide, F64, &a, &b);
        self.truncate_to_narrow(op, &quotient)
    }

    pub(super) fn divide_by_constant(&mut self, op: Binary, ty: Scalar, a: &Lanes, divisor: u64) -> Option<Lanes> {
        let signed = if op == Binary::Divide { ty.signed(divisor).into() } else { i128::from(divisor) };
        if signed.abs() < 2 {
            return None;
        }
        if ty == I32 {
            // A reciprocal that is a little too great never falls short of a whole quotient, nor reaches the next.
            let (a, reciprocal) = (self.as_double(op, a), (1.0 + 0.5f64.powi(48)) / signed as f64);
            let quotient = self.with_bits(Binary::Multiply, F64, &a, reciprocal.to_bits());
            return Some(self.truncate_to_narrow(op, &quotient));
        }
        if op == Binary::DivideUnsigned {
            return Some(self.divide_wide(a, divisor));
        }
        let sign = self.with_bits(Binary::ShiftRight, I64, a, 63);
        let magnitude = self.negate_where(&sign, a);
        let quotient = self.divide_wide(&magnitude, signed.unsigned_abs() as u64);
        let sign = self.with_bits(Binary::Xor, I64, &sign, u64::from(signed < 0).wrapping_neg());
        Some(self.negate_where(&sign, &quotient))
    }

    fn negate_where(&mut self, mask: &Lanes, value: &Lanes) -> Lanes {
        let flipped = self.binary(Binary::Xor, I64, value, mask);
        self.binary(Binary::Subtract, I64, &flipped, mask)
    }

    /// Granlund and Montgomery's method: a multiplier of 65 bits, whose top bit is an addition.
    fn divide_wide(&mut self, a: &Lanes, divisor: u64) -> Lanes {
        let bits = (divisor - 1).ilog2() + 1;
        let multiplier = ((((1u128 << bits) - u128::from(divisor)) << 64) / u128::from(divisor) + 1) as u64;
        let [low, high] = [multiplier, multiplier >> 32].map(|half| self.constant(I64, half));
        let a_high = self.shift_down(a, 32);
        let [lowest, first, second, highest] = [[a, &low], [&a_high, &low], [a, &high], [&a_high, &high]]
            .map(|it| self.each(Operation::MultiplyHalves, &it));
        let first = self.add_upper_half(&first, &lowest);
        let carried = self.with_bits(Binary::And, I64, &first, u32::MAX.into());
        let second = self.binary(Binary::Add, I64, &second, &carried);
        let highest = self.add_upper_half(&highest, &first);
        let upper = self.add_upper_half(&highest, &second);

        let rest = self.binary(Binary::Subtract, I64, a, &upper);
        let half = self.shift_down(&rest, 1);
        let sum = self.binary(Binary::Add, I64, &half, &upper);
        self.shift_down(&sum, bits as u8 - 1)
    }

    fn shift_down(&mut self, value: &Lanes, count: u8) -> Lanes {
        self.each(Operation::Shift(Binary::ShiftRightUnsigned, I64, count), &[value])
    }

    fn add_upper_half(&mut self, sum: &Lanes, value: &Lanes) -> Lanes {
        let half = self.shift_down(value, 32);
        self.binary(Binary::Add, I64, sum, &half)
    }

    fn as_double(&mut self, op: Binary, value: &Lanes) -> Lanes {
        if op == Binary::Divide {
            return self.unary(Unary::Convert, I32, F64, value);
        }
        // Puts the integer in the mantissa of 2^52, and takes that away.
        let (wide, offset) = (self.unary(Unary::ZeroExtend, I32, I64, value), 2f64.powi(52).to_bits());
        let biased = self.with_bits(Binary::Or, F64, &wide, offset);
        self.with_bits(Binary::Subtract, F64, &biased, offset)
    }

    fn truncate_to_narrow(&mut self, op: Binary, quotient: &Lanes) -> Lanes {
        if op == Binary::Divide {
            return self.unary(Unary::Convert, F64, I32, quotient);
        }
        let whole = self.unary(Unary::Truncate, F64, F64, quotient);
        // This brings the integer down to the low bits of the mantissa.
        let shifted = self.with_bits(Binary::Add, F64, &whole, (1.5 * 2f64.powi(52)).to_bits());
        self.unary(Unary::Convert, I64, I32, &shifted)
    }
}

impl Vectorizer<'_> {
    /// Whether the divisor stays the same throughout the loop, as in a softmax or a normalization.
    /// A constant divisor is left out: it tends to be one step of a long formula, which hides the divider's time.
    pub(super) fn reuses_divisor(&self, dividend: &Lanes, divisor: &Lanes) -> bool {
        let is_reused = |&register: &Vector| self.writer.is_invariant(register) && !self.writer.is_constant(register);
        !dividend.is_uniform && divisor.registers.iter().all(is_reused)
    }

    /// The correctly rounded `F32` quotient, as a product in `F64`. That is faster than the divider, and unlike the
    /// divider of an Intel processor it is no slower for subnormal numbers.
    ///
    /// The product is within 2 units in its last place. A true quotient is either exactly halfway between two `F32`
    /// numbers or at least 16 such units from there, so rounding to a multiple of 8 units restores each tie and makes
    /// no other.
    pub(super) fn multiply_by_reciprocal(&mut self, dividend: &Lanes, divisor: &Lanes) -> Lanes {
        let [dividend, divisor] = [dividend, divisor].map(|it| self.unary(Unary::Convert, F32, F64, it));
        let one = self.constant(F64, F64.encode(1.0));
        let reciprocal = self.binary(Binary::Divide, F64, &one, &divisor);
        let product = self.binary(Binary::Multiply, F64, &dividend, &reciprocal);
        let raised = self.with_bits(Binary::Add, I64, &product, 4);
        let rounded = self.with_bits(Binary::And, I64, &raised, !7);
        self.unary(Unary::Convert, F64, F32, &rounded)
    }
}
