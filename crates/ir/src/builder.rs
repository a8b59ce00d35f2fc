//! Making functions.

use smallvec::SmallVec;

use crate::infer::{self, TypeError};
use crate::{
    BinaryOp, Dimensions, Direction, ElementType, Function, Instruction, Literal, Location, Operation, SliceRange,
    TensorType, UnaryOp, Value,
};

/// An instruction's operands or results.
pub type Values = SmallVec<[Value; 4]>;

type Result<T = Value> = std::result::Result<T, TypeError>;

/// Builds a [`Function`], checking each instruction as it comes.
#[derive(Debug, Default)]
pub struct Builder {
    function: Function,
    location: Location,
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty builder for a function about as large as `model`.
    pub fn with_room_for(model: &Function) -> Self {
        let mut builder = Self::new();
        builder.function.instructions.reserve_exact(model.instructions.len());
        builder.function.values.reserve_exact(model.values.len());
        builder
    }

    /// What has been built so far.
    pub fn function(&self) -> &Function {
        &self.function
    }

    pub fn ty(&self, value: Value) -> &TensorType {
        self.function.ty(value)
    }

    /// Sets the location of the instructions that follow.
    pub fn locate(&mut self, location: Location) {
        self.location = location;
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Adds a parameter after those there are. Instructions may come before it.
    pub fn parameter(&mut self, ty: TensorType) -> Result {
        infer::check_limits(&ty)?;
        let value = self.define(ty, None);
        self.function.parameters.push(value);
        Ok(value)
    }

    /// Adds an instruction and gives its results.
    pub fn push(&mut self, operation: Operation, operands: &[Value]) -> Result<Values> {
        let operand_types: SmallVec<[&TensorType; 4]> = operands.iter().map(|&value| self.ty(value)).collect();
        let types = infer::result_types(&operation, &operand_types)?;
        drop(operand_types);
        let position = Some(self.function.instructions.len() as u32);
        let results: Values = types.into_iter().map(|ty| self.define(ty, position)).collect();
        self.function.has_side_effect |= operation.has_side_effect();
        self.function.nesting = self.function.nesting.max(operation.nesting());
        self.function.instructions.push(Instruction {
            operation,
            operands: operands.into(),
            results: results.clone(),
            location: self.location.clone(),
        });
        Ok(results)
    }

    /// Adds an instruction that has one result.
    pub fn single(&mut self, operation: Operation, operands: &[Value]) -> Result {
        Ok(self.push(operation, operands)?[0])
    }

    pub fn finish(mut self, results: &[Value]) -> Function {
        self.function.results = results.into();
        self.function
    }

    fn define(&mut self, ty: TensorType, position: Option<u32>) -> Value {
        self.function.values.push((ty, position));
        Value(self.function.values.len() as u32 - 1)
    }

    /// Copies the instructions of `function` here, applied to `arguments`, and gives its results.
    pub fn inline(&mut self, function: &Function, arguments: &[Value]) -> Result<Values> {
        self.copy(function, arguments, |builder, instruction, operands| {
            builder.push(instruction.operation.clone(), operands)
        })
    }

    /// Applies a function on scalars, such as a combiner, at every position of `arguments`, which have `shape`.
    pub fn inline_elementwise(&mut self, function: &Function, arguments: &[Value], shape: &[usize]) -> Result<Values> {
        self.copy(function, arguments, |builder, instruction, operands| {
            let mut results = builder.push(instruction.operation.clone(), operands)?;
            if operands.is_empty() {
                results[0] = builder.broadcast(results[0], shape, &[])?;
            }
            Ok(results)
        })
    }

    /// Walks `function` applied to `arguments`, and lets `emit` give the values that stand for each instruction's
    /// results, from those that stand for its operands. Gives those that stand for the function's results.
    pub fn copy<E>(
        &mut self,
        function: &Function,
        arguments: &[Value],
        mut emit: impl FnMut(&mut Self, &Instruction, &[Value]) -> std::result::Result<Values, E>,
    ) -> std::result::Result<Values, E> {
        let outer = self.location.clone();
        let mut copies = vec![Value(u32::MAX); function.value_count()];
        for (parameter, &argument) in function.parameters().iter().zip(arguments) {
            copies[parameter.index()] = argument;
        }
        for instruction in function.instructions() {
            let operands: Values = instruction.operands.iter().map(|operand| copies[operand.index()]).collect();
            self.location = instruction.location.clone();
            for (result, copy) in instruction.results.iter().zip(emit(self, instruction, &operands)?) {
                copies[result.index()] = copy;
            }
        }
        self.location = outer;
        Ok(function.results().iter().map(|result| copies[result.index()]).collect())
    }
}

/// Shorthands. Those that would change nothing give their operand back.
impl Builder {
    pub fn constant(&mut self, literal: Literal) -> Result {
        self.single(Operation::Constant(literal), &[])
    }

