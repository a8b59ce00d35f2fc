//! Arguments and results as a plan stores them, which differs from the evaluator's form for four-bit types.

use tenon_compiler::Plan;
use tenon_compiler::nibbles::Packing;
use tenon_compiler::plan::{PlanParameter, PlanResult};
use tenon_ir::Literal;

pub fn stored_arguments(plan: &Plan, arguments: &[Literal]) -> Vec<Literal> {
    let stored = |(argument, parameter): (&Literal, &PlanParameter)| {
        let Some(packing) = parameter.unpacked.as_ref().and_then(Packing::of) else { return argument.clone() };
        let mut words = vec![0; parameter.ty.bytes()];
        packing.pack(argument.bytes(), &mut words);
        Literal::new(parameter.ty.clone(), words)
    };
    arguments.iter().zip(&plan.parameters).map(stored).collect()
}

pub fn unpacked_result(result: &PlanResult, stored: &[u8]) -> Literal {
    let Some(ty) = &result.unpacked else { return Literal::new(result.ty.clone(), stored.into()) };
    let mut elements = vec![0; ty.bytes()];
    Packing::of(ty).unwrap().unpack(stored, &mut elements);
    Literal::new(ty.clone(), elements)
}
