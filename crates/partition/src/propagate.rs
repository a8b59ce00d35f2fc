//! Sharding propagation: gives every value a layout, by applying the operations' rules until a fixed point.
//!
//! A layout only ever gains digits, so the first to arrive wins and the order matters. Elementwise operations, reshapes
//! and transposes propagate first, in both directions. Then the rest propagate forwards in program order, so that the
//! batch's sharding reaches the activations before the weights' can. Only then do they propagate backwards.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tenon_ir::{Annotation, Axis, Border, Function, Instruction, Operation, Sharding, TensorType, Value};

use crate::grid::Grid;
use crate::layout::{Digit, DigitSet, ShardLayout, has, set_of};
use crate::rules::{Role, Rule, rule};
use crate::{Error, Result};

/// The deepest expression that still counts as a formula. It bounds the work that is repeated for each layout, and the
/// recursion that emits it.
const MAX_FORMULA_DEPTH: u8 = 24;

/// A value's layout so far, with limits on the digits that propagation may add.
#[derive(Clone)]
pub struct LayoutConstraint {
    pub layout: ShardLayout,
    /// A bit for each dimension that may be cut further.
    open: u64,
    forbidden: DigitSet,
}

impl LayoutConstraint {
    pub fn open(rank: usize) -> Self {
        Self { layout: ShardLayout::whole(rank), open: u64::MAX, forbidden: 0 }
    }

    pub fn closed(layout: ShardLayout) -> Self {
        Self { layout, open: 0, forbidden: 0 }
    }

    /// As much of a sharding as divides the shape.
    pub fn of(sharding: &Sharding, shape: &[usize], grid: &Grid) -> Self {
        let mut layout = grid.layout_like(sharding);
        layout.cuts.iter_mut().zip(shape).for_each(|(cut, &size)| cut.truncate(grid.dividing(cut, size).len()));
        if grid.layout_of(sharding).is_none() {
            return Self::closed(layout);
        }
        let open = sharding.cuts.iter().enumerate().map(|(dimension, cut)| u64::from(cut.is_open) << dimension).sum();
        Self { layout, open, forbidden: grid.digits_of(&sharding.replicated).map_or(0, |digits| set_of(&digits)) }
    }
}

/// A position in [`Layouts::slots`].
pub type Slot = usize;

/// The slots of one function, where it is used.
#[derive(Default)]
pub struct Scope {
    /// The slot of each value, or `None` for a formula.
    pub values: Vec<Option<Slot>>,
    /// The scopes of nested functions, by the position of the instruction that holds them.
    pub nested: FxHashMap<usize, Vec<Scope>>,
    /// The layout of the whole array at the border of a manual region, by the position of its annotation.
    pub borders: FxHashMap<usize, Slot>,
}

pub struct Layouts {
    pub slots: Vec<ShardLayout>,
    pub main: Scope,
    pub parameters: Vec<Slot>,
    pub results: Vec<Slot>,
}

/// A phase of propagation, and its direction. Pending work of an earlier phase always runs first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    EarlyForwards,
    EarlyBackwards,
    Forwards,
    AllDirections,
}

const EARLY: &[Phase] = &[Phase::EarlyForwards, Phase::EarlyBackwards];

/// An edge of the propagation graph: a rule, applied to the slots of its operands and results.
struct Edge {
    rule: Rule,
    slots: Vec<Option<Slot>>,
    operands: usize,
    /// The arrays in order of priority, for when their layouts conflict.
    precedence: Vec<usize>,
    phases: &'static [Phase],
}

struct Graph<'a> {
    grid: &'a Grid,
    constraints: Vec<LayoutConstraint>,
    edges: Vec<Edge>,
    groups: FxHashMap<i64, (Slot, TensorType)>,
}

pub fn propagate(
    main: &Function,
    parameters: &[LayoutConstraint],
    results: &[LayoutConstraint],
    grid: &Grid,
) -> Result<Layouts> {
    let mut graph = Graph { grid, constraints: Vec::new(), edges: Vec::new(), groups: FxHashMap::default() };
    let [parameters, results] =
        [parameters, results].map(|all| all.iter().map(|it| graph.slot(it.clone())).collect::<Vec<_>>());
    let main = graph.function(main, &parameters, &results)?;
    graph.run_to_fixed_point();
    Ok(Layouts {
        slots: graph.constraints.into_iter().map(|constraint| constraint.layout).collect(),
        main,
        parameters,
        results,
    })
}

