//! Sorting. If a comparator orders by keys, kernels compute those keys as unsigned integers, and the sort compares only
//! them.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::smallvec;
use tenon_ir::{
    BinaryOp, Builder, Direction, ElementKind, ElementType, Function, Indexing, Operation, TensorType, Value, Values,
};

use crate::error::Result;
use crate::rewrite::declare;
use crate::rewrite::formula::{Array, Formula};
use crate::rewrite::prune::extract;

/// One level of a lexicographic order.
struct Key {
    /// A value of the comparator that depends only on its left elements.
    value: Value,
    descending: bool,
    total_order: bool,
}

/// The keys of a comparator of the form `a < a' || (a == a' && rest)`, which is what JAX writes.
fn keys(comparator: &Function) -> Option<Vec<Key>> {
    let split = |value: Value, op: BinaryOp| {
        comparator
            .definition(value)
            .filter(|it| it.operation == Operation::Binary(op))
            .map(|it| [it.operands[0], it.operands[1]])
    };
    let comparison = |value: Value| match comparator.definition(value)? {
        instruction @ &tenon_ir::Instruction { operation: Operation::Compare { direction, total_order }, .. } => {
            let (a, b) = (instruction.operands[0], instruction.operands[1]);
            let mirrors = |left, right| mirrors(comparator, left, right);
            let (value, direction) =
                if mirrors(a, b) { (a, direction) } else { mirrors(b, a).then(|| (b, direction.swapped()))? };
            Some((value, direction, total_order))
        }
        _ => None,
    };
    let (mut keys, mut rest) = (Vec::new(), Some(comparator.results()[0]));
    while let Some(order) = rest.take() {
        let (strict, tie) = split(order, BinaryOp::Or).map_or((order, None), |[strict, tie]| (strict, Some(tie)));
        let (value, direction, total_order) = comparison(strict)?;
        if let Some(tie) = tie {
            let [equal, next] = split(tie, BinaryOp::And)?;
            rest = Some((comparison(equal)? == (value, Direction::Equal, total_order)).then_some(next)?);
        }
        let descending = [Direction::Less, Direction::Greater].iter().position(|&it| it == direction)? == 1;
        keys.push(Key { value, descending, total_order });
    }
    Some(keys)
}

/// Whether `left` and `right` are the same expression, of the comparator's left and right elements respectively.
fn mirrors(comparator: &Function, left: Value, right: Value) -> bool {
    let (mut pending, mut checked) = (vec![(left, right)], FxHashSet::default());
    while let Some((left, right)) = pending.pop() {
        match (comparator.definition(left), comparator.definition(right)) {
            _ if !checked.insert((left, right)) => {}
            (None, None) if comparator.parameters().chunks(2).any(|pair| pair == [left, right]) => {}
            (Some(left), Some(right)) if left.operation == right.operation => {
                pending.extend(left.operands.iter().copied().zip(right.operands.iter().copied()));
            }
            _ => return false,
        }
    }
    true
}

/// How many leading operands are the keys, if this is a comparator that [`sort`] made.
pub(crate) fn sort_key_count(comparator: &Function) -> Option<usize> {
    let keys = keys(comparator)?;
    let is_plain = |(key, pair): (&Key, &[Value])| {
        key.value == pair[0]
            && !key.descending
            && matches!(comparator.ty(key.value).element, ElementType::U32 | ElementType::U64)
    };
    let pairs = comparator.parameters().chunks(2);
    (keys.len() <= pairs.len() && keys.iter().zip(pairs).all(is_plain)).then_some(keys.len())
}

/// An unsigned integer in the same order as `number`.
fn unsigned<'a, 'b>(number: Array<'a, 'b>, total_order: bool) -> Array<'a, 'b> {
    let element = number.ty().element;
    let (float, signed, unsigned) = match element.bits() {
        64 => (ElementType::F64, ElementType::I64, ElementType::U64),
        _ => (ElementType::F32, ElementType::I32, ElementType::U32),
    };
    let sign_position = u64::from(unsigned.bits() - 1);
    match element.kind() {
        ElementKind::Float => {
            // Adding zero turns -0 into the +0 that it equals.
            let wide = if total_order { number.convert(float) } else { number.convert(float) + 0.0 };
            let bits = wide.bitcast(unsigned);
            bits ^ (bits.shift_right_arithmetic(sign_position) | 1u64 << sign_position)
        }
        ElementKind::Signed => number.convert(signed).bitcast(unsigned) ^ 1u64 << sign_position,
        _ => number.convert(unsigned),
    }
}

