//! The loops and stores of each kind of root, for one row.

use tenon_ir::{Instruction, Operation, Value};
use tenon_kernel::Index;

use super::Lowering;
use crate::fuse::{Fold, Pieces, Root};
use crate::view::View;

/// Limits on the pieces that one loop copies. More memory streams defeat the prefetcher and use up the address
/// registers.
const MAX_PIECES_IN_A_LOOP: usize = 4;
const MAX_COLUMNS_IN_A_LOOP: usize = 12;

/// One of the equal parts into which a kernel's grid divides every loop.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub number: &'a Index,
    pub count: usize,
}

impl<'a> Lowering<'a> {
    pub(super) fn stage(&mut self, roots: &[&Root], row: &Index, rows: usize) {
        let function = self.frame.fusion.function;
        let (root, row) = (roots[0], Row { number: row, count: rows });
        let instruction = &function.instructions()[root.position];
        let (operands, results) = (&instruction.operands, &instruction.results);
        match &instruction.operation {
            _ if roots.len() > 1 => self.shared_loop(roots, row),
            _ if let Some(fold) = Fold::of(function, instruction, self.frame.fusion.target) => {
                match fold.tile_columns {
                    Some(width) => self.streamed_fold(instruction, &fold, width, root.cost, row),
                    None => self.fold(instruction, &fold, root.cost, row),
                }
            }
            _ if let Some(pieces) = Pieces::of(function, instruction) => {
                self.pieces(&pieces, results[0], root.cost, row)
            }
            Operation::DynamicUpdateSlice => {
                self.start_from_operands(instruction, root);
                let (block, array) = (&self.ty(operands[1]).shape, &self.ty(operands[0]).shape);
                let (view, start) = (View::block(block, array), self.block_start(&operands[2..], block, array));
                self.each_of(row, view.size(), root.cost, |this, position| {
                    let (element, place) = (this.element(operands[1], &position), this.map(&view, &position));
                    this.store(results[0], &(place + start.clone()), element);
                });
            }
            Operation::Scatter { indexing, combiner, .. } => {
                self.start_from_operands(instruction, root);
                self.scatter(instruction, indexing, combiner, root.cost, row);
            }
            Operation::While { .. } => self.whole_loop(root),
            _ => self.shared_loop(roots, row),
        }
    }

    /// Runs `body` at each of the current row's positions, out of `size` positions in all rows.
    pub(super) fn each_of(&mut self, row: Row, size: usize, cost: usize, mut body: impl FnMut(&mut Self, Index)) {
        let length = size / row.count;
        self.each(length, cost, |this, iteration| body(this, row.number.clone() * length as i64 + iteration));
    }

    /// Flat roots with the same number of iterations. Stores come last, so a result may replace an operand.
    fn shared_loop(&mut self, roots: &[&Root], row: Row) {
        let instructions = roots.iter().map(|root| &self.frame.fusion.function.instructions()[root.position]);
        let instructions: Vec<&Instruction> = instructions.collect();
        let is_reduction = |instruction: &Instruction| matches!(instruction.operation, Operation::Reduce { .. });
        let reductions = || instructions.iter().copied().filter(|it| is_reduction(it));
        let length = roots[0].iterations / row.count;
        let reducers: Vec<_> = reductions().map(|instruction| self.reducer(instruction, length, true)).collect();
        let totals =
            self.reduce(length, roots.iter().map(|root| root.cost).sum(), &reducers, &mut |this, iteration| {
                let position = row.number.clone() * length as i64 + iteration;
                let (mut terms, mut stores) = (Vec::new(), Vec::new());
                for &instruction in &instructions {
                    if is_reduction(instruction) {
                        terms.push(this.elements(&instruction.operands[..instruction.results.len()], &position));
                    } else {
                        let element = this.compute(instruction, &position);
                        this.frame.remember(instruction.results[0], &position, element);
                        stores.push((instruction.results[0], element));
                    }
                }
                stores.into_iter().for_each(|(result, element)| this.store(result, &position, element));
                terms
            });
        for ((instruction, reducer), totals) in reductions().zip(&reducers).zip(totals) {
            let elements = reducer.leave(&mut self.builder, &totals);
            instruction
                .results
                .iter()
                .zip(elements)
                .for_each(|(&result, element)| self.produce(result, row.number, element));
        }
    }

