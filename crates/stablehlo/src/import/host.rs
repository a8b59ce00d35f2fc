//! Exchanges between a running program and its host.

use tenon_ir::{self as ir, Builder, Value, Values};

use crate::error::{Result, ensure, error};
use crate::syntax::{Attribute, Operation};

/// Imports `send` or `recv`.
pub fn exchange(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Values> {
    ensure!(operation.flag("is_host_transfer")?, Unsupported, "only transfers to and from the host are supported");
    let handle = || operation.attribute("channel_handle")?.dictionary()?.get("handle");
    let channel = operation.attribute("channel_id").or_else(handle).and_then(Attribute::integer);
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