/// For each value, whether it is a formula: a short expression of constants and iotas. A formula gets no slot, so that
/// shardings do not propagate between its users.
fn formulas(function: &Function) -> Vec<bool> {
    let mut lengths = vec![None; function.value_count()];
    for Instruction { operation, operands, results, .. } in function.instructions() {
        if operation.is_elementwise()
            || matches!(operation, Operation::Constant(_) | Operation::Iota { .. } | Operation::Broadcast { .. })
        {
            let longest = operands.iter().try_fold(0, |longest: u8, it| Some(longest.max(lengths[it.index()]?)));
            lengths[results[0].index()] = longest.filter(|&it| it < MAX_FORMULA_DEPTH).map(|it| it + 1);
        }
        if matches!(operation, Operation::Annotate(it) if matches!(**it, Annotation::Group(_))) {
            lengths[operands[0].index()] = None;
        }
    }
    lengths.iter().map(Option::is_some).collect()
}

impl Graph<'_> {
    fn slot(&mut self, constraint: LayoutConstraint) -> Slot {
        self.constraints.push(constraint);
        self.constraints.len() - 1
    }

    fn open_slots(&mut self, function: &Function, values: &[Value]) -> Vec<Slot> {
        values.iter().map(|&value| self.slot(LayoutConstraint::open(function.ty(value).rank()))).collect()
    }

    /// Links two slots of one shape.
    fn tie(&mut self, from: Option<Slot>, to: Slot, shape: &[usize], phases: &'static [Phase]) {
        if from.is_some() && !shape.is_empty() {
            let mut rule = Rule::new([shape.len(); 2].into_iter());
            shape.iter().enumerate().for_each(|(it, &size)| rule.add(size, Role::Independent, [(0, it), (1, it)]));
            self.edges.push(Edge { rule, slots: vec![from, Some(to)], operands: 1, precedence: vec![0, 1], phases });
        }
    }

    /// Ties a value to the loop variable, branch argument or result that receives it. A receiver with no constraint yet
    /// also inherits the value's unreduced digits.
    fn tie_with_unreduced(&mut self, from: Option<Slot>, to: Slot, shape: &[usize]) {
        self.tie(from, to, shape, EARLY);
        if let Some(ShardLayout { unreduced, reduction, .. }) = from.map(|from| &self.constraints[from].layout)
            && self.constraints[to].open == u64::MAX
            && self.constraints[to].layout.used() == 0
        {
            self.constraints[to].layout = self.constraints[to].layout.with_unreduced(*unreduced, *reduction);
        }
    }

    /// `results` has a slot for each of the first results, which are tied to those slots.
    fn function(&mut self, function: &Function, parameters: &[Slot], results: &[Slot]) -> Result<Scope> {
        let mut scope = Scope { values: vec![None; function.value_count()], ..Scope::default() };
        function
            .parameters()
            .iter()
            .zip(parameters)
            .for_each(|(value, &slot)| scope.values[value.index()] = Some(slot));
        let is_formula = formulas(function);
        for (position, instruction) in function.instructions().iter().enumerate() {
            if !instruction.results.first().is_some_and(|result| is_formula[result.index()]) {
                let slots = self.instruction(function, position, &mut scope)?;
                instruction
                    .results
                    .iter()
                    .zip(slots)
                    .for_each(|(value, slot)| scope.values[value.index()] = Some(slot));
            }
        }
        for (&value, &slot) in function.results().iter().zip(results) {
            self.tie_with_unreduced(scope.values[value.index()], slot, &function.ty(value).shape);
        }
        Ok(scope)
    }

    /// Gives the slots of the instruction's results.
    fn instruction(&mut self, function: &Function, position: usize, scope: &mut Scope) -> Result<Vec<Slot>> {
        let instruction = &function.instructions()[position];
        let Instruction { operation, operands, results, .. } = instruction;
        let sources: Vec<Option<Slot>> = operands.iter().map(|operand| scope.values[operand.index()]).collect();
        let mut pass_on = |skipped: usize| {
            let slots = self.open_slots(function, &operands[skipped..]);
            for ((&operand, &source), &slot) in operands.iter().zip(&sources).skip(skipped).zip(&slots) {
                self.tie_with_unreduced(source, slot, &function.ty(operand).shape);
            }
            slots
        };
        Ok(match operation {
            Operation::Barrier => pass_on(0),
            Operation::While { condition, body } => {
                let variables = pass_on(0);
                let carried = &variables[..results.len()];
                let nested =
                    vec![self.function(condition, &variables, &[])?, self.function(body, &variables, carried)?];
                scope.nested.insert(position, nested);
                carried.into()
            }
            Operation::Case(branches) => {
                let (arguments, slots) = (pass_on(1), self.open_slots(function, results));
                let nested = branches.iter().map(|branch| self.function(branch, &arguments, &slots));
                scope.nested.insert(position, nested.collect::<Result<_>>()?);
                slots
            }
            Operation::Annotate(annotation) => {
                let types = [operands[0], results[0]].map(|value| function.ty(value));
                let (result, border) = self.annotation(annotation, sources[0], types)?;
                scope.borders.extend(border.map(|slot| (position, slot)));
                vec![result]
            }
            _ => {
                let slots = self.open_slots(function, results);
                self.add_edge(
                    function,
                    instruction,
                    sources.into_iter().chain(slots.iter().copied().map(Some)).collect(),
                );
                slots
            }
        })
    }

    fn add_edge(&mut self, function: &Function, instruction: &Instruction, slots: Vec<Option<Slot>>) {
        let rule = rule(function, instruction, self.grid);
        if rule.factors.iter().all(|factor| factor.size == 1) {
            return;
        }
        let Instruction { operation, operands, results, .. } = instruction;
        let sizes: Vec<usize> = operands.iter().chain(results).map(|&it| function.ty(it).elements()).collect();
        let phases = match operation {
            Operation::Broadcast { .. } if sizes[0] < sizes[1] => &[Phase::EarlyBackwards, Phase::Forwards],
            Operation::Broadcast { .. } | Operation::Reshape(_) | Operation::Transpose(_) => EARLY,
            Operation::Bitcast(_) | Operation::Place(_) => EARLY,
            _ if operation.is_elementwise() => &[Phase::EarlyForwards, Phase::EarlyBackwards, Phase::AllDirections][..],
            _ => &[Phase::Forwards, Phase::AllDirections],
        };
        // The larger array has priority, since it costs more to move. But a gather follows its indices, which carry the
        // batch's sharding.
        let mut precedence: Vec<usize> = (0..sizes.len()).collect();
        precedence.sort_by_key(|&it| (it != 1 || !matches!(operation, Operation::Gather { .. }), Reverse(sizes[it])));
        self.edges.push(Edge { rule, slots, operands: operands.len(), precedence, phases });
    }

    /// Gives the slot of the result, and that of the whole array if this is a border.
    fn annotation(
        &mut self,
        annotation: &Annotation,
        source: Option<Slot>,
        [operand, result]: [&TensorType; 2],
    ) -> Result<(Slot, Option<Slot>)> {
        let constraint = match annotation {
            Annotation::Constraint(sharding) => LayoutConstraint::of(sharding, &result.shape, self.grid),
            _ => LayoutConstraint::open(result.rank()),
        };
        let slot = self.slot(constraint);
        match annotation {
            Annotation::Constraint(_) => self.tie(source, slot, &operand.shape, EARLY),
            Annotation::Barrier { forwards, backwards } => {
                self.tie(source, slot, &operand.shape, &EARLY[usize::from(!forwards)..1 + usize::from(*backwards)]);
            }
            Annotation::Group(number) => {
                let (shared, ty) = self.groups.entry(*number).or_insert_with(|| (slot, operand.clone())).clone();
                if ty.shape != operand.shape {
                    return Err(Error::Invalid(format!("sharding group {number} has both {ty} and {operand}")));
                }
                self.tie(source, shared, &operand.shape, EARLY);
            }
            Annotation::Enter(border) => {
                let whole = self.border(border, Some(slot), operand)?;
                self.tie(source, whole, &operand.shape, EARLY);
                return Ok((slot, Some(whole)));
            }
            Annotation::Leave(border) => {
                let whole = self.border(border, source, result)?;
                self.tie_with_unreduced(Some(whole), slot, &result.shape);
                return Ok((slot, Some(whole)));
            }
        }
        Ok((slot, None))
    }

    /// Makes the slot of the whole array, and links what it has beyond the manual axes to the slot `inside`.
    fn border(&mut self, border: &Border, inside: Option<Slot>, whole: &TensorType) -> Result<Slot> {
        let mut constraint = LayoutConstraint::of(&border.sharding, &whole.shape, self.grid);
        let manual = self.grid.digits_of(&border.manual).filter(|_| self.grid.layout_of(&border.sharding).is_some());
        if Axis::count(&border.manual) == self.grid.devices.partitions {
            return Ok(self.slot(LayoutConstraint::closed(constraint.layout)));
        }
        let Some(manual) = manual else {
            let reason =
                "a region is manual along only some axes of a mesh whose devices are ordered unlike the others'";
            return Err(Error::Unsupported(reason.into()));
        };
        constraint.forbidden |= set_of(&manual);
        let (slot, mut rule) = (self.slot(constraint), Rule::new([whole.rank(); 2].into_iter()));
        for (dimension, (cut, size)) in border.sharding.cuts.iter().zip(&whole.shape).enumerate() {
            let parts = Axis::count(border.manual_axes(cut));
            rule.add(parts, Role::Whole, [(0, dimension)]);
            rule.add(size / parts, Role::Independent, [(0, dimension), (1, dimension)]);
        }
        self.edges.push(Edge {
            rule,
            slots: vec![Some(slot), inside],
            operands: 1,
            precedence: vec![0, 1],
            phases: EARLY,
        });
        Ok(slot)
    }

    fn run_to_fixed_point(&mut self) {
        let mut touching = vec![Vec::new(); self.constraints.len()];
        for (index, edge) in self.edges.iter().enumerate() {
            edge.slots.iter().flatten().for_each(|&slot| touching[slot].push(index));
        }
        let mut changed: Vec<Slot> =
            (0..self.constraints.len()).filter(|&it| self.constraints[it].layout.cutting() != 0).collect();
        let mut waiting = BTreeSet::new();
        loop {
            for &edge in changed.iter().flat_map(|&slot| &touching[slot]) {
                waiting.extend(self.edges[edge].phases.iter().map(|&phase| (phase, edge)));
            }
            let Some((phase, edge)) = waiting.pop_first() else { return };
            changed = propagate_edge(&self.edges[edge], phase, &mut self.constraints, self.grid);
        }
    }
}

