//! Distributes a loop's iterations over a thread group. A thread takes several consecutive iterations where that allows
//! vector loads and stores, which are called packs.

use tenon_kernel::{Access, Axis, Block, Buffer, Expression, Kernel, Reduction, Statement, Term, Value};

use super::expressions::from_cell;
use super::footprint::{self, Footprint};
use super::layout::{inner_parallelism, prefers_outer, size};
use super::text::{line, nest};
use super::variation::Variation;
use super::{ThreadGroup, Writer};
use crate::unit::{THREADS, cell_type};

/// The widest access.
const MAX_PACK_BYTES: usize = 16;
/// A longer body is bound by arithmetic, and copies of it would only cost registers and compile time.
const LONGEST_PACKED_BODY: usize = 200;
/// A loop is unrolled to about this many statements, so that several loads are in flight at once.
const UNROLLED_STATEMENTS: usize = 64;
/// More unrolling puts more loads in flight, but costs registers and compile time.
const MAX_UNROLL: usize = 8;

/// Whether `width` iterations along the axis reach an aligned run of cells.
fn is_packed(kernel: &Kernel, access: &Access, variation: &Variation, axis: Axis, width: usize) -> bool {
    let others = access.index.terms().iter().filter(|(term, _)| *term != Term::Axis(axis)).map(|&(_, factor)| factor);
    let bytes = width * access.cell.bytes();
    variation.stride(&access.index) == Some(1)
        && bytes <= MAX_PACK_BYTES
        && !matches!(access.buffer, Buffer::Local(local) if !kernel.locals[local].is_multiple_of(bytes))
        && others.chain([access.index.constant]).all(|it| it % width as i64 == 0)
}

