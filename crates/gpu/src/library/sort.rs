//! Sort and top-k. Both sort records that hold the keys and a position. Only the last pass moves the payloads.

use tenon_compiler::library::Sort;
use tenon_runtime::device::DeviceError;

use super::{Function, buffer};
use crate::unit::{Unit, cell_type};

/// The shared memory of a block.
const TILE_BYTES: usize = 32 << 10;
const MAX_THREADS: usize = 512;
/// Longer tiles save merge passes, but lengthen the bitonic network and leave fewer blocks.
const MAX_TILE_RECORDS: usize = 2048;
/// Short rows share a tile of up to this many records, so that a block has enough work.
const SHARED_TILE_RECORDS: usize = 512;
/// Keys and payloads are each a parameter, and a record lives in registers.
const MAX_OPERANDS: usize = 256;

pub(super) fn sort(unit: &mut Unit, sort: &Sort) -> Result<(), DeviceError> {
    let (keys, payloads, length) = (sort.key_bytes.len(), sort.payload_bytes.len(), sort.length);
    if keys + 2 * payloads > MAX_OPERANDS {
        return Err(DeviceError::Unsupported(format!("a sort of {payloads} arrays by {keys} keys on a GPU")));
    }
    let mut sorter = Sorter::new(sort.rows, length, &sort.key_bytes, "");
    for (place, &bytes) in sort.payload_bytes.iter().enumerate() {
        let (ty, from, to) = (cell_type(bytes), format!("from{place}"), format!("to{place}"));
        sorter.function =
            sorter.function.pointer(ty, &from, buffer(keys + place)).pointer(ty, &to, buffer(keys + payloads + place));
        sorter.deliver += &format!("{to}[row * {length} + rank] = {from}[row * {length} + position]; ");
    }
    sorter.write(unit, length);
    Ok(())
}

pub(super) fn top_k(unit: &mut Unit, rows: usize, length: usize, k: usize, key_bytes: usize) {
    let mut sorter = Sorter::new(rows, length, &[key_bytes], "~");
    sorter.function = sorter.function.pointer("u32", "positions", buffer(1));
    sorter.deliver = format!("positions[row * {k} + rank] = position;");
    sorter.write(unit, k);
}

struct Sorter {
    function: Function,
    rows: usize,
    length: usize,
    /// The words of the record of element `position` of `row`.
    words: Vec<String>,
    /// What to do once element `position` of `row` is known to have `rank`.
    deliver: String,
}

impl Sorter {
    /// `operator` is applied to each key.
    fn new(rows: usize, length: usize, key_bytes: &[usize], operator: &str) -> Self {
        let (mut function, mut words) = (Function::new([rows * length * 2]), Vec::new());
        let mut add = |number: String, bytes: usize| {
            words.extend((bytes == 8).then(|| format!("(u32)((u64){number} >> 32)")));
            words.push(format!("(u32){number}"));
        };
        for (place, &bytes) in key_bytes.iter().enumerate() {
            function = function.pointer(cell_type(bytes), &format!("key{place}"), buffer(place));
            add(format!("{operator}key{place}[row * {length} + position]"), bytes);
        }
        add("position".into(), if length < u32::MAX as usize { 4 } else { 8 });
        Self { function, rows, length, words, deliver: String::new() }
    }

    /// Delivers the first `wanted` ranks of each row.
    fn write(self, unit: &mut Unit, wanted: usize) {
        let Self { function, rows, mut length, words, deliver } = self;
        let (count, record) = (words.len(), format!("Record<{}>", words.len()));
        let position = match length < u32::MAX as usize {
            true => format!("record.word[{}]", count - 1),
            false => format!("(u64)record.word[{}] << 32 | record.word[{}]", count - 2, count - 1),
        };
        let deliver = format!("if (rank < {wanted}) {{ const Index position = {position}; {deliver} }}");
        let largest_tile = 1 << (TILE_BYTES / (4 * count)).min(MAX_TILE_RECORDS).ilog2();
        let (mut load, mut source) = (format!("return {record}{{{{{}}}}};", words.join(", ")), None);
        unit.include("sort.cu");

        // For a small top-k, only the head of each sorted run goes on to the next round.
        let (mut records, mut width) = loop {
            let run = length.next_power_of_two().min(largest_tile);
            let tile = (rows * run).next_power_of_two().min(largest_tile.min(SHARED_TILE_RECORDS)).max(run).max(2);
            let (runs, kept) = (length.div_ceil(run), if wanted <= run / 4 { wanted } else { run });
            let remaining = if kept < run { runs * kept } else { length };
            let mut round = function.clone();
            if let Some(source) = source {
                round = round.pointer(&record, "source", source);
            }
            let destination = (runs > 1).then(|| unit.scratch(rows * remaining * 4 * count));
            let store = match destination {
                None => deliver.clone(),
                Some(destination) => {
                    round = round.pointer(&record, "destination", destination);
                    let place = format!("run * {kept} + rank");
                    format!(
                        "if (rank < {kept} && {place} < {remaining}) destination[row * {remaining} + {place}] = record;"
                    )
                }
            };
            let store = format!("[=](Index row, Index run, Index rank, {record} record) {{ {store} }}");
            round
                .lambda("load", &["row", "position"], &load)
                .line(&format!("sort_runs<{count}, {tile}, {run}, Index>({rows}, {length}, load, {store});"))
                .launch(unit, (rows * runs).div_ceil(tile / run), (tile / 2).min(MAX_THREADS));
            let Some(destination) = destination else { return };
            if kept == run {
                break (destination, run);
            }
            (load, source, length) =
                (format!("return source[row * {remaining} + position];"), Some(destination), remaining);
        };

        let mut spare = (2 * width < length).then(|| unit.scratch(rows * length * 4 * count));
        while width < length {
            let mut pass = function.clone().pointer(&record, "source", records).integer("width", width);
            width *= 2;
            let mut store = deliver.clone();
            if let Some(spare) = spare.as_mut().filter(|_| width < length) {
                pass = pass.pointer(&record, "destination", *spare);
                store = format!("destination[row * {length} + rank] = record;");
                std::mem::swap(&mut records, spare);
            }
            let store = format!("[=](Index row, Index rank, {record} record) {{ {store} }}");
            pass.line(&format!("merge_runs<{count}, Index>(source, {rows}, {length}, width, {store});"))
                .launch_each(unit, rows * length);
        }
    }
}
