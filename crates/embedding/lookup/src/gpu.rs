//! The calls on a GPU.

use tenon_embedding_index::gpu::{Checked, check, each_item};
use tenon_embedding_optimizers::gpu::{CONTRIBUTION_BYTES, Tables, apply};
use tenon_kernel_api::gpu::unit::Unit;
use tenon_kernel_api::gpu::{Function, Registry, buffer};

use crate::calls::{Backward, Lookup, WEIGHTS, WeightsGradient};
use crate::layout::{OutputLayout, Pooling, Segment};

const LIBRARY: &str = "embedding-lookup";

pub(crate) fn register(registry: &mut Registry) {
    registry.add_call(Lookup::TARGET, |call, unit| Lookup::read(call).map(|it| it.write(unit)));
    registry.add_call(Backward::TARGET, |call, unit| Backward::read(call).map(|it| it.write(unit)));
    registry.add_call(WeightsGradient::TARGET, |call, unit| WeightsGradient::read(call).map(|it| it.write(unit)));
}

/// A function that has the checked lookups, `layout` and `weight(position)`.
fn function(layout: &OutputLayout, checked: &Checked<'_>, is_weighted: bool) -> Function {
    let literal =
        |&Segment { first_bag, table, offset, stride, .. }| format!("{{{first_bag}, {table}, {offset}, {stride}}}, ");
    let (segments, pooling, width) = (&layout.segments, layout.pooling as u32, layout.width);
    let function = checked
        .function()
        .line(&format!("static const Segment segments[] = {{{}}};", segments.iter().map(literal).collect::<String>()))
        .line(&format!(
            "const OutputLayout layout = {{batch, segments, {}, (Pooling){pooling}, {width}}};",
            segments.len()
        ));
    if is_weighted {
        let function = function.pointer("const float", "weights", buffer(WEIGHTS));
        function.line("const auto weight = [=](u32 position) { return weights[position]; };")
    } else {
        function.line("const auto weight = [](u32) { return 1.0f; };")
    }
}

impl Lookup {
    fn write(&self, unit: &mut Unit) {
        let layout = &self.layout;
        let checked = check(unit, &layout.bags, buffer(self.output + 1));
        let tables = Tables::list(unit, &layout.tables, |_| Vec::new());
        unit.include_from(LIBRARY, "lookup.cu");
        let count = if layout.pooling == Pooling::None { layout.bags.lookups } else { layout.bags.count };
        let format = self.format as u32;
        let function = tables
            .declare(function(layout, &checked, self.is_weighted))
            .pointer("u8", "output", buffer(self.output))
            .line(&format!(
                "pool_bags<R, (TableFormat){format}>({count}, layout, tables, rows, is_refused, weight, output);"
            ));
        tables.launch(unit, function, count);
    }
}

impl WeightsGradient {
    fn write(&self, unit: &mut Unit) {
        let (layout, count) = (&self.layout, self.layout.bags.lookups);
        let checked = check(unit, &layout.bags, buffer(self.output + 1));
        let tables = Tables::list(unit, &layout.tables, |_| Vec::new());
        unit.include_from(LIBRARY, "lookup.cu");
        let function = tables
            .declare(function(layout, &checked, false))
            .pointer("const float", "gradient", buffer(Self::GRADIENT))
            .pointer("float", "output", buffer(self.output))
            .line(&format!("differentiate_weights<R>({count}, layout, tables, rows, is_refused, gradient, output);"));
        tables.launch(unit, function, count);
    }
}

impl Backward {
    fn write(&self, unit: &mut Unit) {
        let (layout, count) = (&self.layout, self.layout.bags.lookups);
        let checked = check(unit, &layout.bags, buffer(self.update.status));
        let contributions = unit.scratch(count * CONTRIBUTION_BYTES);
        let function =
            function(layout, &checked, self.is_weighted).pointer("Contribution", "contributions", contributions);
        let statements = "
    if (rows[item] == SKIPPED) return;
    const Bag bag = layout.bag_around(item);
    contributions[item] = {bag.offset, weight(item) * bag.share};";
        each_item(unit, function, count, statements);
        apply(unit, &self.update, &checked, contributions);
        unit.include_from(LIBRARY, "lookup.cu");
    }
}
