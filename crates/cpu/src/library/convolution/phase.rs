//! A window along one dimension, without its base dilation.
//!
//! Over a dilated input, most taps of a window fall between elements. Which ones do repeats with a short period. So
//! the outputs split into phases, each an ordinary window that uses some of the taps, and nothing multiplies a hole.

use num_integer::gcd;
use tenon_ir::Window;

/// Evenly spaced positions, and the input coordinate that each step adds.
#[derive(Clone, Copy, Debug)]
pub struct Steps {
    pub first: usize,
    pub count: usize,
    pub spacing: usize,
    pub input_step: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Phase {
    pub outputs: Steps,
    pub taps: Steps,
    /// The coordinate that the first tap of the first output reads. It may lie outside the input.
    pub input_first: i128,
}

impl Phase {
    /// The coordinate after the last that is read.
    pub fn input_end(&self) -> i128 {
        let reach = |steps: Steps| (steps.count - 1) as i128 * steps.input_step as i128;
        self.input_first + reach(self.outputs) + reach(self.taps) + 1
    }
}

/// The phases that have taps. The outputs that are in none are zero.
pub fn phases(window: &Window, outputs: usize) -> Vec<Phase> {
    // A move of `distance` meets the input's elements again after this many steps.
    let period = |distance: usize| window.base_dilation / gcd(distance, window.base_dilation);
    let steps = |first: usize, total: usize, distance: usize| {
        let (spacing, input_step) = (period(distance), distance / gcd(distance, window.base_dilation));
        let count = (total - first).div_ceil(spacing);
        // A step that is never taken could be large enough to overflow an offset.
        if count == 1 {
            Steps { first, count, spacing: 0, input_step: 0 }
        } else {
            Steps { first, count, spacing, input_step }
        }
    };
    let phase = |output: usize| {
        let start = output as i128 * window.stride as i128 - i128::from(window.padding_low);
        let reached = |tap: usize| start + tap as i128 * window.window_dilation as i128;
        let mut candidates = 0..window.size.min(period(window.window_dilation));
        let tap = candidates.find(|&tap| reached(tap) % window.base_dilation as i128 == 0)?;
        Some(Phase {
            outputs: steps(output, outputs, window.stride),
            taps: steps(tap, window.size, window.window_dilation),
            input_first: reached(tap) / window.base_dilation as i128,
        })
    };
    (0..outputs.min(period(window.stride))).filter_map(phase).collect()
}
