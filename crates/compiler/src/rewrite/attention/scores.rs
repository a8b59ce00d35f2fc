//! The expression that gives attention's scores, and that expression for one tile of queries and keys.

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use tenon_ir::{
    BinaryOp, Builder, Dimensions, Direction, Dot, ElementType, Function, Instruction, Literal, Operation, Precision,
    TensorType, UnaryOp, Value, Values,
};

use super::axes::{Array, Axis, Space};
use super::find::only_long;
use crate::error::Result;
use crate::fuse::cost;
use crate::rewrite::expand::combiner;

/// The expression is built by recursion, so its size is limited.
const MAX_NODES: usize = 96;
/// A costlier operation on an array that several heads share is computed once, rather than in each head's tiles.
const MAX_REPEATED_COST: usize = 1;

pub(super) fn is_usual_float(element: ElementType) -> bool {
    matches!(element, ElementType::F16 | ElementType::Bf16 | ElementType::F32 | ElementType::F64)
}

enum Term {
    Constant(Literal),
    /// An element of the array at this position.
    Element(usize),
    /// The coordinate along an axis.
    Position(Axis),
    Elementwise(Operation, SmallVec<[usize; 3]>),
    /// The product of the arrays at two positions.
    Product {
        queries: usize,
        keys: usize,
        depth: Axis,
        precision: Precision,
    },
}

struct Node {
    term: Term,
    element: ElementType,
    has_product: bool,
}

#[derive(Default)]
pub(super) struct Scores {
    /// Operands come before their users, and the scores come last.
    nodes: Vec<Node>,
    known: FxHashMap<Array, usize>,
    visits: usize,
    /// What the tiles are sliced from.
    pub arrays: Vec<Array>,
    /// The program's values that the products stand for.
    pub products: Vec<Value>,
}

impl Scores {
    /// Returns `None` unless the scores are made from a product.
    pub fn of(function: &Function, space: &mut Space, array: Array) -> Option<Self> {
        let mut scores = Self::default();
        scores.add(function, space, array);
        (!scores.products.is_empty() && scores.visits < MAX_NODES).then_some(scores)
    }

    pub fn add_array(&mut self, array: Array) -> usize {
        self.arrays.push(array);
        self.arrays.len() - 1
    }

    pub fn key_arrays(&self) -> impl Iterator<Item = usize> {
        self.nodes.iter().filter_map(|it| if let Term::Product { keys, .. } = it.term { Some(keys) } else { None })
    }

    fn add(&mut self, function: &Function, space: &mut Space, array: Array) -> usize {
        let array = space.source(function, array);
        if let Some(&node) = self.known.get(&array) {
            return node;
        }
        self.visits += 1;
        let definition = function.definition(array.value).filter(|_| self.visits < MAX_NODES);
        let term = definition.and_then(|it| self.term(function, space, &array, it));
        let term = term.unwrap_or_else(|| Term::Element(self.add_array(array.clone())));
        let has_product = match &term {
            Term::Elementwise(_, operands) => operands.iter().any(|&it| self.nodes[it].has_product),
            other => matches!(other, Term::Product { .. }),
        };
        self.nodes.push(Node { term, element: function.ty(array.value).element, has_product });
        self.known.insert(array, self.nodes.len() - 1);
        self.nodes.len() - 1
    }

    /// How a tile of `array` is computed, unless it is better read from memory.
    fn term(
        &mut self,
        function: &Function,
        space: &mut Space,
        array: &Array,
        instruction: &Instruction,
    ) -> Option<Term> {
        let (is_whole, has_keys) = (array.axes.len() == space.score_axes, array.axes.contains(&space.key));
        match &instruction.operation {
            Operation::Constant(literal) => Some(Term::Constant(literal.splat()?)),
            Operation::Iota { dimension, .. } => match space.dimensions(function, array)?[*dimension][..] {
                [axis] => Some(Term::Position(axis)),
                _ => None,
            },
            Operation::Dot(dot) if is_whole => self.product(function, space, array, instruction, dot),
            operation if operation.is_elementwise() && has_keys && array.axes.len() > 1 => {
                (is_whole || cost(function, instruction) <= MAX_REPEATED_COST).then_some(())?;
                let operand = |&value| self.add(function, space, Array { value, ..array.clone() });
                Some(Term::Elementwise(operation.clone(), instruction.operands.iter().map(operand).collect()))
            }
            _ => None,
        }
    }

