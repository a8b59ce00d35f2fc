//! Adds a mostly zero array to a loop's running sum only where it is not zero.
//!
//! The gradient of a lookup is an array of zeros with a few entries filled in, and a loop's gradient adds one of those
//! in every iteration. These rules make each iteration cost what it touches. `s` and `t` are mostly zero.
//!
//! | Sum | Becomes |
//! |---|---|
//! | `a + 0`, on the way through another rule | `a` |
//! | `a + update(0, u, i)`, and likewise for a padding with zeros | `update(a, slice(a, i) + u, i)` |
//! | `a + scatter_add(s, i, u)` | `scatter_add(a + s, i, u)` |
//! | `a + (s + t)` | `(a + s) + t` |
//! | `a + reshape(s)` | `reshape(reshape(a) + s)` |
//! | `a + case(i, s, t)` | `case(i, a + s, a + t)` |
//! | `a + loop(c = s; c = c + t)` | `loop(c = a + s; c = c + t)` |
//!
//! They hold for real numbers. In floating point they regroup the terms of one sum, and leave a -0 in `a` that adding
//! +0 would have cleared. So they apply only within a loop, and to a loop's result. A plain `a + 0` stays, since
//! programs write it to clear those signs.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::smallvec;
use tenon_ir::{BinaryOp, Builder, ElementType, Function, Instruction, Operation, TensorType, Value};

use super::declare;
use crate::combiner::monoids;
use crate::error::Result;

/// An array is mostly zero if at most one element in this many is filled in.
const SPARSITY: usize = 4;
/// For a smaller array, a fused dense addition is faster than an update in place.
const MIN_ELEMENTS: usize = 1024;
/// The rules are applied by recursion, so its depth is limited.
const MAX_DEPTH: usize = 64;

const ADD: Operation = Operation::Binary(BinaryOp::Add);

/// Gives nothing if no rule applies.
pub(crate) fn add_in_place(function: &Function) -> Result<Option<Function>> {
    rewrite(function, false)
}

fn is_control(instruction: &Instruction) -> bool {
    matches!(instruction.operation, Operation::While { .. } | Operation::Case(_))
}

fn rewrite(function: &Function, is_in_loop: bool) -> Result<Option<Function>> {
    if !is_in_loop && !function.instructions().iter().any(is_control) {
        return Ok(None);
    }
    let sums = Terms::of(function).sums(is_in_loop);
    let mut nested = FxHashMap::default();
    for instruction in function.instructions().iter().filter(|it| is_control(it)) {
        let is_in_loop = is_in_loop || matches!(instruction.operation, Operation::While { .. });
        for inner in instruction.operation.functions() {
            nested.extend(rewrite(inner, is_in_loop)?.map(|it| (Arc::as_ptr(inner), it)));
        }
    }
    if sums.is_empty() && nested.is_empty() {
        return Ok(None);
    }

    // For each mostly zero result of a loop or a branch, the running sum that becomes its starting value.
    let totals: FxHashMap<Value, Value> = sums.values().map(|&(total, term)| (term, total)).collect();
    let mut builder = Builder::with_room_for(function);
    let mut copies = vec![None; function.value_count()];
    for (parameter, copy) in function.parameters().iter().zip(declare(&mut builder, function.parameter_types())?) {
        copies[parameter.index()] = Some(copy);
    }
    for instruction in function.instructions() {
        builder.locate(instruction.location.clone());
        let copy = |value: &Value| copies[value.index()].expect("a value is defined before it is used");
        let mut operands: Vec<Value> = instruction.operands.iter().map(copy).collect();
        let results = match instruction.results.first().and_then(|result| sums.get(result)) {
            Some((_, term)) if function.definition(*term).is_some_and(is_control) => smallvec![copy(term)],
            Some((total, term)) => smallvec![add(&mut builder, copy(total), copy(term))?],
            None if !is_control(instruction) => builder.push(instruction.operation.clone(), &operands)?,
            None => {
                let rewritten =
                    |it: &Function| -> Result<_> { Ok(nested.get(&std::ptr::from_ref(it)).unwrap_or(it).clone()) };
                let mut operation = instruction.operation.map_functions(rewritten)?;
                for (index, total) in
                    instruction.results.iter().enumerate().filter_map(|(at, it)| Some((at, totals.get(it)?)))
                {
                    if let Operation::While { .. } = operation {
                        operands[index] = add(&mut builder, copy(total), operands[index])?;
                    } else {
                        operation = operation.map_functions(|branch| with_total(branch, index))?;
                        operands.push(copy(total));
                    }
                }
                builder.push(operation, &operands)?
            }
        };
        instruction.results.iter().zip(results).for_each(|(result, copy)| copies[result.index()] = Some(copy));
    }
    let results: Vec<Value> = function.results().iter().filter_map(|result| copies[result.index()]).collect();
    Ok(Some(builder.finish(&results)))
}

/// A branch that takes a running sum as one more parameter, and adds one of its results to that.
fn with_total(branch: &Function, result: usize) -> Result<Function> {
    let mut builder = Builder::with_room_for(branch);
    let parameters = declare(&mut builder, branch.parameter_types())?;
    let total = builder.parameter(branch.ty(branch.results()[result]).clone())?;
    let mut results = builder.inline(branch, &parameters)?;
    let term = results[result];
    results[result] = if is_zero(builder.function(), term) { total } else { builder.single(ADD, &[total, term])? };
    let branch = super::prune::prune(builder.finish(&results))?;
    Ok(rewrite(&branch, true)?.unwrap_or(branch))
}

