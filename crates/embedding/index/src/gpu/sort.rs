//! A stable radix sort, least significant digit first.

use tenon_kernel_api::gpu::program::Pointer;
use tenon_kernel_api::gpu::unit::{THREADS, Unit, cell_type};
use tenon_kernel_api::gpu::{Function, buffer};

use super::scan::scan;
use super::{LIBRARY, each_item};
use crate::calls::{Order, SortPairs};

/// As in `radix_sort.cu`.
const DIGIT_BITS: u32 = 8;
const TILE: usize = 2048;

/// The result of a sort, in scratch memory.
#[derive(Clone, Copy)]
pub struct Sorted {
    pub keys: Pointer,
    /// For each key, the `u32` position that it came from.
    pub origins: Pointer,
}

/// Sorts `u32` keys by their low `bits`, of which there is at least one.
pub fn sort(unit: &mut Unit, keys: Pointer, count: usize, bits: u32) -> Sorted {
    sort_by(unit, keys, count, Order { key_bytes: 4, bits, flip: 0 })
}

pub(super) fn sort_by(unit: &mut Unit, keys: Pointer, count: usize, Order { key_bytes, bits, flip }: Order) -> Sorted {
    unit.include_from(LIBRARY, "wave.cu");
    unit.include_from(LIBRARY, "radix_sort.cu");
    let (key, tiles, passes) = (cell_type(key_bytes), count.div_ceil(TILE), bits.div_ceil(DIGIT_BITS));
    let sides = [(); 2].map(|()| Sorted { keys: unit.scratch(count * key_bytes), origins: unit.scratch(count * 4) });
    let places = unit.scratch((tiles << DIGIT_BITS) * 4);
    let mut from = Sorted { keys, ..sides[1] };
    for (pass, to) in (0..passes).zip(sides.into_iter().cycle()) {
        let (low, high) = (bits * pass / passes, bits * (pass + 1) / passes);
        let function = Function::new([])
            .pointer(&format!("const {key}"), "keys", from.keys)
            .pointer("u32", "places", places)
            .integer("shift", low as usize)
            .integer("mask", (1 << (high - low)) - 1)
            .line(&format!(
                "const auto digit = [=]({key} key) {{ return (u32)((key ^ ({key}){flip}ull) >> shift) & mask; }};"
            ));
        function.clone().line(&format!("count_digits({count}u, keys, places, digit);")).launch(unit, tiles, THREADS);
        let counts = Function::new([]).unrestricted_pointer("u32", "places", places);
        scan(unit, counts, tiles << DIGIT_BITS, "ScanSum", "places[item]", "places[item] = before;");
        function
            .pointer("const u32", "origins", from.origins)
            .pointer(key, "new_keys", to.keys)
            .pointer("u32", "new_origins", to.origins)
            .line(&format!("distribute_digits({count}u, keys, places, digit, [=]({key} key, u32 from, u32 to) {{"))
            .line("  new_keys[to] = key;")
            .line("  new_origins[to] = shift == 0 ? from : origins[from];")
            .line("});")
            .launch(unit, tiles, THREADS);
        from = to;
    }
    from
}

impl SortPairs {
    pub(super) fn write(&self, unit: &mut Unit) {
        let sorted = sort_by(unit, buffer(0), self.count, self.order);
        let (key, value) = (cell_type(self.order.key_bytes), cell_type(self.value_bytes));
        let function = Function::new([])
            .pointer(key, "keys", sorted.keys)
            .pointer("u32", "origins", sorted.origins)
            .pointer(value, "values", buffer(1))
            .pointer(key, "new_keys", buffer(2))
            .pointer(value, "new_values", buffer(3));
        each_item(unit, function, self.count, "new_keys[item] = keys[item]; new_values[item] = values[origins[item]];");
    }
}
