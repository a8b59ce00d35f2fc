//! Gathers roots into kernels, and puts the tasks in order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use num_integer::gcd;
use tenon_ir::Value;

use super::{Fusion, Role, Root, Task};

/// Work up to this is done sooner by one thread than shared between several.
const SMALL_WORK: usize = 1 << 17;
/// Bounds the size of a kernel's code, and with it the time to compile one.
const MOST_COST: usize = 4096;

/// The roots of one kernel.
pub(crate) struct Group {
    /// Each comes after those that it reads.
    pub roots: Vec<Root>,
    /// The size of the grid.
    pub rows: usize,
    pub work: usize,
    /// The fewest rows with which no root loses parallelism that it could use.
    least_rows: usize,
    code: usize,
}

impl Group {
    /// Whether one thread runs it as fast as many.
    pub fn is_serial(&self) -> bool {
        self.least_rows == 1
    }
}

/// A task, and what is known of its place among the others.
struct Entry {
    task: Task,
    /// Tasks run in ascending order of this.
    turn: usize,
    /// Another task must come after it, so its turn is fixed.
    is_awaited: bool,
}

struct Grouper<'a> {
    fusion: &'a Fusion<'a>,
    entries: Vec<Entry>,
    turns: usize,
    /// For each stored value, the entry that computes it and the [`Root::result_rows`] there.
    producers: Vec<Option<(usize, usize)>>,
    /// For each stored value, the entries that have read it so far, each with the rows of that read.
    readers: Vec<Vec<(usize, usize)>>,
    latest_serial: Option<usize>,
}

pub(super) fn group(fusion: &Fusion) -> Vec<Task> {
    let values = fusion.function.value_count();
    let (producers, readers) = (vec![None; values], vec![Vec::new(); values]);
    let mut grouper = Grouper { fusion, entries: Vec::new(), turns: 0, producers, readers, latest_serial: None };
    for (position, root) in ordered_units(fusion) {
        match root {
            Some(root) => grouper.add_root(root),
            None => grouper.add_single(position),
        }
    }
    grouper.entries.sort_by_key(|entry| entry.turn);
    grouper.entries.into_iter().map(|entry| entry.task).collect()
}

/// The roots, calls and control flow in program order, except that an update in place waits for as long as anything
/// else can run: a reader of the old array that came after it would force a copy.
fn ordered_units(fusion: &Fusion) -> Vec<(usize, Option<Root>)> {
    let instructions = fusion.function.instructions();
    let mut roots: Vec<Option<Root>> = vec![None; instructions.len()];
    let (mut waiting, mut followers) = (vec![0; instructions.len()], vec![Vec::new(); instructions.len()]);
    let (mut ready, mut latest_effect) = (BinaryHeap::new(), None);
    let is_unit = |position: usize| !matches!(fusion.roles[position], Role::Unused | Role::Inline | Role::Constant);
    let priority =
        |root: &Option<Root>, position| Reverse((root.as_ref().is_some_and(|it| !it.updates.is_empty()), position));
    for position in (0..instructions.len()).filter(|&position| is_unit(position)) {
        roots[position] =
            matches!(fusion.roles[position], Role::Root | Role::Loop(_)).then(|| Root::new(fusion, position));
        let sources = roots[position]
            .as_ref()
            .map_or_else(|| fusion.inputs(&Task::Single(position)), |it| it.sources().collect());
        let effect =
            instructions[position].operation.has_side_effect().then(|| latest_effect.replace(position)).flatten();
        for earlier in
            sources.into_iter().filter_map(|it| fusion.function.position(it)).filter(|&it| is_unit(it)).chain(effect)
        {
            followers[earlier].push(position);
            waiting[position] += 1;
        }
        if waiting[position] == 0 {
            ready.push(priority(&roots[position], position));
        }
    }
    let mut units = Vec::new();
    while let Some(Reverse((_, position))) = ready.pop() {
        units.push((position, roots[position].take()));
        for &follower in &followers[position] {
            waiting[follower] -= 1;
            if waiting[follower] == 0 {
                ready.push(priority(&roots[follower], follower));
            }
        }
    }
    units
}

