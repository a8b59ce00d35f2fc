//! Loops, branches and reductions.

use tenon_kernel::{
    Axis, Binary, Block, Buffer, Carried, Combiner, Comparison, Expression, Merge, Reduction, Scalar, Value,
};

use super::choice::unrolls;
use super::{Counter, Lanes, Strip, Vectorizer, written};
use crate::codegen::program::{Instruction, Limit, Operation, Vector};

/// What a loop's body does to its state.
type Step<'a, 'b> = &'b mut dyn FnMut(&mut Vectorizer<'a>, Vec<Lanes>) -> Vec<Lanes>;

/// A nest of independent loops, as it is being written.
struct Nest<'b> {
    body: &'b Block,
    reductions: &'b [Reduction],
    strip: Option<Strip>,
    written: Vec<Buffer>,
}

impl<'a> Vectorizer<'a> {
    /// Registers that start as `initial` and can be assigned. Within a strip they may come to differ between lanes.
    fn variables(&mut self, initial: &[Lanes]) -> Vec<Lanes> {
        let variable = |initial: &Lanes| {
            let registers = (0..self.register_count(initial.is_wide)).map(|_| self.writer.variable()).collect();
            Lanes { registers, is_wide: initial.is_wide, is_uniform: self.vector_axis.is_none() }
        };
        let variables: Vec<Lanes> = initial.iter().map(variable).collect();
        self.assign(&variables, initial);
        variables
    }

    /// Assigns all the variables at once.
    fn assign(&mut self, variables: &[Lanes], values: &[Lanes]) {
        let mut moves = Vec::new();
        for (variable, value) in variables.iter().zip(values) {
            let value = self.resize_mask(value, variable.is_wide);
            moves.extend(variable.registers.iter().enumerate().map(|(number, &to)| (to, value.register(number))));
        }
        moves.retain(|(to, from)| to != from);
        for position in 0..moves.len() {
            if moves[..position].iter().any(|&(to, _)| to == moves[position].1) {
                let saved = self.writer.variable();
                self.writer.copy(saved, std::mem::replace(&mut moves[position].1, saved));
            }
        }
        moves.into_iter().for_each(|(to, from)| self.writer.copy(to, from));
    }

    fn rebind(&mut self, variables: &[Lanes]) {
        variables.iter().flat_map(|variable| &variable.registers).for_each(|&register| self.writer.rebind(register));
    }

    /// Runs `step` with the axis's counter going from 0, or from the frame's bound, in steps of `width`.
    pub(super) fn count_along(
        &mut self,
        axis: Axis,
        width: usize,
        written: &[Buffer],
        state: Vec<Lanes>,
        step: Step<'a, '_>,
    ) -> Vec<Lanes> {
        let end = self.kernel.extent(axis) / width * width;
        let bounds = self.bounds(axis);
        if end == 0 {
            return state;
        }
        if end == width && bounds.is_none() {
            self.counters[axis.index()] = Counter::default();
            return step(self, state);
        }
        let variables = self.variables(&state);
        let (counter, top, exit) = (self.writer.variable_word(), self.writer.label(), self.writer.label());
        let limit = if let Some(position) = bounds {
            self.writer.push(Instruction::Parameter { to: counter, position });
            Limit::Word(self.writer.word(|to| Instruction::Parameter { to, position: position + 1 }))
        } else {
            self.writer.push(Instruction::Immediate { to: counter, value: 0 });
            Limit::Constant(end as i64)
        };
        self.writer.open(written, false);
        if bounds.is_some() {
            self.writer.push(Instruction::JumpUnlessLess { value: counter, limit, target: exit });
        }
        self.writer.push(Instruction::Label(top));
        self.writer.rebind_word(counter);
        self.rebind(&variables);
        self.counters[axis.index()] = Counter { word: Some(counter), constant: 0 };
        let next = step(self, variables.clone());
        self.assign(&variables, &next);
        self.writer.push(Instruction::Advance { counter, step: width as i32, limit, target: top });
        self.writer.push(Instruction::Label(exit));
        self.writer.close();
        self.rebind(&variables);
        variables
    }

    pub(super) fn independent_loop(&mut self, axes: &[Axis], body: &Block, reductions: &[Reduction]) {
        let strip = axes.first().and_then(|axis| self.strips.get(axis)).copied().filter(|_| self.vector_axis.is_none());
        let mut totals = self.get_all(reductions.iter().flat_map(|reduction| reduction.identity.iter().copied()));
        if let Some(strip) = strip {
            (self.vector_axis, self.count) = (Some(strip.axis), strip.width);
        }
        totals = self.nest(&Nest { body, reductions, strip, written: written(body) }, axes, totals);
        if strip.is_some() {
            totals = self.fold_lanes(reductions, totals);
            self.vector_axis = None;
        }
        self.set_all(reductions.iter().flat_map(|reduction| reduction.results.iter().copied()), &totals);
    }

