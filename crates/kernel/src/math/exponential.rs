//! The exponential and the functions built on it.
//!
//! Each writes its argument as `n ln 2 + r`, with `n` an integer. A polynomial serves the small `r`, and `2^n` is made
//! by shifting `n` into the exponent field.

use std::f64::consts::{LN_2, LOG2_E};

use super::coefficients::{ERF, ERF_DOUBLE, EXP, EXP2, EXPM1, TANH};
use super::term::{Polynomial, Term, two_to};

/// What `ln 2` loses when it is rounded to the type of `x`.
fn rest_of_ln2(x: Term) -> f64 {
    x.pick(LN_2 - f64::from(LN_2 as f32), 2.3190468138462996e-17)
}

/// Splits `x` into `n * step + r`, where `step` is `ln 2` times `scale`, a power of two. Gives a float that has
/// `n + offset` in its low bits, and `r`. Unless it is `exact`, `r` is off by a rounding error of the step, times `n`.
fn reduce(x: Term, scale: f64, offset: i32, exact: bool) -> (Term, Term) {
    let rounder = x.rounder() + f64::from(offset);
    let shifted = x.multiply_add(LOG2_E / scale, rounder);
    let n = shifted - rounder;
    let r = n.multiply_add(-LN_2 * scale, x);
    (shifted, if exact { n.multiply_add(-rest_of_ln2(x) * scale, r) } else { r })
}

/// The power of two whose biased exponent lies in the low bits of `shifted`.
pub fn power_of_two(shifted: Term) -> Term {
    (shifted.to_bits() << shifted.mantissa_bits()).decode()
}

/// From `n` plus twice the bias, two powers of two whose product is `2^n`. One alone could not reach both the subnormal
/// numbers and infinity.
fn two_powers(shifted: Term) -> (Term, Term) {
    let (bits, mantissa_bits) = (shifted.to_bits(), shifted.mantissa_bits());
    let half = (bits << (mantissa_bits - 1)) & shifted.exponent_mask();
    (half.decode(), ((bits << mantissa_bits) - half).decode())
}

/// The lower clamp on the exponent. It makes both powers zero, which avoids slow underflow on some processors.
fn least_exponent(x: Term) -> f64 {
    f64::from(-2 * x.bias())
}

/// `2^n (1 + r q(r))`, where `shifted` holds `n + bias - 1` as [`reduce`] gives it.
///
/// No multiplication here has a subnormal result, for which Intel's processors take some 150 cycles.
fn scaled_polynomial<'a>(shifted: Term<'a>, r: Term<'a>, q: &Polynomial) -> Term<'a> {
    // With twice the polynomial and half the power of two, the power is finite wherever the result is.
    let doubled = r.horner(r.coefficients(q).map(|coefficient| 2.0 * coefficient)).multiply_add(r, 2.0);
    let (ordinary, zero_exponent) = (doubled * power_of_two(shifted), r.rounder());
    // That is wrong if `n + bias - 1` is not positive, unless it has wrapped all the way around to zero.
    let is_tiny = shifted.is_within(zero_exponent - wrap(r) + 1.0, zero_exponent + 1.0);
    let [result] = is_tiny.rarely([ordinary], || {
        // `y` is the result in units of the least normal number, and is below 2. Adding 1 rounds a `y` below 1 as a
        // subnormal number is rounded, and doubling a greater one gives it the least exponent.
        let exponent = shifted.clamp(zero_exponent - f64::from(r.mantissa_bits() + 3), zero_exponent);
        let y = doubled * power_of_two(exponent + f64::from(r.bias() - 1));
        let result = ((y + y.greater(1.0)).to_bits() - r.encode(1.0)).decode();
        // Adding zero is fast even for a subnormal, and flushes it if the thread is in flush-to-zero mode.
        [result + 0.0]
    });
    result
}

/// The number of bit patterns of the sign and exponent fields together.
fn wrap(x: Term) -> f64 {
    f64::from(4 * (x.bias() + 1))
}

/// The range of `n` for [`scaled_polynomial`]. Its minimum gives zero with no branch, which keeps masked softmax fast.
fn exponent_range(x: Term) -> (f64, f64) {
    (f64::from(1 - x.bias()) - wrap(x), f64::from(x.bias()) + 1.25)
}

