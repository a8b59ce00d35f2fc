//! The accumulators of reductions, and the loops that feed them.

use tenon_ir::{BinaryOp, ElementType, Function, Instruction, Literal, Operation};
use tenon_kernel::{Axis, Binary, Builder, Carried, Expression, Index, Scan, Statement, Value as Element};

use super::{Lowering, scalar};
use crate::combiner::{MAX_ROUNDINGS, ORDERED_TERMS, is_idempotent, monoids};

/// A long row is summed in at least this many vector registers at once, to hide the latency of an addition.
const REGISTERS_PER_SUM: usize = 2;
/// A result of 16 bits or fewer is coarse enough to tolerate this many times more roundings in its accumulator.
const NARROW_SLACK: usize = 32;
/// Limits on the trip count and total cost of a fully unrolled loop. Unrolling keeps values in registers but grows the
/// code, so more is allowed inside a whole loop, where latency matters most.
const MAX_UNROLL: usize = 4;
const MAX_UNROLL_IN_LOOP: usize = 16;
const MAX_UNROLLED_COST: usize = 512;

/// How one reduction accumulates.
pub(super) struct Reducer<'a> {
    combiner: &'a Function,
    /// For plain arithmetic, each accumulator's operation.
    monoids: Option<Vec<BinaryOp>>,
    /// Each result's type, and its accumulator's: sums and products of narrow floats are kept in `F32`, and long sums
    /// in `F64`.
    types: Vec<(ElementType, ElementType)>,
    pub initial: Vec<Element>,
    /// The starting value of each lane's partial result. It differs from `initial` if that must be combined only once.
    identity: Vec<Element>,
}

impl Reducer<'_> {
    fn may_regroup(&self, terms: usize) -> bool {
        self.monoids.is_some() || terms > ORDERED_TERMS
    }

    /// Whether the combiner is plain arithmetic that can be reassociated with no visible change in the results.
    fn is_exact(&self) -> bool {
        let is_exact = |(op, &(own, wide)): (&BinaryOp, &(ElementType, ElementType))| match op {
            _ if own == ElementType::Bool => false,
            BinaryOp::Add | BinaryOp::Multiply if own.is_float() => own != wide && wide == ElementType::F64,
            _ => true,
        };
        self.monoids.as_ref().is_some_and(|ops| ops.iter().zip(&self.types).all(is_exact))
    }

    pub fn accumulator_types(&self) -> impl Iterator<Item = ElementType> {
        self.types.iter().map(|&(_, wide)| wide)
    }

    /// Like [`combine`](Self::combine), but adds a float product with one rounding, as a backend's own reductions do.
    pub fn accumulate(&self, builder: &mut Builder, totals: &[Element], terms: &[Element]) -> Vec<Element> {
        let mut next = self.combine(builder, totals, terms);
        for (at, &op) in self.monoids.iter().flatten().enumerate() {
            if let Expression::Binary(Binary::Multiply, a, b) = *builder.kernel().expression(terms[at])
                && op == BinaryOp::Add
                && self.types[at].1.is_float()
            {
                next[at] = builder.multiply_add(a, b, totals[at]);
            }
        }
        next
    }

    /// Converts terms to the accumulators' types.
    pub fn enter(&self, builder: &mut Builder, terms: &[Element]) -> Vec<Element> {
        self.types.iter().zip(terms).map(|(&(own, wide), &term)| scalar::convert(builder, own, wide, term)).collect()
    }

    /// Converts accumulators to the results' types.
    pub fn leave(&self, builder: &mut Builder, totals: &[Element]) -> Vec<Element> {
        self.types.iter().zip(totals).map(|(&(own, wide), &total)| scalar::convert(builder, wide, own, total)).collect()
    }

    pub fn combine(&self, builder: &mut Builder, left: &[Element], right: &[Element]) -> Vec<Element> {
        let Some(monoids) = &self.monoids else { return scalar::call(builder, self.combiner, &[left, right].concat()) };
        let combine = |(at, &op): (usize, &BinaryOp)| {
            scalar::apply(builder, &Operation::Binary(op), &[self.types[at].1; 2], &[left[at], right[at]])
        };
        monoids.iter().enumerate().map(combine).collect()
    }
}

