//! A convolution is a matrix product for each group, with a row for each output position and a term for each filter tap
//! and input feature. Tenon's own kernel reads the patches in place (implicit GEMM). For BLAS, and so for the tensor
//! cores, the patches are first written out (im2col).

use std::cmp::Reverse;

use smallvec::smallvec;
use tenon_compiler::library::{MatrixProduct, View};
use tenon_ir::{Convolution, TensorType, row_major_strides};

use super::contraction::Contraction;
use super::{Function, blas, buffer, coordinates, number_type, offset};
use crate::unit::Unit;

/// Patches are written out this many bytes at a time.
const PATCH_BYTES: usize = 256 << 20;
/// With fewer columns, writing the patches costs more than tensor cores can save.
const MIN_BLAS_COLUMNS: usize = 32;
/// With fewer multiply-adds in all, the extra launches cost more than BLAS saves.
const MIN_BLAS_TERMS: usize = 1 << 22;

/// A dimension that the rows or the depth run over.
struct Dimension {
    /// Which spatial dimension, or else the batch or the features.
    spatial: Option<usize>,
    size: usize,
    /// In the output for the rows, and in the filter for the depth.
    stride: usize,
    input_stride: usize,
}

/// The dimensions of the rows or of the depth, in the order of their array.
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
        dimensions.sort_by_key(|it| Reverse(it.stride));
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

    /// The distance from each position to the next, if it is always the same.
    fn stride(&self) -> Option<usize> {
        let is_even = self.0.windows(2).all(|pair| pair[0].stride == pair[1].size * pair[1].stride);
        is_even.then(|| self.0.last().map_or(1, |it| it.stride))
    }

    fn nearest_input(&self) -> usize {
        self.0.last().map_or(usize::MAX, |it| it.input_stride)
    }
}

pub(super) fn write(unit: &mut Unit, convolution: &Convolution, [input, filter, output]: [&TensorType; 3]) {
    let Convolution { input: from, filter: taps, output: to, windows, feature_groups, batch_groups, .. } = convolution;
    let strides = row_major_strides(&input.shape);
    let stride_or = |own: usize| {
        let strides = &strides;
        move |spatial: Option<usize>| strides[spatial.map_or(own, |axis| from.spatial[axis])]
    };
    let rows = Side::new(output, to.batch, &to.spatial, stride_or(from.batch));
    let depth = Side::new(filter, taps.feature, &taps.spatial, stride_or(from.feature));
    let groups = feature_groups * batch_groups;
    let (columns, ty) = (output.shape[to.feature] / groups, number_type(output.element));
    let group_stride = match feature_groups {
        1 => output.shape[to.batch] * strides[from.batch],
        _ => filter.shape[taps.feature] * strides[from.feature],
    };

    let (batch, feature) = (rows.coordinate("row", None), depth.coordinate("k", None));
    let mut patch = format!(
        "Index at = matrix * {group_stride} + {batch} * {} + {feature} * {}, along; ",
        strides[from.batch], strides[from.feature]
    );
    let mut sizes = vec![input.elements(), filter.elements(), output.elements()];
    for (axis, window) in windows.iter().enumerate() {
        let (place, tap) = (rows.coordinate("row", Some(axis)), depth.coordinate("k", Some(axis)));
        let (gap, dimension) = (window.base_dilation, from.spatial[axis]);
        let last = (input.shape[dimension] - 1).saturating_mul(gap);
        sizes.extend(
            [last, window.padding_low.unsigned_abs() as usize, window.padding_high.unsigned_abs() as usize]
                .map(|it| it.saturating_mul(2)),
        );
        patch += &format!(
            "along = {place} * {} + {tap} * {} - ({}); if (along < 0 || along > {last} || along % {gap}) return ({ty})0; \
             at += along / {gap} * {}; ",
            window.stride, window.window_dilation, window.padding_low, strides[dimension]
        );
    }
    let (filter_stride, output_stride) =
        (row_major_strides(&filter.shape)[taps.batch], row_major_strides(&output.shape)[to.feature]);
    let feature = format!("(matrix * {columns} + column)");
    let function = Function::new(sizes.into_iter().chain([groups * depth.size()]))
        .pointer(ty, "input", buffer(0))
        .pointer(ty, "filter", buffer(1))
        .pointer(ty, "output", buffer(2))
        .lambda("left", &["matrix", "row", "k"], &format!("{patch}return input[at];"))
        .lambda(
            "right",
            &["matrix", "k", "column"],
            &format!("return filter[{} + {feature} * {filter_stride}];", depth.offset("k")),
        )
        .lambda(
            "result",
            &["matrix", "row", "column"],
            &format!("return &output[{} + {feature} * {output_stride}];", rows.offset("row")),
        );
    let contraction = Contraction {
        function,
        sum: (ty, output.element.bytes()),
        matrices: groups,
        rows: rows.size(),
        columns,
        depth: depth.size(),
        is_deep: [
            depth.nearest_input() < rows.nearest_input(),
            depth.0.last().is_some_and(|it| it.stride < filter_stride),
        ],
        has_matrices_first: group_stride < rows.nearest_input(),
    };

    let terms = output.elements().saturating_mul(depth.size());
    let row_bytes = groups * depth.size().max(columns) * output.element.bytes();
    let is_large = columns >= MIN_BLAS_COLUMNS && terms >= MIN_BLAS_TERMS && row_bytes <= PATCH_BYTES;
    if unit.has_blas && output.element.is_float() && is_large {
        let view = |row_stride, column_stride| View {
            offset: 0,
            batch_strides: smallvec![columns * column_stride],
            row_stride,
            column_stride,
        };
        let product = MatrixProduct {
            starts: Vec::new(),
            element: output.element,
            precision: convolution.precision,
            batch: smallvec![groups],
            rows: rows.size().min(PATCH_BYTES / row_bytes),
            columns,
            depth: depth.size(),
            left: View { batch_strides: smallvec![depth.size()], ..view(groups * depth.size(), 1) },
            right: view(groups * columns, 1),
            product: view(groups * columns, 1),
        };
        if blas::accepts(unit, &product) {
            let filter = depth.stride().map(|stride| view(stride, filter_stride));
            let has_dense_output = rows.stride() == Some(groups * columns) && output_stride == 1;
            return through_blas(unit, contraction, product, filter, has_dense_output);
        }
    }
    contraction.write(unit);
}

