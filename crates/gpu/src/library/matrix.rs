//! Matrix products: BLAS where it is present and takes the strides, and our own kernel elsewhere.

use tenon_compiler::library::{MatrixProduct, View};
use tenon_ir::{ElementType, Precision};

use super::contraction::Contraction;
use super::{Function, blas, buffer, number_type, offset};
use crate::program::{NarrowProducts, Pointer};
use crate::unit::Unit;

/// The dimensions of a view's batch, each as its size and stride.
pub(super) fn batch(product: &MatrixProduct, view: &View) -> Vec<(usize, usize)> {
    product.batch.iter().copied().zip(view.batch_strides.iter().copied()).collect()
}

/// Whether BLAS can take the operands in their own type.
fn is_native(unit: &Unit, product: &MatrixProduct) -> bool {
    match product.element {
        // The subnormal numbers of f16 start at 6e-5, and gradients are full of them.
        ElementType::F16 => unit.architecture.f16_products == NarrowProducts::Exact,
        ElementType::Bf16 => match unit.architecture.bf16_products {
            NarrowProducts::Exact => true,
            NarrowProducts::Flushed => product.precision == Precision::Default,
            NarrowProducts::Unsupported => false,
        },
        _ => true,
    }
}

/// The value of a cell, as a `float` or a `double`.
fn widened(element: ElementType, cell: &str) -> String {
    match element {
        ElementType::F16 => format!("from_half({cell})"),
        ElementType::Bf16 => format!("real((u32){cell} << 16)"),
        _ => cell.into(),
    }
}

/// Copies the elements that an operand's view spans into scratch memory as `F32`, with the same strides.
fn widen(unit: &mut Unit, product: &MatrixProduct, operand: usize) -> Pointer {
    let (view, sizes) = match operand {
        0 => (&product.left, [product.rows, product.depth]),
        _ => (&product.right, [product.depth, product.columns]),
    };
    let dimensions =
        batch(product, view).into_iter().chain(sizes.into_iter().zip([view.row_stride, view.column_stride]));
    let count = 1 + dimensions.map(|(size, stride)| (size - 1) * stride).sum::<usize>();
    let (first, copy) = (buffer(operand).offset(view.offset * product.element.bytes()), unit.scratch(4 * count));
    let value = widened(product.element, "narrow[at]");
    Function::new([count])
        .pointer(number_type(product.element), "narrow", first)
        .pointer("float", "wide", copy)
        .line(&format!("each_item<Index>({count}, [=](Index at) {{ wide[at] = {value}; }});"))
        .launch_each(unit, count);
    copy
}

pub(super) fn write(unit: &mut Unit, product: &MatrixProduct) {
    if !is_native(unit, product) {
        let [left, right] = [&product.left, &product.right].map(|view| View { offset: 0, ..view.clone() });
        let wide =
            MatrixProduct { element: ElementType::F32, precision: Precision::Highest, left, right, ..product.clone() };
        if blas::accepts(unit, &wide) {
            let pointers = [widen(unit, product, 0), widen(unit, product, 1), buffer(2)];
            return blas::write(unit, &wide, pointers);
        }
    } else if blas::accepts(unit, product) {
        return blas::write(unit, product, [0, 1, 2].map(buffer));
    }
    let &MatrixProduct { element, rows, columns, depth, .. } = product;
    let sum = if element == ElementType::F64 { ("double", 8) } else { ("float", 4) };
    let place = |view: &View, row: &str, column: &str| {
        let matrix = offset("matrix", &batch(product, view));
        format!("{} + {matrix} + {row} * {} + {column} * {}", view.offset, view.row_stride, view.column_stride)
    };
    let read = |cell: String| format!("return {};", widened(element, &cell));
    let reach = |view: &View, rows: usize, columns: usize| {
        let dimensions =
            batch(product, view).into_iter().chain([(rows, view.row_stride), (columns, view.column_stride)]);
        view.offset + dimensions.map(|(size, stride)| size * stride).sum::<usize>()
    };
    let (left, right) = (&product.left, &product.right);
    let function =
        Function::new([reach(left, rows, depth), reach(right, depth, columns), reach(&product.product, rows, columns)])
            .pointer(number_type(element), "lefts", buffer(0))
            .pointer(number_type(element), "rights", buffer(1))
            .pointer(sum.0, "results", buffer(2))
            .lambda("left", &["matrix", "row", "k"], &read(format!("lefts[{}]", place(left, "row", "k"))))
            .lambda("right", &["matrix", "k", "column"], &read(format!("rights[{}]", place(right, "k", "column"))))
            .lambda(
                "result",
                &["matrix", "row", "column"],
                &format!("return &results[{}];", place(&product.product, "row", "column")),
            );
    let is_deep = [left.column_stride < left.row_stride, right.row_stride < right.column_stride];
    let matrices = product.batch.iter().product();
    Contraction { function, sum, matrices, rows, columns, depth, is_deep, has_matrices_first: false }.write(unit);
}
