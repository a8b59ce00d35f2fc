//! Blocks, the barriers within them, and sequential control flow.

use tenon_kernel::{Axis, Block, Carried, Combiner, Expression, Merge, Statement, Value};

use super::footprint::Footprint;
use super::text::{line, nest};
use super::{ThreadGroup, Writer};

impl Writer<'_> {
    /// Writes statements and the barriers between them. The caller handles conflicts with earlier statements. Returns
    /// the accesses made since the last barrier.
    pub(super) fn block(&mut self, block: &[Statement], group: &ThreadGroup) -> Footprint {
        let mut pending = Footprint::default();
        for statement in block {
            if group.size > 1 {
                let own = Footprint::of(self.kernel, [statement]);
                self.wait_if_needed(&mut pending, &own);
                pending.add(own);
            }
            self.statement(statement, group);
        }
        pending
    }

    fn wait_if_needed(&mut self, pending: &mut Footprint, next: &Footprint) {
        if pending.conflicts(next, self.kernel) {
            line!(self, "__syncthreads();");
            *pending = Footprint::default();
        }
    }

    pub(super) fn statement(&mut self, statement: &Statement, group: &ThreadGroup) {
        match statement {
            Statement::Define(value) => {
                let mut expression = self.expression(*value);
                if let (Expression::Load(_), Some(active)) = (self.kernel.expression(*value), &group.active) {
                    expression = format!("{active} ? {expression} : 0");
                }
                self.define(*value, &expression);
            }
            Statement::Store(access, value) => {
                let guard = group.leader().map(|leader| format!("if ({leader}) ")).unwrap_or_default();
                line!(self, "{guard}{} = {};", self.cell(access), self.stored(*value));
            }
            Statement::Update(update) => self.update(update, group),
            Statement::For { axes, body, reductions } => self.parallel_loop(axes, body, reductions, group),
            Statement::Serial { axis, carried, body, scan: Some(scan) } if group.size > 1 => {
                self.scan(*axis, carried, body, scan, group);
            }
            Statement::Serial { axis, carried, body, .. } => self.serial_loop(*axis, carried, body, group),
            Statement::While { carried, test, condition, body } => {
                self.declare_carried(carried);
                line!(self, "#pragma unroll 1");
                nest!(self, "for (;;)" => {
                    let mut pending = self.block(test, group);
                    line!(self, "if (!{}) break;", self.value(*condition));
                    self.wait_if_needed(&mut pending, &Footprint::of(self.kernel, body));
                    pending.add(self.block(body, group));
                    self.wait_if_needed(&mut pending, &Footprint::of(self.kernel, test.iter().chain(body)));
                    self.advance(carried);
                });
            }
            Statement::If { condition, body, merges } => self.branch(*condition, body, merges, group),
        }
    }

    pub(super) fn define(&mut self, value: Value, expression: &str) {
        line!(self, "const {} {} = {expression};", self.type_of(value), self.value(value));
        if let Expression::Load(access) = self.kernel.expression(value)
            && let Some(register) = self.registers.get(access).filter(|it| it.is_first)
        {
            line!(self, "{} = {};", register.place, self.stored(value));
        }
    }

    /// Writes whatever `write` does under a condition, if there is one.
    pub(super) fn guarded(&mut self, condition: Option<String>, write: impl FnOnce(&mut Self)) {
        match condition {
            Some(condition) => nest!(self, "if ({condition})" => { write(self) }),
            None => write(self),
        }
    }

    /// Declares a variable for each value in `models`, with that value's type.
    pub(super) fn variables(&mut self, stem: &str, models: &[Value], initial: &[String]) -> Vec<String> {
        let declare = |(&model, initial): (&Value, &String)| {
            let name = self.fresh(stem);
            line!(self, "{} {name} = {initial};", self.type_of(model));
            name
        };
        models.iter().zip(initial).map(declare).collect()
    }

    pub(super) fn assign(&mut self, variables: &[String], values: &[String]) {
        variables.iter().zip(values).for_each(|(variable, value)| line!(self, "{variable} = {value};"));
    }

    /// `into = combiner(left, right)`
    pub(super) fn combine(&mut self, combiner: &Combiner, into: &[String], left: &[String], right: &[String]) {
        nest!(self, "" => {
            let parameters = combiner.left.iter().chain(&combiner.right);
            parameters.zip(left.iter().chain(right)).for_each(|(&parameter, value)| self.define(parameter, value));
            self.block(&combiner.body, &ThreadGroup::alone());
            self.assign(into, &self.values(&combiner.outputs));
        });
    }

    fn declare_carried(&mut self, carried: &[Carried]) {
        for it in carried {
            line!(self, "{} {} = {};", self.type_of(it.current), self.value(it.current), self.value(it.initial));
        }
    }

    /// Updates the loop-carried variables as a parallel copy, since one's next value may be another's current value.
    pub(super) fn advance(&mut self, carried: &[Carried]) {
        let (current, next): (Vec<_>, Vec<_>) = carried.iter().map(|it| (it.current, it.next)).unzip();
        let next = self.variables("next", &next, &self.values(&next));
        self.assign(&self.values(&current), &next);
    }

    fn serial_loop(&mut self, axis: Axis, carried: &[Carried], body: &Block, group: &ThreadGroup) {
        let (counter, extent) = (format!("x{}", axis.index()), self.kernel.extent(axis));
        self.declare_carried(carried);
        self.unroll(body, 1);
        nest!(self, "for (Index {counter} = 0; {counter} < {extent}; {counter}++)" => {
            let mut pending = self.block(body, group);
            self.wait_if_needed(&mut pending, &Footprint::of(self.kernel, body));
            self.advance(carried);
        });
    }

    fn branch(&mut self, condition: Value, body: &Block, merges: &[Merge], group: &ThreadGroup) {
        for it in merges {
            line!(self, "{} {} = {};", self.type_of(it.result), self.value(it.result), self.value(it.skipped));
        }
        // Groups may disagree on the condition, so unless there is only one group, its first thread takes the branch
        // alone.
        let is_whole_block = self.kernel.grid.is_empty() && group.size == self.layout.group_size;
        let (condition, group) = match group.leader() {
            Some(leader) if merges.is_empty() && !is_whole_block => {
                (format!("{leader} && {}", self.value(condition)), ThreadGroup::alone())
            }
            _ if merges.is_empty() => (self.value(condition), group.clone()),
            _ => (self.value(condition), ThreadGroup::alone()),
        };
        nest!(self, "if ({condition})" => {
            self.block(body, &group);
            merges.iter().for_each(|it| line!(self, "{} = {};", self.value(it.result), self.value(it.taken)));
        });
    }
}
