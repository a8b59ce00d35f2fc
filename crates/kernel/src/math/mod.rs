//! The math functions, written in the kernel language so that every backend gets the same ones.
//!
//! Each takes `F32` or `F64` values and gives a value of the same type. Results are within 4 units in the last place,
//! subnormal ones included, and follow C on NaN, infinities and signed zeros.
//!
//! Only rare arguments, such as a huge angle, take a branch or read a table. An `F32` function otherwise uses only 32-bit
//! floats and integers, so it keeps the full number of SIMD lanes.
//!
//! `reduction` has the range reductions, and `term` the wrapper that lets formulas be written with Rust's operators.

mod coefficients;
mod exponential;
mod logarithm;
mod power;
mod reduction;
mod term;
mod trigonometric;

use crate::{Builder, Value};

macro_rules! functions {
    ($($(#[$doc:meta])* $module:ident::$name:ident($($argument:ident),*);)*) => {$(
        $(#[$doc])*
        pub fn $name(builder: &mut Builder, $($argument: Value),*) -> Value {
            term::build(builder, [$($argument),*], |[$($argument),*]| $module::$name($($argument),*))
        }
    )*};
}

functions! {
    exponential::exp(x);
    exponential::exp2(x);
    exponential::expm1(x);
    exponential::logistic(x);
    exponential::tanh(x);
    exponential::erf(x);
    logarithm::log(x);
    logarithm::log2(x);
    logarithm::log1p(x);
    trigonometric::sin(x);
    trigonometric::cos(x);
    trigonometric::tan(x);
    /// As C's `atan2(a, b)`.
    trigonometric::atan2(a, b);
    power::cbrt(x);
    /// As C's `pow`.
    power::power(a, b);
    /// As C's `fmod`: exact, with the sign of the dividend.
    reduction::remainder(a, b);
}
