//! Common subexpression elimination, constant folding and algebraic rules, in one pass.
//!
//! Each instruction is emitted through [`Simplifier::emit`], which tries the rules for its operation. A rule emits its
//! replacement the same way, so the output needs no second pass. No rule changes a result, not even the sign of a zero.
//!
//! Afterwards, an empty array is always a constant, and only control flow, custom calls and indices with no entries use
//! one.

mod arithmetic;
mod branches;
mod hoisting;
mod interleaving;
mod loops;
mod movement;
mod seen;

use smallvec::smallvec;
use tenon_ir::{Builder, Dimensions, Function, Literal, Operation, TensorType, Value, Values, infer};

pub(crate) use self::hoisting::Hoisting;
pub(crate) use self::loops::{Counting, trip_count};
use self::seen::{Key, Seen};
use super::prune::prune;
use super::rebuild;
use crate::error::Result;

/// Folding runs on the slow reference evaluator, so it is kept to arrays of at most this many elements.
const FOLD_LIMIT: usize = 64;

pub(crate) fn simplify(function: &Function, hoisting: Hoisting) -> Result<Function> {
    let mut seen = Seen::default();
    prune(rebuild(function, |builder, instruction, operands| {
        let operation = instruction.operation.map_functions(|nested| simplify(nested, hoisting))?;
        Simplifier { builder, seen: &mut seen, hoisting }.emit(operation, operands)
    })?)
}

/// An instruction with one result, about to be emitted.
struct Site<'a> {
    operation: &'a Operation,
    operands: &'a [Value],
    ty: &'a TensorType,
}

/// Gives a simpler value that is equal to the site's, if the rule applies.
type Rule = fn(&mut Simplifier, &Site) -> Result<Option<Value>>;

/// Adds instructions to a builder in their simplest form.
struct Simplifier<'a> {
    builder: &'a mut Builder,
    seen: &'a mut Seen,
    hoisting: Hoisting,
}

