//! The loops of a [streamed](crate::streaming) reduction.

use tenon_ir::Instruction;
use tenon_kernel::{Access, Buffer, Index, Value as Element};

use super::reducer::Reducer;
use super::stages::Row;
use super::{Lowering, scalar};
use crate::fuse::Fold;

/// The rows that are read side by side. More of them touch the totals less often, and keep more loads in flight.
const MAX_STREAMS: usize = 8;
/// Each stream has its own copy of the terms' code. Costly terms get fewer, since they do not wait for memory anyway.
const MAX_COST: usize = 256;

/// A tile's running totals: one local buffer for each result of the reduction.
struct Totals<'a> {
    reducer: Reducer<'a>,
    buffers: Vec<Buffer>,
}

impl<'a> Lowering<'a> {
    pub(super) fn streamed_fold(
        &mut self,
        instruction: &'a Instruction,
        fold: &Fold,
        width: usize,
        cost: usize,
        row: Row,
    ) {
        let (arrays, terms) = (&instruction.operands[..instruction.results.len()], fold.inner.size());
        let streams = 1 << (MAX_COST / cost).clamp(1, MAX_STREAMS).ilog2();
        let steps = terms / streams;
        let reducer = self.reducer(instruction, steps + streams, false);
        let buffers = reducer.accumulator_types().map(|it| self.builder.local(width * it.bytes())).collect();
        let (totals, tiles) = (Totals { reducer, buffers }, fold.outer.size() / width / row.count);
        let reducer = &totals.reducer;

        // The tiles run in order, since they share the totals.
        self.in_order(tiles, usize::MAX, &[], &mut |this, tile, _| {
            let first = (row.number.clone() * tiles as i64 + tile) * width as i64;
            let term = |this: &mut Self, column: &Index, number: Index| {
                let place = this.map(&fold.outer, &first) + column.clone() + this.map(&fold.inner, &number);
                let term = this.elements(arrays, &place);
                reducer.enter(&mut this.builder, &term)
            };
            this.each(width, usize::MAX, |this, column| {
                let mut start = reducer.initial.clone();
                for left_over in steps * streams..terms {
                    let term = term(this, &column, Index::from(left_over as i64));
                    start = reducer.accumulate(&mut this.builder, &start, &term);
                }
                this.store_totals(&totals, &column, &start);
            });
            this.in_order(steps, usize::MAX, &[], &mut |this, step, _| {
                this.each(width, usize::MAX, |this, column| {
                    let mut sum = term(this, &column, step.clone() * streams as i64);
                    for stream in 1..streams {
                        let term = term(this, &column, step.clone() * streams as i64 + Index::from(stream as i64));
                        sum = reducer.accumulate(&mut this.builder, &sum, &term);
                    }
                    let earlier = this.load_totals(&totals, &column);
                    let sum = reducer.combine(&mut this.builder, &earlier, &sum);
                    this.store_totals(&totals, &column, &sum);
                });
                Vec::new()
            });
            this.each(width, usize::MAX, |this, column| {
                let sums = this.load_totals(&totals, &column);
                for (&result, element) in instruction.results.iter().zip(reducer.leave(&mut this.builder, &sums)) {
                    this.store(result, &(first.clone() + column.clone()), element);
                }
            });
            Vec::new()
        });
    }

    fn load_totals(&mut self, totals: &Totals, column: &Index) -> Vec<Element> {
        let load = |(&buffer, ty)| {
            let cell = self.builder.load(Access { buffer, cell: scalar::cell(ty), index: column.clone() });
            scalar::from_cell(&mut self.builder, ty, cell)
        };
        totals.buffers.iter().zip(totals.reducer.accumulator_types()).map(load).collect()
    }

    fn store_totals(&mut self, totals: &Totals, column: &Index, elements: &[Element]) {
        for ((&buffer, ty), &element) in totals.buffers.iter().zip(totals.reducer.accumulator_types()).zip(elements) {
            let cell = scalar::to_cell(&mut self.builder, ty, element);
            self.builder.store(Access { buffer, cell: scalar::cell(ty), index: column.clone() }, cell);
        }
    }
}
