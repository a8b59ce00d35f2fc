//! Rules for operations between devices.

use super::{Result, checks};
use crate::{Annotation, Axis, Collective, Devices, ElementType, Exchange, Sharding, TensorType};

pub fn collective(Collective { exchange, groups }: &Collective, [operand]: [&TensorType; 1]) -> Result {
    use ElementType::{F32, F64, I32, I64, U32, U64};

    let size = groups.first().map_or(0, Vec::len);
    require!(size > 0 && groups.iter().all(|group| group.len() == size), "the groups must have one size, above zero");
    let mut seen = vec![false; size * groups.len()];
    for &rank in groups.iter().flatten() {
        let is_new = seen.get_mut(rank as usize).is_some_and(|seen| !std::mem::replace(seen, true));
        require!(is_new, "rank {rank} is repeated, or not among the {} that the groups hold", seen.len());
    }
    if let Exchange::AllReduce(_) | Exchange::ReduceScatter(_) = exchange {
        require!(matches!(operand.element, I32 | U32 | I64 | U64 | F32 | F64), "not defined on {}", operand.element);
    }
    if let Exchange::ReduceScatter(_) | Exchange::AllToAll = exchange {
        require!(operand.shape.first() == Some(&size), "the first dimension must have the size of a group, {size}");
    }
    let mut result = operand.clone();
    match exchange {
        Exchange::AllReduce(_) | Exchange::AllToAll => {}
        Exchange::ReduceScatter(_) => result.shape = operand.shape[1..].into(),
        Exchange::AllGather => result.shape.insert(0, size),
        Exchange::Permute(sources) => require!(
            sources.len() == size && sources.iter().flatten().all(|&source| (source as usize) < size),
            "expected a source within the group for each of its {size} members"
        ),
    }
    Ok(result)
}

/// Checks that an array of this type may have the sharding.
pub fn check_sharding(sharding: &Sharding, ty: &TensorType) -> Result<()> {
    checks::one_each("dimensions in the sharding", sharding.cuts.len(), ty.rank())?;
    check_axes(sharding.axes().chain(sharding.replicated.iter().copied()))
}

fn check_axes(axes: impl Iterator<Item = Axis>) -> Result<()> {
    let mut seen: Vec<Axis> = Vec::new();
    for axis in axes {
        let fits = axis.size > 1 && (1..=Devices::MAX).contains(&axis.stride.saturating_mul(axis.size));
        require!(fits, "no mesh has an axis of size {} and stride {}", axis.size, axis.stride);
        require!(seen.iter().all(|it| it.is_apart_from(axis)), "an axis of the mesh, or a part of one, is used twice");
        seen.push(axis);
    }
    Ok(())
}

pub fn annotate(annotation: &Annotation, [operand]: [&TensorType; 1]) -> Result {
    let mut result = operand.clone();
    match annotation {
        Annotation::Constraint(sharding) => check_sharding(sharding, operand)?,
        Annotation::Group(_) | Annotation::Barrier { .. } => {}
        Annotation::Enter(border) | Annotation::Leave(border) => {
            check_sharding(&border.sharding, operand)?;
            check_axes(border.manual.iter().copied())?;
            for (cut, size) in border.sharding.cuts.iter().zip(&mut result.shape) {
                let manual = border.manual_axes(cut);
                let mut others = cut.axes[manual.len()..].iter();
                let come_first = others.all(|&axis| border.manual.iter().all(|it| it.is_apart_from(axis)));
                require!(come_first, "a dimension must be cut along the manual axes before the others");
                let count = Axis::count(manual);
                if let Annotation::Enter(_) = annotation {
                    require!(size.is_multiple_of(count), "a size of {size} does not divide among {count} devices");
                    *size /= count;
                } else {
                    *size = size.saturating_mul(count);
                }
            }
        }
    }
    Ok(result)
}
