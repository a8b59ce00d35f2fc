//! Elementwise formulas written with operators, for the passes that expand one operation into many.

use std::cell::RefCell;
use std::ops;

use tenon_ir::{BinaryOp, Builder, Direction, ElementType, Operation, TensorType, TypeError, UnaryOp, Value};

use crate::error::Result;

/// Shares a builder between [`Array`]s, and keeps the first error so that a formula needs no `?`.
pub(super) struct Formula<'a> {
    builder: RefCell<&'a mut Builder>,
    error: RefCell<Option<TypeError>>,
}

#[derive(Clone, Copy)]
pub(super) struct Array<'a, 'b> {
    formula: &'b Formula<'a>,
    pub value: Value,
}

impl<'a> Formula<'a> {
    /// Runs `write`, and gives its result unless something in it was ill-typed.
    pub fn build<T>(builder: &'a mut Builder, write: impl FnOnce(&Self) -> T) -> Result<T> {
        let formula = Self { builder: RefCell::new(builder), error: RefCell::default() };
        let result = write(&formula);
        formula.error.into_inner().map_or(Ok(result), |error| Err(error.into()))
    }

    pub fn array(&self, value: Value) -> Array<'a, '_> {
        Array { formula: self, value }
    }
}

/// The second operand of a formula's operation: an array, or a number that fills one.
pub(super) trait Operand<'a, 'b>: Copy {
    fn like(self, model: Array<'a, 'b>) -> Array<'a, 'b>;
}

impl<'a, 'b> Operand<'a, 'b> for Array<'a, 'b> {
    fn like(self, _: Self) -> Self {
        self
    }
}

impl<'a, 'b> Operand<'a, 'b> for f64 {
    fn like(self, model: Array<'a, 'b>) -> Array<'a, 'b> {
        model.with(|builder| builder.fill_like(model.value, self))
    }
}

/// An integer stands for its bits.
impl<'a, 'b> Operand<'a, 'b> for u64 {
    fn like(self, model: Array<'a, 'b>) -> Array<'a, 'b> {
        let ty = model.ty();
        model.with(|builder| builder.fill_bits(&ty, self.into()))
    }
}

macro_rules! unary {
    ($($name:ident $op:ident,)*) => {
        $(pub fn $name(self) -> Self {
            self.with(|builder| builder.unary(UnaryOp::$op, self.value))
        })*
    };
}

macro_rules! binary {
    ($method:ident, $kind:ident: $($name:ident $op:ident,)*) => {
        $(pub fn $name(self, other: impl Operand<'a, 'b>) -> Self {
            let other = other.like(self);
            self.with(|builder| builder.$method($kind::$op, self.value, other.value))
        })*
    };
}

impl<'a, 'b> Array<'a, 'b> {
    /// Calls `build` with the formula's builder, and wraps the value that it returns.
    pub fn with(self, build: impl FnOnce(&mut Builder) -> Result<Value, TypeError>) -> Self {
        let value = build(&mut self.formula.builder.borrow_mut()).unwrap_or_else(|error| {
            self.formula.error.borrow_mut().get_or_insert(error);
            self.value
        });
        Self { value, ..self }
    }

    pub fn ty(self) -> TensorType {
        self.formula.builder.borrow().ty(self.value).clone()
    }

    pub fn filled(self, number: impl Operand<'a, 'b>) -> Self {
        number.like(self)
    }

    pub fn apply(self, operation: Operation) -> Self {
        self.with(|builder| builder.single(operation, &[self.value]))
    }

    pub fn convert(self, element: ElementType) -> Self {
        self.with(|builder| builder.convert(self.value, element))
    }

    pub fn bitcast(self, element: ElementType) -> Self {
        self.with(|builder| builder.bitcast(self.value, element))
    }

    pub fn reshape(self, shape: &[usize]) -> Self {
        self.with(|builder| builder.reshape(self.value, shape))
    }

    /// A scalar repeated to fill a shape.
    pub fn broadcast_scalar(self, shape: &[usize]) -> Self {
        self.with(|builder| builder.broadcast(self.value, shape, &[]))
    }

    /// Picks by this array of conditions.
    pub fn select(self, if_true: impl Operand<'a, 'b>, if_false: Self) -> Self {
        let if_true = if_true.like(if_false);
        self.with(|builder| builder.select(self.value, if_true.value, if_false.value))
    }

    pub fn is_infinite(self) -> Self {
        self.abs().equal(f64::INFINITY)
    }

    unary! { abs Abs, cos Cos, exp Exp, expm1 Expm1, log Log, log1p Log1p, sin Sin, sqrt Sqrt, tanh Tanh, }
    binary! { binary, BinaryOp:
        atan2 Atan2, maximum Maximum, minimum Minimum, power Power, shift_right_arithmetic ShiftRightArithmetic,
    }
    binary! { compare, Direction: equal Equal, less Less, greater Greater, }
}

macro_rules! operators {
    ($($operator:ident $method:ident $op:ident,)*) => {
        $(impl<'a, 'b, T: Operand<'a, 'b>> ops::$operator<T> for Array<'a, 'b> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                let other = other.like(self);
                self.with(|builder| builder.binary(BinaryOp::$op, self.value, other.value))
            }
        })*
    };
}

operators! {
    Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, BitAnd bitand And, BitOr bitor Or,
    BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRightLogical,
}

impl ops::Neg for Array<'_, '_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply(Operation::Unary(UnaryOp::Negate))
    }
}

impl ops::Not for Array<'_, '_> {
    type Output = Self;

    fn not(self) -> Self {
        self.apply(Operation::Unary(UnaryOp::Not))
    }
}