impl Simplifier<'_> {
    fn emit(&mut self, operation: Operation, operands: &[Value]) -> Result<Values> {
        if let Operation::While { condition, body } = &operation {
            return self.simplify_loop(condition, body, operands);
        }
        if operation.has_side_effect() {
            return Ok(self.builder.push(operation, operands)?);
        }
        let key = Key::of(&operation, operands);
        if let Some(earlier) = self.seen.find(self.function(), key, &operation, operands) {
            return Ok(earlier.results.clone());
        }
        if let Some(results) = self.rewrite(&operation, operands)? {
            return Ok(results);
        }
        let results = self.builder.push(operation, operands)?;
        self.seen.note_last(self.builder.function(), key);
        Ok(results)
    }

    fn single(&mut self, operation: Operation, operands: &[Value]) -> Result<Value> {
        Ok(self.emit(operation, operands)?[0])
    }

    fn function(&self) -> &Function {
        self.builder.function()
    }

    fn shape(&self, value: Value) -> Dimensions {
        self.builder.ty(value).shape.clone()
    }

    /// The operation that defines a value, with its first operand.
    fn source(&self, value: Value) -> Option<(&Operation, Value)> {
        let instruction = self.function().definition(value)?;
        Some((&instruction.operation, *instruction.operands.first()?))
    }

    /// Broadcasts a scalar.
    fn broadcast_scalar(&mut self, scalar: Value, shape: &[usize]) -> Result<Value> {
        self.single(Operation::Broadcast { shape: shape.into(), dimensions: Dimensions::new() }, &[scalar])
    }

    fn zeros(&mut self, ty: &TensorType) -> Result<Value> {
        if ty.elements() == 0 {
            return self.single(Operation::Constant(Literal::new(ty.clone(), Vec::new())), &[]);
        }
        let zero = self.single(Operation::Constant(Literal::from_f64(ty.element, 0.0)), &[])?;
        self.broadcast_scalar(zero, &ty.shape)
    }

    fn rewrite(&mut self, operation: &Operation, operands: &[Value]) -> Result<Option<Values>> {
        match operation {
            // An array of one repeated value is kept as a broadcast, which the rules look through.
            Operation::Constant(literal) => {
                let spreads = literal.ty().rank() > 0 && !literal.ty().element.is_complex();
                let Some(scalar) = literal.splat().filter(|_| spreads) else { return Ok(None) };
                let scalar = self.single(Operation::Constant(scalar), &[])?;
                return Ok(Some(smallvec![self.broadcast_scalar(scalar, &literal.ty().shape)?]));
            }
            Operation::Case(branches) => return self.simplify_branch(branches, operands),
            Operation::Barrier | Operation::AfterAll | Operation::CustomCall(_) => return Ok(None),
            _ => {}
        }
        let operand_types: Vec<&TensorType> = operands.iter().map(|&operand| self.builder.ty(operand)).collect();
        let types = infer::result_types(operation, &operand_types)?;
        if types.iter().all(|ty| ty.elements() == 0) {
            return types.iter().map(|ty| self.zeros(ty)).collect::<Result<_>>().map(Some);
        }
        if operand_types.iter().any(|ty| ty.elements() == 0)
            && let Some(results) = self.with_empty_operand(operation, operands, &types)?
        {
            return Ok(Some(results));
        }
        if let Some(results) = self.fold(operation, operands, &types)? {
            return Ok(Some(results));
        }
        let [ty] = &types[..] else { return Ok(None) };
        let rules = if operation.is_elementwise() { arithmetic::RULES } else { movement::rules(operation) };
        for rule in rules {
            if let Some(result) = rule(self, &Site { operation, operands, ty })? {
                return Ok(Some(smallvec![result]));
            }
        }
        Ok(None)
    }

    fn inline(&mut self, function: &Function, arguments: &[Value]) -> Result<Values> {
        let (seen, hoisting) = (&mut *self.seen, self.hoisting);
        self.builder.copy(function, arguments, |builder, instruction, operands| {
            Simplifier { builder, seen, hoisting }.emit(instruction.operation.clone(), operands)
        })
    }

    /// The results of an operation that has an empty operand, but not only empty results.
    fn with_empty_operand(
        &mut self,
        operation: &Operation,
        operands: &[Value],
        types: &[TensorType],
    ) -> Result<Option<Values>> {
        let is_empty = |value: Value| self.builder.ty(value).elements() == 0;
        Ok(Some(match operation {
            Operation::Reduce { .. } => {
                let initial = &operands[types.len()..];
                initial.iter().map(|&initial| self.broadcast_scalar(initial, &types[0].shape)).collect::<Result<_>>()?
            }
            Operation::Pad(_) => smallvec![self.broadcast_scalar(operands[1], &types[0].shape)?],
            Operation::SelectAndScatter { .. } => smallvec![self.broadcast_scalar(operands[2], &types[0].shape)?],
            Operation::Concatenate(_) => {
                let rest: Values = operands.iter().copied().filter(|&operand| !is_empty(operand)).collect();
                self.emit(operation.clone(), &rest)?
            }
            Operation::DynamicUpdateSlice => smallvec![operands[0]],
            Operation::Scatter { .. } if is_empty(operands[operands.len() - 1]) => operands[..types.len()].into(),
            Operation::Gather { .. } if !is_empty(operands[0]) => return Ok(None),
            Operation::Gather { .. }
            | Operation::Dot(_)
            | Operation::RaggedDot(_)
            | Operation::Convolution(_)
            | Operation::Fft(_) => {
                smallvec![self.zeros(&types[0])?]
            }
            _ => return Ok(None),
        }))
    }

    /// The contents of a small constant, or of a small broadcast of a scalar one.
    fn known(&self, value: Value) -> Option<Literal> {
        let ty = self.builder.ty(value);
        if let Some(literal) = self.function().constant(value) {
            return Some(literal.clone()).filter(|_| ty.elements() <= FOLD_LIMIT);
        }
        let scalar = self.function().splat(value).filter(|_| ty.elements() <= FOLD_LIMIT)?;
        Some(Literal::new(ty.clone(), scalar.bytes().repeat(ty.elements())))
    }

    fn fold(&mut self, operation: &Operation, operands: &[Value], types: &[TensorType]) -> Result<Option<Values>> {
        let is_splat = matches!(operation, Operation::Broadcast { .. }) && self.function().splat(operands[0]).is_some();
        // Windows and padding can make the work far greater than the arrays.
        let unbounded = matches!(
            operation,
            Operation::ReduceWindow { .. } | Operation::SelectAndScatter { .. } | Operation::Convolution(_)
        );
        if is_splat || unbounded || operands.is_empty() || types.iter().any(|ty| ty.elements() > FOLD_LIMIT) {
            return Ok(None);
        }
        let Some(literals) = operands.iter().map(|&operand| self.known(operand)).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let Ok(results) = tenon_eval::apply(operation, &literals.iter().collect::<Vec<_>>(), types) else {
            return Ok(None);
        };
        results.into_iter().map(|it| self.single(Operation::Constant(it), &[])).collect::<Result<_>>().map(Some)
    }
}
