//! The Cholesky factorization and triangular solves.
//!
//! Both find one row at a time, by subtracting multiples of the rows already found. Rows are taken in blocks, and
//! blocks in panels, so that only the subtractions within a panel are not matrix products.

mod cholesky;
mod solve;

use std::ops::Range;

pub use cholesky::Cholesky;
use num_complex::Complex;
pub use solve::Solve;
use tenon_runtime::device::{Address, DeviceError};

use super::axis::{Axis, Dimension};
use super::contraction::{Contraction, MicroKernels, Plan, Store};
use super::simd::Number;
use crate::allocator::with_scratch;
use crate::pool::Pool;

const BLOCK: usize = 96;

/// The rows of a panel. A small matrix is one panel, since planning its products would take longer than they do.
fn panel_rows(size: usize) -> usize {
    if size <= 48 { size } else { 24 }
}

/// A real or complex float.
pub trait Field: Number {
    const NAN: Self;
    /// The imaginary unit, if there is one.
    const I: Option<Self>;

    fn conjugate(self) -> Self;
    fn divide(self, divisor: Self) -> Self;
    /// The square root of the real part, if that is positive.
    fn positive_root(self) -> Option<Self>;
}

macro_rules! fields {
    ($($real:ty)*) => {$(
        impl Field for $real {
            const NAN: Self = <$real>::NAN;
            const I: Option<Self> = None;

            #[inline(always)]
            fn conjugate(self) -> Self {
                self
            }

            #[inline(always)]
            fn divide(self, divisor: Self) -> Self {
                self / divisor
            }

            #[inline(always)]
            fn positive_root(self) -> Option<Self> {
                (self > 0.0).then(|| self.sqrt())
            }
        }

        impl Field for Complex<$real> {
            const NAN: Self = Self::new(<$real>::NAN, <$real>::NAN);
            const I: Option<Self> = Some(Self::I);

            #[inline(always)]
            fn conjugate(self) -> Self {
                self.conj()
            }

            /// Scales the divisor first, so that its square neither overflows nor vanishes.
            #[inline(always)]
            fn divide(self, divisor: Self) -> Self {
                let scale = divisor.re.abs().max(divisor.im.abs());
                let unit = divisor / scale;
                self * unit.conj() / (unit.norm_sqr() * scale)
            }

            #[inline(always)]
            fn positive_root(self) -> Option<Self> {
                self.re.positive_root().map(Self::from)
            }
        }
    )*};
}
fields!(f32 f64);

/// A matrix in memory. Strides count elements.
#[derive(Clone, Copy)]
struct Matrix<T> {
    start: *mut T,
    row_stride: usize,
    column_stride: usize,
}

impl<T: Field> Matrix<T> {
    fn dense(start: *mut T, columns: usize) -> Self {
        Self { start, row_stride: columns, column_stride: 1 }
    }

    fn transposed_if(self, condition: bool) -> Self {
        if condition { Self { row_stride: self.column_stride, column_stride: self.row_stride, ..self } } else { self }
    }

    #[inline(always)]
    fn at(self, row: usize, column: usize) -> *mut T {
        self.start.wrapping_add(row * self.row_stride + column * self.column_stride)
    }
}

/// Rows being found: from each, subtract the known rows times that row's `coefficients`.
///
/// # Safety
///
/// For each method, the elements that it names are valid and initialized, and nothing else uses them. The rows that
/// change are not among the known ones, and a block has at least one of each. The columns of `rows` are contiguous.
#[derive(Clone, Copy)]
struct Elimination<T> {
    coefficients: Matrix<T>,
    rows: Matrix<T>,
}

