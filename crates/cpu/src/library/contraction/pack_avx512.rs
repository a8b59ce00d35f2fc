//! Packs a transposed `F32` operand with whole AVX-512 vectors. PyTorch's weights and attention's keys lie that way.

use std::arch::x86_64::*;

use super::pack::{self, Block, Contiguity};
use crate::library::simd::{F32x8, MAX_TRANSPOSE};

const LANES: usize = 16;

/// # Safety
///
/// As for [`pack::panels`].
#[target_feature(enable = "avx512f,avx512dq")]
pub unsafe fn panels(block: &Block, to: *mut u8, width: usize, panel_stride: usize) {
    let &Block { start, lines, depth, contiguity } = block;
    let fits = contiguity == Contiguity::Depth && width >= LANES && depth.len().is_multiple_of(MAX_TRANSPOSE);
    let whole = if fits { lines.len() / width } else { 0 };
    // SAFETY: Each load takes one contiguous group of a line, and each store stays within its panel.
    unsafe {
        for (panel, lines) in lines.chunks_exact(width).take(whole).enumerate() {
            for (group, lines) in lines.as_chunks::<LANES>().0.iter().enumerate() {
                let mut to = to.add(panel * panel_stride).cast::<f32>().add(group * LANES);
                for offsets in depth.as_chunks::<MAX_TRANSPOSE>().0 {
                    let mut rows = [_mm512_setzero_ps(); MAX_TRANSPOSE];
                    for (line, row) in rows.iter_mut().enumerate() {
                        let half = |line: usize| _mm256_loadu_ps(start.add(offsets[0] + lines[line]).cast());
                        *row = _mm512_insertf32x8::<1>(_mm512_castps256_ps512(half(line)), half(line + 8));
                    }
                    for step in transpose_halves(rows) {
                        _mm512_storeu_ps(to, step);
                        to = to.wrapping_add(width);
                    }
                }
            }
        }
        let rest = Block { lines: &lines[whole * width..], ..*block };
        pack::panels::<F32x8, f32>(&rest, to.wrapping_add(whole * panel_stride), width, panel_stride);
    }
}

/// Transposes the two 8 by 8 blocks that lie side by side.
#[inline]
#[target_feature(enable = "avx512f")]
fn transpose_halves([a, b, c, d, e, f, g, h]: [__m512; 8]) -> [__m512; 8] {
    let quarters = |a, b, c, d| {
        let low = (_mm512_unpacklo_ps(a, b), _mm512_unpacklo_ps(c, d));
        let high = (_mm512_unpackhi_ps(a, b), _mm512_unpackhi_ps(c, d));
        [
            _mm512_shuffle_ps::<0x44>(low.0, low.1),
            _mm512_shuffle_ps::<0xEE>(low.0, low.1),
            _mm512_shuffle_ps::<0x44>(high.0, high.1),
            _mm512_shuffle_ps::<0xEE>(high.0, high.1),
        ]
    };
    let (top, bottom) = (quarters(a, b, c, d), quarters(e, f, g, h));
    let early = _mm512_setr_epi32(0, 1, 2, 3, 16, 17, 18, 19, 8, 9, 10, 11, 24, 25, 26, 27);
    let late = _mm512_add_epi32(early, _mm512_set1_epi32(4));
    let mut steps = [a; 8];
    for step in 0..4 {
        steps[step] = _mm512_permutex2var_ps(top[step], early, bottom[step]);
        steps[step + 4] = _mm512_permutex2var_ps(top[step], late, bottom[step]);
    }
    steps
}
