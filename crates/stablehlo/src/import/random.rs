//! Random bits from a given state, and random numbers from a fresh one.

use std::f64::consts::TAU;

use tenon_ir::ElementType::{F64, U64};
use tenon_ir::{self as ir, BinaryOp, Builder, RandomAlgorithm, TensorType, Value, Values};

use super::{Importer, constant, exactly};
use crate::chlo::term::{Term, formula};
use crate::error::{Result, ensure, error};
use crate::syntax::{Attribute, Operation};

pub fn algorithm(operation: &Operation) -> Result<RandomAlgorithm> {
    match operation.required("rng_algorithm", "an algorithm", Attribute::text)? {
        b"THREE_FRY" => Ok(RandomAlgorithm::ThreeFry),
        // XLA's default on the CPU.
        b"PHILOX" | b"DEFAULT" => Ok(RandomAlgorithm::Philox),
        other => Err(error!(Invalid, "there is no algorithm {}", other.escape_ascii())),
    }
}

pub fn bits(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Values> {
    let (algorithm, ty) = (algorithm(operation)?, operation.declared_static(1)?.clone());
    Ok(builder.push(ir::Operation::RandomBits { algorithm, ty }, operands)?)
}

/// A number from 0 up to, but without, 1.
fn fraction(bits: Term) -> Term {
    (bits >> 11.0).convert(F64) * 0.5f64.powi(53)
}

impl Importer<'_> {
    pub(super) fn random_numbers(&mut self, operation: &Operation, operands: &[Value]) -> Result<Values> {
        let mut seed = self.builder().single(ir::Operation::Seed, &[])?;
        if self.devices.partitions > 1 && !self.is_manual {
            // All partitions generate shards of one array, so they need the same seed.
            seed = self.copy_from_partition(seed, 0)?;
        }
        Ok([numbers(self.builder(), operation, operands, seed)?][..].into())
    }
}

/// `rng`: uniform from `a` up to, but without, `b`, or else normal with mean `a` and deviation `b`.
fn numbers(builder: &mut Builder, operation: &Operation, operands: &[Value], seed: Value) -> Result<Value> {
    let [a, b, shape] = exactly(operands)?;
    let (ty, shape) = (builder.ty(a).clone(), constant::sizes(builder, shape)?);
    ensure!(ty.rank() == 0 && ty == *builder.ty(b), Invalid, "the two parameters must be scalars of one type");
    let (a, b, element) = (builder.broadcast(a, &shape, &[])?, builder.broadcast(b, &shape, &[])?, ty.element);
    let draw = ir::Operation::RandomBits { algorithm: RandomAlgorithm::ThreeFry, ty: TensorType::new(U64, &shape) };
    let first = builder.push(draw.clone(), &[seed])?;
    match operation.required("rng_distribution", "a distribution", Attribute::text)? {
        b"UNIFORM" if element.is_float() => formula(builder, [a, b, first[1]], |[a, b, bits]| {
            let (low, share) = (a.convert(F64), fraction(bits));
            let number = (low * (1.0 - share) + b.convert(F64) * share).convert(element);
            // Rounding may reach the open end.
            number.unless(b.at_most(number) | number.below(a), a)
        }),
        b"UNIFORM" if !element.is_complex() => {
            let (low, high) = (builder.convert(a, U64)?, builder.convert(b, U64)?);
            let width = builder.binary(BinaryOp::Subtract, high, low)?;
            formula(builder, [low, width, first[1]], |[low, width, bits]| {
                (low + bits % width).unless(width.equals(0.0), low).convert(element)
            })
        }
        b"NORMAL" if element.is_float() => {
            let second = builder.push(draw, &first[..1])?;
            // Box and Muller's transform.
            formula(builder, [a, b, first[1], second[1]], |[a, b, first, second]| {
                let standard = ((-fraction(first)).log1p() * -2.0).sqrt() * (fraction(second) * TAU).cos();
                (a.convert(F64) + b.convert(F64) * standard).convert(element)
            })
        }
        other => Err(error!(Invalid, "there is no distribution {} of {element}", other.escape_ascii())),
    }
}
