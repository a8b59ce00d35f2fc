//! Vectors as arrays, which the compiler maps to the target's baseline instructions.

use std::array::from_fn;
use std::num::Wrapping;

use super::{MAX_TRANSPOSE, Number, Transpose, Vector, Widen, WidenBytes};

#[derive(Clone, Copy)]
pub struct Portable<T, const LANES: usize>([T; LANES]);

impl<T: Number, const LANES: usize> Vector for Portable<T, LANES> {
    type Element = T;
    const LANES: usize = LANES;

    #[inline(always)]
    unsafe fn enable<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    unsafe fn splat(element: T) -> Self {
        Self([element; LANES])
    }

    #[inline(always)]
    unsafe fn load(from: *const T) -> Self {
        // SAFETY: The caller vouches for every lane.
        Self(unsafe { from.cast::<[T; LANES]>().read() })
    }

    #[inline(always)]
    unsafe fn load_first(from: *const T, count: usize) -> Self {
        // SAFETY: The caller vouches for `count` lanes.
        Self(from_fn(|lane| if lane < count { unsafe { from.add(lane).read() } } else { T::ZERO }))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut T) {
        // SAFETY: The caller vouches for every lane.
        unsafe { to.cast::<[T; LANES]>().write(self.0) }
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut T, count: usize) {
        for lane in (0..LANES).filter(|&lane| lane < count) {
            // SAFETY: The caller vouches for `count` lanes.
            unsafe { to.add(lane).write(self.0[lane]) }
        }
    }

    #[inline(always)]
    unsafe fn multiply_add(self, factor: Self, addend: Self) -> Self {
        Self(from_fn(|lane| self.0[lane].multiply_add(factor.0[lane], addend.0[lane])))
    }

    #[inline(always)]
    unsafe fn sum(self) -> T {
        self.0[1..].iter().fold(self.0[0], |sum, &lane| sum + lane)
    }
}

impl<T: Number, const LANES: usize> Transpose for Portable<T, LANES> {
    #[inline(always)]
    unsafe fn transpose(rows: &mut [Self; MAX_TRANSPOSE]) {
        let original = *rows;
        for (column, row) in rows[..LANES].iter_mut().enumerate() {
            row.0 = from_fn(|lane| original[lane].0[column]);
        }
    }
}

impl<const LANES: usize> Widen for Portable<f32, LANES> {
    #[inline(always)]
    unsafe fn load_bf16(from: *const half::bf16) -> Self {
        // SAFETY: The caller vouches for every lane.
        Self(unsafe { from.cast::<[u16; LANES]>().read() }.map(|bits| f32::from_bits(u32::from(bits) << 16)))
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const half::f16) -> Self {
        // SAFETY: The caller vouches for every lane.
        Self(unsafe { from.cast::<[half::f16; LANES]>().read() }.map(half::f16::to_f32))
    }
}

impl<const LANES: usize> WidenBytes for Portable<Wrapping<i32>, LANES> {
    #[inline(always)]
    unsafe fn load_i8(from: *const i8) -> Self {
        // SAFETY: The caller vouches for every lane.
        Self(unsafe { from.cast::<[i8; LANES]>().read() }.map(|byte| Wrapping(byte.into())))
    }
}
