//! Copies outside any run: uploads, downloads, and copies of buffers on one GPU or between two.

use std::sync::Arc;

use tenon_ir::MemorySpace;
use tenon_runtime::device::{Address, Place, Progress};

use super::pool::{ScopedAllocation, Use};
use super::session::Session;
use crate::driver::Direction;

/// Between GPUs that cannot reach each other, a copy goes through pinned memory in pieces of this size.
const STAGING_BYTES: usize = 8 << 20;

/// At least one side must be device memory.
pub(super) fn direction(from: Place, to: Place) -> Direction<'static> {
    match (from.space, to.space) {
        (MemorySpace::Device, MemorySpace::Device) => Direction::WithinDevice,
        (MemorySpace::Device, _) => Direction::ToHost,
        _ => Direction::ToDevice,
    }
}

/// # Safety
///
/// Both ranges are valid until the copy is over, and at least one is in this GPU's memory.
pub(super) unsafe fn within(session: &Session, from: Place, to: Place, bytes: usize) -> Progress {
    // SAFETY: by the caller.
    unsafe { copy(session, direction(from, to), from.address, to.address, bytes) }
}

/// # Safety
///
/// Both ranges are valid until the copy is over, each in its own GPU's memory.
pub(super) unsafe fn between(
    source: &Arc<Session>,
    destination: &Arc<Session>,
    from: Address,
    to: Address,
    bytes: usize,
) -> Progress {
    if destination.has_peer_access(source) {
        // SAFETY: by the caller.
        return unsafe { copy(destination, Direction::FromPeer(&*source.context), from, to, bytes) };
    }
    let (source, destination) = (Arc::clone(source), Arc::clone(destination));
    Ok(Some(Box::pin(async move {
        // SAFETY: each copy is over before the next line.
        let staging = unsafe { ScopedAllocation::new(&destination.pinned, bytes.min(STAGING_BYTES), Use::Any) }?;
        for offset in (0..bytes).step_by(STAGING_BYTES) {
            let down = (&source, Direction::ToHost, from.offset(offset), staging.address);
            let up = (&destination, Direction::ToDevice, staging.address, to.offset(offset));
            for (session, direction, from, to) in [down, up] {
                // SAFETY: the piece lies within both ranges and fits the staging memory.
                if let Some(pending) = unsafe { copy(session, direction, from, to, STAGING_BYTES.min(bytes - offset)) }?
                {
                    pending.await?;
                }
            }
        }
        Ok(())
    })))
}

/// # Safety
///
/// Both ranges are valid until the copy is over, and are where `direction` says.
unsafe fn copy(session: &Session, direction: Direction<'_>, from: Address, to: Address, bytes: usize) -> Progress {
    let copy_streams = &session.transfer;
    let stream = if matches!(direction, Direction::ToHost) { &copy_streams.to_host } else { &copy_streams.to_device };
    // SAFETY: by the caller, and the stream is this context's.
    unsafe { session.context.copy(stream.handle(), direction, from, to, bytes) }
        .inspect_err(|_| stream.synchronize())?;
    stream.finish()
}
