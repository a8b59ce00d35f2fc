//! Expands the operations of CHLO, StableHLO's dialect of conveniences.
//!
//! The special functions, and all functions of complex numbers, work in `f64`. JAX expands those itself, so they arrive
//! only in text, where accuracy matters more than speed.

mod bits;
mod complex;
mod elementary;
mod ragged;
mod special;
pub mod term;

use smallvec::smallvec;
use tenon_ir::{self as ir, Builder, Dimensions, ElementType, Literal, UnaryOp, Value, Values};

use crate::error::{Result, ensure, error};
use crate::import::{self, exactly};
use crate::syntax::{Attribute, Operation};
use term::{Term, formula};

pub fn expand(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Values> {
    let name = operation.name.operation;
    Ok(smallvec![match name {
        "top_k" => return Ok(builder.push(ir::Operation::TopK(operation.size("k")?), operands)?),
        "constant" => import::elements(builder, operation.required("value", "a dense array", Attribute::elements)?)?,
        "constant_like" => constant_like(builder, operation, operands)?,
        "ragged_dot" => ragged::dot(builder, operation, operands)?,
        _ => match name.strip_prefix("broadcast_") {
            Some(name) => {
                let operands = broadcast(builder, operation, operands)?;
                match (name, import::binary_op(name)) {
                    (_, Some(op)) => builder.single(ir::Operation::Binary(op), &operands)?,
                    ("compare", _) => import::compare(builder, operation, &operands)?,
                    ("select", _) => builder.single(ir::Operation::Select, &operands)?,
                    _ => elementwise(builder, name, &operands)?,
                }
            }
            None => elementwise(builder, name, operands)?,
        },
    }])
}

fn constant_like(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Value> {
    let scalar = operation.required("value", "a number", |value| match value {
        &Attribute::Scalar(element, bits) => Some(Literal::from_bits(element, bits.into())),
        Attribute::Elements(elements) if elements.ty.rank() == 0 => Some(elements.data.clone()),
        _ => None,
    })?;
    let shape = builder.ty(exactly::<1>(operands)?[0]).shape.clone();
    let scalar = builder.constant(scalar)?;
    Ok(builder.broadcast(scalar, &shape, &[])?)
}

/// Brings operands to one shape. Those of lower rank follow `broadcast_dimensions`, or else align at the end.
fn broadcast(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Values> {
    let rank = operands.iter().map(|&operand| builder.ty(operand).rank()).max().unwrap_or(0);
    let explicit = operation.sizes("broadcast_dimensions")?;
    let dimensions = |own: usize| -> Dimensions {
        if own < rank && !explicit.is_empty() { explicit.clone() } else { (rank - own..rank).collect() }
    };
    let mut shape = Dimensions::from_elem(1, rank);
    for &operand in operands {
        let own = &builder.ty(operand).shape;
        for (&size, dimension) in own.iter().zip(dimensions(own.len())) {
            if let Some(common) = shape.get_mut(dimension).filter(|common| **common == 1) {
                *common = size;
            }
        }
    }
    let spread = |&operand| Ok(builder.broadcast(operand, &shape, &dimensions(builder.ty(operand).rank()))?);
    operands.iter().map(spread).collect()
}

type Unary = for<'f> fn(Term<'f>) -> Term<'f>;
type Binary = for<'f> fn(Term<'f>, Term<'f>) -> Term<'f>;

pub fn elementwise(builder: &mut Builder, name: &str, operands: &[Value]) -> Result<Value> {
    use ElementType::{C128, F32, F64};

    let element = builder.ty(*operands.first().ok_or_else(|| error!(Invalid, "there are no operands"))?).element;
    let same = operands.iter().all(|&operand| builder.ty(operand) == builder.ty(operands[0]));
    ensure!(same, Invalid, "the operands differ in type");
    let defined = |condition: bool| {
        ensure!(condition, Invalid, "not defined on {element}");
        Ok(())
    };
    // These apply a function in the given type, and round its result to the operands'.
    let unary = |builder: &mut Builder, working, function: Unary| {
        formula(builder, exactly(operands)?, |[x]| function(x.convert(working)).convert(element))
    };
    let binary = |builder: &mut Builder, working, function: Binary| {
        formula(builder, exactly(operands)?, |[x, y]| function(x.convert(working), y.convert(working)).convert(element))
    };
    let real = |builder: &mut Builder, function: Unary| {
        defined(element.is_float()).and_then(|()| unary(builder, F64, function))
    };
    let either = |builder: &mut Builder, on_real: Unary, on_complex: Unary| match element.is_complex() {
        true => unary(builder, C128, on_complex),
        false => defined(element.is_float()).and_then(|()| unary(builder, element.max(F32), on_real)),
    };
    let test = |builder: &mut Builder, function: Unary| {
        defined(element.is_float())?;
        formula(builder, exactly(operands)?, |[x]| function(x.convert(element.max(F32))))
    };
    match name {
        "erf" => Ok(builder.single(ir::Operation::Unary(UnaryOp::Erf), operands)?),
        "tan" => Ok(builder.single(ir::Operation::Unary(UnaryOp::Tan), operands)?),
        "square" => unary(builder, element, |x| x * x),
        "conj" if element.is_complex() => unary(builder, element, |z| z.real().complex(-z.imaginary())),
        "conj" => unary(builder, element, |x| x),
        "is_inf" => test(builder, |x| x.abs().equals(f64::INFINITY)),
        "is_pos_inf" => test(builder, |x| x.equals(f64::INFINITY)),
        "is_neg_inf" => test(builder, |x| x.equals(f64::NEG_INFINITY)),

        "acos" => either(builder, elementary::acos, complex::acos),
        "acosh" => either(builder, elementary::acosh, complex::acosh),
        "asin" => either(builder, elementary::asin, complex::asin),
        "asinh" => either(builder, elementary::asinh, complex::asinh),
        "atan" => either(builder, elementary::atan, complex::atan),
        "atanh" => either(builder, elementary::atanh, complex::atanh),
        "cosh" => either(builder, elementary::cosh, complex::cosh),
        "sinh" => either(builder, elementary::sinh, complex::sinh),
        "_asin_acos_kernel" => defined(element.is_complex()).and_then(|()| unary(builder, C128, complex::asin_kernel)),

        "bessel_i1e" => real(builder, special::bessel_i1e),
        "digamma" => real(builder, special::digamma),
        "erf_inv" => real(builder, special::erf_inv),
        "erfc" => real(builder, special::erfc),
        "lgamma" => real(builder, special::lgamma),
        "polygamma" => defined(element.is_float()).and_then(|()| binary(builder, F64, special::polygamma)),
        "zeta" => defined(element.is_float()).and_then(|()| binary(builder, F64, special::zeta)),

        "mulhi" => defined(element.is_integer()).and_then(|()| binary(builder, element, bits::multiply_high)),
        "next_after" => {
            defined(element.is_float())?;
            let is_ieee = element.float_format().is_some_and(|format| format.specials == ir::Specials::Ieee);
            ensure!(is_ieee, Unsupported, "not implemented on {element}, which has no infinities");
            binary(builder, element, bits::next_after)
        }
        _ => Err(error!(Unsupported, "Tenon does not implement this operation")),
    }
}
