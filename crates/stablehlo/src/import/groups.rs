//! The groups of a collective. StableHLO numbers their members in four ways, and the tensor program by rank.

use tenon_ir::{self as ir, Axis, BinaryOp, Builder, Devices, ElementType, Literal, TensorType, Value};

use super::Importer;
use super::mesh::{device_numbers, items};
use crate::error::{Result, ensure, error};
use crate::syntax::{Attribute, Operation};

pub fn channel(operation: &Operation) -> Option<i64> {
    let handle = || operation.attribute("channel_handle")?.field("handle");
    operation.attribute("channel_id").or_else(handle)?.integer()
}

fn part_of_rank(builder: &mut Builder, op: BinaryOp, devices: Devices) -> Result<Value> {
    let rank = builder.single(ir::Operation::Rank, &[])?;
    let partitions = builder.fill_like(rank, devices.partitions as f64)?;
    Ok(builder.binary(op, rank, partitions)?)
}

pub fn partition_id(builder: &mut Builder, devices: Devices) -> Result<Value> {
    part_of_rank(builder, BinaryOp::Remainder, devices)
}

pub fn replica_id(builder: &mut Builder, devices: Devices) -> Result<Value> {
    part_of_rank(builder, BinaryOp::Divide, devices)
}

/// Each device's entry of a table that has one for every rank.
pub fn own_entry(builder: &mut Builder, table: &[i32]) -> Result<Value> {
    let bytes = table.iter().flat_map(|entry| entry.to_le_bytes()).collect();
    let table = builder.constant(Literal::new(TensorType::new(ElementType::I32, &[table.len()]), bytes))?;
    let rank = builder.single(ir::Operation::Rank, &[])?;
    row(builder, table, rank)
}

/// `array[index]`, with the index clamped.
pub fn row(builder: &mut Builder, array: Value, index: Value) -> Result<Value> {
    let mut shape = builder.ty(array).shape.clone();
    let mut operands = vec![array, index];
    operands.resize(1 + shape.len(), builder.fill_like(index, 0.0)?);
    shape[0] = 1;
    let row = builder.single(ir::Operation::DynamicSlice(shape.clone()), &operands)?;
    Ok(builder.reshape(row, &shape[1..])?)
}

/// What the numbers in a collective's lists stand for.
#[derive(Clone, Copy)]
enum Numbering {
    /// Each list makes a group for every partition.
    Replicas,
    /// Each list makes a group for every replica.
    Partitions,
    /// Each list makes one group, with all partitions of the replicas in it.
    WholeReplicas,
    Ranks,
}

impl<'p> Importer<'p> {
    /// The lists of ranks that an attribute stands for. With `may_be_implied`, no lists at all mean one of everyone.
    pub(super) fn rank_lists(
        &mut self,
        operation: &Operation<'p>,
        name: &str,
        may_be_implied: bool,
    ) -> Result<Vec<Vec<u32>>> {
        let Devices { replicas, partitions } = self.devices;
        let (numbering, count) = match operation.name.operation {
            _ if operation.flag("use_global_device_ids")? => (Numbering::Ranks, replicas * partitions),
            _ if channel(operation).is_none_or(|channel| channel <= 0) => (Numbering::Replicas, replicas),
            "all_gather" | "all_reduce" | "reduce_scatter" => (Numbering::WholeReplicas, replicas),
            _ => (Numbering::Partitions, partitions),
        };
        self.charge(self.devices.count() / 16)?;
        let mut lists = self.number_lists(operation.required(name, "lists of devices", Some)?)?;
        if lists.is_empty() && may_be_implied {
            lists.push((0..count as i64).collect());
        }
        if let Some(number) = lists.iter().flatten().find(|number| !(0..count as i64).contains(number)) {
            return Err(error!(Invalid, "`{name}` has the number {number}, where there are {count} to choose from"));
        }
        ensure!(lists.iter().map(Vec::len).sum::<usize>() <= 2 * count, Invalid, "`{name}` repeats a device");

        let mut ranks = Vec::new();
        for list in &lists {
            let placed =
                |stride: usize, offset: usize| list.iter().map(move |&it| (it as usize * stride + offset) as u32);
            match numbering {
                Numbering::Replicas => ranks.extend((0..partitions).map(|it| placed(partitions, it).collect())),
                Numbering::Partitions => ranks.extend((0..replicas).map(|it| placed(1, it * partitions).collect())),
                Numbering::WholeReplicas => ranks.push((0..partitions).flat_map(|it| placed(partitions, it)).collect()),
                Numbering::Ranks => ranks.push(placed(1, 0).collect()),
            }
        }
        Ok(ranks)
    }

    /// The rows of a matrix, without the -1 that pads short ones; or the devices along some axes of a mesh.
    fn number_lists(&mut self, attribute: &Attribute<'p>) -> Result<Vec<Vec<i64>>> {
        if let Some(elements) = attribute.elements() {
            let numbers = device_numbers(attribute)?;
            self.charge(numbers.len() / 16)?;
            let rows = numbers.chunks(elements.ty.shape.last().map_or(1, |&width| width.max(1)));
            let rows = rows.map(|row| row.iter().copied().filter(|&number| number != -1).collect::<Vec<_>>());
            return Ok(rows.filter(|row| !row.is_empty()).collect());
        }
        let mesh = self.mesh_of(attribute)?;
        let axes = mesh.axes(items(attribute, "axes"))?;
        let is_apart = |position: usize| axes[..position].iter().all(|it| it.is_apart_from(axes[position]));
        ensure!((0..axes.len()).all(is_apart), Invalid, "the groups name an axis twice");
        let device = |position: u32| i64::from(mesh.order.as_ref().map_or(position, |order| order[position as usize]));
        Ok(Axis::groups(&axes, mesh.size).into_iter().map(|group| group.into_iter().map(device).collect()).collect())
    }
}
