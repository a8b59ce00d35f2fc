//! Combiners and comparators, which the tensor program wants purely elementwise.

use std::sync::Arc;

use smallvec::smallvec;
use tenon_ir::{self as ir, Builder, Direction, Function, TensorType, Value, Values};

use super::Importer;
use super::scope::Closures;
use crate::error::{Result, ensure, error};
use crate::syntax::{Operation, Region};

impl<'p> Importer<'p> {
    /// Imports a region on scalars. Gives its function, and the values that it captures.
    fn scalar_closure(&mut self, region: &'p Region<'p>) -> Result<(Arc<Function>, Vec<Value>)> {
        let types = region.arguments.types.iter().map(|ty| match ty.tensor()? {
            scalar if scalar.rank() == 0 => Ok(scalar.clone()),
            _ => Err(error!(Unsupported, "the region must take scalars, but takes {ty}")),
        });
        let Closures { mut functions, captured } =
            self.closures(std::slice::from_ref(region), &types.collect::<Result<Vec<_>>>()?)?;
        let function = functions.swap_remove(0);
        if let Some(ty) = function.result_types().find(|ty| ty.rank() > 0) {
            return Err(error!(Invalid, "the region must give scalars, but gives {ty}"));
        }
        if is_scalar(&function) {
            return Ok((function, captured));
        }
        let mut builder = Builder::new();
        let parameters = function.parameter_types().map(|ty| Ok(builder.parameter(as_scalar(ty)?)?));
        let parameters = parameters.collect::<Result<Values>>()?;
        let results = flatten(&mut builder, &function, &parameters)?;
        self.charge(builder.function().instructions().len())?;
        Ok((Arc::new(builder.finish(&results)), captured))
    }

    pub(super) fn scalar_function(&mut self, region: &'p Region<'p>) -> Result<Arc<Function>> {
        let (function, captured) = self.scalar_closure(region)?;
        ensure!(captured.is_empty(), Unsupported, "the region uses a value from outside that is no constant");
        Ok(function)
    }

    pub(super) fn map(&mut self, operation: &'p Operation<'p>, operands: &[Value]) -> Result<Values> {
        let (function, captured) = self.scalar_closure(&operation.regions::<1>()?[0])?;
        let builder = self.builder();
        let shape =
            builder.ty(*operands.first().ok_or_else(|| error!(Invalid, "there are no operands"))?).shape.clone();
        let mut arguments = Values::from(operands);
        for value in captured {
            let scalar = builder.reshape(value, &[])?;
            arguments.push(builder.broadcast(scalar, &shape, &[])?);
        }
        let expected = function.parameter_types().map(|ty| TensorType::new(ty.element, &shape));
        let fits = arguments.iter().map(|&value| builder.ty(value).clone()).eq(expected);
        ensure!(fits, Invalid, "the operands must have one shape, and the element types that the region takes");
        Ok(builder.inline_elementwise(&function, &arguments, &shape)?)
    }
}

fn is_scalar(function: &Function) -> bool {
    function.parameter_types().all(|ty| ty.rank() == 0)
        && function.instructions().iter().all(|instruction| match &instruction.operation {
            ir::Operation::Constant(literal) => literal.ty().rank() == 0,
            operation => operation.is_elementwise(),
        })
}

fn as_scalar(ty: &TensorType) -> Result<TensorType> {
    ensure!(ty.elements() == 1, Unsupported, "a region on scalars holds the array {ty}");
    Ok(TensorType::scalar(ty.element))
}

/// Copies a function whose arrays all have one element, as elementwise operations on scalars.
fn flatten(builder: &mut Builder, function: &Function, arguments: &[Value]) -> Result<Values> {
    use ir::Operation::*;
    builder.copy(function, arguments, |builder, instruction, operands| {
        for &result in &instruction.results {
            as_scalar(function.ty(result))?;
        }
        Ok(match &instruction.operation {
            Constant(literal) => smallvec![builder.constant(literal.reinterpret(as_scalar(literal.ty())?))?],
            Iota { ty, .. } => smallvec![builder.fill(&as_scalar(ty)?, 0.0)?],
            Broadcast { .. }
            | Reshape(_)
            | Transpose(_)
            | Reverse(_)
            | Slice(_)
            | Concatenate(_)
            | Barrier
            | Annotate(_) => operands.into(),
            Case(branches) => {
                // Nothing here has a side effect, so every branch may run.
                let (index, arguments, last) = (operands[0], &operands[1..], branches.len() - 1);
                let mut results = flatten(builder, &branches[last], arguments)?;
                for (position, branch) in branches[..last].iter().enumerate() {
                    let position = builder.fill_like(index, position as f64)?;
                    let taken = builder.compare(Direction::Equal, index, position)?;
                    for (result, value) in results.iter_mut().zip(flatten(builder, branch, arguments)?) {
                        *result = builder.select(taken, value, *result)?;
                    }
                }
                results
            }
            other if other.is_elementwise() || matches!(other, Bitcast(_)) => builder.push(other.clone(), operands)?,
            other => {
                return Err(error!(
                    Unsupported,
                    "a region on scalars holds {}, which is not elementwise",
                    other.name()
                ));
            }
        })
    })
}
