//! Packs operands into whole AMX tiles.
//!
//! AMX needs the left operand's vectors along the depth, and the right operand's across its lines. Vectors are read in
//! the source's contiguous direction, and transposed a tile at a time if that is the other one.

use std::arch::x86_64::*;

use super::Factor;
use crate::library::contraction::amx_tiles::AMX_SIDE;
use crate::library::contraction::pack::{Block, Contiguity};

/// As [`pack::lines`](crate::library::contraction::pack::lines), padded to whole AMX tiles.
///
/// # Safety
///
/// The same, and the block is contiguous in the direction of its `contiguity`: across all of its lines, or along the depth
/// of each AMX tile.
#[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vbmi")]
pub unsafe fn lines<T: Factor>(block: &Block, to: *mut u8, line_stride: usize) {
    // SAFETY: The contracts are the same.
    unsafe { pack::<T, false>(block, |line, group| to.wrapping_add(line * line_stride + group * 64)) }
}

/// As [`pack::panels`](crate::library::contraction::pack::panels), padded to whole AMX tiles.
///
/// # Safety
///
/// As for [`lines`]. A panel is two AMX tiles wide.
#[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vbmi")]
pub unsafe fn panels<T: Factor>(block: &Block, to: *mut u8, _width: usize, panel_stride: usize) {
    let place = |word: usize, group: usize| {
        to.wrapping_add(group / 2 * panel_stride + (word / AMX_SIDE * 2 + group % 2) * 1024 + word % AMX_SIDE * 64)
    };
    // SAFETY: The contracts are the same.
    unsafe { pack::<T, true>(block, place) }
}

/// Writes vectors that each hold 16 words of one line or, if `ACROSS`, one word of 16 lines. `place` maps the number of
/// that line or word, and the number of the group of 16, to the destination.
#[inline(always)]
unsafe fn pack<T: Factor, const ACROSS: bool>(block: &Block, place: impl Fn(usize, usize) -> *mut u8) {
    let (lines, words) = (block.lines.len().div_ceil(AMX_SIDE), block.depth.len().div_ceil(AMX_SIDE * T::STEPS));
    // SAFETY: The caller vouches for the block, and has room for whole AMX tiles.
    unsafe {
        match block.contiguity {
            Contiguity::Across => copy(
                [words, lines],
                !ACROSS,
                place,
                #[inline(always)]
                |word| across::<T>(block, word),
            ),
            Contiguity::Depth => copy(
                [lines, words],
                ACROSS,
                place,
                #[inline(always)]
                |line| along::<T>(block, line),
            ),
            Contiguity::None => copy(
                [lines, words],
                ACROSS,
                place,
                #[inline(always)]
                |line| scattered::<T>(block, line),
            ),
        }
    }
}

/// Copies `down` by `across` AMX tiles. `row(i)` returns a function that reads each vector of row `i`.
#[inline(always)]
unsafe fn copy<Row: Fn(usize) -> __m512i>(
    [down, across]: [usize; 2],
    transposes: bool,
    place: impl Fn(usize, usize) -> *mut u8,
    row: impl Fn(usize) -> Row,
) {
    // SAFETY: The caller vouches for every place, and for the instructions.
    unsafe {
        if !transposes {
            for position in 0..down * AMX_SIDE {
                let read = row(position);
                for group in 0..across {
                    _mm512_storeu_si512(place(position, group).cast(), read(group));
                }
            }
            return;
        }
        for tile in 0..down {
            for group in 0..across {
                let mut vectors = [_mm512_setzero_si512(); AMX_SIDE];
                for (position, vector) in vectors.iter_mut().enumerate() {
                    *vector = row(tile * AMX_SIDE + position)(group);
                }
                for (position, vector) in transpose(vectors).into_iter().enumerate() {
                    _mm512_storeu_si512(place(group * AMX_SIDE + position, tile).cast(), vector);
                }
            }
        }
    }
}

/// The mask of the bytes that are left of `length`, in the piece with this number and size.
#[inline(always)]
fn remaining(length: usize, number: usize, piece: usize) -> u64 {
    let left = length.saturating_sub(number * piece);
    if left >= 64 { u64::MAX } else { (1 << left) - 1 }
}

