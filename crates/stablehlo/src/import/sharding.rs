//! What a program says about spreading its arrays over partitions, with Shardy or with `mhlo.sharding`.

use std::cmp::Reverse;
use std::rc::Rc;

use smallvec::smallvec;
use tenon_ir::{self as ir, Annotation, Axis, Border, ElementType, Sharding, Value, Values};

use super::tile_assignment::{self, TileAssignment};
use super::{Importer, constant, exactly};
use crate::error::{Result, ensure, error};
use crate::syntax::{Attribute, Operation, Type};

fn border(sharding: Sharding, mut manual: Vec<Axis>) -> Border {
    manual.sort_by_key(|&axis| Reverse(axis));
    Border { sharding, manual: Axis::joined(manual) }
}

impl<'p> Importer<'p> {
    /// Adds a sharding annotation, unless the value is a token, which has no sharding.
    fn annotate(&mut self, value: Value, annotation: Annotation) -> Result<Value> {
        if self.builder().ty(value).element == ElementType::Token {
            return Ok(value);
        }
        self.charge(1)?;
        Ok(self.builder().single(ir::Operation::Annotate(annotation.into()), &[value])?)
    }

    pub(super) fn constrain(&mut self, value: Value, sharding: Sharding) -> Result<Value> {
        self.annotate(value, Annotation::Constraint(sharding))
    }

    fn tile_assignments(&mut self, attribute: &Attribute) -> Result<Vec<TileAssignment>> {
        let text = attribute.text().ok_or_else(|| error!(Invalid, "an mhlo.sharding must be a string"))?;
        let parts = text.iter().filter(|&&byte| byte == b'{').count();
        self.charge(text.len() / 64 + parts * (self.devices.partitions / 64))?;
        tile_assignment::parse(text, self.devices.partitions)
    }

    /// The sharding of each of `values`, from an attribute of either kind that has one for each, or one for all.
    fn shardings(&mut self, attribute: &Attribute<'p>, values: &[Value]) -> Result<Vec<Sharding>> {
        let types = self.types(values);
        let position = |given: usize, position: usize| {
            ensure!(
                given == 1 || given == types.len(),
                Invalid,
                "there are {given} shardings for {} arrays",
                types.len()
            );
            Ok(position.min(given - 1))
        };
        let tiles = attribute.text().map(|_| self.tile_assignments(attribute)).transpose()?;
        let each = attribute.list().unwrap_or(std::slice::from_ref(attribute));
        let read = |(index, ty): (usize, &ir::TensorType)| {
            let sharding = match &tiles {
                _ if ty.element == ElementType::Token => Sharding::whole(0),
                Some(tiles) => tiles[position(tiles.len(), index)?].sharding(ty.rank()),
                None => self.shardy_sharding(&each[position(each.len(), index)?], ty.rank())?,
            };
            ir::infer::check_sharding(&sharding, ty)?;
            Ok(sharding)
        };
        types.iter().enumerate().map(read).collect()
    }

    fn constrain_each(&mut self, attribute: Option<&Attribute<'p>>, values: &mut [Value]) -> Result<()> {
        let Some(attribute) = attribute.filter(|_| self.devices.partitions > 1) else { return Ok(()) };
        for (sharding, value) in self.shardings(attribute, values)?.into_iter().zip(values) {
            *value = self.constrain(*value, sharding)?;
        }
        Ok(())
    }

    /// Applies the shardings that any operation may carry for its results.
    #[inline(never)]
    pub(super) fn constrain_results(&mut self, operation: &Operation<'p>, results: &mut [Value]) -> Result<()> {
        if self.named_partition(operation)?.is_some() {
            return Ok(());
        }
        if operation.name.operation != "recv" {
            self.constrain_each(operation.attribute("sdy.sharding"), results)?;
        }
        let Some(attribute) = operation.attribute("mhlo.sharding") else { return Ok(()) };
        let group = self.tile_assignments(attribute)?.first().and_then(|tiles| tiles.group);
        for (sharding, result) in self.tiled_results(operation, attribute, results)?.into_iter().zip(results) {
            *result = self.constrain(*result, sharding)?;
            if let Some(group) = group {
                self.annotate(*result, Annotation::Group(group))?;
            }
        }
        Ok(())
    }

