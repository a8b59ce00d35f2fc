//! Gathers roots into kernels. Tasks keep the order of their nodes, except where a root joins a kernel elsewhere.

use std::cmp::Reverse;

use num_integer::gcd;
use tenon_ir::Value;

use super::order::Node;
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
    /// The memory that it takes sooner than need be, for roots that joined it after its place was fixed.
    early_bytes: usize,
}

struct Grouper<'a> {
    fusion: &'a Fusion<'a>,
    entries: Vec<Entry>,
    turns: usize,
    /// For each stored value, the entry that computes it and the [`Root::result_rows`] there.
    producers: Vec<Option<(usize, usize)>>,
    /// For each stored value, the entries that have read it so far, each with the rows of that read.
    readers: Vec<Vec<(usize, usize)>>,
    /// For each instruction that is placed, its entry.
    placed: Vec<Option<usize>>,
    /// For each value that is counted in an entry's `early_bytes`, its share. A result of the function has none.
    early_bytes: Vec<Option<usize>>,
    latest_serial: Option<usize>,
}

pub(super) fn group(fusion: &Fusion, nodes: Vec<Node>) -> Vec<Task> {
    let values = fusion.function.value_count();
    let mut grouper = Grouper {
        fusion,
        entries: Vec::new(),
        turns: 0,
        producers: vec![None; values],
        readers: vec![Vec::new(); values],
        placed: vec![None; fusion.roles.len()],
        early_bytes: vec![None; values],
        latest_serial: None,
    };
    fusion.function.results().iter().for_each(|&result| grouper.early_bytes[fusion.source(result).index()] = Some(0));
    for Node { position, root, inputs, barriers, control_predecessors, .. } in nodes {
        let after = barriers.iter().chain(&control_predecessors).filter_map(|&it| grouper.placed[it]).collect();
        match root {
            Some(root) => grouper.add_root(root, after),
            None => grouper.add_single(position, &inputs, after),
        }
    }
    grouper.entries.sort_by_key(|entry| entry.turn);
    // A barrier has done its work once the order is fixed.
    let is_work =
        |task: &Task| !matches!(*task, Task::Single(position) if matches!(fusion.roles[position], Role::Inline));
    grouper.entries.into_iter().map(|entry| entry.task).filter(is_work).collect()
}

impl Grouper<'_> {
    fn next_turn(&mut self) -> usize {
        self.turns += 1;
        self.turns
    }

    fn open(&mut self, task: Task) -> usize {
        let turn = self.next_turn();
        self.entries.push(Entry { task, turn, is_awaited: false, early_bytes: 0 });
        self.entries.len() - 1
    }

    fn producer(&self, value: Value) -> Option<usize> {
        self.producers[value.index()].map(|(entry, _)| entry)
    }

    fn record_results(&mut self, position: usize, entry: usize, rows: usize) {
        self.placed[position] = Some(entry);
        for result in &self.fusion.function.instructions()[position].results {
            self.producers[result.index()] = Some((entry, rows));
        }
    }

    fn add_single(&mut self, position: usize, inputs: &[Value], after: Vec<usize>) {
        let entry = self.open(Task::Single(position));
        after.into_iter().for_each(|earlier| self.entries[earlier].is_awaited = true);
        for &input in inputs {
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
            teams if target.hardware.has_thread_blocks() => teams.min(target.hardware.parallelism()),
            _ => rows.min(target.hardware.parallelism()),
        }
    }

    fn add_root(&mut self, root: Root, after: Vec<usize>) {
        let is_loop = matches!(self.fusion.roles[root.position], Role::Loop(_));
        let least_rows = if is_loop { 1 } else { self.rows_to_use(root.work(), root.rows) };
        let code = if is_loop { MOST_COST / 8 } else { root.cost };
        let earlier_readers =
            root.updates.iter().flat_map(|(source, _)| &self.readers[source.index()]).map(|&(it, _)| it);
        let mut before: Vec<usize> =
            root.sources().filter_map(|source| self.producer(source)).chain(earlier_readers).chain(after).collect();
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
            let Entry { task: Task::Kernel(group), turn, is_awaited, .. } = &self.entries[entry] else { return None };
            let rows = gcd(self.rows_together(&root, entry, group)?, shared_rows);
            let can_run = !is_awaited || (*turn >= earliest && self.may_run_early(&root, entry));
            (can_run && rows >= least_rows.max(group.least_rows) && group.code + code <= MOST_COST)
                .then_some((entry, rows))
        });
        let (entry, rows) = joined.unwrap_or_else(|| {
            (self.open(Task::Kernel(Group { roots: Vec::new(), rows: 0, least_rows: 1, work: 0, code: 0 })), root.rows)
        });

        if self.entries[entry].is_awaited {
            self.count_early_bytes(&root, entry);
        }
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

    /// The results of a root that take working memory, each with its size.
    fn temporaries(&self, root: &Root) -> Vec<(Value, usize)> {
        let function = self.fusion.function;
        let is_new =
            |&&it: &&Value| self.early_bytes[it.index()].is_none() && root.updates.iter().all(|update| update.1 != it);
        function.instructions()[root.position]
            .results
            .iter()
            .filter(is_new)
            .map(|&it| (it, function.ty(it).bytes()))
            .collect()
    }

    /// An entry's `early_bytes` with a root added. What the root reads from that same entry is taken to be used up.
    fn early_bytes_with(&self, root: &Root, entry: usize) -> usize {
        let own_reads = root.reads.iter().filter(|read| self.producer(read.source) == Some(entry));
        let used_up: usize = own_reads.filter_map(|read| self.early_bytes[read.source.index()]).sum();
        let added = self.temporaries(root).into_iter().map(|(_, bytes)| bytes);
        added.fold(self.entries[entry].early_bytes - used_up, usize::saturating_add)
    }

    /// Joining a kernel whose place is fixed runs a root early, and so keeps its results alive for longer. That is worth
    /// about as much memory as the array that need not be read again, with a margin for padding.
    fn may_run_early(&self, root: &Root, entry: usize) -> bool {
        let is_shared = |&source: &Value| {
            self.producer(source) == Some(entry) || self.readers[source.index()].last().is_some_and(|it| it.0 == entry)
        };
        let shared = root.reads.iter().map(|read| read.source).filter(is_shared);
        let most = shared
            .map(|it| self.fusion.function.ty(it).bytes())
            .fold(self.fusion.target.hardware.local_bytes, usize::max);
        self.early_bytes_with(root, entry) <= most.saturating_add(most / 4)
    }

    fn count_early_bytes(&mut self, root: &Root, entry: usize) {
        self.entries[entry].early_bytes = self.early_bytes_with(root, entry);
        for read in &root.reads {
            if self.producer(read.source) == Some(entry) {
                self.early_bytes[read.source.index()] = Some(0);
            }
        }
        for (result, bytes) in self.temporaries(root) {
            self.early_bytes[result.index()] = Some(bytes);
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
