//! Meshes, whose named axes become numbers.

use std::sync::Arc;

use tenon_ir::{Axis, Cut, Devices, Reduction, Sharding};

use super::Importer;
use crate::error::{Result, ensure, error};
use crate::syntax::Attribute;

/// More axes than a mesh of [`Devices::MAX`] has use for, even with some of size 1.
const MOST_AXES: usize = 64;

pub struct Mesh<'s> {
    axes: Vec<(&'s [u8], Axis)>,
    pub size: usize,
    /// The device at each position, or `None` for the identity order.
    pub order: Option<Arc<[u32]>>,
    /// The device that a mesh without axes names.
    pub only_device: Option<usize>,
}

/// A field that holds a list, or nothing.
pub fn items<'s, 'p>(record: &'s Attribute<'p>, name: &str) -> &'s [Attribute<'p>] {
    record.field(name).and_then(Attribute::list).unwrap_or_default()
}

/// The entries of a list or an array of integers, of which there may be a few for each device.
pub fn device_numbers(attribute: &Attribute) -> Result<Vec<i64>> {
    let numbers = match attribute {
        Attribute::List(items) => items.iter().map(Attribute::integer).collect(),
        Attribute::Elements(elements) if elements.ty.element.is_integer() => {
            let (count, data) = (elements.ty.elements(), &elements.data);
            ensure!(count <= 16 * Devices::MAX, OverLimit, "a list of devices has {count} entries");
            (0..count).map(|at| data.integer(if data.ty().rank() == 0 { 0 } else { at }).try_into().ok()).collect()
        }
        _ => None,
    };
    numbers.ok_or_else(|| error!(Invalid, "devices must be listed as integers"))
}

/// Checks that `devices` has each number below `size` once. Returns the order, or `None` if it is the identity.
pub fn device_order(devices: &[i64], size: usize) -> Result<Option<Arc<[u32]>>> {
    let mut sorted = devices.to_vec();
    sorted.sort_unstable();
    ensure!(sorted.iter().copied().eq(0..size as i64), Invalid, "a list of devices must have each of the {size} once");
    Ok((sorted != devices).then(|| devices.iter().map(|&device| device as u32).collect()))
}

impl<'s> Mesh<'s> {
    fn new(attribute: &'s Attribute) -> Result<Self> {
        let declared = items(attribute, "axes");
        ensure!(attribute.field("axes").is_some(), Invalid, "expected a mesh");
        ensure!(declared.len() <= MOST_AXES, OverLimit, "a mesh has {} axes, over {MOST_AXES}", declared.len());
        let (mut axes, mut stride) = (Vec::new(), 1usize);
        for axis in declared.iter().rev() {
            let (name, size) =
                (axis.field("name").and_then(Attribute::text), axis.field("size").and_then(Attribute::size));
            let (Some(name), Some(size @ 1..)) = (name, size) else {
                return Err(error!(Invalid, "an axis of a mesh needs a name and a size above zero"));
            };
            axes.push((name, Axis { stride, size }));
            stride = stride.saturating_mul(size);
            ensure!(stride <= Devices::MAX, OverLimit, "a mesh has over {} devices", Devices::MAX);
        }
        let devices = attribute.field("device_ids").map(device_numbers).transpose()?.unwrap_or_default();
        let (order, only_device) = match devices[..] {
            [] => (None, None),
            [only] if axes.is_empty() => (None, Some(usize::try_from(only).unwrap_or(usize::MAX))),
            _ => (device_order(&devices, stride)?, None),
        };
        Ok(Self { axes, size: stride, order, only_device })
    }

    /// The axis that a name or a reference stands for.
    fn axis(&self, reference: &Attribute) -> Result<Axis> {
        let name = reference.field("name").unwrap_or(reference).text().unwrap_or_default();
        let found = self.axes.iter().find(|(own, _)| *own == name);
        let &(_, whole) =
            found.ok_or_else(|| error!(Invalid, "the mesh has no axis \"{:.60}\"", name.escape_ascii()))?;
        match reference.field("sub_axis_info").map_or(Some(Default::default()), Attribute::sizes).as_deref() {
            Some([]) => Ok(whole),
            Some(&[before, size]) if whole.size.is_multiple_of(before.saturating_mul(size)) => {
                Ok(Axis { stride: whole.end() / (before * size), size })
            }
            _ => Err(error!(Invalid, "a part does not divide the axis \"{:.60}\"", name.escape_ascii())),
        }
    }

    /// The axes that are named, without those of size 1.
    pub fn axes(&self, references: &[Attribute]) -> Result<Vec<Axis>> {
        ensure!(references.len() <= MOST_AXES, OverLimit, "a list has {} axes, over {MOST_AXES}", references.len());
        let mut axes = references.iter().map(|reference| self.axis(reference)).collect::<Result<Vec<_>>>()?;
        axes.retain(|axis| axis.size > 1);
        Ok(axes)
    }
}

impl<'p> Importer<'p> {
    /// The mesh that a sharding or a list of replica groups holds or names.
    pub(super) fn mesh_of<'s>(&mut self, holder: &'s Attribute<'p>) -> Result<Mesh<'s>>
    where
        'p: 's,
    {
        let mesh = Mesh::new(match holder.field("mesh") {
            Some(Attribute::Text(name)) => self
                .meshes
                .get(&**name)
                .ok_or_else(|| error!(Invalid, "there is no mesh @{:.60}", name.escape_ascii()))?,
            Some(mesh) => mesh,
            None => return Err(error!(Unsupported, "a sharding or a list of groups is in a form that Tenon lacks")),
        })?;
        self.charge(mesh.axes.len() / 8 + mesh.size / 64)?;
        Ok(mesh)
    }

    /// Reads one of Shardy's shardings, for an array of this rank.
    pub(super) fn shardy_sharding(&mut self, attribute: &Attribute<'p>, rank: usize) -> Result<Sharding> {
        let (mesh, partitions) = (self.mesh_of(attribute)?, self.devices.partitions);
        let (size, dimensions) = (mesh.size, items(attribute, "dimensions"));
        ensure!(size == 1 || size == partitions, Invalid, "a mesh has {size} devices, for {partitions} partitions");
        if size == 1 && dimensions.is_empty() {
            return Ok(Sharding::whole(rank));
        }
        ensure!(
            dimensions.len() == rank,
            Invalid,
            "a sharding of rank {} is for an array of rank {rank}",
            dimensions.len()
        );
        let cut = |dimension: &Attribute| {
            let is_open = dimension.field("open").and_then(Attribute::flag) == Some(true);
            Ok(Cut { axes: mesh.axes(items(dimension, "axes"))?, is_open })
        };
        Ok(Sharding {
            cuts: dimensions.iter().map(cut).collect::<Result<_>>()?,
            replicated: mesh.axes(items(attribute, "replicated"))?,
            unreduced: mesh.axes(items(attribute, "unreduced"))?,
            reduction: match attribute.field("reduction").and_then(Attribute::text) {
                None | Some(b"sum") => Reduction::Sum,
                Some(b"max") => Reduction::Maximum,
                Some(b"min") => Reduction::Minimum,
                Some(other) => return Err(error!(Invalid, "there is no reduction {:.60}", other.escape_ascii())),
            },
            order: mesh.order,
        })
    }
}
