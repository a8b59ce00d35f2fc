//! Chooses which loop of each nest to vectorize, by estimating the cost of every candidate.

use rustc_hash::FxHashMap;
use tenon_kernel::{
    Access, Axis, Block, Buffer, Carried, Expression, Kernel, Reduction, Scan, Statement, Term, Value, walk,
};

use super::interleave::is_worthwhile;
use crate::codegen::program::Machine;

/// Offsets between lanes must fit a displacement, and those computed at run time a signed 32-bit lane.
const MAX_REACH: usize = 1 << 30;
/// The assumed probability that a branch with results (merges) is taken.
const RARE_PROBABILITY: f64 = 0.02;
const MAX_UNROLLING: usize = 4;
/// Out-of-order execution cannot overlap iterations of a body this long, so interleaving them is worth some spills.
const LONG_BODY: usize = 96;
/// An unrolled body must still fit the cache of decoded instructions.
const MAX_OPERATIONS: usize = 1024;

/// The vectorized axis, and how many of its positions one iteration covers.
#[derive(Clone, Copy)]
pub(super) struct Strip {
    pub axis: Axis,
    /// A power of two.
    pub width: usize,
}

pub(super) struct Choices {
    /// The strip of each nest, keyed by its first axis. Nests inside a vectorized nest have none.
    pub strips: FxHashMap<Axis, Strip>,
    /// The cost of the whole kernel, in simple vector operations.
    pub cost: f64,
}

/// Whether to unroll a nest's innermost loop fully when another loop is vectorized. Accesses along a short last
/// dimension can then be merged into whole registers.
pub(super) fn unrolls(kernel: &Kernel, axis: Axis, body: &Block) -> bool {
    let mut statements = 0;
    walk(body, &mut |statement| {
        statements += if matches!(statement, Statement::Define(_) | Statement::Store(..)) { 1 } else { 64 }
    });
    kernel.extent(axis) <= 12 && kernel.extent(axis) * statements <= MAX_OPERATIONS / 2
}

pub(super) fn choose(kernel: &Kernel, machine: Machine) -> Choices {
    let mut estimator = Estimator {
        kernel,
        machine,
        strips: FxHashMap::default(),
        vector_axis: None,
        runs: vec![1.0],
        axis_depths: vec![0; kernel.axis_count()],
        values: vec![(0, false); kernel.value_count()],
        floor: 0,
    };
    let cost = estimator.best(&kernel.grid, &kernel.body, &[]);
    Choices { strips: estimator.strips, cost }
}

struct Estimator<'a> {
    kernel: &'a Kernel,
    machine: Machine,
    strips: FxHashMap<Axis, Strip>,
    /// The candidate being tried.
    vector_axis: Option<Axis>,
    /// How often the code at each depth runs.
    runs: Vec<f64>,
    axis_depths: Vec<usize>,
    /// For each value, the loop depth to which it is hoisted, and whether it varies between lanes.
    values: Vec<(usize, bool)>,
    floor: usize,
}

