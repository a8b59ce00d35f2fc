//! The Cholesky factorization and triangular solves.

use tenon_ir::{TensorType, TriangularSolve};

use super::{Function, buffer, number_type};
use crate::unit::{THREADS, Unit};

/// Includes the templates, and gives the threads for a matrix of this order.
fn prepare(unit: &mut Unit, order: usize) -> usize {
    unit.include("complex.cu");
    unit.include("triangular.cu");
    order.next_power_of_two().min(THREADS)
}

pub(super) fn cholesky(unit: &mut Unit, lower: bool, ty: &TensorType) {
    let order = ty.shape[ty.rank() - 1];
    let (matrices, threads) = (ty.elements() / (order * order), prepare(unit, order));
    let (number, real) = (number_type(ty.element), number_type(ty.element.component()));
    let strides = if lower { format!("{order}, 1") } else { format!("1, {order}") };
    Function::new([ty.elements()])
        .pointer(number, "operands", buffer(0))
        .unrestricted_pointer(number, "results", buffer(1))
        .line(&format!("cholesky<{number}, {real}, Index>(operands, results, {matrices}, {order}, {strides});"))
        .launch(unit, matrices, threads);
}

pub(super) fn solve(unit: &mut Unit, solve: &TriangularSolve, ty: &TensorType) {
    let (rows, columns) = (ty.shape[ty.rank() - 2], ty.shape[ty.rank() - 1]);
    // Transposing both sides turns a system on the right into one on the left, and counting backwards turns an upper
    // triangle into a lower one.
    let (order, each, unknown_stride, system_stride) =
        if solve.left_side { (rows, columns, columns, 1) } else { (columns, rows, 1, columns) };
    let transposed = solve.transpose == solve.left_side;
    let nth =
        |name: &str| if solve.lower != transposed { name.to_owned() } else { format!("({} - {name})", order - 1) };
    let (row, column) = if transposed { (nth("column"), nth("row")) } else { (nth("row"), nth("column")) };
    let entry = format!("matrices[(system / {each} * {order} + {row}) * {order} + {column}]");
    let place = format!(
        "system / {each} * {} + system % {each} * {system_stride} + {} * {unknown_stride}",
        rows * columns,
        nth("row")
    );
    let (systems, threads, number) = (ty.elements() / order, prepare(unit, order), number_type(ty.element));
    let template = format!("substitute<{}, {number}, Index>", solve.unit_diagonal);
    Function::new([ty.elements(), systems / each * order * order])
        .pointer(number, "matrices", buffer(0))
        .pointer(number, "given", buffer(1))
        .unrestricted_pointer(number, "solutions", buffer(2))
        .lambda(
            "coefficient",
            &["system", "row", "column"],
            &format!("return {}({entry});", if solve.conjugate { "conjugate" } else { "" }),
        )
        .lambda("place", &["system", "row"], &format!("return {place};"))
        .line(&format!("{template}(given, solutions, {systems}, {order}, coefficient, place);"))
        .launch(unit, systems, threads);
}
