//! Fourier transforms over several dimensions, one dimension at a time, on rustfft.

use std::slice;
use std::sync::Arc;

use num_complex::Complex;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{FftDirection, FftNum, FftPlanner};
use tenon_ir::{Fft, FftKind, TensorType};
use tenon_runtime::can_allocate;
use tenon_runtime::device::{Address, DeviceError};

use super::Prepared;
use super::tasks::run_ranges;
use crate::allocator::with_scratch;
use crate::pool::Pool;

/// Lines that are not contiguous are gathered this many at a time, which uses whole cache lines.
const GATHERED: usize = 8;

/// The transform along the last dimension.
enum Rows<T> {
    Complex(Arc<dyn rustfft::Fft<T>>),
    FromReal(Arc<dyn RealToComplex<T>>),
    ToReal(Arc<dyn ComplexToReal<T>>),
}

pub struct Transform<T> {
    rows: Rows<T>,
    row_count: usize,
    /// The length of the transform along a row, and the complex numbers in a row of the spectrum.
    length: usize,
    width: usize,
    /// The transforms along the other dimensions, with the distance between a line's elements.
    others: Vec<(Arc<dyn rustfft::Fft<T>>, usize)>,
    scale: Option<T>,
}

fn cycles(length: usize) -> f64 {
    (length * (2 + length.ilog2() as usize / 2)) as f64
}

/// The complex numbers that a task needs to transform lines that are not contiguous.
fn line_scratch<T: FftNum>(fft: &dyn rustfft::Fft<T>) -> usize {
    GATHERED * fft.len() + fft.get_inplace_scratch_len()
}

/// # Safety
///
/// `scratch` has room for `count` elements, for which zero bytes are a value, and nothing else uses that room.
unsafe fn zeroed<'a, T>(scratch: *mut u8, count: usize) -> &'a mut [T] {
    // SAFETY: The caller vouches for the room, which is initialized here.
    unsafe {
        scratch.cast::<T>().write_bytes(0, count);
        slice::from_raw_parts_mut(scratch.cast(), count)
    }
}

impl<T: FftNum> Transform<T> {
    pub fn new(fft: &Fft, operand: &TensorType, result: &TensorType) -> Result<Self, DeviceError> {
        let Some((&length, other_lengths)) = fft.lengths.split_last() else {
            return Err(DeviceError::Invalid("a Fourier transform needs a dimension".into()));
        };
        // The planner aborts if it cannot allocate its tables, so ask first. A large prime needs the most.
        let bytes = fft.lengths.iter().sum::<usize>().saturating_mul(12 * size_of::<Complex<T>>());
        if !can_allocate(bytes) {
            return Err(DeviceError::OutOfMemory { bytes });
        }

        let inverse = matches!(fft.kind, FftKind::Inverse | FftKind::ComplexToReal);
        let direction = if inverse { FftDirection::Inverse } else { FftDirection::Forward };
        let mut planner = FftPlanner::new();
        let rows = match fft.kind {
            FftKind::RealToComplex => Rows::FromReal(RealFftPlanner::new().plan_fft_forward(length)),
            FftKind::ComplexToReal => Rows::ToReal(RealFftPlanner::new().plan_fft_inverse(length)),
            FftKind::Forward | FftKind::Inverse => Rows::Complex(planner.plan_fft(length, direction)),
        };
        let complex = if fft.kind == FftKind::RealToComplex { result } else { operand };
        let width = complex.shape[complex.rank() - 1];
        let (mut others, mut stride) = (Vec::new(), width);
        for &length in other_lengths.iter().rev() {
            others.push((planner.plan_fft(length, direction), stride));
            stride *= length;
        }
        let scale = T::from_f64((fft.lengths.iter().product::<usize>() as f64).recip()).filter(|_| inverse);
        Ok(Self { rows, row_count: complex.elements() / width, length, width, others, scale })
    }

    /// The complex numbers that a task needs for a copy of a row, and for the transform's own use.
    fn row_scratch(&self) -> (usize, usize) {
        // The real transforms use their input as scratch memory, so they get a copy.
        match &self.rows {
            Rows::Complex(fft) => (0, fft.get_inplace_scratch_len()),
            Rows::FromReal(fft) => (self.width, fft.get_scratch_len()),
            Rows::ToReal(fft) => (self.width, fft.get_scratch_len()),
        }
    }

    /// A row is Hermitian-symmetric only after the other dimensions are transformed, so those go first, into a
    /// temporary.
    fn has_intermediate(&self) -> bool {
        matches!(self.rows, Rows::ToReal(_)) && !self.others.is_empty()
    }

