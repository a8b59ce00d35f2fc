//! Offloading within a loop: an array that collects values placed on the host belongs there too.

use tenon_ir::{Builder, MemorySpace, Operation, Value};

use crate::error::Result;

/// Rewrites `update(x, to_host(u))` as `to_host(update(x, u))`. Returns `None` for any other `DynamicUpdateSlice`.
pub(super) fn update(builder: &mut Builder, operands: &[Value]) -> Result<Option<Value>> {
    let (block, mut source) = (builder.ty(operands[1]).clone(), operands[1]);
    while let Some(instruction) = builder.function().definition(source) {
        let Some(&operand) = instruction.operands.first() else { break };
        match instruction.operation {
            Operation::Reshape(_) => source = operand,
            Operation::Place(space) if space != MemorySpace::Device => {
                let mut operands = operands.to_vec();
                operands[1] = builder.reshape(operand, &block.shape)?;
                let updated = builder.single(Operation::DynamicUpdateSlice, &operands)?;
                return Ok(Some(builder.single(Operation::Place(space), &[updated])?));
            }
            _ => break,
        }
    }
    Ok(None)
}
