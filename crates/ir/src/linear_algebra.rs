//! The factorizations, and the operations that use their results.

/// An operation on each of a batch of `m` by `n` matrices of `F32`, `F64`, `C64` or `C128`, where `k` is the lesser
/// size. All operands and results open with the same batch dimensions. Positions are `I32` and count from 0.
///
/// A *reflector* is LAPACK's: `I - tau v v*`, where `v` opens with a 1 that is not stored. It is chosen so that its
/// adjoint takes a column `x` to a real multiple of the first unit vector, of the sign opposite to the real part of
/// `x[0]`; if `x` already is such a multiple, of either sign, `tau` is 0. `Q` is the product of all, first to last.
///
/// The iterative operations, which are `Eigh`, `Svd`, `Eig` and `Schur`, give NaN throughout for a matrix in which they
/// read a number that is not finite, or on which they fail to converge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LinearAlgebra {
    /// `(a) -> (factors, k pivots, permutation of m)`, with `a[permutation] = L U`. Step `j` exchanges row `j` with row
    /// `pivots[j]`, the first whose entry has the greatest sum of absolute parts. A zero pivot divides nothing.
    Lu,
    /// `(a) -> (packed, k taus)`: `R` on and above the diagonal, and the reflectors below it.
    Qr,
    /// `(a, n marks) -> (packed, order of n, k taus)`, with `a[:, order] = Q R`. The columns whose `I32` mark is not
    /// zero come first. After them, each step takes the column of which most remains.
    PivotedQr,
    /// `(packed, at most n taus) -> q`: the first `n` columns of `Q`, where `m >= n`.
    ReflectorProduct,
    /// `(packed, at most k taus, c) -> product`: `Q` or its adjoint times `c`, or `c` times it.
    ApplyReflectors { left_side: bool, adjoint: bool },
    /// `(a) -> (packed, n - 1 taus)`: `Q* a Q` on and above the subdiagonal, and the reflectors below it.
    Hessenberg,
    /// The same for a Hermitian matrix, given by its lower triangle. What is above the diagonal stays as it is.
    Tridiagonal,
    /// `(n below, n on and n above the diagonal, b) -> x`, by elimination with row exchanges. The first entry below and
    /// the last above are not read. A zero pivot gives NaN throughout, unless `perturb` asks that pivots which would
    /// cause overflow be moved by the rounding error of the greatest entry.
    TridiagonalSolve { perturb: bool },
    /// `(a) -> (n real values, [vectors])` of a Hermitian matrix, given by its lower triangle. The values ascend, and
    /// the vectors are orthonormal columns.
    Eigh { vectors: bool },
    /// `(a) -> (k real values, [u, v*])`. The values descend.
    Svd(SingularVectors),
    /// `(a) -> (n values, [left vectors], [right vectors])`, all complex. A vector is a column of length 1 whose
    /// greatest entry is real. Of a real matrix, conjugate pairs are neighbours, the positive imaginary part first.
    Eig { left: bool, right: bool },
    /// `(a) -> (t, q)`, with `a = q t q*` and `t` upper triangular. Of a real matrix, each conjugate pair of
    /// eigenvalues is a block of 2 by 2, whose diagonal entries are equal and whose others have opposite signs.
    Schur,
}

/// How many singular vectors are wanted on each side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SingularVectors {
    None,
    /// One for each singular value.
    Thin,
    Full,
}

impl LinearAlgebra {
    pub fn name(self) -> &'static str {
        match self {
            Self::Lu => "lu",
            Self::Qr => "qr",
            Self::PivotedQr => "pivoted_qr",
            Self::ReflectorProduct => "reflector_product",
            Self::ApplyReflectors { .. } => "apply_reflectors",
            Self::Hessenberg => "hessenberg",
            Self::Tridiagonal => "tridiagonal",
            Self::TridiagonalSolve { .. } => "tridiagonal_solve",
            Self::Eigh { .. } => "eigh",
            Self::Svd(_) => "svd",
            Self::Eig { .. } => "eig",
            Self::Schur => "schur",
        }
    }

    /// The position of the operand whose last two dimensions are `m` and `n`, and whose others are the batch.
    pub fn matrix_operand(self) -> usize {
        if matches!(self, Self::TridiagonalSolve { .. }) { 3 } else { 0 }
    }
}
