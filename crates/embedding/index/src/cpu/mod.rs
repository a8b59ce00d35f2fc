//! The calls on the CPU, and the parts of them that the other embedding libraries use.

mod bounds;
mod memory;
mod metadata;
mod sort;
mod tasks;
mod transpose;

use tenon_kernel_api::cpu::Registry;

pub use self::bounds::{Checked, checked_bytes, with_checked};
pub use self::memory::{Cells, prefetch, with_cells};
pub use self::sort::{Part, sorted_bytes, with_sorted};
pub use self::tasks::{each_range, task_count, vectorized};
use crate::calls::{CheckBounds, InfosMetadata, SortPairs, TransposeInput, VbeMetadata};

pub(crate) fn register(registry: &mut Registry) {
    registry.add_call(CheckBounds::TARGET, |call, isa| Ok(Box::new(bounds::Routine(CheckBounds::read(call)?, isa))));
    registry.add_call(SortPairs::TARGET, |call, _| Ok(Box::new(SortPairs::read(call)?)));
    registry.add_call(InfosMetadata::TARGET, |call, _| Ok(Box::new(InfosMetadata::read(call)?)));
    registry.add_call(VbeMetadata::TARGET, |call, _| Ok(Box::new(VbeMetadata::read(call)?)));
    registry.add_call(TransposeInput::TARGET, |call, _| Ok(Box::new(TransposeInput::read(call)?)));
}
