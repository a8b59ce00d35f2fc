//! Index maps. Every operation that only moves elements is a [`View`], so one piece of algebra serves them all.

use smallvec::SmallVec;
use tenon_ir::{Function, Indexing, Instruction, Operation, row_major_strides};
use tenon_kernel::{Axis, Builder, Index, Term};

/// Maps each row-major position of a shape to a position in some dense array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct View {
    /// A size and a stride for each dimension, outermost first. Size-1 dimensions are dropped and adjacent ones merged
    /// where possible.
    dimensions: SmallVec<[(usize, i64); 4]>,
    offset: i64,
}

/// An index that has no affine quotient by some divisor.
pub(crate) struct Indivisible {
    /// An axis whose splitting would help to make the quotient affine, and the extent of the inner axis after that
    /// split.
    pub split: Option<(Axis, usize)>,
    /// The index is `quotient * divisor + rest`, and `rest` is never negative.
    pub quotient: Index,
    pub rest: Index,
}

impl View {
    pub fn new(dimensions: impl IntoIterator<Item = (usize, i64)>, offset: i64) -> Self {
        let mut merged: SmallVec<[(usize, i64); 4]> = SmallVec::new();
        for (size, stride) in dimensions.into_iter().filter(|&(size, _)| size != 1) {
            match merged.last_mut() {
                Some(outer) if Some(outer.1) == stride.checked_mul(size as i64) => *outer = (outer.0 * size, stride),
                _ => merged.push((size, stride)),
            }
        }
        Self { dimensions: merged, offset }
    }

    /// A block of size `block` at the origin of an array.
    pub fn block(block: &[usize], array: &[usize]) -> Self {
        Self::new(block.iter().copied().zip(strides(array)), 0)
    }

    /// Some dimensions of an array, in the given order.
    pub fn along(array: &[usize], dimensions: impl IntoIterator<Item = usize>) -> Self {
        let strides = strides(array);
        Self::new(dimensions.into_iter().map(|dimension| (array[dimension], strides[dimension])), 0)
    }

    /// From an instruction's result to its first operand, if it only moves elements. A dynamic slice's starts are not
    /// included.
    pub fn of(function: &Function, instruction: &Instruction) -> Option<Self> {
        let operand = &function.ty(*instruction.operands.first()?).shape;
        let strides = strides(operand);
        Some(match &instruction.operation {
            Operation::Reshape(_) => Self::block(operand, operand),
            Operation::Transpose(permutation) => Self::along(operand, permutation.iter().copied()),
            Operation::DynamicSlice(sizes) => Self::block(sizes, operand),
            Operation::Broadcast { shape, dimensions } => {
                let source =
                    |dimension| dimensions.iter().position(|&it| it == dimension).filter(|&it| operand[it] != 1);
                Self::new(shape.iter().enumerate().map(|(it, &size)| (size, source(it).map_or(0, |it| strides[it]))), 0)
            }
            Operation::Reverse(dimensions) => {
                let sign = |dimension| if dimensions.contains(&dimension) { -1 } else { 1 };
                let offset = dimensions.iter().map(|&it| (operand[it] as i64 - 1) * strides[it]).sum();
                Self::new(operand.iter().enumerate().map(|(it, &size)| (size, sign(it) * strides[it])), offset)
            }
            Operation::Slice(ranges) => {
                let sizes = function.ty(instruction.results[0]).shape.iter().copied();
                let steps =
                    ranges.iter().zip(&strides).map(|(range, stride)| stride.saturating_mul(range.stride as i64));
                Self::new(
                    sizes.zip(steps),
                    ranges.iter().zip(&strides).map(|(it, stride)| it.start as i64 * stride).sum(),
                )
            }
            _ => return None,
        })
    }

    pub fn shifted(mut self, distance: i64) -> Self {
        self.offset += distance;
        self
    }

    /// The number of positions that the view maps.
    pub fn size(&self) -> usize {
        self.dimensions.iter().map(|&(size, _)| size).product()
    }

    /// Whether neighbouring positions map to neighbouring positions, throughout.
    pub fn is_contiguous(&self) -> bool {
        matches!(self.dimensions[..], [] | [(_, 1)])
    }

    /// The stride of the innermost dimension.
    pub fn step(&self) -> i64 {
        self.dimensions.last().map_or(0, |&(_, stride)| stride)
    }

    /// The shorter side of the matrices that the view transposes, or 0 if it keeps the innermost dimension.
    pub fn transposed_side(&self) -> usize {
        let Some((&(innermost, _), outer)) = self.dimensions.split_last() else { return 0 };
        outer.iter().find(|&&(_, stride)| stride == 1).map_or(0, |&(size, _)| size.min(innermost))
    }

