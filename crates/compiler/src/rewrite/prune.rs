//! Dead code removal.

use tenon_ir::{Function, Instruction, Value, Values};

use super::rebuild;
use crate::error::Result;

/// For each value, whether a result depends on it or, with `effects`, a side effect does.
pub(super) fn liveness(function: &Function, effects: bool) -> Vec<bool> {
    let mut live = vec![false; function.value_count()];
    function.results().iter().for_each(|result| live[result.index()] = true);
    for instruction in function.instructions().iter().rev() {
        if is_needed(instruction, &live, effects) {
            instruction.operands.iter().for_each(|operand| live[operand.index()] = true);
        }
    }
    live
}

fn is_needed(instruction: &Instruction, live: &[bool], effects: bool) -> bool {
    instruction.results.iter().any(|result| live[result.index()])
        || (effects && instruction.operation.has_side_effect())
}

fn keep_needed(function: Function, effects: bool) -> Result<Function> {
    let live = liveness(&function, effects);
    if function.instructions().iter().all(|instruction| is_needed(instruction, &live, effects)) {
        return Ok(function);
    }
    rebuild(&function, |builder, instruction, operands| {
        let needed = is_needed(instruction, &live, effects);
        Ok(if needed { builder.push(instruction.operation.clone(), operands)? } else { Values::new() })
    })
}

pub(super) fn prune(function: Function) -> Result<Function> {
    keep_needed(function, true)
}

/// A function with the same parameters that computes `values` and does nothing else.
pub(super) fn extract(function: &Function, values: &[Value]) -> Result<Function> {
    keep_needed(function.with_results(values), false)
}
