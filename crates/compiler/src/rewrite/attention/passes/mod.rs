//! Turns attention and its gradient into [passes](tenon_ir::AttentionPass) over the scores.
//!
//! The gradient arrives as ordinary operations on arrays of the scores' shape. Whatever its spelling, each such array ends
//! in a sum: a reduction, or a product with some values. [`sums`] finds those, and [`grouping`] gives them to passes that
//! compute the scores again. [`write`] emits a pass, with the [`bounds`] by which it skips tiles. The arrays are then unused.

mod bounds;
mod grouping;
mod sums;
mod write;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{Builder, Function, Operation, Value, Values};

use self::bounds::Placed;
use self::grouping::Passes;
use super::find::Search;
use super::tile_attention;
use crate::error::Result;
use crate::rewrite::declare;

/// Returns `None` if there is no attention that the target's routine can run.
pub(super) fn rewrite(search: &Search) -> Result<Option<Function>> {
    let function = search.function;
    let (mut found, mut owners, mut claimed) = (Vec::new(), FxHashMap::default(), FxHashSet::default());
    for instruction in function.instructions() {
        let passes = search.softmax(instruction, |space, scores, exponentials| {
            let mut softmax = sums::find(search, space, scores, exponentials)?;
            // A sum may mix the weights of two softmaxes.
            softmax.sums.retain(|sum| !claimed.contains(&sum.position));
            Passes::new(function, softmax, search.target.library.attention_features)
        });
        let Some(passes) = passes else { continue };
        for (index, pass) in passes.passes.iter().enumerate() {
            let replaced = passes.replaced(function, pass);
            owners.extend(replaced.iter().map(|&position| (position, (found.len(), index))));
            claimed.extend(replaced);
        }
        found.push(passes);
    }

    let mut builder = Builder::with_room_for(function);
    let parameters = declare(&mut builder, function.parameter_types())?;
    let mut rewriter = Rewriter {
        search,
        builder,
        copies: function.parameters().iter().copied().zip(parameters).collect(),
        current: 0,
        is_copied: vec![false; function.instructions().len()],
        found: &found,
        owners,
        is_written: FxHashMap::default(),
        greatest: vec![None; found.len()],
        replacements: FxHashMap::default(),
        has_changed: !found.is_empty(),
    };
    for position in 0..function.instructions().len() {
        rewriter.current = position;
        if !rewriter.copy(position)? {
            return Ok(None);
        }
    }
    let results: Vec<Value> = function.results().iter().map(|result| rewriter.copies[result]).collect();
    Ok(rewriter.has_changed.then(|| rewriter.builder.finish(&results)))
}

struct Rewriter<'a> {
    search: &'a Search<'a>,
    builder: Builder,
    copies: FxHashMap<Value, Value>,
    /// Every instruction before this one has been copied, and some later ones may have been.
    current: usize,
    is_copied: Vec<bool>,
    found: &'a [Passes],
    /// For each instruction that a pass replaces, the indices of its softmax and of that pass.
    owners: FxHashMap<usize, (usize, usize)>,
    /// Has an entry for each pass that has been started.
    is_written: FxHashMap<(usize, usize), bool>,
    /// For each softmax, its greatest scores once they are computed.
    greatest: Vec<Option<Placed>>,
    replacements: FxHashMap<Value, Value>,
    has_changed: bool,
}

impl Rewriter<'_> {
    /// Copies an instruction whose operands have been copied. Returns false if two passes need each other's results.
    fn copy(&mut self, position: usize) -> Result<bool> {
        if self.is_copied[position] {
            return Ok(true);
        }
        if let Some(&owner) = self.owners.get(&position)
            && !self.write_pass(owner)?
        {
            return Ok(false);
        }
        let instruction = &self.search.function.instructions()[position];
        let operation = match &instruction.operation {
            control @ (Operation::While { .. } | Operation::Case(_)) => {
                control.map_functions(|nested| -> Result<_> {
                    let rewritten = tile_attention(nested, self.search.target)?;
                    self.has_changed |= rewritten.is_some();
                    Ok(rewritten.unwrap_or_else(|| nested.clone()))
                })?
            }
            other => other.clone(),
        };
        let operands: Values = instruction.operands.iter().map(|operand| self.copies[operand]).collect();
        self.builder.locate(instruction.location.clone());
        for (result, copy) in instruction.results.iter().zip(self.builder.push(operation, &operands)?) {
            self.copies.insert(*result, self.replacements.get(result).copied().unwrap_or(copy));
        }
        self.is_copied[position] = true;
        Ok(true)
    }

    fn write_pass(&mut self, owner @ (softmax, index): (usize, usize)) -> Result<bool> {
        if let Some(&is_written) = self.is_written.get(&owner) {
            return Ok(is_written);
        }
        self.is_written.insert(owner, false);
        let (function, passes) = (self.search.function, &self.found[softmax]);
        let pass = &passes.passes[index];
        // A pass that another one has brought forward may need instructions from before its own position.
        let Some(hoisted) = passes.hoisted(function, &grouping::Pass { position: self.current, ..pass.clone() }) else {
            return Ok(false);
        };
        for position in hoisted {
            if !self.copy(position)? {
                return Ok(false);
            }
        }
        self.builder.locate(function.instructions()[pass.position].location.clone());
        let writer = write::Writer::new(&mut self.builder, function, &self.copies, passes, pass);
        self.replacements.extend(writer.write(&mut self.greatest[softmax])?);
        self.is_written.insert(owner, true);
        Ok(true)
    }
}
