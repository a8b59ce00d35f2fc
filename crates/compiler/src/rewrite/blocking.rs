//! Computes a very large product, and all that depends on its size, a block at a time in a loop.
//!
//! Attention is the pattern: two small arrays make a huge one, which is reduced to a small one again. If one dimension
//! runs unmixed from the first product to the last use, each block of it passes through the cache alone, and the huge
//! arrays never exist.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_ir::{
    BinaryOp, Builder, Dimensions, Direction, ElementType, Function, Instruction, Operation, TensorType, Value, Values,
};

use super::declare;
use crate::error::Result;

/// The product must be this many blocks, and this many times its operands.
const LEAST_BLOCKS: usize = 4;
/// With fewer rows in a block, its products would spend their time reading the other operand.
const LEAST_ROWS: usize = 64;
/// Bounds the search from each product, so that the pass takes linear time.
const MOST_DISTANCE: usize = 512;

/// Instructions that run in one loop.
struct Region {
    /// Ascending.
    positions: Vec<usize>,
    /// For each value that they give, the dimension that is cut.
    dimensions: FxHashMap<Value, usize>,
    /// The values that others use.
    outputs: Vec<Value>,
    /// The size of that dimension in one block, and the number of blocks.
    length: usize,
    count: usize,
}

/// `block_bytes` is the size that the large arrays should have within a loop.
pub(crate) fn compute_in_blocks(function: &Function, block_bytes: usize) -> Result<Function> {
    let (mut regions, mut taken, use_counts) = (FxHashMap::default(), FxHashSet::default(), function.use_counts());
    for position in 0..function.instructions().len() {
        if let Some(region) = Region::from(function, position, block_bytes, &use_counts)
            && region.positions.iter().all(|it| !taken.contains(it))
        {
            taken.extend(region.positions.iter().copied());
            regions.insert(region.positions[region.positions.len() - 1], region);
        }
    }
    let mut builder = Builder::new();
    let parameters = declare(&mut builder, function.parameter_types())?;
    let mut copies: FxHashMap<Value, Value> = function.parameters().iter().copied().zip(parameters).collect();
    for (position, instruction) in function.instructions().iter().enumerate() {
        builder.locate(instruction.location.clone());
        if let Some(region) = regions.get(&position) {
            let results = region.write(function, &mut builder, &copies, block_bytes)?;
            copies.extend(region.outputs.iter().copied().zip(results));
        } else if !taken.contains(&position) {
            let operation = match &instruction.operation {
                it @ (Operation::While { .. } | Operation::Case(_)) => {
                    it.map_functions(|nested| compute_in_blocks(nested, block_bytes))?
                }
                other => other.clone(),
            };
            let operands: Values = instruction.operands.iter().map(|operand| copies[operand]).collect();
            copies.extend(instruction.results.iter().copied().zip(builder.push(operation, &operands)?));
        }
    }
    Ok(builder.finish(&function.results().iter().map(|result| copies[result]).collect::<Vec<_>>()))
}

/// Whether a function has a product that [`compute_in_blocks`] would look at.
pub(crate) fn has_large_product(function: &Function, block_bytes: usize) -> bool {
    function.instructions().iter().any(|instruction| {
        is_large_product(function, instruction, block_bytes)
            || instruction.operation.functions().into_iter().any(|nested| has_large_product(nested, block_bytes))
    })
}

fn is_large_product(function: &Function, instruction: &Instruction, block_bytes: usize) -> bool {
    let bytes = |&value: &Value| function.ty(value).bytes();
    matches!(instruction.operation, Operation::Dot(_))
        && bytes(&instruction.results[0]) / LEAST_BLOCKS
            >= instruction.operands.iter().map(bytes).fold(block_bytes, usize::max)
}

/// For each operand, the dimension that must be cut to get a block of the results along `dimension`, or `None` if all of
/// it is needed.
fn operand_dimensions(function: &Function, instruction: &Instruction, dimension: usize) -> Option<Vec<Option<usize>>> {
    let count = instruction.operands.len();
    let first = *instruction.operands.first()?;
    let (shape, result) = (&function.ty(first).shape, &function.ty(instruction.results[0]).shape);
    let others = |rank: usize, used: [&Dimensions; 2]| -> Vec<usize> {
        (0..rank).filter(|it| !used[0].contains(it) && !used[1].contains(it)).collect()
    };
    Some(match &instruction.operation {
        operation if operation.is_elementwise() => vec![Some(dimension); count],
        Operation::Transpose(permutation) => vec![Some(permutation[dimension])],
        Operation::Broadcast { dimensions, .. } => {
            vec![dimensions.iter().position(|&it| it == dimension).filter(|&it| shape[it] > 1)]
        }
        Operation::Reshape(_) => {
            let outer =
                |shape: &[usize], dimension: usize| (shape[..dimension].iter().product::<usize>(), shape[dimension]);
            vec![Some((0..shape.len()).find(|&it| outer(shape, it) == outer(result, dimension))?)]
        }
        Operation::Reduce { dimensions, .. } => {
            let kept = others(shape.len(), [dimensions; 2])[dimension];
            (0..count).map(|operand| (operand < count / 2).then_some(kept)).collect()
        }
        Operation::Dot(dot) => {
            let left = others(shape.len(), [&dot.left_batch, &dot.left_contracting]);
            let right = others(function.ty(instruction.operands[1]).rank(), [&dot.right_batch, &dot.right_contracting]);
            match dimension.checked_sub(dot.left_batch.len()) {
                None => vec![Some(dot.left_batch[dimension]), Some(dot.right_batch[dimension])],
                Some(free) if free < left.len() => vec![Some(left[free]), None],
                Some(free) => vec![None, Some(right[free - left.len()])],
            }
        }
        _ => return None,
    })
}

