//! Describes this machine's processor, and the library's routines, to the compiler.

use tenon_compiler::{Hardware, Library, Target};
use tenon_ir::ElementType::{Bf16, C64, C128, F16, F32, F64, I8, I32, I64};
use tenon_kernel_api::cpu::Registry;

use crate::isa::Isa;
use crate::library;

/// A quarter of the smallest second-level cache of current server cores, so that a row's values stay there beside its
/// operands. They live on the stack, which also keeps this from growing with the cache.
const LOCAL_BYTES: usize = 128 << 10;
/// Each core is taken to have at least this much cache. One with a smaller second level has a fast third behind it.
const MIN_CACHE_BYTES: usize = 2 << 20;
/// Forking and joining the pool takes a few microseconds, in which a few cores read this much from their caches.
const LAUNCH_BYTES: usize = 256 << 10;

pub(crate) fn target(isa: Isa, registry: &Registry) -> Target {
    // SAFETY: `sysconf` only reads the system's configuration.
    let ask = |name| usize::try_from(unsafe { libc::sysconf(name) }).ok().filter(|&answer| answer > 0);
    let cores = ask(libc::_SC_NPROCESSORS_ONLN).unwrap_or(1);
    let hardware = Hardware {
        cores,
        block_threads: 1,
        vector_lanes: isa.lanes(),
        local_bytes: LOCAL_BYTES,
        cache_bytes: cores * ask(libc::_SC_LEVEL2_CACHE_SIZE).unwrap_or(0).max(MIN_CACHE_BYTES),
        launch_bytes: LAUNCH_BYTES,
        has_atomics: false,
        offloads: false,
    };
    let library = Library {
        matrix_types: vec![F32, F64, Bf16, F16, I8, I32, I64],
        accumulates: true,
        product_block_depth: library::BLOCK_DEPTH,
        blocks_products: true,
        panel_columns: Some(library::PANEL_COLUMNS),
        // Up to these sizes, a call's tables and packing cost more than its faster arithmetic saves.
        fused_product_terms: 8 * 8 * 8,
        fused_vector_product_terms: 64 * 64,
        convolution_types: vec![F32, F64, I32, I64],
        linear_algebra_types: vec![F32, F64, C64, C128],
        offers_transpose: true,
        offers_sort: true,
        offers_fft: true,
    };
    Target { hardware, library, custom_calls: registry.targets(), deterministic: true, op_set: None }
}
