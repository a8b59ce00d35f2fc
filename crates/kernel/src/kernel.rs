//! The structure of a kernel.

use smallvec::{SmallVec, smallvec};

use crate::{Axis, Binary, Cell, Comparison, Index, Scalar, Unary};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) u32);

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Buffer {
    /// Memory that the launch passes in. An input and an output may be [the same](Kernel::aliases), but then each
    /// cell is read only before it is written.
    Argument(usize),
    /// Uninitialized memory of one grid position's own.
    Local(usize),
}

/// A place in memory. The index counts cells.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub buffer: Buffer,
    pub cell: Cell,
    pub index: Index,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expression {
    Constant(u64),
    /// An index as an integer, whose type can hold it.
    Index(Index),
    Load(Access),
    Unary(Unary, Value),
    Binary(Binary, Value, Value),
    Compare(Comparison, Value, Value),
    /// The condition, the value if it holds, and the value otherwise.
    Select(Value, Value, Value),
    /// `a * b + c` on floats, rounded once.
    MultiplyAdd(Value, Value, Value),
    /// Defined by a loop or a branch rather than by a [`Statement::Define`].
    Bound,
}

impl Expression {
    pub fn operands(&self) -> SmallVec<[Value; 3]> {
        match *self {
            Self::Constant(_) | Self::Bound => SmallVec::new(),
            Self::Index(ref index) | Self::Load(Access { ref index, .. }) => index.values().collect(),
            Self::Unary(_, a) => smallvec![a],
            Self::Binary(_, a, b) | Self::Compare(_, a, b) => smallvec![a, b],
            Self::Select(a, b, c) | Self::MultiplyAdd(a, b, c) => smallvec![a, b, c],
        }
    }
}

pub type Block = Vec<Statement>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Statement {
    /// Evaluates the value's expression.
    Define(Value),
    Store(Access, Value),
    /// Runs the body at every position of the axes, in any order or all at once.
    For {
        axes: Vec<Axis>,
        body: Block,
        reductions: Vec<Reduction>,
    },
    /// Runs the body at each position of the axis, in order.
    Serial {
        axis: Axis,
        carried: Vec<Carried>,
        body: Block,
        /// Set if the loop is a scan, which a backend may run in parallel.
        scan: Option<Box<Scan>>,
    },
    /// Runs `test`, then the body if `condition` holds, and again. Only a kernel without a grid has one, outside any
    /// `For`.
    While {
        carried: Vec<Carried>,
        test: Block,
        condition: Value,
        body: Block,
    },
    /// Runs the body if the condition holds. A body with merges touches no memory, so a backend may run it anyway.
    If {
        condition: Value,
        body: Block,
        merges: Vec<Merge>,
    },
    /// An atomic update. Only emitted for a backend that asks for it.
    Update(Box<Update>),
}

impl Statement {
    /// The blocks directly within it, except combiners.
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        let blocks = match self {
            Self::Define(_) | Self::Store(..) | Self::Update(_) => [None, None],
            Self::For { body, .. } | Self::Serial { body, .. } | Self::If { body, .. } => [None, Some(body)],
            Self::While { test, body, .. } => [Some(test), Some(body)],
        };
        blocks.into_iter().flatten()
    }
}

/// The shape of a [`Statement::Serial`] whose iterations depend on one another only through a running total: its
/// variables' next values are `combiner(current values, inputs)`, which may be regrouped but not reordered.
/// Nothing uses the variables after the loop.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scan {
    /// The combiner's identity, so a backend may fold it in any number of times.
    pub identity: Vec<Value>,
    /// The inputs do not depend on the loop-carried variables, and are defined before any value that does.
    pub inputs: Vec<Value>,
    pub combiner: Combiner,
}

/// If `condition` holds, atomically replaces a cell by `combiner(cell, value)`. Other iterations and grid positions may
/// update the same cell. The buffer's size is a multiple of 4 bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Update {
    pub access: Access,
    pub value: Value,
    pub condition: Value,
    pub combiner: Combiner,
    /// Values for one cell may be combined with each other first.
    pub regroups: bool,
}

/// A loop-carried variable of a sequential loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Carried {
    pub initial: Value,
    /// Its value in an iteration, which stays visible after the loop as its final value.
    pub current: Value,
    pub next: Value,
}

/// A result of a [`Statement::If`], like a phi node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Merge {
    pub result: Value,
    pub taken: Value,
    pub skipped: Value,
}

/// Combines a tuple of values from every iteration of a [`Statement::For`], in any order and grouping.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reduction {
    /// The combiner's identity, so a backend may fold it in any number of times.
    pub identity: Vec<Value>,
    pub inputs: Vec<Value>,
    /// Visible after the loop.
    pub results: Vec<Value>,
    pub combiner: Combiner,
}

/// A function of two tuples that touches no memory and uses nothing else but constants.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Combiner {
    pub left: Vec<Value>,
    pub right: Vec<Value>,
    pub body: Block,
    pub outputs: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// The size in bytes of each argument.
    pub arguments: Vec<usize>,
    /// Pairs of an argument and the earliest argument that has the same memory.
    pub aliases: Vec<(usize, usize)>,
    /// Set if no cell is stored twice, so that stores need no order among themselves.
    pub stores_once: bool,
    /// The size in bytes of each local buffer.
    pub locals: Vec<usize>,
    /// Outermost first. With no axis, the body runs once.
    pub grid: Vec<Axis>,
    /// Empty, unless each launch covers only a box of the grid. Then it has an entry for each axis, and the box starts
    /// and ends at a multiple of that or at the axis's end.
    pub box_alignments: Vec<usize>,
    pub body: Block,
    pub(crate) extents: Vec<usize>,
    pub(crate) values: Vec<(Scalar, Expression)>,
}

impl Kernel {
    /// At least 2.
    pub fn extent(&self, axis: Axis) -> usize {
        self.extents[axis.index()]
    }

    /// The number of positions that the axes have together.
    pub fn positions(&self, axes: &[Axis]) -> usize {
        axes.iter().map(|&axis| self.extent(axis)).product()
    }

    pub fn axis_count(&self) -> usize {
        self.extents.len()
    }

    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    pub fn scalar(&self, value: Value) -> Scalar {
        self.values[value.index()].0
    }

    pub fn expression(&self, value: Value) -> &Expression {
        &self.values[value.index()].1
    }

    /// Makes every access to a buffer use this index. All of its stores must be directly in the body.
    pub fn reindex(&mut self, buffer: Buffer, index: &Index) {
        let loads =
            self.values.iter_mut().filter_map(|it| if let Expression::Load(it) = &mut it.1 { Some(it) } else { None });
        let stores =
            self.body.iter_mut().filter_map(|it| if let Statement::Store(it, _) = it { Some(it) } else { None });
        loads.chain(stores).filter(|access| access.buffer == buffer).for_each(|access| access.index = index.clone());
    }

    /// The bits of `value`, if it is a constant.
    pub fn constant(&self, value: Value) -> Option<u64> {
        match *self.expression(value) {
            Expression::Constant(bits) => Some(bits),
            _ => None,
        }
    }
}

/// Calls `visit` on every statement of a block and of the blocks within it, except combiners, outer ones first.
pub fn walk<'a>(block: &'a Block, visit: &mut impl FnMut(&'a Statement)) {
    for statement in block {
        visit(statement);
        statement.blocks().for_each(|inner| walk(inner, visit));
    }
}
