//! How an array of four-bit elements is stored on a target that [packs them](crate::Target::packs_nibbles).
//!
//! The array is a matrix whose rows are its last dimension. Each 32-bit word holds one column of eight rows, the first in
//! its low bits. So a vector of words gives eight vectors of elements by shifts alone, in whichever direction a product
//! reads the matrix.

use tenon_ir::{ElementType, TensorType};

/// The elements in a word.
pub(crate) const WORD_NIBBLES: usize = 8;
/// With fewer rows, padding them to whole words would waste too much. The array is then one column.
const MIN_PADDED_ROWS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Packing {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
}

impl Packing {
    /// `None` if arrays of this shape, whose elements have so many bits, are stored as they are.
    pub fn new(bits: u32, shape: &[usize]) -> Option<Self> {
        let (elements, length) = (shape.iter().product::<usize>(), *shape.last()?);
        let rows = elements.checked_div(length).filter(|_| bits == 4 && elements >= WORD_NIBBLES)?;
        let keeps_rows = rows.is_multiple_of(WORD_NIBBLES) || rows >= MIN_PADDED_ROWS;
        Some(if keeps_rows { Self { rows, columns: length } } else { Self { rows: elements, columns: 1 } })
    }

    pub fn of(ty: &TensorType) -> Option<Self> {
        Self::new(ty.element.bits(), &ty.shape)
    }

    /// The words.
    pub fn stored_type(self) -> TensorType {
        TensorType::new(ElementType::U32, &[self.rows.div_ceil(WORD_NIBBLES), self.columns])
    }

    /// `elements` has a byte for each, and `words` has the stored type's bytes, all zero.
    pub fn pack(self, elements: &[u8], words: &mut [u8]) {
        for (number, row) in elements.chunks_exact(self.columns).enumerate() {
            let words = &mut words.as_chunks_mut().0[number / WORD_NIBBLES * self.columns..];
            for (word, &element) in words.iter_mut().zip(row) {
                *word =
                    (u32::from_le_bytes(*word) | u32::from(element & 15) << (number % WORD_NIBBLES * 4)).to_le_bytes();
            }
        }
    }

    pub fn unpack(self, words: &[u8], elements: &mut [u8]) {
        for (number, row) in elements.chunks_exact_mut(self.columns).enumerate() {
            let words = &words.as_chunks().0[number / WORD_NIBBLES * self.columns..];
            for (&word, element) in words.iter().zip(row) {
                *element = (u32::from_le_bytes(word) >> (number % WORD_NIBBLES * 4)) as u8 & 15;
            }
        }
    }
}
