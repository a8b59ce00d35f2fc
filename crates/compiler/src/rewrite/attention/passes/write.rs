//! Writes one pass: its operands, its functions of scalars, and what stands for the values that it replaces.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_ir::{
    AttentionPass, BinaryOp, Builder, Dimensions, ElementType, Function, Operation, TensorType, Value, WeightedSum,
};

use super::super::axes::{Array, Axis, Space};
use super::super::scores::{Leaves, Node, Scores, Term};
use super::bounds::{Blocks, Placed, arrange, unless_infinite, vanishes};
use super::grouping::{Pass, Passes, narrowest};
use super::sums::Weights;
use crate::error::{Error, Result};
use crate::rewrite::declare;

/// With fewer blocks of keys, finding those to skip costs more than it saves.
const MIN_SKIPPING_BLOCKS: usize = 4;

pub(super) struct Writer<'a> {
    builder: &'a mut Builder,
    function: &'a Function,
    /// Maps the values of `function` to those of `builder`.
    copies: &'a FxHashMap<Value, Value>,
    passes: &'a Passes,
    pass: &'a Pass,
    space: Space,
    /// Each operand with its axes among the scores', and what it was made from.
    operands: Vec<(Placed, Origin)>,
    products: Vec<[usize; 2]>,
    elements: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// With the place of the depth among its axes, unless it is broadcast along that, and the size of the depth.
    Matrix(Value, Option<usize>, usize),
    Element(Value),
    Reciprocal(Value),
    Own,
}

/// A parameter of the pass's functions.
#[derive(Clone, Copy)]
enum Input {
    Product(usize),
    Element(usize),
}

/// The parameters of a function of the pass, for one of its expressions.
#[derive(Clone, Copy)]
struct Scalars<'a> {
    products: &'a [Value],
    elements: &'a [Value],
    /// The positions, and then the exponential if there is one.
    rest: &'a [Value],
    /// By the position of the node's array, or of a product's first.
    inputs: &'a FxHashMap<usize, Input>,
}

impl Leaves for Scalars<'_> {
    fn shape(&self) -> &[usize] {
        &[]
    }

    fn leaf(&self, builder: &mut Builder, node: &Node) -> Result<Value> {
        let value = match node.term {
            Term::Exponential => return Ok(self.rest[self.rest.len() - 1]),
            Term::Position(axis) => self.rest[axis],
            Term::Element(array) | Term::Reciprocal(array) | Term::Product { queries: array, .. } => {
                match self.inputs[&array] {
                    Input::Product(position) => self.products[position],
                    Input::Element(position) => self.elements[position],
                }
            }
            _ => return Err(Error::Bug("an elementwise node is no leaf".into())),
        };
        Ok(builder.convert(value, node.element)?)
    }
}

fn position_or_push<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|it| *it == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

impl<'a> Writer<'a> {
    pub fn new(
        builder: &'a mut Builder,
        function: &'a Function,
        copies: &'a FxHashMap<Value, Value>,
        passes: &'a Passes,
        pass: &'a Pass,
    ) -> Self {
        let (space, operands, products, elements) = (passes.softmax.space.clone(), Vec::new(), Vec::new(), Vec::new());
        Self { builder, function, copies, passes, pass, space, operands, products, elements }
    }

    /// Gives each replaced value of the program with its replacement. The softmax's pass sets `greatest`, for the others.
    pub fn write(mut self, greatest: &mut Option<Placed>) -> Result<Vec<(Value, Value)>> {
        let (passes, pass) = (self.passes, self.pass);
        let inputs = passes.expressions(pass).map(|it| self.inputs(it)).collect::<Result<Vec<_>>>()?;
        let mut sums = Vec::new();
        for sum in passes.sums(pass) {
            let values = sum.mixture.as_ref().map(|it| self.matrix(&it.values, it.feature)).transpose()?;
            let is_scaled_later = pass.is_softmax && sum.kind == Weights::Exponentials;
            let element = if is_scaled_later { ElementType::F32 } else { self.function.ty(sum.output.value).element };
            sums.push(WeightedSum { values, axes: self.score_axes(&sum.output.axes), element });
        }
        let bounds = self.bounds(&sums, greatest.as_ref())?.map(|it| self.add_own(it));
        let shift = greatest.clone().map(|it| self.add_own(it));
        self.elements.extend(shift);

        let exponent = self.scalar_function(false, |builder, scalars| {
            let scores = passes.softmax.scores.write(builder, &Scalars { inputs: &inputs[0], ..scalars })?;
            let scores = builder.convert(scores, ElementType::F32)?;
            let shift = scalars.elements.last().filter(|_| shift.is_some());
            Ok(vec![shift.map_or(Ok(scores), |&shift| builder.binary(BinaryOp::Subtract, scores, shift))?])
        })?;
        let weights = (!pass.is_softmax).then(|| {
            self.scalar_function(true, |builder, scalars| {
                let weight = |(expression, inputs): (&Scores, _)| {
                    let weight = expression.write(builder, &Scalars { inputs, ..scalars })?;
                    Ok(builder.convert(weight, ElementType::F32)?)
                };
                passes.expressions(pass).zip(&inputs).skip(1).map(weight).collect()
            })
        });
        let operation = Arc::new(AttentionPass {
            sizes: self.space.sizes[..self.space.score_axes].into(),
            rows: pass.rows.clone(),
            column: pass.column,
            summed: pass.summed.clone(),
            operands: self.operands.iter().map(|(it, _)| it.axes.clone()).collect(),
            products: self.products.clone(),
            elements: self.elements.clone(),
            bounds,
            precision: passes.precision,
            exponent,
            weights: weights.transpose()?,
            sums,
        });
        let operands: Vec<Value> = self.operands.iter().map(|(it, _)| it.value).collect();
        let results = self.builder.push(Operation::Attention(Arc::clone(&operation)), &operands)?;
        self.replacements(&operation, &results, greatest)
    }

