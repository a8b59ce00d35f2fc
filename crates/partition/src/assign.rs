//! Chooses which digits shard each factor of an operation, given the layouts of its operands and results.
//!
//! Every digit that shards one of the arrays is used if possible, so that the work is divided. When arrays conflict,
//! the earlier one wins. Several orders are tried, preferring one with no gather and then the least communication.

use tenon_ir::{Reduction, TensorType};

use crate::grid::Grid;
use crate::layout::{DigitSet, Digits, ShardLayout, has, set_of};
use crate::reshard;
use crate::rules::{Role, Rule};

/// How many arrays are tried as the first in the order. It bounds compile time for operations with many operands.
const MAX_TRIALS: usize = 6;

/// An operand or a result. An array without a layout is available in any layout at no cost.
pub type Array<'a> = (Option<&'a ShardLayout>, &'a TensorType);

pub struct Assignment {
    /// The digits that shard each factor.
    pub digits: Vec<Digits>,
    /// The digits of the reduced factors.
    pub reduced: DigitSet,
    /// Whether an operand must be all-gathered because the operation cannot use its sharding. Devices then repeat each
    /// other's work.
    pub gathers: bool,
}

pub fn assign(rule: &Rule, arrays: &[Array], operands: usize, grid: &Grid) -> Assignment {
    let is_cut = |&array: &usize| arrays[array].0.is_some_and(|layout| layout.cutting() != 0);
    let sharded_arrays: Vec<usize> = (operands..arrays.len()).chain(0..operands).filter(is_cut).collect();
    let cost = |assignment: &Assignment| -> usize {
        let each = arrays.iter().enumerate().filter_map(|(array, &(layout, ty))| {
            let (planned, own) = (layout?.reduced(), rule.layout(array, &assignment.digits));
            Some(match array < operands {
                true => reshard::cost(&planned, &own, ty, grid),
                false => reshard::cost(&own.with_unreduced(assignment.reduced, Reduction::Sum), &planned, ty, grid),
            })
        });
        each.fold(0, usize::saturating_add)
    };
    let mut best = in_order(rule, arrays, operands, sharded_arrays.iter().copied(), grid);
    for &first in sharded_arrays.iter().take(MAX_TRIALS).skip(1) {
        let trial = in_order(rule, arrays, operands, [first].into_iter().chain(sharded_arrays.iter().copied()), grid);
        if trial.digits != best.digits && (trial.gathers, cost(&trial)) < (best.gathers, cost(&best)) {
            best = trial;
        }
    }
    best
}

fn in_order(
    rule: &Rule,
    arrays: &[Array],
    operands: usize,
    order: impl Iterator<Item = usize>,
    grid: &Grid,
) -> Assignment {
    let (mut digits, mut taken) = (vec![Digits::new(); rule.factors.len()], rule.forbidden);
    // Digits that shard an operand along a dimension that the operation cannot split.
    let mut unusable = Vec::new();
    for (array, layout) in order.filter_map(|array| Some((array, arrays[array].0?))) {
        for (factors, cut) in rule.arrays[array].iter().zip(&layout.cuts) {
            let mut usable = 0;
            for (factor, share) in rule.project(factors, cut, grid) {
                if rule.factors[factor].role == Role::Whole {
                    break;
                }
                usable += share.len();
                let more = share.strip_prefix(&digits[factor][..]).unwrap_or_default();
                let more = &more[..more.iter().take_while(|&&digit| !has(taken, digit)).count()];
                digits[factor].extend_from_slice(more);
                taken |= set_of(more);
            }
            unusable.extend(cut[usable..].iter().filter(|_| array < operands).map(|&digit| (array, digit)));
        }
    }
    while let Some(factor) = rule.misplaced(&digits, grid) {
        taken &= !set_of(&std::mem::take(&mut digits[factor]));
    }

    // Moving such a digit to another dimension costs less than gathering, and keeps the work shared out.
    let mut gathers = false;
    for (array, digit) in unusable {
        let settle = |&factor: &usize| {
            digits[factor].push(digit);
            let fits = rule.factors[factor].role == Role::Independent
                && rule.factors[factor].size.is_multiple_of(grid.count(&digits[factor]))
                && rule.misplaced(&digits, grid).is_none();
            fits || digits[factor].pop().is_none()
        };
        if !has(taken, digit) {
            let is_settled = rule.arrays[array].iter().flatten().any(settle);
            taken |= DigitSet::from(is_settled) << digit;
            gathers |= !is_settled;
        }
    }
    let reduced = rule.factors.iter().zip(&digits).filter(|(factor, _)| factor.role == Role::Reduced);
    Assignment { reduced: reduced.fold(0, |set, (_, digits)| set | set_of(digits)), digits, gathers }
}
