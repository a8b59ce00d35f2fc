//! The loops of a scatter: window by window, or all its elements at once.

use tenon_ir::ElementType::I32;
use tenon_ir::{Function, Indexing, Instruction, Value};
use tenon_kernel::{Access, Binary, Comparison, Index, Scalar, Statement, Update, Value as Element};

use super::stages::Row;
use super::{Lowering, scalar};
use crate::combiner::monoids;
use crate::scattering::Scattering;
use crate::view::{Windows, strides, window_shape};

/// A scatter of single elements prepares this many at a time.
const CHUNK: usize = 256;

impl Lowering<'_> {
    pub(super) fn scatter(
        &mut self,
        instruction: &Instruction,
        indexing: &Indexing,
        combiner: &Function,
        cost: usize,
        row: Row,
    ) {
        let (operands, results) = (&instruction.operands, &instruction.results);
        let [array, indices, updates] = [0, results.len(), results.len() + 1].map(|it| &self.ty(operands[it]).shape);
        let windows = Windows::new(indexing, updates, array, indices);
        let scattering = self.frame.fusion.scattering(instruction);
        if scattering != Scattering::InOrder {
            let (places, vectors) = (windows.view(|it| Some(it.operand)), windows.view(|it| Some(it.indices)));
            return self.each_of(row, places.size(), cost, |this, from| {
                let vector = this.map(&vectors, &from);
                let (start, condition) = this.window_start(instruction, indexing, &vector);
                let to = start + this.map(&places, &from);
                if scattering == Scattering::Atomic {
                    return this.update_atomically(instruction, combiner, &from, &to, condition);
                }
                let (body, ()) = this.block(|this| this.update(instruction, combiner, &from, &to));
                this.builder.push(Statement::If { condition, body, merges: Vec::new() });
            });
        }

        let [outer_own, inner_own] =
            [false, true].map(|inner| windows.view(|it| (it.is_window == inner).then_some(it.own)));
        let [outer, inner] =
            [false, true].map(|inner| windows.view(|it| (it.is_window == inner).then_some(it.operand)));
        let vectors = windows.view(|it| (!it.is_window).then_some(it.indices));
        let (count, elements) = (outer.size(), self.ty(results[0]).elements());
        let is_chunked = inner.size() == 1
            && elements <= i32::MAX as usize
            && !self.frame.fusion.target.hardware.has_thread_blocks();
        let chunks = if is_chunked { count / CHUNK } else { 0 };
        self.in_order(chunks, cost.saturating_mul(CHUNK), &[], &mut |this, chunk, _| {
            this.scatter_chunk(instruction, combiner, cost, |this, step| {
                let number = chunk.clone() * CHUNK as i64 + step;
                let vector = this.map(&vectors, &number);
                let (start, condition) = this.window_start(instruction, indexing, &vector);
                (this.map(&outer_own, &number), start + this.map(&outer, &number), condition)
            });
            Vec::new()
        });
        self.in_order(count - chunks * CHUNK, cost.saturating_mul(inner.size()), &[], &mut |this, number, _| {
            let number = number + Index::from((chunks * CHUNK) as i64);
            let (vector, source) = (this.map(&vectors, &number), this.map(&outer_own, &number));
            let (start, condition) = this.window_start(instruction, indexing, &vector);
            let start = start + this.map(&outer, &number);
            let (body, ()) = this.block(|this| {
                this.each(inner.size(), cost, |this, step| {
                    let (to, from) =
                        (start.clone() + this.map(&inner, &step), source.clone() + this.map(&inner_own, &step));
                    this.update(instruction, combiner, &from, &to);
                });
            });
            this.builder.push(Statement::If { condition, body, merges: Vec::new() });
            Vec::new()
        });
    }

    /// Scatters [`CHUNK`] single elements. A parallel loop first computes their destinations and values, which leaves
    /// little for the serial loop. `locate` returns an element's position among the updates, its destination, and
    /// whether that is in bounds.
    fn scatter_chunk(
        &mut self,
        instruction: &Instruction,
        combiner: &Function,
        cost: usize,
        mut locate: impl FnMut(&mut Self, Index) -> (Index, Index, Element),
    ) {
        let (results, updates) = (&instruction.results, &instruction.operands[instruction.results.len() + 1..]);
        let types: Vec<_> = [I32].into_iter().chain(updates.iter().map(|&it| self.ty(it).element)).collect();
        let locals: Vec<_> = types.iter().map(|ty| self.builder.local(CHUNK * ty.bytes())).collect();
        let slot = |list: usize, step: &Index| Access {
            buffer: locals[list],
            cell: scalar::cell(types[list]),
            index: step.clone(),
        };
        self.each(CHUNK, cost, |this, step| {
            let (from, to, is_inside) = locate(this, step.clone());
            let (place, nowhere) = (this.builder.index_value(to, Scalar::I32), this.builder.integer(Scalar::I32, -1));
            let place = this.builder.select(is_inside, place, nowhere);
            for (list, element) in [place].into_iter().chain(this.elements(updates, &from)).enumerate() {
                let cell = scalar::to_cell(&mut this.builder, types[list], element);
                this.builder.store(slot(list, &step), cell);
            }
        });
        self.in_order(CHUNK, cost, &[], &mut |this, step, _| {
            let load = |this: &mut Self, list: usize| {
                let cell = this.builder.load(slot(list, &step));
                scalar::from_cell(&mut this.builder, types[list], cell)
            };
            let (place, nowhere) = (load(this, 0), this.builder.integer(Scalar::I32, -1));
            let condition = this.builder.compare(Comparison::Less, nowhere, place);
            let (body, ()) = this.block(|this| {
                let place = this.builder.with_bits(Binary::Greater, place, 0);
                let to = this.builder.as_index(place, this.ty(results[0]).elements() as i64 - 1);
                let values: Vec<_> = (1..types.len()).map(|list| load(this, list)).collect();
                this.combine_into(results, combiner, &values, &to);
            });
            this.builder.push(Statement::If { condition, body, merges: Vec::new() });
            Vec::new()
        });
    }

    /// The start of the window for the index vector at `vector`, clamped into bounds, and whether it was in bounds
    /// already.
    fn window_start(&mut self, instruction: &Instruction, indexing: &Indexing, vector: &Index) -> (Index, Element) {
        let arrays = instruction.results.len();
        let (shape, indices) = (&self.ty(instruction.results[0]).shape, instruction.operands[arrays]);
        let window = window_shape(indexing, &self.ty(instruction.operands[arrays + 1]).shape, shape.len());
        let (mut start, mut is_inside, integer) =
            (Index::default(), self.builder.boolean(true), self.ty(indices).element);
        for (entry, &dimension) in indexing.index_map.iter().enumerate() {
            let index = self.element(indices, &(vector.clone() + Index::from(entry as i64)));
            let greatest = shape[dimension] - window[dimension];
            let fits = scalar::is_between_zero_and(&mut self.builder, integer, index, greatest);
            is_inside = self.builder.and(is_inside, fits);
            start = start + self.clamp(index, integer, greatest) * strides(shape)[dimension];
        }
        (start, is_inside)
    }

    fn update(&mut self, instruction: &Instruction, combiner: &Function, from: &Index, to: &Index) {
        let values = self.elements(&instruction.operands[instruction.results.len() + 1..], from);
        self.combine_into(&instruction.results, combiner, &values, to);
    }

    fn combine_into(&mut self, results: &[Value], combiner: &Function, values: &[Element], to: &Index) {
        let mut arguments: Vec<_> = results.iter().map(|&result| self.load(result, to)).collect();
        arguments.extend(values);
        let combined = scalar::call(&mut self.builder, combiner, &arguments);
        results.iter().zip(combined).for_each(|(&result, element)| self.store(result, to, element));
    }

    fn update_atomically(
        &mut self,
        instruction: &Instruction,
        function: &Function,
        from: &Index,
        to: &Index,
        condition: Element,
    ) {
        let (access, ty) = (self.access(instruction.results[0], to), self.ty(instruction.results[0]).element);
        let element = self.element(instruction.operands[2], from);
        let value = scalar::to_cell(&mut self.builder, ty, element);
        let combiner = self.builder.combiner(&[value], |builder, left, right| {
            let arguments = [left[0], right[0]].map(|cell| scalar::from_cell(builder, ty, cell));
            let combined = scalar::call(builder, function, &arguments)[0];
            vec![scalar::to_cell(builder, ty, combined)]
        });
        let regroups = monoids(function).is_some();
        self.builder.push(Statement::Update(Box::new(Update { access, value, condition, combiner, regroups })));
    }
}
