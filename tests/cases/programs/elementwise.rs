//! Every elementwise operation on every type that it accepts, on special values and random ones.

use fastrand::Rng;
use tenon_ir::{BinaryOp, Builder, Direction, ElementType, Literal, Module, Operation, TensorType, UnaryOp};

use super::comparison::Tolerance;
use crate::harness::fault;

/// Odd, so that there is a ragged end for every width.
const COUNT: usize = 601;

fn samples(element: ElementType, operand: usize, random: &mut Rng) -> Literal {
    let numbers =
        [0.0, -0.0, 1.0, -1.0, 2.0, 0.5, -2.5, 3.0, 31.0, 64.0, 0.49999997, 2147483648.0, -1e19, 1e-40, f64::NAN];
    let mut special: Vec<u128> = (numbers.into_iter().chain([f64::INFINITY, f64::NEG_INFINITY]))
        .map(|number| Literal::from_f64(element, number).bits(0))
        .collect();
    special.push(1);
    let bits = |at: usize| match at / special.len() {
        // The first two operands meet in every pair of special values.
        row if row < special.len() && element.is_complex() => Literal::from_f64(element, 0.75).bits(0),
        row if row < special.len() => special[if operand == 1 { row } else { at % special.len() }],
        _ if element.is_complex() => {
            let [real, imaginary] = [(); 2].map(|()| Literal::from_f64(element, random.f64() * 6.0 - 3.0).bits(0));
            real | imaginary << (element.bits() / 2)
        }
        _ if random.bool() => random.u128(..),
        _ => Literal::from_f64(element, (random.f64() - 0.5) * 24.0).bits(0),
    };
    let bytes = (0..COUNT).map(bits).flat_map(|bits| Literal::from_bits(element, bits).bytes().to_vec());
    Literal::new(TensorType::new(element, &[COUNT]), bytes.collect())
}

/// Checks each operation on each type that it accepts.
fn check(operations: impl IntoIterator<Item = Operation>, arity: usize, ulps: u128) {
    let (mut random, mut faults, mut checked) = (Rng::with_seed(1), Vec::new(), 0);
    for operation in operations {
        for &element in ElementType::ALL.iter().filter(|&&element| element != ElementType::Token) {
            let arguments: Vec<Literal> = (0..arity).map(|operand| samples(element, operand, &mut random)).collect();
            let mut builder = Builder::new();
            let parameters: Vec<_> = arguments.iter().map(|it| builder.parameter(it.ty().clone()).unwrap()).collect();
            let Ok(result) = builder.single(operation.clone(), &parameters) else { continue };
            let tolerance = match element {
                _ if matches!(operation, Operation::Convert(_)) => Tolerance::Ulps(0),
                ElementType::C64 => Tolerance::Relative(1e-4),
                ElementType::C128 => Tolerance::Relative(1e-12),
                _ => Tolerance::Ulps(if element.bits() < 32 { ulps.min(1) } else { ulps }),
            };
            let module = Module::new("elementwise", builder.finish(&[result]));
            faults.extend(
                fault(&module, &arguments, tolerance).map(|fault| format!("{operation:?} of {element}: {fault}")),
            );
            checked += 1;
        }
    }
    assert!(checked > 0 && faults.is_empty(), "{} of {checked} are wrong:\n{}", faults.len(), faults.join("\n"));
}

#[test]
fn exact_unary_operations() {
    use UnaryOp::*;
    let ops = [Abs, Ceil, CountLeadingZeros, Floor, Imaginary, IsFinite, Negate, Not, PopulationCount, Real];
    check(ops.into_iter().chain([RoundHalfAway, RoundHalfEven, Sign, Sqrt]).map(Operation::Unary), 1, 0);
}

#[test]
fn math_functions() {
    use UnaryOp::*;
    check(
        [Cbrt, Cos, Erf, Exp, Exp2, Expm1, Log, Log1p, Log2, Logistic, Rsqrt, Sin, Tan, Tanh].map(Operation::Unary),
        1,
        4,
    );
    check([BinaryOp::Atan2, BinaryOp::Power].map(Operation::Binary), 2, 4);
}

#[test]
fn exact_binary_operations() {
    use BinaryOp::*;
    let ops = [Add, And, Complex, Divide, Maximum, Minimum, Multiply, Or, Remainder, Subtract, Xor];
    check(ops.into_iter().chain([ShiftLeft, ShiftRightArithmetic, ShiftRightLogical]).map(Operation::Binary), 2, 0);
}

#[test]
fn multiply_add() {
    check([Operation::MultiplyAdd], 3, 1);
}

#[test]
fn comparisons() {
    use Direction::*;
    let directions = [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual];
    let both = |direction| [false, true].map(|total_order| Operation::Compare { direction, total_order });
    check(directions.into_iter().flat_map(both), 2, 0);
}

#[test]
fn conversions() {
    check(ElementType::ALL.iter().copied().map(Operation::Convert), 1, 0);
}

#[test]
fn reduced_precision() {
    let formats = [(8, 7), (5, 10), (5, 2), (4, 3), (2, 0), (11, 52), (8, 23)];
    check(
        formats.map(|(exponent_bits, mantissa_bits)| Operation::ReducePrecision { exponent_bits, mantissa_bits }),
        1,
        0,
    );
}

#[test]
fn division_by_constants() {
    let mut random = Rng::with_seed(2);
    let divisors = [2, 3, 7, 10, 49, 641, 1 << 31, u32::MAX.into(), (1 << 32) + 1, 1 << 63, (1 << 63) + 1, u64::MAX];
    for element in
        [ElementType::I8, ElementType::U16, ElementType::I32, ElementType::U32, ElementType::I64, ElementType::U64]
    {
        for divisor in divisors.into_iter().flat_map(|it| [it, it.wrapping_neg()]) {
            // Multiples and their neighbours are where a reciprocal would err.
            let near =
                |_| (random.u64(..) >> random.u32(..64)).wrapping_mul(divisor).wrapping_add_signed(random.i64(-1..2));
            let numbers = [0, 1 << 31, 1 << 63, u64::MAX, u64::MAX >> 1].into_iter().chain((5..COUNT).map(near));
            let bytes = numbers.flat_map(|it| Literal::from_bits(element, it.into()).bytes().to_vec());
            let (ty, mut builder) = (TensorType::new(element, &[COUNT]), Builder::new());
            let operands = [builder.parameter(ty.clone()).unwrap(), builder.fill_bits(&ty, divisor.into()).unwrap()];
            let quotient = builder.single(Operation::Binary(BinaryOp::Divide), &operands).unwrap();
            let (module, arguments) =
                (Module::new("division", builder.finish(&[quotient])), [Literal::new(ty, bytes.collect())]);
            assert_eq!(fault(&module, &arguments, Tolerance::Value), None, "{element} by {divisor}");
        }
    }
}
