//! Arguments and results that are not row-major.
//!
//! An array in another layout has the bytes of its row-major transpose. So the function takes and gives those
//! transposes, and the transpositions fuse like any others.

use tenon_ir::{Builder, Dimensions, Function, Module, TensorType, Value};

use super::transposition::inverse;
use crate::error::Result;

/// The type of the row-major array that has the same bytes.
pub(crate) fn laid_out(ty: &TensorType, layout: &Option<Dimensions>) -> TensorType {
    let shape = layout.as_ref().map(|order| order.iter().map(|&axis| ty.shape[axis]).collect());
    TensorType { shape: shape.unwrap_or(ty.shape.clone()), ..*ty }
}

/// `None` if everything is row-major.
pub(crate) fn apply_layouts(module: &Module) -> Result<Option<Function>> {
    if module.parameters.iter().map(|it| &it.layout).chain(&module.result_layouts).all(Option::is_none) {
        return Ok(None);
    }
    let mut builder = Builder::with_room_for(&module.main);
    let mut arguments = Vec::new();
    for (ty, parameter) in module.main.parameter_types().zip(&module.parameters) {
        arguments.push(builder.parameter(laid_out(ty, &parameter.layout))?);
    }
    for (argument, parameter) in arguments.iter_mut().zip(&module.parameters) {
        if let Some(order) = &parameter.layout {
            *argument = builder.transpose(*argument, &inverse(order))?;
        }
    }
    let results = builder.inline(&module.main, &arguments)?;
    let store = |(result, layout): (Value, &Option<Dimensions>)| {
        layout.as_ref().map_or(Ok(result), |order| builder.transpose(result, order))
    };
    let results = results.into_iter().zip(&module.result_layouts).map(store).collect::<Result<Vec<_>, _>>()?;
    Ok(Some(builder.finish(&results)))
}
