//! Loop simplification: a loop carries only what changes and is needed, and invariant work moves out where that pays.

use std::sync::Arc;

use tenon_ir::{BinaryOp, Builder, Direction, ElementType, Function, Instruction, Operation, Value, Values};

use super::hoisting::Hoisting;
use super::{Simplifier, simplify};
use crate::error::Result;
use crate::rewrite::declare;
use crate::rewrite::prune::{extract, liveness, prune};

impl Simplifier<'_> {
    pub(super) fn simplify_loop(
        &mut self,
        condition: &Arc<Function>,
        original: &Arc<Function>,
        operands: &[Value],
    ) -> Result<Values> {
        let body = &**original;
        let changes =
            |position: usize| body.results().get(position).is_some_and(|&it| it != body.parameters()[position]);
        let carried: Vec<usize> = (0..operands.len()).filter(|&position| changes(position)).collect();
        let mut operands = operands.to_vec();
        let mut results: Values = operands[..body.results().len()].into();

        let next: Vec<Value> = carried.iter().map(|&position| body.results()[position]).collect();
        let (body, hoisted) = split_invariants(&body.with_results(&next), &carried, self.hoisting)?;
        let hoisted = self.inline(&hoisted, &operands)?;
        operands.extend(hoisted);

        // A splat operand is rebuilt inside the loop, where it can fuse. An unused operand is not passed at all.
        let used = [&**condition, &body].map(|function| liveness(function, true));
        let is_used = |position: usize| {
            let mut uses = [&**condition, &body].into_iter().zip(&used);
            uses.any(|(function, live)| function.parameters().get(position).is_some_and(|it| live[it.index()]))
        };
        let outer = self.builder.function();
        let is_passed = |position: usize| {
            outer.ty(operands[position]).element == ElementType::Token
                || (is_used(position) && outer.splat(operands[position]).is_none())
        };
        let invariant = (0..operands.len()).filter(|position| carried.binary_search(position).is_err());
        let passed: Vec<usize> = carried.iter().copied().chain(invariant.filter(|&it| is_passed(it))).collect();
        let rewire = |function: &Function| -> Result<Function> {
            let mut builder = Builder::with_room_for(function);
            let mut arguments = vec![None; operands.len()];
            let parameters = declare(&mut builder, passed.iter().map(|&position| outer.ty(operands[position])))?;
            passed.iter().zip(parameters).for_each(|(&position, parameter)| arguments[position] = Some(parameter));
            let mut fill = |operand: Value| {
                let bits = outer.splat(operand).map_or(0, |scalar| scalar.bits(0));
                builder.fill_bits(outer.ty(operand), bits)
            };
            let arguments = (arguments.into_iter().zip(&operands))
                .map(|(argument, &operand)| argument.map_or_else(|| fill(operand), Ok))
                .collect::<Result<Vec<_>, _>>()?;
            let results = builder.inline(function, &arguments)?;
            let function = builder.finish(&results);
            // Simplify again only if a constant moved in: nothing else enables new rules, and nested loops make it
            // costly.
            let has_new_constant = (0..operands.len()).any(|it| is_used(it) && !passed.contains(&it));
            if has_new_constant { simplify(&function, self.hoisting) } else { prune(function) }
        };
        let operation = Operation::While {
            condition: rewire(condition)?.in_place_of(condition),
            body: rewire(&body)?.in_place_of(original),
        };
        let arguments: Values = passed.iter().map(|&position| operands[position]).collect();
        for (position, result) in carried.into_iter().zip(self.builder.push(operation, &arguments)?) {
            results[position] = result;
        }
        Ok(results)
    }
}

/// Splits a loop body into the part that stays, which takes the hoisted values as extra parameters, and a function that
/// computes those values from the loop's operands.
fn split_invariants(body: &Function, carried: &[usize], hoisting: Hoisting) -> Result<(Function, Function)> {
    let hoisted_values = hoisting.choose(body, carried);
    let is_hoisted =
        |instruction: &Instruction| instruction.results.first().is_some_and(|it| hoisted_values[it.index()]);
    let mut builder = Builder::with_room_for(body);
    let parameters = declare(&mut builder, body.parameter_types())?;
    let mut hoisted = Vec::new();
    let results = builder.copy(body, &parameters, |builder, instruction, operands| -> Result<Values> {
        if !is_hoisted(instruction) {
            return Ok(builder.push(instruction.operation.clone(), operands)?);
        }
        hoisted.extend(&instruction.results);
        Ok(declare(builder, instruction.results.iter().map(|&result| body.ty(result)))?.into())
    })?;
    Ok((builder.finish(&results), extract(body, &hoisted)?))
}

/// A loop that counts up by one, from one constant to another.
pub(crate) struct Counting {
    /// The position of the counter among the carried values.
    pub counter: usize,
    pub start: i128,
    pub trips: u64,
}

impl Counting {
    pub fn of(function: &Function, instruction: &Instruction) -> Option<Self> {
        let Operation::While { condition, body } = &instruction.operation else { return None };
        let test = condition.definition(condition.results()[0])?;
        let Operation::Compare { direction: Direction::Less, .. } = test.operation else { return None };
        let counter = condition.parameters().iter().position(|&parameter| parameter == test.operands[0])?;
        let step = body.definition(*body.results().get(counter)?)?;
        let counts = step.operation == Operation::Binary(BinaryOp::Add)
            && step.operands[0] == body.parameters()[counter]
            && body.ty(step.operands[0]).element.is_integer()
            && body.constant(step.operands[1])?.integer(0) == 1;
        let (start, limit) = (function.constant(instruction.operands[counter])?, condition.constant(test.operands[1])?);
        counts.then(|| Self {
            counter,
            start: start.integer(0),
            trips: (limit.integer(0) - start.integer(0)).max(0) as u64,
        })
    }
}

/// How often a loop of `function` runs, if that is known.
pub(crate) fn trip_count(function: &Function, instruction: &Instruction) -> Option<u64> {
    Counting::of(function, instruction).map(|counting| counting.trips)
}
