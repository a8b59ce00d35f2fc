//! Writes a kernel as a vector program.
//!
//! At most one of the loops around a statement is vectorized. It is strip-mined: each iteration covers a *strip* of its
//! positions, one per lane. A varying value takes as many registers as the strip needs, twice as many if it has 64
//! bits, and each operation is emitted once per register. A uniform value is broadcast in one register. All extents are
//! known, so the remainder after the last whole strip is one shorter strip.

mod choice;
mod cleanup;
mod division;
mod expressions;
mod interleave;
mod loops;
mod memory;
mod scan;
mod writer;

use choice::{Choices, Strip};
use smallvec::{SmallVec, smallvec};
use tenon_kernel::{Axis, Block, Buffer, Kernel, Scalar, Statement, Value, walk};
use writer::Writer;

use super::program::{BOUND_WORDS, FIRST_ARGUMENT, Machine, Vector, VectorProgram, Word};

/// How a kernel's work is split among threads: one axis of its grid is divided into equal units.
pub(super) struct WorkSplit {
    /// The cost of the whole kernel, in simple vector operations.
    pub cost: f64,
    pub units: usize,
    extent: usize,
    /// The positions in a unit. The last unit, the remainder, may have fewer.
    step: usize,
    /// For each axis of the grid, the positions that one iteration covers.
    pub steps: SmallVec<[usize; 4]>,
}

impl WorkSplit {
    /// The first words of the frame for one of `tasks` equal parts.
    pub fn bounds(&self, task: usize, tasks: usize) -> [usize; BOUND_WORDS] {
        let [start, end] =
            [task, task + 1].map(|part| (self.units * part / tasks).min(self.extent / self.step) * self.step);
        [start, end, usize::from(task + 1 == tasks)]
    }
}

/// With at least this many units, an axis divides evenly enough between any number of threads.
const ENOUGH_UNITS: usize = 256;

pub(super) fn vectorize(kernel: &Kernel, machine: Machine) -> (VectorProgram, WorkSplit) {
    let Choices { strips, cost } = choice::choose(kernel, machine);
    let strip = kernel.grid.first().and_then(|axis| strips.get(axis)).copied();
    let step = |axis: Axis| strip.filter(|strip| strip.axis == axis).map_or(1, |strip| strip.width);
    let units = |axis: Axis| kernel.extent(axis).div_ceil(step(axis));
    // The outer axes keep each thread's memory together, so one of them is preferred if it divides well.
    let divides_well = |&axis: &Axis| units(axis) >= ENOUGH_UNITS || units(axis).is_multiple_of(8);
    let divided =
        kernel.grid.iter().copied().find(divides_well).or(kernel.grid.iter().copied().max_by_key(|&it| units(it)));
    let steps = kernel.grid.iter().map(|&axis| step(axis)).collect();
    let work_split = match divided {
        Some(axis) => WorkSplit { cost, units: units(axis), extent: kernel.extent(axis), step: step(axis), steps },
        None => WorkSplit { cost, units: 1, extent: 1, step: 1, steps },
    };
    let first_box_word = FIRST_ARGUMENT + kernel.arguments.len();
    let bounds = if kernel.box_alignments.is_empty() {
        divided.map(|axis| (axis, 0)).into_iter().collect()
    } else {
        let is_cut = |&(at, &axis): &(usize, &Axis)| kernel.box_alignments[at] < kernel.extent(axis);
        let cut = kernel.grid.iter().enumerate().filter(is_cut);
        cut.map(|(at, &axis)| (axis, first_box_word + BOUND_WORDS * at)).collect()
    };

    let local_lanes = strip.map_or(1, |strip| strip.width);
    let mut frame_bytes = (8 * (first_box_word + BOUND_WORDS * kernel.box_alignments.len())).next_multiple_of(64);
    let mut place = |&bytes: &usize| {
        let end = frame_bytes + (bytes * local_lanes).next_multiple_of(64);
        std::mem::replace(&mut frame_bytes, end)
    };
    let shared = kernel.aliases.iter().flat_map(|&(own, first)| [own, first]).map(Buffer::Argument);
    let changing = written(&kernel.body).into_iter().filter(|it| matches!(it, Buffer::Argument(_))).chain(shared);
    let mut vectorizer = Vectorizer {
        kernel,
        machine,
        writer: Writer::new(machine),
        strips,
        changing: changing.collect(),
        bounds,
        vector_axis: None,
        serial_axis: None,
        count: 1,
        local_offsets: kernel.locals.iter().map(&mut place).collect(),
        local_lanes,
        counters: vec![Counter::default(); kernel.axis_count()],
        values: vec![Lanes::default(); kernel.value_count()],
    };
    vectorizer.writer.open(&written(&kernel.body), false);
    vectorizer.independent_loop(&kernel.grid, &kernel.body, &[]);
    vectorizer.writer.close();
    let mut program = vectorizer.writer.finish(frame_bytes);
    cleanup::run(&mut program);
    (program, work_split)
}

