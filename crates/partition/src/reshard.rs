//! Resharding from one layout to another. Steps that shrink a shard come first, and all-gathers last.

use tenon_ir::{Axis, Combiner, Operation, Reduction, Sharding, TensorType, Tiling, Value};

use crate::Result;
use crate::device::{DeviceBuilder, position_type};
use crate::grid::Grid;
use crate::layout::{Digit, DigitSet, Digits, ShardLayout, has, members, set_of};

/// The fixed cost of a collective, as a number of bytes moved. It makes the cost model prefer fewer collectives for
/// small arrays.
const LATENCY_BYTES: usize = 1 << 12;

enum Step {
    /// Keeps the device's own part along a dimension.
    Slice(usize, Digits),
    ReduceScatter(usize, Digits),
    AllReduce(DigitSet),
    /// The shards are right, but on other devices.
    Permute,
    AllToAll {
        from: usize,
        to: usize,
        digits: Digits,
    },
    AllGather(usize, Digits),
    /// Pads the device's shard with zeros, which makes it a partial sum of the larger array.
    PadToPartial(usize, Digits),
    /// Turns replicas into partials.
    Unreduce(DigitSet),
}

fn leading(digits: &[Digit], set: DigitSet) -> &[Digit] {
    &digits[..digits.iter().take_while(|&&digit| has(set, digit)).count()]
}

fn trailing(digits: &[Digit], set: DigitSet) -> &[Digit] {
    &digits[digits.len() - digits.iter().rev().take_while(|&&digit| has(set, digit)).count()..]
}

/// The first step towards `goal`, and the layout after it.
fn next_step(now: &ShardLayout, goal: &ShardLayout, grid: &Grid) -> Option<(Step, ShardLayout)> {
    let dimensions = 0..now.cuts.len();
    // `lacking` is the digits to append to a cut that is a prefix of the goal's. `surplus` is the digits after the
    // prefix that it shares with the goal's.
    let lacking = |it: usize| goal.cuts[it].strip_prefix(&now.cuts[it][..]).unwrap_or_default();
    let surplus =
        |it: usize| &now.cuts[it][now.cuts[it].iter().zip(&goal.cuts[it]).take_while(|(a, b)| a == b).count()..];
    let to_reduce = now.unreduced & if now.reduction == goal.reduction { !goal.unreduced } else { DigitSet::MAX };
    let mut next = now.clone();

    for (set, step) in [(!now.used(), Step::Slice as fn(_, _) -> _), (to_reduce, Step::ReduceScatter)] {
        if let Some((dimension, digits)) =
            dimensions.clone().map(|it| (it, leading(lacking(it), set))).find(|it| !it.1.is_empty())
        {
            next.cuts[dimension].extend_from_slice(digits);
            return Some((
                step(dimension, digits.into()),
                next.with_unreduced(now.unreduced & !set_of(digits), now.reduction),
            ));
        }
    }
    if to_reduce != 0 {
        return Some((Step::AllReduce(to_reduce), now.with_unreduced(now.unreduced & !to_reduce, now.reduction)));
    }
    if now.cuts == goal.cuts {
        return (now != goal).then(|| (Step::Unreduce(goal.unreduced & !now.unreduced), goal.clone()));
    }
    let stays_apart = now.cutting() & goal.unreduced == 0;
    if stays_apart && dimensions.clone().all(|it| grid.count(&now.cuts[it]) == grid.count(&goal.cuts[it])) {
        return Some((Step::Permute, goal.with_unreduced(now.unreduced, now.reduction)));
    }
    let mut shorten = |dimension: usize, digits: &[Digit]| {
        next.cuts[dimension].truncate(now.cuts[dimension].len() - digits.len());
        next.clone()
    };
    for (from, to) in dimensions.clone().flat_map(|from| dimensions.clone().map(move |to| (from, to))) {
        let mut ends = (0..surplus(from).len()).map(|start| &surplus(from)[start..]);
        if let Some(digits) = ends.find(|digits| lacking(to).starts_with(digits)) {
            let mut next = shorten(from, digits);
            next.cuts[to].extend_from_slice(digits);
            return Some((Step::AllToAll { from, to, digits: digits.into() }, next));
        }
    }
    let last_among = |set| dimensions.clone().map(|it| (it, trailing(surplus(it), set))).find(|it| !it.1.is_empty());
    if let Some((dimension, digits)) = last_among(goal.unreduced).filter(|_| goal.reduction == Reduction::Sum) {
        let next = shorten(dimension, digits).with_unreduced(now.unreduced | set_of(digits), Reduction::Sum);
        return Some((Step::PadToPartial(dimension, digits.into()), next));
    }
    // Digits that the goal has no use for go first, since that may clear the way for the others to move.
    let (dimension, digits) = last_among(!goal.cutting()).or_else(|| last_among(DigitSet::MAX))?;
    Some((Step::AllGather(dimension, digits.into()), shorten(dimension, digits)))
}

