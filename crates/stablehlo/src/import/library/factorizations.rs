//! The routines that take a fixed number of steps.

use smallvec::smallvec;
use tenon_ir::{
    BinaryOp, Direction, ElementType, LinearAlgebra, Operation, SliceRange, TriangularSolve, Value, Values,
};

use super::Call;
use crate::error::{Result, ensure};
use crate::import::exactly;

impl Call<'_> {
    pub fn cholesky(&mut self) -> Result<Values> {
        let ([a], lower) = (exactly(self.operands)?, self.lower()?);
        let factor = self.builder.single(Operation::Cholesky { lower }, &[a])?;
        let direction = if lower { Direction::GreaterOrEqual } else { Direction::LessOrEqual };
        let (written, diagonal) = (self.triangle(&self.ty(a).shape, direction)?, self.diagonal(factor, [0, 0])?);
        Ok(smallvec![self.builder.select(written, factor, a)?, self.status(diagonal)?])
    }

    pub fn triangular_solve(&mut self) -> Result<Values> {
        let transpose = self.letter("trans_x", "NTC")?;
        let solve = TriangularSolve {
            left_side: self.letter("side", "LR")? == 'L',
            lower: self.lower()?,
            unit_diagonal: self.letter("diag", "UN")? == 'U',
            transpose: transpose != 'N',
            conjugate: transpose == 'C',
        };
        Ok(self.builder.push(Operation::TriangularSolve(solve), self.operands)?)
    }

    /// The pivots count from 1, and so does the status, which is the first step whose pivot is zero.
    pub fn lu(&mut self) -> Result<Values> {
        let results = self.apply(LinearAlgebra::Lu, self.operands)?;
        let (diagonal, ty) = (self.diagonal(results[0], [0, 0])?, self.ty(results[1]));
        let (zero, none) = (self.builder.fill_like(diagonal, 0.0)?, self.builder.fill(&ty, -1.0)?);
        let is_zero = self.builder.compare(Direction::Equal, diagonal, zero)?;
        let steps = self.builder.iota(ty.clone(), ty.rank() - 1)?;
        let steps = self.builder.select(is_zero, steps, none)?;
        // As an unsigned number, -1 is the greatest.
        let steps = self.builder.bitcast(steps, ElementType::U32)?;
        let first = self.reduce(BinaryOp::Minimum, steps, u32::MAX.into())?;
        let first = self.builder.bitcast(first, ElementType::I32)?;
        let [pivots, status] = [results[1], first].map(|positions| self.with_number(BinaryOp::Add, positions, 1.0));
        Ok(smallvec![results[0], pivots?, status?])
    }

    pub fn pivoted_qr(&mut self) -> Result<Values> {
        let mut results = self.apply(LinearAlgebra::PivotedQr, self.operands)?;
        results[1] = self.with_number(BinaryOp::Add, results[1], 1.0)?;
        Ok(results)
    }

    pub fn apply_reflectors(&mut self) -> Result<Values> {
        let (left_side, adjoint) = (self.flag("left")?, self.flag("transpose")?);
        self.apply(LinearAlgebra::ApplyReflectors { left_side, adjoint }, self.operands)
    }

    pub fn hessenberg(&mut self) -> Result<Values> {
        let mut results = self.apply(LinearAlgebra::Hessenberg, self.operands)?;
        let [low, high] = ["low", "high"].map(|name| self.setting(name, "a position", |value| value.size()));
        let (range, order) = ([low?, high?], self.sizes(results[0])?.1);
        ensure!(range == [1, order], Unsupported, "Tenon reduces whole matrices, not rows {range:?} of {order}");
        results.push(self.success(results[0])?);
        Ok(results)
    }

    /// Reducing the upper triangle is reducing the lower one with all positions counted backwards.
    pub fn tridiagonal(&mut self) -> Result<Values> {
        let ([a], lower) = (exactly(self.operands)?, self.lower()?);
        let batch = self.sizes(a)?.0.len();
        let orient = |call: &mut Self, value: Value| -> Result<Value> {
            let dimensions = (batch..call.ty(value).rank()).collect();
            Ok(if lower { value } else { call.builder.single(Operation::Reverse(dimensions), &[value])? })
        };
        let a = orient(self, a)?;
        let reduced = self.apply(LinearAlgebra::Tridiagonal, &[a])?;
        let (on, below) = (self.diagonal(reduced[0], [0, 0])?, self.diagonal(reduced[0], [1, 0])?);
        let results = [reduced[0], self.real(on)?, self.real(below)?, reduced[1]];
        let mut results = results.into_iter().map(|result| orient(self, result)).collect::<Result<Values>>()?;
        results.push(self.success(a)?);
        Ok(results)
    }

    /// LAPACK uses the diagonals as its workspace, and so has them among its results.
    pub fn tridiagonal_solve(&mut self) -> Result<Values> {
        let x = self.apply(LinearAlgebra::TridiagonalSolve { perturb: false }, self.operands)?[0];
        if !self.is_lapack {
            return Ok(smallvec![x]);
        }
        let (batch, rows, columns) = self.sizes(x)?;
        // NaN in one right-hand side is no failure of the others.
        let status = if rows.min(columns) == 0 {
            self.success(x)?
        } else {
            let row = self.builder.slice_along(x, batch.len(), SliceRange::new(0, 1))?;
            let row = self.builder.reshape(row, &[&batch[..], &[columns, 1]].concat())?;
            let each = self.status(row)?;
            self.reduce(BinaryOp::Minimum, each, 1.0)?
        };
        Ok(self.operands[..3].iter().copied().chain([x, status]).collect())
    }
}
