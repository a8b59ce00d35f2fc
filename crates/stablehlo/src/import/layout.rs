//! The layouts that a program asks for its arguments and results, in the attribute `mhlo.layout_mode`.

use tenon_ir::{Dimensions, Function, Operation, Parameter, Value};

use crate::error::{Result, ensure, error};
use crate::syntax::Attribute;

/// The axes in memory, slowest first, or `None` for row-major. `auto` is what to take if the choice is left to Tenon.
pub fn read(mode: Option<&Attribute>, rank: usize, auto: impl FnOnce() -> Dimensions) -> Result<Option<Dimensions>> {
    let order = match mode.and_then(Attribute::text) {
        None | Some(b"" | b"default") => return Ok(None),
        Some(b"auto") => auto(),
        Some(text) => parse(text, rank)?,
    };
    Ok((!order.is_sorted()).then_some(order))
}

/// XLA's notation lists the axes from the fastest, and then any details: `{0,1}` or `{1,0:T(8,128)}`.
fn parse(text: &[u8], rank: usize) -> Result<Dimensions> {
    let wrong = || error!(Invalid, "\"{:.80}\" is not a layout of {rank} axes", text.escape_ascii().to_string());
    let inner = str::from_utf8(text).ok().and_then(|it| it.strip_prefix('{')?.strip_suffix('}')).ok_or_else(wrong)?;
    let (axes, details) = inner.split_once(':').unwrap_or((inner, ""));
    ensure!(!details.contains("T("), Unsupported, "layouts with tiles are not supported");
    let order: Option<Dimensions> = axes.split_terminator(',').rev().map(|axis| axis.trim().parse().ok()).collect();
    order.filter(|order| order.len() == rank && (0..rank).all(|axis| order.contains(&axis))).ok_or_else(wrong)
}

/// The layout that makes the transposes which produce a result free, given the layout of their operand.
pub fn cheapest(main: &Function, parameters: &[Parameter], result: Value) -> Dimensions {
    // For each axis of `value`, the axis of the result that it becomes.
    let (mut value, mut axes): (_, Dimensions) = (result, (0..main.ty(result).rank()).collect());
    while let Some(instruction) = main.definition(value) {
        match &instruction.operation {
            Operation::Transpose(permutation) => {
                let outer = axes.clone();
                permutation.iter().zip(outer).for_each(|(&source, axis)| axes[source] = axis);
            }
            Operation::Annotate(_) => {}
            _ => return axes,
        }
        value = instruction.operands[0];
    }
    let parameter = main.parameters().iter().position(|&parameter| parameter == value);
    match parameter.and_then(|position| parameters[position].layout.as_ref()) {
        Some(order) => order.iter().map(|&axis| axes[axis]).collect(),
        None => axes,
    }
}
