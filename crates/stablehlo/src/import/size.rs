//! Refusing a program that inlining would make too large, before any of it is built.

use rustc_hash::FxHashMap;

use super::interface::Functions;
use crate::error::{Result, ensure};
use crate::limits;
use crate::syntax::{Attribute, Operation};

pub fn ensure_within_limit(size: usize) -> Result<()> {
    let limit = limits::PROGRAM_SIZE;
    ensure!(size <= limit, OverLimit, "with its calls inlined, the program has over {limit} instructions");
    Ok(())
}

/// Counts operations, each call with those of its callee. Recursion and deep nesting are the importer's to report.
pub struct OperationCounter<'s, 'p> {
    functions: &'s Functions<'p>,
    sizes: FxHashMap<&'p [u8], usize>,
}

impl<'s, 'p> OperationCounter<'s, 'p> {
    pub fn check(functions: &'s Functions<'p>, entry: &'p Operation<'p>) -> Result<()> {
        ensure_within_limit(Self { functions, sizes: FxHashMap::default() }.within(entry, 0))
    }

    fn within(&mut self, operation: &'p Operation<'p>, depth: usize) -> usize {
        if depth > limits::CALL_DEPTH {
            return 0;
        }
        let is_call = operation.name.pair() == ("func", "call");
        let callee = is_call.then(|| operation.attribute("callee").and_then(Attribute::text)).flatten();
        if let Some((&name, &function)) = callee.and_then(|name| self.functions.get_key_value(name)) {
            if !self.sizes.contains_key(name) {
                self.sizes.insert(name, 0);
                let size = self.within(function, depth);
                self.sizes.insert(name, size);
            }
            return self.sizes[name];
        }
        let operations = operation.regions.iter().flat_map(|region| &region.operations);
        operations.fold(0, |size, it| size.saturating_add(1).saturating_add(self.within(it, depth + 1)))
    }
}
