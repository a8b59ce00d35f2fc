//! Updates on the CPU.

pub mod rows;
mod step;

use std::ops::Range;
use std::slice;

use tenon_embedding_index::bags::Bags;
use tenon_embedding_index::cpu::{
    Cells, Checked, Part, checked_bytes, each_range, prefetch, sorted_bytes, task_count, vectorized, with_cells,
    with_checked, with_sorted,
};
use tenon_kernel_api::Address;
use tenon_kernel_api::Result;
use tenon_kernel_api::cpu::{CustomRoutine, Host, Registry};
use tenon_kernel_api::isa::Isa;

use self::step::Step;
use crate::table::{Format, Table};
use crate::update::{Rule, Update, UpdateRows};

/// The prefetch distance for rows and their gradients, in lookups.
const AHEAD: usize = 8;
/// The processor's own prefetcher finds the rest of a longer row.
const PREFETCHED_BYTES: usize = 1024;

pub(crate) fn register(registry: &mut Registry) {
    registry.add_call(UpdateRows::TARGET, |call, isa| Ok(Box::new(Routine(UpdateRows::read(call)?, isa))));
}

/// What a lookup adds to its row's gradient: `scale` times the row-wide slice of the call's gradient at `offset`.
#[derive(Clone, Copy)]
pub struct Contribution {
    pub offset: usize,
    pub scale: f32,
}

/// A lookup: its row in the high half, and its position in the low. A skipped one has the row after the table's last.
#[derive(Clone, Copy)]
struct Record(u64);

impl Record {
    #[inline(always)]
    fn row(self) -> usize {
        (self.0 >> 32) as usize
    }

    #[inline(always)]
    fn position(self) -> usize {
        self.0 as u32 as usize
    }
}

/// The scratch memory for checking lookups, listing their contributions and [applying](apply) those.
pub fn step_bytes(bags: &Bags) -> usize {
    checked_bytes(bags) + bags.lookups * size_of::<Contribution>() + sorted_bytes::<Record>(bags.lookups)
}

/// Gives one step to every row that is looked up.
///
/// # Safety
///
/// `buffers` are those of the call that `update` and `checked` are from. The contribution of each lookup that is not
/// skipped lies within `gradient`.
pub unsafe fn apply(
    update: &Update,
    checked: Checked<'_>,
    (gradient, contributions): (&[f32], &[Contribution]),
    buffers: &[Address],
    isa: Isa,
    host: &dyn Host,
) -> Result<()> {
    let (parts, places) = arrange(update, checked);
    let widest = update.tables.iter().map(|table| table.width).max().unwrap_or(0).next_multiple_of(32);
    // SAFETY: by the caller. Each lookup in a bag has a place of its own among the records. A task has whole runs of
    // one row, so no two touch the same, and it has a part of the work space to itself.
    unsafe {
        let make = |records: Cells<'_, Record>| {
            each_range(host, checked.rows.len(), size_of::<Record>(), &|range| {
                for (feature, positions) in checked.features_in(range) {
                    let place = places[feature.number] + (positions.start - checked.lookups_of(feature).start);
                    let (records, rows) =
                        (records.part(place..place + positions.len()), &checked.rows[positions.clone()]);
                    for ((record, &row), position) in records.iter_mut().zip(rows).zip(positions) {
                        record.write(Record(u64::from(row.min(feature.rows as u32)) << 32 | position as u64));
                    }
                }
            });
        };
        let (rate, number) =
            (buffers[update.gradient + 1].pointer::<f32>(), buffers[update.gradient + 2].pointer::<i32>());
        let step = Step::new(update.optimizer, rate.read(), number.read());
        let job = Job { update, gradient, contributions, buffers, isa, step };
        with_sorted(
            host,
            &parts,
            make,
            |record| record.row() as u64,
            |records| {
                let tasks = task_count(host, records.len() * widest * 8);
                with_cells(host, tasks * 2 * widest, |space| {
                    host.run(tasks, &|task| {
                        let own = task * 2 * widest..(task + 1) * 2 * widest;
                        space.fill(own.clone(), 0.0);
                        let share = records.len() * task / tasks..records.len() * (task + 1) / tasks;
                        job.run(records, &parts, share, space.part(own).assume_init_mut());
                    });
                    Ok(())
                })
            },
        )
    }
}

/// Where the records of each table lie, and where among them those of each feature start.
fn arrange(update: &Update, checked: Checked<'_>) -> (Vec<Part>, Vec<usize>) {
    let mut counts = vec![0; update.tables.len()];
    checked.features.iter().for_each(|feature| counts[feature.table] += checked.lookups_of(feature).len());
    let (mut parts, mut places, mut start) = (Vec::new(), Vec::new(), 0);
    for (table, count) in update.tables.iter().zip(counts) {
        parts.push(Part { range: start..start, bits: table.rows.ilog2() + 1 });
        start += count;
    }
    for feature in checked.features {
        let end = &mut parts[feature.table].range.end;
        places.push(*end);
        *end += checked.lookups_of(feature).len();
    }
    (parts, places)
}

struct Job<'a> {
    update: &'a Update,
    gradient: &'a [f32],
    contributions: &'a [Contribution],
    buffers: &'a [Address],
    isa: Isa,
    step: Step,
}

