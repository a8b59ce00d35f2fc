//! Folds factorizations with empty operands or results, so that backends never see them.

use tenon_ir::{Direction, LinearAlgebra, Operation, Value, Values, infer};

use super::Call;
use crate::error::Result;

impl Call<'_> {
    pub fn apply(&mut self, operation: LinearAlgebra, operands: &[Value]) -> Result<Values> {
        use LinearAlgebra::*;

        let given: Vec<_> = operands.iter().map(|&operand| self.builder.ty(operand)).collect();
        let types = infer::result_types(&Operation::LinearAlgebra(operation), &given)?;
        if given.into_iter().chain(&types).all(|ty| ty.elements() > 0) {
            return Ok(self.builder.push(Operation::LinearAlgebra(operation), operands)?);
        }
        let mut results = Values::new();
        for (position, ty) in types.into_iter().enumerate() {
            results.push(match (operation, position) {
                _ if ty.elements() == 0 => self.builder.fill(&ty, 0.0)?,
                (Lu | PivotedQr, _) => self.builder.iota(ty.clone(), ty.rank() - 1)?,
                (ApplyReflectors { .. }, _) => operands[2],
                (Hessenberg, _) => operands[0],
                (Tridiagonal, _) => {
                    let real = self.real(operands[0])?;
                    self.builder.convert(real, ty.element)?
                }
                // What is left is a product of no reflectors, or a basis of singular vectors.
                _ => {
                    let diagonal = self.triangle(&ty.shape, Direction::Equal)?;
                    self.builder.convert(diagonal, ty.element)?
                }
            });
        }
        Ok(results)
    }
}
