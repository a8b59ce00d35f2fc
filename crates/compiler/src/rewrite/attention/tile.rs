//! Attention's scores for one tile of queries and keys.

use smallvec::smallvec;
use tenon_ir::{BinaryOp, Builder, Dimensions, Dot, ElementType, Operation, Precision, TensorType, Value, Values};

use super::axes::{Axis, Space};
use super::scores::{Leaves, Node, Scores, Term, largest_magnitude};
use crate::error::{Error, Result};

/// A block of queries and keys, at one position along each other axis.
#[derive(Clone, Copy)]
pub(super) struct Tile<'a> {
    pub space: &'a Space,
    pub scores: &'a Scores,
    pub query: Axis,
    /// The numbers of queries and of keys.
    pub shape: [usize; 2],
    /// One for each of the scores' arrays, with a dimension for each of its axes.
    pub arrays: &'a [Value],
    /// An `I32` for each of the scores' axes.
    pub starts: &'a [Value],
}

impl Tile<'_> {
    pub fn extent(&self, axis: Axis) -> usize {
        match axis {
            _ if axis == self.query => self.shape[0],
            _ if axis == self.space.key => self.shape[1],
            _ if axis < self.space.score_axes => 1,
            _ => self.space.sizes[axis],
        }
    }

    pub fn starts_of(&self, builder: &mut Builder, axes: &[Axis]) -> Result<Values> {
        let zero = builder.fill(&TensorType::scalar(ElementType::I32), 0.0)?;
        Ok(axes.iter().map(|&axis| self.starts.get(axis).copied().unwrap_or(zero)).collect())
    }

    /// This tile's part of an array, as a matrix over two axes.
    pub fn matrix(&self, builder: &mut Builder, array: usize, frame: [Axis; 2]) -> Result<Value> {
        let axes = &self.scores.arrays[array].axes;
        let extents = |axes: &[Axis]| -> Dimensions { axes.iter().map(|&axis| self.extent(axis)).collect() };
        let operands = [&[self.arrays[array]], &self.starts_of(builder, axes)?[..]].concat();
        let part = builder.single(Operation::DynamicSlice(extents(axes)), &operands)?;
        let kept: Dimensions = axes.iter().copied().filter(|axis| frame.contains(axis)).collect();
        let part = builder.reshape(part, &extents(&kept))?;
        let places: Dimensions = kept.iter().map(|&axis| usize::from(axis == frame[1])).collect();
        Ok(match places[..] {
            [1, 0] => builder.transpose(part, &places)?,
            _ => builder.broadcast(part, &extents(&frame), &places)?,
        })
    }

    pub fn scores(&self, builder: &mut Builder) -> Result<Value> {
        self.scores.write(builder, self)
    }

    /// As [`Scores::bounds`].
    pub fn bounds(&self, builder: &mut Builder) -> Result<Value> {
        self.scores.bounds(builder, self.space, self, |builder, array, depth| {
            let is_keys = self.scores.key_arrays().any(|it| it == array);
            self.largest_magnitude(
                builder,
                array,
                [if is_keys { self.space.key } else { self.query }, depth],
                ElementType::F64,
            )
        })
    }

    /// The largest magnitude in this tile's part of an array, or NaN if there is one.
    pub fn largest_magnitude(
        &self,
        builder: &mut Builder,
        array: usize,
        frame: [Axis; 2],
        element: ElementType,
    ) -> Result<Value> {
        let matrix = self.matrix(builder, array, frame)?;
        largest_magnitude(builder, matrix, element)
    }
}

impl Leaves for Tile<'_> {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn leaf(&self, builder: &mut Builder, node: &Node) -> Result<Value> {
        let frame = [self.query, self.space.key];
        match node.term {
            Term::Element(array) => self.matrix(builder, array, frame),
            Term::Position(axis) => {
                let mut position = builder.broadcast(self.starts[axis], &self.shape, &[])?;
                if let Some(dimension) = frame.iter().position(|&it| it == axis) {
                    let within = builder.iota(TensorType::new(ElementType::I32, &self.shape), dimension)?;
                    position = builder.binary(BinaryOp::Add, within, position)?;
                }
                Ok(builder.convert(position, node.element)?)
            }
            Term::Product { queries, keys, depth, precision } => {
                let left = self.matrix(builder, queries, [self.query, depth])?;
                let right = self.matrix(builder, keys, [depth, self.space.key])?;
                multiply(builder, [left, right], precision, node.element)
            }
            _ => Err(Error::Bug("scores depend on their own softmax".into())),
        }
    }
}

pub(super) fn multiply(
    builder: &mut Builder,
    matrices: [Value; 2],
    precision: Precision,
    element: ElementType,
) -> Result<Value> {
    let (left_batch, right_batch) = Default::default();
    let dot = Dot {
        left_batch,
        right_batch,
        left_contracting: smallvec![1],
        right_contracting: smallvec![0],
        precision,
        element,
    };
    Ok(builder.single(Operation::Dot(dot.into()), &matrices)?)
}
