//! Keeps a row in the registers of its thread group. A thread takes the same iterations in all loops of the same shape,
//! so a cell that those loops access at the same index stays with one thread. An input is then loaded only once, and a
//! local buffer needs no memory.

use rustc_hash::FxHashMap;
use tenon_kernel::{Access, Axis, Buffer, Cell, Statement, Term};

use super::footprint::{accesses, memory};
use super::layout::{inner_parallelism, size};
use super::text::line;
use super::{ThreadGroup, Writer};
use crate::unit::cell_type;

/// The bytes of registers that each thread may spend on keeping cells.
const BUDGET: usize = 256;
/// A loop that keeps cells in registers is fully unrolled. This limits the statements after unrolling.
const MAX_STATEMENTS: usize = 2000;

/// Where a thread keeps the cell of an access.
pub(super) struct Register {
    pub place: String,
    /// This is the first load, which reads memory and fills the register for later loads.
    pub is_first: bool,
}

/// An access with its loop's axes abstracted away, so that accesses in different loops can be compared.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Pattern {
    buffer: Buffer,
    cell: Cell,
    width: usize,
    /// For each of the loop's axes, its extent and its coefficient.
    inner: Vec<(usize, i64)>,
    outer: Vec<(Term, i64)>,
    constant: i64,
}

fn pattern(writer: &Writer, access: &Access, axes: &[Axis], width: usize) -> Option<Pattern> {
    let Access { buffer, cell, ref index } = *access;
    let inner: Vec<_> = axes.iter().map(|&it| (writer.kernel.extent(it), index.coefficient(Term::Axis(it)))).collect();
    let is_outer = |&(term, _): &(Term, i64)| !matches!(term, Term::Axis(axis) if axes.contains(&axis));
    let outer = index.terms().iter().copied().filter(is_outer).collect();
    let is_own = index.values().next().is_none() && inner.iter().all(|&(_, coefficient)| coefficient != 0);
    is_own.then_some(Pattern { buffer, cell, width, inner, outer, constant: index.constant })
}

impl Writer<'_> {
    /// Chooses the accesses of the kernel's outermost loops that go to registers, and declares those.
    pub(super) fn choose_registers(&mut self, group: &ThreadGroup) {
        let kernel = self.kernel;
        let (mut order, mut by_pattern) = (Vec::new(), FxHashMap::<Pattern, Vec<&Access>>::default());
        let (mut uses, mut written) = (FxHashMap::<Buffer, usize>::default(), Vec::new());
        for statement in &kernel.body {
            accesses(kernel, statement, &mut |access, writes| {
                *uses.entry(access.buffer).or_default() += 1;
                written.extend(writes.then(|| memory(kernel, access.buffer)));
            });
            let Statement::For { axes, body, .. } = statement else { continue };
            let (width, trips) = self.width_and_trips(axes, body, group);
            if inner_parallelism(kernel, body) > 1 || size(body) * width * trips > MAX_STATEMENTS {
                continue;
            }
            for statement in body.iter().filter(|it| matches!(it, Statement::Define(_) | Statement::Store(..))) {
                accesses(kernel, statement, &mut |access, _| {
                    if let Some(pattern) = pattern(self, access, axes, width) {
                        order.push((pattern.clone(), trips));
                        by_pattern.entry(pattern).or_default().push(access);
                    }
                });
            }
        }

        let mut budget = BUDGET;
        for (pattern, trips) in order {
            let Some(mut matching) = by_pattern.remove(&pattern) else { continue };
            let Pattern { buffer, cell, width, .. } = pattern;
            let is_local = matches!(buffer, Buffer::Local(_));
            let is_whole = matching.len() == uses[&buffer];
            matching.dedup();
            let is_worthwhile =
                if is_local { is_whole } else { matching.len() > 1 && !written.contains(&memory(kernel, buffer)) };
            let Some(left) = budget.checked_sub(trips * width * cell.bytes().max(4)).filter(|_| is_worthwhile) else {
                continue;
            };
            budget = left;
            let name = self.fresh("kept");
            line!(self, "{} {name}[{trips}][{width}];", cell_type(cell.bytes()));
            for (rank, access) in matching.into_iter().enumerate() {
                let place = format!("{name}[trip][{}]", if width > 1 { "part" } else { "0" });
                self.registers.insert(access.clone(), Register { place, is_first: rank == 0 && !is_local });
            }
        }
    }

    /// The register that stands in for memory in this access, if one does.
    pub(super) fn register(&self, access: &Access) -> Option<&str> {
        self.registers.get(access).filter(|it| !it.is_first).map(|it| it.place.as_str())
    }
}