    /// An array filled with `value`, converted as [`Literal::from_f64`] does.
    pub fn fill(&mut self, ty: &TensorType, value: f64) -> Result {
        let scalar = self.constant(Literal::from_f64(ty.element, value))?;
        self.broadcast(scalar, &ty.shape, &[])
    }

    /// An array of the type of `model`, filled with `value`.
    pub fn fill_like(&mut self, model: Value, value: f64) -> Result {
        self.fill(&self.ty(model).clone(), value)
    }

    /// An array filled with the element that `bits` encode.
    pub fn fill_bits(&mut self, ty: &TensorType, bits: u128) -> Result {
        let scalar = self.constant(Literal::from_bits(ty.element, bits))?;
        self.broadcast(scalar, &ty.shape, &[])
    }

    pub fn iota(&mut self, ty: TensorType, dimension: usize) -> Result {
        self.single(Operation::Iota { ty, dimension }, &[])
    }

    pub fn unary(&mut self, op: UnaryOp, operand: Value) -> Result {
        self.single(Operation::Unary(op), &[operand])
    }

    pub fn binary(&mut self, op: BinaryOp, left: Value, right: Value) -> Result {
        self.single(Operation::Binary(op), &[left, right])
    }

    pub fn compare(&mut self, direction: Direction, left: Value, right: Value) -> Result {
        self.single(Operation::Compare { direction, total_order: false }, &[left, right])
    }

    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Result {
        self.single(Operation::Select, &[condition, if_true, if_false])
    }

    pub fn convert(&mut self, operand: Value, element: ElementType) -> Result {
        self.single_unless(self.ty(operand).element == element, Operation::Convert(element), operand)
    }

    pub fn bitcast(&mut self, operand: Value, element: ElementType) -> Result {
        self.single_unless(self.ty(operand).element == element, Operation::Bitcast(element), operand)
    }

    pub fn broadcast(&mut self, operand: Value, shape: &[usize], dimensions: &[usize]) -> Result {
        let same = self.ty(operand).shape[..] == *shape && dimensions.iter().copied().eq(0..shape.len());
        self.single_unless(same, Operation::Broadcast { shape: shape.into(), dimensions: dimensions.into() }, operand)
    }

    pub fn reshape(&mut self, operand: Value, shape: &[usize]) -> Result {
        self.single_unless(self.ty(operand).shape[..] == *shape, Operation::Reshape(shape.into()), operand)
    }

    pub fn transpose(&mut self, operand: Value, permutation: &[usize]) -> Result {
        let same = permutation.iter().copied().eq(0..self.ty(operand).rank());
        self.single_unless(same, Operation::Transpose(permutation.into()), operand)
    }

    /// Keeps `range` of one dimension, and all of the others.
    pub fn slice_along(&mut self, operand: Value, dimension: usize, range: SliceRange) -> Result {
        let shape: Dimensions = self.ty(operand).shape.clone();
        let range_of = |(index, &size)| if index == dimension { range } else { SliceRange::new(0, size) };
        let same = shape.get(dimension).is_some_and(|&size| range == SliceRange::new(0, size));
        self.single_unless(same, Operation::Slice(shape.iter().enumerate().map(range_of).collect()), operand)
    }

    pub fn concatenate(&mut self, operands: &[Value], dimension: usize) -> Result {
        self.single(Operation::Concatenate(dimension), operands)
    }

    fn single_unless(&mut self, skip: bool, operation: Operation, operand: Value) -> Result {
        if skip { Ok(operand) } else { self.single(operation, &[operand]) }
    }
}
