//! Sharing of equal instructions, constant folding, and rules that make a program smaller.
//!
//! No rule changes a result. Afterwards, an empty array is always a constant, and only control flow, custom calls and
//! indices with no entries use one.

use smallvec::smallvec;
use tenon_ir::{
    BinaryOp, Builder, Dimensions, ElementType, Function, Indexing, Literal, Operation, SliceRange, TensorType, Value,
    Values, infer,
};

use super::hoisting::Hoisting;
use super::prune::prune;
use super::rebuild;
use super::seen::{Key, Seen};
use crate::error::Result;
use crate::view::window_shape;

/// Folding runs on the slow reference evaluator, so it is kept to arrays of at most this many elements.
const FOLD_LIMIT: usize = 64;

pub(crate) fn simplify(function: &Function, hoisting: Hoisting) -> Result<Function> {
    let mut seen = Seen::default();
    prune(rebuild(function, |builder, instruction, operands| {
        let operation = instruction.operation.map_functions(|nested| simplify(nested, hoisting))?;
        Simplifier { builder, seen: &mut seen, hoisting }.emit(operation, operands)
    })?)
}

/// Adds instructions to a builder in their simplest form.
pub(super) struct Simplifier<'a> {
    pub builder: &'a mut Builder,
    seen: &'a mut Seen,
    pub hoisting: Hoisting,
}

