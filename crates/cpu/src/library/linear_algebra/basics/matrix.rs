//! Column-major matrices of cells, so that parts of one matrix can be used together without `unsafe`.

use std::cell::{Cell, RefCell, UnsafeCell};
use std::mem::MaybeUninit;
use std::ops::{Bound, Range, RangeBounds};

use tenon_runtime::device::Address;

use super::{Result, Scalar};
use crate::allocator::{allocate, free};

pub type List<'a, T> = &'a [Cell<T>];

/// Every position within its rows and columns lies in `cells`.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    cells: List<'a, T>,
    rows: usize,
    columns: usize,
    stride: usize,
}

#[inline(always)]
fn within(bounds: impl RangeBounds<usize>, length: usize) -> Range<usize> {
    let start = if let Bound::Included(&start) = bounds.start_bound() { start } else { 0 };
    let end = match bounds.end_bound() {
        Bound::Included(&last) => last + 1,
        Bound::Excluded(&end) => end,
        Bound::Unbounded => length,
    };
    assert!(start <= end && end <= length);
    start..end
}

impl<'a, T: Scalar> Matrix<'a, T> {
    #[inline(always)]
    pub fn dense(cells: List<'a, T>, rows: usize, columns: usize) -> Self {
        Self { cells: &cells[..rows * columns], rows, columns, stride: rows }
    }

    #[inline(always)]
    pub fn rows(self) -> usize {
        self.rows
    }

    #[inline(always)]
    pub fn columns(self) -> usize {
        self.columns
    }

    #[inline(always)]
    pub(super) fn stride(self) -> usize {
        self.stride
    }

    #[inline(always)]
    pub(super) fn start(self) -> *mut T {
        self.cells.as_ptr().cast::<T>().cast_mut()
    }

    #[inline(always)]
    pub fn part(self, rows: impl RangeBounds<usize>, columns: impl RangeBounds<usize>) -> Self {
        let (rows, columns) = (within(rows, self.rows), within(columns, self.columns));
        let cells = &self.cells[(columns.start * self.stride + rows.start).min(self.cells.len())..];
        Self { cells, rows: rows.len(), columns: columns.len(), stride: self.stride }
    }

    #[inline(always)]
    pub fn column(self, column: usize) -> List<'a, T> {
        assert!(column < self.columns);
        // SAFETY: The column is one of the matrix's, so its cells exist, or there are none.
        unsafe { std::slice::from_raw_parts(self.cells.as_ptr().wrapping_add(column * self.stride), self.rows) }
    }

    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> &'a Cell<T> {
        &self.column(column)[row]
    }

    #[inline(always)]
    pub fn get(self, row: usize, column: usize) -> T {
        self.at(row, column).get()
    }

    #[inline(always)]
    pub fn set(self, row: usize, column: usize, value: T) {
        self.at(row, column).set(value);
    }

    #[inline(always)]
    pub fn update(self, change: impl Fn(T) -> T) {
        (0..self.columns).for_each(|column| self.column(column).iter().for_each(|cell| cell.update(&change)));
    }

    #[inline(always)]
    pub fn map_from<U: Scalar>(self, source: Matrix<U>, convert: impl Fn(U) -> T) {
        assert!(self.rows == source.rows && self.columns == source.columns);
        for column in 0..self.columns {
            self.column(column).iter().zip(source.column(column)).for_each(|(to, from)| to.set(convert(from.get())));
        }
    }

    pub fn copy_from(self, source: Self) {
        self.map_from(source, |entry| entry);
    }

    /// Copies the transpose, or the adjoint.
    pub fn transpose_from(self, source: Self, conjugate: bool) {
        const TILE: usize = 8;

        assert!(self.rows == source.columns && self.columns == source.rows);
        let adjust = |entry: T| if conjugate { entry.conjugate() } else { entry };
        let whole = self.rows - self.rows % TILE;
        for band in (0..self.columns).step_by(2 * TILE) {
            let columns = band..self.columns.min(band + 2 * TILE);
            for first in (0..whole).step_by(TILE) {
                let lines: [_; TILE] = std::array::from_fn(|row| &source.column(first + row)[..self.columns]);
                for column in columns.clone() {
                    let cells = &self.column(column)[first..first + TILE];
                    cells.iter().zip(lines).for_each(|(cell, line)| cell.set(adjust(line[column].get())));
                }
            }
            for column in columns {
                (whole..self.rows).for_each(|row| self.set(row, column, adjust(source.get(column, row))));
            }
        }
    }

    #[inline]
    pub fn swap_columns(self, first: usize, second: usize) {
        for (first, second) in self.column(first).iter().zip(self.column(second)) {
            first.set(second.replace(first.get()));
        }
    }

    #[inline]
    pub fn swap_rows(self, first: usize, second: usize) {
        for column in (0..self.columns).map(|column| self.column(column)) {
            column[first].set(column[second].replace(column[first].get()));
        }
    }
}

