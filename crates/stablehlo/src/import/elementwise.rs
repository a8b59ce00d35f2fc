//! Arithmetic and conversions.

use tenon_ir::{self as ir, BinaryOp, Builder, Direction, UnaryOp, Value};

use super::exactly;
use crate::error::Result;
use crate::syntax::Operation;

pub fn unary_op(name: &str) -> Option<UnaryOp> {
    Some(match name {
        "abs" => UnaryOp::Abs,
        "cbrt" => UnaryOp::Cbrt,
        "ceil" => UnaryOp::Ceil,
        "cosine" => UnaryOp::Cos,
        "count_leading_zeros" => UnaryOp::CountLeadingZeros,
        "exp2" => UnaryOp::Exp2,
        "exponential" => UnaryOp::Exp,
        "exponential_minus_one" => UnaryOp::Expm1,
        "floor" => UnaryOp::Floor,
        "imag" => UnaryOp::Imaginary,
        "is_finite" => UnaryOp::IsFinite,
        "log" => UnaryOp::Log,
        "log2" => UnaryOp::Log2,
        "log_plus_one" => UnaryOp::Log1p,
        "logistic" => UnaryOp::Logistic,
        "negate" => UnaryOp::Negate,
        "not" => UnaryOp::Not,
        "popcnt" => UnaryOp::PopulationCount,
        "real" => UnaryOp::Real,
        "round_nearest_afz" => UnaryOp::RoundHalfAway,
        "round_nearest_even" => UnaryOp::RoundHalfEven,
        "rsqrt" => UnaryOp::Rsqrt,
        "sign" => UnaryOp::Sign,
        "sine" => UnaryOp::Sin,
        "sqrt" => UnaryOp::Sqrt,
        "tan" => UnaryOp::Tan,
        "tanh" => UnaryOp::Tanh,
        _ => return None,
    })
}

pub fn binary_op(name: &str) -> Option<BinaryOp> {
    Some(match name {
        "add" => BinaryOp::Add,
        "and" => BinaryOp::And,
        "atan2" => BinaryOp::Atan2,
        "complex" => BinaryOp::Complex,
        "divide" => BinaryOp::Divide,
        "maximum" => BinaryOp::Maximum,
        "minimum" => BinaryOp::Minimum,
        "multiply" => BinaryOp::Multiply,
        "or" => BinaryOp::Or,
        "power" => BinaryOp::Power,
        "remainder" => BinaryOp::Remainder,
        "shift_left" => BinaryOp::ShiftLeft,
        "shift_right_arithmetic" => BinaryOp::ShiftRightArithmetic,
        "shift_right_logical" => BinaryOp::ShiftRightLogical,
        "subtract" => BinaryOp::Subtract,
        "xor" => BinaryOp::Xor,
        _ => return None,
    })
}

/// The `x` of `1 / (1 + exp(-x))`, which is how JAX spells the logistic function. Taken literally, that overflows
/// where the result is still a subnormal number.
pub fn logistic_argument(function: &ir::Function, op: BinaryOp, operands: &[Value]) -> Option<Value> {
    let (BinaryOp::Divide, &[dividend, divisor]) = (op, operands) else { return None };
    let is_one = |value| function.splat(value).is_some_and(|it| it.ty().element.is_float() && it.float(0) == 1.0);
    let operands_of = |value, operation: ir::Operation| {
        function.definition(value).filter(|it| it.operation == operation).map(|it| &it.operands)
    };
    let terms = operands_of(divisor, ir::Operation::Binary(BinaryOp::Add))?;
    let negated = operands_of(terms[1], ir::Operation::Unary(UnaryOp::Exp))?[0];
    let argument = operands_of(negated, ir::Operation::Unary(UnaryOp::Negate))?[0];
    (is_one(dividend) && is_one(terms[0]) && function.ty(dividend) == function.ty(divisor)).then_some(argument)
}

pub fn compare(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Value> {
    let [left, _] = exactly(operands)?;
    let direction =
        operation.required("comparison_direction", "EQ, NE, LT, LE, GT or GE", |it| match it.text()? {
            b"EQ" => Some(Direction::Equal),
            b"NE" => Some(Direction::NotEqual),
            b"LT" => Some(Direction::Less),
            b"LE" => Some(Direction::LessOrEqual),
            b"GT" => Some(Direction::Greater),
            b"GE" => Some(Direction::GreaterOrEqual),
            _ => None,
        })?;
    let total = operation.optional("compare_type", "a type of comparison", |it| match it.text()? {
        b"NOTYPE" | b"FLOAT" | b"SIGNED" | b"UNSIGNED" => Some(false),
        b"TOTALORDER" => Some(true),
        _ => None,
    })?;
    let total_order = total == Some(true) && !builder.ty(left).element.is_integer();
    Ok(builder.single(ir::Operation::Compare { direction, total_order }, operands)?)
}

/// Gives a scalar the shape of `model`, and leaves any other operand to the typing rules.
fn spread(builder: &mut Builder, operand: Value, model: Value) -> Result<Value> {
    let shape = builder.ty(model).shape.clone();
    if builder.ty(operand).rank() == 0 { Ok(builder.broadcast(operand, &shape, &[])?) } else { Ok(operand) }
}

pub fn select(builder: &mut Builder, _: &Operation, operands: &[Value]) -> Result<Value> {
    let [condition, if_true, if_false] = exactly(operands)?;
    let condition = spread(builder, condition, if_true)?;
    Ok(builder.select(condition, if_true, if_false)?)
}

pub fn clamp(builder: &mut Builder, _: &Operation, operands: &[Value]) -> Result<Value> {
    let [least, operand, greatest] = exactly(operands)?;
    let (least, greatest) = (spread(builder, least, operand)?, spread(builder, greatest, operand)?);
    let raised = builder.binary(BinaryOp::Maximum, operand, least)?;
    Ok(builder.binary(BinaryOp::Minimum, raised, greatest)?)
}

pub fn multiply_add(builder: &mut Builder, _: &Operation, operands: &[Value]) -> Result<Value> {
    let [left, right, addend] = exactly(operands)?;
    if builder.ty(left).element.is_float() {
        return Ok(builder.single(ir::Operation::MultiplyAdd, operands)?);
    }
    let product = builder.binary(BinaryOp::Multiply, left, right)?;
    Ok(builder.binary(BinaryOp::Add, product, addend)?)
}

pub fn convert(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Value> {
    Ok(builder.convert(exactly::<1>(operands)?[0], operation.declared(0)?.element)?)
}

pub fn bitcast(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Value> {
    Ok(builder.bitcast(exactly::<1>(operands)?[0], operation.declared(0)?.element)?)
}

pub fn reduce_precision(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Value> {
    // No format has as many as 64 bits in a field, and any count past a format's own keeps them all.
    let bits = |name| operation.size(name).map(|bits| bits.min(64) as u32);
    let (exponent_bits, mantissa_bits) = (bits("exponent_bits")?, bits("mantissa_bits")?);
    Ok(builder.single(ir::Operation::ReducePrecision { exponent_bits, mantissa_bits }, operands)?)
}