    /// An operation's `mhlo.sharding`, with the dimensions that its configuration leaves open.
    fn tiled_results(
        &mut self,
        operation: &Operation,
        attribute: &Attribute<'p>,
        values: &[Value],
    ) -> Result<Vec<Sharding>> {
        let configuration = operation.attribute("backend_config").and_then(Attribute::text).unwrap_or_default();
        let configuration = str::from_utf8(&configuration[..configuration.len().min(512)]).unwrap_or_default();
        let open = tile_assignment::between(configuration, "unspecified_dims=[", ']').map_or("", |it| it.0);
        let (open, mut shardings) = (tile_assignment::numbers(open)?, self.shardings(attribute, values)?);
        for (dimension, cut) in shardings.iter_mut().flat_map(|sharding| sharding.cuts.iter_mut().enumerate()) {
            cut.is_open |= open.contains(&dimension);
        }
        Ok(shardings)
    }

    /// The one partition on which an operation's sharding places it, if it does.
    pub(super) fn named_partition(&mut self, operation: &Operation<'p>) -> Result<Option<usize>> {
        let first = operation.attribute("sdy.sharding").and_then(|all| all.list()?.first());
        let named = match (first, operation.attribute("mhlo.sharding")) {
            (Some(sharding), _) => self.mesh_of(sharding)?.only_device,
            (None, Some(text)) => self.tile_assignments(text)?.first().and_then(|tiles| tiles.only_device),
            (None, None) => None,
        };
        let (partition, count) = (named.unwrap_or(0), self.devices.partitions);
        ensure!(partition < count, Invalid, "a sharding names partition {partition} of {count}");
        Ok(named)
    }

