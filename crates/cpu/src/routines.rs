//! A plan's routines, loaded and ready to run.

use std::sync::Arc;

use smallvec::SmallVec;
use tenon_compiler::plan::{ParallelLoop, Routine};
use tenon_kernel_api::cpu::{CustomRoutine, Registry};
use tenon_runtime::device::{Address, DeviceError, Loaded, Queue, Work};
use tenon_runtime::float_mode::with_flushing;

use crate::codegen::{self, CompiledKernel};
use crate::isa::Isa;
use crate::library::{self, Prepared};
use crate::parallel_loop;
use crate::pool::Pool;
use crate::threads::SharedThreads;

/// A copy is shared between threads in pieces of at least this size.
const COPY_PIECE: usize = 1 << 18;

/// The addresses of a routine's buffers.
pub(crate) type Addresses = SmallVec<[Address; 16]>;

enum Ready {
    Kernel(CompiledKernel),
    Library(Box<dyn Prepared>),
    Custom(Box<dyn CustomRoutine>),
    Loop(ParallelLoop),
}

pub(crate) struct Routines {
    routines: Vec<Ready>,
    /// Whether each routine treats subnormal numbers as zero.
    flushes: Vec<bool>,
    threads: Arc<SharedThreads>,
}

impl Routines {
    pub fn load(
        routines: &[Routine],
        isa: Isa,
        always_flushes: bool,
        registry: &Registry,
        threads: Arc<SharedThreads>,
    ) -> Result<Self, DeviceError> {
        let kernels: Vec<_> = routines
            .iter()
            .filter_map(|it| if let Routine::Kernel(kernel) = it { Some(kernel) } else { None })
            .collect();
        let mut kernels = codegen::compile(&kernels, isa)?.into_iter();
        let prepare = |routine: &Routine| match routine {
            Routine::Kernel(_) => {
                kernels.next().map(Ready::Kernel).ok_or(DeviceError::Bug("a kernel is missing".into()))
            }
            Routine::Library(call) => library::prepare(call, isa).map(Ready::Library),
            Routine::Custom { call, operands } => registry.prepare(call, operands, isa).map(Ready::Custom),
            Routine::Loop(parallel) => Ok(Ready::Loop(parallel.clone())),
            Routine::Operation(_) => Err(DeviceError::Bug("the CPU has no op set".into())),
        };
        // Intel's processors take some 150 cycles to multiply a subnormal number, so products flush them if they may.
        let flushes =
            |routine: &Routine| always_flushes || matches!(routine, Routine::Library(it) if it.may_flush_subnormals());
        Ok(Self {
            routines: routines.iter().map(prepare).collect::<Result<_, _>>()?,
            flushes: routines.iter().map(flushes).collect(),
            threads,
        })
    }

    /// # Safety
    ///
    /// `buffers` are those of a step that launches this routine, and nothing else uses what it writes.
    pub unsafe fn launch(&self, routine: usize, buffers: &[Address], pool: &Pool) -> Result<(), DeviceError> {
        // SAFETY: by the caller.
        let run = || unsafe {
            match &self.routines[routine] {
                Ready::Kernel(kernel) => kernel.run(buffers, pool),
                Ready::Library(call) => call.run(buffers, pool),
                Ready::Custom(call) => call.run(buffers, pool),
                Ready::Loop(parallel) => parallel_loop::run(parallel, self, buffers, pool),
            }
        };
        if self.flushes[routine] { with_flushing(true, run) } else { run() }
    }
}

/// # Safety
///
/// Both ranges are valid, and do not overlap.
pub(crate) unsafe fn copy(pool: &Pool, from: Address, to: Address, bytes: usize) {
    let pieces = (bytes / COPY_PIECE).clamp(1, pool.threads());
    pool.run(pieces, &|piece| {
        let [start, end] = [piece, piece + 1].map(|it| if it == pieces { bytes } else { bytes / pieces * it });
        // SAFETY: by the caller, and the pieces do not overlap.
        unsafe { to.offset(start).pointer::<u8>().copy_from_nonoverlapping(from.offset(start).pointer(), end - start) };
    });
}

impl Queue for &Routines {
    unsafe fn submit(&mut self, sequence: &[Work]) -> Result<(), (usize, DeviceError)> {
        for (position, work) in sequence.iter().enumerate() {
            // SAFETY: by the caller.
            let run = |pool: &Pool| unsafe {
                match *work {
                    Work::Launch { routine, ref buffers } => {
                        self.launch(routine, &buffers.iter().map(|it| it.address).collect::<Addresses>(), pool)
                    }
                    Work::Copy { from, to, bytes } => {
                        copy(pool, from.address, to.address, bytes);
                        Ok(())
                    }
                }
            };
            self.threads.with_pool(run).map_err(|error| (position, error))?;
        }
        Ok(())
    }
}

impl Loaded for Routines {
    fn queue(&self) -> Box<dyn Queue + '_> {
        Box::new(self)
    }

    fn scratch_bytes(&self) -> usize {
        let bytes = |routine: &Ready| match routine {
            Ready::Kernel(kernel) => kernel.scratch_bytes(),
            Ready::Library(call) => call.scratch_bytes(self.threads.count()),
            Ready::Custom(call) => call.scratch_bytes(),
            Ready::Loop(parallel) => parallel_loop::scratch_bytes(parallel, self.threads.count()),
        };
        self.routines.iter().map(bytes).max().unwrap_or(0)
    }
}
