//! Rules for products, transforms and factorizations.

use super::checks::{self, DimensionSet};
use super::{Result, invalid};
use crate::{Convolution, ConvolutionLayout, Dimensions, Dot, Fft, FftKind, TensorType, TriangularSolve};

fn sizes(ty: &TensorType, dimensions: &[usize]) -> Dimensions {
    dimensions.iter().map(|&dimension| ty.shape[dimension]).collect()
}

pub fn dot(dot: &Dot, [left, right]: [&TensorType; 2]) -> Result {
    checks::data(dot.element)?;
    let what = "batch and contracting dimensions";
    let left_free = DimensionSet::new(what, &[&dot.left_batch, &dot.left_contracting], left.rank())?.others();
    let right_free = DimensionSet::new(what, &[&dot.right_batch, &dot.right_contracting], right.rank())?.others();
    let (mut shape, right_batch) = (sizes(left, &dot.left_batch), sizes(right, &dot.right_batch));
    require!(shape == right_batch, "the batch sizes {shape:?} and {right_batch:?} differ");
    let (left_depth, right_depth) = (sizes(left, &dot.left_contracting), sizes(right, &dot.right_contracting));
    require!(left_depth == right_depth, "the contracted sizes {left_depth:?} and {right_depth:?} differ");
    shape.extend(left_free.map(|dimension| left.shape[dimension]));
    shape.extend(right_free.map(|dimension| right.shape[dimension]));
    Ok(TensorType { element: dot.element, shape })
}

pub fn ragged_dot([left, right, sizes]: [&TensorType; 3]) -> Result {
    use crate::ElementType::{Bf16, F16, F32, F64, I64};
    let is_float = left.element == right.element && matches!(left.element, Bf16 | F16 | F32 | F64);
    require!(is_float && sizes.element == I64, "the operands must have one type of float, and the sizes must be i64");
    let element = if left.element == F64 { F64 } else { F32 };
    match (&left.shape[..], &right.shape[..], &sizes.shape[..]) {
        (&[rows, depth], &[groups, other_depth, columns], &[count]) if (depth, groups) == (other_depth, count) => {
            Ok(TensorType::new(element, &[rows, columns]))
        }
        (&[rows, depth], &[other_depth, columns], &[groups]) if depth == other_depth => {
            Ok(TensorType::new(element, &[groups, rows, columns]))
        }
        _ => Err(invalid(format_args!("{left} and {right} make no ragged product with the sizes {sizes}"))),
    }
}

fn layout(what: &str, layout: &ConvolutionLayout, rank: usize) -> Result<()> {
    checks::one_each(what, layout.spatial.len() + 2, rank)?;
    DimensionSet::new(what, &[&[layout.batch, layout.feature], &layout.spatial], rank).map(drop)
}

pub fn convolution(convolution: &Convolution, [input, filter]: [&TensorType; 2]) -> Result {
    let &Convolution { feature_groups, batch_groups, element, ref windows, ref output, .. } = convolution;
    checks::data(element)?;
    let rank = input.rank();
    require!(filter.rank() == rank, "the input and the filter differ in rank");
    layout("input dimensions", &convolution.input, rank)?;
    layout("filter dimensions", &convolution.filter, rank)?;
    layout("output dimensions", output, rank)?;
    let filter_sizes = sizes(filter, &convolution.filter.spatial);
    require!(
        windows.iter().map(|window| window.size).eq(filter_sizes.iter().copied()),
        "the windows must have the filter's sizes {filter_sizes:?}"
    );

    require!(
        feature_groups.min(batch_groups) == 1,
        "of the {feature_groups} feature groups and {batch_groups} batch groups, the lesser must be 1"
    );
    let (batch, features) = (input.shape[convolution.input.batch], input.shape[convolution.input.feature]);
    let (filter_outputs, filter_inputs) =
        (filter.shape[convolution.filter.batch], filter.shape[convolution.filter.feature]);
    require!(batch % batch_groups == 0, "a batch of {batch} does not divide into {batch_groups} groups");
    require!(
        filter_inputs.checked_mul(feature_groups) == Some(features),
        "the input has {features} features, but the filter takes {filter_inputs} in each of {feature_groups} groups"
    );
    let groups = feature_groups.max(batch_groups);
    require!(filter_outputs % groups == 0, "{filter_outputs} output features do not divide into {groups} groups");

    let counts = checks::window_counts(input, convolution.input.spatial.iter().copied().zip(windows))?;
    let mut shape = Dimensions::from_elem(0, rank);
    (shape[output.batch], shape[output.feature]) = (batch / batch_groups, filter_outputs);
    for (&dimension, count) in output.spatial.iter().zip(counts) {
        shape[dimension] = count;
    }
    Ok(TensorType { element, shape })
}

pub fn fft(Fft { kind, lengths }: &Fft, [operand]: [&TensorType; 1]) -> Result {
    let (rank, count) = (operand.rank(), lengths.len());
    require!(
        (1..=rank.min(3)).contains(&count),
        "cannot transform {count} dimensions: 1 to 3 must be named, and exist"
    );
    let mut halved = lengths.clone();
    halved[count - 1] = if lengths[count - 1] == 0 { 0 } else { lengths[count - 1] / 2 + 1 };
    let complex = Some(operand.element).filter(|element| element.is_complex());
    let (before, after, element) = match kind {
        FftKind::Forward | FftKind::Inverse => (lengths, lengths, complex),
        FftKind::RealToComplex => (lengths, &halved, operand.element.complex()),
        FftKind::ComplexToReal => (&halved, lengths, complex.map(|element| element.component())),
    };
    let element = element.ok_or_else(|| invalid(format_args!("{kind:?} is not defined on {}", operand.element)))?;
    require!(operand.shape.ends_with(before), "for the lengths {lengths:?}, the shape must end in {before:?}");
    let mut result = operand.with_element(element);
    result.shape[rank - count..].copy_from_slice(after);
    Ok(result)
}

/// Checks a batch of square matrices, and gives their order.
fn square(ty: &TensorType) -> Result<usize> {
    require!(ty.element.is_float() || ty.element.is_complex(), "not defined on {}", ty.element);
    match ty.shape[..] {
        [.., rows, columns] if rows == columns => Ok(rows),
        _ => Err(invalid(format_args!("{ty} does not hold square matrices"))),
    }
}

pub fn cholesky([operand]: [&TensorType; 1]) -> Result {
    square(operand)?;
    Ok(operand.clone())
}

pub fn triangular_solve(solve: &TriangularSolve, [a, b]: [&TensorType; 2]) -> Result {
    let (order, rank) = (square(a)?, a.rank());
    require!(
        b.element == a.element && b.rank() == rank && b.shape[..rank - 2] == a.shape[..rank - 2],
        "the operands differ in element type or batch dimensions"
    );
    let shared = if solve.left_side { rank - 2 } else { rank - 1 };
    require!(b.shape[shared] == order, "dimension {shared} of the right-hand side must have size {order}");
    Ok(b.clone())
}
