//! Finds a function's live instructions. A collective with an unused result is dead, since every device drops it.

use tenon_ir::{Function, Instruction, Operation};

fn has_effect(operation: &Operation) -> bool {
    match operation {
        Operation::Collective(_) | Operation::Seed => false,
        Operation::While { .. } | Operation::Case(_) if operation.has_side_effect() => {
            operation.functions().iter().flat_map(|it| it.instructions()).any(|it| has_effect(&it.operation))
        }
        other => other.has_side_effect(),
    }
}

/// Returns the live instructions with their positions, and how often each value is used by them or as a result.
pub fn needed(function: &Function) -> (Vec<(usize, &Instruction)>, Vec<u32>) {
    let (mut needed, mut uses) = (Vec::new(), vec![0; function.value_count()]);
    function.results().iter().for_each(|result| uses[result.index()] += 1);
    for (position, instruction) in function.instructions().iter().enumerate().rev() {
        if instruction.results.iter().any(|result| uses[result.index()] > 0) || has_effect(&instruction.operation) {
            instruction.operands.iter().for_each(|operand| uses[operand.index()] += 1);
            needed.push((position, instruction));
        }
    }
    needed.reverse();
    (needed, uses)
}
