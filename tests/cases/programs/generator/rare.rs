//! The operations and types that only every other program has, so that the rest stay dense in the common ones.
//!
//! Those that are inexact are followed by a rounding that lies far from where their errors could reach.

use tenon_ir::ElementType::{self, *};
use tenon_ir::*;

use super::{Generator, MOST_ELEMENTS, Result, scalar_function};

/// The floats here hold whole numbers without overflowing to NaN.
pub const ELEMENTS: [ElementType; 14] =
    [I2, U2, I4, U4, I8, U16, U64, F4E2M1Fn, F6E3M2Fn, F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F16, C128];

impl Generator<'_> {
    pub(super) fn rare_step(&mut self, x: Value, ty: &TensorType) -> Result<Vec<Value>> {
        let value = match self.random.usize(..13) {
            0..=2 => self.exact_elementwise(x, ty)?,
            3 | 4 => self.math(x, ty)?,
            5 => self.regroup(x)?,
            6 | 7 => self.convolution(ty.element)?,
            8 => self.fourier(x, ty)?,
            9 => self.factorization()?,
            10 => return self.unkeyed_sort(x, ty),
            11 => return self.dilated_window(x, ty),
            _ if self.random.bool() => self.builder.single(Operation::Place(MemorySpace::PinnedHost), &[x])?,
            _ => {
                let words = self.random.usize(2..4);
                let state = self.like(&TensorType::new(U64, &[words]))?;
                let algorithm = self.choose(&[RandomAlgorithm::ThreeFry, RandomAlgorithm::Philox]);
                let ty = ty.with_element(self.choose(&[U8, U16, U32, U64]));
                return Ok(self.builder.push(Operation::RandomBits { algorithm, ty }, &[state])?.to_vec());
            }
        };
        Ok(vec![value])
    }

    pub(super) fn with_number(&mut self, op: BinaryOp, x: Value, number: f64) -> Result {
        let number = self.builder.fill_like(x, number)?;
        self.builder.binary(op, x, number)
    }

    fn rounded(&mut self, x: Value) -> Result {
        let whole = self.builder.unary(UnaryOp::RoundHalfEven, x)?;
        let whole = self.unsigned_zeros(whole)?;
        self.tame(whole)
    }

    fn exact_elementwise(&mut self, x: Value, ty: &TensorType) -> Result {
        use {BinaryOp::*, Direction::*, UnaryOp::*};
        let (y, z) = (self.like(ty)?, self.like(ty)?);
        let (operation, arity) = match self.random.usize(..5) {
            0 => {
                let direction = self.choose(&[Equal, NotEqual, LessOrEqual, Greater, GreaterOrEqual]);
                (Operation::Compare { direction, total_order: false }, 2)
            }
            _ if ty.element.is_complex() => (Operation::Unary(self.choose(&[Real, Imaginary])), 1),
            1 if ty.element.is_float() => (Operation::MultiplyAdd, 3),
            2 if ty.element.is_float() => (Operation::ReducePrecision { exponent_bits: 5, mantissa_bits: 1 }, 1),
            _ if ty.element.is_float() => {
                (Operation::Unary(self.choose(&[Abs, Sign, IsFinite, Ceil, RoundHalfAway])), 1)
            }
            1 | 2 => (Operation::Unary(self.choose(&[Abs, Sign, Not, PopulationCount, CountLeadingZeros])), 1),
            _ => {
                (Operation::Binary(self.choose(&[And, Or, Subtract, Minimum, Power, ShiftLeft, ShiftRightLogical])), 2)
            }
        };
        let result = self.builder.single(operation, &[x, y, z][..arity])?;
        self.tame(result)
    }

    fn math(&mut self, x: Value, ty: &TensorType) -> Result {
        use {BinaryOp::*, UnaryOp::*};
        let ty = ty.with_element(self.choose(&[F32, F32, F64]));
        // The sign of a zero is left open, and adding zero clears it.
        let x = self.convert(x, ty.element)?;
        let x = self.with_number(Add, x, 0.0)?;
        let result = if self.random.usize(..4) == 0 {
            let (op, y) = (self.choose(&[Atan2, Divide, Power, Remainder]), self.like(&ty)?);
            let y = self.with_number(Add, y, 0.0)?;
            self.builder.binary(op, x, y)?
        } else {
            let ops = [Cbrt, Cos, Erf, Exp, Exp2, Expm1, Log, Log1p, Log2, Logistic, Rsqrt, Sin, Sqrt, Tan, Tanh];
            let op = self.choose(&ops);
            self.builder.unary(op, x)?
        };
        let is_finite = self.builder.unary(IsFinite, result)?;
        let result = self.builder.select(is_finite, result, x)?;
        let scaled = self.with_number(Multiply, result, 3.0)?;
        let shifted = self.with_number(Add, scaled, 0.3719)?;
        let whole = self.builder.unary(Floor, shifted)?;
        self.tame(whole)
    }

    /// Cuts integers into narrower ones, and may join those again in another way.
    fn regroup(&mut self, x: Value) -> Result {
        let (wide, narrow) = (self.choose(&[U4, I8, U16, I32]), self.choose(&[Bool, I2, U2, I4, U4]));
        let x = self.convert(x, wide)?;
        let parts = self.builder.bitcast(x, narrow)?;
        let (joined, count) = (self.choose(&[I4, U8, I16]), self.ty(parts).elements());
        let group = (joined.bits() / narrow.bits()) as usize;
        if group < 2 || !count.is_multiple_of(group) || count > *MOST_ELEMENTS {
            return Ok(parts);
        }
        let groups = self.builder.reshape(parts, &[count / group, group])?;
        let turned = self.builder.single(Operation::Reverse([1][..].into()), &[groups])?;
        self.builder.bitcast(turned, joined)
    }

    fn dilated(&mut self, size: usize) -> Window {
        Window {
            size,
            stride: self.choose(&[1, 1, 2, 3]),
            padding_low: self.random.i64(-1..3),
            padding_high: self.random.i64(-1..3),
            base_dilation: self.choose(&[1, 1, 1, 2]),
            window_dilation: self.choose(&[1, 1, 1, 2]),
        }
    }

    fn convolution(&mut self, element: ElementType) -> Result {
        let spatial = self.random.usize(..3);
        let [feature_groups, batch_groups] = self.choose(&[[1, 1], [1, 1], [3, 1], [1, 2]]);
        let windows: Vec<_> = (0..spatial).map(|_| self.choose(&[1, 2, 3])).collect();
        let windows: Vec<_> = windows.into_iter().map(|size| self.dilated(size)).collect();
        let [batch, features, outputs] = [[1, 2, 3], [1, 2, 5], [1, 3, 17]].map(|sizes| self.choose(&sizes));
        let mut sizes = [
            vec![batch * batch_groups, features * feature_groups],
            vec![outputs * feature_groups * batch_groups, features],
        ];
        for window in &windows {
            sizes[0].push(self.choose(&[1, 4, 7]));
            sizes[1].push(window.size);
        }
        let orders = [(); 3].map(|()| self.order(spatial + 2));
        let mut operands = Vec::new();
        for (sizes, order) in sizes.iter().zip(&orders) {
            let mut shape = sizes.clone();
            order.iter().zip(sizes).for_each(|(&place, &size)| shape[place] = size);
            operands.push(self.like(&TensorType::new(element, &shape))?);
        }
        // Padding may or may not be multiplied by the filter.
        operands[1] = self.ordinary(operands[1])?;
        let [input, filter, output] =
            orders.map(|order| ConvolutionLayout { batch: order[0], feature: order[1], spatial: order[2..].into() });
        let (precision, element) = (Precision::Default, super::sum_type(element));
        let convolution =
            Convolution { input, filter, output, windows, feature_groups, batch_groups, precision, element };
        let result = self.builder.single(Operation::Convolution(convolution.into()), &operands)?;
        let result = self.unsigned_zeros(result)?;
        self.tame(result)
    }

    /// There and back again, with a conjugation between that mirrors the numbers.
    fn fourier(&mut self, x: Value, ty: &TensorType) -> Result {
        let lengths: Dimensions = ty.shape[ty.rank().saturating_sub(self.random.usize(1..3))..].into();
        if ty.elements() > 2000 {
            return Ok(x);
        }
        let kinds = [[FftKind::Forward, FftKind::Inverse], [FftKind::RealToComplex, FftKind::ComplexToReal]];
        let (element, [there, back]) =
            self.choose(&[(C64, kinds[0]), (C128, kinds[0]), (F32, kinds[1]), (F64, kinds[1])]);
        let x = self.convert(x, element)?;
        let x = self.ordinary(x)?;
        let spectrum = self.builder.single(Operation::Fft(Fft { kind: there, lengths: lengths.clone() }), &[x])?;
        let [real, imaginary] = [UnaryOp::Real, UnaryOp::Imaginary].map(|op| self.builder.unary(op, spectrum));
        let negated = self.builder.unary(UnaryOp::Negate, imaginary?)?;
        let conjugate = self.builder.binary(BinaryOp::Complex, real?, negated)?;
        let result = self.builder.single(Operation::Fft(Fft { kind: back, lengths }), &[conjugate])?;
        let part = self.choose(&[UnaryOp::Real, UnaryOp::Real, UnaryOp::Imaginary]);
        let part = self.builder.unary(part, result)?;
        self.rounded(part)
    }

    fn stack_product(&mut self, left: Value, right: Value, right_depth: usize) -> Result {
        let dot = Dot {
            left_batch: [0][..].into(),
            right_batch: [0][..].into(),
            left_contracting: [2][..].into(),
            right_contracting: [right_depth][..].into(),
            precision: Precision::Highest,
            element: self.ty(left).element,
        };
        self.builder.single(Operation::Dot(dot.into()), &[left, right])
    }

    /// Recovers a factor from a product with a triangular matrix whose diagonal dominates.
    fn factorization(&mut self) -> Result {
        let (count, size) = (self.choose(&[1, 2, 5]), self.choose(&[1, 2, 3, 4, 6, 9]));
        let ty = TensorType::new(self.choose(&[F32, F64]), &[count, size, size]);
        let [rows, columns] = [1, 2].map(|dimension| self.builder.iota(ty.clone(), dimension));
        let (rows, columns, numbers) = (rows?, columns?, self.like(&ty)?);
        let numbers = self.ordinary(numbers)?;
        let [below, on] = [Direction::Greater, Direction::Equal].map(|it| self.builder.compare(it, rows, columns));
        let (zero, pivot) = (self.builder.fill(&ty, 0.0)?, self.builder.fill(&ty, 64.0)?);
        let diagonal = self.builder.select(on?, pivot, zero)?;
        let lower = self.builder.select(below?, numbers, diagonal)?;
        let result = if self.random.bool() {
            let square = self.stack_product(lower, lower, 2)?;
            self.builder.single(Operation::Cholesky { lower: self.random.bool() }, &[square])?
        } else {
            let width = self.choose(&[1, 3, 20]);
            let unknowns = self.like(&TensorType::new(ty.element, &[count, size, width]))?;
            let unknowns = self.ordinary(unknowns)?;
            let known = self.stack_product(lower, unknowns, 1)?;
            let transpose = self.random.bool();
            let matrix = self.builder.transpose(lower, if transpose { &[0, 2, 1] } else { &[0, 1, 2] })?;
            let solve = TriangularSolve {
                left_side: true,
                lower: !transpose,
                unit_diagonal: false,
                transpose,
                conjugate: false,
            };
            self.builder.single(Operation::TriangularSolve(solve), &[matrix, known])?
        };
        self.rounded(result)
    }

    /// A sort whose comparator does not show its keys.
    fn unkeyed_sort(&mut self, x: Value, ty: &TensorType) -> Result<Vec<Value>> {
        if ty.rank() == 0 || ty.elements() > 1000 {
            return Ok(Vec::new());
        }
        let comparator = scalar_function(&[ty.element, ty.element, F32, F32], |builder, it| {
            let difference = builder.binary(BinaryOp::Subtract, it[2], it[3])?;
            let zero = builder.fill_like(difference, 0.0)?;
            Ok(vec![builder.compare(Direction::Less, difference, zero)?])
        })?;
        let (keys, dimension) = (self.like(&ty.with_element(F32))?, self.random.usize(..ty.rank()));
        let keys = self.ordinary(keys)?;
        Ok(self.builder.push(Operation::Sort { dimension, comparator }, &[x, keys])?.to_vec())
    }

    /// Pools with dilated windows, or else scatters to the greatest real part of each window.
    fn dilated_window(&mut self, x: Value, ty: &TensorType) -> Result<Vec<Value>> {
        if ty.rank() > 2 || ty.elements() == 0 || ty.elements() > 4000 {
            return Ok(Vec::new());
        }
        let (combiner, initial) = self.monoid(ty.element)?;
        let sizes: Vec<_> = ty.shape.iter().map(|_| self.random.usize(1..4)).collect();
        let windows = match ty.element.is_complex() {
            true => self.windows(&ty.shape),
            false => sizes.into_iter().map(|size| self.dilated(size)).collect(),
        };
        let pool = Operation::ReduceWindow { windows: windows.clone(), combiner: combiner.clone() };
        let mut result = self.builder.single(pool, &[x, initial])?;
        if ty.element.is_complex() {
            let select = scalar_function(&[ty.element; 2], |builder, it| {
                let (left, right) = (builder.unary(UnaryOp::Real, it[0])?, builder.unary(UnaryOp::Real, it[1])?);
                Ok(vec![builder.compare(Direction::GreaterOrEqual, left, right)?])
            })?;
            result = self
                .builder
                .single(Operation::SelectAndScatter { windows, select, combiner }, &[x, result, initial])?;
        }
        Ok(vec![self.tame(result)?])
    }
}
