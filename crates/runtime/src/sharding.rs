//! A tiling, as the `OpSharding` message by which hosts know it.

use prost::Message;
use tenon_ir::Tiling;

const REPLICATED: i32 = 0;
const TILED: i32 = 3;
const UNREDUCED: i32 = 6;

#[derive(Message)]
struct OpSharding {
    #[prost(int32, tag = "1")]
    kind: i32,
    /// The number of tiles along each dimension, then the sizes of the subgroup dimensions that `ends_with_copies` or
    /// `last_kinds` describes.
    #[prost(int64, repeated, tag = "3")]
    counts: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    partitions: Vec<i64>,
    #[prost(bool, tag = "6")]
    ends_with_copies: bool,
    #[prost(int32, repeated, tag = "8")]
    last_kinds: Vec<i32>,
}

pub(crate) fn encode(tiling: &Tiling) -> Vec<u8> {
    let (counts, terms, partitions) = match tiling {
        Tiling::Replicated => return OpSharding { kind: REPLICATED, ..OpSharding::default() }.encode_to_vec(),
        Tiling::Tiled { counts, partitions } => (counts, None, partitions),
        Tiling::Unreduced { counts, terms, partitions } => (counts, Some(*terms), partitions),
    };
    let distinct: usize = counts.iter().chain(&terms).product();
    let copies = Some(partitions.len() / distinct).filter(|&copies| copies > 1);
    let last_kinds = terms.map(|_| [UNREDUCED].into_iter().chain(copies.map(|_| REPLICATED)).collect());
    let message = OpSharding {
        kind: TILED,
        counts: counts.iter().chain(&terms).chain(&copies).map(|&count| count as i64).collect(),
        partitions: partitions.iter().map(|&partition| partition.into()).collect(),
        ends_with_copies: terms.is_none() && copies.is_some(),
        last_kinds: last_kinds.unwrap_or_default(),
    };
    message.encode_to_vec()
}
