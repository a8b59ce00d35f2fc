//! Regrouping lookups by the row that they read.

use tenon_kernel_api::gpu::program::Pointer;
use tenon_kernel_api::gpu::unit::{Unit, cell_type};
use tenon_kernel_api::gpu::{Function, buffer};

use super::bounds::repair_offsets;
use super::scan::scan;
use super::sort::sort_by;
use super::{each_item, signed};
use crate::calls::TransposeInput;

impl TransposeInput {
    pub(super) fn write(&self, unit: &mut Unit) {
        let &Self { lookups, slots, order, info_bytes, .. } = self;
        let (key, info) = (cell_type(order.key_bytes), cell_type(info_bytes));
        let result = |position| buffer(self.first_result() + position);
        let infos = unit.scratch(lookups * info_bytes);
        self.write_labels(unit, result(0), infos);
        let sorted = sort_by(unit, result(0), lookups, order);

        // The start of each run of equal keys. The last slot holds the number of runs.
        let heads = unit.scratch((lookups + 1) * 4);
        let runs = Function::new([]).pointer(key, "keys", sorted.keys).pointer("u32", "heads", heads);
        let function = (runs.clone().pointer("u32", "origins", sorted.origins).pointer(info, "infos", infos))
            .pointer(key, "sorted_keys", result(1))
            .pointer(info, "sorted_infos", result(2));
        let write = format!(
            "
    sorted_keys[item] = keys[item];
    sorted_infos[item] = infos[origins[item]];
    if (value) heads[before] = item;
    if (item + 1 == {lookups}) heads[{lookups}] = before + value;"
        );
        scan(unit, function, lookups, "ScanSum", "item == 0 || keys[item] != keys[item - 1]", &write);

        let function = (runs.pointer(key, "run_keys", result(3)).pointer("u32", "lengths", result(4)))
            .pointer("u32", "run_count", result(5))
            .pointer("u32", "run_offsets", result(6));
        let statements = format!(
            "
    const u32 count = {lookups} == 0 ? 0 : heads[{lookups}];
    const auto head = [=](u32 run) {{ return run < count ? heads[run] : {lookups}u; }};
    run_offsets[item] = head(item);
    if (item == {slots}) {{
      *run_count = count;
    }} else {{
      run_keys[item] = item < count ? keys[head(item)] : 0;
      lengths[item] = head(item + 1) - head(item);
    }}"
        );
        each_item(unit, function, slots + 1, &statements);
    }

    /// Writes each lookup's key and info.
    fn write_labels(&self, unit: &mut Unit, keys: Pointer, infos: Pointer) {
        let &Self { lookups, bags, features, sample_bits, is_unpooled, .. } = self;
        let [index, _, first_row] = self.types.map(|ty| signed(ty.bytes()));
        let (starts, _) = repair_offsets(unit, Some(self.types[1].bytes()), (bags, lookups), true);
        let mut function = Function::new([])
            .pointer("const u32", "starts", starts)
            .pointer(index, "indices", buffer(0))
            .pointer(first_row, "first_rows", buffer(2))
            .pointer(index, "keys", keys)
            .pointer(signed(self.info_bytes), "infos", infos);
        let batch = (bags / features).max(1);
        let mut describe = format!("feature = bag / {batch}; info = feature << {sample_bits} | bag % {batch};");
        if self.has_bag_infos {
            function = function.pointer("const u32", "bag_infos", buffer(3));
            describe = format!("info = bag_infos[bag]; feature = info >> {sample_bits};");
        }
        let statements = format!(
            "
    u32 feature = {features}, info = 0;
    if (starts[0] <= item && item < starts[{bags}] && indices[item] >= 0) {{
      const u32 bag = bag_of(starts, {bags}, item);
      {describe}
    }}
    const bool is_used = feature < {features};
    keys[item] = is_used ? (u64)first_rows[feature] + indices[item] : (u64)first_rows[{features}];
    infos[item] = !is_used ? -1 : {is_unpooled} ? (i64)item * {features} + feature : (i64)info;"
        );
        each_item(unit, function, lookups, &statements);
    }
}
