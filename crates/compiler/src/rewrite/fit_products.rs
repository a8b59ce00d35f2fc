//! For a backend that runs whole operations: brings each product into a form that its op set has, if there is one.

use smallvec::smallvec;
use tenon_ir::{Builder, Dimensions, Dot, Function, Operation, TensorType, Value};

use super::rebuild;
use crate::error::Result;
use crate::target::{OpSet, WholeOperation};

pub(crate) fn fit_products(function: &Function, op_set: &dyn OpSet) -> Result<Function> {
    rebuild(function, |builder, instruction, operands| match &instruction.operation {
        operation @ (Operation::While { .. } | Operation::Case(_)) => {
            Ok(builder.push(operation.map_functions(|nested| fit_products(nested, op_set))?, operands)?)
        }
        Operation::Place(_) => Ok(operands.into()),
        Operation::Dot(dot)
            if let Some(product) = product(builder, dot, operands, function.ty(instruction.results[0]), op_set)? =>
        {
            Ok(smallvec![product])
        }
        operation => Ok(builder.push(operation.clone(), operands)?),
    })
}

/// An operand of a product, as a stack of matrices.
struct Stack {
    value: Value,
    /// The operand's batch dimensions, then those of each matrix's rows, then those of its columns.
    parts: [Dimensions; 3],
}

impl Stack {
    fn order(&self) -> Vec<usize> {
        self.parts.iter().flatten().copied().collect()
    }

    fn ty(&self, builder: &Builder) -> TensorType {
        let ty = builder.ty(self.value);
        TensorType::new(ty.element, &self.parts.each_ref().map(|part| part.iter().map(|&it| ty.shape[it]).product()))
    }

    fn transposed(&self) -> Self {
        let [batch, rows, columns] = self.parts.clone();
        Self { value: self.value, parts: [batch, columns, rows] }
    }
}

/// A product of two stacks of matrices. An operand that lies transposed stays so, if the op set takes it that way.
fn product(
    builder: &mut Builder,
    dot: &Dot,
    operands: &[Value],
    result: &TensorType,
    op_set: &dyn OpSet,
) -> Result<Option<Value>> {
    let mut pairs: Vec<_> = dot.left_contracting.iter().copied().zip(dot.right_contracting.iter().copied()).collect();
    pairs.sort_unstable();
    let (left_depth, right_depth): (Dimensions, Dimensions) = pairs.into_iter().unzip();
    let stack = |value: Value, batch: &Dimensions, depth: Dimensions| {
        let free = (0..builder.ty(value).rank()).filter(|it| !batch.contains(it) && !depth.contains(it)).collect();
        Stack { value, parts: [batch.clone(), free, depth] }
    };
    let left = stack(operands[0], &dot.left_batch, left_depth);
    let right = stack(operands[1], &dot.right_batch, right_depth).transposed();
    let (left_type, right_type) = (left.ty(builder), right.ty(builder));
    let shape = [left_type.shape[0], left_type.shape[1], right_type.shape[2]];
    let lies_transposed = |stack: &Stack| !stack.order().is_sorted() && stack.transposed().order().is_sorted();
    let [left_lies, right_lies] = [&left, &right].map(lies_transposed);

    for transposed in [[left_lies, right_lies], [left_lies, false], [false, right_lies], [false, false]] {
        let flipped = [left.transposed(), right.transposed()];
        let stacks = [0, 1].map(|side| if transposed[side] { &flipped[side] } else { [&left, &right][side] });
        let whole = WholeOperation {
            operation: Operation::Dot(Box::new(Dot {
                left_batch: smallvec![0],
                right_batch: smallvec![0],
                left_contracting: smallvec![if transposed[0] { 1 } else { 2 }],
                right_contracting: smallvec![if transposed[1] { 2 } else { 1 }],
                ..dot.clone()
            })),
            operands: stacks.map(|stack| stack.ty(builder)).into(),
            results: vec![TensorType::new(dot.element, &shape)],
        };
        if op_set.offers(&whole) {
            let mut arranged = Vec::new();
            for (stack, ty) in stacks.into_iter().zip(&whole.operands) {
                let ordered = builder.transpose(stack.value, &stack.order())?;
                arranged.push(builder.reshape(ordered, &ty.shape)?);
            }
            let product = builder.single(whole.operation, &arranged)?;
            return Ok(Some(builder.reshape(product, &result.shape)?));
        }
    }
    Ok(None)
}
