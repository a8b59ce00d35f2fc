//! The bounds check.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tenon_kernel_api::Address;
use tenon_kernel_api::Result;
use tenon_kernel_api::cpu::{CustomRoutine, Host};
use tenon_kernel_api::isa::Isa;

use super::memory::{Integers, with_cells};
use super::tasks::{each_range, vectorized};
use crate::bags::{Bags, Feature, Mode, SKIPPED};
use crate::calls::CheckBounds;

/// Lookups that have been bounds-checked and repaired.
#[derive(Clone, Copy)]
pub struct Checked<'a> {
    pub features: &'a [Feature],
    /// Where each bag starts, and where the last ends. They never decrease, and none is past the lookups.
    pub starts: &'a [u32],
    /// For each lookup, a row of its feature's table or [`SKIPPED`]. Lookups outside every bag are skipped.
    pub rows: &'a [u32],
    /// Whether the call must do nothing.
    pub is_refused: bool,
}

impl<'a> Checked<'a> {
    /// The lookups that are in some bag.
    pub fn used(&self) -> Range<usize> {
        self.starts[0] as usize..self.starts[self.starts.len() - 1] as usize
    }

    /// The parts of a range that lie before the first bag and after the last.
    pub fn unused(&self, range: &Range<usize>) -> [Range<usize>; 2] {
        let within = |position: usize| position.clamp(range.start, range.end);
        [range.start..within(self.used().start), within(self.used().end)..range.end]
    }

    pub fn lookups_of(&self, feature: &Feature) -> Range<usize> {
        let end = self.features.get(feature.number + 1).map_or(self.starts.len() - 1, |next| next.first_bag);
        self.starts[feature.first_bag] as usize..self.starts[end] as usize
    }

    /// Each feature that has lookups in `range`, with the part of the range that it covers.
    pub fn features_in(self, range: Range<usize>) -> impl Iterator<Item = (&'a Feature, Range<usize>)> {
        let first = self.features.partition_point(|it| self.lookups_of(it).end <= range.start);
        let parts = self.features[first..].iter().map(move |feature| {
            let all = self.lookups_of(feature);
            (feature, all.start.max(range.start)..all.end.min(range.end))
        });
        parts.take_while(move |(_, part)| part.start < range.end).filter(|(_, part)| !part.is_empty())
    }
}

pub(super) struct Faults {
    count: AtomicUsize,
    first: AtomicUsize,
}

impl Faults {
    fn none() -> Self {
        Self { count: 0.into(), first: usize::MAX.into() }
    }

    fn add(&self, count: usize, first: usize) {
        self.count.fetch_add(count, Relaxed);
        self.first.fetch_min(first, Relaxed);
    }
}

/// Lends `body` the offsets, each clamped to the lookups and raised to the greatest before it.
///
/// # Safety
///
/// There are `bags + 1` offsets.
pub(super) unsafe fn with_starts(
    host: &dyn Host,
    offsets: Option<Integers<'_>>,
    (bags, lookups): (usize, usize),
    allows_padding: bool,
    body: impl FnOnce(&[u32], Faults) -> Result<()>,
) -> Result<()> {
    // SAFETY: the offsets are an operand, and this thread writes every start before any is read.
    with_cells(host, bags + 1, |starts| unsafe {
        let (faults, lookups, mut start) = (Faults::none(), lookups as i64, 0);
        for position in 0..bags + 1 {
            let offset = offsets.map_or(position as i64 * lookups, |offsets| offsets.get(position));
            start = if position == bags && !allows_padding { lookups } else { start.max(offset.min(lookups)) };
            if start != offset {
                faults.add(1, position);
            }
            starts.set(position, start as u32);
        }
        body(starts.all(), faults)
    })
}

#[inline(always)]
fn resolve<I: Copy + Into<i64>>(indices: &[I], rows: &mut [MaybeUninit<u32>], limit: u64, replacement: u32) -> u32 {
    let mut wrong = 0;
    for (&index, row) in indices.iter().zip(rows) {
        let index: i64 = index.into();
        let is_wrong = index.wrapping_add(1) as u64 > limit;
        // The index -1 becomes `SKIPPED` by itself.
        row.write(if is_wrong { replacement } else { index as u32 });
        wrong += u32::from(is_wrong);
    }
    wrong
}

/// The scratch memory that [`with_checked`] takes.
pub fn checked_bytes(bags: &Bags) -> usize {
    (bags.count + 1 + bags.lookups) * size_of::<u32>()
}

