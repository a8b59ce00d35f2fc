//! Converts a loop-invariant operand of a matrix product to the layout that the library reads fastest.
//!
//! The new layout is only a transposition in the loop's body. Simplification then moves it out.

use std::sync::Arc;

use smallvec::smallvec;
use tenon_ir::{Builder, Dot, Function, Instruction, Operation, Value};

use super::{rebuild, trip_count};
use crate::error::Result;

/// With fewer iterations, the copy costs more than it saves.
const MIN_TRIPS: u64 = 8;
/// The row counts at which packing ahead pays. With fewer the library reads the matrix in place, and with more its own
/// packing is a small share of the work.
const ROWS: std::ops::RangeInclusive<usize> = 13..=127;
/// A larger matrix comes from memory each time, and packing hides behind that.
const MAX_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
enum WeightLayout {
    /// The right operand as panels of this many columns, each contiguous.
    Panels(usize),
    /// A matrix-vector product whose matrix, the operand at this position, is transposed because its rows are too short
    /// to fill the SIMD lanes.
    Transposed(usize),
}

/// Returns `None` if no product benefits. `panel` is the width of the library's packed panels.
pub(crate) fn lay_out_weights(function: &Function, panel: usize) -> Result<Option<Function>> {
    let walk = Walk { panel, first_invariant: usize::MAX };
    walk.finds(function).then(|| walk.rewrite(function)).transpose()
}

#[derive(Clone, Copy)]
struct Walk {
    panel: usize,
    /// The parameters from this one on are the same in every iteration of a long enough loop.
    first_invariant: usize,
}

impl Walk {
    /// The walk of an instruction's nested functions.
    fn within(self, function: &Function, instruction: &Instruction) -> Self {
        let first_invariant = match &instruction.operation {
            Operation::While { body, .. } if trip_count(function, instruction).is_none_or(|it| it >= MIN_TRIPS) => {
                body.results().len()
            }
            _ => usize::MAX,
        };
        Self { first_invariant, ..self }
    }

    fn finds(self, function: &Function) -> bool {
        function.instructions().iter().any(|instruction| {
            let mut nested = instruction.operation.functions().into_iter();
            self.layout(function, instruction).is_some()
                || nested.any(|it| self.within(function, instruction).finds(it))
        })
    }

    fn layout(self, function: &Function, instruction: &Instruction) -> Option<WeightLayout> {
        let Operation::Dot(_) = instruction.operation else { return None };
        let is_invariant = |mut value: Value| {
            while let Some(Instruction { operation: Operation::Reshape(_), operands, .. }) = function.definition(value)
            {
                value = operands[0];
            }
            function.parameters().get(self.first_invariant..).is_some_and(|invariant| invariant.contains(&value))
        };
        let [left, right] = [0, 1].map(|side| function.ty(instruction.operands[side]));
        let (&[rows, depth], &[_, columns]) = (&left.shape[..], &right.shape[..]) else { return None };
        let is_thin = |long: usize, short: usize| short <= self.panel / 2 && long >= self.panel.max(4 * short);
        let (side, layout) = match () {
            () if columns == 1 && is_thin(rows, depth) => (0, WeightLayout::Transposed(0)),
            () if rows == 1 && is_thin(depth, columns) => (1, WeightLayout::Transposed(1)),
            () if ROWS.contains(&rows) && columns > self.panel && columns % self.panel == 0 => {
                (1, WeightLayout::Panels(self.panel))
            }
            () => return None,
        };
        let matrix = [left, right][side];
        // The library widens a narrow type as it packs.
        (matrix.element.bits() >= 32 && matrix.bytes() <= MAX_BYTES && is_invariant(instruction.operands[side]))
            .then_some(layout)
    }

    fn rewrite(self, function: &Function) -> Result<Function> {
        rebuild(function, |builder, instruction, operands| {
            let operation = match (&instruction.operation, self.layout(function, instruction)) {
                (Operation::Dot(dot), Some(layout)) => return Ok(smallvec![product(builder, dot, operands, layout)?]),
                (Operation::While { condition, body }, _) => {
                    let body = Arc::new(self.within(function, instruction).rewrite(body)?);
                    Operation::While { condition: condition.clone(), body }
                }
                (case @ Operation::Case(_), _) => {
                    case.map_functions(|it| self.within(function, instruction).rewrite(it))?
                }
                (other, _) => other.clone(),
            };
            Ok(builder.push(operation, operands)?)
        })
    }
}

fn product(builder: &mut Builder, dot: &Dot, operands: &[Value], layout: WeightLayout) -> Result<Value> {
    let (left, right) = (operands[0], operands[1]);
    let (rows, depth, columns) = (builder.ty(left).shape[0], builder.ty(left).shape[1], builder.ty(right).shape[1]);
    let product = match layout {
        WeightLayout::Transposed(side) => {
            let matrix = builder.transpose(operands[side], &[1, 0])?;
            let operands = match side {
                0 => [builder.reshape(right, &[1, depth])?, matrix],
                _ => [matrix, builder.reshape(left, &[depth, 1])?],
            };
            builder.single(Operation::Dot(dot.clone().into()), &operands)?
        }
        WeightLayout::Panels(width) => {
            let panels = builder.reshape(right, &[depth, columns / width, width])?;
            let panels = builder.transpose(panels, &[1, 0, 2])?;
            let repeated = builder.broadcast(left, &[columns / width, rows, depth], &[1, 2])?;
            let batched = Dot {
                left_batch: smallvec![0],
                right_batch: smallvec![0],
                left_contracting: smallvec![2],
                right_contracting: smallvec![1],
                ..dot.clone()
            };
            let product = builder.single(Operation::Dot(batched.into()), &[repeated, panels])?;
            builder.transpose(product, &[1, 0, 2])?
        }
    };
    Ok(builder.reshape(product, &[rows, columns])?)
}
