//! Matches attention, starting from the exponential of its softmax.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use tenon_ir::{BinaryOp, Dimensions, ElementType, Function, Instruction, Operation, Precision, UnaryOp, Value};

use super::axes::{Array, Axis, Space};
use super::scores::{Scores, is_usual_float};
use crate::Target;
use crate::combiner::monoids;
use crate::rewrite::blocking::may_be_cut;

/// With fewer vectors' worth of queries, reading the keys and values is all the cost, and the scores are small beside them.
const MIN_QUERY_VECTORS: usize = 2;
/// One head has at least a score for this many bytes of a core's local memory, or starting its routines would take too long.
const LOCAL_BYTES_PER_SCORE: usize = 32;
/// Bounds each search, so that the pass takes linear time.
pub(super) const MAX_VISITS: usize = 512;

pub(super) struct Attention {
    pub space: Space,
    pub scores: Scores,
    /// The axis along which queries are tiled. Neither keys nor values have it.
    pub query: Axis,
    /// The values' position among the scores' arrays, and the axis of their features.
    pub values: usize,
    pub feature: Axis,
    /// The weights' type, and the precision, in the product with the values.
    pub weight_element: ElementType,
    pub precision: Precision,
    /// The weights are divided by their sums before that product, rather than its result after it.
    pub has_normalized_weights: bool,
    /// The value to replace.
    pub output: Array,
}

pub(super) struct Search<'a> {
    pub function: &'a Function,
    pub target: &'a Target,
    pub users: Vec<Vec<usize>>,
    pub use_counts: Vec<u32>,
}

/// If the instruction is `exp(x - y)` for an `x` that outgrows a core's local memory, gives `[x, y]`.
pub(super) fn softmax_input(function: &Function, instruction: &Instruction, target: &Target) -> Option<[Value; 2]> {
    let Operation::Unary(UnaryOp::Exp) = instruction.operation else { return None };
    let (ty, shift) = (function.ty(instruction.results[0]), function.definition(instruction.operands[0])?);
    let is_large = is_usual_float(ty.element) && ty.bytes() > 2 * target.hardware.local_bytes;
    (is_large && shift.operation == Operation::Binary(BinaryOp::Subtract))
        .then(|| [shift.operands[0], shift.operands[1]])
}