/// `product` describes one batch of rows, with all three matrices laid out as `[line, group, entry]`. The filter and
/// the output are used in place if their strides allow.
fn through_blas(
    unit: &mut Unit,
    whole: Contraction,
    mut product: MatrixProduct,
    filter: Option<View>,
    has_dense_output: bool,
) {
    let Contraction { function, sum: (ty, bytes), matrices: groups, rows, columns, depth, .. } = whole;
    let each = |entries: usize, statement: &str| {
        let place = format!(
            "line = first + item / {}, matrix = item / {entries} % {groups}, entry = item % {entries}",
            groups * entries
        );
        format!("each_item(lines * {}, [=](Index item) {{ const Index {place}; {statement} }});", groups * entries)
    };
    let copy = |unit: &mut Unit, pointer, first: usize, lines: usize, entries: usize, statement: &str| {
        let function = function.clone().pointer(ty, "packed", pointer).integer("first", first).integer("lines", lines);
        function.line(&each(entries, statement)).launch_each(unit, lines * groups * entries);
    };
    let right = match filter.map(|right| MatrixProduct { right, ..product.clone() }) {
        Some(in_place) if blas::accepts(unit, &in_place) => {
            product = in_place;
            buffer(1)
        }
        _ => {
            let packed = unit.scratch(depth * groups * columns * bytes);
            copy(unit, packed, 0, depth, columns, "packed[item] = right(matrix, line, entry);");
            packed
        }
    };
    let (step, line_bytes) = (product.rows, groups * columns * bytes);
    let patches = unit.scratch(step * groups * depth * bytes);
    let results = (!has_dense_output).then(|| unit.scratch(step * line_bytes));
    for first in (0..rows).step_by(step) {
        product.rows = step.min(rows - first);
        copy(unit, patches, first, product.rows, depth, "packed[item] = left(matrix, line, entry);");
        blas::write(unit, &product, [patches, right, results.unwrap_or(buffer(2).offset(first * line_bytes))]);
        if let Some(results) = results {
            copy(unit, results, first, product.rows, columns, "*result(matrix, line, entry) = packed[item];");
        }
    }
}
