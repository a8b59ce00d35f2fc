//! Lays out a matrix that a loop multiplies by in every iteration as the library reads it fastest.
//!
//! The new layout is only a transposition in the loop's body. Simplification then moves it out.

use std::sync::Arc;

use smallvec::smallvec;
use tenon_ir::{Builder, Dot, Function, Instruction, Operation, Value};

use super::{rebuild, trip_count};
use crate::error::Result;

/// With fewer iterations, the copy costs more than it saves.
const LEAST_TRIPS: u64 = 8;
/// With fewer rows the library reads a matrix in place anyway, and with more its own packing is a small share.
const ROWS: std::ops::RangeInclusive<usize> = 13..=127;
/// A larger matrix comes from memory each time, and packing hides behind that.
const MOST_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
enum Layout {
    /// The right operand as panels of this many columns, each contiguous.
    Panels(usize),
    /// The product of a vector and the matrix on this side, whose rows are too short for the lanes, is transposed.
    Turned(usize),
}

/// Gives nothing if no product gains. `panel` is the target's width of a panel.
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
            Operation::While { body, .. } if trip_count(function, instruction).is_none_or(|it| it >= LEAST_TRIPS) => {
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

    fn layout(self, function: &Function, instruction: &Instruction) -> Option<Layout> {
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
            () if columns == 1 && is_thin(rows, depth) => (0, Layout::Turned(0)),
            () if rows == 1 && is_thin(depth, columns) => (1, Layout::Turned(1)),
            () if ROWS.contains(&rows) && columns > self.panel && columns % self.panel == 0 => {
                (1, Layout::Panels(self.panel))
            }
            () => return None,
        };
        let matrix = [left, right][side];
        // The library widens a narrow type as it packs.
        (matrix.element.bits() >= 32 && matrix.bytes() <= MOST_BYTES && is_invariant(instruction.operands[side]))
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

fn product(builder: &mut Builder, dot: &Dot, operands: &[Value], layout: Layout) -> Result<Value> {
    let (left, right) = (operands[0], operands[1]);
    let (rows, depth, columns) = (builder.ty(left).shape[0], builder.ty(left).shape[1], builder.ty(right).shape[1]);
    let product = match layout {
        Layout::Turned(side) => {
            let matrix = builder.transpose(operands[side], &[1, 0])?;
            let operands = match side {
                0 => [builder.reshape(right, &[1, depth])?, matrix],
                _ => [matrix, builder.reshape(left, &[depth, 1])?],
            };
            builder.single(Operation::Dot(dot.clone().into()), &operands)?
        }
        Layout::Panels(width) => {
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
