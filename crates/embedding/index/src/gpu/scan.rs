//! Running sums and maxima.

use tenon_kernel_api::gpu::Function;
use tenon_kernel_api::gpu::unit::{THREADS, Unit};

/// The fewest items for a block, and the most blocks.
const SPAN: usize = 4096;
const MAX_SPANS: usize = 1024;

/// `read` is an expression for the value of `item`. `write` are statements that may use `item`, its `value`, and
/// `before`, which is what `combine` makes of all earlier values.
pub(super) fn scan(unit: &mut Unit, function: Function, count: usize, combine: &str, read: &str, write: &str) {
    unit.include_from(super::LIBRARY, "scan.cu");
    let span = count.div_ceil(MAX_SPANS).max(1).next_multiple_of(SPAN);
    let blocks = count.div_ceil(span);
    let function = function
        .unrestricted_pointer("u32", "totals", unit.scratch(4 * blocks))
        .line(&format!("const auto read = [=](u32 item) -> u32 {{ return {read}; }};"));
    let arguments = format!("{count}u, {span}u, totals, {combine}(), read");
    if blocks > 1 {
        function.clone().line(&format!("scan_totals({arguments});")).launch(unit, blocks, THREADS);
    }
    let line = format!("scan_items({arguments}, [=](u32 item, u32 before, u32 value) {{ {write} }});");
    function.line(&line).launch(unit, blocks, THREADS);
}
