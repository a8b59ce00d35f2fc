//! Divides a softmax's sums among passes, and chooses each pass's rows and the type of its matrices.

use std::collections::BTreeSet;

use tenon_ir::{AttentionPass, Dimensions, ElementType, Function, Operation, Precision, Value};

use super::super::axes::{Array, Axis, Space};
use super::super::find::MAX_VISITS;
use super::super::scores::{Scores, Term};
use super::sums::{Softmax, Sum, Weights, is_supported};
use crate::library::Attention;

/// With fewer keys, most of a tile would be padding.
const MIN_KEYS: usize = 16;
/// With fewer rows, reading the keys and values is all the cost, so they must be read where they lie.
const MIN_ROWS_TO_TRANSPOSE: usize = 16;

#[derive(Clone)]
pub(super) struct Pass {
    /// The softmax's own pass comes first, and has at most one sum.
    pub is_softmax: bool,
    /// Indices into [`Softmax::sums`].
    pub sums: Vec<usize>,
    pub column: Axis,
    pub summed: Dimensions,
    pub rows: Dimensions,
    /// The position of the first instruction that it replaces.
    pub position: usize,
}

pub(super) struct Passes {
    pub softmax: Softmax,
    pub passes: Vec<Pass>,
    /// The type of every pass's matrices. With one type, each pass computes the same scores.
    pub element: ElementType,
    pub precision: Precision,
}

/// An array before any conversion that only widens it.
pub(super) fn narrowest(function: &Function, space: &mut Space, array: &Array) -> Array {
    match function.definition(array.value) {
        Some(it)
            if it.operation == Operation::Convert(ElementType::F32)
                && is_supported(function.ty(it.operands[0]).element) =>
        {
            space.source(function, Array { value: it.operands[0], axes: array.axes.clone() })
        }
        _ => array.clone(),
    }
}

/// Each product's two arrays, its depth axis and its precision.
fn products(expression: &Scores) -> impl Iterator<Item = ([&Array; 2], Axis, Precision)> {
    expression.nodes.iter().filter_map(|node| match node.term {
        Term::Product { queries, keys, depth, precision } => {
            Some(([queries, keys].map(|it| &expression.arrays[it]), depth, precision))
        }
        _ => None,
    })
}

impl Passes {
    pub fn new(function: &Function, softmax: Softmax, most_features: usize) -> Option<Self> {
        let (element, precision) = matrix_type(function, &softmax)?;
        let (space, position) = (&softmax.space, function.position(softmax.greatest.value)?);
        (space.sizes[space.key] >= MIN_KEYS && space.sizes.iter().all(|&size| size < 1 << 30)).then_some(())?;
        let (column, summed, rows) = (space.key, Dimensions::new(), Dimensions::new());
        let mut grouped = Self { softmax, passes: Vec::new(), element, precision };
        let own = Pass { is_softmax: true, sums: Vec::new(), column, summed, rows, position };
        grouped.passes.push(grouped.with_rows(function, own)?);
        for index in 0..grouped.softmax.sums.len() {
            grouped.add(function, index, most_features)?;
        }
        Some(grouped)
    }

    /// Adds a sum to the first pass that can take it, or else to a new one.
    fn add(&mut self, function: &Function, index: usize, most_features: usize) -> Option<()> {
        let (space, sum) = (&self.softmax.space, &self.softmax.sums[index]);
        let column = *sum.summed.iter().max_by_key(|&&axis| (axis == space.key, space.sizes[axis]))?;
        let summed = (0..space.score_axes).filter(|axis| *axis != column && sum.summed.contains(axis)).collect();
        let alone = Pass {
            is_softmax: false,
            sums: vec![index],
            column,
            summed,
            rows: Dimensions::new(),
            position: sum.position,
        };
        let alone = self.with_rows(function, alone)?;
        let joined = self.passes.iter().enumerate().find_map(|(place, pass)| {
            let fits = (pass.column, &pass.summed) == (alone.column, &alone.summed)
                && (!pass.is_softmax || (pass.sums.is_empty() && sum.mixture.is_some() && sum.kind != Weights::Other));
            let joined = fits.then(|| Pass { sums: [&pass.sums[..], &[index]].concat(), ..pass.clone() })?;
            let features: usize =
                self.sums(&joined).filter_map(|it| Some(space.sizes[it.mixture.as_ref()?.feature])).sum();
            (pass.sums.is_empty() || features <= most_features).then_some(())?;
            let joined = self.with_rows(function, joined).filter(|it| it.rows == alone.rows)?;
            self.hoisted(function, &joined).map(|_| (place, joined))
        });
        match joined {
            Some((place, joined)) => self.passes[place] = joined,
            None => self.passes.push(alone),
        }
        Some(())
    }

    pub fn sums<'a>(&'a self, pass: &'a Pass) -> impl Iterator<Item = &'a Sum> {
        pass.sums.iter().map(|&index| &self.softmax.sums[index])
    }

    /// The scores, and then the weights of each sum unless they are the softmax.
    pub fn expressions<'a>(&'a self, pass: &'a Pass) -> impl Iterator<Item = &'a Scores> {
        let weights = self.sums(pass).filter(|_| !pass.is_softmax).map(|sum| &sum.weights);
        [&self.softmax.scores].into_iter().chain(weights)
    }

