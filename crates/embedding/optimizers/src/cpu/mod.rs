//! Updates on the CPU.

pub mod rows;
mod step;

use std::ops::Range;
use std::slice;

use tenon_embedding_index::bags::SKIPPED;
use tenon_embedding_index::cpu::{
    Cells, Checked, each_range, prefetch, task_count, vectorized, with_cells, with_checked, with_sorted,
};
use tenon_runtime::device::Address;
use tenon_runtime::library::Result;
use tenon_runtime::library::cpu::{CustomRoutine, Host, Registry};
use tenon_runtime::library::isa::Isa;

use self::step::Step;
use crate::table::Format;
use crate::update::{Rule, Update, UpdateRows};

/// How many lookups ahead a row and its gradient are asked for.
const AHEAD: usize = 8;
/// The processor's own prefetcher finds the rest of a longer row.
const PREFETCHED_BYTES: usize = 1024;

pub(crate) fn register(registry: &mut Registry) {
    registry.add_call(UpdateRows::TARGET, |call, isa| Ok(Box::new(Routine(UpdateRows::read(call)?, isa))));
}

/// What a lookup adds to the gradient of its row: a multiple of as many numbers of the call's gradient.
#[derive(Clone, Copy)]
pub struct Contribution {
    pub offset: usize,
    pub scale: f32,
}

/// A lookup: its row's key in the high half, and its position in the low.
#[derive(Clone, Copy)]
struct Record(u64);

impl Record {
    #[inline(always)]
    fn key(self) -> usize {
        (self.0 >> 32) as usize
    }

    #[inline(always)]
    fn position(self) -> usize {
        self.0 as u32 as usize
    }
}

/// Gives one step to every row that is looked up.
///
/// # Safety
///
/// `buffers` are those of the call that `update` and `checked` are from. The contribution of each lookup that is not
/// skipped lies within the gradient.
pub unsafe fn apply(
    update: &Update,
    checked: Checked<'_>,
    contributions: &[Contribution],
    buffers: &[Address],
    isa: Isa,
    host: &dyn Host,
) -> Result<()> {
    let skipped = update.skipped_key() as u64;
    let widest = update.tables.iter().map(|table| table.width).max().unwrap_or(0).next_multiple_of(32);
    // SAFETY: by the caller. The features' parts and the unused ones cover a range. A task has whole runs of one key,
    // so no two touch one row, and it has a part of the work space to itself.
    unsafe {
        let make = |range: Range<usize>, records: Cells<'_, Record>| {
            checked.unused(&range).into_iter().for_each(|unused| records.fill(unused, Record(skipped << 32)));
            for (feature, part) in checked.features_in(range) {
                let first_key = update.first_keys[feature.table] as u64;
                for ((record, &row), position) in
                    records.part(part.clone()).iter_mut().zip(&checked.rows[part.clone()]).zip(part)
                {
                    let key = if row == SKIPPED { skipped } else { first_key + u64::from(row) };
                    record.write(Record(key << 32 | position as u64));
                }
            }
        };
        let (rate, number) =
            (buffers[update.gradient + 1].pointer::<f32>(), buffers[update.gradient + 2].pointer::<i32>());
        let job =
            Job { update, contributions, buffers, isa, step: Step::new(update.optimizer, rate.read(), number.read()) };
        with_sorted(
            host,
            (checked.rows.len(), update.key_bits()),
            make,
            |record| record.key() as u64,
            |records| {
                let records = &records[..records.partition_point(|record| record.key() < skipped as usize)];
                let tasks = task_count(host, records.len() * widest * 8).min(records.len());
                let boundary = |task: usize| match records.get(records.len() * task / tasks) {
                    Some(middle) => records.partition_point(|record| record.key() < middle.key()),
                    None => records.len(),
                };
                with_cells(host, tasks * 2 * widest, |space| {
                    host.run(tasks, &|task| {
                        let own = task * 2 * widest..(task + 1) * 2 * widest;
                        space.fill(own.clone(), 0.0);
                        job.run(&records[boundary(task)..boundary(task + 1)], space.part(own).assume_init_mut());
                    });
                    Ok(())
                })
            },
        )
    }
}

struct Job<'a> {
    update: &'a Update,
    contributions: &'a [Contribution],
    buffers: &'a [Address],
    isa: Isa,
    step: Step,
}

impl Job<'_> {
    /// # Safety
    ///
    /// As for [`apply`], and nothing else touches the rows of these records.
    unsafe fn run(&self, mut records: &[Record], space: &mut [f32]) {
        let first_keys = &self.update.first_keys;
        while let Some(first) = records.first() {
            let table = first_keys.partition_point(|&key| key <= first.key()) - 1;
            let (own, rest) = records.split_at(records.partition_point(|it| it.key() < first_keys[table + 1]));
            // SAFETY: by the caller.
            vectorized(
                self.isa,
                #[inline(always)]
                || unsafe { self.run_table(table, own, space) },
            );
            records = rest;
        }
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run), and the records are all for this table.
    #[inline(always)]
    unsafe fn run_table(&self, number: usize, records: &[Record], space: &mut [f32]) {
        let (table, first_key) = (self.update.tables[number], self.update.first_keys[number]);
        let (width, row_bytes, start) = (table.width, table.row_bytes(), self.buffers[table.buffer].pointer::<u8>());
        let gradient = self.buffers[self.update.gradient].pointer::<f32>();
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
                let (row, offset) = (later.key() - first_key, self.contributions[later.position()].offset);
                prefetch(start.wrapping_add(row * row_bytes), row_bytes.min(PREFETCHED_BYTES));
                prefetch(gradient.wrapping_add(offset).cast(), (4 * width).min(PREFETCHED_BYTES));
                for moment in moments.into_iter().flatten() {
                    prefetch(moment.wrapping_add(row * moment_width).cast(), (4 * moment_width).min(PREFETCHED_BYTES));
                }
            }
            let Contribution { offset, scale } = self.contributions[record.position()];
            // SAFETY: by the caller.
            rows::accumulate(sum, unsafe { slice::from_raw_parts(gradient.add(offset), width) }, scale, is_first);
            is_first = records.get(place + 1).is_none_or(|next| next.key() != record.key());
            if !is_first {
                continue;
            }
            let row = record.key() - first_key;
            // SAFETY: the row is one of the table's, whose moments have as many, and it is this task's alone.
            unsafe {
                let state = |moment: Option<*mut f32>| match moment {
                    Some(moment) => slice::from_raw_parts_mut(moment.add(row * moment_width), moment_width),
                    None => &mut [],
                };
                let (state, stored) = ([state(moments[0]), state(moments[1])], start.add(row * row_bytes));
                if table.format == Format::F32 {
                    self.step.take(slice::from_raw_parts_mut(stored.cast(), width), sum, state);
                } else {
                    rows::widen(self.isa, table.format, stored, widened);
                    self.step.take(widened, sum, state);
                    self.step.dither(widened, table.format, record.key() as u32);
                    rows::narrow(self.isa, table.format, widened, stored);
                }
            }
        }
    }
}

struct Routine(UpdateRows, Isa);

impl CustomRoutine for Routine {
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
                    apply(update, checked, all.all(), buffers, *isa, host)
                })
            })
        }
    }
}
