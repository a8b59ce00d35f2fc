//! The routines that find eigenvalues and singular values.

use smallvec::smallvec;
use tenon_ir::{
    BinaryOp, Dimensions, Direction, LinearAlgebra, Operation, Padding, SingularVectors, TensorType, UnaryOp, Value,
    Values,
};

use super::Call;
use crate::error::{Result, ensure, error};
use crate::import::custom_call::configuration;
use crate::import::exactly;

impl Call<'_> {
    /// The vectors and the values.
    fn hermitian(&mut self, lower: bool, vectors: bool) -> Result<Values> {
        let [a] = exactly(self.operands)?;
        let oriented = if lower { a } else { self.adjoint(a)? };
        let results = self.apply(LinearAlgebra::Eigh { vectors }, &[oriented])?;
        Ok(smallvec![results.get(1).copied().unwrap_or(a), results[0]])
    }

    pub fn eigh(&mut self) -> Result<Values> {
        let mut results = self.hermitian(self.lower()?, !self.is_lapack || self.letter("mode", "VN")? == 'V')?;
        results.push(self.status(results[1])?);
        Ok(results)
    }

    /// Of its settings only the first matters. The others are whether to sort, and when to stop iterating.
    pub fn portable_eigh(&mut self) -> Result<Values> {
        match configuration(self.operation).and_then(|all| all.text()) {
            Some([lower @ (b'0' | b'1'), b',', ..]) => self.hermitian(*lower == b'1', true),
            _ => Err(error!(Invalid, "the configuration must open with `0,` or `1,`, for the triangle to read")),
        }
    }

    /// Some routines give the right vectors as columns.
    pub fn svd(&mut self, gives_columns: bool) -> Result<Values> {
        let (wanted, full) = match self.is_lapack {
            true => self.letter("mode", "ASN").map(|mode| (mode != 'N', mode == 'A'))?,
            false => (self.flag("compute_uv")?, self.flag("full_matrices")?),
        };
        let vectors = match (wanted, full) {
            (false, _) => SingularVectors::None,
            (true, false) => SingularVectors::Thin,
            (true, true) => SingularVectors::Full,
        };
        let results = self.apply(LinearAlgebra::Svd(vectors), self.operands)?;
        let [first, second] = match results[..] {
            [_, left, right] if gives_columns => [left, self.adjoint(right)?],
            [_, left, right] if self.flag("transposed").unwrap_or(false) => [right, left],
            [_, left, right] => [left, right],
            _ => [self.unset(2)?, self.unset(3)?],
        };
        Ok(smallvec![self.operands[0], results[0], first, second, self.status(results[0])?])
    }

    /// The values, and the left and right vectors if they are wanted.
    fn general(&mut self) -> Result<(Value, [Option<Value>; 2])> {
        let [left, right] = match self.is_lapack {
            true => [self.letter("compute_left", "VN")? == 'V', self.letter("compute_right", "VN")? == 'V'],
            false => [self.flag("left")?, self.flag("right")?],
        };
        let results = self.apply(LinearAlgebra::Eig { left, right }, self.operands)?;
        Ok((results[0], [left.then(|| results[1]), right.then(|| results[results.len() - 1])]))
    }

    /// The values of a real matrix come in two parts.
    pub fn eig(&mut self) -> Result<Values> {
        let (values, sides) = self.general()?;
        let mut results: Values = match self.ty(self.operands[0]).element.is_complex() {
            true => smallvec![values],
            false => smallvec![self.real(values)?, self.builder.unary(UnaryOp::Imaginary, values)?],
        };
        for vectors in sides {
            results.push(vectors.map_or_else(|| self.unset(results.len()), Ok)?);
        }
        results.push(self.status(values)?);
        Ok(results)
    }

    /// The vectors of a real matrix are real: the columns of a conjugate pair hold the two parts of its first vector.
    pub fn packed_eig(&mut self) -> Result<Values> {
        let (values, sides) = self.general()?;
        let (mut results, ty): (Values, _) = (smallvec![self.operands[0], values], self.ty(self.operands[0]));
        for vectors in sides {
            results.push(match vectors {
                None => self.unset(results.len())?,
                Some(vectors) if ty.element.is_complex() => vectors,
                Some(vectors) => {
                    let along: Dimensions = (0..ty.rank()).filter(|&it| it != ty.rank() - 2).collect();
                    let sides = self.builder.unary(UnaryOp::Imaginary, values)?;
                    let (sides, zero) =
                        (self.builder.broadcast(sides, &ty.shape, &along)?, self.builder.fill(&ty, 0.0)?);
                    let is_second = self.builder.compare(Direction::Less, sides, zero)?;
                    let (real, imaginary) = (self.real(vectors)?, self.builder.unary(UnaryOp::Imaginary, vectors)?);
                    let imaginary = self.builder.unary(UnaryOp::Negate, imaginary)?;
                    self.builder.select(is_second, imaginary, real)?
                }
            });
        }
        results.push(self.status(values)?);
        Ok(results)
    }

    pub fn schur(&mut self) -> Result<Values> {
        ensure!(self.letter("sort", "NS")? == 'N', Unsupported, "Tenon does not sort the Schur form");
        let mut results = self.apply(LinearAlgebra::Schur, self.operands)?;
        let (form, diagonal) = (results[0], self.diagonal(results[0], [0, 0])?);
        results.push(diagonal);
        if !self.ty(form).element.is_complex() {
            results.push(if self.sizes(form)?.1 == 0 { diagonal } else { self.imaginary_parts(form)? });
        }
        results.extend([self.success(form)?, self.status(diagonal)?]);
        Ok(results)
    }

    /// The imaginary parts of the eigenvalues of a real Schur form that is not empty.
    fn imaginary_parts(&mut self, form: Value) -> Result<Value> {
        let [below, above] = [[1, 0], [0, 1]].map(|start| -> Result<Value> {
            let entries = self.diagonal(form, start)?;
            let sizes = self.builder.unary(UnaryOp::Abs, entries)?;
            Ok(self.builder.unary(UnaryOp::Sqrt, sizes)?)
        });
        let parts = self.builder.binary(BinaryOp::Multiply, below?, above?)?;
        let ty = self.ty(parts);
        let zero = self.builder.fill(&TensorType::scalar(ty.element), 0.0)?;
        let [first, second] = [0, 1].map(|low| {
            let mut padding = vec![Padding::default(); ty.rank()];
            padding[ty.rank() - 1] = Padding { low, high: 1 - low, interior: 0 };
            self.builder.single(Operation::Pad(padding), &[parts, zero])
        });
        Ok(self.builder.binary(BinaryOp::Subtract, first?, second?)?)
    }
}
