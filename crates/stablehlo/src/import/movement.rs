//! Operations that move elements in a fixed pattern. A `dynamic_*` twin takes constant operands for attributes.

use tenon_ir::{self as ir, BinaryOp, Builder, Dimensions, Padding, SliceRange, TensorType, Value};

use super::{constant, exactly};
use crate::error::{ErrorKind, Result, ensure};
use crate::syntax::Operation;

fn is_dynamic(operation: &Operation) -> bool {
    operation.name.operation.contains("dynamic")
}

/// The operand and the result's shape.
fn with_shape(builder: &Builder, operation: &Operation, operands: &[Value]) -> Result<(Value, Dimensions)> {
    if is_dynamic(operation) {
        let [operand, shape] = exactly(operands)?;
        // A declared static shape spares the shape operand from being constant, but must agree with one that is.
        match (constant::sizes(builder, shape), operation.declared_static(0)) {
            (Err(error), Ok(declared)) if error.kind() == ErrorKind::Unsupported => {
                Ok((operand, declared.shape.clone()))
            }
            (shape, _) => Ok((operand, shape?)),
        }
    } else {
        Ok((exactly::<1>(operands)?[0], operation.declared_static(0)?.shape.clone()))
    }
}

pub fn iota(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Value> {
    let ty = if is_dynamic(operation) {
        let [shape] = exactly(operands)?;
        TensorType { element: operation.declared(0)?.element, shape: constant::sizes(builder, shape)? }
    } else {
        exactly::<0>(operands)?;
        operation.declared_static(0)?.clone()
    };
    Ok(builder.iota(ty, operation.size("iota_dimension")?)?)
}

pub fn broadcast(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Value> {
    let ([operand], mut shape) = (exactly(operands)?, operation.sizes("broadcast_sizes")?);
    let added = shape.len();
    shape.extend_from_slice(&builder.ty(operand).shape);
    Ok(builder.broadcast(operand, &shape, &(added..shape.len()).collect::<Dimensions>())?)
}

pub fn broadcast_in_dim(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Value> {
    let (operand, shape) = with_shape(builder, operation, operands)?;
    Ok(builder.broadcast(operand, &shape, &operation.sizes("broadcast_dimensions")?)?)
}

pub fn reshape(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Value> {
    let (operand, shape) = with_shape(builder, operation, operands)?;
    Ok(builder.reshape(operand, &shape)?)
}

pub fn transpose(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Value> {
    Ok(builder.transpose(exactly::<1>(operands)?[0], &operation.sizes("permutation")?)?)
}

pub fn reverse(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Value> {
    let mut dimensions = operation.sizes("dimensions")?;
    dimensions.sort_unstable();
    Ok(builder.single(ir::Operation::Reverse(dimensions), operands)?)
}

pub fn concatenate(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Value> {
    Ok(builder.concatenate(operands, operation.size("dimension")?)?)
}

fn same_lengths(lengths: [usize; 3]) -> Result<()> {
    ensure!(lengths == [lengths[0]; 3], Invalid, "the three lists have the lengths {lengths:?}, which differ");
    Ok(())
}

/// The size of a slice that starts anywhere, if its limits are its starts plus a constant.
fn moving_window(builder: &Builder, starts: Value, limits: Value, strides: Value) -> Option<Dimensions> {
    let sum =
        builder.function().definition(limits).filter(|it| it.operation == ir::Operation::Binary(BinaryOp::Add))?;
    let side = sum.operands.iter().position(|&operand| operand == starts)?;
    let is_dense = constant::known(builder, strides)?.iter().all(|&stride| stride == 1);
    constant::sizes(builder, sum.operands[1 - side]).ok().filter(|_| is_dense && builder.ty(starts).rank() == 1)
}

pub fn slice(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Value> {
    let (operand, [starts, limits, strides]) = if is_dynamic(operation) {
        let [operand, starts, limits, strides] = exactly(operands)?;
        if let Some(sizes) = moving_window(builder, starts, limits, strides) {
            let mut operands = vec![operand];
            for dimension in 0..sizes.len() {
                let start = builder.slice_along(starts, 0, SliceRange::new(dimension, dimension + 1))?;
                operands.push(builder.reshape(start, &[])?);
            }
            return Ok(builder.single(ir::Operation::DynamicSlice(sizes), &operands)?);
        }
        (operand, [starts, limits, strides].map(|list| constant::sizes(builder, list)))
    } else {
        (exactly::<1>(operands)?[0], ["start_indices", "limit_indices", "strides"].map(|name| operation.sizes(name)))
    };
    let (starts, limits, strides) = (starts?, limits?, strides?);
    same_lengths([starts.len(), limits.len(), strides.len()])?;
    let ranges = starts.iter().zip(limits).zip(strides).map(|((&start, limit), stride)| {
        // Any stride that passes the limit at once keeps the same single element.
        SliceRange { start, limit, stride: stride.min(limit.saturating_sub(start).max(1)) }
    });
    Ok(builder.single(ir::Operation::Slice(ranges.collect()), &[operand])?)
}

pub fn pad(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Value> {
    let (lows, highs, interiors) = if is_dynamic(operation) {
        let [_, _, lows, highs, interiors] = exactly(operands)?;
        (constant::integers(builder, lows)?, constant::integers(builder, highs)?, constant::sizes(builder, interiors)?)
    } else {
        exactly::<2>(operands)?;
        let (lows, highs) = (operation.integers("edge_padding_low")?, operation.integers("edge_padding_high")?);
        (lows, highs, operation.sizes("interior_padding")?)
    };
    same_lengths([lows.len(), highs.len(), interiors.len()])?;
    let paddings =
        lows.iter().zip(highs).zip(interiors).map(|((&low, high), interior)| Padding { low, high, interior });
    Ok(builder.single(ir::Operation::Pad(paddings.collect()), &operands[..2])?)
}
