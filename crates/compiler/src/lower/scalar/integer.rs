//! Operations on integers of every width and sign.

use tenon_ir::{BinaryOp, ElementType, UnaryOp};
use tenon_kernel::{Binary, Builder, Comparison, Scalar, Value};

use super::conversion::is_nonzero;
use super::{from_bits, to_bits};

pub(super) fn unary(builder: &mut Builder, op: UnaryOp, element: ElementType, x: Value) -> Value {
    let result = match op {
        UnaryOp::Abs if !element.is_signed() => x,
        UnaryOp::Abs => {
            let negated = builder.negate(x);
            builder.greater(x, negated)
        }
        UnaryOp::Negate => builder.negate(x),
        UnaryOp::Not => builder.not(x),
        UnaryOp::Sign if !element.is_signed() => builder.with_bits(Binary::LesserUnsigned, x, 1),
        UnaryOp::Sign => {
            let capped = builder.with_bits(Binary::Lesser, x, 1);
            builder.with_bits(Binary::Greater, capped, u64::MAX)
        }
        UnaryOp::PopulationCount => {
            let bits = to_bits(builder, element, x);
            count_ones(builder, bits)
        }
        UnaryOp::CountLeadingZeros => {
            // Copying the highest set bit into all below it leaves only the leading zeros clear.
            let mut bits = to_bits(builder, element, x);
            for step in 0..element.bits().ilog2() {
                let lowered = builder.with_bits(Binary::ShiftRightUnsigned, bits, 1 << step);
                bits = builder.or(bits, lowered);
            }
            let (width, ones) = (builder.integer(builder.scalar(x), element.bits().into()), count_ones(builder, bits));
            builder.subtract(width, ones)
        }
        _ => unreachable!("{op:?} is not defined on integers"),
    };
    from_bits(builder, element, result)
}

/// Adds neighbouring fields of 1, 2, 4, ... bits.
fn count_ones(builder: &mut Builder, bits: Value) -> Value {
    (0..builder.scalar(bits).bits().ilog2()).fold(bits, |sums, step| {
        let (width, mask) = (1 << step, u64::MAX / ((1 << (1 << step)) + 1));
        let high = builder.with_bits(Binary::ShiftRightUnsigned, sums, width);
        let (high, low) = (builder.with_bits(Binary::And, high, mask), builder.with_bits(Binary::And, sums, mask));
        builder.add(high, low)
    })
}

pub(super) fn binary(builder: &mut Builder, op: BinaryOp, element: ElementType, a: Value, b: Value) -> Value {
    let by_sign = |signed, unsigned| if element.is_signed() { signed } else { unsigned };
    let result = match op {
        BinaryOp::And => return builder.and(a, b),
        BinaryOp::Or => return builder.or(a, b),
        BinaryOp::Xor => return builder.xor(a, b),
        BinaryOp::Maximum => return builder.binary(by_sign(Binary::Greater, Binary::GreaterUnsigned), a, b),
        BinaryOp::Minimum => return builder.binary(by_sign(Binary::Lesser, Binary::LesserUnsigned), a, b),
        BinaryOp::Add => builder.add(a, b),
        BinaryOp::Subtract => builder.subtract(a, b),
        BinaryOp::Multiply => builder.multiply(a, b),
        BinaryOp::Divide => divide(builder, element, a, b),
        BinaryOp::Remainder => {
            let quotient = divide(builder, element, a, b);
            let whole = builder.multiply(quotient, b);
            builder.subtract(a, whole)
        }
        BinaryOp::Power => power(builder, element, a, b),
        BinaryOp::ShiftRightArithmetic => {
            let signed = ElementType::integer(true, element.bits()).unwrap_or(element);
            let (a, count) = (
                from_bits(builder, signed, a),
                builder.with_bits(Binary::LesserUnsigned, b, (element.bits() - 1).into()),
            );
            builder.binary(Binary::ShiftRight, a, count)
        }
        BinaryOp::ShiftLeft | BinaryOp::ShiftRightLogical => {
            let ty = builder.scalar(a);
            let (width, zero) = (builder.integer(ty, element.bits().into()), builder.integer(ty, 0));
            let (bits, keeps_any) = (to_bits(builder, element, a), builder.compare(Comparison::LessUnsigned, b, width));
            let shift = if op == BinaryOp::ShiftLeft { Binary::ShiftLeft } else { Binary::ShiftRightUnsigned };
            let shifted = builder.binary(shift, bits, b);
            builder.select(keeps_any, shifted, zero)
        }
        BinaryOp::Atan2 | BinaryOp::Complex => unreachable!("{op:?} is not defined on integers"),
    };
    from_bits(builder, element, result)
}

fn divide(builder: &mut Builder, element: ElementType, a: Value, b: Value) -> Value {
    let ty = builder.scalar(a);
    let [zero, one, all_ones] = [0, 1, -1].map(|value| builder.integer(ty, value));
    let by_zero = builder.equal(b, zero);
    let by_minus_one = if element.is_signed() { builder.equal(b, all_ones) } else { builder.boolean(false) };
    let is_special = builder.or(by_zero, by_minus_one);
    let divisor = builder.select(is_special, one, b);
    let quotient = if element.bits() <= 16 {
        // Numbers this small cannot round to the wrong side of a whole quotient.
        let is_constant = builder.kernel().constant(divisor).is_some();
        let [a, divisor] = [a, divisor].map(|it| builder.convert(it, Scalar::F32));
        let quotient = if is_constant {
            // A reciprocal that is a little too great never falls short of a whole quotient, nor reaches the next.
            let just_over_one = builder.float(Scalar::F32, 1.0 + 0.5f64.powi(20));
            let reciprocal = builder.binary(Binary::Divide, just_over_one, divisor);
            builder.multiply(a, reciprocal)
        } else {
            builder.binary(Binary::Divide, a, divisor)
        };
        builder.convert(quotient, ty)
    } else {
        builder.binary(if element.is_signed() { Binary::Divide } else { Binary::DivideUnsigned }, a, divisor)
    };
    let negated = builder.negate(a);
    let quotient = builder.select(by_minus_one, negated, quotient);
    builder.select(by_zero, all_ones, quotient)
}

/// By squaring. A negative power is 0 unless the base is 1 or -1, for which its bits give the right answer too.
fn power(builder: &mut Builder, element: ElementType, base: Value, exponent: Value) -> Value {
    let ty = builder.scalar(base);
    let [zero, one] = [0, 1].map(|value| builder.integer(ty, value));
    let result = builder.repeat(element.bits() as usize, &[one, base, exponent], |builder, _, state| {
        let low_bit = builder.and(state[2], one);
        let (is_odd, product) = (is_nonzero(builder, low_bit), builder.multiply(state[0], state[1]));
        let rest = builder.binary(Binary::ShiftRightUnsigned, state[2], one);
        vec![builder.select(is_odd, product, state[0]), builder.multiply(state[1], state[1]), rest]
    })[0];
    if !element.is_signed() {
        return result;
    }
    let negated = builder.negate(base);
    let magnitude = builder.greater(base, negated);
    let (is_negative, is_fraction) = (builder.less(exponent, zero), builder.not_equal(magnitude, one));
    let vanishes = builder.and(is_negative, is_fraction);
    builder.select(vanishes, zero, result)
}
