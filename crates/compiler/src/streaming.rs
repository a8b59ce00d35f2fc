//! When a reduction down the columns of a large array reads it row by row.
//!
//! Finishing a few columns at a time would touch every row again and again, a cache line each time, which defeats a CPU's
//! prefetcher. A *streamed* reduction instead keeps the totals of a wide tile of columns in the cache, and adds whole rows.

use tenon_ir::{Function, TensorType};

use crate::Target;
use crate::combiner::monoids;

/// With fewer terms for each result, the prefetcher can follow every row at once.
const MIN_TERMS: usize = 64;
/// The rows are shared among cores in parts of at least this many, so that a part's own row of totals is a minor cost.
pub(crate) const PART_TERMS: usize = 128;
/// A tile is not made narrower than this for the sake of parallelism, since its runs of memory would be too short.
const NARROW_COLUMNS: usize = 512;
/// The totals of a tile of fewer vectors fit in registers.
const MIN_VECTORS: usize = 8;
/// No accumulator is wider than this.
const ACCUMULATOR_BYTES: usize = 8;

/// Whether an array outgrows a core's cache, so that the order of its reads matters.
pub(crate) fn is_large(ty: &TensorType, target: &Target) -> bool {
    ty.elements() >= 2 * target.hardware.local_bytes
}

/// The width of the tiles, if this reduction of arrays of type `ty` is streamed. It divides the number of columns.
pub(crate) fn tile_columns(
    ty: &TensorType,
    dimensions: &[usize],
    combiner: &Function,
    target: &Target,
) -> Option<usize> {
    let terms: usize = dimensions.iter().map(|&dimension| ty.shape[dimension]).product();
    if target.hardware.has_thread_blocks() || !is_large(ty, target) || terms < MIN_TERMS {
        return None;
    }
    let columns: usize = ty.shape[dimensions.last()? + 1..].iter().product();
    let fitting = target.hardware.local_bytes / (ACCUMULATOR_BYTES * monoids(combiner)?.len());
    // Narrower tiles make up for too few rows to share among the cores.
    let sharing = (2 * ty.elements() / (PART_TERMS * target.hardware.parallelism())).max(NARROW_COLUMNS);
    let widest = columns.min(fitting).min(sharing);
    (MIN_VECTORS * target.hardware.vector_lanes..=widest).rev().find(|&width| columns.is_multiple_of(width))
}
