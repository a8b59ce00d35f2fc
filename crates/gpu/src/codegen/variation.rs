//! Finds the values that vary between a loop's iterations, as opposed to the loop-invariant ones.

use rustc_hash::FxHashSet;
use tenon_kernel::{Access, Axis, Buffer, Expression, Index, Kernel, Statement, Term, Value};

use super::footprint::accesses;

/// Memory moves in sectors of this many bytes.
const SECTOR: usize = 32;

/// The values of a block that depend on an axis, or on some other values.
pub(super) struct Variation<'a> {
    kernel: &'a Kernel,
    axis: Option<Axis>,
    values: FxHashSet<Value>,
}

impl<'a> Variation<'a> {
    pub fn along(kernel: &'a Kernel, axis: Axis, block: &[Statement]) -> Self {
        Self::new(kernel, Some(axis), &[], block)
    }

    pub fn new(kernel: &'a Kernel, axis: Option<Axis>, values: &[Value], block: &[Statement]) -> Self {
        let mut variation = Self { kernel, axis, values: values.iter().copied().collect() };
        variation.follow(block);
        variation
    }

    fn follow(&mut self, block: &[Statement]) {
        for statement in block {
            statement.blocks().for_each(|inner| self.follow(inner));
            match statement {
                _ if !self.affects(statement) => {}
                Statement::Define(value) => self.values.extend([*value]),
                Statement::If { merges, .. } => self.values.extend(merges.iter().map(|merge| merge.result)),
                Statement::For { reductions, .. } => self.values.extend(reductions.iter().flat_map(|it| &it.results)),
                Statement::Serial { carried, .. } | Statement::While { carried, .. } => {
                    self.values.extend(carried.iter().map(|it| it.current));
                }
                Statement::Store(..) | Statement::Update(_) => {}
            }
        }
    }

    /// Whether a statement must run in every iteration.
    pub fn affects(&self, statement: &Statement) -> bool {
        let varies = |value: &Value| self.values.contains(value);
        match statement {
            Statement::Define(value) => match self.kernel.expression(*value) {
                Expression::Index(index) | Expression::Load(Access { index, .. }) => self.stride(index) != Some(0),
                expression => expression.operands().iter().any(varies),
            },
            Statement::If { condition, body, merges } => {
                varies(condition)
                    || merges.iter().any(|merge| varies(&merge.taken) || varies(&merge.skipped))
                    || body.iter().any(|inner| self.affects(inner))
            }
            _ => true,
        }
    }

    /// How far an index moves with each iteration, if that is known.
    pub fn stride(&self, index: &Index) -> Option<i64> {
        let stride = self.axis.map_or(0, |axis| index.coefficient(Term::Axis(axis)));
        (!index.values().any(|value| self.values.contains(&value))).then_some(stride)
    }

    /// The bytes that a thread moves for a statement, if its neighbours have the neighbouring iterations.
    pub fn traffic(&self, statement: &Statement) -> usize {
        let mut bytes = 0;
        accesses(self.kernel, statement, &mut |access, _| {
            if let Buffer::Argument(_) = access.buffer {
                let distance = |stride: i64| (stride.unsigned_abs() as usize).saturating_mul(access.cell.bytes());
                bytes += self.stride(&access.index).map_or(SECTOR / 2, |stride| distance(stride).min(SECTOR));
            }
        });
        bytes
    }
}
