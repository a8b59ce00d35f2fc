//! Reductions, scans and atomic updates. Threads exchange values by shuffles within a wave, and through shared memory
//! between waves.

use tenon_kernel::{
    Axis, Binary, Block, Buffer, Carried, Cell, Expression, Kernel, Reduction, Scalar, Scan, Statement, Term, Update,
    Value,
};

use super::expressions::{from_bits, from_cell, to_bits};
use super::text::{line, nest};
use super::variation::Variation;
use super::{ThreadGroup, Writer};
use crate::unit::cell_type;

/// Along a grid axis no longer than this, a wave wraps around, so its lanes can still update the same cell.
const SHORT_AXIS: usize = 8;

/// Whether adjacent grid positions are likely to update the same cell, and may combine their values before the atomic.
pub(super) fn has_colliding_updates(kernel: &Kernel) -> bool {
    let Some(&axis) = kernel.grid.last() else { return false };
    let is_spread =
        |update: &Update| update.access.index.coefficient(Term::Axis(axis)) != 0 && kernel.extent(axis) > SHORT_AXIS;
    kernel.body.iter().any(|it| matches!(it, Statement::Update(update) if update.regroups && !is_spread(update)))
}

/// How the threads of a group are distributed over the waves of their block.
struct WaveLayout {
    stride: usize,
    /// The length of the range of `threadIdx.x` that the group covers: its size times its stride.
    span: usize,
    /// The part of the span that lies in one wave, or one stride if that is more.
    step: usize,
}

impl WaveLayout {
    fn of(group: &ThreadGroup, wave: usize) -> Self {
        let span = group.size * group.stride;
        Self { stride: group.stride, span, step: span.min(wave).max(group.stride) }
    }

    /// The shuffle distances between the group's threads within one wave: the stride, twice the stride, and so on.
    fn distances(&self) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(self.stride), |distance| Some(distance * 2)).take_while(|&it| it < self.step)
    }

    fn waves(&self) -> usize {
        self.span / self.step
    }

    /// The bits of `threadIdx.x` that distinguish the group's threads within one wave.
    fn mask(&self) -> usize {
        self.step - self.stride
    }
}

fn shuffled(names: &[String], thread: &str) -> Vec<String> {
    names.iter().map(|name| format!("shuffle({name}, {thread})")).collect()
}

