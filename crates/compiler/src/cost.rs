//! What a run costs, in the terms of JAX's `cost_analysis`.

use tenon_ir::{BinaryOp, Function, Instruction, Operation, UnaryOp};

use crate::plan::{BufferId, Plan, Step};

/// As in XLA, a loop's body counts once, and a conditional counts as its most expensive branch.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    /// Arithmetic of any type. A product within a sum counts 2.
    pub flops: f64,
    pub transcendentals: f64,
    /// The sizes of the buffers of every step, in every branch. What stays within a kernel does not count.
    pub bytes_accessed: f64,
}

impl Cost {
    /// The arithmetic is that of the program as it was written, and the memory traffic that of its plan.
    pub fn new(program: &Function, plan: &Plan) -> Self {
        let bytes = |buffers: &[BufferId]| buffers.iter().map(|id| plan.buffers[id.index()].bytes as f64).sum::<f64>();
        let step_bytes = |step: &Step| match step {
            Step::Launch { buffers, .. } | Step::Host { buffers, .. } => bytes(buffers),
            Step::Evaluate { inputs, outputs, .. } => bytes(inputs) + bytes(outputs),
            &(Step::Copy { from, to } | Step::Collective { input: from, output: to, .. }) => bytes(&[from, to]),
            _ => 0.0,
        };
        Self { bytes_accessed: plan.steps.iter().map(step_bytes).fold(0.0, |sum, it| sum + it), ..arithmetic(program) }
    }

    fn flops(flops: f64) -> Self {
        Self { flops, ..Self::default() }
    }

    fn plus(self, other: Self) -> Self {
        Self { flops: self.flops + other.flops, transcendentals: self.transcendentals + other.transcendentals, ..self }
    }

    fn times(self, count: f64) -> Self {
        Self { flops: self.flops * count, transcendentals: self.transcendentals * count, ..self }
    }
}

fn arithmetic(function: &Function) -> Cost {
    function.instructions().iter().map(|it| instruction(function, it)).fold(Cost::default(), Cost::plus)
}

fn instruction(function: &Function, instruction: &Instruction) -> Cost {
    use Operation::*;
    use UnaryOp::*;
    let operand = |position: usize| function.ty(instruction.operands[position]);
    let size = |position: usize| operand(position).elements() as f64;
    let results = instruction.results.first().map_or(0.0, |&result| function.ty(result).elements() as f64);
    let side = || operand(0).shape.last().map_or(0.0, |&side| side as f64);
    let window = |windows: &[tenon_ir::Window]| windows.iter().map(|it| it.size as f64).product::<f64>();
    let depth = |length: usize| (length.max(1) as f64).log2().ceil();
    match &instruction.operation {
        Unary(
            Cbrt | Cos | Erf | Exp | Exp2 | Expm1 | Log | Log1p | Log2 | Logistic | Rsqrt | Sin | Sqrt | Tan | Tanh,
        )
        | Binary(BinaryOp::Atan2 | BinaryOp::Power) => Cost { transcendentals: results, ..Cost::default() },
        MultiplyAdd => Cost::flops(2.0 * results),
        operation if operation.is_elementwise() => Cost::flops(results),
        Reduce { combiner, .. } => arithmetic(combiner).times((size(0) - results).max(0.0)),
        ReduceWindow { windows, combiner } => arithmetic(combiner).times(results * (window(windows) - 1.0).max(0.0)),
        Cumulative { combiner, .. } => arithmetic(combiner).times(results),
        Scatter { combiner, .. } => arithmetic(combiner).times(size(instruction.operands.len() - 1)),
        SelectAndScatter { windows, select, combiner } => {
            arithmetic(select).times((window(windows) - 1.0).max(0.0)).plus(arithmetic(combiner)).times(size(1))
        }
        Sort { dimension, .. } => Cost::flops(results * depth(operand(0).shape[*dimension])),
        TopK(k) => Cost::flops(size(0) * depth(*k).max(1.0)),
        Dot(dot) => {
            let terms: f64 = dot.left_contracting.iter().map(|&it| operand(0).shape[it] as f64).product();
            Cost::flops(2.0 * results * terms)
        }
        RaggedDot(_) => Cost::flops(2.0 * size(0) * operand(1).shape.last().map_or(0.0, |&columns| columns as f64)),
        Convolution(convolution) => {
            Cost::flops(2.0 * results * size(1) / operand(1).shape[convolution.filter.batch].max(1) as f64)
        }
        Fft(fft) => Cost::flops(5.0 * size(0).max(results) * fft.lengths.iter().map(|&it| depth(it)).sum::<f64>()),
        Cholesky { .. } => Cost::flops(size(0) * side() / 3.0),
        TriangularSolve(_) => Cost::flops(size(1) * side()),
        // Every factorization is estimated by the leading term of a QR factorization's cost.
        LinearAlgebra(_) => Cost::flops(2.0 * size(0) * side()),
        While { condition, body } => arithmetic(condition).plus(arithmetic(body)),
        Case(branches) => branches.iter().map(|it| arithmetic(it)).fold(Cost::default(), |most, it| Cost {
            flops: most.flops.max(it.flops),
            transcendentals: most.transcendentals.max(it.transcendentals),
            ..most
        }),
        _ => Cost::default(),
    }
}
