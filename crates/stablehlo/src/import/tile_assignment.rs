//! The text of an `mhlo.sharding`, such as `{devices=[2,1,4]<=[4,2]T(1,0) last_tile_dim_replicate}`.

use tenon_ir::{Axis, Cut, Sharding};

use super::mesh::device_order;
use crate::error::{Result, ensure, error};

/// The sharding of one array, whose rank the text may not give.
#[derive(Clone, Default)]
pub struct TileAssignment {
    /// Manual axes count as replicated. With no cuts, it suits any rank.
    sharding: Sharding,
    is_unknown: bool,
    /// The device that a maximal sharding names.
    pub only_device: Option<usize>,
    pub group: Option<i64>,
}

impl TileAssignment {
    pub fn sharding(&self, rank: usize) -> Sharding {
        let mut sharding = self.sharding.clone();
        if sharding.cuts.is_empty() {
            sharding.cuts = vec![Cut { axes: Vec::new(), is_open: self.is_unknown }; rank];
        }
        sharding
    }
}

/// The numbers in a text such as `2,1,4`.
pub fn numbers(text: &str) -> Result<Vec<usize>> {
    let number = |it: &str| it.trim().parse().map_err(|_| error!(Invalid, "a sharding has {it:.20?} for a number"));
    text.split_terminator(',').map(number).collect()
}

/// What lies between the first `open` and the next `close`, and what follows.
pub fn between<'a>(text: &'a str, open: &str, close: char) -> Option<(&'a str, &'a str)> {
    text.split_once(open)?.1.split_once(close)
}

/// Reads the sharding of an array, or those of a tuple's arrays.
pub fn parse(bytes: &[u8], partitions: usize) -> Result<Vec<TileAssignment>> {
    let text = str::from_utf8(bytes).ok().and_then(|text| text.trim().strip_prefix('{')?.strip_suffix('}'));
    let text = text.ok_or_else(|| error!(Unsupported, "an mhlo.sharding must be text in braces"))?;
    if !text.trim_start().starts_with('{') {
        return Ok(vec![single(text, partitions)?]);
    }
    let (mut parts, mut depth, mut start) = (Vec::new(), 0usize, 0);
    for (position, brace) in text.match_indices(['{', '}']) {
        depth = if brace == "{" { depth + 1 } else { depth.saturating_sub(1) };
        match (brace, depth) {
            ("{", 1) => start = position + 1,
            ("}", 0) => parts.push(single(&text[start..position], partitions)?),
            _ => {}
        }
    }
    Ok(parts)
}

fn single(text: &str, partitions: usize) -> Result<TileAssignment> {
    let text = text.split("metadata=").next().unwrap_or_default().trim();
    let after = |word| text.split_once(word).and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<u32>().ok());
    let group = after("shard_as").or_else(|| after("shard_like")).map(i64::from);
    let mut assignment = TileAssignment { group, ..TileAssignment::default() };
    let everyone = vec![Axis { stride: 1, size: partitions }];
    match text.split([' ', '=']).next().unwrap_or_default() {
        "replicated" | "" => {}
        "unknown" => assignment.is_unknown = true,
        "manual" => assignment.sharding.replicated = everyone,
        "unreduced" => assignment.sharding.unreduced = everyone,
        "maximal" => assignment.only_device = Some(after("device=").unwrap_or(0) as usize),
        "devices" => assignment.sharding = tiled(text, partitions)?,
        other => return Err(error!(Invalid, "there is no kind of sharding {other:.20?}")),
    }
    Ok(assignment)
}

fn tiled(text: &str, partitions: usize) -> Result<Sharding> {
    let (counts, rest) = between(text, "[", ']').ok_or_else(|| error!(Invalid, "a sharding lacks its tile counts"))?;
    let counts = numbers(counts)?;
    let everyone = vec![Axis { stride: 1, size: partitions }];
    require_product(&counts, partitions)?;
    let devices: Vec<i64> = if let Some((sizes, rest)) = between(rest, "<=[", ']') {
        let axes = transposed_axes(&numbers(sizes)?, rest, partitions)?;
        if let Some(lists) = share_out(&axes, &counts) {
            return arrange(lists, text);
        }
        Axis::groups(&axes, partitions).concat().into_iter().map(i64::from).collect()
    } else {
        numbers(rest.split_whitespace().next().unwrap_or_default())?.into_iter().map(|it| it as i64).collect()
    };
    let lists = share_out(&everyone, &counts).expect("the counts multiply to the size of the axis");
    Ok(Sharding { order: device_order(&devices, partitions)?, ..arrange(lists, text)? })
}

fn require_product(sizes: &[usize], partitions: usize) -> Result<()> {
    let product = sizes.iter().fold(1usize, |product, &size| product.saturating_mul(size));
    ensure!(product == partitions, Invalid, "a sharding has {product} devices, for {partitions} partitions");
    Ok(())
}

/// The axes of a row-major mesh, in the order that a `T(...)` at the start of `rest` gives them.
fn transposed_axes(sizes: &[usize], rest: &str, partitions: usize) -> Result<Vec<Axis>> {
    require_product(sizes, partitions)?;
    let order = match between(rest, "T(", ')').filter(|_| rest.starts_with('T')) {
        Some((order, _)) => numbers(order)?,
        None => (0..sizes.len()).collect(),
    };
    let mut sorted = order.clone();
    sorted.sort_unstable();
    ensure!(sorted.into_iter().eq(0..sizes.len()), Invalid, "a sharding's transposition is no permutation");
    let strides = tenon_ir::row_major_strides(sizes);
    let axes = order.into_iter().map(|it| Axis { stride: strides[it], size: sizes[it] });
    Ok(Axis::joined(axes.filter(|axis| axis.size > 1)))
}

/// Splits axes, in order, into lists with the given numbers of devices, if their sizes allow it.
fn share_out(axes: &[Axis], counts: &[usize]) -> Option<Vec<Vec<Axis>>> {
    let mut left: Vec<Axis> = axes.iter().rev().copied().collect();
    let take = |&(mut count): &usize| {
        let mut taken = Vec::new();
        while count > 1 {
            let mut axis = left.pop()?;
            if axis.size > count && axis.size.is_multiple_of(count) {
                let finer = Axis { size: axis.size / count, ..axis };
                left.push(finer);
                axis = Axis { stride: finer.end(), size: count };
            }
            count = count.is_multiple_of(axis.size).then_some(count / axis.size)?;
            taken.push(axis);
        }
        Some(taken)
    };
    counts.iter().map(take).collect()
}

/// Assigns the trailing lists of axes to the subgroups that the text names, such as `manual`. The other lists shard the
/// array's dimensions.
fn arrange(mut lists: Vec<Vec<Axis>>, text: &str) -> Result<Sharding> {
    let implied = if text.contains("last_tile_dim_replicate") { "replicated" } else { "" };
    let mut sharding = Sharding::default();
    for kind in between(text, "last_tile_dims={", '}').map_or(implied, |it| it.0).split_terminator(',').rev() {
        let axes = lists.pop().ok_or_else(|| error!(Invalid, "a sharding has more subgroups than dimensions"))?;
        match kind.trim() {
            "replicated" => {}
            "manual" => sharding.replicated.extend(axes),
            "unreduced" => sharding.unreduced.extend(axes),
            other => return Err(error!(Unsupported, "there is no kind of subgroup {other:.20?}")),
        }
    }
    sharding.cuts = lists.into_iter().map(|axes| Cut { axes, is_open: false }).collect();
    Ok(sharding)
}
