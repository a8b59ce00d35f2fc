//! Chooses among the ways to compute a contraction: its orientation, its method, and whether to pack an operand ahead.

use tenon_compiler::library::Reuse;
use tenon_runtime::packed::LITTLE_BYTES;

use super::hooks::Context;
use super::plan::Method;
use super::{Axis, Contraction, MicroKernels, Plan};
use crate::library::axis::{LEFT, PRODUCT, RIGHT};

/// A plan replaces the best so far only if its estimate is below this fraction of the best one's.
const CLEAR_GAIN: f64 = 0.9;
/// Keeping an operand packed must save at least this share of the time.
const MIN_PACKING_GAIN: f64 = 0.01;
/// An argument may be new at every run, and a large operand may find no room. So the plan that does without the packed
/// form may be at most this much slower than the best.
const MAX_UNPACKED_LOSS: f64 = 1.1;

/// The plans for one contraction. Both add its terms in the same order, so a result never shows which one ran.
pub struct Plans {
    pub(super) plain: Plan,
    /// Reads a right operand that was packed beforehand.
    pub(super) prepacked: Option<Plan>,
}

impl Plan {
    pub fn new(shape: Contraction, kernels: &'static MicroKernels) -> Self {
        Plans::new(shape, kernels, Context::default()).plain
    }
}

impl Plans {
    /// The fastest for these kernels or for any of `others`.
    pub fn fastest(
        shape: Contraction,
        kernels: &'static MicroKernels,
        others: impl Iterator<Item = &'static MicroKernels>,
        context: Context,
    ) -> Self {
        let others: Vec<Self> = others.map(|other| Self::new(shape.clone(), other, context)).collect();
        others.into_iter().fold(Self::new(shape, kernels, context), Self::or_faster)
    }

    /// Whichever should take less time.
    pub fn or_faster(self, other: Self) -> Self {
        if other.cycles() < self.cycles() && other.plain.kernels.are_permitted() { other } else { self }
    }

    /// An estimate of the work, in cycles of one core.
    pub fn cycles(&self) -> f64 {
        self.plain.cycles
    }

    fn new(shape: Contraction, kernels: &'static MicroKernels, context: Context) -> Self {
        let mut candidates = candidates(shape, kernels, context);
        let better = |best: usize, other: usize| {
            if candidates[other].cycles < CLEAR_GAIN * candidates[best].cycles { other } else { best }
        };
        let best = (1..candidates.len()).fold(0, better);
        let least_cycles = candidates[best].cycles;

        let pair = |candidate: &Plan| {
            let reuse = Some(candidate.context.reuse[RIGHT]).filter(|&it| it != Reuse::None)?;
            let prepacked = candidate.prepacked().filter(|it| it.cycles < (1.0 - MIN_PACKING_GAIN) * least_cycles)?;
            let alike = (0..candidates.len()).filter(|&it| candidates[it].method == prepacked.method);
            let plain = alike.reduce(better).filter(|&it| !candidates[it].streams)?;
            let is_sure = reuse == Reuse::Iterations && prepacked.packed_bytes() <= LITTLE_BYTES / 2;
            (is_sure || candidates[plain].cycles <= MAX_UNPACKED_LOSS * least_cycles).then_some((plain, prepacked))
        };
        let pair = candidates.iter().filter_map(pair).min_by(|a, b| a.1.cycles.total_cmp(&b.1.cycles));
        let (plain, mut prepacked) = pair.map_or((best, None), |(plain, prepacked)| (plain, Some(prepacked)));
        let mut plain = candidates.swap_remove(plain);
        plain.split_depth();
        prepacked.iter_mut().for_each(|it| it.sum_like(&plain));
        Self { plain, prepacked }
    }

    /// The distances between the rows of the tiles that kernels read or write, for each array.
    pub fn pitches(&self) -> [usize; 3] {
        let all = || [&self.plain].into_iter().chain(&self.prepacked).map(Plan::pitches);
        [LEFT, RIGHT, PRODUCT].map(|array| all().map(|it| it[array]).max().unwrap_or(0))
    }

    /// The memory for partial sums that cannot go straight into the product.
    pub fn scratch_bytes(&self) -> usize {
        self.prepacked.iter().map(Plan::scratch_bytes).fold(self.plain.scratch_bytes(), usize::max)
    }
}

/// The plans that could compute a contraction, the most usual first.
fn candidates(mut shape: Contraction, kernels: &'static MicroKernels, context: Context) -> Vec<Plan> {
    if !context.has_kernel[LEFT] {
        // Matrices that share their right operand are one taller matrix.
        let batch = std::mem::take(&mut shape.batch);
        shape.rows = batch.dimensions().filter(|it| it.strides[RIGHT] == 0).chain(shape.rows.dimensions()).collect();
        shape.batch = batch.dimensions().filter(|it| it.strides[RIGHT] != 0).collect();
    }
    if shape.columns.step(LEFT) != 0 {
        return vec![Plan::with_channels(shape, kernels, context)];
    }
    let Contraction { batch, rows, columns, depth } = &shape;
    let [batch, columns, rows, depth] = [batch, rows, columns, depth].map(Axis::swapped);
    let transposed = (!context.has_window).then_some(Contraction { batch, rows, columns, depth });
    let first = if kernels.unit.is_some() { Method::AmxTiles } else { Method::RegisterTiles };
    let dots = (kernels.steps == 1 && !context.has_prologue()).then_some(Method::Dots);
    let mut plans = Vec::with_capacity(4);
    for method in [first].into_iter().chain(dots) {
        plans.push(Plan::by(method, shape.clone(), kernels, false, context));
        plans.extend(transposed.clone().map(|it| Plan::by(method, it, kernels, true, context.swapped())));
    }
    plans
}
