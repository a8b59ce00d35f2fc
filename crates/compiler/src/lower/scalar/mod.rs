//! Every element type and elementwise operation, in the five types that a kernel has.
//!
//! | Element | In a kernel |
//! |---|---|
//! | `Bool`, `F32`, `F64` | itself |
//! | an integer of 32 or 64 bits | its bits |
//! | a narrower integer | an `I32` with the same value |
//! | a narrower float | its encoding, in an `I32`: moving one is exact, and arithmetic goes through `F32` |

mod conversion;
mod float;
mod integer;
mod narrow;

pub(super) use conversion::convert;
use tenon_ir::{BinaryOp, Direction, ElementKind, ElementType, Function, Literal, Operation, Specials, UnaryOp};
use tenon_kernel::{Binary, Builder, Cell, Comparison, Index, Scalar, Value};

pub(super) fn cell(element: ElementType) -> Cell {
    match (element, element.bytes()) {
        (ElementType::F32, _) => Cell::F32,
        (ElementType::F64, _) => Cell::F64,
        (ElementType::I8, _) => Cell::I8,
        (ElementType::I16, _) => Cell::I16,
        (_, 1) => Cell::U8,
        (_, 2) => Cell::U16,
        (_, 4) => Cell::I32,
        _ => Cell::I64,
    }
}

fn scalar(element: ElementType) -> Scalar {
    if element == ElementType::Bool { Scalar::Bool } else { cell(element).scalar() }
}

pub(super) fn from_cell(builder: &mut Builder, element: ElementType, cell: Value) -> Value {
    if element.bits() < 8 { from_bits(builder, element, cell) } else { cell }
}

pub(super) fn to_cell(builder: &mut Builder, element: ElementType, value: Value) -> Value {
    if element.bits() < 8 { to_bits(builder, element, value) } else { value }
}

/// The element whose encoding is in the low bits of an integer.
fn from_bits(builder: &mut Builder, element: ElementType, bits: Value) -> Value {
    match element {
        ElementType::Bool => conversion::is_nonzero(builder, bits),
        _ if element.bits() >= 32 => builder.bitcast(bits, scalar(element)),
        _ if element.is_signed() => {
            let unused = (32 - element.bits()).into();
            let raised = builder.with_bits(Binary::ShiftLeft, bits, unused);
            builder.with_bits(Binary::ShiftRight, raised, unused)
        }
        _ => builder.with_bits(Binary::And, bits, (1 << element.bits()) - 1),
    }
}

/// The narrow element whose encoding starts at this bit of an `I32`.
pub(super) fn field(builder: &mut Builder, element: ElementType, word: Value, first_bit: Index) -> Value {
    if element.is_signed() {
        let unused = 32 - element.bits();
        let distance = builder.index_value(Index::from(i64::from(unused)) - first_bit, Scalar::I32);
        let raised = builder.binary(Binary::ShiftLeft, word, distance);
        return builder.with_bits(Binary::ShiftRight, raised, unused.into());
    }
    let distance = builder.index_value(first_bit, Scalar::I32);
    let lowered = builder.binary(Binary::ShiftRightUnsigned, word, distance);
    from_bits(builder, element, lowered)
}

/// An element's encoding, zero-extended.
fn to_bits(builder: &mut Builder, element: ElementType, value: Value) -> Value {
    match element {
        ElementType::Bool => convert(builder, element, ElementType::I32, value),
        _ if element.bits() >= 32 => builder.bitcast(value, scalar(element).integer()),
        _ if element.is_signed() => builder.with_bits(Binary::And, value, (1 << element.bits()) - 1),
        _ => value,
    }
}

pub(super) fn constant(builder: &mut Builder, literal: &Literal, position: usize) -> Value {
    let element = literal.ty().element;
    let bits = if element.is_signed() { literal.integer(position) as u64 } else { literal.bits(position) as u64 };
    builder.constant(scalar(element), bits)
}

/// Whether an integer of any type lies between 0 and `greatest`.
pub(super) fn is_between_zero_and(builder: &mut Builder, element: ElementType, value: Value, greatest: usize) -> Value {
    // Read as unsigned, a negative number is greater than any that its type can hold.
    let greatest = (greatest as i128).min(element.integer_range().1);
    let greatest = builder.constant(scalar(element), greatest as u64);
    let is_beyond = builder.compare(Comparison::LessUnsigned, greatest, value);
    builder.not(is_beyond)
}

/// Applies a function on scalars, such as a combiner.
pub(super) fn call(builder: &mut Builder, function: &Function, arguments: &[Value]) -> Vec<Value> {
    let mut values = vec![arguments[0]; function.value_count()];
    function.parameters().iter().zip(arguments).for_each(|(parameter, &argument)| values[parameter.index()] = argument);
    for instruction in function.instructions() {
        let operand = |operand: &tenon_ir::Value| (function.ty(*operand).element, values[operand.index()]);
        let (types, operands): (Vec<_>, Vec<_>) = instruction.operands.iter().map(operand).unzip();
        values[instruction.results[0].index()] = apply(builder, &instruction.operation, &types, &operands);
    }
    function.results().iter().map(|result| values[result.index()]).collect()
}