impl Writer<'_> {
    /// Passes values between waves. `is_writer` picks one thread of the group in each wave, which stores `values` in
    /// shared memory. The code from `read` then runs for each wave in order, with its number in `wave`, on that wave's
    /// values.
    fn exchange(
        &mut self,
        layout: &WaveLayout,
        models: &[Value],
        values: &[String],
        is_writer: &str,
        read: impl FnOnce(&mut Self, &[String]),
    ) {
        let WaveLayout { stride, span, step } = *layout;
        let cells = self.layout.threads() / step * stride;
        self.exchange_cells = self.exchange_cells.max(cells * models.len());
        let cell = |place: usize, wave: &str| {
            format!("exchange[{} + {wave} * {stride} + threadIdx.x % {stride}]", place * cells)
        };
        let scalars: Vec<Scalar> = models.iter().map(|&model| self.kernel.scalar(model)).collect();
        nest!(self, "if ({is_writer})" => {
            for (place, value) in values.iter().enumerate() {
                line!(self, "{} = {};", cell(place, &format!("threadIdx.x / {step}")), to_bits(scalars[place], value));
            }
        });
        line!(self, "__syncthreads();");
        line!(self, "#pragma unroll 4");
        nest!(self, "for (u32 wave = 0; wave < {}; wave++)", layout.waves() => {
            let wave = format!("(threadIdx.x / {span} * {} + wave)", layout.waves());
            let left: Vec<_> = (0..models.len()).map(|place| from_bits(scalars[place], &cell(place, &wave))).collect();
            read(self, &left);
        });
        line!(self, "__syncthreads();");
    }

    /// All-reduces the threads' partial results. Every thread gets the same bits, so later branches stay uniform.
    pub(super) fn reduce(&mut self, reduction: &Reduction, group: &ThreadGroup) {
        let (layout, totals) = (WaveLayout::of(group, self.wave), self.values(&reduction.results));
        for distance in layout.distances() {
            self.combine(
                &reduction.combiner,
                &totals,
                &totals,
                &shuffled(&totals, &format!("threadIdx.x ^ {distance}")),
            );
        }
        if layout.waves() > 1 {
            let is_first = format!("(threadIdx.x & {}) == 0", layout.mask());
            self.exchange(&layout, &reduction.results, &totals, &is_first, |this, left| {
                nest!(this, "if (wave == 0)" => { this.assign(&totals, left) });
                nest!(this, "else" => { this.combine(&reduction.combiner, &totals, &totals, left) });
            });
        } else if group.size > 1 {
            self.assign(&totals, &shuffled(&totals, &format!("threadIdx.x & ~{}", layout.mask())));
        }
    }

    /// Writes a parallel scan, one tile of the axis at a time. Each thread reduces its own iterations, gets the
    /// exclusive prefix from the other threads, and then runs its iterations in order from that prefix.
    pub(super) fn scan(&mut self, axis: Axis, carried: &[Carried], body: &Block, scan: &Scan, group: &ThreadGroup) {
        let (layout, count, combiner) = (WaveLayout::of(group, self.wave), self.kernel.extent(axis), &scan.combiner);
        let (width, _) = self.width_and_trips(&[axis], body, group);
        let (current, initial): (Vec<_>, Vec<_>) = carried.iter().map(|it| (it.current, it.initial)).unzip();
        let variation = Variation::new(self.kernel, None, &current, body);
        let terms: Block = body.iter().filter(|statement| !variation.affects(statement)).cloned().collect();
        let (start, number, mask) = (self.fresh("start"), self.fresh("number"), layout.mask());
        let has_work = group.and(&format!("{number} < {count}"));

        let so_far = self.variables("so_far", &current, &self.values(&initial));
        line!(self, "#pragma unroll 1");
        nest!(self, "for (Index {start} = 0; {start} < {count}; {start} += {})", group.size * width => {
            line!(self, "const Index {number} = {start} + {} * {width};", group.thread_rank);
            let totals = self.variables("total", &current, &so_far);
            nest!(self, "if ({has_work})" => {
                self.iteration(&[axis], &number, width, &terms, &[], |this| {
                    let inputs = this.values(&scan.inputs);
                    if width == 1 {
                        return this.assign(&totals, &inputs);
                    }
                    nest!(this, "if (part == 0)" => { this.assign(&totals, &inputs) });
                    nest!(this, "else" => { this.combine(combiner, &totals, &totals, &inputs) });
                });
            });
            let earlier = |this: &mut Self, distance: usize| {
                this.variables("earlier", &current, &shuffled(&totals, &format!("threadIdx.x - {distance}")))
            };
            for distance in layout.distances() {
                let earlier = earlier(self, distance);
                nest!(self, "if ((threadIdx.x & {mask}) >= {distance})" => { self.combine(combiner, &totals, &earlier, &totals) });
            }
            let before = self.variables("before", &current, &so_far);
            if layout.waves() > 1 {
                self.exchange(&layout, &current, &totals, &format!("(threadIdx.x & {mask}) == {mask}"), |this, left| {
                    nest!(this, "if (wave == threadIdx.x % {} / {})", layout.span, layout.step => {
                        this.assign(&before, &so_far)
                    });
                    this.combine(combiner, &so_far, &so_far, left);
                });
            } else {
                self.combine(combiner, &so_far, &so_far, &shuffled(&totals, &format!("threadIdx.x | {mask}")));
            }
            if mask > 0 {
                let earlier = earlier(self, layout.stride);
                nest!(self, "if (threadIdx.x & {mask})" => { self.combine(combiner, &before, &before, &earlier) });
            }
            nest!(self, "if ({has_work})" => {
                for (&variable, before) in current.iter().zip(&before) {
                    line!(self, "{} {} = {before};", self.type_of(variable), self.value(variable));
                }
                self.iteration(&[axis], &number, width, body, &current, |this| this.advance(carried));
            });
        });
    }

    pub(super) fn update(&mut self, update: &Update, group: &ThreadGroup) {
        let Update { access, combiner, .. } = update;
        let condition = self.value(update.condition);
        let condition = group.leader().map_or_else(|| condition.clone(), |leader| format!("{leader} && {condition}"));
        // Atomics do not reach a thread's own memory, and are not needed there.
        if self.layout.group_size == 1 && matches!(access.buffer, Buffer::Local(_)) {
            return nest!(self, "if ({condition})" => {
                let cell = self.variables("cell", &[update.value], &[from_cell(access.cell, &self.cell(access))]);
                self.combine(combiner, &cell, &cell, &[self.value(update.value)]);
                line!(self, "{} = {};", self.cell(access), to_bits(access.cell.scalar(), &cell[0]));
            });
        }
        nest!(self, "" => {
            line!(self, "Index cell = {condition} ? {} : -1;", self.index(&access.index));
            let value = self.variables("value", &[update.value], &[self.value(update.value)]);
            if update.regroups && group.is_converged && group.size == 1 {
                line!(self, "#pragma unroll");
                nest!(self, "for (u32 distance = 1; distance < WAVE; distance *= 2)" => {
                    let other = self.variables("other", &[update.value], &shuffled(&value, "threadIdx.x ^ distance"));
                    nest!(self, "if (shuffle((Unsigned)cell, threadIdx.x ^ distance) == (Unsigned)cell)" => {
                        line!(self, "if (threadIdx.x & distance) cell = -1;");
                        self.combine(combiner, &value, &value, &other);
                    });
                });
            }
            let (address, scalar) = (self.address(access.buffer), access.cell.scalar());
            let native = self.native_update(update);
            // NVIDIA's float `atomicAdd` flushes subnormals, so use it only for terms too large to be affected.
            let flushes = native == Some(("atomicAdd", "float"));
            if let Some((function, ty)) = native {
                let operand = if ty.starts_with('u') { to_bits(scalar, &value[0]) } else { value[0].clone() };
                let is_large = if flushes { format!(" && fabsf({operand}) >= 1e-30f") } else { String::new() };
                line!(self, "if (cell >= 0{is_large}) {function}(({ty}*){address} + cell, ({ty}){operand});");
            }
            if native.is_none() || flushes {
                let (word, bytes) = (cell_type(access.cell.bytes().max(4)), access.cell.bytes());
                let otherwise = if flushes { "else " } else { "" };
                self.text.open(&format!("{otherwise}if (cell >= 0) update<{word}, {bytes}>({address}, cell, [&]({word} old)"));
                let result = self.variables("result", &[update.value], &[from_cell(access.cell, "old")]);
                self.combine(combiner, &result, &result, &value);
                line!(self, "return {};", to_bits(scalar, &result[0]));
                self.text.close(");");
            }
        });
    }

    /// The function that does an update in one instruction, and the type that it works on.
    fn native_update(&self, update: &Update) -> Option<(&'static str, &'static str)> {
        let (cell, combiner) = (update.access.cell, &update.combiner);
        let ([left, right], output) = ([combiner.left[0], combiner.right[0]], combiner.outputs[0]);
        let word = (cell.bytes() >= 4).then(|| cell_type(cell.bytes()))?;
        let op = match *self.kernel.expression(output) {
            _ if output == right => return Some(("atomicExch", word)),
            Expression::Binary(op, a, b) if [a, b] == [left, right] || [b, a] == [left, right] => op,
            _ => return None,
        };
        Some(match (op, cell) {
            (Binary::Add, _) => ("atomicAdd", self.type_of(output)),
            (Binary::And, _) => ("atomicAnd", word),
            (Binary::Or, _) => ("atomicOr", word),
            (Binary::Xor, _) => ("atomicXor", word),
            (Binary::LesserUnsigned, _) => ("atomicMin", word),
            (Binary::GreaterUnsigned, _) => ("atomicMax", word),
            (Binary::Lesser, Cell::I32) => ("atomicMin", "i32"),
            (Binary::Greater, Cell::I32) => ("atomicMax", "i32"),
            _ => return None,
        })
    }
}