    /// Chooses the rows of a pass, or returns `None` if the backend could not run it.
    fn with_rows(&self, function: &Function, mut pass: Pass) -> Option<Pass> {
        let space = &mut self.softmax.space.clone();
        let (mut sides, mut pairs, mut features) = ([Vec::new(), Vec::new()], BTreeSet::new(), 0);
        for ([queries, keys], depth, _) in self.expressions(&pass).flat_map(products) {
            let pair = if pass.column == space.key { [queries, keys] } else { [keys, queries] };
            sides.iter_mut().zip(pair).for_each(|(side, array)| side.push((narrowest(function, space, array), depth)));
            pairs.insert(pair.map(|it| it.value));
        }
        for mixture in self.sums(&pass).filter_map(|sum| sum.mixture.as_ref()) {
            sides[1].push((narrowest(function, space, &mixture.values), mixture.feature));
            features += space.sizes[mixture.feature].next_multiple_of(16);
        }
        let is_summed = |axis: &Axis| *axis == pass.column || pass.summed.contains(axis);
        let is_free = |axis: &Axis| !is_summed(axis) && sides[1].iter().all(|(array, _)| !array.axes.contains(axis));
        let mut rows: Dimensions = (0..space.score_axes).filter(is_free).collect();
        if let Some(&longest) =
            rows.iter().max_by_key(|&&it| space.sizes[it]).filter(|&&it| space.sizes[it] >= AttentionPass::BLOCK)
        {
            rows = [longest][..].into();
        }

        let line = |(array, depth): &(Array, Axis)| {
            let axes: Dimensions = array.axes.iter().map(|&it| it.min(space.score_axes)).collect();
            (array.value, axes, space.sizes[*depth].next_multiple_of(16))
        };
        let lines: Vec<BTreeSet<_>> = sides.iter().map(|side| side.iter().map(line).collect()).collect();
        let depths = || lines.iter().flatten().map(|line| line.2);
        let is_suitable = sides[0].iter().all(|(array, _)| !array.axes.iter().any(is_summed))
            && pairs.len() <= Attention::MAX_PRODUCTS
            && depths().chain([features]).all(|depth| depth <= Attention::MAX_DEPTH)
            && depths().sum::<usize>() * self.element.bytes() <= Attention::MAX_LINE_BYTES
            && (space.shape(&rows).iter().product::<usize>() >= MIN_ROWS_TO_TRANSPOSE
                || sides[1].iter().all(|(array, depth)| array.axes.last() == Some(depth)));
        pass.rows = rows;
        is_suitable.then_some(pass)
    }

    /// The positions of the instructions that the pass replaces.
    pub fn replaced(&self, function: &Function, pass: &Pass) -> Vec<usize> {
        let statistics = [&self.softmax.greatest].into_iter().chain(&self.softmax.totals).filter(|_| pass.is_softmax);
        statistics.filter_map(|it| function.position(it.value)).chain(self.sums(pass).map(|sum| sum.position)).collect()
    }

    /// The instructions that the pass needs and that come after its position. `None` if they cannot move before it.
    pub fn hoisted(&self, function: &Function, pass: &Pass) -> Option<BTreeSet<usize>> {
        let values = self.sums(pass).filter_map(|sum| sum.mixture.as_ref()).map(|it| &it.values);
        let mut pending: Vec<Value> =
            self.expressions(pass).flat_map(|it| &it.arrays).chain(values).map(|it| it.value).collect();
        pending.extend((!pass.is_softmax).then_some(self.softmax.greatest.value));
        let (mut hoisted, replaced) = (BTreeSet::new(), self.replaced(function, pass));
        while let Some(value) = pending.pop() {
            if let Some(position) = function.position(value).filter(|&it| it >= pass.position && hoisted.insert(it)) {
                let instruction = &function.instructions()[position];
                let may_move = !instruction.operation.has_side_effect() && !replaced.contains(&position);
                (may_move && hoisted.len() < MAX_VISITS).then_some(())?;
                pending.extend(&instruction.operands);
            }
        }
        Some(hoisted)
    }
}

/// The 16-bit type that all matrices have, if the weights may be rounded to it too, and otherwise `F32`.
fn matrix_type(function: &Function, softmax: &Softmax) -> Option<(ElementType, Precision)> {
    let (space, mixtures) = (&mut softmax.space.clone(), || softmax.sums.iter().filter_map(|sum| sum.mixture.as_ref()));
    let products = || softmax.sums.iter().map(|sum| &sum.weights).chain([&softmax.scores]).flat_map(products);
    let matrices = products().flat_map(|product| product.0).chain(mixtures().map(|it| &it.values));
    let elements: Vec<ElementType> =
        matrices.map(|it| function.ty(narrowest(function, space, it).value).element).collect();
    elements.iter().all(|&it| is_supported(it)).then_some(())?;
    // `F16` has too little range for weights that the program keeps wider.
    let takes_weights = mixtures().all(|it| {
        it.weight_element == elements[0] || (it.precision == Precision::Default && elements[0] == ElementType::Bf16)
    });
    let is_uniform = takes_weights && elements.iter().all(|&it| it == elements[0]);
    let precision = products().map(|product| product.2).chain(mixtures().map(|it| it.precision)).max()?;
    Some((if is_uniform { elements[0] } else { ElementType::F32 }, precision))
}
