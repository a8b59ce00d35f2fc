//! Arrays whose last dimension is short, such as complex numbers, points or pixels.
//!
//! When another dimension is vectorized, accesses to such arrays have a short stride. Loads then read whole registers
//! and shuffle them, and stores are deferred until the neighbouring stores let them write whole registers.

use tenon_kernel::{Buffer, Cell};

use super::writer::Writer;
use crate::codegen::program::{AccessPattern, Address, Machine, Operation, Transfer, Vector};

/// Stores that differ only in their displacement, and that have not been written yet.
pub(super) struct PendingStores {
    pub buffer: Buffer,
    pub stores: Vec<(Transfer, Vector)>,
}

fn lanes_of(cell: Cell, machine: Machine) -> usize {
    machine.lanes(cell.bytes() == 8)
}

/// Whether shuffles beat single cells, for this many lanes that lie `stride` cells apart.
pub(super) fn is_worthwhile(machine: Machine, cell: Cell, lanes: usize, stride: i64) -> bool {
    let whole = lanes_of(cell, machine);
    // Where a shuffle takes one register, picking from two takes three instructions.
    let widest = if machine.shuffles_pairs { whole * 3 / 4 } else { whole / 2 };
    lanes >= (whole / 2).max(4) && (stride == -1 || (2..=widest as i64).contains(&stride))
}

/// The distance between a transfer's lanes, in cells, if shuffles are worthwhile for it.
pub(super) fn short_stride(transfer: &Transfer, machine: Machine) -> Option<i64> {
    let AccessPattern::Strided(bytes) = transfer.pattern else { return None };
    let stride = i64::from(bytes) / transfer.cell.bytes() as i64;
    is_worthwhile(machine, transfer.cell, transfer.lanes.into(), stride).then_some(stride)
}

/// `lanes` neighbouring cells, from `first` cells past the start of a transfer.
fn contiguous(transfer: &Transfer, first: i64, lanes: usize) -> Transfer {
    let displacement = transfer.address.displacement + (first * transfer.cell.bytes() as i64) as i32;
    let address = Address { displacement, ..transfer.address };
    Transfer { address, cell: transfer.cell, pattern: AccessPattern::Contiguous, lanes: lanes as u8 }
}

impl Writer {
    /// A register whose lanes each come from a lane of one of `sources`.
    pub fn gather_lanes(&mut self, cell: Cell, sources: &[Vector], picks: &[(usize, usize)]) -> Vector {
        if !self.machine.shuffles_pairs {
            return self.gather_by_blends(cell, sources, picks);
        }
        let (words, per_lane) = (self.machine.lanes(false), cell.bytes().div_ceil(4));
        let mut used = (0..sources.len()).filter(|&source| picks.iter().any(|pick| pick.0 == source));
        let first = used.next().expect("there is a lane");
        let others: Vec<usize> = used.collect();
        let mut result = sources[first];
        for (round, &source) in others.iter().chain(others.is_empty().then_some(&first)).enumerate() {
            let pattern = std::array::from_fn(|word| {
                let within = word % per_lane;
                (match picks.get(word / per_lane) {
                    Some(&(own, lane)) if own == first && round == 0 => lane * per_lane + within,
                    Some(&(own, lane)) if own == source => words + lane * per_lane + within,
                    _ => word % words,
                }) as u32
            });
            let from_second = (0..words).filter(|&word| pattern[word] >= words as u32).map(|word| 1 << word).sum();
            let pattern = self.pattern(pattern);
            result = self.compute(Operation::Shuffle { from_second }, &[result, sources[source], pattern]);
        }
        result
    }

    /// The same where a shuffle takes one register. Blends are cheaper than shuffles, so they come first if they can.
    fn gather_by_blends(&mut self, cell: Cell, sources: &[Vector], picks: &[(usize, usize)]) -> Vector {
        let is_clash = |a: &(usize, usize)| picks.iter().any(|b| a.1 == b.1 && a.0 != b.0);
        if !picks.iter().any(is_clash) {
            let merged = self.blend(cell, picks.iter().map(|&(source, lane)| (lane, sources[source])));
            return self.permute(cell, merged, picks.iter().map(|pick| pick.1).enumerate());
        }
        let moves =
            |source| picks.iter().enumerate().filter(move |(_, pick)| pick.0 == source).map(|(to, pick)| (to, pick.1));
        let moved: Vec<_> =
            (0..sources.len()).map(|source| self.permute(cell, sources[source], moves(source))).collect();
        self.blend(cell, picks.iter().map(|pick| moved[pick.0]).enumerate())
    }

    /// A register that has each of some lanes from its own source, in the same place.
    fn blend(&mut self, cell: Cell, lanes: impl Iterator<Item = (usize, Vector)>) -> Vector {
        let (per_lane, mut masks) = (cell.bytes().div_ceil(4), Vec::<(Vector, u16)>::new());
        for (lane, source) in lanes {
            let bits = ((1 << per_lane) - 1) << (lane * per_lane);
            match masks.iter_mut().find(|mask| mask.0 == source) {
                Some(mask) => mask.1 |= bits,
                None => masks.push((source, bits)),
            }
        }
        let add = |result, &(source, from_second): &(Vector, u16)| {
            self.compute(Operation::Blend { from_second }, &[result, source])
        };
        masks[1..].iter().fold(masks[0].0, add)
    }