    fn nest(&mut self, nest: &Nest, axes: &[Axis], totals: Vec<Lanes>) -> Vec<Lanes> {
        let Some((&axis, inner)) = axes.split_first() else {
            self.block(nest.body);
            return self.accumulate(nest.reductions, &totals);
        };
        let is_beside_lanes =
            self.vector_axis.is_some_and(|vector_axis| vector_axis != axis) && self.bounds(axis).is_none();
        if is_beside_lanes && inner.is_empty() && unrolls(self.kernel, axis, nest.body) {
            return (0..self.kernel.extent(axis) as i64).fold(totals, |totals, constant| {
                self.counters[axis.index()] = Counter { word: None, constant };
                self.nest(nest, inner, totals)
            });
        }
        let width = nest.strip.filter(|strip| strip.axis == axis).map_or(1, |strip| strip.width);
        let totals =
            self.count_along(axis, width, &nest.written, totals, &mut |this, totals| this.nest(nest, inner, totals));
        let (extent, rest) = (self.kernel.extent(axis), self.kernel.extent(axis) % width);
        if rest == 0 {
            return totals;
        }
        self.counters[axis.index()] = Counter { word: None, constant: (extent - rest) as i64 };
        self.count = rest;
        let partial = if let Some(position) = self.bounds(axis) {
            // Only the last task runs the remainder. A grid has no reductions, so no totals cross the jump.
            let (is_last, exit) =
                (self.writer.word(|to| Instruction::Parameter { to, position: position + 2 }), self.writer.label());
            let zero = self.writer.word(|to| Instruction::Immediate { to, value: 0 });
            self.writer.open(&nest.written, true);
            self.writer.push(Instruction::JumpUnlessLess { value: zero, limit: Limit::Word(is_last), target: exit });
            self.nest(nest, inner, Vec::new());
            self.writer.push(Instruction::Label(exit));
            self.writer.close();
            Vec::new()
        } else {
            self.nest(nest, inner, totals.clone())
        };
        self.count = width;
        totals.iter().zip(partial).map(|(total, partial)| self.take_first_lanes(rest, &partial, total)).collect()
    }

    /// `partial` in the first `count` lanes, and `whole` in the rest.
    fn take_first_lanes(&mut self, count: usize, partial: &Lanes, whole: &Lanes) -> Lanes {
        let outer = std::mem::replace(&mut self.count, count);
        let partial = self.resize_mask(partial, whole.is_wide);
        self.count = outer;
        let (is_wide, lanes) = (whole.is_wide, self.machine.lanes(whole.is_wide));
        let registers = (0..self.register_count(is_wide)).map(|number| match count.saturating_sub(number * lanes) {
            0 => whole.register(number),
            taken if taken >= lanes => partial.register(number),
            taken => {
                let mask = self.writer.lanes(is_wide, |lane| u64::from(lane < taken).wrapping_neg());
                self.writer.compute(Operation::Select, &[mask, partial.register(number), whole.register(number)])
            }
        });
        Lanes { registers: registers.collect(), is_wide, is_uniform: false }
    }

    /// Combines this iteration's inputs into the totals.
    fn accumulate(&mut self, reductions: &[Reduction], mut totals: &[Lanes]) -> Vec<Lanes> {
        let mut next = Vec::new();
        for reduction in reductions {
            let own = totals.split_off(..reduction.inputs.len()).unwrap_or_default();
            let (ty, combiner) = (self.kernel.scalar(reduction.inputs[0]), &reduction.combiner);
            let is_sum = *self.kernel.expression(combiner.outputs[0])
                == Expression::Binary(Binary::Add, combiner.left[0], combiner.right[0]);
            match *self.kernel.expression(reduction.inputs[0]) {
                Expression::Binary(Binary::Multiply, a, b) if is_sum && own.len() == 1 && ty.is_float() => {
                    let (a, b) = (self.get(a), self.get(b));
                    let operation = Operation::MultiplyAdd { ty, negate_product: false, negate_addend: false };
                    next.push(self.each(operation, &[&a, &b, &own[0]]));
                }
                _ => {
                    let inputs = self.get_all(reduction.inputs.iter().copied());
                    next.extend(self.combine(&reduction.combiner, own, &inputs));
                }
            }
        }
        next
    }

    pub(super) fn combine(&mut self, combiner: &Combiner, left: &[Lanes], right: &[Lanes]) -> Vec<Lanes> {
        self.set_all(combiner.left.iter().copied(), left);
        self.set_all(combiner.right.iter().copied(), right);
        self.block(&combiner.body);
        self.get_all(combiner.outputs.iter().copied())
    }

    /// Combines the two halves of the strip until one lane is left, and gives that as a uniform value.
    fn fold_lanes(&mut self, reductions: &[Reduction], mut totals: Vec<Lanes>) -> Vec<Lanes> {
        while self.count > 1 {
            self.count /= 2;
            let (lower, upper): (Vec<Lanes>, Vec<Lanes>) = totals.iter().map(|total| self.halves(total)).unzip();
            totals.clear();
            for reduction in reductions {
                let own = totals.len()..totals.len() + reduction.inputs.len();
                totals.extend(self.combine(&reduction.combiner, &lower[own.clone()], &upper[own]));
            }
        }
        let first = |total: &Lanes| {
            Lanes::uniform(
                self.writer.compute(Operation::Broadcast { is_wide: total.is_wide }, &[total.register(0)]),
                total.is_wide,
            )
        };
        totals.iter().map(first).collect()
    }

