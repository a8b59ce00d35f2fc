//! Removes what has no effect on a kernel's arguments: unused values, and stores to locals that nothing loads.

use crate::{Block, Buffer, Carried, Expression, Kernel, Scalar, Statement, Value};

pub(crate) fn prune(kernel: &mut Kernel) {
    let mut live = Liveness {
        definitions: &kernel.values,
        values: vec![false; kernel.values.len()],
        locals: vec![false; kernel.locals.len()],
        changed: true,
        sweep: false,
    };
    // A loop can carry a use backwards, so marking repeats to a fixed point.
    while std::mem::take(&mut live.changed) {
        live.block(&mut kernel.body);
    }
    live.sweep = true;
    live.block(&mut kernel.body);
    for (bytes, loaded) in kernel.locals.iter_mut().zip(live.locals) {
        *bytes *= usize::from(loaded);
    }
}

struct Liveness<'a> {
    definitions: &'a [(Scalar, Expression)],
    values: Vec<bool>,
    locals: Vec<bool>,
    /// Something became live that an earlier part of this walk may have depended on.
    changed: bool,
    sweep: bool,
}

impl Liveness<'_> {
    fn mark(&mut self, values: impl IntoIterator<Item = Value>) {
        for value in values {
            let was_live = std::mem::replace(&mut self.values[value.index()], true);
            self.changed |= !was_live && self.definitions[value.index()].1 == Expression::Bound;
        }
    }

    fn is_live(&self, value: Value) -> bool {
        self.values[value.index()]
    }

    /// Whether anything in the block is live.
    fn block(&mut self, block: &mut Block) -> bool {
        let mut keep: Vec<bool> = block.iter_mut().rev().map(|statement| self.statement(statement)).collect();
        let any = keep.contains(&true);
        if self.sweep {
            block.retain(|_| keep.pop() == Some(true));
        }
        any
    }

    fn carried(&mut self, carried: &mut Vec<Carried>) -> bool {
        let live: Vec<Carried> = carried.iter().copied().filter(|it| self.is_live(it.current)).collect();
        self.mark(live.iter().flat_map(|it| [it.initial, it.next]));
        let any = !live.is_empty();
        if self.sweep {
            *carried = live;
        }
        any
    }

    fn statement(&mut self, statement: &mut Statement) -> bool {
        match statement {
            Statement::Define(value) if self.is_live(*value) => {
                let expression = &self.definitions[value.index()].1;
                if let Expression::Load(access) = expression
                    && let Buffer::Local(local) = access.buffer
                {
                    self.changed |= !std::mem::replace(&mut self.locals[local], true);
                }
                self.mark(expression.operands());
                true
            }
            Statement::Define(_) => false,
            Statement::Store(access, value) => {
                let live = !matches!(access.buffer, Buffer::Local(local) if !self.locals[local]);
                if live {
                    self.mark(access.index.values().chain([*value]));
                }
                live
            }
            Statement::For { body, reductions, .. } => {
                let mut any = false;
                reductions.retain_mut(|reduction| {
                    let live = reduction.results.iter().any(|&result| self.is_live(result));
                    if live {
                        let used = [&reduction.identity, &reduction.inputs, &reduction.combiner.outputs];
                        self.mark(used.into_iter().flatten().copied());
                        self.block(&mut reduction.combiner.body);
                    }
                    any |= live;
                    live || !self.sweep
                });
                self.block(body) | any
            }
            Statement::Serial { carried, body, scan, .. } => {
                if let Some(scan) = scan.as_mut().filter(|_| carried.iter().any(|it| self.is_live(it.current))) {
                    self.mark(carried.iter().map(|it| it.current).chain(scan.inputs.iter().copied()));
                    self.mark(scan.combiner.outputs.iter().chain(&scan.identity).copied());
                    self.block(&mut scan.combiner.body);
                }
                self.carried(carried) | self.block(body)
            }
            Statement::Update(update) if matches!(update.access.buffer, Buffer::Local(local) if !self.locals[local]) => {
                false
            }
            Statement::Update(update) => {
                self.mark(update.access.index.values().chain([update.value, update.condition]));
                self.mark(update.combiner.outputs.iter().copied());
                self.block(&mut update.combiner.body);
                true
            }
            Statement::While { carried, test, condition, body } => {
                self.mark([*condition]);
                self.carried(carried);
                self.block(body);
                self.block(test);
                true
            }
            Statement::If { condition, body, merges } => {
                let live: Vec<_> = merges.iter().copied().filter(|merge| self.is_live(merge.result)).collect();
                self.mark(live.iter().flat_map(|merge| [merge.taken, merge.skipped]));
                let any = self.block(body) | !live.is_empty();
                self.mark(any.then_some(*condition));
                if self.sweep {
                    *merges = live;
                }
                any
            }
        }
    }
}