impl Grouper<'_> {
    fn next_turn(&mut self) -> usize {
        self.turns += 1;
        self.turns
    }

    fn open(&mut self, task: Task) -> usize {
        let turn = self.next_turn();
        self.entries.push(Entry { task, turn, is_awaited: false });
        self.entries.len() - 1
    }

    fn producer(&self, value: Value) -> Option<usize> {
        self.producers[value.index()].map(|(entry, _)| entry)
    }

    fn record_results(&mut self, position: usize, entry: usize, rows: usize) {
        for result in &self.fusion.function.instructions()[position].results {
            self.producers[result.index()] = Some((entry, rows));
        }
    }

    fn add_single(&mut self, position: usize) {
        let entry = self.open(Task::Single(position));
        for input in self.fusion.inputs(&Task::Single(position)) {
            if let Some(producer) = self.producer(input) {
                self.entries[producer].is_awaited = true;
            }
            self.readers[input.index()].push((entry, 1));
        }
        self.record_results(position, entry, 1);
    }

    /// The fewest rows that do justice to some work, which could have `rows`.
    fn rows_to_use(&self, work: usize, rows: usize) -> usize {
        let target = self.fusion.target;
        match work.div_ceil(SMALL_WORK) {
            0 | 1 => 1,
            // A team can grow to fill the device, unless it must wait for its members: so a root that is short of rows
            // is best left alone.
            teams if target.has_teams => teams.min(target.parallelism),
            _ => rows.min(target.parallelism),
        }
    }

    fn add_root(&mut self, root: Root) {
        let is_loop = matches!(self.fusion.roles[root.position], Role::Loop(_));
        let least_rows = if is_loop { 1 } else { self.rows_to_use(root.work(), root.rows) };
        let code = if is_loop { MOST_COST / 8 } else { root.cost };
        let earlier_readers =
            root.updates.iter().flat_map(|(source, _)| &self.readers[source.index()]).map(|&(it, _)| it);
        let mut before: Vec<usize> =
            root.sources().filter_map(|source| self.producer(source)).chain(earlier_readers).collect();
        before.sort_unstable_by_key(|&entry| Reverse(self.entries[entry].turn));
        before.dedup();
        let earliest = before.first().map_or(0, |&entry| self.entries[entry].turn);

        // In order of what they save: a trip through memory, a second read of an array, and a launch.
        let bytes = |value: Value| self.fusion.function.ty(value).bytes();
        let mut reads = root.reads.clone();
        reads.sort_by_key(|read| Reverse(bytes(read.source)));
        let producers = reads.iter().filter_map(|read| Some((self.producer(read.source)?, 0)));
        let siblings = reads.iter().take(4).filter_map(|read| {
            let &(entry, rows) = self.readers[read.source.index()].last()?;
            // Loops of one length over parts of one array keep in step, even where those parts are not its rows.
            let is_alike =
                matches!(&self.entries[entry].task, Task::Kernel(it) if it.rows == root.rows && root.is_flat);
            Some((entry, if is_alike { 0 } else { gcd(rows, read.rows) }))
        });
        // Rows that unrelated roots happen to have in common would only cut their loops at awkward places.
        let serial = self.latest_serial.filter(|_| least_rows == 1).map(|entry| (entry, 1));
        let joined = producers.chain(siblings).chain(serial).find_map(|(entry, shared_rows)| {
            let Entry { task: Task::Kernel(group), turn, is_awaited } = &self.entries[entry] else { return None };
            let rows = gcd(self.rows_together(&root, entry, group)?, shared_rows);
            let can_run = *turn >= earliest || !is_awaited;
            (can_run && rows >= least_rows.max(group.least_rows) && group.code + code <= MOST_COST)
                .then_some((entry, rows))
        });
        let (entry, rows) = joined.unwrap_or_else(|| {
            (self.open(Task::Kernel(Group { roots: Vec::new(), rows: 0, least_rows: 1, work: 0, code: 0 })), root.rows)
        });

        if self.entries[entry].turn < earliest {
            self.entries[entry].turn = self.next_turn();
        }
        before.into_iter().filter(|&other| other != entry).for_each(|other| self.entries[other].is_awaited = true);
        root.reads.iter().for_each(|read| self.readers[read.source.index()].push((entry, read.rows)));
        self.record_results(root.position, entry, root.result_rows);
        let Task::Kernel(Group { work, .. }) = self.entries[entry].task else { return };
        let work = work.saturating_add(root.work());
        let least_rows = least_rows.max(self.rows_to_use(work, rows).min(rows));
        if let Task::Kernel(group) = &mut self.entries[entry].task {
            (group.rows, group.code, group.work) = (rows, group.code + code, work);
            group.least_rows = group.least_rows.max(least_rows);
            group.roots.push(root);
            if group.is_serial() {
                self.latest_serial = Some(entry);
            }
        }
    }

    /// The size of a group's grid with a root added, unless the two cannot share a kernel.
    fn rows_together(&self, root: &Root, entry: usize, group: &Group) -> Option<usize> {
        let mut rows = gcd(group.rows, root.rows);
        for read in &root.reads {
            if let Some((producer, result_rows)) = self.producers[read.source.index()]
                && producer == entry
            {
                rows = (!read.is_regrouped).then(|| gcd(rows, gcd(read.rows, result_rows)))?;
            }
        }
        for (source, _) in &root.updates {
            if self.producer(*source) == Some(entry) {
                return None;
            }
            if self.readers[source.index()].iter().any(|&(reader, _)| reader == entry) {
                rows = 1;
            }
        }
        Some(rows)
    }
}