    /// The two halves of a value, which has twice the lanes of the current strip.
    fn halves(&mut self, whole: &Lanes) -> (Lanes, Lanes) {
        let with = |registers: &[_]| Lanes { registers: registers.into(), ..*whole };
        if whole.is_uniform {
            (whole.clone(), whole.clone())
        } else if self.count >= self.machine.lanes(whole.is_wide) {
            let (lower, upper) = whole.registers.split_at(self.register_count(whole.is_wide));
            (with(lower), with(upper))
        } else {
            let bytes = self.count * if whole.is_wide { 8 } else { 4 };
            (whole.clone(), with(&[self.writer.compute(Operation::MoveDown(bytes as u8), &whole.registers[..1])]))
        }
    }

    pub(super) fn serial_loop(&mut self, axis: Axis, carried: &[Carried], body: &Block) {
        let initial = self.get_all(carried.iter().map(|variable| variable.initial));
        let outer = self.serial_axis;
        self.serial_axis = self.vector_axis.is_none().then_some(axis);
        let last = self.count_along(axis, 1, &written(body), initial, &mut |this, current| {
            this.set_all(carried.iter().map(|variable| variable.current), &current);
            this.block(body);
            this.get_all(carried.iter().map(|variable| variable.next))
        });
        self.serial_axis = outer;
        self.set_all(carried.iter().map(|variable| variable.current), &last);
    }

    pub(super) fn while_loop(&mut self, carried: &[Carried], test: &Block, condition: Value, body: &Block) {
        let initial = self.get_all(carried.iter().map(|variable| variable.initial));
        let variables = self.variables(&initial);
        let (top, exit) = (self.writer.label(), self.writer.label());
        self.writer.open(&[written(test), written(body)].concat(), false);
        self.writer.push(Instruction::Label(top));
        self.rebind(&variables);
        self.set_all(carried.iter().map(|variable| variable.current), &variables);
        self.block(test);
        let mask = self.get(condition).register(0);
        self.writer.push(Instruction::JumpIfNone { mask, target: exit });
        self.block(body);
        let next = self.get_all(carried.iter().map(|variable| variable.next));
        self.assign(&variables, &next);
        self.writer.push(Instruction::Jump(top));
        self.writer.push(Instruction::Label(exit));
        self.writer.close();
        self.rebind(&variables);
    }

    /// For an integer comparison with a constant: a mask with some lane true if `condition` holds anywhere in the
    /// strip. Comparing only the minimum or maximum of the registers saves one comparison per register.
    fn any_by_extreme(&mut self, condition: Value) -> Option<Vector> {
        let &Expression::Compare(Comparison::Less, a, b) = self.kernel.expression(condition) else { return None };
        let (side, op) = match [a, b].map(|it| self.kernel.constant(it)) {
            _ if self.kernel.scalar(a) != Scalar::I32 => return None,
            [_, Some(_)] => (0, Binary::Lesser),
            [Some(_), _] => (1, Binary::Greater),
            _ => return None,
        };
        let sides = [a, b].map(|it| self.get(it));
        let mut operands = sides.each_ref().map(|it| it.register(0));
        let extreme = Operation::Binary(op, Scalar::I32);
        operands[side] = sides[side].registers.iter().copied().reduce(|a, b| self.writer.compute(extreme, &[a, b]))?;
        Some(self.writer.compute(Operation::Compare(Comparison::Less, Scalar::I32), &operands))
    }

    /// If the condition `is_pending`, it has not been computed yet, and its lanes are needed only inside the branch.
    pub(super) fn branch(&mut self, condition: Value, is_pending: bool, body: &Block, merges: &[Merge]) {
        let skipped = self.get_all(merges.iter().map(|merge| merge.skipped));
        let (variables, exit) = (self.variables(&skipped), self.writer.label());
        let lanes = |this: &mut Self| if is_pending { this.evaluate(condition) } else { this.get(condition) };
        let mask = self.any_by_extreme(condition).unwrap_or_else(|| {
            let (registers, or) = (lanes(self).registers, Operation::Binary(Binary::Or, Scalar::I32));
            registers[1..].iter().fold(registers[0], |a, &b| self.writer.compute(or, &[a, b]))
        });
        self.writer.open(&written(body), !merges.is_empty());
        self.writer.push(Instruction::JumpIfNone { mask, target: exit });
        let is_taken = lanes(self);
        self.set_all([condition], std::slice::from_ref(&is_taken));
        self.block(body);
        let taken = self.get_all(merges.iter().map(|merge| merge.taken));
        let merged: Vec<Lanes> =
            taken.iter().zip(&skipped).map(|(taken, skipped)| self.select(&is_taken, taken, skipped)).collect();
        self.assign(&variables, &merged);
        self.writer.push(Instruction::Label(exit));
        self.writer.close();
        self.set_all(merges.iter().map(|merge| merge.result), &variables);
        // What was computed inside is not valid here. If nothing later uses the condition, this is dropped.
        self.values[condition.index()] = lanes(self);
    }
}
