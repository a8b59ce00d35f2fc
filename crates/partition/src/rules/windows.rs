//! Rules for operations that slide a window.

use tenon_ir::{Convolution, TensorType, Window};

use super::{Role, Rule, greatest_common_divisor};

/// The number of elements that a shard needs from beyond each of its ends. A negative number counts unused elements of
/// its own.
pub struct Halo {
    pub low: i64,
    pub high: i64,
}

impl Halo {
    /// For a window that makes one step for every `stride` elements of the input.
    pub fn of(window: &Window) -> Self {
        let span = window.size.saturating_sub(1) * window.window_dilation + 1;
        Self { low: window.padding_low, high: span as i64 - window.stride as i64 - window.padding_low }
    }
}

/// The factor of a dimension that a window takes from size `input` to size `output`.
pub fn sliding(window: &Window, input: usize, output: usize, partitions: usize) -> (usize, Role) {
    let Halo { low, high } = Halo::of(window);
    let common = greatest_common_divisor(input, output);
    if window.base_dilation != 1 || window.size == 0 || output.checked_mul(window.stride) != Some(input) {
        return (common, Role::Whole);
    }
    if low == 0 && high <= 0 {
        return (output, Role::Independent);
    }
    // A halo comes from one neighbour, so shards must be as large as it.
    let most = greatest_common_divisor(output, partitions);
    let reach = low.unsigned_abs().max(high.unsigned_abs()) as usize;
    let fits = |&count: &usize| most.is_multiple_of(count) && input / count >= reach;
    (2..=most).rev().find(fits).map_or((common, Role::Whole), |count| (count, Role::Linked))
}

pub fn convolution(rule: &mut Rule, convolution: &Convolution, types: &[&TensorType], partitions: usize) {
    let Convolution { input, filter, output, feature_groups, batch_groups, windows, .. } = convolution;
    let groups = *feature_groups.max(batch_groups);
    let grouped = if *feature_groups > 1 { input.feature } else { input.batch };
    rule.add(groups, Role::Independent, [(0, grouped), (1, filter.batch), (2, output.feature)]);
    rule.add(types[2].shape[output.batch], Role::Independent, [(0, input.batch), (2, output.batch)]);
    rule.add(types[1].shape[filter.batch] / groups, Role::Independent, [(1, filter.batch), (2, output.feature)]);
    rule.add(types[1].shape[filter.feature], Role::Reduced, [(0, input.feature), (1, filter.feature)]);
    for ((&from, &to), window) in input.spatial.iter().zip(&output.spatial).zip(windows) {
        let (size, role) = sliding(window, types[0].shape[from], types[2].shape[to], partitions);
        rule.add(size, role, [(0, from), (2, to)]);
    }
}
