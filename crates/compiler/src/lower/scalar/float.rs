//! Operations on `F32` and `F64`.

use tenon_ir::{BinaryOp, UnaryOp};
use tenon_kernel::{Binary, Builder, Comparison, Unary, Value, math};

pub(super) fn unary(builder: &mut Builder, op: UnaryOp, x: Value) -> Value {
    let ty = builder.scalar(x);
    match op {
        UnaryOp::Abs => builder.abs(x),
        UnaryOp::Negate => builder.negate(x),
        UnaryOp::Ceil => builder.unary(Unary::Ceil, ty, x),
        UnaryOp::Floor => builder.unary(Unary::Floor, ty, x),
        UnaryOp::RoundHalfEven => builder.unary(Unary::RoundEven, ty, x),
        UnaryOp::RoundHalfAway => {
            // Adding exactly 0.5 would round the largest number below 0.5 up to 1.
            let nearly_half = builder.constant(ty, ty.encode(0.5) - 1);
            let nudge = builder.with_sign_of(nearly_half, x);
            let nudged = builder.add(x, nudge);
            builder.unary(Unary::Truncate, ty, nudged)
        }
        UnaryOp::Sqrt => builder.unary(Unary::Sqrt, ty, x),
        UnaryOp::Rsqrt => {
            let (one, root) = (builder.float(ty, 1.0), builder.unary(Unary::Sqrt, ty, x));
            builder.divide(one, root)
        }
        UnaryOp::IsFinite => {
            let (magnitude, infinity) = (builder.abs(x), builder.float(ty, f64::INFINITY));
            builder.less(magnitude, infinity)
        }
        UnaryOp::Sign => {
            let (zero, one, magnitude) = (builder.float(ty, 0.0), builder.float(ty, 1.0), builder.abs(x));
            let (has_sign, unit) = (builder.less(zero, magnitude), builder.with_sign_of(one, x));
            builder.select(has_sign, unit, x)
        }
        UnaryOp::Cbrt => math::cbrt(builder, x),
        UnaryOp::Cos => math::cos(builder, x),
        UnaryOp::Erf => math::erf(builder, x),
        UnaryOp::Exp => math::exp(builder, x),
        UnaryOp::Exp2 => math::exp2(builder, x),
        UnaryOp::Expm1 => math::expm1(builder, x),
        UnaryOp::Log => math::log(builder, x),
        UnaryOp::Log1p => math::log1p(builder, x),
        UnaryOp::Log2 => math::log2(builder, x),
        UnaryOp::Logistic => math::logistic(builder, x),
        UnaryOp::Sin => math::sin(builder, x),
        UnaryOp::Tan => math::tan(builder, x),
        UnaryOp::Tanh => math::tanh(builder, x),
        UnaryOp::CountLeadingZeros | UnaryOp::Imaginary | UnaryOp::Not | UnaryOp::PopulationCount | UnaryOp::Real => {
            unreachable!("{op:?} is not arithmetic on floats")
        }
    }
}

pub(super) fn binary(builder: &mut Builder, op: BinaryOp, a: Value, b: Value) -> Value {
    match op {
        BinaryOp::Add => builder.add(a, b),
        BinaryOp::Subtract => builder.subtract(a, b),
        BinaryOp::Multiply => builder.multiply(a, b),
        BinaryOp::Divide => divide(builder, a, b),
        BinaryOp::Maximum => extreme(builder, Binary::Greater, Binary::And, a, b),
        BinaryOp::Minimum => extreme(builder, Binary::Lesser, Binary::Or, a, b),
        BinaryOp::Atan2 => math::atan2(builder, a, b),
        BinaryOp::Power => math::power(builder, a, b),
        BinaryOp::Remainder => math::remainder(builder, a, b),
        _ => unreachable!("{op:?} is not arithmetic on floats"),
    }
}

/// Division by a power of two is exactly multiplication by its reciprocal.
fn divide(builder: &mut Builder, a: Value, b: Value) -> Value {
    let ty = builder.scalar(a);
    match builder.kernel().constant(b).map(|bits| ty.float(bits)) {
        Some(divisor) if divisor.to_bits() << 12 == 0 && (1e-30..1e30).contains(&divisor.abs()) => {
            builder.with_bits(Binary::Multiply, a, ty.encode(divisor.recip()))
        }
        _ => builder.divide(a, b),
    }
}

/// IEEE maximum or minimum: NaN wins, and -0 is less than +0. `pick` gives its second operand in both of those
/// cases, so it is tried in both orders, and `merge` settles the sign of a zero.
fn extreme(builder: &mut Builder, pick: Binary, merge: Binary, a: Value, b: Value) -> Value {
    let ty = builder.scalar(a);
    for (known, other) in [(a, b), (b, a)] {
        match builder.kernel().constant(known) {
            Some(bits) if ty.float(bits).abs() > 0.0 => return builder.binary(pick, known, other),
            Some(0) if pick == Binary::Greater => {
                let picked = builder.binary(pick, known, other);
                return builder.add(picked, known);
            }
            _ => {}
        }
    }
    let (forward, backward) = (builder.binary(pick, a, b), builder.binary(pick, b, a));
    let merged = builder.binary(merge, forward, backward);
    if merge == Binary::Or {
        // Setting more bits of a NaN leaves a NaN.
        return merged;
    }
    let (is_nan, nan) = (builder.compare(Comparison::Unordered, a, b), builder.float(ty, f64::NAN));
    builder.select(is_nan, nan, merged)
}
