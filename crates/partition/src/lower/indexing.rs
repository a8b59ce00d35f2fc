//! Operations that index into a sharded dimension.
//!
//! A read gives zeros on the devices that lack the position, and the sum over devices is the element. A write changes
//! nothing on them.

use smallvec::smallvec;
use tenon_ir::ElementType::{I32, I64, U64};
use tenon_ir::{
    BinaryOp, Dimensions, Direction, Function, Indexing, Operation, Reduction, SliceRange, TensorType, Value, Values,
};

use super::local::{Outcome, ShardedOperation};
use crate::Result;
use crate::device::{DeviceBuilder, position_type};
use crate::layout::{Digit, Digits};

impl DeviceBuilder<'_> {
    /// Converts indices to a signed type wide enough that subtracting an offset below `size` cannot wrap an invalid
    /// index into range.
    fn widen(&mut self, mut indices: Value, size: usize) -> Result<Value> {
        let element = self.ty(indices).element;
        if element == U64 {
            indices = self.with_number(BinaryOp::Minimum, indices, 2 * TensorType::MAX_ELEMENTS)?;
        }
        let is_narrow = element.bits() < 32 || element == I32;
        Ok(self.builder.convert(indices, if is_narrow { position_type(size) } else { I64 })?)
    }

    /// Converts global positions to positions within this device's shard of `size` elements.
    fn shift(&mut self, positions: Value, digits: &[Digit], size: usize) -> Result<Value> {
        let TensorType { element, shape } = self.ty(positions);
        let offset = self.offset(digits, size, element)?;
        let offset = self.builder.broadcast(offset, &shape, &[])?;
        Ok(self.builder.binary(BinaryOp::Subtract, positions, offset)?)
    }

    /// Clamps indices to the whole and shifts them. Narrows `is_own` to where they fall within the device's part.
    fn localize(&mut self, indices: Value, digits: &[Digit], size: usize, is_own: &mut Option<Value>) -> Result<Value> {
        let whole = size * self.grid.count(digits);
        let wide = self.widen(indices, whole)?;
        let raised = self.with_number(BinaryOp::Maximum, wide, 0)?;
        let clamped = self.with_number(BinaryOp::Minimum, raised, whole - 1)?;
        let local = self.shift(clamped, digits, size)?;
        for (direction, bound) in [(Direction::GreaterOrEqual, 0), (Direction::Less, size)] {
            let holds = self.compare_with(direction, local, bound)?;
            *is_own = Some(is_own.map_or(Ok(holds), |before| self.builder.binary(BinaryOp::And, before, holds))?);
        }
        Ok(local)
    }

    /// Zeroes what this device read from outside its shard, which makes the result a partial sum. `is_own` is broadcast
    /// along `dimensions`.
    fn mask(&mut self, read: Value, is_own: Option<Value>, dimensions: &[usize]) -> Result<Outcome> {
        let Some(is_own) = is_own else { return Ok((smallvec![read], None)) };
        let ty = self.ty(read);
        let (is_own, zeros) =
            (self.builder.broadcast(is_own, &ty.shape, dimensions)?, self.neutral(&ty, Reduction::Sum)?);
        Ok((smallvec![self.builder.select(is_own, read, zeros)?], Some(Reduction::Sum)))
    }

    pub(super) fn slice(&mut self, ranges: &[SliceRange], sharded: &ShardedOperation) -> Result<Outcome> {
        let (shape, mut ranges, mut is_own) = (self.ty(sharded.operands[0]).shape, ranges.to_vec(), None);
        for (dimension, digits) in sharded.from[0].cuts.iter().enumerate().filter(|(_, digits)| !digits.is_empty()) {
            let (size, start) = (shape[dimension], ranges[dimension].start);
            ranges[dimension] = SliceRange::new(0, size);
            if sharded.to[0].cuts[dimension].is_empty() {
                ranges[dimension] = SliceRange::new(start % size, start % size + 1);
                let holds = self.is_part(digits, start / size)?;
                is_own = Some(is_own.map_or(Ok(holds), |before| self.builder.binary(BinaryOp::And, before, holds))?);
            }
        }
        let read = self.builder.single(Operation::Slice(ranges), &sharded.operands)?;
        self.mask(read, is_own, &[])
    }

    /// The starts of a window within the first operand's shard, and whether it lies there. `window` has no cut along
    /// the dimensions where it is a single position.
    fn local_starts(
        &mut self,
        starts: &[Value],
        sharded: &ShardedOperation,
        window: &[Digits],
    ) -> Result<(Values, Option<Value>)> {
        let (shape, mut starts, mut is_own) = (self.ty(sharded.operands[0]).shape, Values::from(starts), None);
        for (dimension, digits) in sharded.from[0].cuts.iter().enumerate().filter(|&(it, digits)| *digits != window[it])
        {
            starts[dimension] = self.localize(starts[dimension], digits, shape[dimension], &mut is_own)?;
        }
        Ok((starts, is_own))
    }

    pub(super) fn dynamic_slice(&mut self, starts: &[Value], sharded: &ShardedOperation) -> Result<Outcome> {
        let (starts, is_own) = self.local_starts(starts, sharded, &sharded.to[0].cuts)?;
        let operands = [&sharded.operands[..1], &starts].concat();
        let read = self.builder.single(Operation::DynamicSlice(sharded.shapes[0].clone()), &operands)?;
        self.mask(read, is_own, &[])
    }

    pub(super) fn dynamic_update_slice(&mut self, sharded: &ShardedOperation) -> Result<Value> {
        let (target, mut update) = (sharded.operands[0], sharded.operands[1]);
        let (starts, is_own) = self.local_starts(&sharded.operands[2..], sharded, &sharded.from[1].cuts)?;
        if let Some(is_own) = is_own {
            let old = self
                .builder
                .single(Operation::DynamicSlice(self.ty(update).shape), &[&[target], &starts[..]].concat())?;
            update = self.choose(is_own, update, old)?;
        }
        Ok(self.builder.single(Operation::DynamicUpdateSlice, &[&[target, update], &starts[..]].concat())?)
    }

    /// Changes those entries of each index vector that pick one position along a cut dimension of the first operand.
    fn map_entries(
        &mut self,
        indices: Value,
        indexing: &Indexing,
        sharded: &ShardedOperation,
        mut map: impl FnMut(&mut Self, Value, &[Digit], usize) -> Result<Value>,
    ) -> Result<Value> {
        let (cuts, shape) = (&sharded.from[0].cuts, self.ty(sharded.operands[0]).shape);
        let is_cut = |it: &usize| indexing.collapsed_dimensions.contains(it) && !cuts[*it].is_empty();
        if !indexing.index_map.iter().any(is_cut) {
            return Ok(indices);
        }
        let longest = indexing.index_map.iter().map(|&it| shape[it] * self.grid.count(&cuts[it])).max().unwrap_or(0);
        let (indices, last) = (self.widen(indices, longest)?, self.ty(indices).rank() - 1);
        let mut entries = Vec::new();
        for (position, dimension) in indexing.index_map.iter().enumerate() {
            let entry = self.builder.slice_along(indices, last, SliceRange::new(position, position + 1))?;
            entries.push(if is_cut(dimension) {
                map(self, entry, &cuts[*dimension], shape[*dimension])?
            } else {
                entry
            });
        }
        Ok(if let [only] = entries[..] { only } else { self.builder.concatenate(&entries, last)? })
    }

    pub(super) fn gather(
        &mut self,
        indexing: &Indexing,
        slice_sizes: &[usize],
        sharded: &ShardedOperation,
    ) -> Result<Outcome> {
        let (table, mut is_own) = (sharded.operands[0], None);
        let indices = self.map_entries(sharded.operands[1], indexing, sharded, |device, entry, digits, size| {
            device.localize(entry, digits, size, &mut is_own)
        })?;
        let slice_sizes =
            slice_sizes.iter().zip(&self.ty(table).shape).map(|(&wanted, &held)| wanted.min(held)).collect();
        let read = self
            .builder
            .single(Operation::Gather { indexing: indexing.clone().into(), slice_sizes }, &[table, indices])?;
        let listed: Dimensions =
            (0..sharded.shapes[0].len()).filter(|it| !indexing.window_dimensions.contains(it)).collect();
        let shape: Dimensions = listed.iter().map(|&it| sharded.shapes[0][it]).collect();
        let is_own = is_own.map(|is_own| self.builder.reshape(is_own, &shape)).transpose()?;
        self.mask(read, is_own, &listed)
    }

    /// A scatter skips what is out of range, so shifting the indices is enough.
    pub(super) fn scatter(
        &mut self,
        operation: &Operation,
        indexing: &Indexing,
        combiner: &Function,
        sharded: &ShardedOperation,
    ) -> Result<Outcome> {
        let (mut operands, indices) = (sharded.operands.clone(), sharded.operands.len() / 2);
        operands[indices] = self.map_entries(operands[indices], indexing, sharded, Self::shift)?;
        let reduction = Reduction::of(combiner);
        if let Some(reduction) = reduction {
            operands[0] = self.as_partials(operands[0], sharded.reduced, reduction)?;
        }
        Ok((self.builder.push(operation.clone(), &operands)?, reduction))
    }
}