impl<T: Field> Elimination<T> {
    /// `kernels` are those of the real type.
    unsafe fn subtract_block(
        self,
        changed: &Range<usize>,
        known: Range<usize>,
        columns: Range<usize>,
        kernels: &'static MicroKernels,
        pool: &Pool,
    ) -> Result<(), DeviceError> {
        let Self { coefficients, rows } = self;
        let (bytes, real) = (size_of::<T>(), kernels.sum_bytes);
        let multiply = |known_rows: *mut T, depth: Axis| {
            let shape = Contraction {
                batch: Axis::default(),
                rows: Axis::single(changed.len(), [coefficients.row_stride * bytes, 0, rows.row_stride * bytes]),
                columns: Axis::single(columns.len() * bytes / real, [0, real, real]),
                depth,
            };
            let starts =
                [coefficients.at(changed.start, known.start), known_rows, rows.at(changed.start, columns.start)];
            // SAFETY: The contraction describes the elements that the caller vouches for.
            unsafe { Plan::new(shape, kernels).run(starts.map(|it| Address::from_pointer(it)), Store::Subtract, pool) }
        };
        let steps = |stride: usize| Dimension {
            size: known.len(),
            strides: [coefficients.column_stride * bytes, stride * bytes, 0],
        };
        let Some(i) = T::I else {
            return multiply(rows.at(known.start, columns.start), Axis::from_iter([steps(rows.row_stride)]));
        };
        // `(a + b i) x = a x + b (i x)`: with `i x` beside each row `x`, a real product does it.
        with_scratch(2 * known.len() * columns.len() * bytes, |scratch| {
            let doubled = Matrix::dense(scratch.cast::<T>(), columns.len());
            for (pair, row) in known.clone().enumerate() {
                for (at, column) in columns.clone().enumerate() {
                    // SAFETY: The caller vouches for the known rows, and the scratch memory holds twice as many.
                    unsafe {
                        doubled.at(2 * pair, at).write(rows.at(row, column).read());
                        doubled.at(2 * pair + 1, at).write(rows.at(row, column).read() * i);
                    }
                }
            }
            let parts = Dimension { size: 2, strides: [real, columns.len() * bytes, 0] };
            multiply(doubled.start, Axis::from_iter([steps(2 * columns.len()), parts]))
        })?
    }

    #[inline(always)]
    unsafe fn subtract_row(self, row: usize, known: Range<usize>, columns: Range<usize>) {
        let mut column = columns.start;
        // SAFETY: The groups cover the caller's columns and no more.
        unsafe {
            while column + 32 <= columns.end {
                column += self.subtract_group::<32>(row, known.clone(), column);
            }
            if column + 16 <= columns.end {
                column += self.subtract_group::<16>(row, known.clone(), column);
            }
            if column + 8 <= columns.end {
                column += self.subtract_group::<8>(row, known.clone(), column);
            }
            if column + 4 <= columns.end {
                column += self.subtract_group::<4>(row, known.clone(), column);
            }
            while column < columns.end {
                column += self.subtract_group::<1>(row, known.clone(), column);
            }
        }
    }

    /// Keeps `WIDTH` columns in registers for the whole sum, and gives that width.
    #[inline(always)]
    unsafe fn subtract_group<const WIDTH: usize>(self, row: usize, known: Range<usize>, column: usize) -> usize {
        let group = |row: usize| self.rows.start.wrapping_add(row * self.rows.row_stride + column).cast::<[T; WIDTH]>();
        // SAFETY: The caller vouches for these columns.
        unsafe {
            let mut rest = group(row).read();
            for other in known {
                let coefficient = self.coefficients.at(row, other).read();
                rest.iter_mut().zip(&*group(other)).for_each(|(rest, &known)| *rest = *rest - coefficient * known);
            }
            group(row).write(rest);
        }
        WIDTH
    }

    #[inline(always)]
    unsafe fn divide_row(self, row: usize, columns: Range<usize>, divisor: T) {
        // SAFETY: The caller vouches for these columns.
        let elements = unsafe { std::slice::from_raw_parts_mut(self.rows.at(row, columns.start), columns.len()) };
        elements.iter_mut().for_each(|element| *element = element.divide(divisor));
    }
}

/// `range` in pieces of `length`.
fn pieces(range: Range<usize>, length: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(length).map(move |start| start..end.min(start + length))
}

/// Calls `copy` with each row and column, in an order that suits two matrices whichever way each lies.
#[inline(always)]
fn for_each_tiled(rows: usize, columns: usize, mut copy: impl FnMut(usize, usize)) {
    for band in pieces(0..columns, 16) {
        for row in 0..rows {
            band.clone().for_each(|column| copy(row, column));
        }
    }
}
