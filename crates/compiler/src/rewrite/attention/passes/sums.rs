//! Finds everything that a program makes of attention's scores, if all of it is sums.

use rustc_hash::FxHashMap;
use tenon_ir::{BinaryOp, Dimensions, ElementType, Instruction, Operation, Value};

use super::super::axes::{Array, Space};
use super::super::find::{MAX_VISITS, Mixture, Search};
use super::super::scores::Scores;
use crate::combiner::monoids;

/// A softmax of products, with all uses of the arrays that have the scores' shape.
pub(super) struct Softmax {
    pub space: Space,
    pub scores: Scores,
    /// The reductions that give each query's greatest score, and the sum of its exponentials.
    pub greatest: Array,
    pub totals: Vec<Array>,
    /// In the program's order.
    pub sums: Vec<Sum>,
}

/// A reduction of weights, or their product with some values.
pub(super) struct Sum {
    pub position: usize,
    pub weights: Scores,
    pub kind: Weights,
    pub summed: Dimensions,
    pub mixture: Option<Mixture>,
    /// The value to replace.
    pub output: Array,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Weights {
    Exponentials,
    Softmax,
    Other,
}

pub(super) fn find(search: &Search, space: &mut Space, scores: Array, exponentials: Array) -> Option<Softmax> {
    let function = search.function;
    let expression = Scores::of(function, space, scores.clone())?;
    let Uses { arrays, ends } = follow(search, space, &expression.products)?;
    let unnormalized = search.copies(space, exponentials.clone());
    let normalized = search.normalized(space, &unnormalized, &unnormalized).map(|it| search.copies(space, it));

    let (mut greatest, mut totals, mut others) = (None, Vec::new(), Vec::new());
    for (position, array) in ends {
        let user = &function.instructions()[position];
        let mixture = search.contraction(space, &array, user);
        let (summed, result) = match &mixture {
            Some(mixture) if !arrays.contains_key(&mixture.values.value) => {
                (mixture.summed.clone(), mixture.result.clone())
            }
            _ => reduction(search, space, &array, user)?,
        };
        let is_along_keys = summed[..] == [space.key];
        match &user.operation {
            Operation::Reduce { .. }
                if array == scores && search.reduced_dimension(user, BinaryOp::Maximum).is_some() =>
            {
                (is_along_keys && greatest.replace(result).is_none()).then_some(())?;
            }
            Operation::Reduce { combiner, .. } if monoids(combiner)? != [BinaryOp::Add] => return None,
            Operation::Reduce { .. } if !search.is_filled(user.operands[1], 0.0) => return None,
            Operation::Reduce { .. } if is_along_keys && unnormalized.contains(&array) => totals.push(result),
            _ => others.push((position, array, summed, mixture, result)),
        }
    }

    let total_values: Vec<Value> = totals.iter().map(|it| it.value).collect();
    let sum = |(position, array, summed, mut mixture, result): (usize, Array, Dimensions, Option<Mixture>, Array)| {
        let kind = match &normalized {
            Some(normalized) if normalized.contains(&array) => Weights::Softmax,
            _ if unnormalized.contains(&array) => Weights::Exponentials,
            _ => Weights::Other,
        };
        mixture.iter_mut().for_each(|it| it.values = space.source(function, it.values.clone()));
        let weights = Scores::weights(function, space, array, &exponentials, &total_values)?;
        let is_suitable = !summed.is_empty() && is_supported(function.ty(result.value).element);
        is_suitable.then(|| Sum { position, weights, kind, summed, mixture, output: last_form(search, space, result) })
    };
    let sums = others.into_iter().map(sum).collect::<Option<Vec<_>>>()?;
    let is_narrow = |it: &Scores| it.nodes.iter().all(|it| it.element != ElementType::F64 && !it.element.is_complex());
    (is_narrow(&expression) && sums.iter().all(|sum| is_narrow(&sum.weights))).then_some(())?;
    Some(Softmax { space: space.clone(), scores: expression, greatest: greatest?, totals, sums })
}

pub(super) fn is_supported(element: ElementType) -> bool {
    matches!(element, ElementType::F16 | ElementType::Bf16 | ElementType::F32)
}

struct Uses {
    /// The axes of each value that has the scores' shape.
    arrays: FxHashMap<Value, Dimensions>,
    /// The instructions that make something else of those, each with its operand, in the program's order.
    ends: Vec<(usize, Array)>,
}

/// Returns `None` if an array of the scores' shape is a result, or is used in two arrangements at once.
fn follow(search: &Search, space: &mut Space, products: &[Array]) -> Option<Uses> {
    let (function, mut pending) = (search.function, products.to_vec());
    let mut uses = Uses { arrays: FxHashMap::default(), ends: Vec::new() };
    while let Some(array) = pending.pop() {
        if let Some(axes) = uses.arrays.insert(array.value, array.axes.clone()) {
            (axes == array.axes).then_some(())?;
            continue;
        }
        let users = &search.users[array.value.index()];
        (users.len() == search.use_counts[array.value.index()] as usize && uses.arrays.len() < MAX_VISITS)
            .then_some(())?;
        for &position in users {
            let user = &function.instructions()[position];
            match user.operation {
                Operation::Dot(_) | Operation::Reduce { .. } => uses.ends.push((position, array.clone())),
                _ if user.operation.is_elementwise() => pending.push(Array { value: user.results[0], ..array.clone() }),
                _ => pending.push(space.forward(function, &array, user)?),
            }
        }
    }
    uses.ends.sort_by_key(|&(position, _)| position);
    Some(uses)
}

/// The axes that a reduction of one array runs along, and its result.
fn reduction(search: &Search, space: &mut Space, array: &Array, user: &Instruction) -> Option<(Dimensions, Array)> {
    let (Operation::Reduce { dimensions, .. }, &[result]) = (&user.operation, &user.results[..]) else { return None };
    let axes = space.dimensions(search.function, array)?;
    let summed: Dimensions = dimensions.iter().flat_map(|&it| &axes[it]).copied().collect();
    let kept = array.axes.iter().copied().filter(|axis| !summed.contains(axis)).collect();
    Some((summed, Array { value: result, axes: kept }))
}

/// Follows transpositions and one rounding, so that a result is written in the form that it is used in.
fn last_form(search: &Search, space: &mut Space, mut array: Array) -> Array {
    let function = search.function;
    while search.use_counts[array.value.index()] == 1
        && let Some(user) = search.users_of(array.value).next()
        && let Some(next) = match user.operation {
            Operation::Convert(to) if is_supported(to) && function.ty(array.value).element == ElementType::F32 => {
                Some(Array { value: user.results[0], ..array.clone() })
            }
            _ => space.forward(function, &array, user),
        }
    {
        array = next;
    }
    array
}