    /// The largest number of equal rows into which both the view and an array of `elements` divide, such that row `i`
    /// of the view maps into row `i` of the array. Every divisor of the result has that property too.
    ///
    /// That stays true with anything added to the positions, as long as all remain within the array.
    pub fn rows(&self, elements: usize) -> usize {
        let mut rows = 1;
        for &(size, stride) in &self.dimensions {
            if stride.checked_mul(size as i64) != Some((elements / rows) as i64) {
                break;
            }
            rows *= size;
        }
        rows
    }

    /// Maps a position. `divide` gives the quotient and remainder of an index.
    pub fn apply<E>(
        &self,
        position: &Index,
        mut divide: impl FnMut(&Index, usize) -> Result<(Index, Index), E>,
    ) -> Result<Index, E> {
        let (mut result, mut rest, mut inner) = (Index::from(self.offset), position.clone(), self.size());
        for &(size, stride) in &self.dimensions {
            inner /= size;
            let coordinate;
            (coordinate, rest) = if inner == 1 { (rest, Index::default()) } else { divide(&rest, inner)? };
            result = result + coordinate * stride;
        }
        Ok(result)
    }
}

pub(crate) fn strides(shape: &[usize]) -> SmallVec<[i64; 4]> {
    row_major_strides(shape).into_iter().map(|stride| stride as i64).collect()
}

/// The quotient and remainder of an index that is never negative, if both are affine.
pub(crate) fn divide(builder: &Builder, index: &Index, divisor: usize) -> Result<(Index, Index), Box<Indivisible>> {
    let divisor = divisor as i64;
    let (mut quotient, mut rest) = (Index::default(), Index::from(index.constant));
    for &(term, coefficient) in index.terms() {
        match coefficient % divisor {
            0 => quotient.add_term(term, coefficient / divisor),
            _ => rest.add_term(term, coefficient),
        }
    }
    let (least, greatest) = builder.range(&rest);
    quotient.constant = least.div_euclid(divisor);
    rest.constant -= quotient.constant * divisor;
    if greatest - quotient.constant * divisor < divisor {
        return Ok((quotient, rest));
    }
    let split = rest.terms().iter().find_map(|&(term, coefficient)| {
        let Term::Axis(axis) = term else { return None };
        let (extent, inner) = (builder.kernel().extent(axis), (divisor / coefficient.abs()) as usize);
        (divisor % coefficient == 0 && extent > inner && extent % inner == 0).then_some((axis, inner))
    });
    Err(Box::new(Indivisible { split, quotient, rest }))
}

/// The dimensions of a gather's result or a scatter's updates, each with its strides in the arrays involved.
pub(crate) struct Windows(Vec<WindowsDimension>);

pub(crate) struct WindowsDimension {
    size: usize,
    /// Whether it runs within a window, rather than over the indices.
    pub is_window: bool,
    pub own: i64,
    pub operand: i64,
    pub indices: i64,
}

impl Windows {
    pub fn new(indexing: &Indexing, shape: &[usize], operand: &[usize], indices: &[usize]) -> Self {
        let (own, operand_strides, index_strides) = (strides(shape), strides(operand), strides(indices));
        let mut window_strides = window_dimensions(indexing, operand.len()).map(|dimension| operand_strides[dimension]);
        let mut batch = 0;
        let dimension = |(dimension, &size): (usize, &usize)| {
            let is_window = indexing.window_dimensions.contains(&dimension);
            let (operand, indices) = if is_window {
                (window_strides.next().unwrap_or(0), 0)
            } else {
                batch += 1;
                let shared = indexing.index_batch_dimensions.iter().position(|&it| it == batch - 1);
                (
                    shared.map_or(0, |it| operand_strides[indexing.operand_batch_dimensions[it]]),
                    index_strides[batch - 1],
                )
            };
            WindowsDimension { size, is_window, own: own[dimension], operand, indices }
        };
        Self(shape.iter().enumerate().map(dimension).collect())
    }

    /// The view over the dimensions for which `stride` returns a stride.
    pub fn view(&self, stride: impl Fn(&WindowsDimension) -> Option<i64>) -> View {
        View::new(self.0.iter().filter_map(|dimension| Some((dimension.size, stride(dimension)?))), 0)
    }
}

/// The operand dimensions that a window's own dimensions stand for.
fn window_dimensions(indexing: &Indexing, rank: usize) -> impl Iterator<Item = usize> {
    (0..rank)
        .filter(|it| !indexing.collapsed_dimensions.contains(it) && !indexing.operand_batch_dimensions.contains(it))
}

/// The size of a scatter's window along each dimension of its operand.
pub(crate) fn window_shape(indexing: &Indexing, updates: &[usize], rank: usize) -> tenon_ir::Dimensions {
    let mut shape = tenon_ir::Dimensions::from_elem(1, rank);
    window_dimensions(indexing, rank).zip(&indexing.window_dimensions).for_each(|(it, &own)| shape[it] = updates[own]);
    shape
}
