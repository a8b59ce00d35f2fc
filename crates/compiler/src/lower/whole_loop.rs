//! A loop with a small body, inside one kernel. Its smallest variables stay in registers.

use rustc_hash::FxHashMap;
use tenon_ir::Value;
use tenon_kernel::{Access, Carried, Cell, Index, Statement, Value as Element};

use super::{Frame, Home, Lowering, scalar};
use crate::fuse::{Fusion, Role, Root, Task, overwritable, stages};

/// A variable of at most this many elements is kept in registers.
const IN_REGISTERS: usize = 4;

/// One of a loop's operands.
struct Variable {
    home: Home,
    /// Its elements in the current iteration, if they are in registers.
    current: Vec<Element>,
    is_carried: bool,
}

fn positions(count: usize) -> impl Iterator<Item = Index> {
    (0..count as i64).map(Index::from)
}

impl<'a> Lowering<'a> {
    pub(super) fn whole_loop(&mut self, root: &Root) {
        let fusion = self.frame.fusion;
        let instruction = &fusion.function.instructions()[root.position];
        let Role::Loop(nested) = &fusion.roles[root.position] else { unreachable!("only a whole loop is a root") };
        let (mut variables, mut initial) = (Vec::new(), Vec::new());
        for (position, &operand) in instruction.operands.iter().enumerate() {
            let elements = self.ty(operand).elements();
            variables.push(match instruction.results.get(position) {
                None => Variable { home: self.home(operand), current: Vec::new(), is_carried: false },
                Some(&result) if elements <= IN_REGISTERS => {
                    let first: Vec<_> = positions(elements).map(|at| self.element(operand, &at)).collect();
                    initial.extend(&first);
                    let home = self.local(result, &Index::default(), 1);
                    Variable { home, current: self.builder.bound_like(&first), is_carried: true }
                }
                Some(&result) => {
                    if !root.updates.iter().any(|&(_, updated)| updated == result) {
                        self.copy(operand, result, root.cost);
                    }
                    Variable { home: self.home(result), current: Vec::new(), is_carried: true }
                }
            });
        }

        let was_within_loop = std::mem::replace(&mut self.is_within_loop, true);
        let (test, condition) =
            self.within(&nested[0], &variables, false, |this, results| this.element(results[0], &Index::default()));
        let (body, next) = self.within(&nested[1], &variables, true, |this, results| this.carry(results, &variables));
        self.is_within_loop = was_within_loop;

        let current: Vec<Element> = variables.iter().flat_map(|variable| variable.current.clone()).collect();
        self.builder.push(Statement::While { carried: Carried::zip(&initial, &current, &next), test, condition, body });
        for (variable, &result) in variables.iter().zip(&instruction.results) {
            positions(IN_REGISTERS)
                .zip(&variable.current)
                .for_each(|(at, &element)| self.produce(result, &at, element));
        }
    }

    /// A block that runs one of the loop's functions, and then `finish` on its results.
    fn within<T>(
        &mut self,
        fusion: &'a Fusion<'a>,
        variables: &[Variable],
        may_write: bool,
        finish: impl FnOnce(&mut Self, &[Value]) -> T,
    ) -> (tenon_kernel::Block, T) {
        let outer = std::mem::replace(&mut self.frame, Frame::new(fusion));
        let result = self.block(|this| {
            for (variable, &parameter) in variables.iter().zip(fusion.function.parameters()) {
                this.frame.homes.insert(parameter, variable.home.clone());
                // The stores serve reads at dynamic positions. If there are no such reads, the stores are dropped.
                positions(IN_REGISTERS)
                    .zip(&variable.current)
                    .for_each(|(at, &element)| this.produce(parameter, &at, element));
            }
            this.tasks(if may_write { variables.iter().take_while(|variable| variable.is_carried).count() } else { 0 });
            finish(this, fusion.function.results())
        });
        self.frame = outer;
        result
    }

    /// Writes every kernel of the current function, one after another and each as a single row. The first
    /// `carried` parameters may be overwritten.
    fn tasks(&mut self, carried: usize) {
        let fusion = self.frame.fusion;
        let (carried, read_only) = fusion.function.parameters().split_at(carried);
        let mut last_uses = FxHashMap::default();
        for (task_index, task) in fusion.tasks.iter().enumerate() {
            last_uses.extend(fusion.inputs(task).into_iter().map(|input| (input, task_index)));
        }
        let results = fusion.function.results().iter().map(|&result| fusion.source(result));
        last_uses.extend(results.clone().chain(read_only.iter().copied()).map(|value| (value, usize::MAX)));
        for (task_index, task) in fusion.tasks.iter().enumerate() {
            let Task::Kernel(group) = task else { unreachable!("a whole loop has only kernels") };
            let stages = stages(fusion, &group.roots, 1);
            for &(source, result) in group.roots.iter().flat_map(|root| &root.updates) {
                let home = self.home(source);
                if last_uses[&source] == task_index && overwritable(fusion, &stages, 1, result, source) {
                    last_uses.insert(source, usize::MAX);
                    self.frame.homes.insert(result, home);
                } else {
                    let copy = self.local(result, &Index::default(), 1);
                    self.move_array(result, &home, &copy);
                    self.frame.homes.insert(result, copy);
                }
            }
            for (&parameter, result) in carried.iter().zip(results.clone()) {
                if last_uses.get(&parameter).is_none_or(|&last| last <= task_index)
                    && !self.frame.homes.contains_key(&result)
                    && overwritable(fusion, &stages, 1, result, parameter)
                {
                    last_uses.insert(parameter, usize::MAX);
                    let home = self.home(parameter);
                    self.frame.homes.insert(result, home);
                }
            }
            self.place_locals(&group.roots, &Index::default(), 1);
            stages.iter().for_each(|stage| self.stage(stage, &Index::default(), 1));
        }
    }

    /// Moves the body's results into the variables. Gives the next elements of those in registers.
    fn carry(&mut self, results: &[Value], variables: &[Variable]) -> Vec<Element> {
        let (mut next, mut moves) = (Vec::new(), Vec::new());
        for (variable, &result) in variables.iter().zip(results) {
            next.extend(positions(variable.current.len()).map(|at| self.element(result, &at)));
            if !variable.current.is_empty() {
                continue;
            }
            let mut from = self.home(result);
            if from == variable.home {
                continue;
            }
            // The source is another loop variable, which an earlier move may overwrite, so save it first.
            if variables.iter().any(|other| other.is_carried && other.home == from) {
                let saved = self.local(result, &Index::default(), 1);
                self.move_array(result, &from, &saved);
                from = saved;
            }
            moves.push((result, from, &variable.home));
        }
        moves.into_iter().for_each(|(result, from, to)| self.move_array(result, &from, to));
        next
    }

    /// Copies an array of the type of `value` between two homes.
    fn move_array(&mut self, value: Value, from: &Home, to: &Home) {
        let cell: Cell = scalar::cell(self.ty(value).element);
        self.each(self.ty(value).elements(), 1, |this, index| {
            let moved = this.builder.load(Access { buffer: from.buffer, cell, index: index.clone() });
            this.builder.store(Access { buffer: to.buffer, cell, index }, moved);
        });
    }
}
