//! The loops within a kernel, and what follows from their order.

use tenon_ir::{Operation, Value};

use super::{Fusion, Root};

/// How many of the latest stages a root tries to join. The limit keeps the search linear in the number of roots.
const MAX_LOOKBACK: usize = 4;

/// Divides a kernel's roots into stages, which run one after another for each of `rows` rows. A stage is one root, or
/// several flat ones that share a loop.
pub(crate) fn stages<'a>(fusion: &Fusion, roots: &'a [Root], rows: usize) -> Vec<Vec<&'a Root>> {
    let instructions = fusion.function.instructions();
    let is_reduction = |root: &Root| matches!(instructions[root.position].operation, Operation::Reduce { .. });
    // A reduction can share a loop only if each row produces exactly one result.
    let shares = |root: &Root| root.is_flat && (!is_reduction(root) || root.rows == rows);
    let mut stages: Vec<Vec<&Root>> = Vec::new();
    let mut placed = rustc_hash::FxHashMap::default();
    for root in roots {
        // The earliest stage in which everything that it reads is ready, or can be passed on within an iteration.
        let ready = |read: &super::roots::Read| {
            let &(stage, producer): &(usize, &Root) = placed.get(&fusion.function.position(read.source)?)?;
            Some(stage + usize::from(!read.is_direct || is_reduction(producer)))
        };
        let earliest = root.reads.iter().filter_map(ready).max().unwrap_or(0);
        let fits = |stage: &usize| {
            shares(root) && shares(stages[*stage][0]) && stages[*stage][0].iterations == root.iterations
        };
        let stage = (earliest..stages.len()).rev().take(MAX_LOOKBACK).find(fits).unwrap_or_else(|| {
            stages.push(Vec::new());
            stages.len() - 1
        });
        stages[stage].push(root);
        placed.insert(root.position, (stage, root));
    }
    stages
}

/// Whether the kernel's `result` may share a buffer with its input `source`.
pub(crate) fn overwritable(fusion: &Fusion, stages: &[Vec<&Root>], rows: usize, result: Value, source: Value) -> bool {
    let position = fusion.function.position(result);
    let mut roots = stages.iter().enumerate().flat_map(|(stage, roots)| roots.iter().map(move |&root| (stage, root)));
    let Some((own_stage, writer)) = roots.clone().find(|(_, root)| Some(root.position) == position) else {
        return false;
    };
    let is_update = writer.updates.contains(&(source, result));
    let (result_type, source_type) = (fusion.function.ty(result), fusion.function.ty(source));
    let is_map = writer.is_flat && writer.iterations == writer.rows && result_type.elements() == source_type.elements();
    (is_update || is_map)
        && roots.all(|(stage, root)| {
            root.reads.iter().filter(|read| read.source == source).all(|read| match stage.cmp(&own_stage) {
                std::cmp::Ordering::Less => read.rows % rows == 0 && writer.result_rows % rows == 0,
                // A shared loop does all of an iteration's loads before its stores.
                std::cmp::Ordering::Equal => read.is_direct && !is_update,
                std::cmp::Ordering::Greater => false,
            })
        })
}
