//! Packs four-bit arrays on their way to a device that stores them so, and unpacks them for the host.

use std::sync::Arc;

use tenon_compiler::nibbles::Packing;
use tenon_ir::MemorySpace;
use tenon_sdk::{ElementType, Result, Shape};

use crate::device::DeviceError;
use crate::memory::{Block, DeviceState};

/// `None` if the device stores such an array as the host sees it.
pub(crate) fn packing(owner: &DeviceState, shape: &Shape) -> Option<Packing> {
    let has_nibbles = matches!(shape.element_type(), ElementType::I4 | ElementType::U4 | ElementType::F4E2M1Fn);
    let sizes = || shape.dimensions().iter().map(|&size| size as usize).collect::<Vec<_>>();
    (has_nibbles && owner.device.target().packs_nibbles).then(|| Packing::new(4, &sizes()))?
}

fn zeros(bytes: usize) -> Result<Vec<u8>> {
    let mut zeros = Vec::new();
    zeros.try_reserve_exact(bytes).map_err(|_| DeviceError::OutOfMemory { bytes })?;
    zeros.resize(bytes, 0);
    Ok(zeros)
}

pub(crate) fn pack(owner: &Arc<DeviceState>, space: MemorySpace, packing: Packing, elements: &[u8]) -> Result<Block> {
    let mut words = zeros(packing.stored_type().bytes())?;
    packing.pack(elements, &mut words);
    Block::from_bytes(owner, space, &words)
}

pub(crate) async fn unpack(block: &Block, packing: Packing, shape: &Shape) -> Result<Vec<u8>> {
    let mut elements = zeros(shape.byte_size())?;
    packing.unpack(&block.to_bytes().await?, &mut elements);
    Ok(elements)
}
