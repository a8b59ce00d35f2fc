//! Products of matrices and vectors, on all threads where that pays.

use std::cell::Cell;
use std::ops::Range;

use tenon_runtime::device::Address;

use super::vectors::Loops;
use super::{List, Matrix, Real, Result, Scalar, Workspace, power_of_two};
use crate::isa::Isa;
use crate::library::axis::Axis;
use crate::library::contraction::{Contraction, MicroKernels, Plan, Store};
use crate::library::tasks::{Partition, task_count};
use crate::pool::Pool;

/// Up to this length, scalar code beats the overhead of a vector loop.
const SHORT: usize = 4;
/// A product of fewer terms takes less time than planning a contraction.
const SMALL_PRODUCT: usize = 8192;
/// Work that reads at least this many bytes is split among threads.
const SHARED_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub struct Engine<'a, T: 'static> {
    pub isa: Isa,
    pool: &'a Pool,
    products: &'static MicroKernels,
    loops: &'static Loops<T>,
}

/// A matrix as it stands, or its adjoint.
#[derive(Clone, Copy)]
pub enum Operand<'a, T> {
    Plain(Matrix<'a, T>),
    Adjoint(Matrix<'a, T>),
}

impl<'a, T: Scalar> Operand<'a, T> {
    /// The matrix, whether this is its adjoint, and this one's rows and columns.
    fn open(self) -> (Matrix<'a, T>, bool, [usize; 2]) {
        match self {
            Self::Plain(matrix) => (matrix, false, [matrix.rows(), matrix.columns()]),
            Self::Adjoint(matrix) => (matrix, true, [matrix.columns(), matrix.rows()]),
        }
    }
}

struct Shared<'a>(&'a dyn Fn(Range<usize>));

// SAFETY: Only `share` makes one, and its caller vouches that the calls are independent.
unsafe impl Sync for Shared<'_> {}

impl Shared<'_> {
    fn call(&self, range: Range<usize>) {
        self.0(range);
    }
}

impl<'a, T: Scalar> Engine<'a, T> {
    /// Returns `None` if the processor lacks the instructions.
    pub fn new(isa: Isa, pool: &'a Pool) -> Option<Self> {
        Some(Self { isa, pool, products: MicroKernels::get(isa, T::Real::ELEMENT)?, loops: Loops::new(isa) })
    }

