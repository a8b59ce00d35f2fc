//! A pass over attention's scores, as lambdas around the template in `attention.cu`.
//!
//! In the source, `p3` is the position along axis 3, and `x2` points to operand 2.

use std::fmt::Write;

use tenon_compiler::library::Attention;
use tenon_ir::{AttentionPass, ElementType, WeightedSum, row_major_strides};
use tenon_runtime::device::DeviceError;

use super::tiles::{self, Route, SIDE, Staged, chunk_width, format};
use super::tuning::{self, AttentionShape, TuningTable};
use super::{Function, buffer, coordinates, number_type};
use crate::codegen;
use crate::program::{MatrixUnit, Pointer};
use crate::unit::{Unit, cell_type};

/// With fewer waves for each multiprocessor, the columns are split to make more. That is what decoding needs.
const WAVES_PER_MULTIPROCESSOR: usize = 4;
/// Each part of a split gets at least this many columns, to pay for writing and joining its partial results.
const MIN_PART_COLUMNS: usize = 256;
/// With 32 lanes and no asynchronous copies, hipRTC spills if the scores and operands of a tile take more.
const MAX_TEMPORARY_REGISTERS: usize = 52;

struct Writer<'a> {
    call: &'a Attention,
    pass: &'a AttentionPass,
    multiplier: MatrixUnit,
    /// The axes that the grid runs over, besides the rows.
    batch: Vec<usize>,
    rows: usize,
}

/// A tile shape, with all that follows from it.
struct Tiling {
    shape: AttentionShape,
    stages: usize,
    /// The matrices along the rows and those along the columns, each with its operand's number.
    staged: [Vec<(usize, Staged)>; 2],
    threads: usize,
    blocks: usize,
}

impl Tiling {
    /// The shared memory of the rows' matrices, and of one stage of the columns'.
    fn bytes(&self) -> [usize; 2] {
        self.staged.each_ref().map(|side| side.iter().map(|(_, staged)| staged.bytes()).sum())
    }

    fn shared_bytes(&self) -> usize {
        self.bytes()[0] + self.stages * self.bytes()[1]
    }
}

pub(super) fn write(unit: &mut Unit, call: &Attention, table: &TuningTable) -> Result<(), DeviceError> {
    tiles::include(unit, "contraction.cu");
    unit.include("attention.cu");
    let pass = &*call.pass;
    let multiplier = tiles::multiplier(&unit.architecture, call.operands[pass.products[0][0]].element, pass.precision);
    let batch = pass.kept_axes().into_iter().filter(|axis| !pass.rows.contains(axis)).collect();
    let writer = Writer { call, pass, multiplier, batch, rows: pass.shape(&pass.rows).iter().product() };
    let tiling =
        writer.choose_tiling(unit, table).ok_or(DeviceError::Bug("no tile of attention fits this GPU".into()))?;

    let wanted = WAVES_PER_MULTIPROCESSOR * unit.architecture.multiprocessors / (tiling.blocks * tiling.shape.waves);
    let columns = pass.sizes[pass.column] * writer.size(&pass.summed);
    let parts = wanted.min(columns / MIN_PART_COLUMNS).max(1);
    let partial = (parts > 1).then(|| writer.allocate_parts(unit, parts));
    let function = writer.tile_kernel(&tiling, parts, partial.as_deref());
    function.launch_with_shared_memory(unit, parts * tiling.blocks, tiling.threads, tiling.shared_bytes());
    partial.into_iter().for_each(|partial| writer.join_parts(unit, parts, &partial));
    Ok(())
}

