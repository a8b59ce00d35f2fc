//! What the devices of one program exchange, and how its arguments and results are sharded.
//!
//! Every device runs the same function. A device's *rank* is `replica * partitions + partition`.

use std::sync::Arc;

use crate::Dimensions;

/// How many devices run a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Devices {
    /// Copies of the program, each with arguments of its own.
    pub replicas: usize,
    /// The devices over which the arrays of one copy are spread.
    pub partitions: usize,
}

impl Devices {
    pub const ONE: Self = Self { replicas: 1, partitions: 1 };
    /// The most devices that a program may have.
    pub const MAX: usize = 1 << 16;

    pub fn count(self) -> usize {
        self.replicas.saturating_mul(self.partitions)
    }
}

/// An exchange of one dense array within each of several groups of devices.
///
/// These are the forms that NCCL and MPI have. Other dimensions, other combiners and broadcasts are spelled with them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Collective {
    pub exchange: Exchange,
    /// Ranks. The groups have one size, `n`, and each rank of the program is in exactly one.
    pub groups: Arc<[Vec<u32>]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Exchange {
    /// Every member gets the same bits.
    AllReduce(Reduction),
    /// `[n, ...]` to `[...]`: member `i` gets the reduction of everyone's part `i`.
    ReduceScatter(Reduction),
    /// `[...]` to `[n, ...]`
    AllGather,
    /// `[n, ...]` to `[n, ...]`: part `j` of member `i` becomes part `i` of member `j`.
    AllToAll,
    /// For each member, the position in its group of the one whose array it gets. With none, it gets zeros.
    Permute(Vec<Option<u32>>),
}

/// Over `I32`, `U32`, `I64`, `U64`, `F32` or `F64`. What a NaN does to a minimum or maximum is left open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Reduction {
    #[default]
    Sum,
    Product,
    Minimum,
    Maximum,
}

/// How an argument or a result is cut into equal shards, one for each partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Tiling {
    #[default]
    Replicated,
    /// `counts` has the number of tiles along each dimension. `partitions` lists the holders of each tile in row-major
    /// order, so it has every partition once, and those that hold copies of one tile are neighbours.
    Tiled { counts: Dimensions, partitions: Vec<u32> },
    /// Like `Tiled`, but a tile is the reduction of `terms` arrays. `partitions` runs over tiles, then terms, then
    /// copies.
    Unreduced { counts: Dimensions, terms: usize, partitions: Vec<u32> },
}
