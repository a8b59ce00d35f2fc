//! Building arrays and walking their positions.

use tenon_ir::{Dimensions, Literal, TensorType, row_major_strides};

use crate::{Error, Result};

/// A vector of `length` entries, or an error if there is no memory for it.
pub fn table<T>(length: usize, entry: impl FnMut(usize) -> T) -> Result<Vec<T>> {
    let mut table = Vec::new();
    table.try_reserve_exact(length).map_err(|_| Error::OutOfMemory { bytes: length.saturating_mul(size_of::<T>()) })?;
    table.extend((0..length).map(entry));
    Ok(table)
}

/// An array being written.
pub struct Array {
    ty: TensorType,
    bytes: Vec<u8>,
}

impl Array {
    pub fn zeros(ty: &TensorType) -> Result<Self> {
        Ok(Self { ty: ty.clone(), bytes: table(ty.bytes(), |_| 0)? })
    }

    pub fn copy_of(literal: &Literal) -> Result<Self> {
        let mut array = Self::zeros(literal.ty())?;
        (0..literal.ty().elements()).for_each(|position| array.set(position, literal.bits(position)));
        Ok(array)
    }

    pub fn get(&self, position: usize) -> u128 {
        let (width, mut wide) = (self.ty.element.bytes(), [0; 16]);
        wide[..width].copy_from_slice(&self.bytes[position * width..][..width]);
        u128::from_le_bytes(wide)
    }

    pub fn set(&mut self, position: usize, bits: u128) {
        let width = self.ty.element.bytes();
        self.bytes[position * width..][..width].copy_from_slice(&bits.to_le_bytes()[..width]);
    }

    pub fn finish(self) -> Literal {
        Literal::new(self.ty, self.bytes)
    }
}

/// The array whose element at each row-major position has the encoding that `element` gives.
pub fn generate(ty: &TensorType, mut element: impl FnMut(usize) -> Result<u128>) -> Result<Literal> {
    let mut array = Array::zeros(ty)?;
    for position in 0..ty.elements() {
        array.set(position, element(position)?);
    }
    Ok(array.finish())
}

/// The array whose element at each index has the encoding that `element` gives.
pub fn generate_indexed(ty: &TensorType, mut element: impl FnMut(&[usize]) -> u128) -> Result<Literal> {
    let mut index = Dimensions::from_elem(0, ty.rank());
    generate(ty, |_| {
        let bits = element(&index);
        for (coordinate, &size) in index.iter_mut().zip(&ty.shape).rev() {
            *coordinate = if *coordinate + 1 < size { *coordinate + 1 } else { 0 };
            if *coordinate > 0 {
                break;
            }
        }
        Ok(bits)
    })
}

/// The index of a row-major position.
pub fn index_at(shape: &[usize], mut position: usize) -> Dimensions {
    let mut index = Dimensions::from_elem(0, shape.len());
    for (coordinate, size) in index.iter_mut().zip(shape).rev() {
        *coordinate = position % size;
        position /= size;
    }
    index
}

/// The row-major position of an index.
pub fn position_of(shape: &[usize], index: impl IntoIterator<Item = usize>) -> usize {
    shape.iter().zip(index).fold(0, |position, (size, coordinate)| position * size + coordinate)
}

/// Every index of a shape, in row-major order.
pub fn indices(shape: &[usize]) -> impl Iterator<Item = Dimensions> {
    (0..shape.iter().product()).map(|position| index_at(shape, position))
}

/// The dimensions of an array of this rank that are not listed, ascending.
pub fn other_dimensions(rank: usize, listed: &[usize]) -> Dimensions {
    (0..rank).filter(|dimension| !listed.contains(dimension)).collect()
}

/// The positions that an index reaches as it runs over `dimensions`, the last fastest, with the others at zero.
pub fn offsets(shape: &[usize], dimensions: &[usize]) -> Result<Vec<usize>> {
    let strides = row_major_strides(shape);
    let sizes: Dimensions = dimensions.iter().map(|&dimension| shape[dimension]).collect();
    table(sizes.iter().product(), |position| {
        index_at(&sizes, position).iter().zip(dimensions).map(|(coordinate, &it)| coordinate * strides[it]).sum()
    })
}

/// The positions of each line along `dimension`: where it starts, and the offsets from there.
pub fn lines(shape: &[usize], dimension: usize) -> Result<(Vec<usize>, Vec<usize>)> {
    Ok((offsets(shape, &other_dimensions(shape.len(), &[dimension]))?, offsets(shape, &[dimension])?))
}
