//! A pass over attention's scores.

use smallvec::SmallVec;

use super::{Result, Types};
use crate::{AttentionPass, ElementType, TensorType, WeightedSum};

pub(super) fn pass(pass: &AttentionPass, operands: &[&TensorType]) -> Result<Types> {
    require!(
        operands.len() == pass.operands.len(),
        "{} operands are given for {}",
        operands.len(),
        pass.operands.len()
    );
    let [row_matrices, column_matrices] = pass.matrices();
    for (position, (ty, axes)) in operands.iter().zip(&pass.operands).enumerate() {
        let (on_rows, on_columns) = (row_matrices.contains(&position), column_matrices.contains(&position));
        let mut shape = pass.shape(axes);
        if on_rows || on_columns {
            let has_summed = axes.iter().any(|axis| *axis == pass.column || pass.summed.contains(axis));
            let has_row = axes.iter().any(|axis| pass.rows.contains(axis));
            require!(!(on_rows && has_summed || on_columns && has_row), "matrix {position} has the other side's axes");
            require!(ty.element == operands[row_matrices[0]].element, "the matrices differ in type");
            shape.extend(ty.shape.last().copied());
        } else if pass.bounds == Some(position) {
            let tiled =
                axes.iter().zip(&mut shape).filter(|(axis, _)| **axis == pass.column || pass.rows.contains(axis));
            tiled.for_each(|(_, size)| *size = size.div_ceil(AttentionPass::BLOCK));
        }
        require!(ty.shape == shape, "operand {position} is {ty}, but its axes have the sizes {shape:?}");
    }

    let depth = |matrix: usize| operands[matrix].shape.last().copied();
    require!(pass.products.iter().all(|&[a, b]| depth(a) == depth(b)), "the matrices of a product differ in depth");
    let sum = |WeightedSum { values, axes, element }: &WeightedSum| {
        let shape: SmallVec<[usize; 6]> = pass.shape(axes).into_iter().chain(values.and_then(depth)).collect();
        TensorType::new(*element, &shape)
    };
    let statistic = TensorType::new(ElementType::F32, &pass.shape(&pass.kept_axes()));
    Ok(pass.sums.iter().map(sum).chain(vec![statistic; if pass.weights.is_none() { 2 } else { 0 }]).collect())
}