    fn fold(&mut self, instruction: &'a Instruction, fold: &Fold, cost: usize, row: Row) {
        let (arrays, length) = (&instruction.operands[..instruction.results.len()], fold.inner.size());
        let reducer = self.reducer(instruction, length, !fold.is_ordered && fold.inner.is_contiguous());
        let emit = |this: &mut Self, totals: &[_], position: &Index| {
            let elements = reducer.leave(&mut this.builder, totals);
            instruction
                .results
                .iter()
                .zip(elements)
                .for_each(|(&result, element)| this.produce(result, position, element));
        };
        let cumulative =
            if let Operation::Cumulative { reverse, .. } = instruction.operation { Some(reverse) } else { None };
        self.each_of(row, fold.outer.size(), cost.saturating_mul(length), |this, position| {
            let first = this.map(&fold.outer, &position);
            let place = |this: &mut Self, step: Index| first.clone() + this.map(&fold.inner, &step);
            let totals = if fold.is_ordered {
                let step = &mut |this: &mut Self, step, totals: &[_]| {
                    let place = place(
                        this,
                        if cumulative == Some(true) { Index::from(length as i64 - 1) - step } else { step },
                    );
                    let terms = this.elements(arrays, &place);
                    let terms = reducer.enter(&mut this.builder, &terms);
                    let totals = reducer.combine(&mut this.builder, totals, &terms);
                    if cumulative.is_some() {
                        emit(this, &totals, &place);
                    }
                    (totals, terms)
                };
                match cumulative {
                    Some(_) => this.scan(length, cost, &reducer, step),
                    None => {
                        this.in_order(length, cost, &reducer.initial, &mut |this, at, totals| step(this, at, totals).0)
                    }
                }
            } else {
                let terms = &mut |this: &mut Self, step| {
                    let place = place(this, step);
                    vec![this.elements(arrays, &place)]
                };
                this.reduce(length, cost, std::slice::from_ref(&reducer), terms).concat()
            };
            if cumulative.is_none() {
                emit(this, &totals, &position);
            }
        });
    }

    /// Neighbouring pieces of one size share a loop, and with it whatever their operands have in common.
    fn pieces(&mut self, pieces: &Pieces, result: Value, cost: usize, row: Row) {
        let alike = pieces.list.chunk_by(|a, b| a.to.size() == b.to.size() && !pieces.overlap);
        // Interleaved single columns write one contiguous stream, so more of them can share a loop.
        let are_columns = pieces.list.iter().all(|it| it.to.step() == pieces.list.len() as i64);
        let most = if are_columns { MAX_COLUMNS_IN_A_LOOP } else { MAX_PIECES_IN_A_LOOP };
        for together in alike.flat_map(|alike| alike.chunks(most)) {
            self.each_of(row, together[0].to.size(), cost, |this, position| {
                for piece in together {
                    let (from, to) = (this.map(&piece.from, &position), this.map(&piece.to, &position));
                    let element = this.element(piece.operand, &from);
                    if pieces.overlap { this.store(result, &to, element) } else { this.produce(result, &to, element) }
                }
            });
        }
    }

    /// Copies a whole array, outside any grid.
    pub(super) fn copy(&mut self, operand: Value, result: Value, cost: usize) {
        self.each(self.ty(result).elements(), cost, |this, position| {
            let element = this.element(operand, &position);
            this.store(result, &position, element);
        });
    }

    /// Fills the results that are not updated in place with the operands that they start from.
    pub(super) fn start_from_operands(&mut self, instruction: &Instruction, root: &Root) {
        for (&operand, &result) in instruction.operands.iter().zip(&instruction.results) {
            if !root.updates.iter().any(|&(_, updated)| updated == result) {
                self.copy(operand, result, root.cost);
            }
        }
    }
}