impl Writer<'_> {
    fn size(&self, axes: &[usize]) -> usize {
        self.pass.shape(axes).iter().product()
    }

    /// The size of a matrix's last dimension.
    fn depth(&self, matrix: usize) -> usize {
        self.call.operands[matrix].shape.last().copied().unwrap_or(1)
    }

    fn features(&self, sum: &WeightedSum) -> usize {
        sum.values.map_or(1, |values| self.depth(values))
    }

    fn is_softmax(&self) -> bool {
        self.pass.weights.is_none()
    }

    /// The rows of all batches.
    fn lines(&self) -> usize {
        self.size(&self.batch) * self.rows
    }

    fn tiling(&self, unit: &Unit, shape: AttentionShape, stages: usize) -> Option<Tiling> {
        let (pass, architecture, threads) = (self.pass, &unit.architecture, shape.waves * unit.wave);
        let stage = |side: usize, matrix: usize| {
            let (element, depth) = (self.multiplier.element, self.depth(matrix));
            let width = chunk_width(element, [depth]);
            // The rows' matrices are read once, before anything uses shared memory.
            let route =
                match Route::choose(architecture, if side == 0 { 2 } else { stages }, width * element.bytes(), true) {
                    Route::Registers if side == 0 => Route::Immediate,
                    route => route,
                };
            let (outer, inner, padding) =
                (shape.tile()[side], depth.next_multiple_of(SIDE), self.multiplier.padding[0]);
            (matrix, Staged { element, outer, inner, padding, width, route })
        };
        let matrices = pass.matrices();
        let staged: [Vec<_>; 2] = [0, 1].map(|side| matrices[side].iter().map(|&it| stage(side, it)).collect());
        let features: usize =
            pass.sums.iter().filter_map(|it| it.values).map(|it| self.depth(it).next_multiple_of(SIDE)).sum();
        // Besides the products, a pass holds the elements that it loads, and weights on their way to the next product.
        let scores =
            shape.tile()[1] * (pass.products.len() + usize::from(!self.is_softmax() || !pass.elements.is_empty()));
        let held: usize = staged[1].iter().map(|it| it.1.registers(threads)).sum();
        let [sums, temporary] = [shape.tile()[0] * features / threads, shape.tile()[0] * scores / threads + held];
        let is_tight = unit.wave == 32 && !architecture.has_async_copies;
        let fits = sums + temporary <= self.multiplier.registers && !(is_tight && temporary > MAX_TEMPORARY_REGISTERS);
        let tiling = Tiling {
            shape,
            stages,
            staged,
            threads,
            blocks: self.size(&self.batch) * self.rows.div_ceil(shape.tile()[0]),
        };
        let is_last = shape.tile() == [SIDE; 2] && stages == 2;
        ((fits || is_last) && tiling.shared_bytes() <= architecture.shared_bytes).then_some(tiling)
    }

    /// The first shape that fits and is not mostly padding. A tall one must also leave no multiprocessor idle.
    fn choose_tiling(&self, unit: &Unit, table: &TuningTable) -> Option<Tiling> {
        let shapes = table.attention.iter().filter(|shape| {
            let ([height, width], columns) = (shape.tile(), self.pass.sizes[self.pass.column]);
            let blocks = self.size(&self.batch) * self.rows.div_ceil(height);
            height < 2 * self.rows.max(SIDE)
                && width < 2 * columns.max(SIDE)
                && (shape.scores[0] == 1 || blocks >= unit.architecture.multiprocessors)
        });
        let mut candidates = shapes.flat_map(|&shape| tuning::stages(&unit.architecture, 2).map(move |it| (shape, it)));
        let smallest = AttentionShape { waves: 1, scores: [1, 1] };
        candidates
            .find_map(|(shape, stages)| self.tiling(unit, shape, stages))
            .or_else(|| self.tiling(unit, smallest, 1))
    }

    /// Statements that define the positions along some axes, from their number in row-major order.
    fn positions(&self, number: &str, axes: &[usize]) -> String {
        let coordinates = coordinates(number, axes.iter().map(|&axis| self.pass.sizes[axis]));
        axes.iter().zip(coordinates).map(|(axis, coordinate)| format!("const Index p{axis} = {coordinate}; ")).collect()
    }

    /// Those for the variables `outer` and `column`.
    fn column_positions(&self) -> String {
        format!("{}const Index p{} = column; ", self.positions("outer", &self.pass.summed), self.pass.column)
    }

    fn operand_offset(&self, operand: usize) -> String {
        offset(&self.pass.operands[operand], &self.call.operands[operand].shape)
    }

    /// A function that takes the results' buffers, and defines how they are stored.
    fn with_results(&self, function: Function, width: impl Fn(&WeightedSum) -> usize) -> Function {
        let (pass, first) = (self.pass, self.call.operands.len());
        let rows = self.positions("line", &[&self.batch[..], &pass.rows].concat());
        let mut function = function;
        for (index, sum) in pass.sums.iter().enumerate() {
            let (cell, width) = (number_type(sum.element), width(sum));
            let place = offset(&sum.axes, &[&pass.shape(&sum.axes)[..], &[self.features(sum)]].concat());
            function = function.pointer(cell, &format!("y{index}"), buffer(first + index)).line(&format!(
                "const auto store{index} = [=](Index line, Index feature, Chunk<float, {width}> sums) {{ {rows}\
                 *(Chunk<{cell}, {width}>*)(y{index} + {place} + feature) = finish<{}, false>(sums, nullptr); }};",
                format(sum.element)
            ));
        }
        if self.is_softmax() {
            let place = offset(&pass.kept_axes(), &pass.shape(&pass.kept_axes()));
            function = function.pointer("float", "greatest", buffer(first + pass.sums.len()));
            function = function.pointer("float", "totals", buffer(first + pass.sums.len() + 1)).line(&format!(
                "const auto store_softmax = [=](Index line, Softmax it) {{ {rows}\
                 greatest[{place}] = it.result().greatest; totals[{place}] = it.result().total; }};"
            ));
        }
        function
    }

    fn blank(&self, parts: usize) -> Function {
        let results = parts * self.lines().next_multiple_of(Attention::MAX_DEPTH) * Attention::MAX_DEPTH;
        let steps = self.size(&self.pass.summed) * self.pass.sizes[self.pass.column];
        Function::new(self.call.operands.iter().map(|it| it.elements()).chain([results, steps]))
    }

    /// Scratch memory for each sum's parts, and then for the softmax's.
    fn allocate_parts(&self, unit: &mut Unit, parts: usize) -> Vec<Pointer> {
        let floats = self.pass.sums.iter().map(|sum| self.features(sum)).chain(self.is_softmax().then_some(2));
        floats.map(|floats| unit.scratch(4 * parts * self.lines() * floats)).collect()
    }

    fn with_parts(&self, mut function: Function, partial: &[Pointer]) -> Function {
        for (index, &pointer) in partial.iter().enumerate() {
            let ty = if index < self.pass.sums.len() { "float" } else { "Softmax" };
            function = function.pointer(ty, &format!("partial{index}"), pointer);
        }
        function
    }

    fn join_parts(&self, unit: &mut Unit, parts: usize, partial: &[Pointer]) {
        let (lines, sums) = (self.lines(), &self.pass.sums);
        let most = sums.iter().map(|sum| self.features(sum)).max().unwrap_or(1);
        let mut body = format!("const Index line = item / {most}, feature = item % {most}; ");
        let mut share = String::new();
        if self.is_softmax() {
            let states = format!("partial{}", sums.len());
            let _ = write!(body, "const Softmax whole = joined_softmax<Index>({states} + line, {parts}, {lines}); ");
            body += "if (feature == 0) store_softmax(line, whole); ";
            share = format!(" * share_of({states}[part * {lines} + line], whole)");
        }
        for (index, features) in sums.iter().map(|sum| self.features(sum)).enumerate() {
            let _ = write!(
                body,
                "if (feature < {features}) {{ float sum = 0; for (Index part = 0; part < {parts}; part++) \
                 sum += partial{index}[(part * {lines} + line) * {features} + feature]{share}; store{index}(line, feature, {{{{sum}}}}); }} "
            );
        }
        self.with_parts(self.with_results(self.blank(parts), |_| 1), partial)
            .line(&format!("each_item<Index>({}, [=](Index item) {{ {body}}});", lines * most))
            .launch_each(unit, lines * most);
    }

    fn store_width(&self, sum: &WeightedSum) -> usize {
        chunk_width(ElementType::F32, [self.features(sum), self.multiplier.run])
    }

    fn tile_kernel(&self, tiling: &Tiling, parts: usize, partial: Option<&[Pointer]>) -> Function {
        let (pass, mut function) = (self.pass, self.blank(parts));
        for (index, operand) in self.call.operands.iter().enumerate() {
            let is_number = !pass.elements.contains(&index);
            let ty = if is_number { number_type(operand.element) } else { cell_type(operand.element.bytes()) };
            function = function.pointer(&format!("const {ty}"), &format!("x{index}"), buffer(index));
        }
        function = match partial {
            Some(partial) => self.with_parts(function, partial),
            None => self.with_results(function, |sum| self.store_width(sum)),
        };
        let (AttentionShape { scores: [down, across], .. }, [height, width]) = (tiling.shape, tiling.shape.tile());
        let (rows, columns, batches) = (self.rows, pass.sizes[pass.column], self.size(&self.batch));
        let (row_tiles, steps) = (rows.div_ceil(height), self.size(&pass.summed) * columns.div_ceil(width));
        let share = steps.div_ceil(parts);
        let mut lines = vec![
            format!("using Unit = {};", self.multiplier.name),
            format!(
                "using Pass = Attention<Unit, {down}, {across}, {}, {}, Index>;",
                pass.products.len(),
                tiling.stages
            ),
            format!("each_block<Index>({}, [&](Index block) {{", parts * tiling.blocks),
            format!("const Index part = block / {}, batch = block / {row_tiles} % {batches};", tiling.blocks),
            self.positions("batch", &self.batch),
            format!("const Index first_step = part * {share} < {steps} ? part * {share} : {steps};"),
            format!("const Index end_step = first_step + {share} < {steps} ? first_step + {share} : {steps};"),
            format!("const Pass pass = {{block % {row_tiles} * {height}, {rows}, {columns}, first_step, end_step}};"),
        ];
        lines.extend(self.operands(tiling));
        lines.extend([self.bound(tiling), self.weigh()]);
        lines.extend(self.sums(tiling, partial.is_some()));
        lines.iter().fold(function, |function, line| function.line(line)).line("});")
    }

    /// Reads the rows' matrices, and defines `fetch`, `put` and `multiply`.
    fn operands(&self, tiling: &Tiling) -> Vec<String> {
        let (pass, mut lines, mut offset) = (self.pass, Vec::new(), 0);
        let (mut fetch, mut put) = (String::new(), String::new());
        for (side, name) in ["rows", "columns"].into_iter().enumerate() {
            for (matrix, staged) in &tiling.staged[side] {
                lines.push(format!("{} {name}{matrix};", staged.type_name(tiling.threads, offset, tiling.bytes()[1])));
                offset += staged.bytes();
                let (place, is_inside) = match side {
                    0 => (
                        format!("const Index row = pass.first_row + line; {}", self.positions("row", &pass.rows)),
                        "row < pass.rows",
                    ),
                    _ => (
                        format!("const Index column = first + line; {}", self.column_positions()),
                        "column < pass.columns",
                    ),
                };
                let source = format!(
                    "[&](int line, int k) {{ {place}return {is_inside} && k < {} ? x{matrix} + ({} + k) : nullptr; }}",
                    self.depth(*matrix),
                    self.operand_offset(*matrix)
                );
                if side == 0 {
                    lines.push(format!("rows{matrix}.fetch(0, {source});"));
                } else {
                    let _ = write!(fetch, "columns{matrix}.fetch(stage, {source}); ");
                    let _ = write!(put, "columns{matrix}.put(stage); ");
                }
            }
        }
        let multiply = |(index, &[rows, columns]): (usize, &[usize; 2])| {
            format!(
                "multiply_tiles<{}>(products[{index}], rows{rows}.view<true>(0).from(Pass::wave_row(), 0), columns{columns}.view<true>(stage)); ",
                self.depth(rows).next_multiple_of(SIDE)
            )
        };
        lines.extend([
            format!(
                "const auto fetch = [&](Index step, int stage) {{ const Index outer = step / pass.tiles(), first = step % pass.tiles() * {}; {fetch}}};",
                tiling.shape.tile()[1]
            ),
            format!("const auto put = [&](int stage) {{ {put}}};"),
            format!(
                "const auto multiply = [&](Pass::Tile* products, int stage) {{ {}}};",
                pass.products.iter().enumerate().map(multiply).collect::<String>()
            ),
        ]);
        lines
    }

    /// Defines `bound`. A tile is at most one block of the bounds wide, and may be several high.
    fn bound(&self, tiling: &Tiling) -> String {
        let (pass, [height, width], block) = (self.pass, tiling.shape.tile(), AttentionPass::BLOCK);
        let Some(bounds) = pass.bounds else { return "const auto bound = [](Index) { return 0.0f; };".into() };
        format!(
            "const auto bound = [&](Index step) {{ const Index outer = step / pass.tiles(), column = step % pass.tiles() * {width} / {block}; {}\
             float most = minus_infinity(); UNROLL for (int row = 0; row < {height}; row += {block}) if (pass.first_row + row < pass.rows) {{ \
             const Index p{} = (pass.first_row + row) / {block}; const float own = x{bounds}[{}]; most = own > most || own != own ? own : most; }} return most; }};",
            self.column_positions(),
            pass.rows[0],
            self.operand_offset(bounds)
        )
    }

    /// Defines `weigh`, which gives one score, or all weights.
    fn weigh(&self) -> String {
        let (pass, count) = (self.pass, self.pass.sums.len());
        let mut inputs: Vec<String> =
            (0..pass.products.len()).map(|index| format!("bits(products[{index}])")).collect();
        inputs.extend(pass.elements.iter().map(|&operand| format!("x{operand}[{}]", self.operand_offset(operand))));
        inputs.extend((0..pass.sizes.len()).map(|axis| format!("(u32)p{axis}")));
        let exponent = codegen::scalar_function(&self.call.exponent, &[&inputs[..], &["exponent".into()]].concat());
        let rest = match &self.call.weights {
            None => "values[0] = real(exponent);".into(),
            Some(weights) => {
                inputs.push("bits(exponential(real(exponent)))".into());
                inputs.extend((0..count).map(|index| format!("weights[{index}]")));
                let statements = codegen::scalar_function(weights, &inputs);
                format!(
                    "u32 weights[{count}];{statements} UNROLL for (int w = 0; w < {count}; w++) values[w] = real(weights[w]);"
                )
            }
        };
        format!(
            "const auto weigh = [&](const float* products, Index outer, Index row, Index column, float* values) {{ {}{}u32 exponent;{exponent}{rest} }};",
            self.positions("row", &pass.rows),
            self.column_positions()
        )
    }

    /// Runs the pass, and stores its results.
    fn sums(&self, tiling: &Tiling, is_split: bool) -> Vec<String> {
        let (pass, down, all_lines) = (self.pass, tiling.shape.scores[0], self.lines());
        let (mut lines, mut mix, mut stores) = (Vec::new(), String::new(), Vec::new());
        let line = format!("batch * {} + row", self.rows);
        for (index, sum) in pass.sums.iter().enumerate() {
            let (features, width) = (self.features(sum), self.store_width(sum));
            let store = match is_split {
                true => format!(
                    "*(Chunk<float, {width}>*)(partial{index} + (part * {all_lines} + {line}) * {features} + feature) = sums;"
                ),
                false => format!("store{index}({line}, feature, sums);"),
            };
            let Some(values) = sum.values else {
                stores.push(format!(
                    "pass.store_rows([&](int i, int r) {{ return Pass::row_sum(sums_of_rows[{index}][i][r]); }}, \
                     [&](Index row, float sum) {{ const Index feature = 0; const Chunk<float, 1> sums = {{{{sum}}}}; {store} }});"
                ));
                continue;
            };
            lines.push(format!("Sums<Unit> mixture{index}[{down}][{}] = {{}};", features.div_ceil(SIDE)));
            let _ =
                write!(mix, "multiply_sums(mixture{index}, weights[{index}], columns{values}.view<false>(stage)); ");
            stores.push(format!(
                "pass.store_sums<{width}>(mixture{index}, {features}, [&](Index row, Index feature, Chunk<float, {width}> sums) {{ {store} }});"
            ));
        }
        lines.push(format!("const auto mix = [&](Pass::Tile* weights, int stage) {{ {mix}}};"));
        if !self.is_softmax() {
            lines.push(format!("Pass::ByRow<float> sums_of_rows[{}] = {{}};", pass.sums.len()));
            lines.push("pass.sum(sums_of_rows, fetch, put, multiply, bound, weigh, mix);".into());
            return [lines, stores].concat();
        }
        lines.extend(pass.sums.is_empty().then(|| format!("Sums<Unit> mixture0[{down}][1] = {{}};")));
        lines.push("Pass::ByRow<Softmax> state;".into());
        lines.push(format!("pass.softmax<{is_split}>(state, mixture0, fetch, put, multiply, bound, weigh, mix);"));
        let store = match is_split {
            true => format!("partial{}[part * {all_lines} + {line}] = it;", pass.sums.len()),
            false => format!("store_softmax({line}, it);"),
        };
        stores.push(format!(
            "pass.store_rows([&](int i, int r) {{ return state[i][r]; }}, [&](Index row, Softmax it) {{ {store} }});"
        ));
        [lines, stores].concat()
    }
}

/// An expression for the place of an element in an array whose leading dimensions are these axes.
fn offset(axes: &[usize], shape: &[usize]) -> String {
    let terms = axes.iter().zip(row_major_strides(shape)).map(|(axis, stride)| format!("p{axis} * {stride}"));
    terms.reduce(|sum, term| format!("{sum} + {term}")).unwrap_or_else(|| "0".into())
}
