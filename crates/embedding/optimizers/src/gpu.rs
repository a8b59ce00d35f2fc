//! Updates on a GPU.

use tenon_embedding_index::gpu::{Checked, check, each_item, sort};
use tenon_kernel_api::gpu::program::Pointer;
use tenon_kernel_api::gpu::unit::{THREADS, Unit};
use tenon_kernel_api::gpu::{Function, Registry, buffer};

use crate::table::Table;
use crate::update::{Optimizer, Update, UpdateRows};

const LIBRARY: &str = "embedding-optimizers";
/// The sizes of the structures in `tables.cu`.
const TABLE_BYTES: usize = 40;
pub const CONTRIBUTION_BYTES: usize = 16;
/// A launch has room for 512 parameters, and a table takes up to three.
const TABLES_PER_LAUNCH: usize = 128;
/// The lookups in each partial sum of a hot row: see `Runs` in `update.cu`.
const CHUNK_LOOKUPS: usize = 64;

pub(crate) fn register(registry: &mut Registry) {
    registry.add_call(UpdateRows::TARGET, |call, unit| {
        let UpdateRows { bags, update } = UpdateRows::read(call)?;
        let checked = check(unit, &bags, buffer(update.status));
        let contributions = unit.scratch(bags.lookups * CONTRIBUTION_BYTES);
        let function = Function::new([]).pointer("Contribution", "contributions", contributions);
        let contribute = format!("contributions[item] = {{(u64)item * {}, 1.0f}};", update.tables[0].width);
        each_item(unit, function, bags.lookups, &contribute);
        apply(unit, &update, &checked, contributions);
        Ok(())
    });
}

/// A call's tables, listed in scratch memory so that one launch serves any number of them.
pub struct Tables {
    list: Pointer,
    group_size: usize,
    /// The columns that a lane moves at once.
    pack: usize,
    widest: usize,
    /// A bit for each table format in use.
    formats: u32,
}

impl Tables {
    /// `moments` gives the buffer positions of a table's moments.
    pub fn list(unit: &mut Unit, tables: &[Table], moments: impl Fn(&Table) -> Vec<usize>) -> Self {
        unit.include_from(LIBRARY, "tables.cu");
        let (list, mut first_key) = (unit.scratch(tables.len() * TABLE_BYTES), 0);
        for (launch, some) in tables.chunks(TABLES_PER_LAUNCH).enumerate() {
            let mut function =
                Function::new([]).pointer("Table", "tables", list.offset(launch * TABLES_PER_LAUNCH * TABLE_BYTES));
            for (number, table) in some.iter().enumerate() {
                let mut names = Vec::new();
                for (moment, position) in moments(table).into_iter().enumerate() {
                    names.push(format!("moments{number}_{moment}"));
                    function = function.unrestricted_pointer("float", &names[moment], buffer(position));
                }
                let names = names.join(", ");
                let sizes = format!("{}, {}, {}, {first_key}u", table.width, table.row_bytes(), table.format as u32);
                function = function
                    .unrestricted_pointer("u8", &format!("cells{number}"), buffer(table.buffer))
                    .line(&format!("tables[{number}] = {{cells{number}, {{{names}}}, {sizes}}};"));
                first_key += table.rows;
            }
            function.launch(unit, 1, 1);
        }
        let pack = if tables.iter().all(|table| table.width.is_multiple_of(4)) { 4 } else { 1 };
        let widest = tables.iter().map(|table| table.width).max().unwrap_or(pack);
        let formats = tables.iter().fold(0, |formats, table| formats | 1 << table.format as u32);
        Self { list, group_size: (widest / pack).next_power_of_two().min(unit.wave), pack, widest, formats }
    }

    /// Declares `tables` in a function, and `R`, the specialization of `Rows` for these tables.
    pub fn declare(&self, function: Function) -> Function {
        let rows = format!("using R = Rows<{}, {}, {}>;", self.group_size, self.pack, self.formats);
        function.pointer("const Table", "tables", self.list).line(&rows)
    }

    /// Launches a thread group for each of `items`.
    pub fn launch(&self, unit: &mut Unit, function: Function, items: usize) {
        function.launch(unit, items.div_ceil(THREADS / self.group_size), THREADS);
    }
}

/// Gives one step to every row that is looked up, unless the call is refused. Each lookup that is not skipped has a
/// `Contribution`, whose offset is a multiple of 4 if all widths are.
pub fn apply(unit: &mut Unit, update: &Update, checked: &Checked<'_>, contributions: Pointer) {
    let tables = Tables::list(unit, &update.tables, |table| update.moments(table).collect());
    unit.include_from(LIBRARY, "update.cu");
    // A lookup that takes no part sorts after every row.
    let (count, skipped, widest) = (checked.bags.lookups, update.first_keys[update.tables.len()], tables.widest);

    let keys = unit.scratch(count * 4);
    let key = format!(
        "
    const bool is_skipped = is_refused || rows[item] == SKIPPED;
    keys[item] = is_skipped ? {skipped}u : tables[batch.table_of(item)].first_key + rows[item];"
    );
    each_item(unit, tables.declare(checked.function()).pointer("u32", "keys", keys), count, &key);
    let sorted = sort(unit, keys, count, skipped.ilog2() + 1);

    let function = tables
        .declare(Function::new([]))
        .pointer("const u32", "keys", sorted.keys)
        .pointer("const u32", "origins", sorted.origins)
        .pointer("const Contribution", "contributions", contributions)
        .pointer("const float", "gradient", buffer(update.gradient))
        .pointer("float", "partial_sums", unit.scratch(count / CHUNK_LOOKUPS * widest * 4))
        .line(&format!("const Runs<R, {CHUNK_LOOKUPS}, {widest}> runs = {{"))
        .line(&format!(
            "    {count}, keys, origins, contributions, gradient, partial_sums, tables, {}, {skipped}u}};",
            update.tables.len()
        ));
    tables.launch(unit, function.clone().line("runs.sum_chunks();"), count / CHUNK_LOOKUPS);
    let function = function
        .pointer("const float", "learning_rate", buffer(update.gradient + 1))
        .pointer("const i32", "step", buffer(update.gradient + 2))
        .line(&format!("runs.update({}, *learning_rate, *step);", literal(&update.optimizer)));
    tables.launch(unit, function, count);
}

fn literal(optimizer: &Optimizer) -> String {
    let &Optimizer { rule, epsilon, l2_decay, decoupled_decay, max_norm, betas, rounds_stochastically } = optimizer;
    let floats = |numbers: &[f32]| numbers.iter().map(|it| format!("{it:e}f")).collect::<Vec<_>>().join(", ");
    let of_betas = |function: fn(f64) -> f64| floats(&betas.map(|beta| function(beta) as f32));
    format!(
        "Optimizer{{(UpdateRule){}, {}, {{{}}}, {{{}}}, {{{}}}, {rounds_stochastically}}}",
        rule as u32,
        floats(&[epsilon, l2_decay, decoupled_decay, max_norm]),
        of_betas(|beta| beta),
        of_betas(|beta| 1.0 - beta),
        of_betas(|beta| beta.max(f64::MIN_POSITIVE).ln()),
    )
}
