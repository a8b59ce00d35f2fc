//! A running total with its own axis across the lanes. Each strip takes a parallel prefix of its terms in log₂ steps,
//! and passes its last total on to the next.

use tenon_kernel::{Axis, Block, Carried, Cell, Scan, Statement};

use super::{Counter, Lanes, Vectorizer, written};

impl Vectorizer<'_> {
    pub(super) fn scan(&mut self, axis: Axis, carried: &[Carried], body: &Block, scan: &Scan) {
        let (extent, width) = (self.kernel.extent(axis), self.strips[&axis].width);
        let initial = self.get_all(carried.iter().map(|variable| variable.initial));
        // The totals between strips are the same in every lane, so their variables are made outside the strip.
        let strip = |this: &mut Self, totals: Vec<Lanes>, count: usize| {
            (this.vector_axis, this.count) = (Some(axis), count);
            let totals = this.scan_strip(carried, body, scan, &totals);
            (this.vector_axis, this.count) = (None, 1);
            totals
        };
        let totals = self.count_along(axis, width, &written(body), initial, &mut |this, it| strip(this, it, width));
        if extent % width > 0 {
            self.counters[axis.index()] = Counter { word: None, constant: (extent - extent % width) as i64 };
            strip(self, totals, extent % width);
        }
    }

    /// Runs the body for one strip, given the totals before it. Gives the totals after it.
    fn scan_strip(&mut self, carried: &[Carried], body: &Block, scan: &Scan, before: &[Lanes]) -> Vec<Lanes> {
        let uses_total = |statement: &Statement| match statement {
            Statement::Define(value) => {
                let operands = self.kernel.expression(*value).operands();
                carried.iter().any(|variable| operands.contains(&variable.current))
            }
            _ => false,
        };
        let (terms, rest) = body.split_at(body.iter().position(uses_total).unwrap_or(body.len()));
        self.block(terms);

        let identity = self.get_all(scan.identity.iter().copied());
        let mut prefix = self.get_all(scan.inputs.iter().copied());
        for distance in (0..self.count.next_power_of_two().ilog2()).map(|step| 1 << step) {
            let earlier = self.shift_up(&prefix, distance, &identity);
            prefix = self.combine(&scan.combiner, &earlier, &prefix);
        }
        let totals = self.combine(&scan.combiner, before, &prefix);
        let current = self.shift_up(&totals, 1, before);
        self.set_all(carried.iter().map(|variable| variable.current), &current);
        self.block(rest);

        // Adding the strip's own total keeps the chain from one strip to the next to a single operation.
        let own: Vec<Lanes> = prefix.iter().map(|it| self.last_lane(it)).collect();
        self.combine(&scan.combiner, before, &own)
    }

    /// Moves each value's lanes `distance` places up. The lowest take the uniform `filler`.
    fn shift_up(&mut self, values: &[Lanes], distance: usize, filler: &[Lanes]) -> Vec<Lanes> {
        let shift = |(value, filler): (&Lanes, &Lanes)| {
            let (lanes, count) = (self.machine.lanes(value.is_wide), self.register_count(value.is_wide));
            let register = |number: usize| {
                // Two neighbouring registers hold all the lanes that it takes.
                let source = |back: usize| number.checked_sub(back).map_or(filler.register(0), |it| value.register(it));
                let (sources, within) = ([source(distance / lanes + 1), source(distance / lanes)], distance % lanes);
                let picks: Vec<_> = (lanes - within..2 * lanes - within).map(|at| (at / lanes, at % lanes)).collect();
                if within == 0 { sources[1] } else { self.writer.gather_lanes(cell(value), &sources, &picks) }
            };
            Lanes { registers: (0..count).map(register).collect(), is_wide: value.is_wide, is_uniform: false }
        };
        values.iter().zip(filler).map(shift).collect()
    }

    fn last_lane(&mut self, value: &Lanes) -> Lanes {
        let (lanes, last) = (self.machine.lanes(value.is_wide), self.count - 1);
        let picks = vec![(0, last % lanes); lanes];
        Lanes::uniform(self.writer.gather_lanes(cell(value), &[value.register(last / lanes)], &picks), value.is_wide)
    }
}

/// A cell as wide as the value's lanes.
fn cell(value: &Lanes) -> Cell {
    if value.is_wide { Cell::I64 } else { Cell::I32 }
}
