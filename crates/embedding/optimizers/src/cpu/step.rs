//! The optimizers' formulas for one row.

use super::rows::{accumulate, dot};
use crate::table::Format;
use crate::update::{Optimizer, Rule};

/// An optimizer at one step of training.
pub(super) struct Step {
    optimizer: Optimizer,
    rate: f32,
    number: u32,
    /// Adam's bias corrections, `1 / (1 - beta^step)`.
    corrections: [f32; 2],
}

impl Step {
    pub fn new(optimizer: Optimizer, rate: f32, number: i32) -> Self {
        let corrections = optimizer.betas.map(|beta| (1.0 / (1.0 - beta.powi(number.max(1)))) as f32);
        Self { optimizer, rate, number: number as u32, corrections }
    }

    /// Updates one row and its moments. Clobbers `gradient`.
    #[inline(always)]
    pub fn take(&self, row: &mut [f32], gradient: &mut [f32], [first, second]: [&mut [f32]; 2]) {
        let Optimizer { rule, epsilon, l2_decay, decoupled_decay, max_norm, betas, .. } = self.optimizer;
        if l2_decay != 0.0 {
            accumulate(gradient, row, l2_decay, false);
        }
        let mut rate = self.rate;
        match rule {
            Rule::Sgd => {}
            Rule::RowwiseAdagrad => {
                first[0] += dot(gradient, gradient) / row.len() as f32;
                rate /= first[0].sqrt() + epsilon;
            }
            Rule::Adagrad => {
                for (gradient, squares) in gradient.iter_mut().zip(first) {
                    *squares += *gradient * *gradient;
                    *gradient /= squares.sqrt() + epsilon;
                }
            }
            Rule::Adam => {
                let (kept, taken) = (betas.map(|beta| beta as f32), betas.map(|beta| (1.0 - beta) as f32));
                let corrections = self.corrections;
                for ((gradient, mean), squares) in gradient.iter_mut().zip(first).zip(second) {
                    *mean = kept[0] * *mean + taken[0] * *gradient;
                    *squares = kept[1] * *squares + taken[1] * *gradient * *gradient;
                    *gradient = *mean * corrections[0] / ((*squares * corrections[1]).sqrt() + epsilon);
                }
            }
        }
        let kept = 1.0 - self.rate * decoupled_decay;
        row.iter_mut().zip(&*gradient).for_each(|(value, direction)| *value = kept * *value - rate * direction);
        if max_norm > 0.0 {
            let norm = dot(row, row).sqrt();
            if norm > max_norm {
                let factor = max_norm / norm;
                row.iter_mut().for_each(|value| *value *= factor);
            }
        }
    }

    /// If rounding is stochastic, takes each number to one of its two neighbours in the format, the nearer more often.
    #[inline(always)]
    pub fn dither(&self, row: &mut [f32], format: Format, key: u32) {
        if !self.optimizer.rounds_stochastically {
            return;
        }
        let (seed, lost) = (mix(mix(self.number) ^ key), if format == Format::F16 { 0x1FFF } else { 0xFFFF });
        for (column, value) in row.iter_mut().enumerate() {
            let moved =
                f32::from_bits(value.to_bits().wrapping_add(mix(seed.wrapping_add(column as u32)) & lost) & !lost);
            *value = if value.is_finite() { moved } else { *value };
        }
    }
}

/// The finalizer of MurmurHash3.
#[inline(always)]
fn mix(bits: u32) -> u32 {
    let bits = (bits ^ bits >> 16).wrapping_mul(0x85EB_CA6B);
    let bits = (bits ^ bits >> 13).wrapping_mul(0xC2B2_AE35);
    bits ^ bits >> 16
}
