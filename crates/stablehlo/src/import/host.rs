//! Exchanges between a running program and its host.

use std::sync::Arc;

use tenon_ir::{self as ir, Builder, Direction, ElementType, Sharding, Value, Values};

use super::scope::Scope;
use super::{Importer, groups};
use crate::error::{Result, ensure, error};
use crate::syntax::Operation;

impl<'p> Importer<'p> {
    /// Imports `send`, `recv` or a custom call. Among several partitions, one with an effect may be meant for just one.
    #[inline(never)]
    pub(super) fn call_out(&mut self, operation: &Operation<'p>, operands: &[Value]) -> Result<Values> {
        let is_call = operation.name.operation == "custom_call";
        let import = |importer: &mut Self, operands: &[Value]| match is_call {
            true => importer.polymorphic_call(operation, operands),
            false => exchange(importer.builder(), operation, operands),
        };
        let runs_on_all = is_call
            && (!operation.flag("has_side_effect")?
                || ir::CustomCall::takes_shards(operation.text("call_target_name")?));
        if self.devices.partitions == 1 || self.is_manual || runs_on_all {
            return import(self, operands);
        }
        let is_annotated = ["sdy.sharding", "mhlo.sharding"].iter().any(|name| operation.attribute(name).is_some());
        match self.named_partition(operation)?.or((!is_call && !is_annotated).then_some(0)) {
            Some(partition) => self.on_one_partition(partition, operands, import),
            None => import(self, operands),
        }
    }

    /// Runs what `import` adds on one partition alone, on whole arrays, and gives its results to all.
    fn on_one_partition(
        &mut self,
        partition: usize,
        operands: &[Value],
        import: impl FnOnce(&mut Self, &[Value]) -> Result<Values>,
    ) -> Result<Values> {
        let types = self.types(operands);
        let (mut busy, mut idle, mut arguments, mut tokens) = (Scope::default(), Builder::new(), vec![], vec![]);
        for ty in &types {
            arguments.push(busy.builder.parameter(ty.clone())?);
            tokens.extend(Some(idle.parameter(ty.clone())?).filter(|_| ty.element == ElementType::Token));
        }
        busy.builder.locate(self.location.clone());
        self.scopes.push(busy);
        let results = import(self, &arguments)?;
        let busy = self.scopes.pop().expect("the scope is open").builder.finish(&results);
        let nothing = busy.result_types().map(|ty| match ty.element {
            ElementType::Token => idle.single(ir::Operation::AfterAll, &tokens),
            _ => idle.fill(ty, 0.0),
        });
        let nothing = nothing.collect::<std::result::Result<Values, _>>()?;

        let devices = self.devices;
        let builder = self.builder();
        let (own, chosen) = (groups::partition_id(builder, devices)?, ir::TensorType::scalar(ElementType::U32));
        let chosen = builder.fill(&chosen, partition as f64)?;
        let is_chosen = builder.compare(Direction::Equal, own, chosen)?;
        let mut arguments = vec![builder.convert(is_chosen, ElementType::I32)?];
        for (&operand, ty) in operands.iter().zip(&types) {
            // Gathered before the branch, where every partition takes part.
            arguments.push(self.constrain(operand, Sharding::whole(ty.rank()))?);
        }
        let branches = vec![Arc::new(idle.finish(&nothing)), Arc::new(busy)];
        let results = self.builder().push(ir::Operation::Case(branches), &arguments)?;
        results.into_iter().map(|result| self.copy_from_partition(result, partition)).collect()
    }
}

/// Imports `send` or `recv`.
fn exchange(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Values> {
    ensure!(operation.flag("is_host_transfer")?, Unsupported, "only transfers to and from the host are supported");
    let channel = groups::channel(operation);
    let channel = channel.ok_or_else(|| error!(Invalid, "the channel's number is missing"))?;
    let is_send = operation.name.operation == "send";
    let arrays = if is_send { operands.len() } else { operation.results.types.len() }.saturating_sub(1);
    ensure!(arrays == 1, Unsupported, "a channel to or from the host carries one array, not {arrays}");
    let exchange = if is_send {
        ir::Operation::Send(channel)
    } else {
        ir::Operation::Receive { channel, ty: operation.declared_static(0)?.clone() }
    };
    Ok(builder.push(exchange, operands)?)
}
