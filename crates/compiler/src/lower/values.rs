//! One element of an array, computed from the inline instructions that define it.

use smallvec::SmallVec;
use tenon_ir::{BinaryOp, ElementType, Function, Indexing, Instruction, Operation, UnaryOp, Value};
use tenon_kernel::{Binary, Index, Scalar, Unary, Value as Element};

use super::{Lowering, scalar};
use crate::fuse::{regroups, unpacks};
use crate::view::{View, Windows, strides};

impl<'a> Lowering<'a> {
    /// The element of `value` at a row-major position.
    pub(super) fn element(&mut self, value: Value, position: &Index) -> Element {
        if let Some(&element) = self.frame.known.get(&(value, position.clone())) {
            return element;
        }
        let (fusion, source) = (self.frame.fusion, self.frame.fusion.source(value));
        let element = match (fusion.function.constant(value), position.as_constant()) {
            (Some(literal), Some(at)) => scalar::constant(&mut self.builder, literal, at as usize),
            (Some(literal), None) if literal.ty().elements() == 1 => scalar::constant(&mut self.builder, literal, 0),
            _ => match fusion.function.definition(value) {
                Some(_)
                    if source != value && (fusion.is_stored(source) || fusion.function.constant(source).is_some()) =>
                {
                    self.reinterpret(source, value, position)
                }
                Some(instruction) if !fusion.is_stored(value) => self.compute(instruction, position),
                _ => self.load(value, position),
            },
        };
        self.frame.remember(value, position, element);
        element
    }

    /// An element of `alias`, which has the bytes of the stored `source`.
    fn reinterpret(&mut self, source: Value, alias: Value, position: &Index) -> Element {
        let (from, to) = (self.ty(source).element, self.ty(alias).element);
        if regroups(from, to) {
            return self.load(alias, position);
        }
        let element = self.element(source, position);
        if from == to {
            element
        } else {
            scalar::apply(&mut self.builder, &Operation::Bitcast(to), &[from], &[element])
        }
    }

    pub(super) fn elements(&mut self, values: &[Value], position: &Index) -> Vec<Element> {
        values.iter().map(|&value| self.element(value, position)).collect()
    }

    /// Computes an element of an instruction's result, whether or not that is stored, from its operands.
    pub(super) fn compute(&mut self, instruction: &'a Instruction, position: &Index) -> Element {
        let function = self.frame.fusion.function;
        let operands = &instruction.operands;
        if let Some(view) = View::of(function, instruction) {
            let mut source = self.map(&view, position);
            if let Operation::DynamicSlice(sizes) = &instruction.operation {
                source = source + self.block_start(&operands[1..], sizes, &self.ty(operands[0]).shape);
            }
            return self.element(operands[0], &source);
        }
        match &instruction.operation {
            Operation::Iota { ty, dimension } => {
                let view =
                    View::new(ty.shape.iter().enumerate().map(|(it, &size)| (size, (it == *dimension).into())), 0);
                let count = self.map(&view, position);
                let fits = self.builder.range(&count).1 <= i32::MAX.into();
                let (scalar, integer) =
                    if fits { (Scalar::I32, ElementType::I32) } else { (Scalar::I64, ElementType::I64) };
                let count = self.builder.index_value(count, scalar);
                scalar::convert(&mut self.builder, integer, ty.element, count)
            }
            &Operation::Bitcast(to) if unpacks(self.ty(operands[0]).element, to) => {
                let (word, field) = self.divide(position, (self.ty(operands[0]).element.bits() / to.bits()) as usize);
                let word = self.element(operands[0], &word);
                scalar::field(&mut self.builder, to, word, field * i64::from(to.bits()))
            }
            Operation::Gather { indexing, slice_sizes } => self.gather(instruction, indexing, slice_sizes, position),
            _ if let Some(element) = self.fused_product(instruction, position) => element,
            operation => {
                let elements = self.elements(operands, position);
                let types: SmallVec<[ElementType; 3]> = operands.iter().map(|&it| self.ty(it).element).collect();
                scalar::apply(&mut self.builder, operation, &types, &elements)
            }
        }
    }

