//! Elementwise functions of complex numbers, in terms of their parts.

use std::f64::consts::{LN_2, LOG2_E};
use std::ops::{Add, Mul, Neg};

use smallvec::smallvec;
use tenon_ir::{BinaryOp, Direction, ElementType, Operation, UnaryOp, Values};

use crate::rewrite::formula::Array;

#[derive(Clone, Copy)]
pub(super) struct Complex<'a, 'b> {
    real: Array<'a, 'b>,
    imaginary: Array<'a, 'b>,
}

/// The parts of the result, or the result itself if it is not complex. Nothing if there is no formula.
pub(super) fn apply(operation: &Operation, operands: &[Complex]) -> Values {
    let (z, w) = (operands[0], operands[operands.len().min(2) - 1]);
    let result = match operation {
        Operation::Compare { direction, .. } => return smallvec![z.compare(*direction, w).value],
        Operation::MultiplyAdd => z * w + operands[2],
        Operation::Unary(op) => match op {
            UnaryOp::Abs => return smallvec![z.abs().value],
            UnaryOp::Negate => -z,
            UnaryOp::Sign => z.is_zero().select_complex(z, z.map(|part| part / z.abs())),
            UnaryOp::Exp => z.exp(),
            UnaryOp::Exp2 => z.map(|part| part * LN_2).exp(),
            UnaryOp::Expm1 => z.expm1(),
            UnaryOp::Log => z.log(),
            UnaryOp::Log2 => z.log().map(|part| part * LOG2_E),
            UnaryOp::Log1p => z.log1p(),
            UnaryOp::Logistic => z.constant(1.0).divide(z.constant(1.0) + (-z).exp()),
            UnaryOp::Sqrt => z.sqrt(),
            UnaryOp::Rsqrt => z.constant(1.0).divide(z.sqrt()),
            UnaryOp::Cbrt => z.power(z.constant(1.0 / 3.0)),
            UnaryOp::Sin => Complex::new(z.real.sin() * cosh(z.imaginary), z.real.cos() * sinh(z.imaginary)),
            UnaryOp::Cos => Complex::new(z.real.cos() * cosh(z.imaginary), -(z.real.sin() * sinh(z.imaginary))),
            UnaryOp::Tan => -z.times_i().tanh().times_i(),
            UnaryOp::Tanh => z.tanh(),
            _ => return Values::new(),
        },
        Operation::Binary(op) => match op {
            BinaryOp::Add => z + w,
            BinaryOp::Subtract => Complex::new(z.real - w.real, z.imaginary - w.imaginary),
            BinaryOp::Multiply => z * w,
            BinaryOp::Divide => z.divide(w),
            BinaryOp::Power => z.power(w),
            BinaryOp::Maximum => z.compare(Direction::GreaterOrEqual, w).select_complex(z, w),
            BinaryOp::Minimum => z.compare(Direction::LessOrEqual, w).select_complex(z, w),
            BinaryOp::Atan2 => -(w + z.times_i()).divide((w * w + z * z).sqrt()).log().times_i(),
            _ => return Values::new(),
        },
        _ => return Values::new(),
    };
    smallvec![result.real.value, result.imaginary.value]
}

/// Half of `exp(|x|)`, which is finite for a little longer than `exp(|x|)`.
fn half_exp<'a, 'b>(x: Array<'a, 'b>) -> Array<'a, 'b> {
    let root = (x.abs() * 0.5).exp();
    root * 0.5 * root
}

fn cosh<'a, 'b>(x: Array<'a, 'b>) -> Array<'a, 'b> {
    half_exp(x) + x.filled(0.25) / half_exp(x)
}

fn sinh<'a, 'b>(x: Array<'a, 'b>) -> Array<'a, 'b> {
    x.tanh() * cosh(x)
}

impl<'a, 'b> Array<'a, 'b> {
    fn select_complex(self, if_true: Complex<'a, 'b>, if_false: Complex<'a, 'b>) -> Complex<'a, 'b> {
        Complex::new(self.select(if_true.real, if_false.real), self.select(if_true.imaginary, if_false.imaginary))
    }

    /// This array, whose sign bits are clear, with the signs of another.
    fn with_sign_of(self, other: Self) -> Self {
        let integer = if self.ty().element == ElementType::F32 { ElementType::I32 } else { ElementType::I64 };
        other.bitcast(integer).less(0u64).select(-self, self)
    }
}

impl<'a, 'b> Complex<'a, 'b> {
    pub fn new(real: Array<'a, 'b>, imaginary: Array<'a, 'b>) -> Self {
        Self { real, imaginary }
    }

    fn constant(self, real: f64) -> Self {
        Self::new(self.real.filled(real), self.real.filled(0.0))
    }

    fn map(self, function: impl Fn(Array<'a, 'b>) -> Array<'a, 'b>) -> Self {
        Self::new(function(self.real), function(self.imaginary))
    }

    fn times_i(self) -> Self {
        Self::new(-self.imaginary, self.real)
    }

    fn is_zero(self) -> Array<'a, 'b> {
        self.real.equal(0.0) & self.imaginary.equal(0.0)
    }

    fn is_infinite(self) -> Array<'a, 'b> {
        self.real.is_infinite() | self.imaginary.is_infinite()
    }

    /// Orders by the real parts, then by the imaginary ones.
    fn compare(self, direction: Direction, other: Self) -> Array<'a, 'b> {
        let compare =
            |a: Array<'a, 'b>, b: Array<'a, 'b>| a.with(|builder| builder.compare(direction, a.value, b.value));
        self.real.equal(other.real).select(compare(self.imaginary, other.imaginary), compare(self.real, other.real))
    }

