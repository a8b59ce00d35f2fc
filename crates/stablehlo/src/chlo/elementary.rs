//! Inverse trigonometric and hyperbolic functions of real numbers, in forms that neither cancel nor overflow early.

use std::f64::consts::LN_2;

use super::term::Term;

/// Past this, `x * x + 1` rounds to `x * x` in any format.
const LARGE: f64 = (1u64 << 28) as f64;
/// Past this, `exp(-x)` is lost beside `exp(x)` in any format.
const ONE_SIDED: f64 = 20.0;

/// `sqrt(1 - x * x)`
fn other_leg(x: Term) -> Term {
    ((1.0 - x) * (1.0 + x)).sqrt()
}

pub fn asin(x: Term) -> Term {
    x.atan2(other_leg(x))
}

pub fn acos(x: Term) -> Term {
    other_leg(x).atan2(x)
}

pub fn atan(x: Term) -> Term {
    x.atan2(1.0)
}

pub fn asinh(x: Term) -> Term {
    let size = x.abs();
    let square = size * size;
    x.sign() * (size + square / (1.0 + (1.0 + square).sqrt())).log1p().unless(size.above(LARGE), size.log() + LN_2)
}

pub fn acosh(x: Term) -> Term {
    let excess = x - 1.0;
    (excess + excess.sqrt() * (x + 1.0).sqrt()).log1p().unless(x.above(LARGE), x.log() + LN_2)
}

pub fn atanh(x: Term) -> Term {
    let size = x.abs();
    x.sign() * 0.5 * (2.0 * size / (1.0 - size)).log1p()
}

/// `exp(x) / 2` for a large `x`, even where `exp(x)` overflows.
fn half_exponential(x: Term) -> Term {
    // A little over `ln 2`, and short enough to be subtracted exactly.
    const STEP: f64 = 45.0 / 64.0;
    (x - STEP).exp() * (0.5 * STEP.exp())
}

pub fn sinh(x: Term) -> Term {
    let size = x.abs();
    let growth = size.expm1();
    x.sign() * (0.5 * (growth + growth / (growth + 1.0))).unless(size.above(ONE_SIDED), half_exponential(size))
}

pub fn cosh(x: Term) -> Term {
    let size = x.abs();
    let exponential = size.exp();
    (0.5 * exponential + 0.5 / exponential).unless(size.above(ONE_SIDED), half_exponential(size))
}
