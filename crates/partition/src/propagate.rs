//! Gives every value a layout, by spreading the program's shardings through the rules until nothing changes.
//!
//! A layout only ever gains digits, so the first to arrive win, and the order matters. Operations that merely pass
//! elements on go first, in both directions. Then the rest run forwards in program order, so that the cut of a batch
//! reaches the activations before that of the weights can. Only then do they run backwards.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tenon_ir::{Annotation, Axis, Border, Function, Instruction, Operation, Sharding, TensorType, Value};

use crate::grid::Grid;
use crate::layout::{Digit, DigitSet, Layout, has, set_of};
use crate::rules::{Role, Rule, rule};
use crate::{Error, Result};

/// The longest chain of operations by which a value is still made again in each layout that is wanted.
const LONGEST_FORMULA: u8 = 24;

/// A layout that may still grow.
#[derive(Clone)]
pub struct Wish {
    pub layout: Layout,
    /// A bit for each dimension that may be cut further.
    open: u64,
    barred: DigitSet,
}

impl Wish {
    pub fn open(rank: usize) -> Self {
        Self { layout: Layout::whole(rank), open: u64::MAX, barred: 0 }
    }

    pub fn closed(layout: Layout) -> Self {
        Self { layout, open: 0, barred: 0 }
    }

    /// As much of a sharding as divides the shape.
    pub fn of(sharding: &Sharding, shape: &[usize], grid: &Grid) -> Self {
        let mut layout = grid.layout_like(sharding);
        layout.cuts.iter_mut().zip(shape).for_each(|(cut, &size)| cut.truncate(grid.dividing(cut, size).len()));
        if grid.layout_of(sharding).is_none() {
            return Self::closed(layout);
        }
        let open = sharding.cuts.iter().enumerate().map(|(dimension, cut)| u64::from(cut.is_open) << dimension).sum();
        Self { layout, open, barred: grid.digits_of(&sharding.replicated).map_or(0, |digits| set_of(&digits)) }
    }
}

/// A position in [`Layouts::slots`].
pub type Slot = usize;

/// The slots of one function, where it is used.
#[derive(Default)]
pub struct Scope {
    /// None for a value that is a formula of constants and positions, which is made wherever it is wanted.
    pub values: Vec<Option<Slot>>,
    /// By the position of their instruction.
    pub nested: FxHashMap<usize, Vec<Scope>>,
    /// The layout of the whole array at the border of a manual region, by the position of its annotation.
    pub borders: FxHashMap<usize, Slot>,
}

pub struct Layouts {
    pub slots: Vec<Layout>,
    pub main: Scope,
    pub parameters: Vec<Slot>,
    pub results: Vec<Slot>,
}

/// When a link spreads layouts, and which way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    EarlyForwards,
    EarlyBackwards,
    Forwards,
    AllWays,
}

const EARLY: &[Turn] = &[Turn::EarlyForwards, Turn::EarlyBackwards];

/// A rule, applied to slots.
struct Link {
    rule: Rule,
    slots: Vec<Option<Slot>>,
    operands: usize,
    /// The arrays in the order in which they have their say.
    precedence: Vec<usize>,
    turns: &'static [Turn],
}

struct Graph<'a> {
    grid: &'a Grid,
    wishes: Vec<Wish>,
    links: Vec<Link>,
    groups: FxHashMap<i64, (Slot, TensorType)>,
}

pub fn propagate(main: &Function, parameters: &[Wish], results: &[Wish], grid: &Grid) -> Result<Layouts> {
    let mut graph = Graph { grid, wishes: Vec::new(), links: Vec::new(), groups: FxHashMap::default() };
    let [parameters, results] =
        [parameters, results].map(|all| all.iter().map(|it| graph.slot(it.clone())).collect::<Vec<_>>());
    let main = graph.function(main, &parameters, &results)?;
    graph.settle();
    Ok(Layouts { slots: graph.wishes.into_iter().map(|wish| wish.layout).collect(), main, parameters, results })
}

/// For each value, whether it is a short formula of constants and positions. Sharing one must not tie its users together.
fn formulas(function: &Function) -> Vec<bool> {
    let mut lengths = vec![None; function.value_count()];
    for Instruction { operation, operands, results, .. } in function.instructions() {
        if operation.is_elementwise()
            || matches!(operation, Operation::Constant(_) | Operation::Iota { .. } | Operation::Broadcast { .. })
        {
            let longest = operands.iter().try_fold(0, |longest: u8, it| Some(longest.max(lengths[it.index()]?)));
            lengths[results[0].index()] = longest.filter(|&it| it < LONGEST_FORMULA).map(|it| it + 1);
        }
        if matches!(operation, Operation::Annotate(it) if matches!(**it, Annotation::Group(_))) {
            lengths[operands[0].index()] = None;
        }
    }
    lengths.iter().map(Option::is_some).collect()
}

