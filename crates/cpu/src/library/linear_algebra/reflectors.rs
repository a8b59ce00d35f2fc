//! Builds Householder reflectors, and applies them singly or in blocks.

use num_complex::Complex64;

use super::basics::Operand::{Adjoint, Plain};
use super::basics::{Engine, List, Matrix, Real, Result, Scalar, Workspace, power_of_two};
use crate::library::contraction::Store;

/// For a column with first entry `head` and squared norm `square`: the first entry after reflection (LAPACK's beta),
/// tau, and the factor that scales the column into the Householder vector.
#[inline(always)]
pub fn reflector<T: Scalar>(head: T, square: f64) -> (f64, T, T) {
    let (head, image) = (head.wide(), -square.sqrt().copysign(head.re()));
    let gap = head - image;
    let factor = if T::IS_COMPLEX { gap.conj() / gap.norm_sqr() } else { Complex64::from(1.0 / gap.re) };
    (image, T::narrow(-gap / image), T::narrow(factor))
}

#[inline(always)]
pub fn is_moderate<T: Scalar>(square: f64) -> bool {
    let least = T::Real::MODERATE * T::Real::MODERATE;
    (least..1.0 / least).contains(&square)
}

/// Which product with `Q` is wanted.
#[derive(Clone, Copy, PartialEq)]
pub enum Product {
    Plain,
    Adjoint,
    /// The plain one, of a matrix that starts as the identity.
    OfIdentity,
}

impl<T: Scalar> Engine<'_, T> {
    /// Replaces a column by its image and its reflector, and gives tau.
    pub fn make_reflector(&self, column: List<T>) -> T {
        let (head, tail) = (&column[0], &column[1..]);
        if head.get().wide().im == 0.0 && tail.iter().all(|cell| cell.get() == T::ZERO) {
            return T::ZERO;
        }
        let (mut square, mut scale) = (head.get().square() + self.dot(tail, tail).re(), 1.0);
        if !is_moderate::<T>(square) {
            scale = power_of_two(column.iter().map(|cell| cell.get().size()).fold(0.0, f64::max));
            column.iter().for_each(|cell| cell.set(cell.get().times(scale)));
            square = head.get().square() + self.dot(tail, tail).re();
        }
        let (image, tau, factor) = reflector(head.get(), square);
        self.mix([tail], &[[factor]]);
        head.set(T::real(image / scale));
        tau
    }

    /// Multiplies `c` by the reflector that a packed column holds. Pass the conjugate of tau for its adjoint.
    #[inline]
    pub fn apply_reflector(&self, column: List<T>, tau: T, c: Matrix<T>) {
        if tau != T::ZERO {
            let image = column[0].replace(T::ONE);
            self.reflect_columns(c, column, tau);
            column[0].set(image);
        }
    }

    /// Multiplies `c` on the left by the reflectors below the diagonal of `packed`.
    pub fn apply_reflectors(&self, packed: Matrix<T>, taus: List<T>, c: Matrix<T>, product: Product) -> Result {
        let is_blocked = c.columns() >= 16 && c.rows() * c.columns() * size_of::<T>() > 40 << 10;
        let width = if !is_blocked {
            1
        } else if c.columns() >= 384 {
            64
        } else {
            32
        };
        let blocks = taus.len().div_ceil(width);
        for block in 0..blocks {
            let first = width * if product == Product::Adjoint { block } else { blocks - 1 - block };
            let c = c.part(first.., if product == Product::OfIdentity { first } else { 0 }..);
            let (tau, end) = (taus[first].get(), taus.len().min(first + width));
            if is_blocked {
                self.apply_block(packed.part(first.., first..end), &taus[first..end], c, product == Product::Adjoint)?;
            } else {
                let tau = if product == Product::Adjoint { tau.conjugate() } else { tau };
                self.apply_reflector(&packed.column(first)[first..], tau, c);
            }
        }
        Ok(())
    }

    fn apply_block(&self, packed: Matrix<T>, taus: List<T>, c: Matrix<T>, adjoint: bool) -> Result {
        let (memory, count) = (Workspace::new(), taus.len());
        let (vectors, overlaps, weights) =
            (memory.copy(packed)?, memory.matrix(count, count)?, memory.matrix(count, count)?);
        for at in 0..count {
            vectors.part(..=at, at..=at).update(|_| T::ZERO);
            vectors.set(at, at, T::ONE);
        }
        self.multiply(overlaps, Store::Replace, Adjoint(vectors), Plain(vectors))?;
        (0..count).for_each(|at| self.extend_weights(weights, &overlaps.column(at)[..at], taus[at].get()));
        self.apply_weighted(vectors, weights, c, adjoint)
    }

    /// A product of reflectors is `I - V T V*`. Adds a column to the weights `T`, given `V* v` for the next vector.
    pub fn extend_weights(&self, weights: Matrix<T>, overlaps: List<T>, tau: T) {
        let count = overlaps.len();
        let column = &weights.column(count)[..count];
        self.add_columns(column, weights.part(..count, ..count), overlaps, -1.0);
        self.mix([column], &[[tau]]);
        weights.set(count, count, tau);
    }

    /// Multiplies `c` by `I - V T V*`, or by its adjoint.
    pub fn apply_weighted(&self, vectors: Matrix<T>, weights: Matrix<T>, c: Matrix<T>, adjoint: bool) -> Result {
        let (memory, count) = (Workspace::new(), vectors.columns());
        let (along, weighted) = (memory.matrix(count, c.columns())?, memory.matrix(count, c.columns())?);
        self.multiply(along, Store::Replace, Adjoint(vectors), Plain(c))?;
        self.multiply(weighted, Store::Replace, if adjoint { Adjoint(weights) } else { Plain(weights) }, Plain(along))?;
        self.multiply(c, Store::Subtract, Plain(vectors), Plain(weighted))
    }

    /// The same as [`Self::apply_reflectors`], for reflectors below the subdiagonal.
    pub fn apply_shifted_reflectors(&self, packed: Matrix<T>, taus: List<T>, c: Matrix<T>, product: Product) -> Result {
        self.apply_reflectors(
            packed.part(1.., ..),
            taus,
            c.part(1.., usize::from(product == Product::OfIdentity)..),
            product,
        )
    }
}