/// Gives each reducer's terms for one iteration.
pub(super) type Terms<'a, 'b> = &'b mut dyn FnMut(&mut Lowering<'a>, Index) -> Vec<Vec<Element>>;

/// Gives the next state, from an iteration's number and its state.
type Step<'a, 'b> = &'b mut dyn FnMut(&mut Lowering<'a>, Index, &[Element]) -> Vec<Element>;

/// Gives the next totals and the terms that went into them.
type ScanStep<'a, 'b> = &'b mut dyn FnMut(&mut Lowering<'a>, Index, &[Element]) -> (Vec<Element>, Vec<Element>);

impl<'a> Lowering<'a> {
    /// The reducer for `terms` terms per result. If they `are_adjacent` and unordered, they are divided among SIMD
    /// lanes or threads, so each accumulator rounds fewer times.
    pub(super) fn reducer(&mut self, instruction: &'a Instruction, terms: usize, are_adjacent: bool) -> Reducer<'a> {
        let hardware = &self.frame.fusion.target.hardware;
        let sharers =
            if are_adjacent { hardware.block_threads.max(REGISTERS_PER_SUM * hardware.vector_lanes) } else { 1 };
        let combiner: &Function = instruction.operation.functions()[0];
        let monoids = monoids(combiner);
        let initial_values = &instruction.operands[instruction.results.len()..];
        let types = |(at, &value)| {
            let own = self.ty(value).element;
            let most_terms = MAX_ROUNDINGS * sharers * if own.bits() < 32 { NARROW_SLACK } else { 1 };
            let wide = match monoids.as_ref().filter(|_| own.is_float()).map(|ops| ops[at]) {
                Some(BinaryOp::Add) if terms > most_terms => ElementType::F64,
                Some(BinaryOp::Add | BinaryOp::Multiply) if own.bits() < 32 => ElementType::F32,
                _ => own,
            };
            (own, wide)
        };
        let types = initial_values.iter().enumerate().map(types).collect();
        let mut reducer = Reducer { combiner, monoids, types, initial: Vec::new(), identity: Vec::new() };
        let initial = self.elements(initial_values, &Index::default());
        reducer.initial = reducer.enter(&mut self.builder, &initial);
        reducer.identity = reducer.initial.clone();
        for (at, &op) in reducer.monoids.iter().flatten().enumerate() {
            if !is_idempotent(op, self.frame.fusion.function.constant(initial_values[at])) {
                let identity =
                    Literal::from_f64(reducer.types[at].1, if op == BinaryOp::Multiply { 1.0 } else { -0.0 });
                reducer.identity[at] = scalar::constant(&mut self.builder, &identity, 0);
            }
        }
        reducer
    }

    /// Whether to unroll a loop fully, which keeps what it computes in registers.
    fn unrolls(&self, count: usize, cost: usize) -> bool {
        let limit = if self.is_within_loop { MAX_UNROLL_IN_LOOP } else { MAX_UNROLL };
        count == 1 || (count <= limit && count.saturating_mul(cost) <= MAX_UNROLLED_COST)
    }

    /// Runs `body` for each of `count` independent iterations of the given cost.
    pub(super) fn each(&mut self, count: usize, cost: usize, mut body: impl FnMut(&mut Self, Index)) {
        self.reduce(count, cost, &[], &mut |this, iteration| {
            body(this, iteration);
            Vec::new()
        });
    }

    /// Reduces the terms of `count` independent iterations, in any order. Gives each reducer's accumulators.
    pub(super) fn reduce(
        &mut self,
        count: usize,
        cost: usize,
        reducers: &[Reducer],
        terms: Terms<'a, '_>,
    ) -> Vec<Vec<Element>> {
        if self.unrolls(count, cost) {
            let mut totals: Vec<_> = reducers.iter().map(|reducer| reducer.initial.clone()).collect();
            for iteration in 0..count {
                for ((reducer, total), terms) in
                    reducers.iter().zip(&mut totals).zip(terms(self, Index::from(iteration as i64)))
                {
                    let terms = reducer.enter(&mut self.builder, &terms);
                    *total = reducer.combine(&mut self.builder, total, &terms);
                }
            }
            return totals;
        }
        let (axes, iteration) = self.space(count);
        let (body, inputs) = self.block(|this| {
            let terms = terms(this, iteration);
            reducers
                .iter()
                .zip(terms)
                .map(|(reducer, terms)| reducer.enter(&mut this.builder, &terms))
                .collect::<Vec<_>>()
        });
        let reduction = |(reducer, inputs): (&Reducer, _)| {
            self.builder.reduction(reducer.identity.clone(), inputs, |builder, left, right| {
                reducer.combine(builder, left, right)
            })
        };
        let reductions: Vec<_> = reducers.iter().zip(inputs).map(reduction).collect();
        let totals: Vec<_> = reductions.iter().map(|reduction| reduction.results.clone()).collect();
        self.builder.push(Statement::For { axes, body, reductions });
        let finish = |(reducer, total): (&Reducer, Vec<Element>)| {
            if reducer.identity == reducer.initial {
                total
            } else {
                reducer.combine(&mut self.builder, &reducer.initial, &total)
            }
        };
        reducers.iter().zip(totals).map(finish).collect()
    }

    /// Runs `step` for each of `count` iterations in order. It maps the state to the next one. Gives the last state.
    pub(super) fn in_order(
        &mut self,
        count: usize,
        cost: usize,
        initial: &[Element],
        step: Step<'a, '_>,
    ) -> Vec<Element> {
        if self.unrolls(count, cost) {
            return (0..count)
                .fold(initial.into(), |state, iteration| step(self, Index::from(iteration as i64), &state));
        }
        let (axes, iteration) = self.space(count);
        self.nest(&axes, initial, &mut |this, state| step(this, iteration.clone(), state))
    }

    /// Like [`in_order`](Self::in_order) for a running total, where `step` also gives the terms that it combined in.
    pub(super) fn scan(
        &mut self,
        count: usize,
        cost: usize,
        reducer: &Reducer,
        step: ScanStep<'a, '_>,
    ) -> Vec<Element> {
        let initial = &reducer.initial;
        // A parallel scan reassociates. A CPU uses one only where that is exact, but a GPU has no fast alternative.
        let regroups = if self.frame.fusion.target.hardware.has_thread_blocks() {
            reducer.may_regroup(count)
        } else {
            reducer.is_exact()
        };
        if !regroups || self.unrolls(count, cost) {
            return self.in_order(count, cost, initial, &mut |this, iteration, totals| step(this, iteration, totals).0);
        }
        let (axes, iteration) = self.space(count);
        let &[axis] = &axes[..] else {
            return self.nest(&axes, initial, &mut |this, totals| step(this, iteration.clone(), totals).0);
        };
        let current = self.builder.bound_like(initial);
        let (body, (next, inputs)) = self.block(|this| step(this, iteration, &current));
        let combiner = self.builder.combiner(&inputs, |builder, left, right| reducer.combine(builder, left, right));
        let (carried, scan) = (
            Carried::zip(initial, &current, &next),
            Some(Box::new(Scan { identity: reducer.identity.clone(), inputs, combiner })),
        );
        self.builder.push(Statement::Serial { axis, carried, body, scan });
        current
    }

    fn nest(
        &mut self,
        axes: &[Axis],
        initial: &[Element],
        step: &mut dyn FnMut(&mut Self, &[Element]) -> Vec<Element>,
    ) -> Vec<Element> {
        let Some((&axis, inner)) = axes.split_first() else { return step(self, initial) };
        let current = self.builder.bound_like(initial);
        let (body, next) = self.block(|this| this.nest(inner, &current, step));
        self.builder.push(Statement::Serial {
            axis,
            carried: Carried::zip(initial, &current, &next),
            body,
            scan: None,
        });
        current
    }
}