    /// # Safety
    ///
    /// `from` and `to` are distinct arrays of the rows before and after this step.
    unsafe fn transform_rows(&self, from: Address, to: Address, pool: &Pool) -> Result<(), DeviceError> {
        let &Self { length, width, .. } = self;
        let (copied, work) = self.row_scratch();
        const SIZED: &str = "the buffers have the lengths that were planned for";
        run_ranges(pool, self.row_count, cycles(length), (copied + work) * size_of::<Complex<T>>(), &|rows, scratch| {
            // SAFETY: The scratch memory holds both parts, and `width` complex numbers have room for `length` real
            // ones. The caller vouches for the rows, and tasks write distinct ones.
            unsafe {
                let (copy, work) = zeroed::<Complex<T>>(scratch, copied + work).split_at_mut(copied);
                for row in rows {
                    let complex_input = || slice::from_raw_parts(from.pointer::<Complex<T>>().add(row * width), width);
                    let complex_output =
                        || slice::from_raw_parts_mut(to.pointer::<Complex<T>>().add(row * width), width);
                    let load = |into: &mut [Complex<T>]| match self.scale {
                        Some(scale) => {
                            into.iter_mut().zip(complex_input()).for_each(|(to, from)| *to = from.scale(scale))
                        }
                        None => into.copy_from_slice(complex_input()),
                    };
                    match &self.rows {
                        Rows::Complex(fft) => {
                            load(complex_output());
                            fft.process_with_scratch(complex_output(), work);
                        }
                        Rows::FromReal(fft) => {
                            let copy = slice::from_raw_parts_mut(copy.as_mut_ptr().cast::<T>(), length);
                            copy.copy_from_slice(slice::from_raw_parts(from.pointer::<T>().add(row * length), length));
                            fft.process_with_scratch(copy, complex_output(), work).expect(SIZED);
                        }
                        Rows::ToReal(fft) => {
                            load(copy);
                            // The frequencies that are their own mirror images have no imaginary part.
                            copy[0].im = T::zero();
                            if length.is_multiple_of(2) {
                                copy[width - 1].im = T::zero();
                            }
                            let output = slice::from_raw_parts_mut(to.pointer::<T>().add(row * length), length);
                            fft.process_with_scratch(copy, output, work).expect(SIZED);
                        }
                    }
                }
            }
        })
    }

    /// Transforms along every dimension but the last.
    ///
    /// # Safety
    ///
    /// `from` and `to` are arrays of the complex rows, which are distinct or the same.
    unsafe fn transform_others(&self, mut from: Address, to: Address, pool: &Pool) -> Result<(), DeviceError> {
        for (fft, stride) in &self.others {
            let (length, stride, groups) = (fft.len(), *stride, stride.div_ceil(GATHERED));
            let count = self.row_count * self.width / (length * stride) * groups;
            let room = line_scratch(&**fft);
            run_ranges(
                pool,
                count,
                GATHERED as f64 * cycles(length),
                room * size_of::<Complex<T>>(),
                &|numbers, scratch| {
                    // SAFETY: The scratch memory holds both parts. The caller vouches for the lines, and each belongs
                    // to one task, which reads it before writing it.
                    unsafe {
                        let (lines, work) = zeroed::<Complex<T>>(scratch, room).split_at_mut(GATHERED * length);
                        for number in numbers {
                            let first_line = number % groups * GATHERED;
                            let (first, members) =
                                (number / groups * length * stride + first_line, GATHERED.min(stride - first_line));
                            let (from, to) =
                                (from.pointer::<Complex<T>>().add(first), to.pointer::<Complex<T>>().add(first));
                            for at in 0..length {
                                (0..members)
                                    .for_each(|line| lines[line * length + at] = from.add(at * stride + line).read());
                            }
                            fft.process_with_scratch(&mut lines[..members * length], work);
                            for at in 0..length {
                                (0..members)
                                    .for_each(|line| to.add(at * stride + line).write(lines[line * length + at]));
                            }
                        }
                    }
                },
            )?;
            from = to;
        }
        Ok(())
    }
}

impl<T: FftNum> Prepared for Transform<T> {
    fn scratch_bytes(&self, threads: usize) -> usize {
        let (copied, work) = self.row_scratch();
        let elements = self.row_count * self.width;
        let lines = self.others.iter().map(|(fft, _)| threads.min(elements / fft.len()) * line_scratch(&**fft));
        let between = if self.has_intermediate() { elements } else { 0 };
        (between + lines.fold(threads.min(self.row_count) * (copied + work), usize::max)) * size_of::<Complex<T>>()
    }

    unsafe fn run(&self, buffers: &[Address], pool: &Pool) -> Result<(), DeviceError> {
        let (operand, result) = (buffers[0], buffers[1]);
        // SAFETY: The caller vouches for both buffers, and the scratch memory is as large as the operand.
        unsafe {
            if self.has_intermediate() {
                return with_scratch(self.row_count * self.width * size_of::<Complex<T>>(), |between| {
                    self.transform_others(operand, Address::from_pointer(between), pool)?;
                    self.transform_rows(Address::from_pointer(between), result, pool)
                })?;
            }
            self.transform_rows(operand, result, pool)?;
            self.transform_others(result, result, pool)
        }
    }
}
