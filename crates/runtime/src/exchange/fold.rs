//! Copying and reducing arrays in the host's memory.

use std::mem::MaybeUninit;
use std::ops::Range;

use tenon_ir::{ElementType, Reduction};

use crate::device::Address;
use crate::links::Threads;

/// Work is shared between threads in tasks of this many bytes of output.
const TASK_BYTES: usize = 1 << 17;
/// Elements are reduced this many at a time, so that the running totals stay in the L1 cache.
const CHUNK_ELEMENTS: usize = 512;

fn in_tasks(threads: Option<&dyn Threads>, bytes: usize, work: &(dyn Fn(Range<usize>) + Sync)) {
    match threads {
        Some(threads) if bytes > TASK_BYTES => threads
            .spread(bytes.div_ceil(TASK_BYTES), &|task| work(task * TASK_BYTES..bytes.min((task + 1) * TASK_BYTES))),
        _ => work(0..bytes),
    }
}

/// # Safety
///
/// Both ranges are valid and disjoint, and nothing else writes either or reads `to`.
pub(super) unsafe fn copy(threads: Option<&dyn Threads>, from: Address, to: Address, bytes: usize) {
    in_tasks(threads, bytes, &|range| {
        let [from, to] = [from, to].map(|it| it.offset(range.start).pointer::<u8>());
        // SAFETY: by the caller, and the tasks do not overlap.
        unsafe { to.copy_from_nonoverlapping(from, range.len()) };
    });
}

/// Reduces the arrays at `from`, in order, and writes the result at each of `to`.
///
/// # Safety
///
/// Each array has this many bytes, and nothing else uses them. A destination is a source, or disjoint from every
/// source.
pub(super) unsafe fn fold(
    threads: Option<&dyn Threads>,
    (reduction, element): (Reduction, ElementType),
    from: &[Address],
    to: &[Address],
    bytes: usize,
) {
    macro_rules! fold {
        ($ty:ty, $add:expr, $multiply:expr, $least:expr, $greatest:expr) => {
            // SAFETY: by the caller, and the tasks do not overlap.
            in_tasks(threads, bytes, &|range| unsafe {
                match reduction {
                    Reduction::Sum => fold_range::<$ty>(from, to, range, $add),
                    Reduction::Product => fold_range::<$ty>(from, to, range, $multiply),
                    Reduction::Minimum => fold_range::<$ty>(from, to, range, $least),
                    Reduction::Maximum => fold_range::<$ty>(from, to, range, $greatest),
                }
            })
        };
        (integer $ty:ty) => {
            fold!($ty, <$ty>::wrapping_add, <$ty>::wrapping_mul, Ord::min, Ord::max)
        };
        (float $ty:ty) => {
            fold!($ty, |a, b| a + b, |a, b| a * b, |a, b| if a < b || a.is_nan() { a } else { b }, |a, b| if a > b
                || a.is_nan()
            {
                a
            } else {
                b
            })
        };
    }
    match element {
        ElementType::I32 => fold!(integer i32),
        ElementType::U32 => fold!(integer u32),
        ElementType::I64 => fold!(integer i64),
        ElementType::U64 => fold!(integer u64),
        ElementType::F32 => fold!(float f32),
        ElementType::F64 => fold!(float f64),
        other => unreachable!("the typing rules allow no reduction of {other} between devices"),
    }
}

/// # Safety
///
/// As for [`fold`], for this range of the bytes of each array.
unsafe fn fold_range<T: Copy>(from: &[Address], to: &[Address], range: Range<usize>, combine: impl Fn(T, T) -> T) {
    let mut chunk = [MaybeUninit::<T>::uninit(); CHUNK_ELEMENTS];
    for start in range.clone().step_by(size_of_val(&chunk)) {
        let totals = &mut chunk[..CHUNK_ELEMENTS.min((range.end - start) / size_of::<T>())];
        // SAFETY: by the caller. The first pass fills `totals`, and every source is read before anything is written.
        unsafe {
            let read = |source: Address, at: usize| source.offset(start).pointer::<T>().add(at).read_unaligned();
            let totals = totals.iter_mut().enumerate();
            match *from {
                [only] => totals.for_each(|(at, total)| _ = total.write(read(only, at))),
                [a, b, ..] => totals.for_each(|(at, total)| _ = total.write(combine(read(a, at), read(b, at)))),
                [] => return,
            }
            let totals = chunk[..CHUNK_ELEMENTS.min((range.end - start) / size_of::<T>())].assume_init_mut();
            for &source in from.iter().skip(2) {
                totals.iter_mut().enumerate().for_each(|(at, total)| *total = combine(*total, read(source, at)));
            }
            for destination in to {
                let destination = destination.offset(start).pointer::<u8>();
                destination.copy_from_nonoverlapping(totals.as_ptr().cast(), size_of_val(totals));
            }
        }
    }
}