impl Graph<'_> {
    fn slot(&mut self, wish: Wish) -> Slot {
        self.wishes.push(wish);
        self.wishes.len() - 1
    }

    fn open_slots(&mut self, function: &Function, values: &[Value]) -> Vec<Slot> {
        values.iter().map(|&value| self.slot(Wish::open(function.ty(value).rank()))).collect()
    }

    /// Links two slots of one shape.
    fn tie(&mut self, from: Option<Slot>, to: Slot, shape: &[usize], turns: &'static [Turn]) {
        if from.is_some() && !shape.is_empty() {
            let mut rule = Rule::new([shape.len(); 2].into_iter());
            shape.iter().enumerate().for_each(|(it, &size)| rule.add(size, Role::Independent, [(0, it), (1, it)]));
            self.links.push(Link { rule, slots: vec![from, Some(to)], operands: 1, precedence: vec![0, 1], turns });
        }
    }

    /// Links a value to the variable of a loop or a branch that takes it over, along with any terms it is meant to keep.
    fn hand_over(&mut self, from: Option<Slot>, to: Slot, shape: &[usize]) {
        self.tie(from, to, shape, EARLY);
        if let Some(Layout { unreduced, reduction, .. }) = from.map(|from| &self.wishes[from].layout)
            && self.wishes[to].open == u64::MAX
            && self.wishes[to].layout.used() == 0
        {
            self.wishes[to].layout = self.wishes[to].layout.with_terms(*unreduced, *reduction);
        }
    }

    /// `results` has a slot for each of the first results, which are handed over to them.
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
            self.hand_over(scope.values[value.index()], slot, &function.ty(value).shape);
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
                self.hand_over(source, slot, &function.ty(operand).shape);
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
                self.link(function, instruction, sources.into_iter().chain(slots.iter().copied().map(Some)).collect());
                slots
            }
        })
    }

    fn link(&mut self, function: &Function, instruction: &Instruction, slots: Vec<Option<Slot>>) {
        let rule = rule(function, instruction, self.grid);
        if rule.factors.iter().all(|factor| factor.size == 1) {
            return;
        }
        let Instruction { operation, operands, results, .. } = instruction;
        let sizes: Vec<usize> = operands.iter().chain(results).map(|&it| function.ty(it).elements()).collect();
        let turns = match operation {
            Operation::Broadcast { .. } if sizes[0] < sizes[1] => &[Turn::EarlyBackwards, Turn::Forwards],
            Operation::Broadcast { .. } | Operation::Reshape(_) | Operation::Transpose(_) => EARLY,
            Operation::Bitcast(_) | Operation::Place(_) => EARLY,
            _ if operation.is_elementwise() => &[Turn::EarlyForwards, Turn::EarlyBackwards, Turn::AllWays][..],
            _ => &[Turn::Forwards, Turn::AllWays],
        };
        // The larger array is the dearer to move. But what is looked up should follow the indices, which are the batch.
        let mut precedence: Vec<usize> = (0..sizes.len()).collect();
        precedence.sort_by_key(|&it| (it != 1 || !matches!(operation, Operation::Gather { .. }), Reverse(sizes[it])));
        self.links.push(Link { rule, slots, operands: operands.len(), precedence, turns });
    }

    /// Gives the slot of the result, and that of the whole array if this is a border.
    fn annotation(
        &mut self,
        annotation: &Annotation,
        source: Option<Slot>,
        [operand, result]: [&TensorType; 2],
    ) -> Result<(Slot, Option<Slot>)> {
        let wish = match annotation {
            Annotation::Constraint(sharding) => Wish::of(sharding, &result.shape, self.grid),
            _ => Wish::open(result.rank()),
        };
        let slot = self.slot(wish);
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
                self.hand_over(Some(whole), slot, &result.shape);
                return Ok((slot, Some(whole)));
            }
        }
        Ok((slot, None))
    }

    /// Makes the slot of the whole array, and links what it has beyond the manual axes to the slot `inside`.
    fn border(&mut self, border: &Border, inside: Option<Slot>, whole: &TensorType) -> Result<Slot> {
        let mut wish = Wish::of(&border.sharding, &whole.shape, self.grid);
        let manual = self.grid.digits_of(&border.manual).filter(|_| self.grid.layout_of(&border.sharding).is_some());
        if Axis::count(&border.manual) == self.grid.devices.partitions {
            return Ok(self.slot(Wish::closed(wish.layout)));
        }
        let Some(manual) = manual else {
            let reason =
                "a region is manual along only some axes of a mesh whose devices are ordered unlike the others'";
            return Err(Error::Unsupported(reason.into()));
        };
        wish.barred |= set_of(&manual);
        let (slot, mut rule) = (self.slot(wish), Rule::new([whole.rank(); 2].into_iter()));
        for (dimension, (cut, size)) in border.sharding.cuts.iter().zip(&whole.shape).enumerate() {
            let parts = Axis::count(border.manual_axes(cut));
            rule.add(parts, Role::Whole, [(0, dimension)]);
            rule.add(size / parts, Role::Independent, [(0, dimension), (1, dimension)]);
        }
        self.links.push(Link {
            rule,
            slots: vec![Some(slot), inside],
            operands: 1,
            precedence: vec![0, 1],
            turns: EARLY,
        });
        Ok(slot)
    }

    fn settle(&mut self) {
        let mut touching = vec![Vec::new(); self.wishes.len()];
        for (index, link) in self.links.iter().enumerate() {
            link.slots.iter().flatten().for_each(|&slot| touching[slot].push(index));
        }
        let mut changed: Vec<Slot> =
            (0..self.wishes.len()).filter(|&it| self.wishes[it].layout.cutting() != 0).collect();
        let mut waiting = BTreeSet::new();
        loop {
            for &link in changed.iter().flat_map(|&slot| &touching[slot]) {
                waiting.extend(self.links[link].turns.iter().map(|&turn| (turn, link)));
            }
            let Some((turn, link)) = waiting.pop_first() else { return };
            changed = spread(&self.links[link], turn, &mut self.wishes, self.grid);
        }
    }
}