impl Writer<'_> {
    pub(super) fn unroll(&mut self, body: &Block, width: usize) {
        let has_loop = body.iter().any(|it| matches!(it, Statement::For { .. } | Statement::Serial { .. }));
        let factor =
            if has_loop { 1 } else { (UNROLLED_STATEMENTS / (size(body).max(1) * width)).clamp(1, MAX_UNROLL) };
        line!(self, "#pragma unroll {}", 1 << factor.ilog2());
    }

    /// Defines the axes' counters from the number of an iteration.
    pub(super) fn counters(&mut self, axes: &[Axis], number: &str) {
        let mut inner = self.kernel.positions(axes);
        for (place, &axis) in axes.iter().enumerate() {
            let extent = self.kernel.extent(axis);
            inner /= extent;
            let quotient = if inner > 1 { format!(" / {inner}") } else { String::new() };
            let remainder = if place > 0 { format!(" % {extent}") } else { String::new() };
            // Unsigned division is cheaper than signed.
            line!(self, "const Index x{} = (Unsigned){number}{quotient}{remainder};", axis.index());
        }
    }

    /// How many neighbouring iterations one thread should take at once, up to `most`.
    pub(super) fn width(&self, axes: &[Axis], body: &Block, most: usize) -> usize {
        let is_straight = |statement: &Statement| match statement {
            Statement::If { merges, .. } => !merges.is_empty(),
            _ => matches!(statement, Statement::Define(_) | Statement::Store(..)),
        };
        let (kernel, Some(&axis)) = (self.kernel, axes.last()) else { return 1 };
        // Packing hoists loads and sinks stores, and packed grid positions would share one copy of the locals.
        let shares_locals = axes == kernel.grid && kernel.locals.iter().any(|&bytes| bytes > 0);
        if size(body) > LONGEST_PACKED_BODY
            || shares_locals
            || !body.iter().all(is_straight)
            || footprint::any_pair(kernel, body, Footprint::feeds)
        {
            return 1;
        }
        let (variation, mut varying) = (Variation::along(kernel, axis, body), Vec::new());
        for statement in body.iter().filter(|statement| variation.affects(statement)) {
            footprint::accesses(kernel, statement, &mut |access, writes| varying.push((access, writes)));
        }
        let suits = |&width: &usize| {
            let loose = || varying.iter().filter(|(access, _)| !is_packed(kernel, access, &variation, axis, width));
            width <= most
                && kernel.extent(axis).is_multiple_of(width)
                && 2 * loose().count() < varying.len()
                && loose().all(|&(access, writes)| !writes && matches!(access.buffer, Buffer::Argument(_)))
        };
        [8, 4, 2].into_iter().find(suits).unwrap_or(1)
    }

    /// Writes `width` iterations from `number` on, for one thread. `after` writes the end of each iteration, and may
    /// change `variables`. If `width` is above 1, the generated variable `part` counts the iterations.
    pub(super) fn iteration(
        &mut self,
        axes: &[Axis],
        number: &str,
        width: usize,
        body: &[Statement],
        variables: &[Value],
        after: impl FnOnce(&mut Self),
    ) {
        let (kernel, alone) = (self.kernel, &ThreadGroup::alone());
        self.counters(axes, number);
        let Some(&axis) = axes.last().filter(|_| width > 1) else {
            self.block(body, alone);
            return after(self);
        };
        let variation = Variation::new(kernel, Some(axis), variables, body);
        let (varying, fixed): (Vec<_>, Vec<_>) = body.iter().partition(|statement| variation.affects(statement));
        fixed.into_iter().for_each(|statement| self.statement(statement, alone));

        let pack = |access: &Access| format!("Pack<{}, {width}>", cell_type(access.cell.bytes()));
        let mut stores = Vec::new();
        let mut declare = |statement: &&Statement| {
            let (access, writes) = match statement {
                Statement::Define(value) if let Expression::Load(access) = kernel.expression(*value) => (access, false),
                Statement::Store(access, _) => (access, true),
                _ => return None,
            };
            (is_packed(kernel, access, &variation, axis, width) && self.register(access).is_none()).then(|| {
                let (name, place) = (self.fresh("pack"), format!("*({}*)&{}", pack(access), self.cell(access)));
                if writes {
                    line!(self, "{} {name};", pack(access));
                    stores.push(format!("{place} = {name};"));
                } else {
                    line!(self, "const {} {name} = {place};", pack(access));
                }
                (format!("{name}.cell[part]"), access.cell)
            })
        };
        let packs: Vec<_> = varying.iter().map(&mut declare).collect();
        line!(self, "const Index first = x{};", axis.index());
        line!(self, "#pragma unroll");
        nest!(self, "for (int part = 0; part < {width}; part++)" => {
            line!(self, "const Index x{} = first + part;", axis.index());
            for (statement, pack) in varying.into_iter().zip(packs) {
                match (statement, pack) {
                    (Statement::Define(value), Some((place, cell))) => self.define(*value, &from_cell(cell, &place)),
                    (Statement::Store(_, value), Some((place, _))) => line!(self, "{place} = {};", self.stored(*value)),
                    _ => self.statement(statement, alone),
                }
            }
            after(self);
        });
        stores.into_iter().for_each(|store| line!(self, "{store}"));
    }

    /// How many consecutive iterations each thread of the group takes at once, and the resulting trip count.
    pub(super) fn width_and_trips(&self, axes: &[Axis], body: &Block, group: &ThreadGroup) -> (usize, usize) {
        let each = self.kernel.positions(axes).div_ceil(group.size);
        let width = self.width(axes, body, each.next_power_of_two());
        (width, each.div_ceil(width))
    }

    pub(super) fn parallel_loop(&mut self, axes: &[Axis], body: &Block, reductions: &[Reduction], group: &ThreadGroup) {
        let (count, number) = (self.kernel.positions(axes), self.fresh("number"));
        let subgroup = if reductions.is_empty() { self.subgroup_size(axes, body, group) } else { 1 };
        if subgroup > 1 {
            // Every subgroup has the same trip count, so the block stays converged.
            let (start, subgroups) = (self.fresh("start"), group.size / subgroup);
            return nest!(self, "for (Index {start} = 0; {start} < {count}; {start} += {subgroups})" => {
                line!(self, "const Index {number} = {start} + {} / {subgroup};", group.thread_rank);
                self.counters(axes, &number);
                let thread_rank = format!("({} % {subgroup})", group.thread_rank);
                let active = group.and(&format!("{number} < {count}"));
                self.block(body, &ThreadGroup { size: subgroup, thread_rank, active: Some(active), ..*group });
            });
        }

        for it in reductions {
            for (&result, &identity) in it.results.iter().zip(&it.identity) {
                line!(self, "{} {} = {};", self.type_of(result), self.value(result), self.value(identity));
            }
        }
        let (width, trips) = self.width_and_trips(axes, body, group);
        let is_ragged = trips * group.size * width != count;
        let has_work = if is_ragged { Some(group.and(&format!("{number} < {count}"))) } else { group.active.clone() };
        let mut has_registers = false;
        for statement in body {
            footprint::accesses(self.kernel, statement, &mut |it, _| has_registers |= self.registers.contains_key(it));
        }
        // An array stays in registers only if its indices are constants, so unroll fully.
        if has_registers {
            line!(self, "#pragma unroll")
        } else {
            self.unroll(body, width)
        }
        nest!(self, "for (Index trip = 0; trip < {trips}; trip++)" => {
            line!(self, "const Index {number} = (trip * {} + {}) * {width};", group.size, group.thread_rank);
            self.guarded(has_work, |this| {
                this.iteration(axes, &number, width, body, &[], |this| {
                    for it in reductions {
                        let totals = this.values(&it.results);
                        this.combine(&it.combiner, &totals, &totals, &this.values(&it.inputs));
                    }
                });
            });
        });
        reductions.iter().for_each(|reduction| self.reduce(reduction, group));
    }

    /// How many of the group's threads should run each iteration together, to parallelize the loops nested in it.
    fn subgroup_size(&self, axes: &[Axis], body: &Block, group: &ThreadGroup) -> usize {
        let inner = inner_parallelism(self.kernel, body);
        let spare = group.size / self.kernel.positions(axes).next_power_of_two();
        let follows_inner = group.stride == 1 && inner > 1 && !prefers_outer(self.kernel, axes, body);
        let wanted =
            if follows_inner { spare.max(self.wave.min(inner.div_ceil(2).next_power_of_two())) } else { spare };
        wanted.min(inner.next_power_of_two()).min(group.size).clamp(1, THREADS)
    }
}
