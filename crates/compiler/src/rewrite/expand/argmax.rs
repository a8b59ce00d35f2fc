//! JAX's `argmax` and `argmin`. Their combiner keeps the left of two NaNs, so it does not commute and cannot be
//! vectorized. The left term always has the lower index, so a commutative combiner that compares indices is equivalent.

use std::sync::Arc;

use tenon_ir::{Builder, Direction, ElementType, Function, Instruction, Operation, TensorType};

use crate::Target;
use crate::combiner::same_formulas;
use crate::error::Result;
use crate::rewrite::Hoisting;
use crate::rewrite::formula::{Array, Formula};
use crate::rewrite::{declare, simplify};

/// Returns a commutative combiner if the reduction is an argmax or argmin. `uses_value` tells whether its first result
/// is used.
pub(super) fn commuting_combiner(
    function: &Function,
    reduction: &Instruction,
    uses_value: impl FnOnce() -> bool,
) -> Result<Option<Arc<Function>>> {
    let (Operation::Reduce { dimensions, combiner }, &[values, indices, _, _]) =
        (&reduction.operation, &reduction.operands[..])
    else {
        return Ok(None);
    };
    let types = [values, indices].map(|it| function.ty(it).element);
    let ascends = matches!(
        function.definition(indices).map(|it| &it.operation),
        Some(&Operation::Iota { dimension, .. }) if dimensions[..] == [dimension] && types[1].bits() >= 32
    );
    // Of a zero and a negative zero, the two combiners may keep different values, though the same index.
    if types[1].is_float() || (types[0].is_float() && (!ascends || uses_value())) {
        return Ok(None);
    }
    for better in [Direction::Greater, Direction::Less] {
        if same_formulas(
            combiner,
            &simplify(&keeping_the_left(types, better)?, Hoisting::new(&Target::default(), false))?,
            0,
        ) {
            return Ok(Some(Arc::new(keeping_the_least_index(types, better)?)));
        }
    }
    Ok(None)
}

fn compare<'a, 'b>(direction: Direction, left: Array<'a, 'b>, right: Array<'a, 'b>) -> Array<'a, 'b> {
    left.with(|builder| builder.compare(direction, left.value, right.value))
}

/// A combiner of two pairs of a value and its index.
fn of_pairs(
    types: [ElementType; 2],
    combine: impl for<'a, 'b> FnOnce([Array<'a, 'b>; 4]) -> [Array<'a, 'b>; 2],
) -> Result<Function> {
    let (mut builder, types) = (Builder::new(), types.map(TensorType::scalar));
    let parameters = declare(&mut builder, types.iter().chain(&types))?;
    let results = Formula::build(&mut builder, |formula| {
        combine([0, 1, 2, 3].map(|it| formula.array(parameters[it]))).map(|it| it.value)
    })?;
    Ok(builder.finish(&results))
}

fn keeping_the_left(types: [ElementType; 2], better: Direction) -> Result<Function> {
    of_pairs(types, |[a, i, b, j]| {
        let wins = compare(better, a, b) | compare(Direction::NotEqual, a, a);
        [wins.select(a, b), (wins | (a.equal(b) & i.less(j))).select(i, j)]
    })
}

fn keeping_the_least_index(types: [ElementType; 2], better: Direction) -> Result<Function> {
    of_pairs(types, |[a, i, b, j]| {
        let (best, no_better) = match better {
            Direction::Greater => (a.maximum(b), Direction::LessOrEqual),
            _ => (a.minimum(b), Direction::GreaterOrEqual),
        };
        // A NaN beats any number, and ties with another NaN.
        let [a_wins, b_wins] = [(a, b), (b, a)].map(|(own, other)| match types[0].is_float() {
            true => !compare(no_better, own, other) & other.equal(other),
            false => compare(better, own, other),
        });
        [best, a_wins.select(i, j).minimum(b_wins.select(j, i))]
    })
}