/// Gives the slots that grew.
fn spread(link: &Link, turn: Turn, wishes: &mut [Wish], grid: &Grid) -> Vec<Slot> {
    let Link { rule, slots, operands, precedence, .. } = link;
    let (speakers, listeners) = match turn {
        Turn::EarlyForwards | Turn::Forwards => (0..*operands, *operands..slots.len()),
        Turn::EarlyBackwards => (*operands..slots.len(), 0..*operands),
        Turn::AllWays => (0..slots.len(), 0..slots.len()),
    };
    let (mut offered, mut order) = (vec![Vec::<Digit>::new(); rule.factors.len()], Vec::new());
    for (array, slot) in precedence.iter().filter(|it| speakers.contains(it)).filter_map(|&it| Some((it, slots[it]?))) {
        for (factors, cut) in rule.arrays[array].iter().zip(&wishes[slot].layout.cuts) {
            for (factor, share) in rule.project(factors, cut, grid) {
                if share.len() > offered[factor].len() && share.starts_with(&offered[factor]) {
                    offered[factor] = share.into();
                    order.push(factor);
                }
            }
        }
    }
    let mut changed = Vec::new();
    for (array, slot) in listeners.filter_map(|array| Some((array, slots[array]?))) {
        let wish = &mut wishes[slot];
        for &factor in &order {
            let Some(dimension) = rule.arrays[array].iter().position(|factors| factors.contains(&factor)) else {
                continue;
            };
            let (taken, cut) = (wish.layout.used() | wish.barred | rule.barred, &wish.layout.cuts[dimension]);
            let shares = rule.project(&rule.arrays[array][dimension], cut, grid);
            // Digits go at the end of a cut, so the factor must be the last that it reaches, and nothing left over.
            let is_last = |&&(last, _): &&(usize, &[Digit])| {
                last == factor && shares.iter().map(|share| share.1.len()).sum::<usize>() == cut.len()
            };
            let more = shares.last().filter(is_last).and_then(|(_, own)| offered[factor].strip_prefix(*own));
            let more = more.filter(|_| wish.open >> dimension & 1 == 1).unwrap_or_default();
            let more = &more[..more.iter().take_while(|&&digit| !has(taken, digit)).count()];
            drop(shares);
            wish.layout.cuts[dimension].extend_from_slice(more);
            changed.extend((!more.is_empty()).then_some(slot));
        }
    }
    changed
}