/// Applies an elementwise operation, a bitcast that keeps the width, or a scalar constant.
pub(super) fn apply(builder: &mut Builder, operation: &Operation, types: &[ElementType], operands: &[Value]) -> Value {
    match *operation {
        Operation::Constant(ref literal) => constant(builder, literal, 0),
        Operation::Select => builder.select(operands[0], operands[1], operands[2]),
        Operation::Convert(to) => convert(builder, types[0], to, operands[0]),
        Operation::Bitcast(to) => {
            let bits = to_bits(builder, types[0], operands[0]);
            from_bits(builder, to, bits)
        }
        Operation::ReducePrecision { exponent_bits, mantissa_bits } => {
            let bits = to_bits(builder, types[0], operands[0]);
            let reduced = narrow::reduce_precision(builder, types[0], bits, exponent_bits, mantissa_bits);
            builder.bitcast(reduced, scalar(types[0]))
        }
        Operation::Unary(UnaryOp::Real) => operands[0],
        Operation::Unary(UnaryOp::Imaginary) => constant(builder, &Literal::from_f64(types[0], 0.0), 0),
        Operation::Compare { direction, total_order } => compare(builder, types[0], direction, total_order, operands),
        _ => match (types[0].kind(), operation) {
            (ElementKind::Float, _) => on_floats(builder, operation, types[0], operands),
            (ElementKind::Bool, Operation::Unary(_)) => builder.not(operands[0]),
            (ElementKind::Bool, &Operation::Binary(op)) => match op {
                BinaryOp::And | BinaryOp::Multiply | BinaryOp::Minimum => builder.and(operands[0], operands[1]),
                BinaryOp::Xor => builder.xor(operands[0], operands[1]),
                _ => builder.or(operands[0], operands[1]),
            },
            (_, &Operation::Unary(op)) => integer::unary(builder, op, types[0], operands[0]),
            (_, &Operation::Binary(op)) => integer::binary(builder, op, types[0], operands[0], operands[1]),
            _ => {
                let product = builder.multiply(operands[0], operands[1]);
                integer::binary(builder, BinaryOp::Add, types[0], product, operands[2])
            }
        },
    }
}

/// The type in which arithmetic on a float is done.
fn arithmetic_type(element: ElementType) -> ElementType {
    // A format with no zero cannot take the result of an underflow.
    if matches!(element, ElementType::F64 | ElementType::F8E8M0Fnu) { ElementType::F64 } else { ElementType::F32 }
}

fn on_floats(builder: &mut Builder, operation: &Operation, element: ElementType, operands: &[Value]) -> Value {
    let wide = arithmetic_type(element);
    let operands: Vec<Value> = operands.iter().map(|&operand| convert(builder, element, wide, operand)).collect();
    let result = match *operation {
        Operation::Unary(op) => float::unary(builder, op, operands[0]),
        Operation::Binary(op) => float::binary(builder, op, operands[0], operands[1]),
        _ => builder.multiply_add(operands[0], operands[1], operands[2]),
    };
    if builder.scalar(result) == Scalar::Bool { result } else { convert(builder, wide, element, result) }
}

fn compare(
    builder: &mut Builder,
    element: ElementType,
    direction: Direction,
    total_order: bool,
    operands: &[Value],
) -> Value {
    let mut comparable = |value: Value| match element.kind() {
        ElementKind::Float if total_order => {
            // Flipping the magnitude of a negative float's bits gives an integer in the same order.
            let bits = if element.float_format().is_some_and(|format| format.specials == Specials::Ieee) {
                let bits = to_bits(builder, element, value);
                builder.with_bits(Binary::ShiftLeft, bits, 32u32.saturating_sub(element.bits()).into())
            } else {
                let wide = convert(builder, element, ElementType::F32, value);
                builder.bitcast(wide, Scalar::I32)
            };
            let sign = builder.with_bits(Binary::ShiftRight, bits, (builder.scalar(bits).bits() - 1).into());
            let flip = builder.with_bits(Binary::ShiftRightUnsigned, sign, 1);
            builder.xor(bits, flip)
        }
        ElementKind::Float => convert(builder, element, arithmetic_type(element), value),
        ElementKind::Bool => convert(builder, element, ElementType::I32, value),
        _ => value,
    };
    let (a, b) = (comparable(operands[0]), comparable(operands[1]));
    let is_unsigned = matches!(element, ElementType::U32 | ElementType::U64);
    let (a, b) = if matches!(direction, Direction::Greater | Direction::GreaterOrEqual) { (b, a) } else { (a, b) };
    match direction {
        Direction::Equal => builder.equal(a, b),
        Direction::NotEqual => builder.not_equal(a, b),
        Direction::Less | Direction::Greater if is_unsigned => builder.compare(Comparison::LessUnsigned, a, b),
        Direction::Less | Direction::Greater => builder.less(a, b),
        _ if is_unsigned => {
            let is_greater = builder.compare(Comparison::LessUnsigned, b, a);
            builder.not(is_greater)
        }
        _ => builder.less_or_equal(a, b),
    }
}