/// Types for which bytes of zero are a value, and which need at most the alignment of a cache line.
pub trait Plain: Copy {}

impl<T: Scalar> Plain for T {}
impl Plain for usize {}

const LINE: usize = 64;
const NEAR_BYTES: usize = 2048;

/// Lends zeroed arrays until it is dropped. The first few small ones are on the stack.
#[repr(C, align(64))]
pub struct Workspace {
    near: UnsafeCell<MaybeUninit<[u8; NEAR_BYTES]>>,
    used: Cell<usize>,
    blocks: RefCell<Vec<(Address, usize)>>,
}

impl Workspace {
    #[inline(always)]
    pub fn new() -> Self {
        Self { near: UnsafeCell::new(MaybeUninit::uninit()), used: Cell::new(0), blocks: RefCell::default() }
    }

    fn take(&self, bytes: usize) -> Result<*mut u8> {
        let start = if bytes <= NEAR_BYTES - self.used.get() {
            let offset = self.used.replace(self.used.get() + bytes.next_multiple_of(LINE));
            self.near.get().cast::<u8>().wrapping_add(offset)
        } else {
            let block = allocate(bytes)?;
            self.blocks.borrow_mut().push((block, bytes));
            block.pointer()
        };
        // SAFETY: These bytes have just been set aside.
        unsafe { start.write_bytes(0, bytes) };
        Ok(start)
    }

    #[inline]
    pub fn list<T: Plain>(&self, length: usize) -> Result<List<'_, T>> {
        let start = self.take(length.saturating_mul(size_of::<T>()))?;
        // SAFETY: The bytes are aligned, hold values of the type, and are lent only here while `self` stays in place.
        Ok(unsafe { std::slice::from_raw_parts(start.cast(), length) })
    }

    /// The columns of all but a small matrix start an odd number of cache lines apart, so that a row spreads over the
    /// cache.
    #[inline]
    pub fn matrix<T: Scalar>(&self, rows: usize, columns: usize) -> Result<Matrix<'_, T>> {
        let line = LINE / size_of::<T>();
        let stride = if rows <= line { rows.next_power_of_two() } else { (rows.div_ceil(line) | 1) * line };
        Ok(Matrix { cells: self.list(stride.saturating_mul(columns))?, rows, columns, stride })
    }

    pub fn identity<T: Scalar>(&self, rows: usize, columns: usize) -> Result<Matrix<'_, T>> {
        let matrix = self.matrix(rows, columns)?;
        (0..rows.min(columns)).for_each(|at| matrix.set(at, at, T::ONE));
        Ok(matrix)
    }

    pub fn copy<T: Scalar>(&self, source: Matrix<T>) -> Result<Matrix<'_, T>> {
        self.matrix(source.rows, source.columns).inspect(|matrix| matrix.copy_from(source))
    }

    pub fn transpose<T: Scalar>(&self, source: Matrix<T>, conjugate: bool) -> Result<Matrix<'_, T>> {
        self.matrix(source.columns, source.rows).inspect(|matrix| matrix.transpose_from(source, conjugate))
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        // SAFETY: `take` allocated each block, and nothing that was lent outlives `self`.
        self.blocks.get_mut().drain(..).for_each(|(block, bytes)| unsafe { free(block, bytes) });
    }
}
