//! What threads do together: reductions, scans and atomic updates. Within a wave they shuffle, and between waves they
//! go through shared memory.

use tenon_kernel::{
    Axis, Binary, Block, Buffer, Carried, Cell, Expression, Kernel, Reduction, Scalar, Scan, Statement, Term, Update,
    Value,
};

use super::expressions::{from_bits, from_cell, to_bits};
use super::text::{line, nest};
use super::variation::Variation;
use super::{Team, Writer};
use crate::unit::cell_type;

/// Whether neighbouring grid positions may well update the same cell, and could agree on one update first.
pub(super) fn has_colliding_updates(kernel: &Kernel) -> bool {
    let Some(&axis) = kernel.grid.last() else { return false };
    let is_spread = |update: &Update| update.access.index.coefficient(Term::Axis(axis)) != 0 && kernel.extent(axis) > 8;
    kernel.body.iter().any(|it| matches!(it, Statement::Update(update) if update.regroups && !is_spread(update)))
}

/// Where a team's members lie among the waves of its block.
struct Spread {
    stride: usize,
    /// The threads from the team's first member to the next team of the same offset.
    span: usize,
    /// The part of the span that lies in one wave, or one stride if that is more.
    step: usize,
}

impl Spread {
    fn of(team: &Team, wave: usize) -> Self {
        let span = team.size * team.stride;
        Self { stride: team.stride, span, step: span.min(wave).max(team.stride) }
    }

    /// The distances between members of one wave: the stride, twice that, and so on.
    fn distances(&self) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(self.stride), |distance| Some(distance * 2)).take_while(|&it| it < self.step)
    }

    fn waves(&self) -> usize {
        self.span / self.step
    }

    /// The bits of a thread's number that tell the members in one wave apart.
    fn mask(&self) -> usize {
        self.step - self.stride
    }
}

fn shuffled(names: &[String], thread: &str) -> Vec<String> {
    names.iter().map(|name| format!("shuffle({name}, {thread})")).collect()
}

