//! Chooses how many threads a grid position gets, and where they lie in a block.

use tenon_kernel::{Axis, Kernel, Statement, walk};

use super::variation::Variation;
use super::{LOCAL_BYTES, footprint};
use crate::unit::THREADS;

/// About how many threads fill a large GPU. A thread takes several elements only once the launch has this many.
pub(super) const SATURATING_THREADS: usize = 1 << 16;
/// The largest block. It leaves each thread 128 registers, whereas a block of [`THREADS`] allows the hardware's
/// maximum.
const MAX_THREADS: usize = 512;
/// A kernel with more statements than this is taken to need all its registers.
const HEAVY_STATEMENTS: usize = 600;
/// The most values in one reduction or scan for which an interleaved layout fits in shared memory.
const WIDEST_TUPLE: usize = 4;
/// A reduction or scan of more values than this stays within one wave, where it needs no shared memory.
const MAX_CROSS_WAVE_TUPLE: usize = 16 * WIDEST_TUPLE;
/// A `While` with at most this much parallelism runs on one thread, since barriers would cost more than threads save.
const MAX_SERIAL_PARALLELISM: usize = 32;
/// More iterations per thread amortize indexing and shuffles, but leave fewer threads to hide latency.
const MAX_ITERATIONS_PER_THREAD: usize = 8;
/// This many adjacent threads fill a 32-byte sector with 4-byte accesses.
const SECTOR_THREADS: usize = 8;
/// This many adjacent threads fill a 128-byte cache line with 4-byte accesses.
const CACHE_LINE_THREADS: usize = 32;
/// About how many blocks occupy every multiprocessor of a large GPU.
const ENOUGH_BLOCKS: usize = 256;
/// A grid with this many positions fills the GPU without groups that span blocks.
const LARGE_GRID: usize = 1024;
/// Limits the threads of a launch whose groups span blocks. Beyond it, each thread takes more iterations.
const MAX_SPANNING_THREADS: usize = 1 << 24;

#[derive(Clone, Copy, Debug)]
pub(super) struct BlockLayout {
    /// The threads that run one grid position. A group that spans several blocks never synchronizes.
    pub group_size: usize,
    /// The thread groups in one block.
    pub groups: usize,
    /// Adjacent threads belong to adjacent groups, which coalesces the accesses of a column reduction.
    pub is_interleaved: bool,
}

/// The most loop iterations within `block` that could run in parallel.
pub(super) fn inner_parallelism(kernel: &Kernel, block: &[Statement]) -> usize {
    let of = |statement: &Statement| {
        let inner = statement.blocks().map(|inner| inner_parallelism(kernel, inner)).max().unwrap_or(1);
        match statement {
            Statement::For { axes, .. } => kernel.positions(axes).saturating_mul(inner),
            Statement::Serial { axis, scan: Some(_), .. } => kernel.extent(*axis),
            _ => inner,
        }
    };
    block.iter().map(of).max().unwrap_or(1)
}

/// The number of statements in `block`, including nested ones.
pub(super) fn size(block: &[Statement]) -> usize {
    block.iter().map(|statement| 1 + statement.blocks().map(|inner| size(inner)).sum::<usize>()).sum()
}

/// Whether accesses coalesce better when adjacent threads step along `outer` than along the loops within it.
pub(super) fn prefers_outer(kernel: &Kernel, outer: &[Axis], block: &[Statement]) -> bool {
    /// The traffic of the innermost loops, when threads follow `outer` and when they follow the loop.
    fn traffic(kernel: &Kernel, outer: &Variation, statement: &Statement) -> [f64; 2] {
        let (axis, trips, body) = match statement {
            Statement::For { axes, body, .. } => (axes[axes.len() - 1], kernel.positions(axes), body),
            Statement::Serial { axis, body, .. } => (*axis, kernel.extent(*axis), body),
            _ => return [0.0; 2],
        };
        let inner = Variation::along(kernel, axis, body);
        let mut total = [0.0; 2];
        for statement in body {
            let bytes = match statement {
                Statement::For { .. } | Statement::Serial { .. } => {
                    let ([by_outer, by_nested], by_inner) =
                        (traffic(kernel, outer, statement), traffic(kernel, &inner, statement)[0]);
                    [by_outer, by_nested.min(by_inner)]
                }
                _ => [outer, &inner].map(|variation| variation.traffic(statement) as f64),
            };
            total = [0, 1].map(|side| total[side] + bytes[side] * trips as f64);
        }
        total
    }
    let Some(&axis) = outer.last() else { return false };
    let outer = Variation::along(kernel, axis, block);
    block.iter().map(|statement| traffic(kernel, &outer, statement)).map(|[outer, inner]| outer - inner).sum::<f64>()
        < 0.0
}

