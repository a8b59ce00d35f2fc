//! Rules for elementwise operations.

use tenon_ir::{BinaryOp, Dimensions, ElementType, Literal, Operation, Value, Values};

use super::interleaving::interleave;
use super::{Rule, Simplifier, Site};
use crate::error::Result;

pub(super) const RULES: &[Rule] =
    &[interleave, convert_to_same_type, select_by_constant, drop_identity, square, hoist_above_broadcast];

/// `convert(x) = x` if `x` has that type already.
fn convert_to_same_type(simplifier: &mut Simplifier, site: &Site) -> Result<Option<Value>> {
    let applies = matches!(site.operation, Operation::Convert(_)) && simplifier.builder.ty(site.operands[0]) == site.ty;
    Ok(applies.then_some(site.operands[0]))
}

/// `select(true, a, b) = a` and `select(false, a, b) = b`.
fn select_by_constant(simplifier: &mut Simplifier, site: &Site) -> Result<Option<Value>> {
    let (Operation::Select, &[condition, a, b]) = (site.operation, site.operands) else { return Ok(None) };
    Ok(simplifier.function().splat(condition).map(|condition| if condition.bits(0) != 0 { a } else { b }))
}

/// `x op e = x` for the operation's identity `e`, and `e op x = x` where it commutes.
///
/// The identity of a sum is -0, since `-0 + 0` is +0. For integers, an infinity stands for the end of the type's range.
fn drop_identity(simplifier: &mut Simplifier, site: &Site) -> Result<Option<Value>> {
    let (identity, commutes) = match site.operation {
        Operation::Binary(BinaryOp::Add) => (-0.0, true),
        Operation::Binary(BinaryOp::Subtract) => (0.0, false),
        Operation::Binary(BinaryOp::Multiply) => (1.0, true),
        Operation::Binary(BinaryOp::Divide | BinaryOp::Power) => (1.0, false),
        Operation::Binary(BinaryOp::Maximum) => (f64::NEG_INFINITY, true),
        Operation::Binary(BinaryOp::Minimum) => (f64::INFINITY, true),
        _ => return Ok(None),
    };
    let [left, right] = [site.operands[0], site.operands[1]];
    Ok(if commutes && is_filled_with(simplifier, left, identity) {
        Some(right)
    } else {
        is_filled_with(simplifier, right, identity).then_some(left)
    })
}

/// `x ^ 2 = x * x` for floats. Both are the exact square, rounded once.
fn square(simplifier: &mut Simplifier, site: &Site) -> Result<Option<Value>> {
    let applies = *site.operation == Operation::Binary(BinaryOp::Power)
        && site.ty.element.is_float()
        && is_filled_with(simplifier, site.operands[1], 2.0);
    applies.then(|| simplifier.single(Operation::Binary(BinaryOp::Multiply), &[site.operands[0]; 2])).transpose()
}

/// `f(broadcast(a), broadcast(b)) = broadcast(f(a, b))` if all that are not scalars are broadcast in the same way.
fn hoist_above_broadcast(simplifier: &mut Simplifier, site: &Site) -> Result<Option<Value>> {
    let (mut shape, mut dimensions, mut sources) = (Dimensions::new(), Dimensions::new(), Values::new());
    for &operand in site.operands {
        let Some((Operation::Broadcast { dimensions: own, .. }, source)) = simplifier.source(operand) else {
            return Ok(None);
        };
        let own_shape = simplifier.shape(source);
        if shape.is_empty() {
            (shape, dimensions) = (own_shape, own.clone());
        } else if !own_shape.is_empty() && (own_shape != shape || *own != dimensions) {
            return Ok(None);
        }
        sources.push(source);
    }
    for source in &mut sources {
        if simplifier.builder.ty(*source).rank() == 0 {
            *source = simplifier.broadcast_scalar(*source, &shape)?;
        }
    }
    let small = simplifier.single(site.operation.clone(), &sources)?;
    simplifier.single(Operation::Broadcast { shape: site.ty.shape.clone(), dimensions }, &[small]).map(Some)
}

/// Whether every element has exactly the bits of `number`. Narrow floats and complex numbers never count: some of the
/// former lack -0 or infinities, and a complex product with 1 can make a NaN of an infinity.
fn is_filled_with(simplifier: &Simplifier, value: Value, number: f64) -> bool {
    simplifier.function().splat(value).is_some_and(|scalar| {
        let element = scalar.ty().element;
        (matches!(element, ElementType::F32 | ElementType::F64) || element.is_integer())
            && scalar.bits(0) == Literal::from_f64(element, number).bits(0)
    })
}