    fn product(
        &mut self,
        function: &Function,
        space: &mut Space,
        array: &Array,
        instruction: &Instruction,
        dot: &Dot,
    ) -> Option<Term> {
        let types = [0, 1].map(|side| function.ty(instruction.operands[side]));
        let summed = only_long(dot.left_contracting.iter().copied(), &types[0].shape)?;
        [dot.element, types[0].element, types[1].element].into_iter().all(is_usual_float).then_some(())?;
        let (dimensions, depth) = (space.dimensions(function, array)?, space.add_axis(types[0].shape[summed]));
        let (shared, free) = dimensions.split_at(dot.left_batch.len());
        let mut free = free.iter();
        let sides = [(&dot.left_batch, &dot.left_contracting), (&dot.right_batch, &dot.right_contracting)];
        let mut operands = [0, 1].map(|side| {
            let (batch, contracting) = sides[side];
            let axes = |(dimension, &size): (usize, &usize)| match batch.iter().position(|&it| it == dimension) {
                Some(position) => shared[position].clone(),
                None if contracting.contains(&dimension) => (size > 1).then_some(depth).into_iter().collect(),
                None => free.next().cloned().unwrap_or_default(),
            };
            Array {
                value: instruction.operands[side],
                axes: types[side].shape.iter().enumerate().flat_map(axes).collect(),
            }
        });
        operands.sort_by_key(|operand| operand.axes.contains(&space.key));
        (!operands[0].axes.contains(&space.key)).then_some(())?;
        let [queries, keys] = operands.map(|operand| self.add_array(space.source(function, operand)));
        self.products.push(array.value);
        Some(Term::Product { queries, keys, depth, precision: dot.precision })
    }

    /// Whether the scores have a bias that varies.
    fn has_bias(&self) -> bool {
        self.joins(|operation| matches!(operation, Operation::Binary(BinaryOp::Add | BinaryOp::Subtract)))
    }

    /// Whether a mask or a bias might rule out a whole tile.
    pub fn has_mask(&self) -> bool {
        self.has_bias() || self.joins(|operation| *operation == Operation::Select)
    }

    /// Whether such an operation joins a product with something else that varies.
    fn joins(&self, is_wanted: impl Fn(&Operation) -> bool) -> bool {
        let varies = |&it: &usize| !self.nodes[it].has_product && !matches!(self.nodes[it].term, Term::Constant(_));
        self.nodes.iter().filter(|node| node.has_product).any(|node| {
            matches!(&node.term, Term::Elementwise(operation, operands) if is_wanted(operation) && operands.iter().any(varies))
        })
    }

    /// Whether a node never falls when a product rises, and keeps a bound of +infinity or NaN from becoming a number.
    fn is_monotone(&self, operation: &Operation, operands: &[usize]) -> bool {
        let operand = |position: usize| &self.nodes[operands[position]];
        let is_positive = |position: usize| matches!(&operand(position).term, Term::Constant(it) if it.float(0) > 0.0 && it.float(0).is_finite());
        match operation {
            Operation::Binary(BinaryOp::Add | BinaryOp::Maximum) => true,
            Operation::Convert(_) => is_usual_float(operand(0).element),
            Operation::Binary(BinaryOp::Subtract) => !operand(1).has_product,
            Operation::Binary(BinaryOp::Multiply) => is_positive(0) || is_positive(1),
            Operation::Binary(BinaryOp::Divide) => is_positive(1),
            Operation::Select => !operand(0).has_product,
            _ => false,
        }
    }
}

/// A block of queries and keys, at one position along each other axis.
#[derive(Clone, Copy)]
pub(super) struct Tile<'a> {
    pub space: &'a Space,
    pub scores: &'a Scores,
    pub query: Axis,
    /// The numbers of queries and of keys.
    pub shape: [usize; 2],
    /// One for each of the scores' arrays, with a dimension for each of its axes.
    pub arrays: &'a [Value],
    /// An `I32` for each of the scores' axes.
    pub starts: &'a [Value],
}