pub fn exp(x: Term) -> Term {
    let (least, greatest) = exponent_range(x);
    let (shifted, r) = reduce(x.clamp(least * LN_2, greatest * LN_2), 1.0, x.bias() - 1, true);
    scaled_polynomial(shifted, r, &EXP)
}

/// `exp(high + low)` for a tiny `low`, rounded in effect only once, so that a result which has few bits is exact.
pub fn extended_exp<'a>(high: Term<'a>, low: Term<'a>) -> Term<'a> {
    let clamped = high.clamp(least_exponent(high) * LN_2, f64::from(high.bias() + 2) * LN_2);
    let (shifted, r_high) = reduce(clamped, 1.0, 2 * high.bias(), false);
    let n = shifted - (high.rounder() + f64::from(2 * high.bias()));
    let r_low = n.multiply_add(-rest_of_ln2(high), low);
    let (r, sum) = (r_high + r_low, r_high + 1.0);
    let tail = r.evaluate(&EXPM1).multiply_add(r * r, (1.0 - sum) + r_high + r_low);
    let (first, second) = two_powers(shifted);
    (sum + tail) * first * second
}

pub fn exp2(x: Term) -> Term {
    let (least, greatest) = exponent_range(x);
    let (x, rounder) = (x.clamp(least, greatest), x.rounder() + f64::from(x.bias() - 1));
    let shifted = x + rounder;
    scaled_polynomial(shifted, x - (shifted - rounder), &EXP2)
}

fn small_expm1(r: Term) -> Term {
    r.evaluate(&EXPM1).multiply_add(r * r, r)
}

pub fn expm1(x: Term) -> Term {
    // Half the power of two is still finite where the result is about to overflow.
    let (shifted, r) = reduce(x.clamp(-40.0, (f64::from(x.bias()) + 1.25) * LN_2), 1.0, x.bias() - 1, true);
    let half_power = power_of_two(shifted);
    let half = half_power.multiply_add(small_expm1(r), half_power - 0.5);
    x.abs().is_below(two_to(-x.mantissa_bits() - 2)).select(x, half + half)
}

/// With `exp(-x) = p a / b`, for powers of two `a` and `b`, this is `b / (b + p a)`, in which nothing overflows.
pub fn logistic(x: Term) -> Term {
    let x = x.clamp((least_exponent(x) + 2.0) * LN_2, 40.0);
    let (shifted, r) = reduce(x, -1.0, 2 * x.bias(), true);
    let alternating: Vec<_> = x.coefficients(&EXP).zip([-1.0, 1.0].iter().cycle()).map(|(c, sign)| c * sign).collect();
    let p = r.horner(alternating.into_iter()).multiply_add(r, 1.0);
    let (a, inverse_of_b) = two_powers(shifted);
    let b = (x.constant(two_to(x.bias())).to_bits() - inverse_of_b.to_bits()).decode();
    b / p.multiply_add(a, b)
}

/// By the addition formula, since `tanh(n ln 2 / 2)` is `(2^n - 1) / (2^n + 1)`. Unlike a single rational function,
/// this never passes 1 and has no noise near it.
pub fn tanh(x: Term) -> Term {
    // Where `n` is large enough for the step's error to count, the result hardly depends on `r`.
    let (shifted, r) = reduce(x.clamp(-20.0, 20.0), 0.5, x.bias(), false);
    let square = r * r;
    let small = r * square.evaluate(&TANH).multiply_add(square, 1.0);
    let power = power_of_two(shifted);
    // A negative zero, when added, keeps the sign of a zero argument.
    let (less_one, plus_one) = (-(1.0 - power), power + 1.0);
    plus_one.multiply_add(small, less_one) / less_one.multiply_add(small, plus_one)
}

/// As `-expm1(log(erfc(x)))`: the logarithm is nearly a parabola, and its errors fade as the result nears 1.
pub fn erf(x: Term) -> Term {
    let magnitude = x.abs().at_most(x.pick(4.0, 6.0));
    let exponent = magnitude.evaluate(x.pick(&ERF, &ERF_DOUBLE)).multiply_add(magnitude, magnitude);
    let (shifted, r) = reduce(-exponent, 1.0, x.bias(), false);
    let power = power_of_two(shifted);
    (-power).multiply_add(small_expm1(r), 1.0 - power).or_sign_of(x)
}
