//! A plan's routines, loaded and ready to run.

use std::sync::Arc;

use smallvec::SmallVec;
use tenon_compiler::plan::{ParallelLoop, Routine};
use tenon_kernel_api::cpu::{CustomRoutine, Registry};
use tenon_runtime::device::{Address, DeviceError, Loaded, Queue, Scratch, Work};
use tenon_runtime::float_mode::with_flushing;
use tenon_runtime::packed::PackedBuffers;

use crate::codegen::{self, CompiledKernel};
use crate::isa::Isa;
use crate::library::{self, Prepared};
use crate::parallel_loop;
use crate::pool::Pool;
use crate::product::{PlannedProduct, Product};
use crate::threads::SharedThreads;

/// A copy is shared between threads in pieces of at least this size.
const COPY_PIECE: usize = 1 << 18;

/// The addresses of a routine's buffers.
pub(crate) type Addresses = SmallVec<[Address; 16]>;

enum Ready {
    Kernel(CompiledKernel),
    Library(Box<dyn Prepared>),
    Product(Box<Product>),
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
        let plan = |routine: &Routine| match routine {
            Routine::Product(product) => PlannedProduct::new(product, isa).map(Some),
            _ => Ok(None),
        };
        let products = routines.iter().map(plan).collect::<Result<Vec<_>, _>>()?;
        let mut kernels = Vec::new();
        for (routine, product) in routines.iter().zip(&products) {
            kernels.extend(if let Routine::Kernel(kernel) = routine { Some(kernel) } else { None });
            kernels.extend(product.iter().flat_map(PlannedProduct::kernels));
        }
        let mut kernels = codegen::compile(&kernels, isa)?.into_iter();
        let mut next_kernel = || kernels.next().ok_or(DeviceError::Bug("a kernel is missing".into()));
        let prepare = |(routine, product): (&Routine, Option<PlannedProduct>)| match routine {
            _ if let Some(product) = product => {
                Ok(Ready::Product(Box::new(product.with_code(always_flushes, &mut next_kernel)?)))
            }
            Routine::Kernel(_) => next_kernel().map(Ready::Kernel),
            Routine::Library(call) => library::prepare(call, isa).map(Ready::Library),
            Routine::Custom { call, operands } => registry.prepare(call, operands, isa).map(Ready::Custom),
            Routine::Loop(parallel) => Ok(Ready::Loop(parallel.clone())),
            Routine::Operation(_) | Routine::Product(_) => Err(DeviceError::Bug("the CPU has no op set".into())),
        };
        // Intel's processors take some 150 cycles to multiply a subnormal number, so products flush them if they may.
        let flushes = |routine: &Routine| match routine {
            Routine::Library(call) => always_flushes || call.may_flush_subnormals(),
            Routine::Product(product) => always_flushes || product.call.may_flush_subnormals(),
            _ => always_flushes,
        };
        Ok(Self {
            routines: routines.iter().zip(products).map(prepare).collect::<Result<_, _>>()?,
            flushes: routines.iter().map(flushes).collect(),
            threads,
        })
    }

    /// # Safety
    ///
    /// `buffers` are those of a step that launches this routine, and nothing else uses what it writes.
    pub unsafe fn launch(
        &self,
        routine: usize,
        buffers: &[Address],
        packed: &PackedBuffers,
        pool: &Pool,
    ) -> Result<(), DeviceError> {
        // SAFETY: by the caller.
        let run = || unsafe {
            match &self.routines[routine] {
                Ready::Kernel(kernel) => kernel.run(buffers, pool),
                Ready::Library(call) => call.run(buffers, pool),
                Ready::Product(product) => product.run(buffers, packed, pool),
                Ready::Custom(call) => call.run(buffers, pool),
                Ready::Loop(parallel) => parallel_loop::run(parallel, self, buffers, packed, pool),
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
                    Work::Launch { routine, ref buffers, ref packed } => {
                        self.launch(routine, &buffers.iter().map(|it| it.address).collect::<Addresses>(), packed, pool)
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

    fn scratch(&self) -> Scratch {
        let bytes = |routine: &Ready| match routine {
            Ready::Kernel(kernel) => kernel.scratch_bytes(),
            Ready::Library(call) => call.scratch_bytes(self.threads.count()),
            Ready::Product(product) => product.scratch_bytes(),
            Ready::Custom(call) => call.scratch_bytes(),
            Ready::Loop(parallel) => parallel_loop::scratch_bytes(parallel, self.threads.count()),
        };
        Scratch { bytes: self.routines.iter().map(bytes).max().unwrap_or(0), traffic: Vec::new() }
    }
}