    fn replacements(
        &mut self,
        operation: &AttentionPass,
        results: &[Value],
        greatest: &mut Option<Placed>,
    ) -> Result<Vec<(Value, Value)>> {
        let (passes, pass, mut replaced) = (self.passes, self.pass, Vec::new());
        let statistic =
            |position: usize| Placed { value: results[pass.sums.len() + position], axes: operation.kept_axes() };
        for ((sum, own), &value) in passes.sums(pass).zip(&operation.sums).zip(results) {
            let axes = own.axes.iter().copied().chain(sum.mixture.as_ref().map(|it| it.feature)).collect();
            let mut result = Placed { value, axes };
            if pass.is_softmax && sum.kind == Weights::Exponentials {
                let totals = arrange(self.builder, &statistic(1), &result.axes, &self.space.shape(&result.axes))?;
                result.value = self.builder.binary(BinaryOp::Multiply, value, totals)?;
            }
            replaced.push((&sum.output, result));
        }
        if pass.is_softmax {
            replaced.push((&passes.softmax.greatest, greatest.insert(statistic(0)).clone()));
            replaced.extend(passes.softmax.totals.iter().map(|it| (it, statistic(1))));
        }
        let replace = |(array, result): (&Array, Placed)| {
            let ty = self.function.ty(array.value);
            let value = arrange(self.builder, &result, &array.axes, &self.space.shape(&array.axes))?;
            let value = self.builder.reshape(value, &ty.shape)?;
            Ok((array.value, self.builder.convert(value, ty.element)?))
        };
        replaced.into_iter().map(replace).collect()
    }

    fn score_axes(&self, axes: &[Axis]) -> Dimensions {
        axes.iter().copied().filter(|&axis| axis < self.space.score_axes).collect()
    }

    fn placed(&mut self, array: &Array) -> Result<Placed> {
        let value = self.builder.reshape(self.copies[&array.value], &self.space.shape(&array.axes))?;
        Ok(Placed { value, axes: array.axes.clone() })
    }

    fn add_own(&mut self, array: Placed) -> usize {
        self.operands.push((array, Origin::Own));
        self.operands.len() - 1
    }

    /// The operand that is made of `array` in this way. `make` is called if there is none yet.
    fn operand(
        &mut self,
        array: &Array,
        origin: Origin,
        make: impl FnOnce(&mut Self, Placed) -> Result<Value>,
    ) -> Result<usize> {
        let axes = self.score_axes(&array.axes);
        if let Some(position) = self.operands.iter().position(|it| it.1 == origin && it.0.axes == axes) {
            return Ok(position);
        }
        let placed = self.placed(array)?;
        let value = make(self, placed)?;
        self.operands.push((Placed { value, axes }, origin));
        Ok(self.operands.len() - 1)
    }

    fn matrix(&mut self, array: &Array, depth: Axis) -> Result<usize> {
        let array = narrowest(self.function, &mut self.space, array);
        let origin =
            Origin::Matrix(array.value, array.axes.iter().position(|&it| it == depth), self.space.sizes[depth]);
        self.operand(&array, origin, |this, placed| {
            let axes: Dimensions = this.score_axes(&placed.axes).into_iter().chain([depth]).collect();
            let matrix = arrange(this.builder, &placed, &axes, &this.space.shape(&axes))?;
            Ok(this.builder.convert(matrix, this.passes.element)?)
        })
    }