impl Search<'_> {
    pub fn attention(&self, exponential: &Instruction) -> Option<Attention> {
        self.softmax(exponential, |space, scores, exponentials| self.attempt(space, scores, exponentials))
    }

    /// If `exponential` belongs to a softmax, gives its scores and exponentials to `attempt`. That is repeated with finer
    /// axes for as long as it asks for them.
    pub fn softmax<T>(
        &self,
        exponential: &Instruction,
        attempt: impl Fn(&mut Space, Array, Array) -> Option<T>,
    ) -> Option<T> {
        let [mut scores, shift] = softmax_input(self.function, exponential, self.target)?;
        // The scores may be rearranged after their greatest is taken, as `vmap` does.
        let mut moves = Vec::new();
        let reduced = loop {
            if let Some(reduced) = self.users_of(scores).find_map(|it| self.reduced_dimension(it, BinaryOp::Maximum)) {
                break reduced;
            }
            let is_move = |it: &&Instruction| matches!(it.operation, Operation::Reshape(_) | Operation::Transpose(_));
            let instruction = self.function.definition(scores).filter(is_move)?;
            moves.push(instruction);
            scores = instruction.operands[0];
        };
        let shape = &self.function.ty(scores).shape;
        let sizes: Vec<usize> = shape.iter().copied().filter(|&size| size > 1).collect();
        let mut space = Space::new(sizes, shape[..reduced].iter().filter(|&&size| size > 1).count());
        loop {
            let scores = Array { value: scores, axes: (0..space.score_axes).collect() };
            let moved = moves.iter().try_rfold(scores.clone(), |array, it| space.forward(self.function, &array, it));
            let found = moved.and_then(|moved| {
                let [shift, exponentials] =
                    [shift, exponential.results[0]].map(|value| Array { value, ..moved.clone() });
                self.is_row_total(&mut space, shift, BinaryOp::Maximum, std::slice::from_ref(&scores)).then_some(())?;
                attempt(&mut space, scores, exponentials)
            });
            match space.refined() {
                Some(finer) => space = finer,
                None => return found,
            }
        }
    }

    fn attempt(&self, space: &mut Space, scores: Array, exponentials: Array) -> Option<Attention> {
        let function = self.function;
        let exponentials = self.copies(space, exponentials);
        // The division by the sums comes before the product with the values, or after it.
        let weights = self.normalized(space, &exponentials, &exponentials);
        let has_normalized_weights = weights.is_some();
        let (mixture, output) = match weights {
            Some(weights) => {
                let weights = self.copies(space, weights);
                let mixture = self.mixture(space, &weights)?;
                let output = mixture.result.clone();
                (mixture, output)
            }
            None => {
                let mixture = self.mixture(space, &exponentials)?;
                let results = self.copies(space, mixture.result.clone());
                (mixture, self.normalized(space, &results, &exponentials)?)
            }
        };
        let mut scores = Scores::of(function, space, scores)?;
        let values = scores.add_array(space.source(function, mixture.values.clone()));

        let is_query =
            |axis: &Axis| scores.key_arrays().chain([values]).all(|it| !scores.arrays[it].axes.contains(axis));
        let query = (0..space.score_axes)
            .filter(|&axis| axis != space.key)
            .filter(is_query)
            .max_by_key(|&it| space.sizes[it])?;
        let products: Vec<Value> = scores.products.iter().map(|it| it.value).collect();
        let (hardware, queries) = (&self.target.hardware, space.sizes[query]);
        let is_suitable = queries >= MIN_QUERY_VECTORS * hardware.vector_lanes
            && queries * space.sizes[space.key] >= hardware.local_bytes / LOCAL_BYTES_PER_SCORE
            // Tiles are counted and placed with 32-bit integers.
            && [space.sizes[space.key], function.ty(output.value).elements()].iter().all(|&it| it < 1 << 30)
            && (self.dies_with(&products, output.value) || self.has_backward_pass(&products));
        let (output, Mixture { feature, weight_element, precision, .. }) =
            (self.last_arrangement(space, output), mixture);
        is_suitable.then(|| Attention {
            space: space.clone(),
            scores,
            query,
            values,
            feature,
            weight_element,
            precision,
            has_normalized_weights,
            output,
        })
    }

    pub fn users_of(&self, value: Value) -> impl Iterator<Item = &Instruction> {
        self.users[value.index()].iter().take(MAX_VISITS).map(|&position| &self.function.instructions()[position])
    }

    /// The one dimension that an instruction reduces, if it does so with `op` and from that operation's identity.
    pub fn reduced_dimension(&self, instruction: &Instruction, op: BinaryOp) -> Option<usize> {
        let Operation::Reduce { dimensions, combiner } = &instruction.operation else { return None };
        let identity = if op == BinaryOp::Maximum { f64::NEG_INFINITY } else { 0.0 };
        let is_plain = monoids(combiner)? == [op] && self.is_filled(instruction.operands[1], identity);
        only_long(dimensions.iter().copied(), &self.function.ty(instruction.operands[0]).shape).filter(|_| is_plain)
    }

    pub fn is_filled(&self, value: Value, number: f64) -> bool {
        self.function.splat(value).is_some_and(|scalar| scalar.float(0) == number)
    }

    pub fn is_float_conversion(&self, instruction: &Instruction) -> bool {
        matches!(instruction.operation, Operation::Convert(to) if is_usual_float(to))
            && is_usual_float(self.function.ty(instruction.operands[0]).element)
    }

    /// Whether `array` repeats, for each query, the reduction over the keys of one of `terms`.
    fn is_row_total(&self, space: &mut Space, mut array: Array, op: BinaryOp, terms: &[Array]) -> bool {
        loop {
            array = space.source(self.function, array);
            let Some(instruction) = self.function.definition(array.value) else { return false };
            array.value = match instruction.operands[..] {
                [sum] if op == BinaryOp::Add && self.is_float_conversion(instruction) => sum,
                [floor, most] | [most, floor]
                    if instruction.operation == Operation::Binary(BinaryOp::Maximum)
                        && self.is_filled(floor, f64::NEG_INFINITY) =>
                {
                    most
                }
                [reduced, _] => {
                    let Some(terms) = terms.iter().find(|it| it.value == reduced) else { return false };
                    let over = self.reduced_dimension(instruction, op).zip(space.dimensions(self.function, terms));
                    return over.is_some_and(|(dimension, axes)| axes[dimension][..] == [space.key])
                        && terms.axes.iter().filter(|&&axis| axis != space.key).eq(&array.axes);
                }
                _ => return false,
            };
        }
    }

    /// An array, and what reshapes, transpositions and conversions make of it.
    pub fn copies(&self, space: &mut Space, array: Array) -> Vec<Array> {
        let (mut copies, mut visited) = (vec![array], 0);
        while let Some(array) = copies.get(visited).filter(|_| copies.len() < MAX_VISITS).cloned() {
            visited += 1;
            copies.extend(self.users_of(array.value).filter_map(|user| match self.is_float_conversion(user) {
                true => Some(Array { value: user.results[0], ..array.clone() }),
                false => space.forward(self.function, &array, user),
            }));
        }
        copies
    }

    /// One of `arrays`, divided by the sums of the exponentials or multiplied by their reciprocals.
    pub fn normalized(&self, space: &mut Space, arrays: &[Array], exponentials: &[Array]) -> Option<Array> {
        let divide = Operation::Binary(BinaryOp::Divide);
        arrays.iter().flat_map(|array| self.users_of(array.value).map(move |it| (array, it))).find_map(
            |(array, user)| {
                let like = |value| Array { value, axes: array.axes.clone() };
                let sums = match user.operands[..] {
                    [own, sums] if own == array.value && user.operation == divide => like(sums),
                    [own, factor] | [factor, own]
                        if own == array.value && user.operation == Operation::Binary(BinaryOp::Multiply) =>
                    {
                        let factor = space.source(self.function, like(factor));
                        let reciprocal = self.function.definition(factor.value).filter(|it| it.operation == divide)?;
                        self.is_filled(reciprocal.operands[0], 1.0)
                            .then(|| Array { value: reciprocal.operands[1], ..factor })?
                    }
                    _ => return None,
                };
                self.is_row_total(space, sums, BinaryOp::Add, exponentials).then(|| like(user.results[0]))
            },
        )
    }

    /// A product that sums one of `weights` over the keys.
    fn mixture(&self, space: &mut Space, weights: &[Array]) -> Option<Mixture> {
        let mut uses = weights.iter().flat_map(|array| self.users_of(array.value).map(move |it| (array, it)));
        uses.find_map(|(weights, user)| {
            self.contraction(space, weights, user).filter(|it| it.summed[..] == [space.key])
        })
    }

    /// Describes `user` if it is a product of `weights` and an array with one dimension of its own.
    pub fn contraction(&self, space: &mut Space, weights: &Array, user: &Instruction) -> Option<Mixture> {
        let (function, Operation::Dot(dot)) = (self.function, &user.operation) else { return None };
        let side = usize::from(user.operands[0] != weights.value);
        let (value, own) = (user.operands[1 - side], space.dimensions(function, weights)?);
        let (batch, summed) = ([&dot.left_batch, &dot.right_batch], [&dot.left_contracting, &dot.right_contracting]);
        let free = |side: usize, rank: usize| {
            (0..rank).filter(move |it| !batch[side].contains(it) && !summed[side].contains(it))
        };
        let shape = &function.ty(value).shape;
        let features = only_long(free(1 - side, shape.len()), shape)?;
        [dot.element, function.ty(value).element].into_iter().all(is_usual_float).then_some(())?;

        let (feature, mut other) = (space.add_axis(shape[features]), vec![Dimensions::new(); shape.len()]);
        other[features].push(feature);
        for pairs in [batch, summed] {
            pairs[side].iter().zip(pairs[1 - side]).for_each(|(&mine, &its)| other[its] = own[mine].clone());
        }
        let both = if side == 0 { [&own, &other] } else { [&other, &own] };
        let free_axes = (0..2).flat_map(|side| free(side, both[side].len()).flat_map(move |it| &both[side][it]));
        let axes = batch[side].iter().flat_map(|&it| &own[it]).chain(free_axes).copied().collect();
        Some(Mixture {
            values: Array { value, axes: other.iter().flatten().copied().collect() },
            summed: summed[side].iter().flat_map(|&it| &own[it]).copied().collect(),
            feature,
            weight_element: function.ty(weights.value).element,
            precision: dot.precision,
            result: Array { value: user.results[0], axes },
        })
    }

    /// Follows transpositions, so that the tiles are written in the order that the output is used in.
    fn last_arrangement(&self, space: &mut Space, mut array: Array) -> Array {
        while self.use_counts[array.value.index()] == 1
            && let Some(next) = self.users_of(array.value).find_map(|user| space.forward(self.function, &array, user))
        {
            array = next;
        }
        array
    }

    /// Whether nothing would need the scores' products once `output` is made another way.
    fn dies_with(&self, products: &[Value], output: Value) -> bool {
        // The uses that are left of each value. Visiting the latest value first settles its count.
        let (mut uses, mut dead) = (BTreeMap::from([(output, 0)]), FxHashSet::default());
        while let Some((value, left)) = uses.pop_last().filter(|(value, _)| products.iter().any(|it| it <= value)) {
            if let Some(instruction) = self.function.definition(value).filter(|it| left == 0 && it.results.len() == 1)
                && dead.len() < MAX_VISITS
            {
                dead.insert(value);
                instruction.operands.iter().for_each(|&it| *uses.entry(it).or_insert(self.use_counts[it.index()]) -= 1);
            }
        }
        products.iter().all(|product| dead.contains(product))
    }

    /// Whether the scores are too large to keep, and their other uses are products that `blocking` can feed in blocks.
    fn has_backward_pass(&self, products: &[Value]) -> bool {
        let (function, ty) = (self.function, self.function.ty(products[0]));
        let (mut pending, mut seen, mut uses_in_products) = (products.to_vec(), FxHashSet::default(), 0);
        while let Some(value) = pending.pop() {
            let is_result = self.use_counts[value.index()] as usize > self.users[value.index()].len();
            if is_result || seen.len() > MAX_VISITS || !self.users_of(value).all(|it| may_be_cut(&it.operation)) {
                return false;
            }
            for user in self.users_of(value).filter(|it| seen.insert(it.results[0])) {
                uses_in_products += usize::from(matches!(user.operation, Operation::Dot(_)));
                pending.extend(user.results.iter().filter(|&&it| function.ty(it).elements() >= ty.elements()));
            }
        }
        uses_in_products > 1 && ty.bytes() >= self.target.hardware.large_bytes()
    }
}

/// The product of the weights and the values.
pub(super) struct Mixture {
    pub values: Array,
    pub summed: Dimensions,
    pub feature: Axis,
    pub weight_element: ElementType,
    pub precision: Precision,
    pub result: Array,
}

/// The one of some dimensions whose size is above 1, if there is just one.
pub(super) fn only_long(dimensions: impl Iterator<Item = usize>, shape: &[usize]) -> Option<usize> {
    let mut long = dimensions.filter(|&dimension| shape[dimension] != 1);
    long.next().filter(|&first| shape[first] > 1 && long.next().is_none())
}
