//! Finds the instructions that can run together a block at a time, and the dimension to cut.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{Function, Instruction, Operation, TensorType, Value};

use super::dimensions::{Cut, cuts, may_be_cut};
use super::{WorkingMemory, body};
use crate::Target;
use crate::error::Result;
use crate::rewrite::users;

/// An array counts as small if the region's first array has at least this many times its elements.
const SMALLER: usize = 4;
/// With fewer rows in a block, its products would spend their time reading the other operand.
const MIN_ROWS: usize = 64;
/// A block has at least this many elements per element of its partial results, so that accumulating them is cheap.
const ELEMENTS_PER_PARTIAL: usize = 2;
/// A product of at most this depth is computed again about as fast as it is stored to main memory and loaded.
const SHALLOW_DEPTH: usize = 256;
/// Bounds the search from each instruction, so that the pass takes linear time.
const MAX_INSTRUCTIONS: usize = 512;

/// Instructions that run in one loop.
#[derive(Default)]
pub(super) struct Region {
    /// Their positions, ascending, each with how it is cut.
    pub members: Vec<(usize, Cut)>,
    /// The positions of instructions between the members that use the loop's results.
    pub deferred: Vec<usize>,
    /// The members' results that are used outside the loop.
    pub outputs: Vec<Value>,
    /// The size of the dimension that is cut, and of one block along it.
    pub size: usize,
    pub length: usize,
}

pub(super) struct Search<'a> {
    pub function: &'a Function,
    target: &'a Target,
    /// For each value, the positions of the instructions that use it.
    users: Vec<Vec<usize>>,
    is_result: Vec<bool>,
    /// For each value, whether it is large and made cheaply from small arrays alone.
    pub is_generated: Vec<bool>,
}

impl<'a> Search<'a> {
    pub fn new(function: &'a Function, target: &'a Target) -> Self {
        let count = function.value_count();
        let (users, mut is_result, mut is_generated) = (users(function), vec![false; count], vec![false; count]);
        let is_large = |value: Value| function.ty(value).bytes() >= target.hardware.large_bytes();
        for instruction @ Instruction { operation, operands, results, .. } in function.instructions() {
            let is_plain = matches!(operation, Operation::Iota { .. })
                || may_be_cut(operation) && !matches!(operation, Operation::Dot(_));
            if (is_plain && operands.iter().all(|&it| is_generated[it.index()] || !is_large(it)))
                || (is_expanding_product(function, instruction, target) && is_shallow(function, instruction))
            {
                results.iter().for_each(|&result| is_generated[result.index()] = is_large(result));
            }
        }
        function.results().iter().for_each(|result| is_result[result.index()] = true);
        Self { function, target, users, is_result, is_generated }
    }

    /// Returns the regions, keyed by their last positions, and for each instruction whether a region emits it.
    pub fn regions(&self, memory: WorkingMemory) -> Result<(FxHashMap<usize, Region>, Vec<bool>)> {
        let instructions = self.function.instructions();
        let (mut regions, mut is_taken, mut is_fused) =
            (FxHashMap::default(), vec![false; instructions.len()], FxHashSet::default());
        for (start, instruction) in instructions.iter().enumerate() {
            let is_new = !is_taken[start] && !is_fused.contains(&start);
            let found = (is_new && self.may_start(instruction)).then(|| self.region(start)).flatten();
            let Some((mut region, lengths)) = found else { continue };
            let positions = || region.members.iter().map(|member| member.0).chain(region.deferred.iter().copied());
            if positions().any(|position| is_taken[position]) {
                continue;
            }
            // A matrix product is always stored. For anything else, compile the region unblocked to see whether fusion
            // already avoids the array.
            let first = self.result_type(start);
            let bytes = if self.is_product(start) { first.bytes() } else { memory(body::whole(self, &region)?)? };
            if bytes < first.bytes() / SMALLER {
                is_fused.extend(
                    positions().filter(|&it| instructions[it].results.iter().any(|&it| self.is_comparable(it, first))),
                );
                continue;
            }
            positions().for_each(|position| is_taken[position] = true);
            region.length = self.block_length(&region, bytes.min(first.bytes()), lengths);
            regions.insert(region.members[region.members.len() - 1].0, region);
        }
        Ok((regions, is_taken))
    }