impl Simplifier<'_> {
    pub fn emit(&mut self, operation: Operation, operands: &[Value]) -> Result<Values> {
        if let Operation::While { condition, body } = &operation {
            return self.simplify_loop(condition, body, operands);
        }
        if operation.has_side_effect() {
            return Ok(self.builder.push(operation, operands)?);
        }
        let key = Key::of(&operation, operands);
        if let Some(earlier) = self.seen.find(self.function(), key, &operation, operands) {
            return Ok(earlier.results.clone());
        }
        if let Some(results) = self.rewrite(&operation, operands)? {
            return Ok(results);
        }
        let results = self.builder.push(operation, operands)?;
        self.seen.note_last(self.builder.function(), key);
        Ok(results)
    }

    pub fn single(&mut self, operation: Operation, operands: &[Value]) -> Result<Value> {
        Ok(self.emit(operation, operands)?[0])
    }

    fn function(&self) -> &Function {
        self.builder.function()
    }

    fn shape(&self, value: Value) -> Dimensions {
        self.builder.ty(value).shape.clone()
    }

    /// The operation that defines a value, with its first operand.
    fn source(&self, value: Value) -> Option<(&Operation, Value)> {
        let instruction = self.function().definition(value)?;
        Some((&instruction.operation, *instruction.operands.first()?))
    }

    pub fn spread(&mut self, scalar: Value, shape: &[usize]) -> Result<Value> {
        self.single(Operation::Broadcast { shape: shape.into(), dimensions: Dimensions::new() }, &[scalar])
    }

    fn zeros(&mut self, ty: &TensorType) -> Result<Value> {
        if ty.elements() == 0 {
            return self.single(Operation::Constant(Literal::new(ty.clone(), Vec::new())), &[]);
        }
        let zero = self.single(Operation::Constant(Literal::from_f64(ty.element, 0.0)), &[])?;
        self.spread(zero, &ty.shape)
    }

    fn rewrite(&mut self, operation: &Operation, operands: &[Value]) -> Result<Option<Values>> {
        match operation {
            Operation::Constant(literal) => {
                let spreads = literal.ty().rank() > 0 && !literal.ty().element.is_complex();
                let Some(scalar) = literal.splat().filter(|_| spreads) else { return Ok(None) };
                let scalar = self.single(Operation::Constant(scalar), &[])?;
                return Ok(Some(smallvec![self.spread(scalar, &literal.ty().shape)?]));
            }
            Operation::Case(branches) => return self.simplify_branch(branches, operands),
            Operation::Barrier | Operation::AfterAll | Operation::CustomCall(_) => return Ok(None),
            _ => {}
        }
        let operand_types: Vec<&TensorType> = operands.iter().map(|&operand| self.builder.ty(operand)).collect();
        let types = infer::result_types(operation, &operand_types)?;
        if types.iter().all(|ty| ty.elements() == 0) {
            return types.iter().map(|ty| self.zeros(ty)).collect::<Result<_>>().map(Some);
        }
        if operand_types.iter().any(|ty| ty.elements() == 0)
            && let Some(results) = self.with_empty_operand(operation, operands, &types)?
        {
            return Ok(Some(results));
        }
        if let Some(results) = self.fold(operation, operands, &types)? {
            return Ok(Some(results));
        }
        let result = match operation {
            _ if operation.is_elementwise() => self.elementwise(operation, operands, &types[0])?,
            Operation::Bitcast(element) => (self.builder.ty(operands[0]).element == *element).then_some(operands[0]),
            Operation::Scatter { indexing, combiner, .. } if types.len() == 1 => {
                self.static_scatter(indexing, combiner, operands)?
            }
            _ => self.movement(operation, operands, &types[0])?,
        };
        Ok(result.map(|result| smallvec![result]))
    }

    pub fn inline(&mut self, function: &Function, arguments: &[Value]) -> Result<Values> {
        let (seen, hoisting) = (&mut *self.seen, self.hoisting);
        self.builder.copy(function, arguments, |builder, instruction, operands| {
            Simplifier { builder, seen, hoisting }.emit(instruction.operation.clone(), operands)
        })
    }

    /// An operation that makes something from nothing.
    fn with_empty_operand(
        &mut self,
        operation: &Operation,
        operands: &[Value],
        types: &[TensorType],
    ) -> Result<Option<Values>> {
        let is_empty = |value: Value| self.builder.ty(value).elements() == 0;
        Ok(Some(match operation {
            Operation::Reduce { .. } => {
                let initial = &operands[types.len()..];
                initial.iter().map(|&initial| self.spread(initial, &types[0].shape)).collect::<Result<_>>()?
            }
            Operation::Pad(_) => smallvec![self.spread(operands[1], &types[0].shape)?],
            Operation::SelectAndScatter { .. } => smallvec![self.spread(operands[2], &types[0].shape)?],
            Operation::Concatenate(_) => {
                let rest: Values = operands.iter().copied().filter(|&operand| !is_empty(operand)).collect();
                self.emit(operation.clone(), &rest)?
            }
            Operation::DynamicUpdateSlice => smallvec![operands[0]],
            Operation::Scatter { .. } if is_empty(operands[operands.len() - 1]) => operands[..types.len()].into(),
            Operation::Gather { .. } if !is_empty(operands[0]) => return Ok(None),
            Operation::Gather { .. } | Operation::Dot(_) | Operation::Convolution(_) | Operation::Fft(_) => {
                smallvec![self.zeros(&types[0])?]
            }
            _ => return Ok(None),
        }))
    }

    /// The contents of a small constant, or of a small broadcast of a scalar one.
    fn known(&self, value: Value) -> Option<Literal> {
        let ty = self.builder.ty(value);
        if let Some(literal) = self.function().constant(value) {
            return Some(literal.clone()).filter(|_| ty.elements() <= FOLD_LIMIT);
        }
        let scalar = self.function().splat(value).filter(|_| ty.elements() <= FOLD_LIMIT)?;
        Some(Literal::new(ty.clone(), scalar.bytes().repeat(ty.elements())))
    }

    fn fold(&mut self, operation: &Operation, operands: &[Value], types: &[TensorType]) -> Result<Option<Values>> {
        let is_splat = matches!(operation, Operation::Broadcast { .. }) && self.function().splat(operands[0]).is_some();
        // Windows and padding can make the work far greater than the arrays.
        let unbounded = matches!(
            operation,
            Operation::ReduceWindow { .. } | Operation::SelectAndScatter { .. } | Operation::Convolution(_)
        );
        if is_splat || unbounded || operands.is_empty() || types.iter().any(|ty| ty.elements() > FOLD_LIMIT) {
            return Ok(None);
        }
        let Some(literals) = operands.iter().map(|&operand| self.known(operand)).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let Ok(results) = tenon_eval::apply(operation, &literals.iter().collect::<Vec<_>>(), types) else {
            return Ok(None);
        };
        results.into_iter().map(|it| self.single(Operation::Constant(it), &[])).collect::<Result<_>>().map(Some)
    }

    fn elementwise(&mut self, operation: &Operation, operands: &[Value], ty: &TensorType) -> Result<Option<Value>> {
        if let &Operation::Binary(op @ (BinaryOp::Add | BinaryOp::Or)) = operation
            && let Some(interleaved) = self.interleave(op, operands)?
        {
            return Ok(Some(interleaved));
        }
        let scalar = |position: usize| self.function().splat(operands[position]);
        let is = |position: usize, value: f64| {
            scalar(position).is_some_and(|it| it.bits(0) == Literal::from_f64(it.ty().element, value).bits(0))
        };
        let other_than = |value: f64| (0..2).find(|&position| is(position, value)).map(|it| operands[1 - it]);
        let is_real = matches!(ty.element, ElementType::F32 | ElementType::F64) || ty.element.is_integer();
        let unchanged = match operation {
            Operation::Convert(element) => (self.builder.ty(operands[0]).element == *element).then_some(operands[0]),
            Operation::Select => scalar(0).map(|condition| operands[if condition.bits(0) != 0 { 1 } else { 2 }]),
            _ if !is_real => None,
            Operation::Binary(BinaryOp::Add) => other_than(-0.0),
            Operation::Binary(BinaryOp::Subtract) => is(1, 0.0).then_some(operands[0]),
            Operation::Binary(BinaryOp::Multiply) => other_than(1.0),
            Operation::Binary(BinaryOp::Divide | BinaryOp::Power) if is(1, 1.0) => Some(operands[0]),
            Operation::Binary(BinaryOp::Maximum) => other_than(f64::NEG_INFINITY),
            Operation::Binary(BinaryOp::Minimum) => other_than(f64::INFINITY),
            Operation::Binary(BinaryOp::Power) if ty.element.is_float() && is(1, 2.0) => {
                Some(self.single(Operation::Binary(BinaryOp::Multiply), &[operands[0]; 2])?)
            }
            _ => None,
        };
        if unchanged.is_some() { Ok(unchanged) } else { self.before_broadcast(operation, operands, ty) }
    }

    /// Computes on the small arrays when every operand is a broadcast, of a scalar or along the same dimensions.
    fn before_broadcast(
        &mut self,
        operation: &Operation,
        operands: &[Value],
        ty: &TensorType,
    ) -> Result<Option<Value>> {
        let mut common: (Dimensions, Dimensions) = Default::default();
        let mut inner = Values::new();
        for &operand in operands {
            let Some((Operation::Broadcast { dimensions, .. }, source)) = self.source(operand) else { return Ok(None) };
            let form = (self.shape(source), dimensions.clone());
            if common.0.is_empty() {
                common = form;
            } else if !form.0.is_empty() && form != common {
                return Ok(None);
            }
            inner.push(source);
        }
        for source in &mut inner {
            if self.builder.ty(*source).rank() == 0 {
                *source = self.spread(*source, &common.0)?;
            }
        }
        let small = self.single(operation.clone(), &inner)?;
        self.single(Operation::Broadcast { shape: ty.shape.clone(), dimensions: common.1 }, &[small]).map(Some)
    }

    fn movement(&mut self, operation: &Operation, operands: &[Value], ty: &TensorType) -> Result<Option<Value>> {
        let Some(&operand) = operands.first() else { return Ok(None) };
        let shape = self.shape(operand);
        let keeps_order = |dimensions: &Dimensions, sizes: &[usize]| {
            dimensions.iter().zip(sizes).filter(|&(_, &size)| size != 1).map(|(dimension, _)| dimension).is_sorted()
        };
        let same_size = ty.elements() == shape.iter().product();
        let only_reshapes = match operation {
            Operation::Reshape(_) => true,
            Operation::Broadcast { dimensions, .. } => same_size && keeps_order(dimensions, &shape),
            Operation::Transpose(permutation) => keeps_order(permutation, &ty.shape),
            Operation::Reverse(dimensions) => dimensions.iter().all(|&dimension| shape[dimension] == 1),
            Operation::Slice(_) | Operation::DynamicSlice(_) => same_size,
            Operation::Concatenate(_) if operands.len() == 1 => true,
            Operation::Pad(padding) if same_size && padding.iter().all(|it| it.low == 0 && it.high == 0) => true,
            Operation::DynamicUpdateSlice => return Ok((self.shape(operands[1]) == shape).then_some(operands[1])),
            _ => return Ok(None),
        };
        if only_reshapes && shape == ty.shape {
            return Ok(Some(operand));
        }
        let source = self.source(operand).map(|(operation, source)| (operation.clone(), source));
        let (merged, source) = match (operation, source) {
            (_, Some((Operation::Broadcast { dimensions, .. }, scalar))) if dimensions.is_empty() => {
                return self.spread(scalar, &ty.shape).map(Some);
            }
            (_, Some((Operation::Reshape(_), source))) if only_reshapes => {
                (Operation::Reshape(ty.shape.clone()), source)
            }
            (Operation::Broadcast { .. }, _) if shape.is_empty() => return Ok(None),
            (Operation::Reshape(_), _) if shape.is_empty() => return self.spread(operand, &ty.shape).map(Some),
            (Operation::Reshape(_), _) => return Ok(None),
            _ if only_reshapes => (Operation::Reshape(ty.shape.clone()), operand),
            (Operation::Transpose(outer), Some((Operation::Transpose(inner), source))) => {
                (Operation::Transpose(outer.iter().map(|&dimension| inner[dimension]).collect()), source)
            }
            (
                Operation::Broadcast { shape, dimensions },
                Some((Operation::Broadcast { dimensions: inner, .. }, source)),
            ) => {
                let dimensions = inner.iter().map(|&dimension| dimensions[dimension]).collect();
                (Operation::Broadcast { shape: shape.clone(), dimensions }, source)
            }
            (Operation::Slice(ranges), _) => return self.slice_of_piece(ranges, operand),
            (Operation::DynamicSlice(sizes), _) => {
                let range = |((&start, &size), &whole): ((&Value, &usize), &usize)| {
                    let start = self.function().constant(start)?.integer(0).clamp(0, (whole - size) as i128) as usize;
                    Some(SliceRange::new(start, start + size))
                };
                let Some(ranges) = operands[1..].iter().zip(sizes).zip(&shape).map(range).collect() else {
                    return Ok(None);
                };
                (Operation::Slice(ranges), operand)
            }
            _ => return Ok(None),
        };
        self.single(merged, &[source]).map(Some)
    }

    /// A slice that lies within one piece of a concatenation, or of concatenations within it.
    fn slice_of_piece(&mut self, ranges: &[SliceRange], whole: Value) -> Result<Option<Value>> {
        let (mut ranges, mut source) = (ranges.to_vec(), whole);
        while let Some(instruction) = self.function().definition(source)
            && let Operation::Concatenate(dimension) = instruction.operation
        {
            let (range, mut end) = (&mut ranges[dimension], 0);
            let holder = instruction.operands.iter().find_map(|&piece| {
                let start = end;
                end += self.builder.ty(piece).shape[dimension];
                (start <= range.start && range.limit <= end).then_some((piece, start))
            });
            let Some((piece, start)) = holder else { break };
            (source, range.start, range.limit) = (piece, range.start - start, range.limit - start);
        }
        (source != whole).then(|| self.single(Operation::Slice(ranges), &[source])).transpose()
    }

    /// A scatter of one window to a known place, as `x.at[1:-1].set(y)` makes, is an update of a slice.
    fn static_scatter(
        &mut self,
        indexing: &Indexing,
        combiner: &Function,
        operands: &[Value],
    ) -> Result<Option<Value>> {
        let &[operand, indices, updates] = operands else { return Ok(None) };
        let Some(indices) = self.known(indices).filter(|it| it.ty().elements() == indexing.index_map.len()) else {
            return Ok(None);
        };
        let (shape, updates_shape) = (self.shape(operand), self.shape(updates));
        let window = window_shape(indexing, &updates_shape, shape.len());
        if window.iter().product::<usize>() != updates_shape.iter().product::<usize>() {
            return Ok(None);
        }
        let mut starts = vec![0; shape.len()];
        for (position, &dimension) in indexing.index_map.iter().enumerate() {
            starts[dimension] = indices.integer(position);
            if !(0..=(shape[dimension] - window[dimension]) as i128).contains(&starts[dimension]) {
                return Ok(Some(operand));
            }
        }
        let ranges =
            starts.iter().zip(&window).map(|(&start, size)| SliceRange::new(start as usize, start as usize + size));
        let old = self.single(Operation::Slice(ranges.collect()), &[operand])?;
        let new = self.single(Operation::Reshape(window.clone()), &[updates])?;
        let mut arguments = vec![operand, self.builder.inline_elementwise(combiner, &[old, new], &window)?[0]];
        for start in starts {
            arguments.push(self.single(Operation::Constant(Literal::from_bits(ElementType::I64, start as u128)), &[])?);
        }
        self.single(Operation::DynamicUpdateSlice, &arguments).map(Some)
    }
}
