//! Windows that slide along a dimension that is cut. Each device borrows a halo from its neighbours.

use std::sync::Arc;

use tenon_ir::{Convolution, Function, Operation, Reduction, SliceRange, Value, Values, Window};

use super::local::{Outcome, ShardedOperation};
use crate::Result;
use crate::device::DeviceBuilder;
use crate::layout::{Digit, ShardLayout};
use crate::rules::Halo;

impl DeviceBuilder<'_> {
    /// The windows for shards, and the arrays with their halos. Beyond the ends lie the `fillers`, or else zeros.
    pub(super) fn with_halos(
        &mut self,
        windows: &[Window],
        dimensions: impl Iterator<Item = usize>,
        arrays: &[Value],
        fillers: &[Value],
        layout: &ShardLayout,
    ) -> Result<(Vec<Window>, Values)> {
        let (mut windows, mut arrays) = (windows.to_vec(), Values::from(arrays));
        for (window, dimension) in windows.iter_mut().zip(dimensions).filter(|(_, it)| !layout.cuts[*it].is_empty()) {
            let halo = Halo::of(window);
            for (position, array) in arrays.iter_mut().enumerate() {
                *array =
                    self.with_halo(*array, dimension, &layout.cuts[dimension], &halo, fillers.get(position).copied())?;
            }
            // Spare elements at the far end matter only if there are enough for another step.
            let trimmed = if halo.high <= -(window.stride as i64) { halo.high } else { 0 };
            (window.padding_low, window.padding_high) = (halo.low.min(0), trimmed);
        }
        Ok((windows, arrays))
    }

    fn with_halo(
        &mut self,
        array: Value,
        dimension: usize,
        digits: &[Digit],
        halo: &Halo,
        filler: Option<Value>,
    ) -> Result<Value> {
        let (size, count) = (self.ty(array).shape[dimension], self.grid.count(digits));
        let mut borrow = |start: usize, limit: usize, step: isize| -> Result<Option<Value>> {
            if start == limit {
                return Ok(None);
            }
            let edge = self.builder.slice_along(array, dimension, SliceRange::new(start, limit))?;
            let edge = self.permute(edge, digits, |part| part.checked_add_signed(step).filter(|&it| it < count))?;
            let Some(filler) = filler else { return Ok(Some(edge)) };
            let filled = self.builder.broadcast(filler, &self.ty(edge).shape, &[])?;
            let is_outermost = self.is_part(digits, if step < 0 { 0 } else { count - 1 })?;
            self.choose(is_outermost, filled, edge).map(Some)
        };
        let before = borrow(size - halo.low.max(0) as usize, size, -1)?;
        let after = borrow(0, halo.high.max(0) as usize, 1)?;
        let pieces: Vec<Value> = [before, Some(array), after].into_iter().flatten().collect();
        Ok(if pieces.len() == 1 { array } else { self.builder.concatenate(&pieces, dimension)? })
    }

    pub(super) fn reduce_window(
        &mut self,
        windows: &[Window],
        combiner: &Arc<Function>,
        sharded: &ShardedOperation,
    ) -> Result<Values> {
        let (arrays, initial) = sharded.operands.split_at(sharded.operands.len() / 2);
        let (windows, arrays) = self.with_halos(windows, 0..windows.len(), arrays, initial, &sharded.from[0])?;
        Ok(self
            .builder
            .push(Operation::ReduceWindow { windows, combiner: combiner.clone() }, &[&arrays, initial].concat())?)
    }

    pub(super) fn convolution(&mut self, whole: &Convolution, sharded: &ShardedOperation) -> Result<Outcome> {
        let spatial = whole.input.spatial.iter().copied();
        let (windows, input) =
            self.with_halos(&whole.windows, spatial, &sharded.operands[..1], &[], &sharded.from[0])?;
        // The groups are the coarsest factor of the output features.
        let cut = &sharded.to[0].cuts[whole.output.feature];
        let own = |groups: usize| groups / self.grid.count(self.grid.dividing(cut, groups));
        let (feature_groups, batch_groups) = (own(whole.feature_groups), own(whole.batch_groups));
        let local = Convolution { windows, feature_groups, batch_groups, ..whole.clone() };
        Ok((
            self.builder.push(Operation::Convolution(local.into()), &[input[0], sharded.operands[1]])?,
            Some(Reduction::Sum),
        ))
    }
}
