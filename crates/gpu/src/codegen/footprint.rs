//! The buffers that statements read and write, which decide where barriers are needed.

use rustc_hash::FxHashSet;
use tenon_kernel::{Access, Buffer, Expression, Kernel, Statement};

/// The canonical buffer among those that alias `buffer`.
pub(super) fn memory(kernel: &Kernel, buffer: Buffer) -> Buffer {
    let alias = kernel.aliases.iter().find(|&&(alias, _)| Buffer::Argument(alias) == buffer);
    alias.map_or(buffer, |&(_, first)| Buffer::Argument(first))
}

/// Calls `visit` with each access within a statement, and whether it writes.
pub(super) fn accesses<'a>(kernel: &'a Kernel, statement: &'a Statement, visit: &mut impl FnMut(&'a Access, bool)) {
    match statement {
        Statement::Define(value) if let Expression::Load(access) = kernel.expression(*value) => visit(access, false),
        Statement::Store(access, _) => visit(access, true),
        Statement::Update(update) => visit(&update.access, true),
        _ => statement.blocks().flatten().for_each(|inner| accesses(kernel, inner, visit)),
    }
}

#[derive(Default)]
pub(super) struct Footprint {
    reads: FxHashSet<Buffer>,
    writes: FxHashSet<Buffer>,
    /// The buffers in `writes` that a thread other than the group's first may write.
    shared_writes: FxHashSet<Buffer>,
}

impl Footprint {
    pub fn of<'a>(kernel: &Kernel, statements: impl IntoIterator<Item = &'a Statement>) -> Self {
        let mut footprint = Self::default();
        for statement in statements {
            accesses(kernel, statement, &mut |access, writes| {
                let buffer = memory(kernel, access.buffer);
                if writes {
                    footprint.writes.insert(buffer)
                } else {
                    footprint.reads.insert(buffer)
                };
                if writes && !matches!(statement, Statement::Store(..)) {
                    footprint.shared_writes.insert(buffer);
                }
            });
        }
        footprint
    }

    pub fn add(&mut self, other: Self) {
        self.reads.extend(other.reads);
        self.writes.extend(other.writes);
        self.shared_writes.extend(other.shared_writes);
    }

    /// Whether a cell of the buffer may be written and also read, or written twice.
    pub fn revisits(&self, buffer: Buffer, kernel: &Kernel) -> bool {
        self.writes.contains(&buffer) && (self.reads.contains(&buffer) || !kernel.stores_once)
    }

    /// Whether `later` may read what this wrote.
    pub fn feeds(&self, later: &Self) -> bool {
        !self.writes.is_disjoint(&later.reads)
    }

    /// Whether a group needs a barrier between this and `later`.
    pub fn conflicts(&self, later: &Self, kernel: &Kernel) -> bool {
        let overwrites = |a: &Self, b: &Self| !a.shared_writes.is_disjoint(&b.writes);
        self.feeds(later)
            || later.feeds(self)
            || (!kernel.stores_once && (overwrites(self, later) || overwrites(later, self)))
    }
}

/// Whether `relation` holds between any statement of a block and the combined footprint of the statements before it.
pub(super) fn any_pair(
    kernel: &Kernel,
    block: &[Statement],
    relation: impl Fn(&Footprint, &Footprint) -> bool,
) -> bool {
    let mut earlier = Footprint::default();
    block.iter().any(|statement| {
        let own = Footprint::of(kernel, [statement]);
        let holds = relation(&earlier, &own);
        earlier.add(own);
        holds
    })
}
