//! Gathers roots into kernels. Tasks keep the order of their nodes, except where a root joins a kernel elsewhere.

use std::cmp::Reverse;

use num_integer::gcd;
use tenon_ir::Value;

use super::order::Node;
use super::{Fusion, Role, Root, Task};

/// One thread finishes this much work sooner than several threads that have to share it.
const SMALL_WORK: usize = 1 << 17;
/// Bounds the size of a kernel's code, and with it the time to compile one.
const MAX_COST: usize = 4096;
/// The code size charged for a whole loop, which limits how many loops share a kernel.
const LOOP_COST: usize = MAX_COST / 8;
/// How many of a root's largest reads are searched for a sibling kernel to join. A longer search costs compile time.
const MAX_SIBLINGS: usize = 4;

/// The roots of one kernel.
pub(crate) struct Group {
    /// In dependency order.
    pub roots: Vec<Root>,
    /// The size of the kernel's grid: the number of rows that all its roots divide into.
    pub rows: usize,
    pub work: usize,
    /// The smallest row count at which every root still gets the parallelism that it can use.
    min_rows: usize,
    code: usize,
}

impl Group {
    /// Whether the kernel runs as fast on one thread as on many.
    pub fn is_serial(&self) -> bool {
        self.min_rows == 1
    }
}

/// A task with its position in the execution order.
struct ScheduledTask {
    task: Task,
    /// Tasks run in ascending order of this.
    sequence: usize,
    /// A later task depends on this one, so its `sequence` can no longer change.
    has_successor: bool,
    /// Bytes that are allocated earlier than necessary, because roots joined this task after its position was fixed.
    early_bytes: usize,
}

struct Grouper<'a> {
    fusion: &'a Fusion<'a>,
    scheduled: Vec<ScheduledTask>,
    last_sequence: usize,
    /// For each stored value, the task that computes it and the [`Root::result_rows`] there.
    producers: Vec<Option<(usize, usize)>>,
    /// For each stored value, the tasks that have read it so far, each with the rows of that read.
    readers: Vec<Vec<(usize, usize)>>,
    /// For each instruction that has been placed, its task.
    placed: Vec<Option<usize>>,
    /// The bytes that each value contributes to a task's `early_bytes`. A result of the function contributes 0.
    early_bytes: Vec<Option<usize>>,
    latest_serial: Option<usize>,
}