impl Tile<'_> {
    pub fn extent(&self, axis: Axis) -> usize {
        match axis {
            _ if axis == self.query => self.shape[0],
            _ if axis == self.space.key => self.shape[1],
            _ if axis < self.space.score_axes => 1,
            _ => self.space.sizes[axis],
        }
    }

    pub fn starts_of(&self, builder: &mut Builder, axes: &[Axis]) -> Result<Values> {
        let zero = builder.fill(&TensorType::scalar(ElementType::I32), 0.0)?;
        Ok(axes.iter().map(|&axis| self.starts.get(axis).copied().unwrap_or(zero)).collect())
    }

    /// This tile's part of an array, as a matrix over two axes.
    pub fn matrix(&self, builder: &mut Builder, array: usize, frame: [Axis; 2]) -> Result<Value> {
        let axes = &self.scores.arrays[array].axes;
        let extents = |axes: &[Axis]| -> Dimensions { axes.iter().map(|&axis| self.extent(axis)).collect() };
        let operands = [&[self.arrays[array]], &self.starts_of(builder, axes)?[..]].concat();
        let part = builder.single(Operation::DynamicSlice(extents(axes)), &operands)?;
        let kept: Dimensions = axes.iter().copied().filter(|axis| frame.contains(axis)).collect();
        let part = builder.reshape(part, &extents(&kept))?;
        let places: Dimensions = kept.iter().map(|&axis| usize::from(axis == frame[1])).collect();
        Ok(match places[..] {
            [1, 0] => builder.transpose(part, &places)?,
            _ => builder.broadcast(part, &extents(&frame), &places)?,
        })
    }

    pub fn scores(&self, builder: &mut Builder) -> Result<Value> {
        self.write(builder, |_, _, _| Ok(None))
    }

    /// An upper bound for each score that needs no product. It is NaN or +infinity where none is known, or the
    /// score may be NaN.
    pub fn bounds(&self, builder: &mut Builder) -> Result<Value> {
        self.write(builder, |builder, node, bounds| {
            let ty = TensorType::new(node.element, &self.shape);
            match node.term {
                _ if !node.has_product => Ok(None),
                Term::Elementwise(ref operation, ref operands)
                    if is_usual_float(node.element) && self.scores.is_monotone(operation, operands) =>
                {
                    Ok(None)
                }
                // A soft cap bounds any number, but passes a NaN on.
                Term::Elementwise(Operation::Unary(UnaryOp::Tanh), ref operands) if is_usual_float(node.element) => {
                    let [infinity, one, unknown] = [f64::INFINITY, 1.0, f64::NAN].map(|it| builder.fill(&ty, it));
                    let is_known = builder.compare(Direction::Less, bounds[operands[0]], infinity?)?;
                    Ok(Some(builder.select(is_known, one?, unknown?)?))
                }
                // Without a bias, only a score that a mask replaces can be negligible.
                Term::Product { queries, keys, depth, .. } if self.scores.has_bias() => {
                    // The factor of 2 allows for rounding.
                    let mut bound =
                        builder.fill(&TensorType::scalar(ElementType::F64), 2.0 * self.space.sizes[depth] as f64)?;
                    for (array, axis) in [(queries, self.query), (keys, self.space.key)] {
                        let largest = self.largest_magnitude(builder, array, [axis, depth], ElementType::F64)?;
                        bound = builder.binary(BinaryOp::Multiply, bound, largest)?;
                    }
                    let bound = builder.convert(bound, node.element)?;
                    Ok(Some(builder.broadcast(bound, &self.shape, &[])?))
                }
                _ => Ok(Some(builder.fill(&ty, f64::NAN)?)),
            }
        })
    }

    /// The largest magnitude in this tile's part of an array, or NaN if there is one.
    pub fn largest_magnitude(
        &self,
        builder: &mut Builder,
        array: usize,
        frame: [Axis; 2],
        element: ElementType,
    ) -> Result<Value> {
        let matrix = self.matrix(builder, array, frame)?;
        let magnitudes = builder.unary(UnaryOp::Abs, matrix)?;
        let largest = reduce(builder, BinaryOp::Maximum, magnitudes, &[0, 1], 0.0)?;
        Ok(builder.convert(largest, element)?)
    }

    /// Writes the expression. `replace` sees the values so far, and may give another for each node.
    fn write(
        &self,
        builder: &mut Builder,
        replace: impl Fn(&mut Builder, &Node, &[Value]) -> Result<Option<Value>>,
    ) -> Result<Value> {
        let (frame, mut values) = ([self.query, self.space.key], Vec::new());
        for node in &self.scores.nodes {
            let value = match (replace(builder, node, &values)?, &node.term) {
                (Some(replacement), _) => replacement,
                (_, Term::Constant(scalar)) => {
                    let scalar = builder.constant(scalar.clone())?;
                    builder.broadcast(scalar, &self.shape, &[])?
                }
                (_, &Term::Element(array)) => self.matrix(builder, array, frame)?,
                (_, &Term::Position(axis)) => {
                    let mut position = builder.broadcast(self.starts[axis], &self.shape, &[])?;
                    if let Some(dimension) = frame.iter().position(|&it| it == axis) {
                        let within = builder.iota(TensorType::new(ElementType::I32, &self.shape), dimension)?;
                        position = builder.binary(BinaryOp::Add, within, position)?;
                    }
                    builder.convert(position, node.element)?
                }
                (_, Term::Elementwise(operation, operands)) => {
                    builder.single(operation.clone(), &operands.iter().map(|&it| values[it]).collect::<Values>())?
                }
                (_, &Term::Product { queries, keys, depth, precision }) => {
                    let left = self.matrix(builder, queries, [self.query, depth])?;
                    let right = self.matrix(builder, keys, [depth, self.space.key])?;
                    multiply(builder, [left, right], precision, node.element)?
                }
            };
            values.push(value);
        }
        Ok(values[values.len() - 1])
    }
}

pub(super) fn multiply(
    builder: &mut Builder,
    matrices: [Value; 2],
    precision: Precision,
    element: ElementType,
) -> Result<Value> {
    let (left_batch, right_batch) = Default::default();
    let dot = Dot {
        left_batch,
        right_batch,
        left_contracting: smallvec![1],
        right_contracting: smallvec![0],
        precision,
        element,
    };
    Ok(builder.single(Operation::Dot(dot.into()), &matrices)?)
}

pub(super) fn reduce(
    builder: &mut Builder,
    op: BinaryOp,
    array: Value,
    dimensions: &[usize],
    initial: f64,
) -> Result<Value> {
    let element = builder.ty(array).element;
    let initial = builder.fill(&TensorType::scalar(element), initial)?;
    Ok(builder.single(
        Operation::Reduce { dimensions: dimensions.into(), combiner: combiner(op, element)? },
        &[array, initial],
    )?)
}
