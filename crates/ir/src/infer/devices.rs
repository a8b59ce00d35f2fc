//! Rules for operations between devices.

use super::Result;
use crate::{Collective, ElementType, Exchange, TensorType};

pub fn collective(Collective { exchange, groups }: &Collective, [operand]: [&TensorType; 1]) -> Result {
    use ElementType::{F32, F64, I32, I64, U32, U64};

    let size = groups.first().map_or(0, Vec::len);
    require!(size > 0 && groups.iter().all(|group| group.len() == size), "the groups must have one size, above zero");
    let mut seen = vec![false; size * groups.len()];
    for &rank in groups.iter().flatten() {
        let is_new = seen.get_mut(rank as usize).is_some_and(|seen| !std::mem::replace(seen, true));
        require!(is_new, "rank {rank} is repeated, or not among the {} that the groups hold", seen.len());
    }
    if let Exchange::AllReduce(_) | Exchange::ReduceScatter(_) = exchange {
        require!(matches!(operand.element, I32 | U32 | I64 | U64 | F32 | F64), "not defined on {}", operand.element);
    }
    if let Exchange::ReduceScatter(_) | Exchange::AllToAll = exchange {
        require!(operand.shape.first() == Some(&size), "the first dimension must have the size of a group, {size}");
    }
    let mut result = operand.clone();
    match exchange {
        Exchange::AllReduce(_) | Exchange::AllToAll => {}
        Exchange::ReduceScatter(_) => result.shape = operand.shape[1..].into(),
        Exchange::AllGather => result.shape.insert(0, size),
        Exchange::Permute(sources) => require!(
            sources.len() == size && sources.iter().flatten().all(|&source| (source as usize) < size),
            "expected a source within the group for each of its {size} members"
        ),
    }
    Ok(result)
}
