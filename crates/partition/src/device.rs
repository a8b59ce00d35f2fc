//! Small pieces of code that depend on which device runs them.

use tenon_ir::ElementType::{I32, I64};
use tenon_ir::{BinaryOp, Builder, Direction, ElementType, Exchange, Operation, Reduction, TensorType, Value};

use crate::Result;
use crate::grid::Grid;
use crate::layout::{Digit, DigitSet, members};

/// The function that every device runs, under construction.
pub struct DeviceBuilder<'a> {
    pub builder: Builder,
    pub grid: &'a Grid,
}

/// A type for positions along a dimension of this size, with room to subtract one from any `I32`.
pub fn position_type(size: usize) -> ElementType {
    if size <= 1 << 30 { I32 } else { I64 }
}

impl<'a> DeviceBuilder<'a> {
    pub fn new(grid: &'a Grid) -> Self {
        Self { builder: Builder::new(), grid }
    }

    pub fn ty(&self, value: Value) -> TensorType {
        self.builder.ty(value).clone()
    }

    /// `value op number`, at every position.
    pub fn with_number(&mut self, op: BinaryOp, value: Value, number: usize) -> Result<Value> {
        let number = self.builder.fill_like(value, number as f64)?;
        Ok(self.builder.binary(op, value, number)?)
    }

    pub fn compare_with(&mut self, direction: Direction, value: Value, number: usize) -> Result<Value> {
        let number = self.builder.fill_like(value, number as f64)?;
        Ok(self.builder.compare(direction, value, number)?)
    }

    /// The index of this device's shard along these digits, as a scalar `U32`.
    pub fn part(&mut self, digits: &[Digit]) -> Result<Value> {
        let rank = self.builder.single(Operation::Rank, &[])?;
        let mut part = self.builder.fill_like(rank, 0.0)?;
        for axis in self.grid.axes(digits) {
            let steps = self.with_number(BinaryOp::Divide, rank, axis.stride)?;
            let coordinate = self.with_number(BinaryOp::Remainder, steps, axis.size)?;
            let coarser = self.with_number(BinaryOp::Multiply, part, axis.size)?;
            part = self.builder.binary(BinaryOp::Add, coarser, coordinate)?;
        }
        Ok(part)
    }

    /// Whether this device's shard index along these digits is `number`.
    pub fn is_part(&mut self, digits: &[Digit], number: usize) -> Result<Value> {
        let part = self.part(digits)?;
        self.compare_with(Direction::Equal, part, number)
    }

    /// Where the device's part starts, if each has `size` elements.
    pub fn offset(&mut self, digits: &[Digit], size: usize, element: ElementType) -> Result<Value> {
        let part = self.part(digits)?;
        let part = self.builder.convert(part, element)?;
        self.with_number(BinaryOp::Multiply, part, size)
    }

    /// Starts for a dynamic slice that are 0 but along one dimension.
    pub fn starts(&mut self, rank: usize, dimension: usize, start: Value) -> Result<Vec<Value>> {
        let zero = self.builder.fill_like(start, 0.0)?;
        Ok((0..rank).map(|it| if it == dimension { start } else { zero }).collect())
    }

    /// `size` elements along one dimension, from `start`.
    pub fn slice_from(&mut self, value: Value, dimension: usize, start: Value, size: usize) -> Result<Value> {
        let mut shape = self.ty(value).shape;
        shape[dimension] = size;
        let operands = [vec![value], self.starts(shape.len(), dimension, start)?].concat();
        Ok(self.builder.single(Operation::DynamicSlice(shape), &operands)?)
    }

    /// Selects whole arrays by a scalar.
    pub fn choose(&mut self, condition: Value, if_true: Value, if_false: Value) -> Result<Value> {
        let condition = self.builder.broadcast(condition, &self.ty(if_true).shape, &[])?;
        Ok(self.builder.select(condition, if_true, if_false)?)
    }

    /// The identity of a sum or a product. For a sum it is -0, since adding +0 would change a -0.
    pub fn neutral(&mut self, ty: &TensorType, reduction: Reduction) -> Result<Value> {
        Ok(self.builder.fill(ty, if reduction == Reduction::Sum { -0.0 } else { 1.0 })?)
    }

    /// Turns an array that is replicated along these digits into partials whose reduction is that array.
    pub fn as_partials(&mut self, value: Value, digits: DigitSet, reduction: Reduction) -> Result<Value> {
        let is_zero = self.builder.function().splat(value).is_some_and(|it| it.bits(0) == 0);
        if digits == 0 || matches!(reduction, Reduction::Minimum | Reduction::Maximum) || is_zero {
            return Ok(value);
        }
        let (is_first, neutral) = (self.is_part(&members(digits), 0)?, self.neutral(&self.ty(value), reduction)?);
        self.choose(is_first, value, neutral)
    }

    /// A collective permute along these digits. `source` maps each shard index to the index that it receives from.
    pub fn permute(
        &mut self,
        value: Value,
        digits: &[Digit],
        source: impl Fn(usize) -> Option<usize>,
    ) -> Result<Value> {
        let sources = (0..self.grid.count(digits)).map(|part| source(part).map(|it| it as u32)).collect();
        Ok(self.builder.exchange(Exchange::Permute(sources), &self.grid.groups(digits), value)?)
    }
}
