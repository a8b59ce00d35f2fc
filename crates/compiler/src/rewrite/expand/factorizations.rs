//! Factorizations of real matrices so small that writing out each step beats calling a library. They then fuse with
//! their neighbours, and a batch runs across the lanes.

use tenon_ir::{Builder, ElementType, SliceRange, TensorType, Value, Values};

use crate::error::Result;
use crate::rewrite::formula::{Array, Formula};

pub(super) fn is_tiny(matrices: &TensorType) -> bool {
    matches!(matrices.element, ElementType::F32 | ElementType::F64)
        && matrices.shape.iter().rev().take(2).all(|size| (1..=4).contains(size))
}

/// Each entry of the matrices, as an array whose last two dimensions have size 1.
fn entries<'a, 'b>(matrices: Array<'a, 'b>) -> Vec<Vec<Array<'a, 'b>>> {
    let ty = matrices.ty();
    let lines = |array: Array<'a, 'b>, dimension: usize| {
        let line =
            move |at| array.with(|builder| builder.slice_along(array.value, dimension, SliceRange::new(at, at + 1)));
        (0..ty.shape[dimension]).map(line)
    };
    lines(matrices, ty.rank() - 2).map(|row| lines(row, ty.rank() - 1).collect()).collect()
}

/// Joins arrays along a dimension that is counted from the last.
fn join<'a, 'b>(parts: &[Array<'a, 'b>], back: usize) -> Array<'a, 'b> {
    let (values, rank): (Values, _) = (parts.iter().map(|part| part.value).collect(), parts[0].ty().rank());
    parts[0].with(|builder| builder.concatenate(&values, rank - 1 - back))
}

fn matrices<'a, 'b>(rows: &[Vec<Array<'a, 'b>>]) -> Value {
    let (flat, shape) = (join(&rows.concat(), 0), rows[0][0].ty().shape);
    flat.reshape(&[&shape[..shape.len() - 2], &[rows.len(), rows[0].len()]].concat()).value
}

fn lists(entries: &[Array]) -> Value {
    let column = join(entries, 1);
    column.reshape(column.ty().shape.split_last().map_or(&[], |(_, shape)| shape)).value
}

pub(super) fn lu(builder: &mut Builder, operand: Value) -> Result<Values> {
    Formula::build(builder, |formula| {
        let mut rows = entries(formula.array(operand));
        let (columns, model) = (rows[0].len(), rows[0][0].convert(ElementType::I32));
        let (position, mut pivots) = (|at: usize| model.filled(at as u64), Vec::new());
        // A row carries its first position along, in a last column.
        rows.iter_mut().enumerate().for_each(|(at, row)| row.push(position(at)));
        for step in 0..rows.len().min(columns) {
            let (mut pivot, mut greatest) = (position(step), rows[step][step].abs());
            for (at, size) in rows.iter().map(|row| row[step].abs()).enumerate().skip(step + 1) {
                let is_greater = size.greater(greatest);
                (pivot, greatest) = (is_greater.select(position(at), pivot), is_greater.select(size, greatest));
            }
            pivots.push(pivot);
            let (done, below) = rows.split_at_mut(step + 1);
            let top = &mut done[step];
            for (row, at) in below.iter_mut().zip(step + 1..) {
                let is_pivot = pivot.equal(at as u64);
                for (upper, lower) in top.iter_mut().zip(row) {
                    (*upper, *lower) = (is_pivot.select(*lower, *upper), is_pivot.select(*upper, *lower));
                }
            }
            let divisor = top[step].equal(0.0).select(1.0, top[step]);
            for row in below {
                row[step] = row[step] / divisor;
                (step + 1..columns).for_each(|column| row[column] = row[column] - row[step] * top[column]);
            }
        }
        let permutation: Vec<_> = rows.iter_mut().filter_map(Vec::pop).collect();
        [matrices(&rows), lists(&pivots), lists(&permutation)].into_iter().collect()
    })
}

pub(super) fn cholesky(builder: &mut Builder, lower: bool, operand: Value) -> Result<Value> {
    Formula::build(builder, |formula| {
        let given = entries(formula.array(operand));
        let (order, mut factor) = (given.len(), given.clone());
        let mut last = given[0][0];
        for (row, column) in (0..order).flat_map(|row| (0..=row).map(move |column| (row, column))) {
            let entry = if lower { given[row][column] } else { given[column][row] };
            last = (0..column).fold(entry, |rest, at| rest - factor[row][at] * factor[column][at]);
            factor[row][column] = if column < row { last / factor[column][column] } else { last.sqrt() };
        }
        // An earlier pivot that is not positive leaves the last one NaN or minus infinity.
        let is_definite = last.greater(0.0);
        let entry = |row: usize, column: usize| match if lower { (row, column) } else { (column, row) } {
            (row, column) if column <= row => is_definite.select(factor[row][column], last.filled(f64::NAN)),
            _ => last.filled(0.0),
        };
        matrices(&Vec::from_iter((0..order).map(|row| (0..order).map(|column| entry(row, column)).collect())))
    })
}