/// Whether a thread group needs no barrier, shuffle or shared memory, and so may span several blocks.
fn is_independent(kernel: &Kernel) -> bool {
    let is_plain = |statement: &Statement| match statement {
        Statement::For { reductions, .. } => reductions.is_empty(),
        Statement::Serial { .. } | Statement::While { .. } => false,
        Statement::If { merges, .. } => !merges.is_empty(),
        Statement::Define(_) | Statement::Store(..) | Statement::Update(_) => true,
    };
    kernel.locals.iter().all(|&bytes| bytes == 0)
        && kernel.body.iter().all(is_plain)
        && !footprint::any_pair(kernel, &kernel.body, |earlier, later| earlier.conflicts(later, kernel))
}

fn previous_power_of_two(number: usize) -> usize {
    1 << number.max(1).ilog2()
}

impl BlockLayout {
    /// The threads in a block.
    pub fn threads(&self) -> usize {
        if self.group_size > MAX_THREADS { THREADS } else { self.group_size * self.groups }
    }

    pub fn choose(kernel: &Kernel, wave: usize) -> Self {
        let (positions, parallelism) = (kernel.positions(&kernel.grid), inner_parallelism(kernel, &kernel.body));
        let (mut tuple, mut has_while) = (0, false);
        walk(&kernel.body, &mut |statement| match statement {
            Statement::For { reductions, .. } => reductions.iter().for_each(|it| tuple = tuple.max(it.inputs.len())),
            Statement::Serial { scan: Some(scan), .. } => tuple = tuple.max(scan.inputs.len()),
            Statement::While { .. } => has_while = true,
            _ => {}
        });
        let local_bytes: usize = kernel.locals.iter().map(|bytes| bytes.next_multiple_of(16)).sum();
        let max_groups = positions.next_power_of_two().min(previous_power_of_two(LOCAL_BYTES / local_bytes.max(1)));
        let groups_for = |group_size: usize| (THREADS / group_size).clamp(1, max_groups);
        if parallelism == 1 || (has_while && parallelism <= MAX_SERIAL_PARALLELISM) {
            return Self { group_size: 1, groups: groups_for(1), is_interleaved: false };
        }

        let max_threads = if size(&kernel.body) > HEAVY_STATEMENTS { THREADS } else { MAX_THREADS };
        let per_thread = previous_power_of_two(
            (positions.saturating_mul(parallelism) / SATURATING_THREADS).min(MAX_ITERATIONS_PER_THREAD),
        );
        let wanted = parallelism.div_ceil(per_thread).next_power_of_two();
        let is_interleaved =
            tuple <= WIDEST_TUPLE && max_groups > 1 && prefers_outer(kernel, &kernel.grid, &kernel.body);
        let (group_size, groups) = if is_interleaved {
            // Fewer groups per block give a short grid more blocks, at the cost of narrower coalesced accesses.
            let groups = previous_power_of_two(positions / ENOUGH_BLOCKS)
                .clamp(SECTOR_THREADS, CACHE_LINE_THREADS)
                .min(max_groups);
            let group_size =
                wanted.min(max_threads / groups).min(previous_power_of_two(4 * SATURATING_THREADS / positions));
            (group_size, groups.max(groups_for(group_size)))
        } else if wanted > MAX_THREADS && positions < LARGE_GRID && is_independent(kernel) {
            (wanted.min(previous_power_of_two(MAX_SPANNING_THREADS / positions)), 1)
        } else {
            let group_size = wanted
                .max(parallelism.next_power_of_two().min(SECTOR_THREADS))
                .min(if positions >= ENOUGH_BLOCKS { THREADS } else { max_threads });
            let group_size = if tuple > MAX_CROSS_WAVE_TUPLE { group_size.min(wave) } else { group_size };
            (group_size, groups_for(group_size))
        };
        // Shuffles need whole waves.
        let group_size = if group_size > 1 { group_size.max(wave / groups) } else { group_size };
        Self { group_size, groups, is_interleaved }
    }
}