    fn result_type(&self, position: usize) -> &'a TensorType {
        self.function.ty(self.function.instructions()[position].results[0])
    }

    fn is_product(&self, position: usize) -> bool {
        matches!(self.function.instructions()[position].operation, Operation::Dot(_))
    }

    /// Whether a value is comparable in size to `first`, the region's first array.
    fn is_comparable(&self, value: Value, first: &TensorType) -> bool {
        self.function.ty(value).elements() > first.elements() / SMALLER
    }

    fn may_start(&self, instruction @ Instruction { operation, results, .. }: &Instruction) -> bool {
        matches!(results[..], [result] if self.function.ty(result).bytes() >= self.target.hardware.large_bytes())
            && (matches!(operation, Operation::Reduce { .. })
                || operation.is_elementwise()
                || is_expanding_product(self.function, instruction, self.target))
    }

    /// The region that starts at position `start`, with its allowed block lengths. Returns `None` if a large value
    /// would escape it.
    fn region(&self, start: usize) -> Option<(Region, RangeInclusive<usize>)> {
        let (instructions, first) = (self.function.instructions(), self.result_type(start));
        // Walk its descendants in order, up to the last user of a large one.
        let (mut pending, mut large_users) = (BTreeSet::from([start]), BTreeSet::from([start]));
        let mut descendants = Vec::new();
        while let Some(position) = pending.pop_first().filter(|position| large_users.last() >= Some(position)) {
            let instruction = &instructions[position];
            let uses_large = large_users.contains(&position);
            if descendants.len() == MAX_INSTRUCTIONS
                || instruction.operation.has_side_effect()
                || (uses_large && !may_be_cut(&instruction.operation))
            {
                return None;
            }
            descendants.push(position);
            for &result in &instruction.results {
                let users = &self.users[result.index()];
                if users.len() > MAX_INSTRUCTIONS {
                    return None;
                }
                pending.extend(users);
                if uses_large && self.is_comparable(result, first) {
                    // Blocking makes products smaller and slower, which pays only if the region starts with a product.
                    if self.is_result[result.index()] || (self.is_product(position) && !self.is_product(start)) {
                        return None;
                    }
                    large_users.extend(users);
                }
            }
        }

        // The loop holds the users of large values, and whatever those need.
        let (mut region, mut inside) = (Region::default(), large_users);
        for position in descendants.into_iter().rev() {
            let users = |result: &Value| &self.users[result.index()];
            if !inside.contains(&position)
                && !instructions[position].results.iter().flat_map(users).any(|it| inside.contains(it))
            {
                region.deferred.push(position);
                continue;
            }
            inside.insert(position);
            let is_output =
                |result: &&Value| self.is_result[result.index()] || users(result).iter().any(|it| !inside.contains(it));
            region.outputs.extend(instructions[position].results.iter().filter(is_output));
        }
        region.deferred.reverse();
        region.outputs.reverse();
        if region.outputs.iter().any(|&output| self.is_comparable(output, first)) {
            return None;
        }

        // Try outer dimensions first, since their blocks are contiguous. A product accepts any strides, so it first
        // tries every cut that needs no partial results.
        let attempts = [false, true].into_iter().skip(usize::from(!self.is_product(start)));
        let mut attempts = attempts.flat_map(|may_accumulate| (0..first.rank()).map(move |it| (it, may_accumulate)));
        let lengths = attempts.find_map(|(dimension, may_accumulate)| {
            region.members = self.follow(&inside, dimension, may_accumulate)?;
            (region.size, region.length) = (first.shape[dimension], first.shape[dimension]);
            Some(self.allowed_lengths(&region)).filter(|lengths| !lengths.is_empty())
        })?;
        Some((region, lengths))
    }

    /// How each instruction is cut if the first is cut along `dimension`. Returns `None` if an instruction needs data
    /// from several blocks.
    fn follow(&self, positions: &BTreeSet<usize>, dimension: usize, may_accumulate: bool) -> Option<Vec<(usize, Cut)>> {
        let first = self.result_type(*positions.first()?);
        let (mut members, mut dimensions) = (Vec::new(), FxHashMap::default());
        for &position in positions {
            let instruction = &self.function.instructions()[position];
            let fits = |(cut, wanted): &(Cut, Vec<Option<usize>>)| match cut {
                _ if members.is_empty() => matches!(*cut, Cut::Along(own) if own == dimension),
                Cut::Partial(..) if !may_accumulate => false,
                // A partial result is incomplete until the loop ends, so no member may use it.
                _ => (instruction.operands.iter().zip(wanted)).all(|(operand, wanted)| {
                    dimensions.get(operand).is_none_or(|own| wanted.is_some() && own == wanted)
                }),
            };
            // Every block would read a product's uncut operand again.
            let rereads_little = |(_, wanted): &(Cut, Vec<Option<usize>>)| {
                let mut uncut = instruction.operands.iter().zip(wanted).filter(|(_, cut)| cut.is_none());
                !self.is_product(position) || uncut.all(|(&operand, _)| !self.is_comparable(operand, first))
            };
            let (cut, _) = may_be_cut(&instruction.operation)
                .then(|| cuts(self.function, instruction))?
                .into_iter()
                .filter(rereads_little)
                .find(fits)?;
            let own = if let Cut::Along(own) = cut { Some(own) } else { None };
            dimensions.extend(instruction.results.iter().map(|&result| (result, own)));
            members.push((position, cut));
        }
        Some(members)
    }

    fn allowed_lengths(&self, region: &Region) -> RangeInclusive<usize> {
        let row_elements = self.result_type(region.members[0].0).elements() / region.size;
        let partials = region.members.iter().filter(|member| matches!(member.1, Cut::Partial(..)));
        let partial_elements: usize = partials.map(|member| self.result_type(member.0).elements()).sum();
        let cuts_matrix =
            |(position, cut): &(usize, Cut)| match (&self.function.instructions()[*position].operation, cut) {
                (Operation::Dot(dot), Cut::Along(dimension)) => *dimension >= dot.left_batch.len(),
                (Operation::Dot(_), Cut::Partial(..)) => true,
                _ => false,
            };
        let least = if region.members.iter().any(cuts_matrix) { MIN_ROWS } else { 1 };
        let least = least.max((ELEMENTS_PER_PARTIAL * partial_elements).div_ceil(row_elements));
        least..=region.size / if partial_elements > 0 { SMALLER } else { 2 }
    }

    /// The length at which a block fits in the cache, if all the region's rows together take `bytes`.
    fn block_length(&self, region: &Region, bytes: usize, allowed: RangeInclusive<usize>) -> usize {
        let ((least, most), size, hardware) = (allowed.into_inner(), region.size, &self.target.hardware);
        // Without partial results the blocks are independent, so each core can have its own.
        let is_parallel = self.target.library.offers_parallel_loops
            && region.members.iter().all(|member| matches!(member.1, Cut::Along(_)))
            && least * bytes.div_ceil(size) <= hardware.core_block_bytes();
        let block_bytes = if is_parallel { hardware.core_block_bytes() } else { hardware.block_bytes() };
        let fitting = (block_bytes / bytes.div_ceil(size)).clamp(least, most);
        // A length that divides the size spares a second copy of the code for the rest.
        (least.max(fitting / 2)..=fitting).rev().find(|&length| size.is_multiple_of(length)).unwrap_or(fitting)
    }
}

/// Whether an instruction is a product that is far larger than its operands, and that the target can compute in blocks.
fn is_expanding_product(function: &Function, instruction: &Instruction, target: &Target) -> bool {
    let bytes = |&value: &Value| function.ty(value).bytes();
    matches!(instruction.operation, Operation::Dot(_))
        && target.library.blocks_products
        && instruction.operands.iter().all(|it| bytes(it) <= bytes(&instruction.results[0]) / SMALLER)
}

fn is_shallow(function: &Function, product: &Instruction) -> bool {
    let Operation::Dot(dot) = &product.operation else { return false };
    dot.left_contracting.iter().map(|&it| function.ty(product.operands[0]).shape[it]).product::<usize>()
        <= SHALLOW_DEPTH
}
