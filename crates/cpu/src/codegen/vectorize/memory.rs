//! Indices, loads and stores.

use tenon_kernel::{Access, Binary, Buffer, Index, Scalar, Term, Unary, Value};

use super::interleave::short_stride;
use super::{Lanes, Vectorizer, is_wide};
use crate::codegen::program::{AccessPattern, Address, FIRST_ARGUMENT, Instruction, Transfer, Word};

/// The greatest displacement to which the offsets of a strip's lanes can still be added.
const MAX_DISPLACEMENT: i64 = 1 << 29;
const LINE_BYTES: usize = 64;
/// An array this large is unlikely to be in a core's own caches.
const UNCACHED_BYTES: usize = 512 << 10;
/// The hardware covers a shorter distance by itself. What is fetched from further ahead would be evicted before its use.
const PREFETCH_DISTANCES: std::ops::RangeInclusive<i64> = 4 << 10..=512 << 10;

/// An index, sorted by how its terms change between lanes.
#[derive(Default)]
struct Parts {
    constant: i64,
    /// The terms that all lanes share, those of outer loops first.
    words: Vec<(Word, i64)>,
    /// How much it grows from one lane to the next.
    stride: i64,
    varying: Vec<(Value, i64)>,
}

impl Vectorizer<'_> {
    fn parts(&mut self, index: &Index) -> Parts {
        let mut parts = Parts { constant: index.constant, ..Parts::default() };
        for &(term, coefficient) in index.terms() {
            match term {
                Term::Axis(axis) => {
                    let counter = self.counters[axis.index()];
                    parts.constant += counter.constant * coefficient;
                    parts.words.extend(counter.word.map(|word| (word, coefficient)));
                    parts.stride += if self.vector_axis == Some(axis) { coefficient } else { 0 };
                }
                Term::Value(value) => match self.get(value) {
                    lanes @ Lanes { is_uniform: true, is_wide, .. } => {
                        let from = lanes.register(0);
                        parts
                            .words
                            .push((self.writer.word(|to| Instruction::FirstLane { to, from, is_wide }), coefficient));
                    }
                    _ => parts.varying.push((value, coefficient)),
                },
            }
        }
        parts.words.sort_by_key(|&(word, _)| self.writer.word_depth(word));
        parts
    }

    fn add_scaled(&mut self, base: Option<Word>, term: Word, factor: i64) -> Word {
        if base.is_none() && factor == 1 {
            term
        } else {
            self.writer.word(|to| Instruction::AddScaled { to, base, term, factor })
        }
    }

    /// `constant`, plus the parts of an index that differ between lanes.
    fn lane_values(&mut self, parts: &Parts, constant: i64, ty: Scalar) -> Lanes {
        let (is_wide, is_uniform) = (is_wide(ty), parts.stride == 0);
        let lanes = self.machine.lanes(is_wide);
        let registers = (0..if is_uniform { 1 } else { self.register_count(is_wide) })
            .map(|number| {
                self.writer.lanes(is_wide, |lane| (constant + (number * lanes + lane) as i64 * parts.stride) as u64)
            })
            .collect();
        let mut sum = Some(Lanes { registers, is_wide, is_uniform }).filter(|_| !is_uniform || constant != 0);
        for &(value, coefficient) in &parts.varying {
            let term = self.get(value);
            let (mut term, factor) = (
                self.unary(Unary::Convert, self.kernel.scalar(value), ty, &term),
                self.constant(ty, coefficient as u64),
            );
            if coefficient != 1 {
                term = self.binary(Binary::Multiply, ty, &term, &factor);
            }
            sum = Some(sum.map_or(term.clone(), |sum| self.binary(Binary::Add, ty, &sum, &term)));
        }
        sum.unwrap_or_else(|| self.constant(ty, 0))
    }

    pub(super) fn index_value(&mut self, index: &Index, ty: Scalar) -> Lanes {
        let (parts, is_wide) = (self.parts(index), is_wide(ty));
        let own = self.lane_values(&parts, parts.constant, ty);
        let Some(from) = parts.words.iter().fold(None, |sum, &(word, factor)| Some(self.add_scaled(sum, word, factor)))
        else {
            return own;
        };
        let shared = Lanes::uniform(self.writer.vector(|to| Instruction::Splat { to, from, is_wide }), is_wide);
        if own.is_uniform && parts.constant == 0 { shared } else { self.binary(Binary::Add, ty, &shared, &own) }
    }

    /// One transfer for each register of the strip, or a single uniform one.
    fn transfers(&mut self, access: &Access) -> Vec<Transfer> {
        let (cell, size) = (access.cell, access.cell.bytes() as i64);
        let (mut base, start, mut parts) = match access.buffer {
            Buffer::Argument(argument) => {
                let base = self.writer.word(|to| Instruction::Parameter { to, position: FIRST_ARGUMENT + argument });
                (base, 0, self.parts(&access.index))
            }
            Buffer::Local(local) => (
                Word::FRAME,
                self.local_offsets[local] as i64,
                self.parts(&(access.index.clone() * self.local_lanes as i64)),
            ),
        };
        parts.stride += i64::from(matches!(access.buffer, Buffer::Local(_)) && self.local_lanes > 1);

        let mut displacement = start + parts.constant * size;
        if displacement.abs() > MAX_DISPLACEMENT {
            let value = std::mem::take(&mut displacement);
            let distance = self.writer.word(|to| Instruction::Immediate { to, value });
            base = self.add_scaled(Some(base), distance, 1);
        }
        let innermost = parts.words.pop();
        base = parts.words.iter().fold(base, |base, &(word, factor)| self.add_scaled(Some(base), word, factor * size));
        let index = innermost.map(|(word, factor)| match factor * size {
            scale @ (1 | 2 | 4 | 8) => (word, scale as u8),
            _ => (self.add_scaled(None, word, factor), size as u8),
        });
        let address = |offset: i64| Address { base, index, displacement: (displacement + offset) as i32 };
        if parts.stride == 0 && parts.varying.is_empty() {
            return vec![Transfer { address: address(0), cell, pattern: AccessPattern::Uniform, lanes: 1 }];
        }

        let offsets = (!parts.varying.is_empty()).then(|| self.lane_values(&parts, 0, Scalar::I32));
        let (lanes, narrow_lanes) = (self.machine.lanes(is_wide(cell.scalar())), self.machine.lanes(false));
        let transfer = |first: usize| {
            let (pattern, offset) = match &offsets {
                Some(offsets) => (
                    AccessPattern::Indexed {
                        offsets: offsets.register(first / narrow_lanes),
                        first: (first % narrow_lanes) as u8,
                    },
                    0,
                ),
                None if parts.stride == 1 => (AccessPattern::Contiguous, first as i64 * size),
                None => (AccessPattern::Strided((parts.stride * size) as i32), first as i64 * parts.stride * size),
            };
            Transfer { address: address(offset), cell, pattern, lanes: lanes.min(self.count - first) as u8 }
        };
        (0..self.count).step_by(lanes).map(transfer).collect()
    }

    /// If the buffer consists of whole groups of `size` cells and the access always hits the same cell of a group, that
    /// cell's index.
    fn member(&mut self, access: &Access, size: i64) -> Option<i64> {
        let Buffer::Argument(argument) = access.buffer else { return None };
        let (cells, parts) = (self.kernel.arguments[argument] / access.cell.bytes(), self.parts(&access.index));
        let is_whole = cells as i64 % size == 0 && parts.words.iter().all(|&(_, factor)| factor % size == 0);
        is_whole.then(|| parts.constant.rem_euclid(size))
    }

    /// If each iteration of the enclosing serial loop reads other rows of a large array, asks for those of the next one.
    /// The hardware's prefetcher has to start again at every row, and then reaches about two thirds of the bandwidth.
    fn prefetch(&mut self, access: &Access, transfers: &[Transfer]) {
        let (Some(axis), Buffer::Argument(argument)) = (self.serial_axis, access.buffer) else { return };
        let distance = access.index.coefficient(Term::Axis(axis)) * access.cell.bytes() as i64;
        if self.kernel.arguments[argument] < UNCACHED_BYTES || !PREFETCH_DISTANCES.contains(&distance) {
            return;
        }
        let per_line = (LINE_BYTES / (usize::from(transfers[0].lanes) * access.cell.bytes())).max(1);
        for transfer in transfers.iter().filter(|it| it.pattern == AccessPattern::Contiguous).step_by(per_line) {
            let displacement = transfer.address.displacement + distance as i32;
            self.writer.push(Instruction::Prefetch(Address { displacement, ..transfer.address }));
        }
    }

    pub(super) fn load(&mut self, access: &Access) -> Lanes {
        let transfers = self.transfers(access);
        self.prefetch(access, &transfers);
        let load = |transfer: &Transfer| match short_stride(transfer, self.machine) {
            Some(stride) if !self.changing.contains(&access.buffer) => {
                let member = self.member(access, stride);
                self.writer.load_strided(access.buffer, transfer, stride, member)
            }
            _ => self.writer.load(access.buffer, *transfer),
        };
        Lanes {
            registers: transfers.iter().map(load).collect(),
            is_wide: is_wide(access.cell.scalar()),
            is_uniform: transfers[0].pattern == AccessPattern::Uniform,
        }
    }

    pub(super) fn store(&mut self, access: &Access, value: Value) {
        let lanes = self.get(value);
        for (number, transfer) in self.transfers(access).into_iter().enumerate() {
            match short_stride(&transfer, self.machine) {
                Some(stride @ 2..) => {
                    self.writer.store_strided(access.buffer, transfer, stride as usize, lanes.register(number))
                }
                _ => self.writer.store(access.buffer, transfer, lanes.register(number)),
            }
        }
    }
}