pub(super) fn group(fusion: &Fusion, nodes: Vec<Node>) -> Vec<Task> {
    let values = fusion.function.value_count();
    let mut grouper = Grouper {
        fusion,
        scheduled: Vec::new(),
        last_sequence: 0,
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
    grouper.scheduled.sort_by_key(|it| it.sequence);
    // A barrier has done its work once the order is fixed.
    let is_work =
        |task: &Task| !matches!(*task, Task::Single(position) if matches!(fusion.roles[position], Role::Inline));
    grouper.scheduled.into_iter().map(|it| it.task).filter(is_work).collect()
}

impl Grouper<'_> {
    fn next_sequence(&mut self) -> usize {
        self.last_sequence += 1;
        self.last_sequence
    }

    fn open(&mut self, task: Task) -> usize {
        let sequence = self.next_sequence();
        self.scheduled.push(ScheduledTask { task, sequence, has_successor: false, early_bytes: 0 });
        self.scheduled.len() - 1
    }

    fn producer(&self, value: Value) -> Option<usize> {
        self.producers[value.index()].map(|(task_id, _)| task_id)
    }

    fn record_results(&mut self, position: usize, task_id: usize, rows: usize) {
        self.placed[position] = Some(task_id);
        for result in &self.fusion.function.instructions()[position].results {
            self.producers[result.index()] = Some((task_id, rows));
        }
    }

    fn add_single(&mut self, position: usize, inputs: &[Value], after: Vec<usize>) {
        let task_id = self.open(Task::Single(position));
        after.into_iter().for_each(|earlier| self.scheduled[earlier].has_successor = true);
        for &input in inputs {
            if let Some(producer) = self.producer(input) {
                self.scheduled[producer].has_successor = true;
            }
            self.readers[input.index()].push((task_id, 1));
        }
        self.record_results(position, task_id, 1);
    }

    /// The smallest row count that keeps the device busy with `work`, for a root that divides into at most `rows` rows.
    fn rows_needed(&self, work: usize, rows: usize) -> usize {
        let target = self.fusion.target;
        match work.div_ceil(SMALL_WORK) {
            0 | 1 => 1,
            // On a GPU this is not capped at `rows`, so a root with too few rows gets a kernel of its own. Its threads
            // can then spread over the whole device, unless they need barriers.
            blocks if target.hardware.has_thread_blocks() => blocks.min(target.hardware.parallelism()),
            _ => rows.min(target.hardware.parallelism()),
        }
    }

    fn add_root(&mut self, root: Root, after: Vec<usize>) {
        let is_loop = matches!(self.fusion.roles[root.position], Role::Loop(_));
        let min_rows = if is_loop { 1 } else { self.rows_needed(root.work(), root.rows) };
        let code = if is_loop { LOOP_COST } else { root.cost };
        let earlier_readers =
            root.updates.iter().flat_map(|(source, _)| &self.readers[source.index()]).map(|&(it, _)| it);
        let mut before: Vec<usize> =
            root.sources().filter_map(|source| self.producer(source)).chain(earlier_readers).chain(after).collect();
        before.sort_unstable_by_key(|&task_id| Reverse(self.scheduled[task_id].sequence));
        before.dedup();
        let earliest = before.first().map_or(0, |&task_id| self.scheduled[task_id].sequence);

        // Candidate kernels, best first: a producer saves a round trip through memory, a sibling that reads the same
        // array saves a second read, and the latest serial kernel saves a launch.
        let bytes = |value: Value| self.fusion.function.ty(value).bytes();
        let mut reads = root.reads.clone();
        reads.sort_by_key(|read| Reverse(bytes(read.source)));
        let producers = reads.iter().filter_map(|read| Some((self.producer(read.source)?, 0)));
        let siblings = reads.iter().take(MAX_SIBLINGS).filter_map(|read| {
            let &(task_id, rows) = self.readers[read.source.index()].last()?;
            // Flat loops of equal length over slices of one array can fuse, even if the slices are not whole rows.
            let is_alike =
                matches!(&self.scheduled[task_id].task, Task::Kernel(it) if it.rows == root.rows && root.is_flat);
            Some((task_id, if is_alike { 0 } else { gcd(rows, read.rows) }))
        });
        // Unrelated roots share a single row. A larger common divisor is a coincidence, and would split their loops
        // badly.
        let serial = self.latest_serial.filter(|_| min_rows == 1).map(|task_id| (task_id, 1));
        let joined = producers.chain(siblings).chain(serial).find_map(|(task_id, shared_rows)| {
            let ScheduledTask { task: Task::Kernel(group), sequence, has_successor, .. } = &self.scheduled[task_id]
            else {
                return None;
            };
            let rows = gcd(self.rows_together(&root, task_id, group)?, shared_rows);
            let can_run = !has_successor || (*sequence >= earliest && self.may_run_early(&root, task_id));
            (can_run && rows >= min_rows.max(group.min_rows) && group.code + code <= MAX_COST)
                .then_some((task_id, rows))
        });
        let (task_id, rows) = joined.unwrap_or_else(|| {
            (self.open(Task::Kernel(Group { roots: Vec::new(), rows: 0, min_rows: 1, work: 0, code: 0 })), root.rows)
        });

        if self.scheduled[task_id].has_successor {
            self.count_early_bytes(&root, task_id);
        }
        if self.scheduled[task_id].sequence < earliest {
            self.scheduled[task_id].sequence = self.next_sequence();
        }
        before
            .into_iter()
            .filter(|&other| other != task_id)
            .for_each(|other| self.scheduled[other].has_successor = true);
        root.reads.iter().for_each(|read| self.readers[read.source.index()].push((task_id, read.rows)));
        self.record_results(root.position, task_id, root.result_rows);
        let Task::Kernel(Group { work, .. }) = self.scheduled[task_id].task else { return };
        let work = work.saturating_add(root.work());
        let min_rows = min_rows.max(self.rows_needed(work, rows).min(rows));
        if let Task::Kernel(group) = &mut self.scheduled[task_id].task {
            (group.rows, group.code, group.work) = (rows, group.code + code, work);
            group.min_rows = group.min_rows.max(min_rows);
            group.roots.push(root);
            if group.is_serial() {
                self.latest_serial = Some(task_id);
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

    /// A task's `early_bytes` once `root` joins it. Values that the root reads from that task are assumed to die there.
    fn early_bytes_with(&self, root: &Root, task_id: usize) -> usize {
        let own_reads = root.reads.iter().filter(|read| self.producer(read.source) == Some(task_id));
        let used_up: usize = own_reads.filter_map(|read| self.early_bytes[read.source.index()]).sum();
        let added = self.temporaries(root).into_iter().map(|(_, bytes)| bytes);
        added.fold(self.scheduled[task_id].early_bytes - used_up, usize::saturating_add)
    }

    /// Whether `root` may join a kernel whose position is fixed. That runs the root early and lengthens its results'
    /// live ranges, so the extra memory is limited to about the size of the largest shared array, plus a margin for
    /// padding.
    fn may_run_early(&self, root: &Root, task_id: usize) -> bool {
        let is_shared = |&source: &Value| {
            self.producer(source) == Some(task_id)
                || self.readers[source.index()].last().is_some_and(|it| it.0 == task_id)
        };
        let shared = root.reads.iter().map(|read| read.source).filter(is_shared);
        let most = shared
            .map(|it| self.fusion.function.ty(it).bytes())
            .fold(self.fusion.target.hardware.local_bytes, usize::max);
        self.early_bytes_with(root, task_id) <= most.saturating_add(most / 4)
    }

    fn count_early_bytes(&mut self, root: &Root, task_id: usize) {
        self.scheduled[task_id].early_bytes = self.early_bytes_with(root, task_id);
        for read in &root.reads {
            if self.producer(read.source) == Some(task_id) {
                self.early_bytes[read.source.index()] = Some(0);
            }
        }
        for (result, bytes) in self.temporaries(root) {
            self.early_bytes[result.index()] = Some(bytes);
        }
    }

    /// The size of a group's grid with a root added, unless the two cannot share a kernel.
    fn rows_together(&self, root: &Root, task_id: usize, group: &Group) -> Option<usize> {
        let mut rows = gcd(group.rows, root.rows);
        for read in &root.reads {
            if let Some((producer, result_rows)) = self.producers[read.source.index()]
                && producer == task_id
            {
                rows = (!read.is_regrouped).then(|| gcd(rows, gcd(read.rows, result_rows)))?;
            }
        }
        for (source, _) in &root.updates {
            if self.producer(*source) == Some(task_id) {
                return None;
            }
            if self.readers[source.index()].iter().any(|&(reader, _)| reader == task_id) {
                rows = 1;
            }
        }
        Some(rows)
    }
}
