//! Custom calls on the CPU: routines that are prepared for an instruction set, and run on the backend's threads.

use tenon_ir::{CustomCall, TensorType};

use super::isa::Isa;
use super::{Call, Result, Targets};
use crate::Address;

/// The threads and scratch memory that the backend provides to a running routine.
pub trait Host: Sync {
    /// How many threads share the tasks of [`run`](Self::run). No result may depend on it.
    fn threads(&self) -> usize;

    /// Calls `task` once with each number below `tasks`, and returns when all calls have.
    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync));

    /// Lends `body` uninitialized memory, aligned to 64 bytes. Calls may nest.
    fn with_scratch(&self, bytes: usize, body: &mut dyn FnMut(Address) -> Result<()>) -> Result<()>;
}

/// A call that is checked and ready to run. Several threads may run it at once.
pub trait CustomRoutine: Send + Sync {
    /// # Safety
    ///
    /// `buffers` are the call's operands, then its results, each aligned to its element unless it is empty. While this
    /// runs, nothing else writes them or reads the results.
    unsafe fn run(&self, buffers: &[Address], host: &dyn Host) -> Result<()>;

    /// The most that a run borrows through [`Host::with_scratch`], apart from a few rows for each thread.
    fn scratch_bytes(&self) -> usize {
        0
    }
}

/// Checks a call and builds its routine, for an instruction set that this processor supports.
pub type Prepare = fn(&Call<'_>, Isa) -> Result<Box<dyn CustomRoutine>>;

/// The custom calls of a plugin for the CPU.
#[derive(Clone, Debug, Default)]
pub struct Registry(Targets<Prepare>);

impl Registry {
    pub fn add_call(&mut self, target: &'static str, prepare: Prepare) {
        self.0.0.insert(target, prepare);
    }

    pub fn targets(&self) -> Vec<String> {
        self.0.names()
    }

    pub fn prepare(&self, call: &CustomCall, operands: &[TensorType], isa: Isa) -> Result<Box<dyn CustomRoutine>> {
        let isa = if isa.is_available() { isa } else { Isa::Portable };
        self.0.prepare(call, operands, |prepare, call| prepare(call, isa))
    }
}

/// A plugin's choice of kernel libraries. `()` is none.
pub trait Libraries: Send + Sync + 'static {
    fn register(registry: &mut Registry);
}

impl Libraries for () {
    fn register(_: &mut Registry) {}
}
