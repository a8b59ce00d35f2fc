//! NaN, infinities, signed zeros and ties: making them, keeping them from the operations that leave their effect open, and
//! the reductions in which the order of terms decides the result.

use fastrand::Rng;
use tenon_ir::ElementType::{self, *};
use tenon_ir::*;

use super::{Generator, Result, scalar_function};

/// Whether values of this type may be NaN or infinite here. The narrowest floats lack those, and complex arithmetic on
/// them has more than one right answer.
pub fn is_held_by(element: ElementType) -> bool {
    matches!(element, F64 | F32 | Bf16 | F16 | F8E5M2)
}

/// Small whole numbers, among which special values are absent, rare, common or all that there is.
pub fn literal(random: &mut Rng, ty: &TensorType) -> Literal {
    let plain = super::literal(random, ty);
    if !is_held_by(ty.element) {
        return plain;
    }
    let kinds: [&[f64]; 5] =
        [&[0.0, -0.0], &[-0.0], &[f64::NAN], &[f64::NEG_INFINITY], &[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0]];
    let (kinds, rarity) = (kinds[random.usize(..kinds.len())], [1, 2, 10, 100, 1000][random.usize(..5)]);
    let element = |bytes: &[u8]| match random.usize(..rarity) {
        0 => Literal::from_f64(ty.element, kinds[random.usize(..kinds.len())]).bytes().to_vec(),
        _ => bytes.to_vec(),
    };
    Literal::new(ty.clone(), plain.bytes().chunks(ty.element.bytes()).flat_map(element).collect())
}

impl Generator<'_> {
    fn may_be_special(&self, value: Value) -> bool {
        self.has_special && self.ty(value).element.is_float()
    }

    /// For a result whose zeros may have either sign, as a product's may.
    pub(super) fn unsigned_zeros(&mut self, value: Value) -> Result {
        if self.may_be_special(value) { self.with_number(BinaryOp::Add, value, 0.0) } else { Ok(value) }
    }

    pub(super) fn without_nan(&mut self, value: Value) -> Result {
        if !self.may_be_special(value) {
            return Ok(value);
        }
        let (is_number, two) =
            (self.builder.compare(Direction::Equal, value, value)?, self.builder.fill_like(value, 2.0)?);
        self.builder.select(is_number, value, two)
    }

    /// Replaces every special value by an ordinary one.
    pub(super) fn ordinary(&mut self, value: Value) -> Result {
        if !self.may_be_special(value) {
            return Ok(value);
        }
        let (is_finite, two) = (self.builder.unary(UnaryOp::IsFinite, value)?, self.builder.fill_like(value, 2.0)?);
        let finite = self.builder.select(is_finite, value, two)?;
        self.unsigned_zeros(finite)
    }

    pub(super) fn special_step(&mut self, x: Value, ty: &TensorType) -> Result<Vec<Value>> {
        if ty.rank() == 0 || ty.elements() == 0 || ty.element.is_complex() {
            return Ok(Vec::new());
        }
        let dimension = self.random.usize(..ty.rank());
        if self.random.bool() { self.search(x, ty, dimension) } else { self.last_nonzero(x, ty, dimension) }
    }

    /// An argmax or argmin as JAX writes it: the first NaN wins, and otherwise the first extreme.
    fn search(&mut self, x: Value, ty: &TensorType, dimension: usize) -> Result<Vec<Value>> {
        let element = if is_held_by(ty.element) { ty.element } else { F32 };
        let (direction, start) =
            self.choose(&[(Direction::Greater, f64::NEG_INFINITY), (Direction::Less, f64::INFINITY)]);
        let combiner = scalar_function(&[element, I32, element, I32], |builder, it| {
            let (beats, is_nan) =
                (builder.compare(direction, it[0], it[2])?, builder.compare(Direction::NotEqual, it[0], it[0])?);
            let (ties, is_earlier) =
                (builder.compare(Direction::Equal, it[0], it[2])?, builder.compare(Direction::Less, it[1], it[3])?);
            let (keeps_value, wins_tie) =
                (builder.binary(BinaryOp::Or, beats, is_nan)?, builder.binary(BinaryOp::And, ties, is_earlier)?);
            let keeps_position = builder.binary(BinaryOp::Or, keeps_value, wins_tie)?;
            Ok(vec![builder.select(keeps_value, it[0], it[2])?, builder.select(keeps_position, it[1], it[3])?])
        })?;
        let operands = [
            self.convert(x, element)?,
            self.builder.iota(ty.with_element(I32), dimension)?,
            self.builder.fill(&TensorType::scalar(element), start)?,
            self.builder.fill(&TensorType::scalar(I32), 0.0)?,
        ];
        let results =
            self.builder.push(Operation::Reduce { dimensions: [dimension][..].into(), combiner }, &operands)?;
        // Half of the time the extreme itself is wanted too.
        Ok(results[self.random.usize(..2)..].to_vec())
    }

    /// A combiner that may be regrouped but does not commute.
    fn last_nonzero(&mut self, x: Value, ty: &TensorType, dimension: usize) -> Result<Vec<Value>> {
        let combiner = scalar_function(&[ty.element; 2], |builder, it| {
            let zero = builder.fill_like(it[1], 0.0)?;
            let is_zero = builder.compare(Direction::Equal, it[1], zero)?;
            Ok(vec![builder.select(is_zero, it[0], it[1])?])
        })?;
        let operation = match self.random.usize(..4) {
            0 => Operation::Cumulative { dimension, reverse: self.random.bool(), combiner },
            1 => Operation::ReduceWindow { windows: self.windows(&ty.shape), combiner },
            _ => Operation::Reduce { dimensions: self.subset(ty.rank()), combiner },
        };
        let operands = [self.unsigned_zeros(x)?, self.builder.fill(&TensorType::scalar(ty.element), 0.0)?];
        Ok(self.builder.push(operation, &operands)?.to_vec())
    }
}
