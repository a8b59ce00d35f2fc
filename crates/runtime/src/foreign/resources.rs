//! What handlers may hold on to: their state, and for one run the host's data and scratch memory.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use tenon_compiler::plan::ALIGNMENT;
use tenon_ir::{Devices, MemorySpace};
use tenon_sdk::fork::Mutex;
use tenon_sdk::{Error, ErrorCode, ExecuteOptions, Result};

use super::REGISTRY;
use super::registry::Deleter;
use crate::device::Address;
use crate::memory::{Block, DeviceState};

/// An object that a handler has handed over, with the number of its type.
#[derive(Default)]
pub(super) struct State(OnceLock<(i64, Address, Deleter)>);

impl State {
    /// # Safety
    ///
    /// The object is of that type, and nothing else frees it.
    pub unsafe fn set(&self, type_id: i64, object: Address) -> Result<()> {
        let taken = |_| Error::new(ErrorCode::FailedPrecondition, "the state is set already");
        self.0.set((type_id, object, REGISTRY.deleter(type_id)?)).map_err(taken)
    }

    pub fn get(&self, type_id: i64) -> Result<Address> {
        match self.0.get() {
            Some(&(held, object, _)) if held == type_id => Ok(object),
            Some((held, ..)) => Err(Error::invalid(format_args!("the state is of the type {held}, not {type_id}"))),
            None => Err(Error::new(ErrorCode::NotFound, "the state is not set")),
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if let Some(&(_, object, Some(deleter))) = self.0.get() {
            // SAFETY: by the promises of `set` and of the type's registration.
            unsafe { deleter(object.pointer()) };
        }
    }
}

/// What one call keeps for one run.
#[derive(Default)]
pub(crate) struct States {
    pub(super) prepared: State,
    pub(super) initialized: State,
}

/// The resources of one run on one device. They are freed once the device has finished the run.
pub(crate) struct Resources {
    pub(super) owner: Arc<DeviceState>,
    /// The device's position among those of the program.
    pub(super) rank: usize,
    pub(super) devices: Devices,
    pub(super) run_id: i64,
    user_data: Vec<(i64, usize)>,
    states: OnceLock<Vec<States>>,
    /// Each block with its size and, while it is in use, the address that the handler has.
    scratch: Mutex<Vec<(Block, usize, Option<Address>)>>,
}

impl Resources {
    pub fn new(owner: &Arc<DeviceState>, rank: usize, devices: Devices, options: &ExecuteOptions<'_>) -> Self {
        // Starts above every launch id that a host can give, which is an `i32`.
        static RUNS: AtomicI64 = AtomicI64::new(1 << 32);
        Self {
            owner: Arc::clone(owner),
            rank,
            devices,
            run_id: if options.launch_id() == 0 { RUNS.fetch_add(1, Relaxed) } else { options.launch_id().into() },
            user_data: options.user_data().into(),
            states: OnceLock::new(),
            scratch: Mutex::default(),
        }
    }

    /// One for each of the plan's calls.
    pub fn states(&self, calls: usize) -> &[States] {
        self.states.get_or_init(|| std::iter::repeat_with(States::default).take(calls).collect())
    }

    pub(super) fn user_data(&self, type_id: i64) -> Result<Address> {
        let found = self.user_data.iter().find(|&&(known, _)| known == type_id).map(|&(_, address)| Address(address));
        let missing =
            || Error::new(ErrorCode::NotFound, format_args!("the run has no user data of the type {type_id}"));
        found.ok_or_else(missing)
    }

    pub(super) fn allocate(&self, bytes: usize, alignment: usize) -> Result<Address> {
        let alignment = alignment.max(ALIGNMENT);
        let padded = bytes.max(1).checked_add(alignment - ALIGNMENT).filter(|_| alignment.is_power_of_two());
        let padded = padded.ok_or_else(|| Error::invalid(format_args!("cannot align {bytes} bytes to {alignment}")))?;
        let mut scratch = self.scratch.lock();
        let (block, _, given) = match scratch.iter().position(|&(_, size, given)| given.is_none() && size >= padded) {
            Some(position) => &mut scratch[position],
            None => scratch.push_mut((Block::allocate(&self.owner, MemorySpace::Device, padded)?, padded, None)),
        };
        Ok(*given.insert(Address(block.place().address.0.next_multiple_of(alignment))))
    }

    /// A handler may free memory that its queued work will still use. So the block is kept until the run ends, and only
    /// later work of the same run may reuse it.
    pub(super) fn free(&self, address: Address) -> Result<()> {
        let freed = self.scratch.lock().iter_mut().find_map(|(_, _, given)| given.take_if(|it| *it == address));
        freed.map(drop).ok_or_else(|| Error::invalid(format_args!("{:#x} is not scratch memory in use", address.0)))
    }
}