impl Region {
    /// The region that starts with the instruction at a position, if there is one.
    fn from(function: &Function, start: usize, block_bytes: usize, use_counts: &[u32]) -> Option<Self> {
        let instructions = function.instructions();
        let product =
            is_large_product(function, &instructions[start], block_bytes).then(|| instructions[start].results[0])?;
        let (ty, end) = (function.ty(product), instructions.len().min(start + MOST_DISTANCE));
        let is_large = |value: &Value| function.ty(*value).elements() > ty.elements() / LEAST_BLOCKS;

        // All that descends from it, up to the last user of a large descendant. The loop takes the place of that one.
        let (mut descendants, mut large) = (FxHashSet::from_iter([product]), FxHashSet::from_iter([product]));
        let (mut positions, mut needed) = (vec![start], 1);
        for (position, instruction) in instructions.iter().enumerate().take(end).skip(start + 1) {
            if instruction.operands.iter().any(|operand| descendants.contains(operand)) {
                descendants.extend(instruction.results.iter().copied());
                positions.push(position);
            }
            if instruction.operands.iter().any(|operand| large.contains(operand)) {
                large.extend(instruction.results.iter().copied().filter(is_large));
                needed = positions.len();
            }
        }
        positions.truncate(needed);

        let mut inner_uses = FxHashMap::<Value, u32>::default();
        let operands = positions.iter().flat_map(|&position| &instructions[position].operands);
        operands.for_each(|&operand| *inner_uses.entry(operand).or_default() += 1);
        let results = positions.iter().flat_map(|&position| instructions[position].results.iter().copied());
        let outputs: Vec<Value> =
            results.filter(|it| use_counts[it.index()] > inner_uses.get(it).copied().unwrap_or(0)).collect();
        if outputs.iter().any(is_large) {
            return None;
        }

        (0..ty.rank()).find_map(|dimension| {
            let size = ty.shape[dimension];
            let least = if dimension + 2 < ty.rank() { 1 } else { LEAST_ROWS };
            let fitting = (block_bytes / (ty.bytes() / size)).max(least);
            let length = (least..=fitting.min(size / 2)).rev().find(|&length| size.is_multiple_of(length))?;
            let dimensions = Self::follow(function, &positions, dimension)?;
            Some(Self {
                positions: positions.clone(),
                dimensions,
                outputs: outputs.clone(),
                length,
                count: size / length,
            })
        })
    }

    /// Where a dimension of the first instruction's result is in each of the others', if none of them mixes along it.
    fn follow(function: &Function, positions: &[usize], first: usize) -> Option<FxHashMap<Value, usize>> {
        let mut dimensions = FxHashMap::from_iter([(function.instructions()[positions[0]].results[0], first)]);
        for instruction in positions[1..].iter().map(|&position| &function.instructions()[position]) {
            let fits = |&dimension: &usize| {
                operand_dimensions(function, instruction, dimension).is_some_and(|wanted| {
                    let mut pairs = instruction.operands.iter().zip(wanted);
                    pairs.all(|(operand, wanted)| dimensions.get(operand).is_none_or(|&own| Some(own) == wanted))
                })
            };
            let dimension = (0..function.ty(*instruction.results.first()?).rank()).find(fits)?;
            dimensions.extend(instruction.results.iter().map(|&result| (result, dimension)));
        }
        Some(dimensions)
    }

