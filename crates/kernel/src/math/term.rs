//! Values that carry their builder, so that formulas can be written with ordinary operators.

use std::cell::RefCell;
use std::mem::take;
use std::ops;

use crate::{Binary, Builder, Comparison, Scalar, Unary, Value};

#[derive(Clone, Copy)]
pub struct Term<'a> {
    builder: &'a RefCell<Builder>,
    value: Value,
}

/// Coefficients for each type, lowest power first.
pub struct Polynomial {
    pub single: &'static [f64],
    pub double: &'static [f64],
}

/// A term, or a number that takes the type of the term beside it.
pub trait Operand: Copy {
    fn beside(self, other: Term) -> Value;
}

impl Operand for Term<'_> {
    fn beside(self, _: Term) -> Value {
        self.value
    }
}

impl Operand for f64 {
    fn beside(self, other: Term) -> Value {
        other.constant(self).value
    }
}

/// Stands for its bits, whatever the type.
impl Operand for u64 {
    fn beside(self, other: Term) -> Value {
        let ty = other.scalar();
        other.builder.borrow_mut().constant(ty, self)
    }
}

/// Adds a formula of some values to `builder`.
pub fn build<const N: usize>(
    builder: &mut Builder,
    arguments: [Value; N],
    formula: impl for<'a> FnOnce([Term<'a>; N]) -> Term<'a>,
) -> Value {
    let shared = RefCell::new(take(builder));
    let result = formula(arguments.map(|value| Term { builder: &shared, value })).value;
    *builder = shared.into_inner();
    result
}

/// 2 to a power that an `f64` holds as a normal number.
pub fn two_to(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// Facts about a float's type.
impl Term<'_> {
    pub fn scalar(self) -> Scalar {
        self.builder.borrow().scalar(self.value)
    }

    pub fn is_single(self) -> bool {
        self.scalar().bits() == 32
    }

    /// `single` for a 32-bit term, and `double` otherwise.
    pub fn pick<T>(self, single: T, double: T) -> T {
        if self.is_single() { single } else { double }
    }

    pub fn mantissa_bits(self) -> i32 {
        self.pick(23, 52)
    }

    pub fn bias(self) -> i32 {
        self.pick(127, 1023)
    }

    pub fn encode(self, number: f64) -> u64 {
        self.pick(Scalar::F32, Scalar::F64).encode(number)
    }

    pub fn mantissa_mask(self) -> u64 {
        (1 << self.mantissa_bits()) - 1
    }

    pub fn exponent_mask(self) -> u64 {
        self.encode(f64::INFINITY)
    }

    pub fn least_normal(self) -> f64 {
        two_to(1 - self.bias())
    }

    /// Adding this to a much smaller number rounds that to an integer, which then lies in the sum's low bits.
    pub fn rounder(self) -> f64 {
        1.5 * two_to(self.mantissa_bits())
    }
}

impl<'a> Term<'a> {
    fn emit(self, emit: impl FnOnce(&mut Builder) -> Value) -> Self {
        Self { value: emit(&mut self.builder.borrow_mut()), ..self }
    }

    fn unary(self, op: Unary, to: Scalar) -> Self {
        self.emit(|builder| builder.unary(op, to, self.value))
    }

    fn binary(self, op: Binary, other: impl Operand) -> Self {
        let other = other.beside(self);
        self.emit(|builder| builder.binary(op, self.value, other))
    }

    fn compare(self, comparison: Comparison, a: impl Operand, b: impl Operand) -> Self {
        let (a, b) = (a.beside(self), b.beside(self));
        self.emit(|builder| builder.compare(comparison, a, b))
    }

    /// A float of this term's width.
    pub fn constant(self, number: f64) -> Self {
        let ty = self.pick(Scalar::F32, Scalar::F64);
        self.emit(|builder| builder.float(ty, number))
    }

    pub fn to_bits(self) -> Self {
        self.unary(Unary::Bitcast, self.scalar().integer())
    }

    /// The float that these bits encode.
    pub fn decode(self) -> Self {
        self.unary(Unary::Bitcast, self.pick(Scalar::F32, Scalar::F64))
    }

    /// The float nearest to this integer.
    pub fn to_float(self) -> Self {
        self.unary(Unary::Convert, self.pick(Scalar::F32, Scalar::F64))
    }

    pub fn shift_right_unsigned(self, count: i32) -> Self {
        self.binary(Binary::ShiftRightUnsigned, count as u64)
    }

    pub fn round(self) -> Self {
        self.unary(Unary::RoundEven, self.scalar())
    }

    pub fn truncate(self) -> Self {
        self.unary(Unary::Truncate, self.scalar())
    }

    pub fn abs(self) -> Self {
        self.emit(|builder| builder.abs(self.value))
    }

    /// Negative if this or `other` is.
    pub fn or_sign_of(self, other: Self) -> Self {
        self.emit(|builder| builder.with_sign_of(self.value, other.value))
    }

    /// `self * factor + addend`, rounded once.
    pub fn multiply_add(self, factor: impl Operand, addend: impl Operand) -> Self {
        let (factor, addend) = (factor.beside(self), addend.beside(self));
        self.emit(|builder| builder.multiply_add(self.value, factor, addend))
    }

    /// Gives `other` if either is NaN.
    pub fn lesser(self, other: impl Operand) -> Self {
        self.binary(Binary::Lesser, other)
    }

