//! The calls on a GPU, and the parts of them that the other embedding libraries use.

mod bounds;
mod metadata;
mod scan;
mod sort;
mod transpose;

use tenon_kernel_api::gpu::unit::Unit;
use tenon_kernel_api::gpu::{Function, Registry};

pub use self::bounds::{Checked, check};
pub use self::sort::{Sorted, sort};
use crate::calls::{CheckBounds, InfosMetadata, SortPairs, TransposeInput, VbeMetadata};

const LIBRARY: &str = "embedding-index";

pub(crate) fn register(registry: &mut Registry) {
    registry.add_call(CheckBounds::TARGET, |call, unit| CheckBounds::read(call).map(|it| it.write(unit)));
    registry.add_call(SortPairs::TARGET, |call, unit| SortPairs::read(call).map(|it| it.write(unit)));
    registry.add_call(InfosMetadata::TARGET, |call, unit| InfosMetadata::read(call).map(|it| it.write(unit)));
    registry.add_call(VbeMetadata::TARGET, |call, unit| VbeMetadata::read(call).map(|it| it.write(unit)));
    registry.add_call(TransposeInput::TARGET, |call, unit| TransposeInput::read(call).map(|it| it.write(unit)));
}

/// Runs statements for each `item` below `count`, which is less than 2^31.
pub fn each_item(unit: &mut Unit, function: Function, count: usize, statements: &str) {
    function.line(&format!("each_item({count}u, [=](u32 item) {{ {statements} }});")).launch_each(unit, count);
}

/// The signed integer type of so many bytes.
fn signed(bytes: usize) -> &'static str {
    if bytes == 4 { "i32" } else { "i64" }
}