/// `total + term`, for a term that [is sparse](Terms::is_sparse) and comes from no loop or branch.
fn add(builder: &mut Builder, total: Value, term: Value) -> Result<Value> {
    let function = builder.function();
    if is_zero(function, term) {
        return Ok(total);
    }
    let Some(Instruction { operation, operands, .. }) = function.definition(term).cloned() else {
        return Ok(builder.single(ADD, &[total, term])?);
    };
    Ok(match operation {
        Operation::DynamicUpdateSlice => add_at(builder, total, operands[1], &operands[2..])?,
        Operation::Pad(padding) => {
            let starts = padding.iter().map(|it| builder.fill(&TensorType::scalar(ElementType::I64), it.low as f64));
            let starts = starts.collect::<Result<Vec<_>, _>>()?;
            add_at(builder, total, operands[0], &starts)?
        }
        Operation::Scatter { .. } => {
            let total = add(builder, total, operands[0])?;
            builder.single(operation, &[total, operands[1], operands[2]])?
        }
        Operation::Reshape(shape) => {
            let total = builder.reshape(total, &builder.ty(operands[0]).shape.clone())?;
            let total = add(builder, total, operands[0])?;
            builder.reshape(total, &shape)?
        }
        Operation::Binary(BinaryOp::Add) => {
            operands.iter().try_fold(total, |total, &term| add(builder, total, term))?
        }
        _ => builder.single(ADD, &[total, term])?,
    })
}

fn add_at(builder: &mut Builder, total: Value, part: Value, starts: &[Value]) -> Result<Value> {
    let old = builder.single(Operation::DynamicSlice(builder.ty(part).shape.clone()), &[&[total], starts].concat())?;
    let new = builder.single(ADD, &[old, part])?;
    Ok(builder.single(Operation::DynamicUpdateSlice, &[&[total, new], starts].concat())?)
}

fn is_zero(function: &Function, value: Value) -> bool {
    function.splat(value).is_some_and(|it| it.bits(0) == 0)
}

/// Finds the mostly zero values of one function.
struct Terms<'a> {
    function: &'a Function,
    use_counts: Vec<u32>,
}

impl<'a> Terms<'a> {
    fn of(function: &'a Function) -> Self {
        Self { function, use_counts: function.use_counts() }
    }

    /// The running sum and the mostly zero term of each sum that has one, by its result.
    fn sums(&self, is_in_loop: bool) -> FxHashMap<Value, (Value, Value)> {
        let function = self.function;
        let sum = |instruction: &Instruction| {
            let &[a, b] = &instruction.operands[..] else { return None };
            let fits = |&(total, term): &(Value, Value)| {
                let is_looped =
                    function.definition(total).is_some_and(|it| matches!(it.operation, Operation::While { .. }));
                // A loop or a branch that is to start from the running sum must come after it.
                let may_nest = function.position(total) < function.position(term);
                (is_in_loop || is_looped)
                    && !is_zero(function, term)
                    && !self.is_sparse(total, false, MAX_DEPTH)
                    && self.is_sparse(term, may_nest, MAX_DEPTH)
            };
            Some((instruction.results[0], [(a, b), (b, a)].into_iter().find(fits)?))
        };
        let is_large_sum =
            |it: &&Instruction| it.operation == ADD && function.ty(it.results[0]).elements() >= MIN_ELEMENTS;
        function.instructions().iter().filter(is_large_sum).filter_map(sum).collect()
    }

    /// Whether the rules can add a value to a sum, and nothing else needs it. With `may_nest`, it may come from a loop
    /// or a branch.
    fn is_sparse(&self, value: Value, may_nest: bool, depth: usize) -> bool {
        let function = self.function;
        if is_zero(function, value) {
            return true;
        }
        let Some(Instruction { operation, operands, results, .. }) = function.definition(value) else { return false };
        let is_small = |part: Value| function.ty(part).elements() <= function.ty(value).elements() / SPARSITY;
        let is_sparse = |operand: Value| self.is_sparse(operand, false, depth - 1);
        let index = results.iter().position(|&result| result == value).unwrap_or(0);
        if depth == 0 || self.use_counts[value.index()] != 1 {
            return false;
        }
        match operation {
            Operation::DynamicUpdateSlice => is_zero(function, operands[0]) && is_small(operands[1]),
            Operation::Pad(padding) => {
                let is_plain = padding.iter().all(|it| it.interior == 0 && it.low >= 0 && it.high >= 0);
                is_plain && is_zero(function, operands[1]) && is_small(operands[0])
            }
            Operation::Scatter { combiner, .. } => {
                monoids(combiner).as_deref() == Some(&[BinaryOp::Add])
                    && is_small(operands[2])
                    && is_sparse(operands[0])
            }
            Operation::Reshape(_) | Operation::Binary(BinaryOp::Add) => operands.iter().all(|&it| is_sparse(it)),
            Operation::Case(branches) if may_nest => {
                branches.iter().all(|branch| Terms::of(branch).is_sparse(branch.results()[index], true, depth - 1))
            }
            Operation::While { condition, body } if may_nest => {
                let is_read = condition.use_counts()[condition.parameters()[index].index()] > 0;
                !is_read && is_sparse(operands[index]) && Terms::of(body).only_accumulates(index, depth - 1)
            }
            _ => false,
        }
    }

    /// Whether a loop's body does nothing with one of its variables but add a mostly zero array to it.
    fn only_accumulates(&self, index: usize, depth: usize) -> bool {
        let (variable, next) = (self.function.parameters()[index], self.function.results()[index]);
        let Some(sum) = self.function.definition(next).filter(|it| it.operation == ADD) else { return false };
        let term = sum.operands.iter().position(|&it| it == variable).map(|side| sum.operands[1 - side]);
        [variable, next].iter().all(|it| self.use_counts[it.index()] == 1)
            && term.is_some_and(|it| self.is_sparse(it, true, depth))
    }
}