    /// The greater magnitude of the two parts, and the lesser one over it. Squaring that cannot overflow.
    fn scale_and_ratio(self) -> (Array<'a, 'b>, Array<'a, 'b>) {
        let (a, b) = (self.real.abs(), self.imaginary.abs());
        (a.maximum(b), a.equal(b).select(1.0, a.minimum(b) / a.maximum(b)))
    }

    fn abs(self) -> Array<'a, 'b> {
        let (scale, ratio) = self.scale_and_ratio();
        self.is_infinite().select(f64::INFINITY, scale * (ratio * ratio + 1.0).sqrt())
    }

    /// Smith's method, with C's results for a zero divisor and for an infinite one.
    fn divide(self, divisor: Self) -> Self {
        let flip = divisor.real.abs().less(divisor.imaginary.abs());
        let [n, d] = [self, divisor].map(|z| flip.select_complex(-z.times_i(), z));
        let ratio = d.imaginary / d.real;
        let scale = d.real + d.imaginary * ratio;
        let quotient = Self::new((n.real + n.imaginary * ratio) / scale, (n.imaginary - n.real * ratio) / scale);
        let is_finite = (self.real.abs() + self.imaginary.abs()).less(f64::INFINITY);
        let quotient = (divisor.is_infinite() & is_finite).select_complex(self.constant(0.0), quotient);
        divisor.is_zero().select_complex(self.map(|part| part / divisor.real), quotient)
    }

    fn exp(self) -> Self {
        // The product can be finite when the exponential is not.
        let (whole, root) = (self.real.exp(), (self.real * 0.5).exp());
        let scale = |factor: Array<'a, 'b>| whole.is_infinite().select(root * factor * root, whole * factor);
        let imaginary = self.imaginary.equal(0.0).select(self.imaginary, scale(self.imaginary.sin()));
        Self::new(scale(self.imaginary.cos()), imaginary)
    }

    fn expm1(self) -> Self {
        let (half_sine, exp) = ((self.imaginary * 0.5).sin(), self.exp());
        let near_zero = self.real.expm1() * self.imaginary.cos() - half_sine * half_sine * 2.0;
        Self::new(self.real.greater(1.0).select(exp.real - 1.0, near_zero), exp.imaginary)
    }

    fn log(self) -> Self {
        let (scale, ratio) = self.scale_and_ratio();
        let real = self.is_infinite().select(f64::INFINITY, scale.log() + (ratio * ratio).log1p() * 0.5);
        Self::new(real, self.imaginary.atan2(self.real))
    }

    fn log1p(self) -> Self {
        let Self { real: x, imaginary: y } = self;
        let plain = Self::new(x + 1.0, y).log();
        let near_zero = (x * (x + 2.0) + y * y).log1p() * 0.5;
        Self::new(x.abs().maximum(y.abs()).less(0.5).select(near_zero, plain.real), plain.imaginary)
    }

    fn sqrt(self) -> Self {
        let Self { real: x, imaginary: y } = self;
        let (scale, ratio) = self.scale_and_ratio();
        let share = x.abs().equal(scale).select(1.0, ratio);
        let large = scale.sqrt() * ((share + (ratio * ratio + 1.0).sqrt()) * 0.5).sqrt();
        let small = large.equal(0.0).select(0.0, y.abs() / (large * 2.0));
        let root = x.less(0.0).select_complex(Self::new(small, large), Self::new(large, small));
        let root = y.is_infinite().select_complex(Self::new(y.abs(), y.abs()), root);
        Self::new(root.real, root.imaginary.with_sign_of(y))
    }

    fn power(self, exponent: Self) -> Self {
        let (length, angle) = (self.abs(), self.imaginary.atan2(self.real));
        let magnitude = length.power(exponent.real) * (-(exponent.imaginary * angle)).exp();
        let phase_shift = exponent.imaginary.equal(0.0).select(0.0, exponent.imaginary * length.log());
        let phase = exponent.real * angle + phase_shift;
        let result = Self::new(magnitude * phase.cos(), phase.equal(0.0).select(phase, magnitude * phase.sin()));
        let result = (self.is_zero() & exponent.real.greater(0.0)).select_complex(self.constant(0.0), result);
        exponent.is_zero().select_complex(self.constant(1.0), result)
    }

    /// Both terms of the usual quotient are divided by `cosh(x)^2`, so that neither overflows.
    fn tanh(self) -> Self {
        let (tanh, sine, cosine) = (self.real.tanh(), self.imaginary.sin(), self.imaginary.cos());
        let secant = self.real.filled(1.0) / cosh(self.real);
        let denominator = tanh * tanh + (cosine * secant) * (cosine * secant);
        let quotient = Self::new(tanh / denominator, sine * cosine * secant * secant / denominator);
        // The limit is the same for any imaginary part, even one that has no sine.
        let is_limit = self.real.is_infinite() & !sine.equal(sine);
        is_limit.select_complex(Self::new(tanh, tanh.filled(0.0)), quotient)
    }
}

impl Add for Complex<'_, '_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::new(self.real + other.real, self.imaginary + other.imaginary)
    }
}

impl Mul for Complex<'_, '_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self::new(
            self.real * other.real - self.imaginary * other.imaginary,
            self.real * other.imaginary + self.imaginary * other.real,
        )
    }
}

impl Neg for Complex<'_, '_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.map(Neg::neg)
    }
}