pub(super) fn sort(
    builder: &mut Builder,
    dimension: usize,
    comparator: &Function,
    operands: &[Value],
) -> Result<Option<Values>> {
    let Some(keys) = keys(comparator) else { return Ok(None) };
    let shape = builder.ty(operands[0]).shape.clone();
    let key_function = extract(comparator, &keys.iter().map(|key| key.value).collect::<Vec<_>>())?;
    let arguments: Vec<Value> = operands.iter().flat_map(|&operand| [operand; 2]).collect();
    let numbers = builder.inline_elementwise(&key_function, &arguments, &shape)?;
    let mut arrays: Vec<Value> = Formula::build(builder, |formula| {
        let encode = |(key, &number): (&Key, &Value)| {
            let ascending = unsigned(formula.array(number), key.total_order);
            if key.descending { (!ascending).value } else { ascending.value }
        };
        keys.iter().zip(&numbers).map(encode).collect()
    })?;
    arrays.extend(operands);

    // Exchanging two dimensions is its own inverse.
    let last = shape.len() - 1;
    let mut exchange: Vec<usize> = (0..=last).collect();
    exchange.swap(dimension, last);
    let rows = arrays.iter().map(|&array| builder.transpose(array, &exchange)).collect::<Result<Vec<_>, _>>()?;
    let elements: Vec<ElementType> = rows.iter().map(|&row| builder.ty(row).element).collect();
    let sort = Operation::Sort { dimension: last, comparator: lexicographic(&elements, keys.len())? };
    let sorted = builder.push(sort, &rows)?;
    Ok(Some(sorted[keys.len()..].iter().map(|&row| builder.transpose(row, &exchange)).collect::<Result<_, _>>()?))
}

fn lexicographic(elements: &[ElementType], key_count: usize) -> Result<Arc<Function>> {
    let mut builder = Builder::new();
    let types: Vec<TensorType> = elements.iter().flat_map(|&element| [element; 2]).map(TensorType::scalar).collect();
    let parameters = declare(&mut builder, &types)?;
    let order = Formula::build(&mut builder, |formula| {
        let pair = |key: usize| (formula.array(parameters[2 * key]), formula.array(parameters[2 * key + 1]));
        let (left, right) = pair(key_count - 1);
        (0..key_count - 1)
            .map(pair)
            .rfold(left.less(right), |rest, (left, right)| left.less(right) | (left.equal(right) & rest))
            .value
    })?;
    Ok(Arc::new(builder.finish(&[order])))
}

/// Finds the positions by unsigned keys, then gathers the values.
pub(super) fn top_k(builder: &mut Builder, k: usize, operand: Value) -> Result<Values> {
    let shape = builder.ty(operand).shape.clone();
    let (length, rows) = (shape[shape.len() - 1], shape[..shape.len() - 1].iter().product());
    let matrix = builder.reshape(operand, &[rows, length])?;
    let keys = Formula::build(builder, |formula| unsigned(formula.array(matrix), true).value)?;
    let positions = builder.push(Operation::TopK(k), &[keys])?[1];
    let indexing = Indexing {
        collapsed_dimensions: smallvec![1],
        operand_batch_dimensions: smallvec![0],
        index_batch_dimensions: smallvec![0],
        index_map: smallvec![1],
        ..Indexing::default()
    };
    let indices = builder.reshape(positions, &[rows, k, 1])?;
    let gather = Operation::Gather { indexing: indexing.into(), slice_sizes: smallvec![1, 1] };
    let values = builder.single(gather, &[matrix, indices])?;
    let shape = [&shape[..shape.len() - 1], &[k]].concat();
    Ok(smallvec![builder.reshape(values, &shape)?, builder.reshape(positions, &shape)?])
}
