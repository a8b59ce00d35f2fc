//! Matrix products on Tenon's own kernels, which read the operands through lambdas.

use super::Function;
use crate::unit::{THREADS, Unit};

/// A block of `SIDE` by `SIDE` threads computes one tile.
const SIDE: usize = 16;
/// With fewer blocks than this, the contracted dimension is split to make more (split-K).
const ENOUGH_BLOCKS: usize = 128;
/// Each part of a split gets at least this many terms, to pay for writing and summing its partial results.
const MIN_PART_DEPTH: usize = 8 * SIDE;
/// With fewer columns, most of a tile would be padding, so each thread computes one result directly.
const MIN_TILED_COLUMNS: usize = 4;

pub(super) struct Contraction {
    /// It defines `left(matrix, row, k)`, `right(matrix, k, column)`, and `result(matrix, row, column)`, a pointer.
    pub function: Function,
    /// The type of the sums, and its bytes.
    pub sum: (&'static str, usize),
    pub matrices: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    /// For each operand, whether the contracted dimension has the smaller stride.
    pub is_deep: [bool; 2],
    /// Whether neighbouring matrices lie closer in memory than neighbouring rows.
    pub has_matrices_first: bool,
}

impl Contraction {
    pub fn write(self, unit: &mut Unit) {
        let Self { function, sum: (sum, sum_bytes), matrices, rows, columns, depth, is_deep, has_matrices_first } =
            self;
        unit.include("contraction.cu");
        let (results, is_narrow) = (matrices * rows * columns, columns < MIN_TILED_COLUMNS);
        let tiles = |each: [usize; 2]| matrices * rows.div_ceil(SIDE * each[0]) * columns.div_ceil(SIDE * each[1]);
        let fitted = |most: usize| [rows, columns].map(|side| side.div_ceil(SIDE).next_power_of_two().min(most));
        let each = if sum_bytes == 4 && tiles(fitted(8)) >= ENOUGH_BLOCKS { fitted(8) } else { fitted(4) };
        let blocks = if is_narrow { results.div_ceil(THREADS) } else { tiles(each) };
        let parts = (2 * ENOUGH_BLOCKS / blocks).min(depth / MIN_PART_DEPTH);
        let parts = if blocks < ENOUGH_BLOCKS { parts.max(1) } else { 1 };

        let place = format!("((part * {matrices} + matrix) * {rows} + row) * {columns} + column");
        let (function, destination) = match parts {
            1 => (function, "*result(matrix, row, column)".to_owned()),
            _ => (
                function.pointer(sum, "partial", unit.scratch(parts * results * sum_bytes)),
                format!("partial[{place}]"),
            ),
        };
        let template = match is_narrow {
            true => format!("contract_directly<{sum}, {has_matrices_first}, Index>"),
            false => format!("contract<{sum}, {}, {}, {}, {}, Index>", each[0], each[1], is_deep[0], is_deep[1]),
        };
        let store =
            format!("[=](Index part, Index matrix, Index row, Index column, {sum} sum) {{ {destination} = sum; }}");
        let call = format!("{template}({matrices}, {rows}, {columns}, {depth}, {parts}, left, right, {store});");
        function.clone().line(&call).launch(unit, parts * blocks, THREADS);
        if parts > 1 {
            let result = format!("result(item / {}, item / {columns} % {rows}, item % {columns})", rows * columns);
            let terms =
                format!("for (Index part = 0; part < {parts}; part++) sum += partial[part * {results} + item];");
            let total =
                format!("each_item<Index>({results}, [=](Index item) {{ {sum} sum = 0; {terms} *{result} = sum; }});");
            function.line(&total).launch_each(unit, results);
        }
    }
}
