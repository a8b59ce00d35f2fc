//! Sums of products: dots and convolutions.

use std::iter::Sum;
use std::num::Wrapping;
use std::ops::Mul;

use num_complex::Complex64;
use tenon_ir::{Convolution, Dot, ElementKind, ElementType, Literal, TensorType, row_major_strides};

use crate::Result;
use crate::array::{generate, index_at, indices, offsets, other_dimensions, table};
use crate::reduction::window_coordinate;
use crate::scalar::{convert, from_complex, to_complex};

/// The arithmetic in which one family of result types accumulates.
trait Wide: Copy + Mul<Output = Self> + Sum {
    fn read(operand: &Literal, position: usize, result: ElementType) -> Self;
    fn write(self, result: ElementType) -> u128;
}

impl Wide for f64 {
    fn read(operand: &Literal, position: usize, _: ElementType) -> Self {
        operand.float(position)
    }

    fn write(self, result: ElementType) -> u128 {
        // A sum starts from +0, where Rust's starts from -0.
        from_complex(result, (self + 0.0).into())
    }
}

impl Wide for Complex64 {
    fn read(operand: &Literal, position: usize, _: ElementType) -> Self {
        to_complex(operand.ty().element, operand.bits(position))
    }

    fn write(self, result: ElementType) -> u128 {
        from_complex(result, self)
    }
}

/// For `Bool` this counts the true products, and converting the count gives their disjunction.
impl Wide for Wrapping<u64> {
    fn read(operand: &Literal, position: usize, result: ElementType) -> Self {
        Wrapping(convert(operand.ty().element, operand.bits(position), result) as u64)
    }

    fn write(self, result: ElementType) -> u128 {
        convert(ElementType::U64, self.0.into(), result)
    }
}

/// The array whose element at each position sums the products at the pairs of positions that `terms` gives for it.
fn sums_of_products<Terms: Iterator<Item = (usize, usize)>>(
    operands: [&Literal; 2],
    ty: &TensorType,
    terms: impl Fn(usize) -> Terms,
) -> Result<Literal> {
    fn sums<T: Wide, Terms: Iterator<Item = (usize, usize)>>(
        operands: [&Literal; 2],
        ty: &TensorType,
        terms: impl Fn(usize) -> Terms,
    ) -> Result<Literal> {
        let [left, right] = operands.map(|it| table(it.ty().elements(), |position| T::read(it, position, ty.element)));
        let (left, right) = (left?, right?);
        generate(ty, |position| Ok(terms(position).map(|(a, b)| left[a] * right[b]).sum::<T>().write(ty.element)))
    }
    match ty.element.kind() {
        ElementKind::Float => sums::<f64, _>(operands, ty, terms),
        ElementKind::Complex => sums::<Complex64, _>(operands, ty, terms),
        _ => sums::<Wrapping<u64>, _>(operands, ty, terms),
    }
}

pub fn ragged_dot(left: &Literal, right: &Literal, sizes: &Literal, ty: &TensorType) -> Result<Literal> {
    let (rows, depth, columns) = (left.ty().shape[0], left.ty().shape[1], ty.shape[ty.rank() - 1]);
    let mut ends = vec![0];
    for group in 0..sizes.ty().elements() {
        ends.push(ends[group] + sizes.integer(group).max(0));
    }
    sums_of_products([left, right], ty, |position| {
        let (matrix, row, column) = (position / (rows * columns), position / columns % rows, position % columns);
        let (first_term, terms) = if ty.rank() == 2 {
            let group = ends[1..].partition_point(|&end| end <= row as i128);
            (group * depth, if group + 1 < ends.len() { 0..depth } else { 0..0 })
        } else {
            let [start, end] = [matrix, matrix + 1].map(|it| ends[it].min(depth as i128) as usize);
            (0, start..end)
        };
        terms.map(move |term| (row * depth + term, (first_term + term) * columns + column))
    })
}

/// The offsets along an operand's batch, free and contracting dimensions.
fn dot_offsets(operand: &Literal, batch: &[usize], contracting: &[usize]) -> Result<[Vec<usize>; 3]> {
    let shape = &operand.ty().shape;
    let free = other_dimensions(shape.len(), &[batch, contracting].concat());
    Ok([offsets(shape, batch)?, offsets(shape, &free)?, offsets(shape, contracting)?])
}

pub fn dot(left: &Literal, right: &Literal, dot: &Dot, ty: &TensorType) -> Result<Literal> {
    let [left_batch, rows, left_depth] = dot_offsets(left, &dot.left_batch, &dot.left_contracting)?;
    let [right_batch, columns, right_depth] = dot_offsets(right, &dot.right_batch, &dot.right_contracting)?;
    sums_of_products([left, right], ty, |position| {
        let index = index_at(&[left_batch.len(), rows.len(), columns.len()], position);
        let (left, right) = (left_batch[index[0]] + rows[index[1]], right_batch[index[0]] + columns[index[2]]);
        left_depth.iter().zip(&right_depth).map(move |(a, b)| (left + a, right + b))
    })
}

pub fn convolution(input: &Literal, filter: &Literal, convolution: &Convolution, ty: &TensorType) -> Result<Literal> {
    let Convolution { input: from, filter: taps, output: to, windows, feature_groups, batch_groups, .. } = convolution;
    let (input_shape, filter_shape) = (&input.ty().shape, &filter.ty().shape);
    let (input_strides, filter_strides) = (&row_major_strides(input_shape), &row_major_strides(filter_shape));
    let sizes: &Vec<_> = &windows.iter().map(|window| window.size).collect();
    let (batches, outputs, features) = (ty.shape[to.batch], ty.shape[to.feature], filter_shape[taps.feature]);
    sums_of_products([input, filter], ty, |position| {
        let index = index_at(&ty.shape, position);
        let output = index[to.feature];
        let batch = output / (outputs / batch_groups) * batches + index[to.batch];
        let first_feature = output / (outputs / feature_groups) * features;
        let input_first = batch * input_strides[from.batch] + first_feature * input_strides[from.feature];
        let tap_positions = move |tap: tenon_ir::Dimensions| {
            let (mut input, mut filter) = (input_first, output * filter_strides[taps.batch]);
            for (axis, window) in windows.iter().enumerate() {
                let dimension = from.spatial[axis];
                let at = window_coordinate(window, index[to.spatial[axis]], tap[axis], input_shape[dimension])?;
                input += at * input_strides[dimension];
                filter += tap[axis] * filter_strides[taps.spatial[axis]];
            }
            Some((input, filter))
        };
        indices(sizes).filter_map(tap_positions).flat_map(move |(input, filter)| {
            (0..features)
                .map(move |it| (input + it * input_strides[from.feature], filter + it * filter_strides[taps.feature]))
        })
    })
}