impl Writer<'_> {
    /// The threads for which `speaks` holds, one of a team in each wave, leave `values` in shared memory. Then `read`
    /// runs for each wave in order, with its number in `wave`, and is given what that wave left.
    fn exchange(
        &mut self,
        spread: &Spread,
        models: &[Value],
        values: &[String],
        speaks: &str,
        read: impl FnOnce(&mut Self, &[String]),
    ) {
        let Spread { stride, span, step } = *spread;
        let cells = self.layout.threads() / step * stride;
        self.exchange_cells = self.exchange_cells.max(cells * models.len());
        let cell = |place: usize, wave: &str| {
            format!("exchange[{} + {wave} * {stride} + threadIdx.x % {stride}]", place * cells)
        };
        let scalars: Vec<Scalar> = models.iter().map(|&model| self.kernel.scalar(model)).collect();
        nest!(self, "if ({speaks})" => {
            for (place, value) in values.iter().enumerate() {
                line!(self, "{} = {};", cell(place, &format!("threadIdx.x / {step}")), to_bits(scalars[place], value));
            }
        });
        line!(self, "__syncthreads();");
        line!(self, "#pragma unroll 4");
        nest!(self, "for (u32 wave = 0; wave < {}; wave++)", spread.waves() => {
            let wave = format!("(threadIdx.x / {span} * {} + wave)", spread.waves());
            let left: Vec<_> = (0..models.len()).map(|place| from_bits(scalars[place], &cell(place, &wave))).collect();
            read(self, &left);
        });
        line!(self, "__syncthreads();");
    }

    /// Combines the members' totals. All end with the very same result, so that they agree on any branch.
    pub(super) fn reduce(&mut self, reduction: &Reduction, team: &Team) {
        let (spread, totals) = (Spread::of(team, self.wave), self.values(&reduction.results));
        for distance in spread.distances() {
            self.combine(
                &reduction.combiner,
                &totals,
                &totals,
                &shuffled(&totals, &format!("threadIdx.x ^ {distance}")),
            );
        }
        if spread.waves() > 1 {
            let is_first = format!("(threadIdx.x & {}) == 0", spread.mask());
            self.exchange(&spread, &reduction.results, &totals, &is_first, |this, left| {
                nest!(this, "if (wave == 0)" => { this.assign(&totals, left) });
                nest!(this, "else" => { this.combine(&reduction.combiner, &totals, &totals, left) });
            });
        } else if team.size > 1 {
            self.assign(&totals, &shuffled(&totals, &format!("threadIdx.x & ~{}", spread.mask())));
        }
    }

    /// A piece of the axis at a time: each member totals its own iterations, learns the total of all before them, and
    /// then runs them in order from there.
    pub(super) fn scan(&mut self, axis: Axis, carried: &[Carried], body: &Block, scan: &Scan, team: &Team) {
        let (spread, count, combiner) = (Spread::of(team, self.wave), self.kernel.extent(axis), &scan.combiner);
        let (width, _) = self.shares(&[axis], body, team);
        let (current, initial): (Vec<_>, Vec<_>) = carried.iter().map(|it| (it.current, it.initial)).unzip();
        let variation = Variation::new(self.kernel, None, &current, body);
        let terms: Block = body.iter().filter(|statement| !variation.affects(statement)).cloned().collect();
        let (start, number, mask) = (self.fresh("start"), self.fresh("number"), spread.mask());
        let has_work = team.and(&format!("{number} < {count}"));

        let so_far = self.variables("so_far", &current, &self.values(&initial));
        line!(self, "#pragma unroll 1");
        nest!(self, "for (Index {start} = 0; {start} < {count}; {start} += {})", team.size * width => {
            line!(self, "const Index {number} = {start} + {} * {width};", team.lane);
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
            for distance in spread.distances() {
                let earlier = earlier(self, distance);
                nest!(self, "if ((threadIdx.x & {mask}) >= {distance})" => { self.combine(combiner, &totals, &earlier, &totals) });
            }
            let before = self.variables("before", &current, &so_far);
            if spread.waves() > 1 {
                self.exchange(&spread, &current, &totals, &format!("(threadIdx.x & {mask}) == {mask}"), |this, left| {
                    nest!(this, "if (wave == threadIdx.x % {} / {})", spread.span, spread.step => { this.assign(&before, &so_far) });
                    this.combine(combiner, &so_far, &so_far, left);
                });
            } else {
                self.combine(combiner, &so_far, &so_far, &shuffled(&totals, &format!("threadIdx.x | {mask}")));
            }
            if mask > 0 {
                let earlier = earlier(self, spread.stride);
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

    pub(super) fn update(&mut self, update: &Update, team: &Team) {
        let Update { access, combiner, .. } = update;
        let condition = self.value(update.condition);
        let condition = team.leader().map_or_else(|| condition.clone(), |leader| format!("{leader} && {condition}"));
        // Atomics do not reach a thread's own memory, and are not needed there.
        if self.layout.team == 1 && matches!(access.buffer, Buffer::Local(_)) {
            return nest!(self, "if ({condition})" => {
                let cell = self.variables("cell", &[update.value], &[from_cell(access.cell, &self.cell(access))]);
                self.combine(combiner, &cell, &cell, &[self.value(update.value)]);
                line!(self, "{} = {};", self.cell(access), to_bits(access.cell.scalar(), &cell[0]));
            });
        }
        nest!(self, "" => {
            line!(self, "Index cell = {condition} ? {} : -1;", self.index(&access.index));
            let value = self.variables("value", &[update.value], &[self.value(update.value)]);
            if update.regroups && team.is_converged && team.size == 1 {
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
            // NVIDIA's instruction flushes subnormal numbers, so it gets only terms so large that this changes nothing.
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