    /// Adds the loop, and gives the outputs. `copies` stand for the values that come before it.
    fn write(
        &self,
        function: &Function,
        outer: &mut Builder,
        copies: &FxHashMap<Value, Value>,
        block_bytes: usize,
    ) -> Result<Values> {
        let counter = TensorType::scalar(ElementType::I64);
        let carried: Vec<&TensorType> =
            [&counter].into_iter().chain(self.outputs.iter().map(|&it| function.ty(it))).collect();
        let mut builder = Builder::new();
        let state = declare(&mut builder, carried.iter().copied())?;
        let [zero, one, length] = [0, 1, self.length].map(|number| builder.fill(&counter, number as f64));
        let (zero, start) = (zero?, builder.binary(BinaryOp::Multiply, state[0], length?)?);
        let mut results = vec![builder.binary(BinaryOp::Add, state[0], one?)?];
        let mut body =
            Body { function, region: self, builder, zero, start, blocks: FxHashMap::default(), inputs: Vec::new() };
        for &position in &self.positions {
            let instruction = &function.instructions()[position];
            body.compute(instruction, Some(self.dimensions[&instruction.results[0]]), 0)?;
        }
        for (&output, &whole) in self.outputs.iter().zip(&state[1..]) {
            let dimension = self.dimensions[&output];
            let operands =
                [vec![whole, body.blocks[&(output, Some(dimension))]], body.starts(output, dimension)].concat();
            results.push(body.builder.single(Operation::DynamicUpdateSlice, &operands)?);
        }
        let Body { builder, inputs, .. } = body;
        // A block of one dimension may still be large enough to cut along another.
        let body = compute_in_blocks(&builder.finish(&results), block_bytes)?;

        let mut condition = Builder::new();
        let number = declare(&mut condition, body.parameter_types())?[0];
        let count = condition.fill(&counter, self.count as f64)?;
        let goes_on = condition.compare(Direction::Less, number, count)?;
        let mut operands = carried.iter().map(|ty| outer.fill(ty, 0.0)).collect::<Result<Vec<_>, _>>()?;
        operands.extend(inputs.iter().map(|input| copies[input]));
        let operation = Operation::While { condition: condition.finish(&[goes_on]).into(), body: body.into() };
        Ok(outer.push(operation, &operands)?[1..].into())
    }
}

/// A loop's body in the making.
struct Body<'a> {
    function: &'a Function,
    region: &'a Region,
    builder: Builder,
    zero: Value,
    /// Where the current block starts.
    start: Value,
    /// What stands for a value's block along a dimension, or for all of it.
    blocks: FxHashMap<(Value, Option<usize>), Value>,
    /// The values from outside, which are the last parameters.
    inputs: Vec<Value>,
}

impl Body<'_> {
    fn starts(&self, value: Value, dimension: usize) -> Vec<Value> {
        (0..self.function.ty(value).rank()).map(|it| if it == dimension { self.start } else { self.zero }).collect()
    }

    fn shape(&self, value: Value, dimension: Option<usize>) -> Dimensions {
        let mut shape = self.function.ty(value).shape.clone();
        dimension.into_iter().for_each(|it| shape[it] = self.region.length);
        shape
    }

    fn compute(&mut self, instruction: &Instruction, dimension: Option<usize>, depth: usize) -> Result<()> {
        let wanted = dimension.and_then(|it| operand_dimensions(self.function, instruction, it));
        let cut =
            |(index, &operand): (usize, &Value)| self.block(operand, wanted.as_ref().and_then(|it| it[index]), depth);
        let operands = instruction.operands.iter().enumerate().map(cut).collect::<Result<Values>>()?;
        let mut operation = instruction.operation.clone();
        if let Operation::Broadcast { shape, .. } | Operation::Reshape(shape) = &mut operation {
            *shape = self.shape(instruction.results[0], dimension);
        }
        self.builder.locate(instruction.location.clone());
        let results = self.builder.push(operation, &operands)?;
        self.blocks.extend(instruction.results.iter().map(|&result| (result, dimension)).zip(results));
        Ok(())
    }

    fn block(&mut self, value: Value, dimension: Option<usize>, depth: usize) -> Result<Value> {
        const MOST_DEPTH: usize = 16;
        if let Some(&block) = self.blocks.get(&(value, dimension)) {
            return Ok(block);
        }
        // A mask or a bias is as large as the product only because it is spread, so it is made anew for each block.
        let function = self.function;
        let remade = function.definition(value).filter(|it| depth < MOST_DEPTH && is_spread(function, it, MOST_DEPTH));
        let block = match (remade, dimension) {
            (Some(instruction), _) if dimension.is_none() || !instruction.operands.is_empty() => {
                self.compute(instruction, dimension, depth + 1)?;
                return Ok(self.blocks[&(value, dimension)]);
            }
            (_, None) => {
                self.inputs.push(value);
                self.builder.parameter(function.ty(value).clone())?
            }
            (_, Some(along)) => {
                let operands = [vec![self.block(value, None, depth)?], self.starts(value, along)].concat();
                self.builder.single(Operation::DynamicSlice(self.shape(value, dimension)), &operands)?
            }
        };
        self.blocks.insert((value, dimension), block);
        Ok(block)
    }
}

/// Whether an instruction only spreads small arrays and counters, and combines those.
fn is_spread(function: &Function, instruction: &Instruction, reach: usize) -> bool {
    match &instruction.operation {
        Operation::Constant(literal) => literal.ty().elements() == 1,
        Operation::Broadcast { .. } | Operation::Iota { .. } => true,
        operation => {
            let is_spread = |&it: &Value| function.definition(it).is_some_and(|it| is_spread(function, it, reach / 2));
            reach > 0 && operation.is_elementwise() && instruction.operands.iter().all(is_spread)
        }
    }
}
