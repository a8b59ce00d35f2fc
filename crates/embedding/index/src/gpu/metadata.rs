//! The small arrays that describe batches.

use tenon_kernel_api::gpu::unit::Unit;
use tenon_kernel_api::gpu::{Function, buffer};

use super::{LIBRARY, each_item, signed};
use crate::calls::{InfosMetadata, VbeMetadata};

impl InfosMetadata {
    pub(super) fn write(&self, unit: &mut Unit) {
        let function = Function::new([]).pointer("u32", "count", buffer(0)).pointer("u32", "mask", buffer(1));
        function.line(&format!("*count = {}; *mask = {};", self.results[0], self.results[1])).launch(unit, 1, 1);
    }
}

impl VbeMetadata {
    pub(super) fn write(&self, unit: &mut Unit) {
        let &Self { features, ranks, bags, sample_bits, offset_type } = self;
        unit.include_from(LIBRARY, "search.cu");
        // Unsigned arithmetic wraps, whatever the values are.
        let function = Function::new([])
            .pointer("const u32", "batch_offsets", buffer(0))
            .pointer("const u32", "rank_offsets", buffer(1))
            .pointer(signed(offset_type.bytes()), "output_offsets", buffer(2))
            .pointer("const u32", "width_offsets", buffer(3))
            .pointer(signed(offset_type.bytes()), "row_offsets", buffer(4))
            .pointer("u32", "infos", buffer(5));
        let statements = format!(
            "
    const u32 feature = last_at_most({features}, (i32)item, [=](u32 it) {{ return (i32)batch_offsets[it]; }});
    const u32 sample = item - batch_offsets[feature];
    const u32* firsts = rank_offsets + feature * ({ranks} + 1);
    const u32 rank = last_at_most({ranks}, (i32)sample, [=](u32 it) {{ return (i32)firsts[it]; }});
    const i64 width = (i32)(width_offsets[feature + 1] - width_offsets[feature]);
    row_offsets[item] = (u64)output_offsets[rank * {features} + feature] + (i32)(sample - firsts[rank]) * width;
    infos[item] = feature << {sample_bits} | sample;"
        );
        each_item(unit, function, bags, &statements);
    }
}
