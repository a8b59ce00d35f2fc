//! Iteration axes, each with strides into up to three arrays.

use std::ops::Range;

use smallvec::SmallVec;

use crate::library::simd::MAX_TRANSPOSE;

/// Positions in [`Dimension::strides`], for a contraction.
pub const LEFT: usize = 0;
pub const RIGHT: usize = 1;
pub const PRODUCT: usize = 2;

#[derive(Clone, Copy, Debug)]
pub struct Dimension {
    pub size: usize,
    /// In bytes, for each array. It is 0 for an array that does not depend on the dimension.
    pub strides: [usize; 3],
}

/// Several dimensions counted as one, the last fastest.
#[derive(Clone, Debug, Default)]
pub struct Axis(SmallVec<[Dimension; 3]>);

impl FromIterator<Dimension> for Axis {
    /// Drops and merges dimensions where that changes nothing.
    fn from_iter<I: IntoIterator<Item = Dimension>>(dimensions: I) -> Self {
        let mut merged = SmallVec::<[Dimension; 3]>::new();
        for inner in dimensions.into_iter().filter(|dimension| dimension.size != 1) {
            match merged.last_mut() {
                Some(outer) if outer.strides == inner.strides.map(|stride| stride * inner.size) => {
                    *outer = Dimension { size: outer.size * inner.size, ..inner };
                }
                _ => merged.push(inner),
            }
        }
        Self(merged)
    }
}

impl Axis {
    pub fn single(size: usize, strides: [usize; 3]) -> Self {
        Self::from_iter([Dimension { size, strides }])
    }

    pub fn dimensions(&self) -> impl DoubleEndedIterator<Item = Dimension> {
        self.0.iter().copied()
    }

    pub fn size(&self) -> usize {
        self.0.iter().map(|dimension| dimension.size).product()
    }

    /// The same axis with the operands exchanged.
    pub fn swapped(&self) -> Self {
        let swap =
            |Dimension { size, strides: [left, right, product] }| Dimension { size, strides: [right, left, product] };
        self.dimensions().map(swap).collect()
    }

    /// The stride of the fastest dimension.
    pub fn step(&self, array: usize) -> usize {
        self.0.last().map_or(0, |dimension| dimension.strides[array])
    }

    /// How many consecutive positions are [`step`](Self::step) apart.
    fn run(&self, array: usize) -> usize {
        let extend = |run: usize, outer: Dimension| {
            if outer.strides[array] == run * self.step(array) { Ok(run * outer.size) } else { Err(run) }
        };
        self.dimensions().rev().try_fold(1, extend).unwrap_or_else(|run| run)
    }

    /// The distance between neighbours, if it is the same all along.
    pub fn stride(&self, array: usize) -> Option<usize> {
        (self.run(array) == self.size()).then(|| self.step(array))
    }

    pub fn is_contiguous(&self, array: usize, element_bytes: usize) -> bool {
        self.0.is_empty() || self.stride(array) == Some(element_bytes)
    }

    /// Whether each aligned group of `length` positions is contiguous.
    pub fn has_runs(&self, array: usize, element_bytes: usize, length: usize) -> bool {
        self.step(array) == element_bytes && (self.stride(array).is_some() || self.run(array).is_multiple_of(length))
    }

    pub fn has_vectors(&self, array: usize, element_bytes: usize) -> bool {
        self.has_runs(array, element_bytes, MAX_TRANSPOSE)
    }

    pub fn offset(&self, array: usize, mut position: usize) -> usize {
        let Some((outermost, inner)) = self.0.split_first() else { return 0 };
        let mut offset = 0;
        for dimension in inner.iter().rev() {
            offset += position % dimension.size * dimension.strides[array];
            position /= dimension.size;
        }
        offset + position * outermost.strides[array]
    }

    /// Lists the offsets of `positions` at `table`.
    ///
    /// # Safety
    ///
    /// `table` has room for them, and nothing else uses that room while the result is in use.
    #[inline]
    pub unsafe fn list<'a>(&self, array: usize, positions: Range<usize>, table: *mut usize) -> &'a [usize] {
        let (step, mut position) = (self.step(array), positions.start);
        // SAFETY: Exactly one entry is written for each position.
        unsafe {
            while position < positions.end {
                let end = match self.0[..] {
                    [_, .., fastest] => (position + 1).next_multiple_of(fastest.size).min(positions.end),
                    _ => positions.end,
                };
                list_steps(self.offset(array, position), step, end - position, table.add(position - positions.start));
                position = end;
            }
            std::slice::from_raw_parts(table, positions.len())
        }
    }
}

/// Lists `count` offsets, `step` apart, at `table`.
///
/// # Safety
///
/// As for [`Axis::list`].
#[inline]
pub unsafe fn list_steps<'a>(mut offset: usize, step: usize, count: usize, table: *mut usize) -> &'a [usize] {
    // SAFETY: The caller gives room for `count` entries, and all are written.
    unsafe {
        for entry in 0..count {
            table.add(entry).write(offset);
            offset += step;
        }
        std::slice::from_raw_parts(table, count)
    }
}