/// Reads a line that is contiguous along the depth of each AMX tile.
#[inline(always)]
unsafe fn along<T: Factor>(block: &Block, line: usize) -> impl Fn(usize) -> __m512i {
    let (offset, bytes) = block.lines.get(line).map_or((0, 0), |&it| (it, block.depth.len() * size_of::<T>()));
    let from = block.start.wrapping_add(offset);
    // SAFETY: Whatever lies outside the line is masked.
    #[inline(always)]
    move |group| unsafe {
        let start = from.wrapping_add(block.depth[group * AMX_SIDE * T::STEPS]);
        _mm512_maskz_loadu_epi8(remaining(bytes, group, 64), start.cast())
    }
}

/// Reads one word of lines that lie side by side.
#[inline(always)]
unsafe fn across<T: Factor>(block: &Block, word: usize) -> impl Fn(usize) -> __m512i {
    let (bytes, piece) = (block.lines.len() * size_of::<T>(), AMX_SIDE * size_of::<T>());
    let steps: [_; 4] = std::array::from_fn(|step| match block.depth.get(word * T::STEPS + step) {
        Some(offset) => (block.start.wrapping_add(offset + block.lines[0]), u64::MAX),
        None => (block.start, 0),
    });
    let interleaving = const {
        let (mut order, mut byte, size) = ([0u8; 64], 0, size_of::<T>());
        while byte < 64 {
            order[byte] = ((byte % 4 / size * AMX_SIDE + byte / 4) * size + byte % size) as u8;
            byte += 1;
        }
        order
    };
    // SAFETY: Whatever lies outside the block is masked.
    #[inline(always)]
    move |group| unsafe {
        let mask = remaining(bytes, group, piece);
        let [a, b, c, d] = steps.map(|(from, exists)| (from.wrapping_add(group * piece).cast(), mask & exists));
        let halves = if T::STEPS == 2 {
            [_mm256_maskz_loadu_epi8(a.1 as u32, a.0), _mm256_maskz_loadu_epi8(b.1 as u32, b.0)]
        } else {
            [
                _mm256_set_m128i(_mm_maskz_loadu_epi8(b.1 as u16, b.0), _mm_maskz_loadu_epi8(a.1 as u16, a.0)),
                _mm256_set_m128i(_mm_maskz_loadu_epi8(d.1 as u16, d.0), _mm_maskz_loadu_epi8(c.1 as u16, c.0)),
            ]
        };
        let pieces = _mm512_inserti64x4::<1>(_mm512_castsi256_si512(halves[0]), halves[1]);
        _mm512_permutexvar_epi8(_mm512_loadu_si512(interleaving.as_ptr().cast()), pieces)
    }
}

/// Reads a line an element at a time.
#[inline(always)]
unsafe fn scattered<T: Factor>(block: &Block, line: usize) -> impl Fn(usize) -> __m512i {
    // SAFETY: Only elements of the block are read, and the copy has at least a vector's bytes.
    #[inline(always)]
    move |group| unsafe {
        let mut elements = [T::default(); 64];
        if let Some(line) = block.lines.get(line) {
            for (element, offset) in
                elements[..AMX_SIDE * T::STEPS].iter_mut().zip(&block.depth[group * AMX_SIDE * T::STEPS..])
            {
                *element = block.start.add(line + offset).cast::<T>().read();
            }
        }
        _mm512_loadu_si512(elements.as_ptr().cast())
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn transpose(mut rows: [__m512i; AMX_SIDE]) -> [__m512i; AMX_SIDE] {
    // Each round interleaves the first half of the rows with the second, which moves one bit of a word's row number
    // to its column number.
    let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
    for _ in 0..AMX_SIDE.ilog2() {
        let before = rows;
        for row in 0..AMX_SIDE / 2 {
            rows[2 * row] = _mm512_permutex2var_epi32(before[row], low, before[row + AMX_SIDE / 2]);
            rows[2 * row + 1] = _mm512_permutex2var_epi32(before[row], high, before[row + AMX_SIDE / 2]);
        }
    }
    rows
}