/// Checks a call's lookups, writes its status, and lends them to `body`.
///
/// # Safety
///
/// `buffers` are those of the call that `bags` was read from, whose last result is a status.
pub unsafe fn with_checked(
    bags: &Bags,
    buffers: &[Address],
    isa: Isa,
    host: &dyn Host,
    body: impl FnOnce(Checked<'_>) -> Result<()>,
) -> Result<()> {
    // SAFETY: by the caller. Each task writes all of its own range of the rows, which are read once all have ended.
    unsafe {
        let indices = Integers::new(buffers[0], bags.lookups, bags.index_type.bytes());
        let offsets = bags.offset_type.map(|ty| Integers::new(buffers[1], bags.count + 1, ty.bytes()));
        with_starts(host, offsets, (bags.count, bags.lookups), bags.allows_padding, |starts, offset_faults| {
            with_cells(host, bags.lookups, |rows| {
                let checked = Checked { features: &bags.features, starts, rows: &[], is_refused: false };
                let (index_faults, replacement) = (Faults::none(), bags.mode.replacement());
                each_range(host, bags.lookups, 4, &|range| {
                    checked.unused(&range).into_iter().for_each(|unused| rows.fill(unused, SKIPPED));
                    for (feature, part) in checked.features_in(range) {
                        let (rows, limit) = (rows.part(part.clone()), feature.rows as u64);
                        let wrong = vectorized(
                            isa,
                            #[inline(always)]
                            || match indices {
                                Integers::Narrow(it) => resolve(&it.all()[part.clone()], rows, limit, replacement),
                                Integers::Wide(it) => resolve(&it.all()[part.clone()], rows, limit, replacement),
                            },
                        );
                        if wrong > 0 {
                            let first = part.clone().find(|&it| indices.get(it).wrapping_add(1) as u64 > limit);
                            index_faults.add(wrong as usize, first.unwrap_or(part.start));
                        }
                    }
                });
                let status = status(bags, starts, offset_faults, index_faults);
                buffers[buffers.len() - 1].pointer::<[i32; 6]>().write(status);
                body(Checked { rows: rows.all(), is_refused: status[5] != 0, ..checked })
            })
        })
    }
}

fn status(bags: &Bags, starts: &[u32], offsets: Faults, indices: Faults) -> [i32; 6] {
    let (wrong_offsets, wrong_indices) = (offsets.count.into_inner(), indices.count.into_inner());
    if wrong_offsets + wrong_indices == 0 || !bags.mode.reports() {
        return [0, 0, -1, -1, -1, 0];
    }
    let (kind, position, after) = if wrong_offsets > 0 {
        // An offset belongs to the bag that it ends.
        let position = offsets.first.into_inner();
        (1, position, bags.features.partition_point(|it| it.first_bag <= position.saturating_sub(1)))
    } else {
        let position = indices.first.into_inner();
        (2, position, bags.features.partition_point(|it| starts[it.first_bag] as usize <= position))
    };
    let (count, is_refused) = ((wrong_offsets + wrong_indices).min(i32::MAX as usize), bags.mode == Mode::Refuse);
    [kind, count, after - 1, bags.features[after - 1].table, position, is_refused.into()].map(|it| it as i32)
}

pub(super) struct Routine(pub CheckBounds, pub Isa);

impl CustomRoutine for Routine {
    fn scratch_bytes(&self) -> usize {
        checked_bytes(&self.0.0)
    }

    unsafe fn run(&self, buffers: &[Address], host: &dyn Host) -> Result<()> {
        let (bags, repairs) = (&self.0.0, self.0.repairs());
        let offset_bytes = bags.offset_type.map_or(0, |ty| ty.bytes());
        // SAFETY: the buffers have the types that were checked, and each task writes its own range.
        unsafe {
            let [indices, new_indices] =
                [0, 2].map(|it| Integers::new(buffers[it], bags.lookups, bags.index_type.bytes()));
            let [offsets, new_offsets] = [1, 3].map(|it| Integers::new(buffers[it], bags.count + 1, offset_bytes));
            with_checked(bags, buffers, self.1, host, |checked| {
                for (position, &start) in checked.starts.iter().enumerate() {
                    new_offsets.set(position, if repairs { start.into() } else { offsets.get(position) });
                }
                let repaired = if repairs { checked.used() } else { 0..0 };
                each_range(host, bags.lookups, 8, &|range| {
                    for position in range {
                        let index = match checked.rows[position] {
                            _ if !repaired.contains(&position) => indices.get(position),
                            SKIPPED => -1,
                            row => row.into(),
                        };
                        new_indices.set(position, index);
                    }
                });
                Ok(())
            })
        }
    }
}