impl Estimator<'_> {
    fn depth(&self) -> usize {
        self.runs.len() - 1
    }

    fn lanes(&self) -> usize {
        self.machine.lanes(false)
    }

    /// The widest strip that starts wherever a box may start on this axis.
    fn widest(&self, axis: Axis) -> usize {
        let alignment = self.kernel.grid.iter().zip(&self.kernel.box_alignments).find(|it| *it.0 == axis);
        match alignment {
            Some((_, &alignment)) if alignment < self.kernel.extent(axis) => 1 << alignment.trailing_zeros(),
            _ => usize::MAX,
        }
    }

    /// The cost of a nest in its best form.
    fn best(&mut self, axes: &[Axis], body: &Block, reductions: &[Reduction]) -> f64 {
        let mut best = (self.nest(axes, body, reductions), None);
        if self.vector_axis.is_some() {
            return best.0;
        }
        for &axis in axes.iter().rev() {
            if self.widest(axis) == 1 {
                continue;
            }
            self.vector_axis = Some(axis);
            let cost = self.nest(axes, body, reductions);
            if cost < best.0 {
                best = (cost, Some(axis));
            }
        }
        if let Some(axis) = best.1 {
            self.vector_axis = Some(axis);
            self.nest(axes, body, reductions);
            self.strips.insert(axes[0], Strip { axis, width: self.width(axis, body, reductions) });
        }
        self.vector_axis = None;
        reductions.iter().flat_map(|it| &it.results).for_each(|result| self.values[result.index()].1 = false);
        best.0
    }

    /// The strip's width. Interleaving several registers hides latency, as long as register pressure allows.
    fn width(&self, axis: Axis, body: &Block, reductions: &[Reduction]) -> usize {
        let (mut last_uses, mut definitions, mut position) = (FxHashMap::default(), Vec::new(), 0);
        let (mut accumulators, mut is_scattered) = (reductions.iter().map(|it| it.inputs.len()).sum::<usize>(), false);
        let mut rare_until = 0;
        walk(body, &mut |statement| {
            position += 1;
            match statement {
                _ if position <= rare_until => {}
                Statement::Define(value) => {
                    let expression = self.kernel.expression(*value);
                    last_uses.extend(expression.operands().into_iter().map(|operand| (operand, position)));
                    definitions.extend(self.values[value.index()].1.then_some((*value, position)));
                    is_scattered |= matches!(expression, Expression::Load(access) if self.stride(access).is_none_or(|it| it.abs() > 1));
                }
                Statement::Store(access, value) => {
                    last_uses.insert(*value, position);
                    is_scattered |= self.stride(access).is_none_or(|it| it.abs() > 1);
                }
                Statement::For { reductions, .. } => accumulators = accumulators.max(reductions.len()),
                Statement::If { body, .. } => {
                    rare_until = position;
                    walk(body, &mut |_| rare_until += 1);
                }
                _ => {}
            }
        });
        let mut changes = vec![0isize; position + 2];
        for &(value, defined) in &definitions {
            let size = 1 + isize::from(self.kernel.scalar(value).bits() == 64);
            changes[defined] += size;
            changes[last_uses.get(&value).copied().unwrap_or(defined + 1)] -= size;
        }
        let (_, peak) = changes.iter().fold((0, 1), |(alive, peak), change| (alive + change, peak.max(alive + change)));
        let pressure = peak as usize + accumulators;
        let fitting = if definitions.len() > LONG_BODY { MAX_UNROLLING } else { self.machine.registers / pressure };
        let fitting = fitting.min(MAX_OPERATIONS / definitions.len().max(1));
        let unrolling = if is_scattered { 1 } else { 1 << fitting.clamp(1, MAX_UNROLLING).ilog2() };
        (unrolling * self.lanes()).min(self.kernel.extent(axis).next_power_of_two()).min(self.widest(axis))
    }

    fn enter(&mut self, iterations: f64) -> f64 {
        self.runs.push(self.runs[self.depth()] * iterations);
        self.runs[self.depth()]
    }

    fn nest(&mut self, axes: &[Axis], body: &Block, reductions: &[Reduction]) -> f64 {
        let (outer, mut cost) = (self.depth(), 0.0);
        for &axis in axes {
            let lanes = if self.vector_axis == Some(axis) { self.lanes().min(self.widest(axis)) } else { 1 };
            cost += self.enter(self.kernel.extent(axis).div_ceil(lanes) as f64);
            self.axis_depths[axis.index()] = self.depth();
        }
        cost += self.block(body);
        let is_vectorized = self.vector_axis.is_some_and(|vector_axis| axes.contains(&vector_axis));
        let folding = if is_vectorized { 3.0 * (self.lanes().ilog2() + 1) as f64 * self.runs[outer] } else { 0.0 };
        for reduction in reductions {
            // A lone accumulator is a chain of dependent operations.
            let chain = if self.vector_axis.is_some() { 1.0 } else { 4.0 };
            cost += reduction.combiner.body.len() as f64 * (chain * self.runs[self.depth()] + folding);
            reduction
                .results
                .iter()
                .for_each(|result| self.values[result.index()] = (outer, self.vector_axis.is_some()));
        }
        self.runs.truncate(outer + 1);
        cost
    }

    fn block(&mut self, block: &Block) -> f64 {
        block.iter().map(|statement| self.statement(statement)).sum()
    }

    fn bind(&mut self, values: impl IntoIterator<Item = Value>) {
        let state = (self.depth(), self.vector_axis.is_some());
        values.into_iter().for_each(|value| self.values[value.index()] = state);
    }

    fn serial(&mut self, axis: Axis, carried: &[Carried], body: &Block) -> f64 {
        let (outer, lanes) = (self.depth(), if self.vector_axis == Some(axis) { self.lanes() } else { 1 });
        let overhead = self.enter(self.kernel.extent(axis).div_ceil(lanes) as f64);
        self.axis_depths[axis.index()] = self.depth();
        self.bind(carried.iter().map(|it| it.current));
        let cost = overhead + self.block(body);
        self.runs.truncate(outer + 1);
        cost
    }

    /// The lesser of a scan's vectorized cost and its serial cost, `in_order`. Records a strip if vectorizing wins.
    fn scan(&mut self, axis: Axis, carried: &[Carried], body: &Block, scan: &Scan, in_order: f64) -> f64 {
        let strips = self.runs[self.depth()] * self.kernel.extent(axis).div_ceil(self.lanes()) as f64;
        let registers: usize = scan.inputs.iter().map(|&it| self.kernel.scalar(it).bits() as usize / 32).sum();
        // Each step of the prefix is a shuffle and the combiner, and so is the work before and after those.
        let prefix = (registers * (1 + scan.combiner.body.len())) as f64 * (self.lanes().ilog2() + 2) as f64;
        self.vector_axis = Some(axis);
        let cost = self.serial(axis, carried, body) + strips * prefix;
        self.vector_axis = None;
        if cost < in_order {
            self.strips.insert(axis, Strip { axis, width: self.lanes() });
        }
        cost.min(in_order)
    }

    fn statement(&mut self, statement: &Statement) -> f64 {
        let outer = self.depth();
        let cost = match statement {
            Statement::Define(value) => return self.define(*value),
            Statement::Store(access, _) => return self.runs[outer] * self.transfer(access, 2.0),
            Statement::For { axes, body, reductions } => return self.best(axes, body, reductions),
            Statement::Update(_) => unreachable!("this backend does not ask for atomic updates"),
            Statement::Serial { axis, carried, body, scan } => {
                let in_order = self.serial(*axis, carried, body);
                match scan {
                    Some(scan) if self.vector_axis.is_none() => self.scan(*axis, carried, body, scan, in_order),
                    _ => in_order,
                }
            }
            Statement::While { carried, test, body, .. } => {
                self.enter(1.0);
                self.bind(carried.iter().map(|it| it.current));
                self.block(test) + self.block(body)
            }
            Statement::If { condition, merges, .. } if merges.is_empty() && self.values[condition.index()].1 => {
                f64::INFINITY
            }
            Statement::If { body, merges, .. } => {
                self.enter(if merges.is_empty() { 1.0 } else { RARE_PROBABILITY });
                let floor = std::mem::replace(&mut self.floor, outer + 1);
                let cost = self.block(body);
                self.floor = floor;
                cost
            }
        };
        self.runs.truncate(outer + 1);
        match statement {
            Statement::Serial { carried, .. } | Statement::While { carried, .. } => {
                self.bind(carried.iter().map(|it| it.current))
            }
            Statement::If { merges, .. } => self.bind(merges.iter().map(|merge| merge.result)),
            _ => {}
        }
        cost
    }

    fn define(&mut self, value: Value) -> f64 {
        let expression = self.kernel.expression(value);
        let operands = expression.operands().into_iter().map(|operand| self.values[operand.index()]);
        let (mut depth, mut varies) = operands.fold((self.floor, false), |a, b| (a.0.max(b.0), a.1 || b.1));
        if let Expression::Index(index) | Expression::Load(Access { index, .. }) = expression {
            for &(term, _) in index.terms() {
                if let Term::Axis(axis) = term {
                    (depth, varies) =
                        (depth.max(self.axis_depths[axis.index()]), varies || self.vector_axis == Some(axis));
                }
            }
        }
        let cost = match expression {
            Expression::Load(access) => {
                varies |= self.stride(access) != Some(0);
                self.transfer(access, 1.5)
            }
            _ if varies && self.kernel.scalar(value).bits() == 64 => 2.0,
            _ => 1.0,
        };
        let vector_depth = self.vector_axis.filter(|_| varies).map_or(0, |axis| self.axis_depths[axis.index()]);
        self.values[value.index()] = (depth.max(vector_depth).min(self.depth()), varies);
        cost * self.runs[self.values[value.index()].0]
    }

    /// The distance in cells between the lanes of an access, unless it is computed at run time.
    fn stride(&self, access: &Access) -> Option<i64> {
        let Some(vector_axis) = self.vector_axis else { return Some(0) };
        let stride = access.index.coefficient(Term::Axis(vector_axis));
        if access.index.values().any(|value| self.values[value.index()].1) {
            None
        } else if matches!(access.buffer, Buffer::Local(_)) && self.kernel.grid.contains(&vector_axis) {
            (stride == 0).then_some(1)
        } else {
            Some(stride)
        }
    }

    fn transfer(&self, access: &Access, cost_per_lane: f64) -> f64 {
        let bytes = match access.buffer {
            Buffer::Argument(argument) => self.kernel.arguments[argument],
            Buffer::Local(local) => self.kernel.locals[local] * MAX_UNROLLING * self.lanes(),
        };
        let lanes = self.vector_axis.map_or(1, |axis| self.lanes().min(self.kernel.extent(axis))) as f64;
        let is_short = |&stride: &i64| is_worthwhile(self.machine, access.cell, lanes as usize, stride);
        match self.stride(access).map(|stride| stride.unsigned_abs() as usize * access.cell.bytes()) {
            Some(0) => 1.0,
            _ if self.stride(access) == Some(1) => 1.0,
            _ if let Some(stride) = self.stride(access).filter(is_short) => stride.abs() as f64 + 1.0,
            Some(distance) if distance > MAX_REACH / (MAX_UNROLLING * self.lanes()) => f64::INFINITY,
            // Lines that are a multiple of a page apart compete for one set of the cache.
            Some(distance) if distance % 4096 == 0 => 2.0 * cost_per_lane * lanes,
            Some(_) => cost_per_lane * lanes,
            None if bytes / access.cell.bytes() > MAX_REACH => f64::INFINITY,
            None => (cost_per_lane + 0.5) * lanes,
        }
    }
}