    pub fn real(&self) -> Engine<'a, T::Real> {
        Engine { isa: self.isa, pool: self.pool, products: self.products, loops: Loops::new(self.isa) }
    }

    /// Calls `task` on ranges that cover `0..length` and start at multiples of `unit`, for work that reads `bytes`.
    ///
    /// # Safety
    ///
    /// No cell that one range writes is read or written by another.
    #[inline]
    unsafe fn share(&self, length: usize, unit: usize, bytes: usize, task: impl Fn(Range<usize>)) {
        if bytes < SHARED_BYTES {
            return task(0..length);
        }
        // One task for each thread keeps each part of a matrix in the same cache from one step to the next.
        let tasks = task_count(bytes as f64 / 8.0, self.pool).min(self.pool.threads());
        let (cut, task) = (Partition::new(length, tasks, unit, usize::MAX), Shared(&task));
        self.pool.run(cut.count, &|number| task.call(cut.range(number)));
    }

    /// What `find` gives for each number below `length`, each of which takes about `cycles`.
    pub fn map_range<U: Copy + Default + Send>(
        &self,
        length: usize,
        cycles: usize,
        find: &(dyn Fn(usize) -> U + Sync),
    ) -> Vec<U> {
        let mut found = vec![U::default(); length];
        let cells = Cell::from_mut(&mut found[..]).as_slice_of_cells();
        // SAFETY: `find` holds no cells, and tasks write distinct ones.
        unsafe { self.share(length, 1, length * cycles * 8, |range| range.for_each(|at| cells[at].set(find(at)))) };
        found
    }

    /// Fills each column of `a` by calling `fill` with its number, which takes about `cycles` for each entry.
    pub fn fill_columns(&self, a: Matrix<T>, cycles: usize, fill: &(dyn Fn(usize, List<T>) + Sync)) {
        let task = |columns: Range<usize>| columns.for_each(|column| fill(column, a.column(column)));
        // SAFETY: `fill` holds no cells, and each call is lent another column.
        unsafe { self.share(a.columns(), 1, a.rows() * a.columns() * cycles * 8, task) }
    }

    /// `y += sign a x`, where `y` overlaps neither.
    #[inline]
    pub fn add_columns(&self, y: List<T>, a: Matrix<T>, x: List<T>, sign: f64) {
        assert!(y.len() == a.rows() && x.len() == a.columns());
        if y.len() <= SHORT {
            for (row, cell) in y.iter().enumerate() {
                let sum = x.iter().enumerate().fold(T::ZERO, |sum, (column, x)| sum + a.get(row, column) * x.get());
                cell.set(if sign < 0.0 { cell.get() - sum } else { cell.get() + sum });
            }
            return;
        }
        // SAFETY: The sizes agree, and tasks write distinct rows of `y`.
        unsafe {
            let task = |rows: Range<usize>| (self.loops.add_columns)(&y[rows.clone()], a.part(rows, ..), x, sign);
            self.share(y.len(), 32, y.len() * x.len() * size_of::<T>(), task);
        }
    }

    /// `y = a* x`, where `y` overlaps neither.
    #[inline]
    pub fn dot_columns(&self, y: List<T>, a: Matrix<T>, x: List<T>) {
        assert!(y.len() == a.columns() && x.len() == a.rows());
        if x.len() <= SHORT {
            for (column, cell) in y.iter().enumerate() {
                cell.set(
                    a.column(column).iter().zip(x).fold(T::ZERO, |sum, (a, x)| sum + a.get().conjugate() * x.get()),
                );
            }
            return;
        }
        // SAFETY: The sizes agree, and tasks write distinct entries of `y`.
        unsafe {
            let task = |range: Range<usize>| (self.loops.dot_columns)(&y[range.clone()], a.part(.., range), x);
            self.share(y.len(), 16, y.len() * x.len() * size_of::<T>(), task);
        }
    }

    /// `a -= x y'`, without conjugation, where `a` overlaps neither.
    #[inline]
    pub fn subtract_outer(&self, a: Matrix<T>, x: List<T>, y: List<T>) {
        assert!(x.len() == a.rows() && y.len() == a.columns());
        if x.len() <= SHORT {
            for (column, y) in y.iter().enumerate() {
                a.column(column).iter().zip(x).for_each(|(cell, x)| cell.set(cell.get() - x.get() * y.get()));
            }
            return;
        }
        // SAFETY: The sizes agree, and tasks write distinct columns.
        unsafe {
            let task = |range: Range<usize>| (self.loops.subtract_outer)(a.part(.., range.clone()), x, &y[range]);
            self.share(y.len(), 4, y.len() * x.len() * size_of::<T>(), task);
        }
    }

    /// `c -= factor v v* c`, where `v` does not overlap `c`. Each column is read twice while it is in the cache.
    pub fn reflect_columns(&self, c: Matrix<T>, v: List<T>, factor: T) {
        let task = |columns: Range<usize>| {
            let weights = [const { Cell::new(T::ZERO) }; 8];
            for first in columns.clone().step_by(weights.len()) {
                let group = c.part(.., first..columns.end.min(first + weights.len()));
                let weights = &weights[..group.columns()];
                self.dot_columns(weights, group, v);
                weights.iter().for_each(|weight| weight.set(factor * weight.get().conjugate()));
                self.subtract_outer(group, v, weights);
            }
        };
        // SAFETY: Tasks use distinct columns.
        unsafe { self.share(c.columns(), 8, 2 * c.rows() * c.columns() * size_of::<T>(), task) }
    }

    /// `y = a x` for the Hermitian matrix that has the lower triangle of `a`. `y` overlaps neither.
    pub fn hermitian_product(&self, y: List<T>, a: Matrix<T>, x: List<T>) -> Result {
        const STRIP: usize = 8;

        let order = a.rows();
        let strips = |y: List<T>, columns: Range<usize>| {
            let sums = [const { Cell::new(T::ZERO) }; STRIP];
            for first in columns.clone().step_by(STRIP) {
                let end = columns.end.min(first + STRIP);
                let (below, sums) = (a.part(end.., first..end), &sums[..end - first]);
                self.dot_columns(sums, below, &x[end..]);
                self.add_columns(&y[end..], below, &x[first..end], 1.0);
                for column in first..end {
                    let (entries, along) = (a.column(column), x[column].get());
                    let mut sum = sums[column - first].get() + T::real(entries[column].get().re()) * along;
                    for row in column + 1..end {
                        sum = sum + entries[row].get().conjugate() * x[row].get();
                        y[row].set(y[row].get() + entries[row].get() * along);
                    }
                    y[column].set(y[column].get() + sum);
                }
            }
        };
        y.iter().for_each(|cell| cell.set(T::ZERO));
        let bytes = order * order * size_of::<T>() / 2;
        if bytes < SHARED_BYTES {
            strips(y, 0..order);
            return Ok(());
        }
        // Each part has its own partial sums, so the split depends only on the size, never on the threads. The parts
        // cover equal areas of the triangle.
        let (parts, memory) = ((2 * bytes / SHARED_BYTES).isqrt().next_multiple_of(2).min(32), Workspace::new());
        let start = |part: usize| match (1.0 - part as f64 / parts as f64).sqrt() {
            0.0 => order,
            rest => (order as f64 * (1.0 - rest)) as usize / STRIP * STRIP,
        };
        let sums = memory.matrix(order, parts)?;
        let task = |parts: Range<usize>| parts.for_each(|it| strips(sums.column(it), start(it)..start(it + 1)));
        // SAFETY: Tasks write distinct columns of `sums`.
        unsafe { self.share(parts, 1, bytes, task) };
        self.add_columns(y, sums, &[const { Cell::new(T::ONE) }; 32][..parts], 1.0);
        Ok(())
    }

    /// Replaces a few columns by their combinations, with one list of weights for each.
    #[inline(always)]
    pub fn mix<const N: usize>(&self, columns: [List<T>; N], weights: &[[T; N]; N]) {
        let length = columns[0].len();
        assert!(columns.iter().all(|column| column.len() == length));
        if length <= SHORT || N > 3 {
            for row in 0..length {
                let before = columns.map(|column| column[row].get());
                for (column, weights) in columns.iter().zip(weights) {
                    column[row].set((1..N).fold(before[0] * weights[0], |sum, at| sum + before[at] * weights[at]));
                }
            }
            return;
        }
        // SAFETY: The lengths agree, and the weights are read as the type that they have.
        unsafe {
            let (weights, columns) = (&raw const *weights, &columns[..]);
            match N {
                1 => (self.loops.mix_one)([columns[0]], &*weights.cast()),
                2 => (self.loops.mix_two)([columns[0], columns[1]], &*weights.cast()),
                _ => (self.loops.mix_three)([columns[0], columns[1], columns[2]], &*weights.cast()),
            }
        }
    }

    /// Replaces columns `x` and `y` by `cosine x + sine y` and `cosine y - sine x`.
    #[inline(always)]
    pub fn rotate(&self, a: Matrix<T>, [x, y]: [usize; 2], cosine: f64, sine: f64) {
        if a.rows() > 0 {
            let (cosine, sine) = (T::real(cosine), T::real(sine));
            self.mix([a.column(x), a.column(y)], &[[cosine, sine], [-sine, cosine]]);
        }
    }

    /// `x* y`
    #[inline]
    pub fn dot(&self, x: List<T>, y: List<T>) -> T {
        let sum = [Cell::new(T::ZERO)];
        self.dot_columns(&sum, Matrix::dense(x, x.len(), 1), y);
        sum[0].get()
    }

    pub fn length(&self, x: List<T>) -> f64 {
        let (square, least) = (self.dot(x, x).re(), T::Real::MODERATE * T::Real::MODERATE);
        if square >= least && square.is_finite() {
            return square.sqrt();
        }
        let scale = power_of_two(x.iter().map(|cell| cell.get().size()).fold(0.0, f64::max));
        x.iter().map(|cell| (cell.get().wide() * scale).norm_sqr()).sum::<f64>().sqrt() / scale
    }

    /// Stores `a b` in `c`, or adds or subtracts it. `c` overlaps neither.
    pub fn multiply(&self, c: Matrix<T>, store: Store, a: Operand<T>, b: Operand<T>) -> Result {
        let ((a, a_is_adjoint, [rows, depth]), (b, b_is_adjoint, b_shape)) = (a.open(), b.open());
        assert!(rows == c.rows() && b_shape == [depth, c.columns()]);
        let memory = Workspace::new();
        if rows * depth * c.columns() < SMALL_PRODUCT {
            let a = if a_is_adjoint { memory.transpose(a, true)? } else { a };
            let b = if b_is_adjoint { memory.transpose(b, true)? } else { b };
            if store == Store::Replace {
                c.update(|_| T::ZERO);
            }
            let sign = if store == Store::Subtract { -1.0 } else { 1.0 };
            (0..c.columns()).for_each(|column| self.add_columns(c.column(column), a, b.column(column), sign));
            return Ok(());
        }
        let (bytes, real) = (size_of::<T>(), size_of::<T::Real>());
        // The distances along the rows and the columns of an operand.
        let strides = |matrix: Matrix<T>, is_adjoint| {
            if is_adjoint { [matrix.stride() * bytes, bytes] } else { [bytes, matrix.stride() * bytes] }
        };
        let ([b_down, b_across], step) = (strides(b, b_is_adjoint), |size, strides| Axis::single(size, strides));
        let (a, columns, depth) = match T::I {
            None => {
                let [down, across] = strides(a, a_is_adjoint);
                (a, step(rows, [0, down, bytes]), step(depth, [b_down, across, 0]))
            }
            // `x (p + q i) = x p + (i x) q`: with `i x` beside each column `x`, a real product does it.
            Some(i) => {
                let (doubled, i) = (memory.matrix(2 * rows, depth)?, if b_is_adjoint { -i } else { i });
                let (along, across) = (doubled.part(..rows, ..), doubled.part(rows.., ..));
                if a_is_adjoint {
                    along.transpose_from(a, true)
                } else {
                    along.copy_from(a)
                };
                across.map_from(along, |entry| entry * i);
                let axes = [step(depth, [b_down, doubled.stride() * bytes, 0]), step(2, [real, rows * bytes, 0])];
                (doubled, step(2 * rows, [0, real, real]), axes.iter().flat_map(Axis::dimensions).collect())
            }
        };
        // The engine is row-major, so it computes the transposed product.
        let rows = step(c.columns(), [b_across, 0, c.stride() * bytes]);
        let plan = Plan::new(Contraction { batch: Axis::default(), rows, columns, depth }, self.products);
        // SAFETY: The contraction describes cells of the three matrices, which only this thread holds.
        unsafe { plan.run([b, a, c].map(|it| Address::from_pointer(it.start())), store, self.pool) }
    }

    /// `a = a q`
    pub fn multiply_in_place(&self, a: Matrix<T>, q: Matrix<T>) -> Result {
        self.multiply(a, Store::Replace, Operand::Plain(Workspace::new().copy(a)?), Operand::Plain(q))
    }
}
