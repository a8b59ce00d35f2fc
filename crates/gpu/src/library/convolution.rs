//! A convolution is a matrix product for each group, with a row for each output position and a term for each filter tap
//! and input feature. The kernel reads the patches in place (implicit GEMM). Both gradients are convolutions too.

use std::cmp::Reverse;

use tenon_compiler::library::Finish;
use tenon_ir::{Convolution, TensorType, row_major_strides};

use super::contraction::{Array, Contraction};
use super::tiles::chunk_width;
use super::{Kernels, TuningTable, coordinates, offset};
use crate::unit::Unit;

/// A dimension that the rows or the depth run over.
struct Dimension {
    /// Which spatial dimension, or else the batch or the features.
    spatial: Option<usize>,
    size: usize,
    /// In the output for the rows, and in the filter for the depth.
    stride: usize,
    input_stride: usize,
}

impl Dimension {
    /// Whether a run of cells along it is adjacent in the input, and never partly padding.
    fn is_dense_in_input(&self) -> bool {
        self.spatial.is_none() && self.input_stride == 1
    }
}

/// The dimensions of the rows or of the depth, outermost first.
struct Side(Vec<Dimension>);

impl Side {
    fn new(ty: &TensorType, own: usize, spatial: &[usize], input_strides: impl Fn(Option<usize>) -> usize) -> Self {
        let strides = row_major_strides(&ty.shape);
        let dimension = |(spatial, at): (Option<usize>, usize)| Dimension {
            spatial,
            size: ty.shape[at],
            stride: strides[at],
            input_stride: input_strides(spatial),
        };
        let places = spatial.iter().enumerate().map(|(axis, &at)| (Some(axis), at)).chain([(None, own)]);
        let mut dimensions: Vec<_> = places.map(dimension).filter(|it| it.size > 1).collect();
        // The input is the largest operand, so its adjacent cells come last.
        dimensions.sort_by_key(|it| (it.is_dense_in_input(), Reverse(it.stride)));
        Self(dimensions)
    }

    fn size(&self) -> usize {
        self.0.iter().map(|it| it.size).product()
    }

    fn coordinate(&self, number: &str, spatial: Option<usize>) -> String {
        let mut all = coordinates(number, self.0.iter().map(|it| it.size)).zip(&self.0);
        all.find(|(_, it)| it.spatial == spatial).map_or_else(|| "0".into(), |(coordinate, _)| coordinate)
    }

    fn offset(&self, number: &str) -> String {
        offset(number, &self.0.iter().map(|it| (it.size, it.stride)).collect::<Vec<_>>())
    }

    fn nearest_input(&self) -> usize {
        self.0.last().map_or(usize::MAX, |it| it.input_stride)
    }
}

pub(super) fn write(
    unit: &mut Unit,
    convolution: &Convolution,
    [input, filter, output]: [&TensorType; 3],
    kernels: Kernels,
    table: &TuningTable,
) {
    let Convolution { input: from, filter: taps, output: to, windows, feature_groups, batch_groups, .. } = convolution;
    let strides = row_major_strides(&input.shape);
    let stride_or = |own: usize| {
        let strides = &strides;
        move |spatial: Option<usize>| strides[spatial.map_or(own, |axis| from.spatial[axis])]
    };
    let rows = Side::new(output, to.batch, &to.spatial, stride_or(from.batch));
    let depth = Side::new(filter, taps.feature, &taps.spatial, stride_or(from.feature));
    let groups = feature_groups * batch_groups;
    let columns = output.shape[to.feature] / groups;
    let group_stride = match feature_groups {
        1 => output.shape[to.batch] * strides[from.batch],
        _ => filter.shape[taps.feature] * strides[from.feature],
    };

    let (batch, feature) = (rows.coordinate("line", None), depth.coordinate("k", None));
    let mut patch = format!(
        "Index position = matrix * {group_stride} + {batch} * {} + {feature} * {}, along; ",
        strides[from.batch], strides[from.feature]
    );
    let mut sizes = [kernels.sizes(), vec![input.elements(), filter.elements(), output.elements()]].concat();
    for (axis, window) in windows.iter().enumerate() {
        let (place, tap) = (rows.coordinate("line", Some(axis)), depth.coordinate("k", Some(axis)));
        let (gap, dimension) = (window.base_dilation, from.spatial[axis]);
        let last = (input.shape[dimension] - 1).saturating_mul(gap);
        sizes.extend(
            [last, window.padding_low.unsigned_abs() as usize, window.padding_high.unsigned_abs() as usize]
                .map(|it| it.saturating_mul(2)),
        );
        patch += &format!(
            "along = {place} * {} + {tap} * {} - ({}); if (along < 0 || along > {last} || along % {gap}) return {{}}; \
             position += along / {gap} * {}; ",
            window.stride, window.window_dilation, window.padding_low, strides[dimension]
        );
    }
    let (filter_stride, output_stride) =
        (row_major_strides(&filter.shape)[taps.batch], row_major_strides(&output.shape)[to.feature]);
    let (element, buffers) = (input.element, kernels.first_buffers(0));
    let is_deep = depth.nearest_input() < rows.nearest_input();
    let dense = if is_deep { &depth } else { &rows }.0.last().filter(|it| it.is_dense_in_input());
    // In each array, the other strides are multiples of the size of the dimension whose stride is 1.
    let width = dense.map_or(1, |it| chunk_width(element, [it.size]));
    let left = Array { locate: patch, is_deep, width, kernel: None, buffer: buffers[0] };

    let dense = depth.0.last().filter(|it| it.stride == 1);
    let width = match dense {
        Some(dense) => chunk_width(element, [dense.size]),
        None if filter_stride == 1 => chunk_width(element, [columns]),
        None => 1,
    };
    let locate =
        format!("const Index position = {} + (matrix * {columns} + line) * {filter_stride};", depth.offset("k"));
    let right = Array { locate, is_deep: dense.is_some(), width, kernel: None, buffer: buffers[1] };

    let locate =
        format!("const Index position = {} + (matrix * {columns} + column) * {output_stride};", rows.offset("row"));
    let width = if output_stride == 1 { chunk_width(output.element, [columns]) } else { 1 };
    Contraction {
        sizes: [sizes, vec![groups * depth.size()]].concat(),
        element,
        precision: convolution.precision,
        matrices: groups,
        rows: rows.size(),
        columns,
        depth: depth.size(),
        operands: [left, right],
        result: Array { locate, is_deep: false, width, kernel: kernels.0[2], buffer: buffers[2] },
        finish: Finish::default(),
        extra_buffer: 0,
        ragged: None,
        has_matrices_first: group_stride < rows.nearest_input(),
    }
    .write(unit, table);
}
