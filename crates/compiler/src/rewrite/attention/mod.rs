//! Computes attention a tile at a time with an online softmax, as FlashAttention does, so that no scores are stored.
//!
//! The pattern is `softmax(scores) @ values`. The scores are any elementwise expression of products, positions and arrays,
//! which covers scales, masks, biases and soft caps. Transpositions and reshapes may stand anywhere.
//!
//! [`axes`] follows the scores' axes through the program, [`find`] matches the pattern, and [`scores`] describes the
//! expression. A target with parallel loops gets [`loops`] over [`tile`]s. Its backward pass keeps its own copy of the
//! scores, which `blocking` computes again in blocks. A target with a routine for attention gets [`passes`], forward and
//! backward.

mod axes;
mod find;
mod loops;
mod passes;
mod scores;
mod tile;

use rustc_hash::FxHashMap;
use smallvec::smallvec;
use tenon_ir::{Builder, Function, Operation, Value};

use super::{declare, users};
use crate::Target;
use crate::error::Result;

/// Returns `None` if there is no attention that is worth tiling.
pub(crate) fn tile_attention(function: &Function, target: &Target) -> Result<Option<Function>> {
    let library = &target.library;
    if !(library.offers_parallel_loops || library.offers_attention) || !may_have_attention(function, target) {
        return Ok(None);
    }
    let search = find::Search { function, target, users: users(function), use_counts: function.use_counts() };
    if library.offers_attention {
        return passes::rewrite(&search);
    }
    let found = function.instructions().iter().filter_map(|it| search.attention(it));
    let found: FxHashMap<Value, _> = found.map(|attention| (attention.output.value, attention)).collect();
    let mut has_changed = !found.is_empty();

    let mut builder = Builder::with_room_for(function);
    let parameters = declare(&mut builder, function.parameter_types())?;
    let mut copies: FxHashMap<Value, Value> = function.parameters().iter().copied().zip(parameters.clone()).collect();
    let results = builder.copy(function, &parameters, |builder, instruction, operands| -> Result<_> {
        let results = match (&instruction.operation, instruction.results.first().and_then(|it| found.get(it))) {
            (_, Some(attention)) => smallvec![loops::write(builder, attention, function, &copies, target)?],
            (control @ (Operation::While { .. } | Operation::Case(_)), _) => {
                let operation = control.map_functions(|nested| -> Result<_> {
                    let tiled = tile_attention(nested, target)?;
                    has_changed |= tiled.is_some();
                    Ok(tiled.unwrap_or_else(|| nested.clone()))
                })?;
                builder.push(operation, operands)?
            }
            (other, _) => builder.push(other.clone(), operands)?,
        };
        copies.extend(instruction.results.iter().copied().zip(results.iter().copied()));
        Ok(results)
    })?;
    Ok(has_changed.then(|| builder.finish(&results)))
}

fn may_have_attention(function: &Function, target: &Target) -> bool {
    function.instructions().iter().any(|instruction| {
        find::softmax_input(function, instruction, target).is_some()
            || instruction.operation.functions().into_iter().any(|nested| may_have_attention(nested, target))
    })
}