impl Job<'_> {
    /// Updates the rows whose last records are in `share`.
    ///
    /// # Safety
    ///
    /// As for [`apply`], and no other task's share overlaps.
    unsafe fn run(&self, records: &[Record], parts: &[Part], share: Range<usize>, space: &mut [f32]) {
        let first = parts.partition_point(|part| part.range.end <= share.start);
        for (table, Part { range, .. }) in
            parts.iter().enumerate().skip(first).take_while(|(_, it)| it.range.start < share.end)
        {
            let (records, rows) = (&records[range.clone()], self.update.tables[table].rows);
            let boundary = |place: usize| {
                let row = records.get(place.saturating_sub(range.start)).map_or(rows, |record| record.row());
                records.partition_point(|record| record.row() < row)
            };
            let own = &records[boundary(share.start)..boundary(share.end)];
            let Table { format, width, .. } = self.update.tables[table];
            // With its width known, a row's step is short enough for the processor to overlap with the next ones.
            macro_rules! specialize {
                ($($pattern:pat => $shape:expr,)*) => {
                    match (format, width) {
                        // SAFETY: by the caller, and the skipped records are left out.
                        $($pattern => vectorized(self.isa, #[inline(always)] || unsafe {
                            self.run_table(table, $shape, own, space)
                        }),)*
                    }
                };
            }
            specialize! {
                (Format::F32, 32) => (Format::F32, 32),
                (Format::F32, 64) => (Format::F32, 64),
                (Format::F32, 128) => (Format::F32, 128),
                _ => (format, width),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run), and the records are all for this table, whose format and width these are.
    #[inline(always)]
    unsafe fn run_table(&self, number: usize, (format, width): (Format, usize), records: &[Record], space: &mut [f32]) {
        let (table, first_key) = (self.update.tables[number], self.update.first_keys[number]);
        let (row_bytes, start) = (format.row_bytes(width), self.buffers[table.buffer].pointer::<u8>());
        let gradient = self.gradient;
        let moment_width = if self.update.optimizer.rule == Rule::RowwiseAdagrad { 1 } else { width };
        let mut buffers = self.update.moments(&table);
        let moments = [(); 2].map(|()| buffers.next().map(|buffer| self.buffers[buffer].pointer::<f32>()));
        let (sum, widened) = space.split_at_mut(space.len() / 2);
        let (sum, widened) = (&mut sum[..width], &mut widened[..width]);

        let mut is_first = true;
        for (place, &record) in records.iter().enumerate() {
            if let Some(later) = records.get(place + 2 * AHEAD) {
                prefetch(self.contributions.as_ptr().wrapping_add(later.position()).cast(), 1);
            }
            if let Some(later) = records.get(place + AHEAD) {
                let (row, offset) = (later.row(), self.contributions[later.position()].offset);
                prefetch(start.wrapping_add(row * row_bytes), row_bytes.min(PREFETCHED_BYTES));
                prefetch(gradient.as_ptr().wrapping_add(offset).cast(), (4 * width).min(PREFETCHED_BYTES));
                for moment in moments.into_iter().flatten() {
                    prefetch(moment.wrapping_add(row * moment_width).cast(), (4 * moment_width).min(PREFETCHED_BYTES));
                }
            }
            let Contribution { offset, scale } = self.contributions[record.position()];
            rows::accumulate(sum, &gradient[offset..offset + width], scale, is_first);
            is_first = records.get(place + 1).is_none_or(|next| next.row() != record.row());
            if !is_first {
                continue;
            }
            let row = record.row();
            // SAFETY: the row is one of the table's, whose moments have as many, and it is this task's alone.
            unsafe {
                let state = |moment: Option<*mut f32>| match moment {
                    Some(moment) => slice::from_raw_parts_mut(moment.add(row * moment_width), moment_width),
                    None => &mut [],
                };
                let (state, stored) = ([state(moments[0]), state(moments[1])], start.add(row * row_bytes));
                if format == Format::F32 {
                    self.step.take(slice::from_raw_parts_mut(stored.cast(), width), sum, state);
                } else {
                    rows::widen(self.isa, format, stored, widened);
                    self.step.take(widened, sum, state);
                    self.step.dither(widened, format, (first_key + row) as u32);
                    rows::narrow(self.isa, format, widened, stored);
                }
            }
        }
    }
}

struct Routine(UpdateRows, Isa);

impl CustomRoutine for Routine {
    fn scratch_bytes(&self) -> usize {
        step_bytes(&self.0.bags)
    }

    unsafe fn run(&self, buffers: &[Address], host: &dyn Host) -> Result<()> {
        let Self(UpdateRows { bags, update }, isa) = self;
        let contribution = |position| Contribution { offset: position * update.tables[0].width, scale: 1.0 };
        // SAFETY: by the caller. The gradient has a row for each lookup, and each task writes its own range.
        unsafe {
            with_checked(bags, buffers, *isa, host, |checked| {
                if checked.is_refused {
                    return Ok(());
                }
                with_cells(host, bags.lookups, |all| {
                    each_range(host, bags.lookups, 16, &|range| range.for_each(|it| all.set(it, contribution(it))));
                    let gradient = Cells::new(buffers[update.gradient], bags.lookups * update.tables[0].width).all();
                    apply(update, checked, (gradient, all.all()), buffers, *isa, host)
                })
            })
        }
    }
}