/// About how many bytes each device receives on the way.
pub fn cost(from: &ShardLayout, to: &ShardLayout, ty: &TensorType, grid: &Grid) -> usize {
    let (mut now, mut total) = (from.clone(), 0usize);
    while let Some((step, next)) = next_step(&now, to, grid) {
        let bytes = ty.bytes() / grid.count(&members(now.cutting()));
        let foreign_share = |digits: &[Digit]| bytes - bytes / grid.count(digits);
        total = total.saturating_add(match &step {
            Step::Slice(..) | Step::PadToPartial(..) | Step::Unreduce(_) => 1,
            Step::ReduceScatter(_, digits) | Step::AllToAll { digits, .. } => LATENCY_BYTES + foreign_share(digits),
            Step::AllReduce(digits) => LATENCY_BYTES + 2 * foreign_share(&members(*digits)),
            Step::Permute => LATENCY_BYTES + bytes,
            Step::AllGather(_, digits) => LATENCY_BYTES + bytes * (grid.count(digits) - 1),
        });
        now = next;
    }
    total
}

impl DeviceBuilder<'_> {
    pub fn reshard(&mut self, mut value: Value, from: &ShardLayout, to: &ShardLayout) -> Result<Value> {
        let (grid, mut now) = (self.grid, from.clone());
        while let Some((step, next)) = next_step(&now, to, grid) {
            let (mut ty, combiner) = (self.ty(value), Combiner::Known(now.reduction));
            value = match step {
                Step::Slice(dimension, digits) => {
                    let size = ty.shape[dimension] / grid.count(&digits);
                    let start = self.offset(&digits, size, position_type(ty.shape[dimension]))?;
                    self.slice_from(value, dimension, start, size)?
                }
                Step::ReduceScatter(dimension, digits) => {
                    self.builder.reduce_scatter(value, dimension, combiner, &grid.groups(&digits))?
                }
                Step::AllReduce(digits) => self.builder.all_reduce(value, combiner, &grid.groups(&members(digits)))?,
                Step::Permute => self.exchange_shards(value, &now, &next)?,
                Step::AllToAll { from, to, digits } => {
                    self.builder.all_to_all(value, to, from, &grid.groups(&digits))?
                }
                Step::AllGather(dimension, digits) => {
                    self.builder.all_gather(value, dimension, &grid.groups(&digits))?
                }
                Step::PadToPartial(dimension, digits) => {
                    let size = ty.shape[dimension];
                    ty.shape[dimension] *= grid.count(&digits);
                    let start = self.offset(&digits, size, position_type(ty.shape[dimension]))?;
                    let arrays = vec![self.neutral(&ty, Reduction::Sum)?, value];
                    let operands = [arrays, self.starts(ty.rank(), dimension, start)?].concat();
                    self.builder.single(Operation::DynamicUpdateSlice, &operands)?
                }
                Step::Unreduce(digits) => self.as_partials(value, digits, next.reduction)?,
            };
            now = next;
        }
        Ok(value)
    }

    /// Between two layouts with the same number of parts in each dimension.
    fn exchange_shards(&mut self, value: Value, from: &ShardLayout, to: &ShardLayout) -> Result<Value> {
        let differing = || from.cuts.iter().zip(&to.cuts).filter(|(from, to)| from != to);
        let held: Digits = differing().flat_map(|(cut, _)| cut).copied().collect();
        let wanted: Digits = differing().flat_map(|(_, cut)| cut).copied().collect();
        // A group is ordered by the shard that a member holds, and then by the digits that only the goal has.
        let others = members(set_of(&wanted) & !set_of(&held));
        let (digits, copies) = ([&held[..], &others].concat(), self.grid.count(&others));
        let (first, wanted) = (self.grid.groups(&digits)[0].clone(), self.grid.axes(&wanted));
        let given_up = self.grid.axes(&members(set_of(&held) & !to.cutting()));
        // Devices that need the same shard fetch it from different replicas.
        let source = |rank: usize| Axis::index(&wanted, rank) * copies + Axis::index(&given_up, rank);
        self.permute(value, &digits, |member| Some(source(first[member] as usize)))
    }

    /// Moves shards between the devices that two shardings give them to. Both cut the array into the same shards.
    pub fn move_shards(&mut self, value: Value, from: &Sharding, to: &Sharding) -> Result<Value> {
        let count = self.grid.devices.partitions;
        let holders = |sharding: &Sharding| match sharding.tiling(count) {
            Tiling::Replicated => (0..count as u32).collect(),
            Tiling::Tiled { partitions, .. } | Tiling::Unreduced { partitions, .. } => partitions,
        };
        let mut sources = vec![0; count];
        holders(to).into_iter().zip(holders(from)).for_each(|(to, from)| sources[to as usize] = from as usize);
        if sources.iter().copied().eq(0..count) {
            return Ok(value);
        }
        self.permute(value, &members(self.grid.all()), |partition| Some(sources[partition]))
    }
}