    /// Adds the operands of an expression, and says which parameter each of its arrays is behind.
    fn inputs(&mut self, expression: &Scores) -> Result<FxHashMap<usize, Input>> {
        let mut inputs = FxHashMap::default();
        for node in &expression.nodes {
            match node.term {
                Term::Product { queries, keys, depth, .. } => {
                    let sides = if self.pass.column == self.space.key { [queries, keys] } else { [keys, queries] };
                    let [rows, columns] = sides.map(|side| self.matrix(&expression.arrays[side], depth));
                    inputs.insert(queries, Input::Product(position_or_push(&mut self.products, [rows?, columns?])));
                }
                Term::Element(position) => {
                    let array = &expression.arrays[position];
                    let operand = self.operand(array, Origin::Element(array.value), |_, placed| Ok(placed.value))?;
                    inputs.insert(position, Input::Element(position_or_push(&mut self.elements, operand)));
                }
                Term::Reciprocal(position) => {
                    let array = &expression.arrays[position];
                    let operand = self.operand(array, Origin::Reciprocal(array.value), |this, placed| {
                        let divisors = this.builder.convert(placed.value, ElementType::F32)?;
                        let ones = this.builder.fill_like(divisors, 1.0)?;
                        Ok(this.builder.binary(BinaryOp::Divide, ones, divisors)?)
                    })?;
                    inputs.insert(position, Input::Element(position_or_push(&mut self.elements, operand)));
                }
                _ => {}
            }
        }
        Ok(inputs)
    }

    fn bounds(&mut self, sums: &[WeightedSum], greatest: Option<&Placed>) -> Result<Option<Placed>> {
        let (passes, pass, key) = (self.passes, self.pass, self.space.key);
        let (scores, &[row]) = (&passes.softmax.scores, &pass.rows[..]) else { return Ok(None) };
        let skips = scores.has_mask()
            && [row, pass.column].contains(&key)
            && self.space.sizes[key] >= MIN_SKIPPING_BLOCKS * AttentionPass::BLOCK
            && self.space.sizes[row].min(self.space.sizes[pass.column]) >= AttentionPass::BLOCK
            && passes.expressions(pass).skip(1).all(vanishes);
        if !skips {
            return Ok(None);
        }
        let mut finite: Vec<usize> = sums.iter().filter_map(|sum| sum.values).collect();
        for weights in passes.expressions(pass).skip(1) {
            for input in self.inputs(weights)?.into_values() {
                match input {
                    Input::Product(position) => finite.extend(self.products[position]),
                    Input::Element(position) => finite.push(self.elements[position]),
                }
            }
        }
        finite.sort_unstable();
        finite.dedup();
        let finite =
            finite.iter().map(|&it| self.operands[it].0.value).filter(|&it| self.builder.ty(it).element.is_float());
        let finite: Vec<Value> = finite.collect();

        let arrays = scores.arrays.iter().map(|it| self.placed(it)).collect::<Result<Vec<_>>>()?;
        let blocks = Blocks::new(&self.space, scores, &arrays, if row == key { pass.column } else { row });
        let mut bounds = blocks.score_bounds(self.builder, scores)?;
        if let Some(greatest) = greatest {
            bounds = blocks.shifted(self.builder, &bounds, greatest)?;
        }
        // A tile's loop reads along the columns.
        let mut order: Dimensions = (0..bounds.axes.len()).collect();
        order.sort_by_key(|&it| bounds.axes[it] == pass.column);
        let value = self.builder.transpose(bounds.value, &order)?;
        let axes = order.iter().map(|&it| bounds.axes[it]).collect();
        Ok(Some(Placed { value: unless_infinite(self.builder, value, &finite)?, axes }))
    }

    fn scalar_function(
        &self,
        takes_exponential: bool,
        write: impl FnOnce(&mut Builder, Scalars) -> Result<Vec<Value>>,
    ) -> Result<Arc<Function>> {
        let elements = self.elements.iter().map(|&it| self.builder.ty(self.operands[it].0.value).element);
        let types = (self.products.iter().map(|_| ElementType::F32).chain(elements))
            .chain((0..self.space.score_axes).map(|_| ElementType::I32))
            .chain(takes_exponential.then_some(ElementType::F32));
        let mut builder = Builder::new();
        let parameters = declare(&mut builder, &types.map(TensorType::scalar).collect::<Vec<_>>())?;
        let (products, rest) = parameters.split_at(self.products.len());
        let (elements, rest) = rest.split_at(self.elements.len());
        let results = write(&mut builder, Scalars { products, elements, rest, inputs: &FxHashMap::default() })?;
        Ok(Arc::new(builder.finish(&results)))
    }
}
