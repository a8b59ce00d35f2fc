//! The bounds by which a pass skips the tiles that a mask rules out.
//!
//! They are ordinary arrays, so heads and layers with one mask share them. A skipped tile would have multiplied its
//! values by zero, so nothing is skipped unless they are finite.

use tenon_ir::{
    AttentionPass, BinaryOp, Builder, Dimensions, ElementType, Operation, Padding, TensorType, UnaryOp, Value,
};

use super::super::axes::{Axis, Space};
use super::super::scores::{Leaves, Node, Scores, Term, largest_magnitude, reduce};
use crate::error::{Error, Result};

const BLOCK: usize = AttentionPass::BLOCK;

/// A value of the new program, with a dimension for each of its axes.
#[derive(Clone)]
pub(super) struct Placed {
    pub value: Value,
    pub axes: Dimensions,
}

/// All of the scores, with the queries and the keys padded to whole blocks. A bound for more scores is still a bound.
pub(super) struct Blocks<'a> {
    space: &'a Space,
    /// The query axis and the key axis.
    tiled: [Axis; 2],
    /// The axes along which the bounds vary. The last two are `tiled`.
    axes: Dimensions,
    shape: Dimensions,
    /// One for each of the scores' arrays.
    arrays: &'a [Placed],
}

impl<'a> Blocks<'a> {
    pub fn new(space: &'a Space, scores: &Scores, arrays: &'a [Placed], query: Axis) -> Self {
        let varies = |axis: &Axis| {
            scores.nodes.iter().any(|node| match node.term {
                Term::Element(array) => arrays[array].axes.contains(axis),
                Term::Position(own) => own == *axis,
                _ => false,
            })
        };
        let tiled = [query, space.key];
        let axes: Dimensions =
            (0..space.score_axes).filter(|it| !tiled.contains(it)).filter(varies).chain(tiled).collect();
        let size = |axis: &Axis| space.sizes[*axis].next_multiple_of(if tiled.contains(axis) { BLOCK } else { 1 });
        Self { space, tiled, shape: axes.iter().map(size).collect(), axes, arrays }
    }

    fn pad(&self, builder: &mut Builder, array: &Placed, number: f64) -> Result<Value> {
        let high =
            |axis: &Axis| if self.tiled.contains(axis) { self.space.sizes[*axis].wrapping_neg() % BLOCK } else { 0 };
        let padding = array.axes.iter().map(|axis| Padding { low: 0, high: high(axis) as i64, interior: 0 }).collect();
        let number = builder.fill(&TensorType::scalar(builder.ty(array.value).element), number)?;
        Ok(builder.single(Operation::Pad(padding), &[array.value, number])?)
    }

    /// Reduces each block of a padded array.
    fn reduce(&self, builder: &mut Builder, op: BinaryOp, array: Placed, identity: f64) -> Result<Placed> {
        let (mut shape, mut within) = (Dimensions::new(), Dimensions::new());
        for (axis, &size) in array.axes.iter().zip(&builder.ty(array.value).shape) {
            if self.tiled.contains(axis) {
                shape.extend([size / BLOCK, BLOCK]);
                within.push(shape.len() - 1);
            } else {
                shape.push(size);
            }
        }
        let split = builder.reshape(array.value, &shape)?;
        Ok(Placed { value: reduce(builder, op, split, &within, identity)?, ..array })
    }

    /// An upper bound of each block's scores.
    pub fn score_bounds(&self, builder: &mut Builder, scores: &Scores) -> Result<Placed> {
        let largest = |builder: &mut Builder, array: usize, _| {
            largest_magnitude(builder, self.arrays[array].value, ElementType::F64)
        };
        let bounds = scores.bounds(builder, self.space, self, largest)?;
        let bounds = Placed { value: builder.convert(bounds, ElementType::F32)?, axes: self.axes.clone() };
        self.reduce(builder, BinaryOp::Maximum, bounds, f64::NEG_INFINITY)
    }