    /// Makes the `(to, from)` moves between the lanes of one register.
    fn permute(&mut self, cell: Cell, source: Vector, moves: impl Iterator<Item = (usize, usize)>) -> Vector {
        let (words, per_lane) = (self.machine.lanes(false), cell.bytes().div_ceil(4));
        let unmoved = std::array::from_fn(|word| (word % words) as u32);
        let mut pattern = unmoved;
        for (to, from) in moves {
            (0..per_lane).for_each(|word| pattern[to * per_lane + word] = (from * per_lane + word) as u32);
        }
        if pattern == unmoved {
            return source;
        }
        let pattern = self.pattern(pattern);
        self.compute(Operation::Shuffle { from_second: 0 }, &[source, source, pattern])
    }

    /// Loads cells that lie `stride` apart. If each is known to be cell `member` of a whole group of `stride` cells,
    /// the whole groups are loaded, so that the other members can reuse those loads.
    pub fn load_strided(&mut self, buffer: Buffer, transfer: &Transfer, stride: i64, member: Option<i64>) -> Vector {
        let (lanes, whole) = (i64::from(transfer.lanes), lanes_of(transfer.cell, self.machine));
        let (first, span) = match member {
            Some(member) if stride > 0 => (-member, (lanes * stride) as usize),
            _ => (((lanes - 1) * stride).min(0), ((lanes - 1) * stride.abs() + 1) as usize),
        };
        // The last register moves back to end with the span.
        let starts: Vec<usize> = (0..span).step_by(whole).map(|it| it.min(span.saturating_sub(whole))).collect();
        let load = |&start: &usize| self.load(buffer, contiguous(transfer, first + start as i64, whole.min(span)));
        let sources: Vec<Vector> = starts.iter().map(load).collect();
        let cells = (0..lanes).map(|lane| (lane * stride - first) as usize);
        let picks: Vec<_> = cells.map(|cell| (cell / whole, cell - starts[cell / whole])).collect();
        self.gather_lanes(transfer.cell, &sources, &picks)
    }

    /// Defers a store of cells that lie `stride` apart, and emits whole registers once the cells between them are
    /// stored too.
    pub fn store_strided(&mut self, buffer: Buffer, transfer: Transfer, stride: usize, from: Vector) {
        let (size, lanes) = (transfer.cell.bytes() as i32, usize::from(transfer.lanes));
        let moved = |other: &Transfer, by: i32| Transfer {
            address: Address { displacement: other.address.displacement + by, ..other.address },
            ..*other
        };
        let follows = |it: &PendingStores| {
            it.buffer == buffer && it.stores.last().is_some_and(|it| moved(&it.0, size) == transfer)
        };
        let group = self.pending.iter().position(follows).unwrap_or_else(|| {
            // Pending groups are emitted in any order, so they must not overlap.
            let is_apart = |other: &Transfer| {
                let distance = transfer.address.displacement - other.address.displacement;
                let reach = usize::from(other.lanes) * stride * size as usize;
                Transfer { lanes: transfer.lanes, ..moved(other, distance) } == transfer
                    && i64::from(distance) >= reach as i64
            };
            if !self.pending.iter().all(|it| it.buffer != buffer || is_apart(&it.stores[0].0)) {
                self.flush_pending(Some(buffer));
            }
            self.pending.push(PendingStores { buffer, stores: Vec::new() });
            self.pending.len() - 1
        });
        self.pending[group].stores.push((transfer, from));
        if self.pending[group].stores.len() < stride {
            return;
        }
        let (members, mut sources): (Vec<Transfer>, Vec<Vector>) =
            self.pending.remove(group).stores.into_iter().unzip();
        let whole = lanes_of(transfer.cell, self.machine);
        // With an odd stride, a member's cells all land in different lanes. One shuffle then serves every register.
        let is_placed = !self.machine.shuffles_pairs && stride % 2 == 1;
        for (member, source) in sources.iter_mut().enumerate().filter(|_| is_placed) {
            *source =
                self.permute(transfer.cell, *source, (0..lanes).map(|lane| ((lane * stride + member) % whole, lane)));
        }
        for start in (0..lanes * stride).step_by(whole) {
            let cells = start..(start + whole).min(lanes * stride);
            let picks: Vec<_> =
                cells.map(|cell| (cell % stride, if is_placed { cell % whole } else { cell / stride })).collect();
            let register = self.gather_lanes(transfer.cell, &sources, &picks);
            self.store_now(buffer, contiguous(&members[0], start as i64, picks.len()), register);
        }
    }

    /// Emits the pending stores as strided stores, for one buffer or for all.
    pub fn flush_pending(&mut self, buffer: Option<Buffer>) {
        let flushed: Vec<_> = self.pending.extract_if(.., |it| buffer.is_none_or(|own| own == it.buffer)).collect();
        for PendingStores { buffer, stores } in flushed {
            stores.into_iter().for_each(|(transfer, from)| self.store_now(buffer, transfer, from));
        }
    }
}