/// A kernel's value in the current strip.
#[derive(Clone, Default)]
struct Lanes {
    registers: SmallVec<[Vector; 4]>,
    /// Whether the lanes have 64 bits. A truth value has the width of whatever was compared.
    is_wide: bool,
    /// The one register has the value in every lane.
    is_uniform: bool,
}

impl Lanes {
    fn uniform(register: Vector, is_wide: bool) -> Self {
        Self { registers: smallvec![register], is_wide, is_uniform: true }
    }

    fn register(&self, number: usize) -> Vector {
        self.registers[if self.is_uniform { 0 } else { number }]
    }
}

/// The position on an axis, or of the strip's first lane: a word, if there is one, plus a constant.
#[derive(Clone, Copy, Default)]
struct Counter {
    word: Option<Word>,
    constant: i64,
}

struct Vectorizer<'a> {
    kernel: &'a Kernel,
    machine: Machine,
    writer: Writer,
    strips: rustc_hash::FxHashMap<Axis, Strip>,
    /// The buffers that another thread may be writing meanwhile.
    changing: Vec<Buffer>,
    /// The grid axes whose bounds come from the frame, each with their position there.
    bounds: SmallVec<[(Axis, usize); 4]>,
    /// The axis being vectorized here.
    vector_axis: Option<Axis>,
    /// The innermost serial loop around the vectorized one.
    serial_axis: Option<Axis>,
    /// The positions in the current strip.
    count: usize,
    local_offsets: Vec<usize>,
    /// When a grid axis is vectorized, each cell of a local buffer has this many adjacent copies, one per lane.
    local_lanes: usize,
    counters: Vec<Counter>,
    values: Vec<Lanes>,
}

fn is_wide(ty: Scalar) -> bool {
    ty.bits() == 64
}

fn is_followed_by_branch(block: &[Statement], position: usize, value: Value) -> bool {
    matches!(block.get(position + 1), Some(Statement::If { condition, .. }) if *condition == value)
}

/// The buffers that a block stores to.
fn written(block: &Block) -> Vec<Buffer> {
    let mut buffers = Vec::new();
    walk(block, &mut |statement| match statement {
        Statement::Store(access, _) if !buffers.contains(&access.buffer) => buffers.push(access.buffer),
        _ => {}
    });
    buffers
}

impl Vectorizer<'_> {
    fn bounds(&self, axis: Axis) -> Option<usize> {
        self.bounds.iter().find(|it| it.0 == axis).map(|it| it.1)
    }

    /// The registers that a value takes if it differs between the lanes.
    fn register_count(&self, is_wide: bool) -> usize {
        self.count.div_ceil(self.machine.lanes(is_wide))
    }

    fn constant(&mut self, ty: Scalar, bits: u64) -> Lanes {
        let bits = if ty == Scalar::Bool { bits.wrapping_neg() } else { bits };
        Lanes::uniform(self.writer.lanes(is_wide(ty), |_| bits), is_wide(ty))
    }

    fn get(&mut self, value: Value) -> Lanes {
        match self.kernel.constant(value) {
            Some(bits) => self.constant(self.kernel.scalar(value), bits),
            None => self.values[value.index()].clone(),
        }
    }

    fn get_all(&mut self, values: impl IntoIterator<Item = Value>) -> Vec<Lanes> {
        values.into_iter().map(|value| self.get(value)).collect()
    }

    fn set_all(&mut self, values: impl IntoIterator<Item = Value>, lanes: &[Lanes]) {
        values.into_iter().zip(lanes).for_each(|(value, lanes)| self.values[value.index()] = lanes.clone());
    }

    fn block(&mut self, block: &[Statement]) {
        for (position, statement) in block.iter().enumerate() {
            match statement {
                // The branch computes its condition itself.
                Statement::Define(value) if is_followed_by_branch(block, position, *value) => {}
                Statement::Define(value) => self.values[value.index()] = self.evaluate(*value),
                Statement::Store(access, value) => self.store(access, *value),
                Statement::For { axes, body, reductions } => self.independent_loop(axes, body, reductions),
                Statement::Serial { axis, carried, body, scan: Some(scan) }
                    if self.vector_axis.is_none() && self.strips.contains_key(axis) =>
                {
                    self.scan(*axis, carried, body, scan);
                }
                Statement::Serial { axis, carried, body, .. } => self.serial_loop(*axis, carried, body),
                Statement::Update(_) => unreachable!("this backend does not ask for atomic updates"),
                Statement::While { carried, test, condition, body } => self.while_loop(carried, test, *condition, body),
                Statement::If { condition, body, merges } => {
                    let is_pending = position > 0 && block[position - 1] == Statement::Define(*condition);
                    self.branch(*condition, is_pending, body, merges);
                }
            }
        }
    }
}