    /// An upper bound of each block's scores less their queries' `greatest`.
    pub fn shifted(&self, builder: &mut Builder, bounds: &Placed, greatest: &Placed) -> Result<Placed> {
        let padded = Placed { value: self.pad(builder, greatest, f64::INFINITY)?, ..greatest.clone() };
        let least = self.reduce(builder, BinaryOp::Minimum, padded, f64::INFINITY)?;
        let axes: Dimensions = (0..self.space.score_axes).collect();
        let blocks = |axis: &Axis| self.space.sizes[*axis].div_ceil(if self.tiled.contains(axis) { BLOCK } else { 1 });
        let shape: Dimensions = axes.iter().map(blocks).collect();
        let (bounds, least) = (arrange(builder, bounds, &axes, &shape)?, arrange(builder, &least, &axes, &shape)?);
        Ok(Placed { value: builder.binary(BinaryOp::Subtract, bounds, least)?, axes })
    }
}

impl Leaves for Blocks<'_> {
    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn leaf(&self, builder: &mut Builder, node: &Node) -> Result<Value> {
        match node.term {
            Term::Element(array) => {
                let padded =
                    Placed { value: self.pad(builder, &self.arrays[array], 0.0)?, ..self.arrays[array].clone() };
                arrange(builder, &padded, &self.axes, &self.shape)
            }
            Term::Position(axis) => {
                let dimension = self.axes.iter().take_while(|&&it| it != axis).count();
                Ok(builder.iota(TensorType::new(node.element, &self.shape), dimension)?)
            }
            _ => Err(Error::Bug("a bound needs a product".into())),
        }
    }
}

/// Transposes and broadcasts an array to these axes, which have the sizes `shape`.
pub(super) fn arrange(builder: &mut Builder, array: &Placed, axes: &[Axis], shape: &[usize]) -> Result<Value> {
    let order: Dimensions = axes.iter().filter_map(|axis| array.axes.iter().position(|it| it == axis)).collect();
    let places: Dimensions = (0..axes.len()).filter(|&it| array.axes.contains(&axes[it])).collect();
    let ordered = builder.transpose(array.value, &order)?;
    Ok(builder.broadcast(ordered, shape, &places)?)
}

/// The bounds if all of `arrays` are finite, and otherwise none.
pub(super) fn unless_infinite(builder: &mut Builder, bounds: Value, arrays: &[Value]) -> Result<Value> {
    let mut all_finite = builder.fill(&TensorType::scalar(ElementType::Bool), 1.0)?;
    for &array in arrays {
        let largest = largest_magnitude(builder, array, ElementType::F32)?;
        let is_finite = builder.unary(UnaryOp::IsFinite, largest)?;
        all_finite = builder.binary(BinaryOp::And, all_finite, is_finite)?;
    }
    let (shape, unknown) = (builder.ty(bounds).shape.clone(), builder.fill_like(bounds, f64::NAN)?);
    let all_finite = builder.broadcast(all_finite, &shape, &[])?;
    Ok(builder.select(all_finite, bounds, unknown)?)
}

/// What is known of a value where the exponential is zero, as long as some arrays are finite.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Known {
    Nothing,
    Finite,
    Zero,
}

/// Whether weights are zero wherever the exponential is, provided that the expression's arrays are finite.
pub(super) fn vanishes(weights: &Scores) -> bool {
    use BinaryOp::*;
    let mut known = Vec::<Known>::new();
    for node in &weights.nodes {
        known.push(match &node.term {
            _ if !node.element.is_float() => Known::Finite,
            Term::Exponential => Known::Zero,
            Term::Constant(it) if it.float(0) == 0.0 => Known::Zero,
            Term::Constant(it) if !it.float(0).is_finite() => Known::Nothing,
            Term::Elementwise(operation, operands) => {
                let (first, last) = (known[operands[0]], known[operands[operands.len() - 1]]);
                let least = |a: Known, b: Known| if a < b { a } else { b };
                let is_divisor =
                    |it: usize| matches!(&weights.nodes[it].term, Term::Constant(it) if it.float(0).abs() > 0.0);
                match operation {
                    Operation::Binary(Multiply) if least(first, last) == Known::Finite && first != last => Known::Zero,
                    Operation::Binary(Add | Subtract | Multiply | Maximum | Minimum) => least(first, last),
                    Operation::Binary(Divide) if is_divisor(operands[1]) => first,
                    Operation::Unary(UnaryOp::Negate | UnaryOp::Tanh) | Operation::Convert(_) => first,
                    Operation::Select => least(known[operands[1]], last),
                    _ => Known::Nothing,
                }
            }
            _ => Known::Finite,
        });
    }
    known.last() == Some(&Known::Zero)
}
