//! Checks that several rules share.

use super::{MAX_REACH, Result, check_limits, invalid, over_limit};
use crate::print::List;
use crate::{Dimensions, ElementType, Function, Operation, Padding, TensorType, Window};

pub fn exactly<'a, const N: usize>(operands: &[&'a TensorType]) -> Result<[&'a TensorType; N]> {
    operands.try_into().map_err(|_| invalid(format_args!("expected {N} operands, got {}", operands.len())))
}

pub fn data(element: ElementType) -> Result<()> {
    require!(element != ElementType::Token, "a token holds no data");
    Ok(())
}

pub fn in_range(dimension: usize, rank: usize) -> Result<()> {
    require!(dimension < rank, "dimension {dimension} is out of range for rank {rank}");
    Ok(())
}

pub fn one_each(what: &str, count: usize, rank: usize) -> Result<()> {
    require!(count == rank, "expected {rank} {what}, got {count}");
    Ok(())
}

pub fn ascending(what: &str, dimensions: &[usize]) -> Result<()> {
    require!(dimensions.is_sorted(), "the {what} {dimensions:?} must ascend");
    Ok(())
}

pub fn same_shape(operands: &[&TensorType]) -> Result<()> {
    require!(operands.windows(2).all(|pair| pair[0].shape == pair[1].shape), "the operands differ in shape");
    Ok(())
}

pub fn scalar_for(what: &str, scalar: &TensorType, array: &TensorType) -> Result<()> {
    require!(scalar.rank() == 0 && scalar.element == array.element, "{what} must be a scalar {}", array.element);
    Ok(())
}

/// Distinct dimensions of an array.
#[derive(Clone, Copy)]
pub struct DimensionSet {
    members: u64,
    rank: usize,
}

impl DimensionSet {
    /// Checks that the lists, taken together, name dimensions of an array of rank `rank`, and none twice.
    pub fn new(what: &str, lists: &[&[usize]], rank: usize) -> Result<Self> {
        if rank > TensorType::MAX_RANK {
            return Err(over_limit(format_args!("rank {rank} is over the limit of {}", TensorType::MAX_RANK)));
        }
        let mut members = 0;
        for &dimension in lists.iter().copied().flatten() {
            require!(dimension < rank, "dimension {dimension}, among the {what}, is out of range for rank {rank}");
            require!(members >> dimension & 1 == 0, "dimension {dimension} is repeated among the {what}");
            members |= 1 << dimension;
        }
        Ok(Self { members, rank })
    }

    /// The array's other dimensions, ascending.
    pub fn others(self) -> impl Iterator<Item = usize> {
        (0..self.rank).filter(move |&dimension| self.members >> dimension & 1 == 0)
    }
}

/// Checks that `steps` along a dimension of `shape` stay within [`MAX_REACH`].
pub fn reach(what: &str, steps: u64, shape: &[usize], dimension: usize) -> Result<()> {
    let distance = || shape[dimension + 1..].iter().map(|&size| size.max(1) as u64).product();
    if steps > 1 && steps.saturating_mul(distance()) > MAX_REACH {
        return Err(over_limit(format_args!(
            "{what} {steps} in dimension {dimension} reaches over the limit of {MAX_REACH} elements"
        )));
    }
    Ok(())
}

/// The size of a dimension after padding, which may be negative.
pub fn padded_size(padding: Padding, shape: &[usize], dimension: usize) -> Result<i64> {
    let gaps = (shape[dimension].saturating_sub(1) as u64).saturating_mul(padding.interior as u64);
    reach("the low padding", padding.low.unsigned_abs(), shape, dimension)?;
    reach("the high padding", padding.high.unsigned_abs(), shape, dimension)?;
    reach("the interior padding", gaps.max(padding.interior as u64), shape, dimension)?;
    Ok(shape[dimension] as i64 + gaps as i64 + padding.low + padding.high)
}

/// The number of positions that each window takes along the dimension of `operand` that it is paired with.
pub fn window_counts<'a>(
    operand: &TensorType,
    windows: impl Iterator<Item = (usize, &'a Window)>,
) -> Result<Dimensions> {
    let (mut padded, mut counts) = (operand.clone(), Dimensions::new());
    for (dimension, window) in windows {
        let &Window { size, stride, base_dilation, window_dilation, .. } = window;
        require!(
            stride > 0 && base_dilation > 0 && window_dilation > 0,
            "the stride {stride} and the dilations {base_dilation} and {window_dilation} must be positive"
        );
        let last = size.saturating_sub(1).saturating_mul(window_dilation);
        reach("the stride", stride as u64, &operand.shape, dimension)?;
        reach("the window", last.max(window_dilation) as u64, &operand.shape, dimension)?;
        let span = last + size.min(1);
        let length = padded_size(window.padding(), &operand.shape, dimension)?.max(0) as usize;
        padded.shape[dimension] = length;
        counts.push(if length == 0 || span > length { 0 } else { (length - span) / stride + 1 });
    }
    check_limits(&padded)?;
    Ok(counts)
}

/// Checks that a nested function's parameters or results have the expected types.
pub fn same_types<'a>(
    what: impl std::fmt::Display,
    found: &[crate::Value],
    function: &Function,
    expected: impl Iterator<Item = &'a TensorType> + Clone,
) -> Result<()> {
    let found = found.iter().map(|&value| function.ty(value));
    require!(found.clone().eq(expected.clone()), "{what} ({}), but ({}) is expected", List(found), List(expected));
    Ok(())
}

/// Checks a combiner, comparator or selector.
pub fn scalar_function(
    what: &str,
    function: &Function,
    parameters: impl Iterator<Item = ElementType> + Clone,
    results: impl Iterator<Item = ElementType> + Clone,
) -> Result<()> {
    if let Some((ty, _)) = function.values.iter().find(|(ty, _)| ty.rank() > 0) {
        return Err(invalid(format_args!("the {what} must hold only scalars, but holds {ty}")));
    }
    let element = |&value| function.ty(value).element;
    let (takes, gives) = (function.parameters().iter().map(element), function.results().iter().map(element));
    require!(
        takes.clone().eq(parameters.clone()) && gives.clone().eq(results.clone()),
        "the {what} has the type ({}) -> ({}), but ({}) -> ({}) is expected",
        List(takes),
        List(gives),
        List(parameters),
        List(results)
    );
    for crate::Instruction { operation, .. } in function.instructions() {
        // A bitcast from one scalar to another keeps the width.
        let allowed = operation.is_elementwise() || matches!(operation, Operation::Constant(_) | Operation::Bitcast(_));
        require!(allowed, "the {what} must be elementwise, but holds {}", operation.name());
    }
    Ok(())
}

pub fn combiner(function: &Function, operands: &[&TensorType]) -> Result<()> {
    let elements = operands.iter().map(|ty| ty.element);
    scalar_function("combiner", function, elements.clone().chain(elements.clone()), elements)
}
