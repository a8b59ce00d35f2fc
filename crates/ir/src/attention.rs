//! One pass over attention's scores, which are computed a tile at a time and never stored.

use std::sync::Arc;

use crate::{Dimensions, ElementType, Function, Precision};

/// Sums functions of the scores along some of their axes. Attention is one such pass, and its gradient is three more.
///
/// Only the compiler makes one, for a target that offers it. An *axis* is an index into `sizes`. Those that are not rows,
/// the column or summed form the batch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AttentionPass {
    pub sizes: Dimensions,
    /// The axes that make up the rows of a tile, outermost first.
    pub rows: Dimensions,
    /// The pass sums along this axis, which makes up the columns of a tile, and along those of `summed`.
    pub column: usize,
    pub summed: Dimensions,
    /// The axis of each dimension of each operand. A *matrix* has one more dimension, its last. All matrices have one
    /// type, of at most 32 bits.
    pub operands: Vec<Dimensions>,
    /// Pairs of matrices, whose last dimensions are contracted. The first has no column or summed axis, and the second no
    /// row axis.
    pub products: Vec<[usize; 2]>,
    /// The operands that are read an element at a time.
    pub elements: Vec<usize>,
    /// An `F32` operand with an upper bound of the exponents in each block of [`Self::BLOCK`] rows and columns. A block
    /// whose exponentials all underflow adds nothing to any sum. NaN stands for no bound. There is then one row axis.
    pub bounds: Option<usize>,
    pub precision: Precision,
    /// A function of scalars, which gives an `F32`. It takes each product as an `F32`, each element, and the `I32`
    /// position along each axis.
    pub exponent: Arc<Function>,
    /// Takes the same and then the exponential, and gives an `F32` weight for each sum.
    ///
    /// With `None`, the one weight is the softmax of the exponents. Two more `F32` results then follow the sums, over
    /// [`Self::kept_axes`]: the greatest exponent, and the sum of `exp(exponent - greatest)`.
    pub weights: Option<Arc<Function>>,
    pub sums: Vec<WeightedSum>,
}

/// A result of an [`AttentionPass`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WeightedSum {
    /// The matrix that the weights multiply, once rounded to its type. It has no row axis, and gives the result its last
    /// dimension. With `None`, the weights themselves are summed.
    pub values: Option<usize>,
    /// The kept axes, in the order of the result's dimensions.
    pub axes: Dimensions,
    pub element: ElementType,
}

impl AttentionPass {
    pub const BLOCK: usize = 64;

    /// The axes that are not summed over.
    pub fn kept_axes(&self) -> Dimensions {
        (0..self.sizes.len()).filter(|axis| *axis != self.column && !self.summed.contains(axis)).collect()
    }

    pub fn shape(&self, axes: &[usize]) -> Dimensions {
        axes.iter().map(|&axis| self.sizes[axis]).collect()
    }

    /// The operands that a tile multiplies along its rows, and those along its columns. None is listed twice.
    pub fn matrices(&self) -> [Vec<usize>; 2] {
        [0, 1].map(|side| {
            let values = self.sums.iter().filter_map(|sum| sum.values.filter(|_| side == 1));
            let mut matrices: Vec<usize> = self.products.iter().map(|pair| pair[side]).chain(values).collect();
            matrices.sort_unstable();
            matrices.dedup();
            matrices
        })
    }
}
