//! The bounds check.

use tenon_kernel_api::gpu::program::Pointer;
use tenon_kernel_api::gpu::unit::Unit;
use tenon_kernel_api::gpu::{Function, buffer};

use super::scan::scan;
use super::{LIBRARY, each_item, signed};
use crate::bags::{Bags, Mode};
use crate::calls::CheckBounds;

/// Bounds-checked lookups in scratch memory, in the same form as [on the CPU](crate::cpu::Checked).
pub struct Checked<'a> {
    pub bags: &'a Bags,
    starts: Pointer,
    rows: Pointer,
    status: Pointer,
}

impl Checked<'_> {
    /// A function that has `batch`, `starts`, `rows` and `is_refused`.
    pub fn function(&self) -> Function {
        self.with_batch()
            .pointer("const u32", "rows", self.rows)
            .pointer("const i32", "status", self.status)
            .line("const bool is_refused = status[5] != 0;")
    }

    fn with_batch(&self) -> Function {
        let Bags { features, count, .. } = self.bags;
        let listed: String =
            features.iter().map(|it| format!("{{{}, {}, {}u}}, ", it.first_bag, it.table, it.rows)).collect();
        Function::new([])
            .pointer("const u32", "starts", self.starts)
            .line(&format!("static const Feature features[] = {{{listed}}};"))
            .line(&format!("const Batch batch = {{features, {}, starts, {count}}};", features.len()))
    }
}

/// Returns the repaired offsets and two `Faults` records: one for the offsets, and an empty one for the indices.
pub(super) fn repair_offsets(
    unit: &mut Unit,
    offset_bytes: Option<usize>,
    (bags, lookups): (usize, usize),
    allows_padding: bool,
) -> (Pointer, Pointer) {
    unit.include_from(LIBRARY, "search.cu");
    unit.include_from(LIBRARY, "bounds.cu");
    let (starts, faults) = (unit.scratch((bags + 1) * 4), unit.scratch(16));
    let function = Function::new([]).unrestricted_pointer("Faults", "faults", faults);
    each_item(unit, function.clone(), 2, "faults[item] = {0, ~0u};");
    let function = function.pointer("u32", "starts", starts);
    let Some(offset_bytes) = offset_bytes else {
        each_item(unit, function, 2, &format!("starts[item] = item * {lookups}u;"));
        return (starts, faults);
    };
    let function = function.pointer(&format!("const {}", signed(offset_bytes)), "offsets", buffer(1));
    let is_last = if allows_padding { "false".into() } else { format!("item == {bags}u") };
    let read = format!("{is_last} || offsets[item] > {lookups} ? {lookups} : offsets[item] < 0 ? 0 : offsets[item]");
    let write = "const u32 start = max(before, value); starts[item] = start; \
        if ((i64)start != offsets[item]) faults[0].add(item);";
    scan(unit, function, bags + 1, "ScanMaximum", &read, write);
    (starts, faults)
}

/// Checks the lookups of the call that `bags` was read from, and writes its status.
pub fn check<'a>(unit: &mut Unit, bags: &'a Bags, status: Pointer) -> Checked<'a> {
    let offset_bytes = bags.offset_type.map(|ty| ty.bytes());
    let (starts, faults) = repair_offsets(unit, offset_bytes, (bags.count, bags.lookups), bags.allows_padding);
    let checked = Checked { bags, starts, rows: unit.scratch(bags.lookups * 4), status };
    let function = checked.with_batch().unrestricted_pointer("Faults", "faults", faults);

    let index = signed(bags.index_type.bytes());
    let resolving = function.clone().pointer(index, "indices", buffer(0)).pointer("u32", "rows", checked.rows);
    let resolve =
        format!("rows[item] = resolve_index(batch, item, indices[item], {}u, faults + 1);", bags.mode.replacement());
    each_item(unit, resolving, bags.lookups, &resolve);

    let (reports, refuses) = (bags.mode.reports(), bags.mode == Mode::Refuse);
    let report = format!("write_status(status, batch, faults[0], faults[1], {reports}, {refuses});");
    function.pointer("i32", "status", status).line(&report).launch(unit, 1, 1);
    checked
}

impl CheckBounds {
    pub(super) fn write(&self, unit: &mut Unit) {
        let (bags, repairs) = (&self.0, self.repairs());
        let checked = check(unit, bags, buffer(4));
        let copy = |bytes, position| {
            let ty = signed(bytes);
            checked.function().pointer(ty, "given", buffer(position)).pointer(ty, "result", buffer(position + 2))
        };
        let index = format!(
            "
    const i64 repaired = rows[item] == SKIPPED ? -1 : (i64)rows[item];
    result[item] = {repairs} && batch.is_used(item) ? repaired : given[item];"
        );
        each_item(unit, copy(bags.index_type.bytes(), 0), bags.lookups, &index);
        let offset = format!("result[item] = {}[item];", if repairs { "starts" } else { "given" });
        each_item(unit, copy(bags.offset_type.map_or(0, |ty| ty.bytes()), 1), bags.count + 1, &offset);
    }
}