    /// The shardings among the attributes of a function's arguments or results, for each of their `values`.
    pub(super) fn port_shardings(
        &mut self,
        annotations: &[Attribute<'p>],
        types: &[Rc<Type>],
        values: &[Value],
    ) -> Result<Vec<Option<Sharding>>> {
        let mut shardings = Vec::with_capacity(values.len());
        for (position, ty) in types.iter().enumerate() {
            let own = &values[shardings.len()..][..ty.leaves()];
            match annotations.get(position).and_then(|all| all.field("sdy.sharding").or(all.field("mhlo.sharding"))) {
                Some(attribute) => shardings.extend(self.shardings(attribute, own)?.into_iter().map(Some)),
                None => shardings.extend(own.iter().map(|_| None)),
            }
        }
        Ok(shardings)
    }

    #[inline(never)]
    pub(super) fn constrain_ports(
        &mut self,
        annotations: &[Attribute<'p>],
        types: &[Rc<Type>],
        values: &mut [Value],
    ) -> Result<()> {
        for (sharding, value) in self.port_shardings(annotations, types, values)?.into_iter().zip(values) {
            *value = sharding.map_or(Ok(*value), |sharding| self.constrain(*value, sharding))?;
        }
        Ok(())
    }

    /// The operations of Shardy. Its collectives only change how an array is sharded, so they are constraints too.
    pub(super) fn shardy(&mut self, operation: &'p Operation<'p>, operands: &[Value]) -> Result<Values> {
        let (mut values, is_spread) = (Values::from(operands), self.devices.partitions > 1);
        match operation.name.operation {
            "constant" => values = smallvec![constant::constant(self.builder(), operation, operands)?],
            "sharding_constraint" | "reshard" | "data_flow_edge" | "func_data_flow_edge" => {
                self.constrain_each(operation.attribute("sharding"), &mut values)?;
            }
            "all_gather"
            | "all_reduce"
            | "all_slice"
            | "all_to_all"
            | "collective_permute"
            | "reduce_scatter"
            | "replicated_to_unreduced"
            | "sharded_to_unreduced" => {
                self.require_declared_devices()?;
                self.constrain_each(operation.attribute("out_sharding"), &mut values)?;
            }
            "propagation_barrier" if is_spread => {
                let direction = operation.required("allowed_direction", "a direction", Some)?;
                let allows = |name: &[u8], number| direction.text() == Some(name) || direction.size() == Some(number);
                let barrier =
                    Annotation::Barrier { forwards: allows(b"FORWARD", 1), backwards: allows(b"BACKWARD", 2) };
                values = smallvec![self.annotate(exactly::<1>(operands)?[0], barrier)?];
            }
            "propagation_barrier" => {}
            "sharding_group" => {
                if is_spread {
                    let group = operation.required("group_id", "an integer", Attribute::integer)?;
                    self.annotate(exactly::<1>(operands)?[0], Annotation::Group(group))?;
                }
                values.clear();
            }
            "named_computation" => {
                self.constrain_each(operation.attribute("in_shardings"), &mut values)?;
                values = self.inline(&operation.regions::<1>()?[0], &values)?;
                self.constrain_each(operation.attribute("out_shardings"), &mut values)?;
            }
            "manual_computation" => {
                self.require_declared_devices()?;
                self.cross_border(operation, "in_shardings", &mut values, Annotation::Enter)?;
                let outer = std::mem::replace(&mut self.is_manual, true);
                values = self.inline(&operation.regions::<1>()?[0], &values)?;
                self.is_manual = outer;
                self.cross_border(operation, "out_shardings", &mut values, Annotation::Leave)?;
            }
            _ => return Err(error!(Unsupported, "Tenon does not implement this operation")),
        }
        Ok(values)
    }

    #[inline(never)]
    fn cross_border(
        &mut self,
        operation: &Operation<'p>,
        name: &str,
        values: &mut [Value],
        crossing: fn(Border) -> Annotation,
    ) -> Result<()> {
        if self.devices.partitions == 1 {
            return Ok(());
        }
        let (shardings, count) = (operation.list(name)?, values.len());
        ensure!(shardings.len() == count, Invalid, "there are {} {name} for {count} values", shardings.len());
        for (attribute, value) in shardings.iter().zip(values) {
            let sharding = self.shardings(attribute, &[*value])?.remove(0);
            // A value that is the same everywhere may have a mesh of no axes.
            let manual = match self.mesh_of(attribute)? {
                mesh if mesh.size == 1 => Vec::new(),
                mesh => mesh.axes(operation.list("manual_axes")?)?,
            };
            *value = self.annotate(*value, crossing(border(sharding, manual)))?;
        }
        Ok(())
    }

    /// The calls that open and close a manual region in the older form. Each has the sharding of its result, and its
    /// operand is a `Sharding` call with that of the other side.
    pub(super) fn tiled_border(
        &mut self,
        operation: &Operation<'p>,
        operands: &[Value],
        enters: bool,
    ) -> Result<Values> {
        let [operand] = exactly(operands)?;
        let own =
            self.tiled_results(operation, operation.required("mhlo.sharding", "a string", Some)?, operands)?.remove(0);
        let function = self.builder().function();
        let other = match function.definition(operand).map(|it| &it.operation) {
            Some(ir::Operation::Annotate(annotation)) if let Annotation::Constraint(other) = &**annotation => {
                other.clone()
            }
            _ if function.ty(operand).element == ElementType::Token => return Ok(operands.into()),
            _ => return Err(error!(Invalid, "the operand has no sharding")),
        };
        let crossing = match enters {
            true => Annotation::Enter(border(other, own.replicated)),
            false => Annotation::Leave(border(own, other.replicated)),
        };
        Ok(smallvec![self.annotate(operand, crossing)?])
    }
}