    /// Gives `other` if either is NaN.
    pub fn greater(self, other: impl Operand) -> Self {
        self.binary(Binary::Greater, other)
    }

    /// Keeps NaN.
    pub fn at_most(self, limit: f64) -> Self {
        self.constant(limit).lesser(self)
    }

    /// Keeps NaN.
    pub fn clamp(self, least: f64, greatest: f64) -> Self {
        self.constant(least).greater(self.at_most(greatest))
    }

    pub fn equals(self, other: impl Operand) -> Self {
        self.compare(Comparison::Equal, self, other)
    }

    pub fn differs_from(self, other: impl Operand) -> Self {
        self.compare(Comparison::NotEqual, self, other)
    }

    pub fn is_below(self, other: impl Operand) -> Self {
        self.compare(Comparison::Less, self, other)
    }

    pub fn is_above(self, other: impl Operand) -> Self {
        self.compare(Comparison::Less, other, self)
    }

    /// Whether this is NaN, or not at least `least` and below `end`, which are positive. It takes two integer steps.
    pub fn is_outside(self, least: f64, end: f64) -> Self {
        let (least, end, sign) = (self.encode(least), self.encode(end), self.encode(-0.0));
        // Wrapping around moves the range to the bottom of the signed integers.
        (self.to_bits() + (sign - least)).is_above(sign + (end - least) - 1)
    }

    /// The opposite of [`is_outside`](Self::is_outside), at the same cost.
    pub fn is_within(self, least: f64, end: f64) -> Self {
        let (least, end, sign) = (self.encode(least), self.encode(end), self.encode(-0.0));
        (self.to_bits() + (sign - least)).is_below(sign + (end - least))
    }

    /// `if_true` where this condition holds.
    pub fn select(self, if_true: Self, if_false: impl Operand) -> Self {
        let if_false = if_false.beside(if_true);
        self.emit(|builder| builder.select(self.value, if_true.value, if_false))
    }

    /// `c0 + c1 x + c2 x^2 + ...`
    pub fn horner(self, coefficients: impl DoubleEndedIterator<Item = f64>) -> Self {
        let terms = coefficients.rev().map(|coefficient| self.constant(coefficient));
        terms.reduce(|higher, coefficient| higher.multiply_add(self, coefficient)).expect("a polynomial has terms")
    }

    pub fn coefficients(self, polynomial: &Polynomial) -> impl DoubleEndedIterator<Item = f64> + use<> {
        self.pick(polynomial.single, polynomial.double).iter().copied()
    }

    pub fn evaluate(self, polynomial: &Polynomial) -> Self {
        self.horner(self.coefficients(polynomial))
    }

    /// As [`Builder::rarely`], with this as the condition.
    pub fn rarely<const N: usize>(self, otherwise: [Self; N], compute: impl FnOnce() -> [Self; N]) -> [Self; N] {
        let mut builder = self.builder.take();
        let results = builder.rarely(self.value, &otherwise.map(|it| it.value), |builder| self.lend(builder, compute));
        self.builder.replace(builder);
        std::array::from_fn(|position| Self { value: results[position], ..self })
    }

    /// Applies `step` `count` times, in a loop.
    pub fn repeat(self, count: usize, step: impl FnOnce(Self) -> Self) -> Self {
        let mut builder = self.builder.take();
        let results = builder.repeat(count, &[self.value], |builder, _, state| {
            self.lend(builder, || [step(Self { value: state[0], ..self })])
        });
        self.builder.replace(builder);
        Self { value: results[0], ..self }
    }

    /// Puts `builder` back where terms look for it, while `compute` runs.
    fn lend<const N: usize>(self, builder: &mut Builder, compute: impl FnOnce() -> [Self; N]) -> Vec<Value> {
        self.builder.replace(take(builder));
        let results = compute().map(|term| term.value);
        *builder = self.builder.take();
        results.into()
    }

    /// The rounded sum, and exactly what rounding lost.
    pub fn sum_and_error(self, other: Self) -> (Self, Self) {
        let sum = self + other;
        let share = sum - self;
        (sum, (self - (sum - share)) + (other - share))
    }

    /// The rounded product, and exactly what rounding lost.
    pub fn product_and_error(self, other: Self) -> (Self, Self) {
        let product = self * other;
        (product, self.multiply_add(other, -product))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        impl<T: Operand> ops::$trait<T> for Term<'_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Binary::$op, other)
            }
        }

        impl<'a> ops::$trait<Term<'a>> for f64 {
            type Output = Term<'a>;

            fn $method(self, other: Term<'a>) -> Term<'a> {
                other.constant(self).binary(Binary::$op, other)
            }
        }
    )*};
}

operators! {
    Add add Add,
    Sub sub Subtract,
    Mul mul Multiply,
    Div div Divide,
    BitAnd bitand And,
    BitOr bitor Or,
    BitXor bitxor Xor,
}

impl ops::Shl<i32> for Term<'_> {
    type Output = Self;

    fn shl(self, count: i32) -> Self {
        self.binary(Binary::ShiftLeft, count as u64)
    }
}

impl ops::Shr<i32> for Term<'_> {
    type Output = Self;

    fn shr(self, count: i32) -> Self {
        self.binary(Binary::ShiftRight, count as u64)
    }
}

impl ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.emit(|builder| builder.negate(self.value))
    }
}
