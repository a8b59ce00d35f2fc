//! Computes very large intermediate arrays a block at a time, in a loop, so that they never exist whole.
//!
//! Attention is one pattern: two small arrays make a huge product, which is reduced to a small one again. A sum over
//! all pairs of points is another, and so is a matrix that is dequantized only to be multiplied. Fusion alone serves
//! these when every reduction runs along the rows. Here one may also run across the blocks, and its partial results are
//! accumulated.
//!
//! [`region`] finds the instructions that go into a loop and how to cut them, and [`body`] writes the loop.

mod body;
mod dimensions;
mod region;

use rustc_hash::FxHashMap;
use tenon_ir::{Builder, Function, Instruction, Operation, Value, Values};

pub(super) use self::dimensions::may_be_cut;
use self::region::Search;
use super::declare;
use crate::Target;
use crate::error::Result;

/// Gives the bytes of temporaries that a function would need without blocking.
type WorkingMemory<'a> = &'a dyn Fn(Function) -> Result<usize>;

fn has_large_value(function: &Function, bytes: usize) -> bool {
    function.instructions().iter().any(|instruction| {
        instruction.results.iter().any(|&result| function.ty(result).bytes() >= bytes)
            || instruction.operation.functions().into_iter().any(|nested| has_large_value(nested, bytes))
    })
}

/// Returns `None` if nothing is worth computing in blocks.
pub(crate) fn compute_in_blocks(
    function: &Function,
    target: &Target,
    memory: WorkingMemory,
) -> Result<Option<Function>> {
    if !has_large_value(function, target.hardware.large_bytes()) {
        return Ok(None);
    }
    let block = |nested: &Function| Ok(compute_in_blocks(nested, target, memory)?.unwrap_or_else(|| nested.clone()));
    let search = Search::new(function, target);
    let (regions, is_taken) = search.regions(memory)?;
    let is_control = |it: &Instruction| matches!(it.operation, Operation::While { .. } | Operation::Case(_));
    if regions.is_empty() && !function.instructions().iter().any(is_control) {
        return Ok(None);
    }
    let mut builder = Builder::with_room_for(function);
    let parameters = declare(&mut builder, function.parameter_types())?;
    let mut copies: FxHashMap<Value, Value> = function.parameters().iter().copied().zip(parameters).collect();
    for (position, &is_taken) in is_taken.iter().enumerate() {
        // A region's loop is emitted at the position of its last member, followed by the deferred users of its results.
        let rest = match regions.get(&position) {
            Some(region) => {
                builder.locate(function.instructions()[position].location.clone());
                let results = body::write_loop(&search, region, &mut builder, &copies, &block)?;
                copies.extend(region.outputs.iter().copied().zip(results));
                &region.deferred[..]
            }
            None if is_taken => &[],
            None => std::slice::from_ref(&position),
        };
        for instruction in rest.iter().map(|&position| &function.instructions()[position]) {
            let operation = match &instruction.operation {
                it @ (Operation::While { .. } | Operation::Case(_)) => it.map_functions(block)?,
                other => other.clone(),
            };
            let operands: Values = instruction.operands.iter().map(|operand| copies[operand]).collect();
            builder.locate(instruction.location.clone());
            copies.extend(instruction.results.iter().copied().zip(builder.push(operation, &operands)?));
        }
    }
    Ok(Some(builder.finish(&function.results().iter().map(|result| copies[result]).collect::<Vec<_>>())))
}