/// Propagates along one edge, and returns the slots whose layouts gained digits.
fn propagate_edge(edge: &Edge, phase: Phase, constraints: &mut [LayoutConstraint], grid: &Grid) -> Vec<Slot> {
    let Edge { rule, slots, operands, precedence, .. } = edge;
    let (from_arrays, to_arrays) = match phase {
        Phase::EarlyForwards | Phase::Forwards => (0..*operands, *operands..slots.len()),
        Phase::EarlyBackwards => (*operands..slots.len(), 0..*operands),
        Phase::AllDirections => (0..slots.len(), 0..slots.len()),
    };
    let (mut offered, mut order) = (vec![Vec::<Digit>::new(); rule.factors.len()], Vec::new());
    for (array, slot) in
        precedence.iter().filter(|it| from_arrays.contains(it)).filter_map(|&it| Some((it, slots[it]?)))
    {
        for (factors, cut) in rule.arrays[array].iter().zip(&constraints[slot].layout.cuts) {
            for (factor, share) in rule.project(factors, cut, grid) {
                if share.len() > offered[factor].len() && share.starts_with(&offered[factor]) {
                    offered[factor] = share.into();
                    order.push(factor);
                }
            }
        }
    }
    let mut changed = Vec::new();
    for (array, slot) in to_arrays.filter_map(|array| Some((array, slots[array]?))) {
        let constraint = &mut constraints[slot];
        for &factor in &order {
            let Some(dimension) = rule.arrays[array].iter().position(|factors| factors.contains(&factor)) else {
                continue;
            };
            let (taken, cut) =
                (constraint.layout.used() | constraint.forbidden | rule.forbidden, &constraint.layout.cuts[dimension]);
            let shares = rule.project(&rule.arrays[array][dimension], cut, grid);
            // Digits can only be appended to a cut. So this factor must be the last that the cut reaches, and every
            // digit of the cut must belong to a factor.
            let is_last = |&&(last, _): &&(usize, &[Digit])| {
                last == factor && shares.iter().map(|share| share.1.len()).sum::<usize>() == cut.len()
            };
            let more = shares.last().filter(is_last).and_then(|(_, own)| offered[factor].strip_prefix(*own));
            let more = more.filter(|_| constraint.open >> dimension & 1 == 1).unwrap_or_default();
            let more = &more[..more.iter().take_while(|&&digit| !has(taken, digit)).count()];
            drop(shares);
            constraint.layout.cuts[dimension].extend_from_slice(more);
            changed.extend((!more.is_empty()).then_some(slot));
        }
    }
    changed
}
