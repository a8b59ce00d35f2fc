//! What one call sends, receives and computes.

use std::ops::Range;

use simulator_driver::Handle;

use crate::{Error, Outcome};

/// The sizes of the values of `ncclDataType_t`.
const ELEMENT_BYTES: [usize; 12] = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1];
const REDUCED_TYPES: [u32; 6] = [2, 3, 4, 5, 7, 8];

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    AllReduce(u32),
    ReduceScatter(u32),
    AllGather,
    Send(i32),
    Receive(i32),
}

#[derive(Clone, Copy)]
pub struct Operation {
    pub kind: Kind,
    pub input: u64,
    pub output: u64,
    pub count: usize,
    pub ty: u32,
    pub stream: Handle,
}

impl Operation {
    pub(crate) fn check(&self, rank: usize, size: usize) -> Outcome {
        let fault = match self.kind {
            _ if self.ty as usize >= ELEMENT_BYTES.len() => format!("{} is not a data type", self.ty),
            Kind::Send(peer) | Kind::Receive(peer) if !(0..size as i32).contains(&peer) => {
                format!("rank {peer} is not among {size}")
            }
            Kind::AllReduce(op) | Kind::ReduceScatter(op) if op > 3 || !REDUCED_TYPES.contains(&self.ty) => {
                format!("the simulator lacks the reduction {op} of the data type {}", self.ty)
            }
            _ if [self.input, self.output]
                .iter()
                .any(|it| !it.is_multiple_of(ELEMENT_BYTES[self.ty as usize] as u64)) =>
            {
                "a buffer is not aligned to its elements".into()
            }
            _ if self.overlaps_wrongly(rank, size) => {
                "the buffers overlap, but not as an operation in place has them".into()
            }
            _ => return Ok(()),
        };
        Err(Error::Invalid(fault))
    }

    fn overlaps_wrongly(&self, rank: usize, size: usize) -> bool {
        let ([read, written], own) = (self.sizes(size).map(|it| it as u64), (rank * self.bytes()) as u64);
        let is_in_place = match self.kind {
            Kind::ReduceScatter(_) => self.output == self.input + own,
            Kind::AllGather => self.input == self.output + own,
            _ => self.input == self.output,
        };
        !is_in_place && read.min(written) > 0 && self.input < self.output + written && self.output < self.input + read
    }

    fn bytes(&self) -> usize {
        self.count * ELEMENT_BYTES[self.ty as usize]
    }

    /// Those of the input and the output.
    pub(crate) fn sizes(&self, size: usize) -> [usize; 2] {
        let counts = match self.kind {
            Kind::AllReduce(_) => [1, 1],
            Kind::ReduceScatter(_) => [size, 1],
            Kind::AllGather => [1, size],
            Kind::Send(_) => [1, 0],
            Kind::Receive(_) => [0, 1],
        };
        counts.map(|count| count * self.bytes())
    }

    /// What a matching call has in common with this one.
    pub(crate) fn subject(&self) -> String {
        match self.kind {
            Kind::Send(_) | Kind::Receive(_) => format!("a transfer of {} of the type {}", self.count, self.ty),
            kind => format!("{kind:?} of {} of the type {}", self.count, self.ty),
        }
    }

    /// Each rank that it sends to, with the range of the input.
    pub(crate) fn sends(&self, size: usize) -> Vec<(usize, Range<usize>)> {
        let bytes = self.bytes();
        match self.kind {
            Kind::AllReduce(_) | Kind::AllGather => (0..size).map(|peer| (peer, 0..bytes)).collect(),
            Kind::ReduceScatter(_) => (0..size).map(|peer| (peer, peer * bytes..(peer + 1) * bytes)).collect(),
            Kind::Send(peer) => vec![(peer as usize, 0..bytes)],
            Kind::Receive(_) => Vec::new(),
        }
    }

    pub(crate) fn sources(&self, size: usize) -> Range<usize> {
        match self.kind {
            Kind::Send(_) => 0..0,
            Kind::Receive(peer) => peer as usize..peer as usize + 1,
            _ => 0..size,
        }
    }

    /// The output, from what each source sent. The real order of a reduction is not documented, so here it is backwards.
    pub(crate) fn combine(&self, mut received: Vec<Vec<u8>>) -> Vec<u8> {
        let (Kind::AllReduce(op) | Kind::ReduceScatter(op)) = self.kind else { return received.concat() };
        let mut totals = received.pop().unwrap_or_default();
        macro_rules! reduce {
            ($ty:ty, $add:expr, $multiply:expr) => {
                for array in received.iter().rev() {
                    for (total, next) in totals.as_chunks_mut().0.iter_mut().zip(array.as_chunks().0) {
                        let combine: [fn($ty, $ty) -> $ty; 4] = [$add, $multiply, <$ty>::max, <$ty>::min];
                        *total = combine[op as usize](<$ty>::from_le_bytes(*total), <$ty>::from_le_bytes(*next))
                            .to_le_bytes();
                    }
                }
            };
        }
        match self.ty {
            2 => reduce!(i32, i32::wrapping_add, i32::wrapping_mul),
            3 => reduce!(u32, u32::wrapping_add, u32::wrapping_mul),
            4 => reduce!(i64, i64::wrapping_add, i64::wrapping_mul),
            5 => reduce!(u64, u64::wrapping_add, u64::wrapping_mul),
            7 => reduce!(f32, |a, b| a + b, |a, b| a * b),
            _ => reduce!(f64, |a, b| a + b, |a, b| a * b),
        }
        totals
    }
}
