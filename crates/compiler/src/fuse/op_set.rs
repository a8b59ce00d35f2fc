//! Roles for a backend that runs whole operations. Nothing is fused, and an operation that its op set lacks runs on the
//! reference evaluator.

use tenon_ir::{Builder, Instruction, Operation, Values};

use super::calls::unknown_custom_call;
use super::{Call, Callee, Fusion, Role, is_alias};
use crate::error::Result;
use crate::plan::Routine;
use crate::target::{OpSet, WholeOperation};

pub(super) fn role<'a>(fusion: &Fusion<'a>, instruction: &'a Instruction, op_set: &dyn OpSet) -> Result<Role<'a>> {
    let (function, operation) = (fusion.function, &instruction.operation);
    Ok(match operation {
        Operation::Constant(_) => Role::Constant,
        _ if is_alias(function, instruction) => Role::Inline,
        Operation::While { .. } | Operation::Case(_) => {
            let nested = operation.functions().into_iter().map(|nested| Fusion::new(nested, fusion.target));
            Role::Control(nested.collect::<Result<_>>()?)
        }
        Operation::AfterAll => Call::whole(Callee::Nothing, instruction),
        _ if operation.is_ordering() => Call::whole(Callee::Nothing, instruction),
        Operation::Collective(_) | Operation::Rank => Call::whole(Callee::Devices, instruction),
        Operation::Send(_) | Operation::Receive { .. } => Call::whole(Callee::Host, instruction),
        _ => {
            let whole = WholeOperation::of(function, instruction);
            if op_set.offers(&whole) {
                Call::whole(Callee::Routine(Routine::Operation(whole).into()), instruction)
            } else if let Operation::CustomCall(call) = operation {
                return Err(unknown_custom_call(call, instruction));
            } else {
                fallback(fusion, instruction)?
            }
        }
    })
}

/// Wraps an instruction for the evaluator. Constant operands are embedded in the function, so they stay on the host.
fn fallback<'a>(fusion: &Fusion, instruction: &Instruction) -> Result<Role<'a>> {
    let (mut builder, mut inputs, mut operands) = (Builder::new(), Values::new(), Values::new());
    builder.locate(instruction.location.clone());
    for &operand in &instruction.operands {
        let ty = fusion.function.ty(operand).clone();
        operands.push(match fusion.function.constant(fusion.source(operand)) {
            Some(literal) => builder.constant(literal.reinterpret(ty))?,
            None => {
                inputs.push(operand);
                builder.parameter(ty)?
            }
        });
    }
    let results = builder.push(instruction.operation.clone(), &operands)?;
    let callee = Callee::Fallback(builder.finish(&results));
    Ok(Role::Call(Box::new(Call { callee, inputs, outputs: instruction.results.clone() })))
}