    /// Contracts `a * b + c` into a fused multiply-add if nothing else uses the product. The choice depends only on the
    /// program, so an element has the same value wherever it is computed. A sum of two products is not contracted, so
    /// that equal products cancel.
    fn fused_product(&mut self, instruction: &Instruction, position: &Index) -> Option<Element> {
        let fusion = self.frame.fusion;
        let Operation::Binary(op @ (BinaryOp::Add | BinaryOp::Subtract)) = instruction.operation else { return None };
        if !matches!(self.ty(instruction.results[0]).element, ElementType::F32 | ElementType::F64) {
            return None;
        }
        let product = |side: usize| {
            let value = instruction.operands[side];
            let definition = fusion.function.definition(value)?;
            let is_private = fusion.use_counts[value.index()] == 1 && !fusion.is_stored(value);
            (is_private && definition.operation == Operation::Binary(BinaryOp::Multiply)).then_some((side, definition))
        };
        let (side, product) = product(0).or_else(|| product(1))?;
        if is_product(fusion.function, instruction.operands[1 - side]) {
            return None;
        }
        let factors = self.elements(&product.operands, position);
        let (mut factor, mut addend) = (factors[0], self.element(instruction.operands[1 - side], position));
        if op == BinaryOp::Subtract {
            let subtracted = if side == 0 { &mut addend } else { &mut factor };
            *subtracted = self.builder.negate(*subtracted);
        }
        Some(self.builder.multiply_add(factor, factors[1], addend))
    }

    fn gather(&mut self, instruction: &Instruction, indexing: &Indexing, sizes: &[usize], position: &Index) -> Element {
        let (operand, indices) = (instruction.operands[0], instruction.operands[1]);
        let shape = &self.ty(operand).shape;
        let windows = Windows::new(indexing, &self.ty(instruction.results[0]).shape, shape, &self.ty(indices).shape);
        let mut source = self.map(&windows.view(|it| Some(it.operand)), position);
        let vector = self.map(&windows.view(|it| Some(it.indices)), position);
        for (entry, &dimension) in indexing.index_map.iter().enumerate() {
            let start = self.element(indices, &(vector.clone() + Index::from(entry as i64)));
            let start = self.clamp(start, self.ty(indices).element, shape[dimension] - sizes[dimension].max(1));
            source = source + start * strides(shape)[dimension];
        }
        self.element(operand, &source)
    }

    /// The position in an array of a block's first element, with `starts` clamped so that the block fits.
    pub(super) fn block_start(&mut self, starts: &[Value], block: &[usize], array: &[usize]) -> Index {
        let mut position = Index::default();
        for (dimension, stride) in strides(array).into_iter().enumerate() {
            let start = self.element(starts[dimension], &Index::default());
            let start = self.clamp(start, self.ty(starts[dimension]).element, array[dimension] - block[dimension]);
            position = position + start * stride;
        }
        position
    }

    /// Clamps an integer of any type to the range from 0 to `greatest`.
    pub(super) fn clamp(&mut self, mut value: Element, element: ElementType, greatest: usize) -> Index {
        let builder = &mut self.builder;
        let is_narrow = greatest <= i32::MAX as usize;
        if !is_narrow {
            let widen = if element.is_signed() || element.bits() == 64 { Unary::Convert } else { Unary::ZeroExtend };
            value = builder.unary(widen, Scalar::I64, value);
        }
        if element.is_signed() {
            value = builder.with_bits(Binary::Greater, value, 0);
        }
        let lesser = if element.is_signed() { Binary::Lesser } else { Binary::LesserUnsigned };
        value = builder.with_bits(lesser, value, greatest as u64);
        if is_narrow {
            value = builder.convert(value, Scalar::I32);
        }
        builder.as_index(value, greatest as i64)
    }
}

/// Whether a value is a product, looking through negations and data movement.
fn is_product(function: &Function, mut value: Value) -> bool {
    while let Some(definition) = function.definition(value) {
        if definition.operation != Operation::Unary(UnaryOp::Negate) && View::of(function, definition).is_none() {
            return definition.operation == Operation::Binary(BinaryOp::Multiply);
        }
        value = definition.operands[0];
    }
    false
}
