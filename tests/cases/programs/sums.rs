//! Random long sums of one sign, whose rounding errors add up rather than cancel. They are judged against the same
//! program in `F64`, so that an order of operations which the evaluator shares cannot hide an error.

use std::sync::Arc;

use fastrand::Rng;
use tenon_ir::ElementType::{self, *};
use tenon_ir::*;

use super::comparison::Tolerance;

type Result<T = Value> = std::result::Result<T, TypeError>;

pub struct Case {
    pub module: Module,
    /// The same program, with wider arithmetic between its arguments and its results.
    pub reference: Function,
    pub arguments: Vec<Literal>,
    pub tolerance: Tolerance,
}

pub fn case(seed: u64) -> Case {
    let random = &mut Rng::with_seed(seed);
    let element = random.choice([F32, F32, F32, C64, Bf16, F16]).unwrap();
    let length = random.choice([700, 4096, 4099, 20_000, 65_536, 150_001]).unwrap();
    let mut other = || if length > 30_000 { random.usize(1..=2) } else { random.usize(1..=3) };
    let mut shape = [other(), length, other()];
    if length < 5000 {
        shape[2 * random.usize(..2)] = random.choice([1, 8, 33]).unwrap();
    }
    let ty = TensorType::new(element, &shape);

    // Equal terms err the most. In `F16` they are small enough for the sum to stay finite.
    let (base, spread) = (0.05 + 0.2 * random.f64(), random.choice([0.0, 0.0, 0.1]).unwrap());
    let part = element.component();
    let term = |_| Literal::from_f64(part, base + spread * random.f64()).bytes().to_vec();
    let arguments = vec![Literal::new(ty.clone(), (0..ty.bytes() / part.bytes()).flat_map(term).collect())];
    let wide = if element.is_complex() { C128 } else { F64 };
    let [own, reference] = [element, wide].map(|inner| program(&mut random.clone(), &ty, inner).unwrap());
    // A narrow result is rounded once or twice. One of 32 bits may be rounded some hundreds of times.
    let tolerance = match part {
        Bf16 => 1.6e-2,
        F16 => 2e-3,
        _ => 4e-5,
    };
    Case { module: Module::new("sum", own), reference, arguments, tolerance: Tolerance::Relative(tolerance) }
}

fn adder(element: ElementType) -> Result<Arc<Function>> {
    let mut builder = Builder::new();
    let [left, right] = [(); 2].map(|()| builder.parameter(TensorType::scalar(element)));
    let sum = builder.binary(BinaryOp::Add, left?, right?)?;
    Ok(Arc::new(builder.finish(&[sum])))
}

/// Sums along the middle dimension of its parameter, in the type `inner`.
fn program(random: &mut Rng, ty: &TensorType, inner: ElementType) -> Result<Function> {
    let mut builder = Builder::new();
    let parameter = builder.parameter(ty.clone())?;
    let mut x = builder.convert(parameter, inner)?;
    if random.bool() {
        x = builder.unary(UnaryOp::Negate, x)?;
    }
    let (length, combiner) = (ty.shape[1], adder(inner)?);
    let zero = builder.fill(&TensorType::scalar(inner), 0.0)?;
    let sum = match random.usize(..6) {
        0 => builder.single(Operation::Cumulative { dimension: 1, reverse: random.bool(), combiner }, &[x, zero])?,
        1 => {
            let windows = vec![Window::plain(1), Window::plain(length - random.usize(..3)), Window::plain(1)];
            builder.single(Operation::ReduceWindow { windows, combiner }, &[x, zero])?
        }
        2 => {
            let segments = random.usize(1..5);
            let indices = builder.fill(&TensorType::new(I32, &[length, 1]), random.usize(..segments) as f64)?;
            let sums = builder.broadcast(zero, &[ty.shape[0], segments, ty.shape[2]], &[])?;
            let indexing = Indexing {
                window_dimensions: [0, 2][..].into(),
                collapsed_dimensions: [1][..].into(),
                index_map: [1][..].into(),
                ..Indexing::default()
            };
            let scatter = Operation::Scatter { indexing: indexing.into(), combiner, unique_indices: false };
            builder.single(scatter, &[sums, indices, x])?
        }
        3 => {
            let batch: Dimensions = if random.bool() { [0][..].into() } else { Dimensions::new() };
            let dot = Dot {
                left_batch: batch.clone(),
                right_batch: batch,
                left_contracting: [1][..].into(),
                right_contracting: [1][..].into(),
                precision: Precision::Highest,
                element: inner,
            };
            let ones = builder.fill_like(x, 1.0)?;
            let ones = builder.push(Operation::Barrier, &[ones])?[0];
            builder.single(Operation::Dot(dot.into()), &[x, ones])?
        }
        _ => {
            // In `F16`, the sum of more would overflow.
            let dimensions = (0..3).filter(|&it| it == 1 || (random.bool() && ty.element != F16)).collect();
            builder.single(Operation::Reduce { dimensions, combiner }, &[x, zero])?
        }
    };
    let mut results = vec![builder.convert(sum, ty.element)?];
    // Equal products cancel, however they are rounded.
    let y = builder.single(Operation::Reverse([1][..].into()), &[x])?;
    let (forward, backward) = (builder.binary(BinaryOp::Multiply, x, y)?, builder.binary(BinaryOp::Multiply, y, x)?);
    let difference = builder.binary(BinaryOp::Subtract, forward, backward)?;
    let nothing = builder.fill_like(difference, 0.0)?;
    if random.usize(..4) == 0 {
        results.push(builder.compare(Direction::Equal, difference, nothing)?);
    }
    Ok(builder.finish(&results))
}
