//! The host's processors as a device.

use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::Arc;

use smallvec::SmallVec;
use tenon_compiler::Target;
use tenon_compiler::plan::Routine;
use tenon_ir::MemorySpace;
use tenon_kernel_api::cpu::{CustomRoutine, Host, Libraries, Registry};
use tenon_runtime::device::{
    Address, Backend, CompiledRoutines, Device, DeviceError, DeviceSettings, Loaded, Model, Place, Progress, Queue,
    Span, Work,
};
use tenon_runtime::float_mode::with_flushing;
use tenon_runtime::links::{Job, Messenger, Threads};
use tenon_runtime::settings::Setting;

use crate::budget::Budget;
use crate::codegen::{self, CompiledKernel};
use crate::isa::Isa;
use crate::library::{self, Prepared};
use crate::target::{Processor, target};
use crate::threads::SharedThreads;
use crate::{allocator, pool::Pool};

/// A copy is shared between threads in pieces of at least this size.
const COPY_PIECE: usize = 1 << 18;

/// The backend, with the custom calls of the kernel libraries `L`.
pub struct CpuBackend<L = ()>(PhantomData<L>);

impl<L: Libraries> Backend for CpuBackend<L> {
    const PLATFORM: &'static str = "tenon_cpu";
    const XLA_PLATFORM: Option<&'static str> = Some("cpu");
    const OPTIONS: &'static [&'static str] =
        &["cpu_devices", "cpu_isa", "cpu_flush_subnormals", "mpi_library", "memory_fraction"];
    const CALLS_FOREIGN_FUNCTIONS: bool = true;

    fn open(settings: &DeviceSettings) -> Result<Vec<Arc<dyn Device>>, DeviceError> {
        let (isa, processor) = processor(settings)?;
        let processor = settings.job.as_ref().map_or(Ok(processor), |job| processor.agreed(job))?;
        let flushes = settings.read("cpu_flush_subnormals", Setting::switch)?.unwrap_or(false);
        let share = settings.job.as_ref().map(crate::cores::share).transpose()?;
        let threads = Arc::new(SharedThreads::new(settings.threads.or(share)));
        let registry = registry::<L>();
        let budget = settings.memory_fraction.map(|fraction| Arc::new(Budget::of_memory(fraction)));
        let device = |_| {
            let (threads, budget, registry) = (threads.clone(), budget.clone(), registry.clone());
            let target = target(isa, processor, &registry);
            Arc::new(CpuDevice { isa, flushes, threads, budget, target, registry }) as Arc<dyn Device>
        };
        Ok((0..settings.read("cpu_devices", Setting::count)?.unwrap_or(1)).map(device).collect())
    }

    fn model(name: &str, settings: &DeviceSettings) -> Result<Arc<dyn Model>, DeviceError> {
        if !["", "cpu"].iter().any(|known| name.eq_ignore_ascii_case(known)) {
            return Err(DeviceError::Invalid(format!("the one target of {} is cpu, not {name:?}", Self::PLATFORM)));
        }
        let registry = registry::<L>();
        let (isa, processor) = processor(settings)?;
        let threads = Pool::new(settings.threads).threads();
        Ok(Arc::new(AnyCpu { isa, threads, target: target(isa, processor, &registry), registry }))
    }

    fn messenger(job: &Job, settings: &DeviceSettings) -> Result<Arc<dyn Messenger>, DeviceError> {
        let library = settings.read("mpi_library", |it| Ok(PathBuf::from(&it.value)))?;
        Ok(Arc::new(crate::mpi::Mpi::connect(job, library.as_deref())?))
    }
}

fn processor(settings: &DeviceSettings) -> Result<(Isa, Processor), DeviceError> {
    let named = settings.read("cpu_isa", |it| Ok(it.word()))?;
    Ok((Isa::choose(named.as_deref())?, if named.is_some() { Processor::REFERENCE } else { Processor::detect() }))
}

fn registry<L: Libraries>() -> Registry {
    let mut registry = Registry::default();
    L::register(&mut registry);
    registry
}

/// The model for compiling ahead of time. It fits any CPU, since a serialized executable is recompiled when loaded.
struct AnyCpu {
    isa: Isa,
    threads: usize,
    target: Target,
    registry: Registry,
}

impl Model for AnyCpu {
    fn kind(&self) -> &str {
        "cpu"
    }

    fn attributes(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    fn target(&self) -> &Target {
        &self.target
    }

    /// The scratch memory is what this processor would need, with all of its threads.
    fn compile(&self, routines: &[Routine]) -> Result<CompiledRoutines, DeviceError> {
        let bytes = |routine: &Routine| match routine {
            Routine::Library(call) => Ok(library::prepare(call, self.isa)?.scratch_bytes(self.threads)),
            Routine::Custom { call, operands } => Ok(self.registry.prepare(call, operands, self.isa)?.scratch_bytes()),
            Routine::Kernel(_) | Routine::Operation(_) => Ok(0),
        };
        let scratch_bytes = routines.iter().try_fold(0, |most, routine| bytes(routine).map(|it: usize| it.max(most)));
        scratch_bytes.map(|scratch_bytes| CompiledRoutines { code: Vec::new(), scratch_bytes })
    }
}

/// A client's devices share its threads and the process's memory.
struct CpuDevice {
    isa: Isa,
    /// Every routine treats subnormal numbers as zero.
    flushes: bool,
    threads: Arc<SharedThreads>,
    budget: Option<Arc<Budget>>,
    target: Target,
    registry: Registry,
}

impl Device for CpuDevice {
    fn kind(&self) -> &str {
        "cpu"
    }

    fn attributes(&self) -> Vec<(&'static str, String)> {
        vec![("instruction_set", self.isa.name().into()), ("threads", self.threads.count().to_string())]
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn threads(&self) -> Option<&dyn Threads> {
        Some(&*self.threads)
    }

    fn is_host_addressable(&self, _: MemorySpace) -> bool {
        true
    }

    fn allocate(&self, _: MemorySpace, bytes: usize) -> Result<Address, DeviceError> {
        let Some(budget) = &self.budget else { return allocator::allocate(bytes) };
        budget.take(bytes)?;
        allocator::allocate(bytes).inspect_err(|_| budget.give_back(bytes))
    }

    unsafe fn free(&self, _: MemorySpace, address: Address, bytes: usize) {
        self.budget.iter().for_each(|budget| budget.give_back(bytes));
        // SAFETY: the caller's promise is the allocator's.
        unsafe { allocator::free(address, bytes) }
    }

    unsafe fn transfer(&self, from: Place, to: Place, bytes: usize, _: Option<usize>) -> Progress {
        // SAFETY: by the caller.
        unsafe { copy(&self.threads, from.address, to.address, bytes) };
        Ok(None)
    }

    fn load(&self, routines: &[Routine]) -> Result<Box<dyn Loaded>, DeviceError> {
        let kernels: Vec<_> = routines
            .iter()
            .filter_map(|it| if let Routine::Kernel(kernel) = it { Some(kernel) } else { None })
            .collect();
        let mut kernels = codegen::compile(&kernels, self.isa)?.into_iter();
        let prepare = |routine: &Routine| match routine {
            Routine::Kernel(_) => {
                kernels.next().map(Ready::Kernel).ok_or(DeviceError::Bug("a kernel is missing".into()))
            }
            Routine::Library(call) => library::prepare(call, self.isa).map(Ready::Library),
            Routine::Custom { call, operands } => self.registry.prepare(call, operands, self.isa).map(Ready::Custom),
            Routine::Operation(_) => Err(DeviceError::Bug("the CPU has no op set".into())),
        };
        // Intel's processors take some 150 cycles to multiply a subnormal number, so products flush them if they may.
        let flushes =
            |routine: &Routine| self.flushes || matches!(routine, Routine::Library(it) if it.may_flush_subnormals());
        Ok(Box::new(Routines {
            routines: routines.iter().map(prepare).collect::<Result<_, _>>()?,
            flushes: routines.iter().map(flushes).collect(),
            threads: self.threads.clone(),
        }))
    }
}

/// # Safety
///
/// Both ranges are valid, and do not overlap.
unsafe fn copy(threads: &SharedThreads, from: Address, to: Address, bytes: usize) {
    let pieces = (bytes / COPY_PIECE).clamp(1, threads.with_pool(Pool::threads));
    threads.spread(pieces, &|piece| {
        let [start, end] = [piece, piece + 1].map(|it| if it == pieces { bytes } else { bytes / pieces * it });
        // SAFETY: by the caller, and the pieces do not overlap.
        unsafe { to.offset(start).pointer::<u8>().copy_from_nonoverlapping(from.offset(start).pointer(), end - start) };
    });
}

enum Ready {
    Kernel(CompiledKernel),
    Library(Box<dyn Prepared>),
    Custom(Box<dyn CustomRoutine>),
}

struct Routines {
    routines: Vec<Ready>,
    /// Whether each routine treats subnormal numbers as zero.
    flushes: Vec<bool>,
    threads: Arc<SharedThreads>,
}

impl Routines {
    /// # Safety
    ///
    /// As for [`Queue::submit`].
    unsafe fn launch(&self, routine: usize, buffers: &[Span]) -> Result<(), DeviceError> {
        let buffers: &[Address] = &buffers.iter().map(|buffer| buffer.address).collect::<SmallVec<[_; 16]>>();
        // SAFETY: the caller promises the buffers of a step that launches this routine, for it alone to write.
        let run = |pool: &Pool| unsafe {
            match &self.routines[routine] {
                Ready::Kernel(kernel) => kernel.run(buffers, pool),
                Ready::Library(call) => call.run(buffers, pool),
                Ready::Custom(call) => call.run(buffers, pool),
            }
        };
        match self.flushes[routine] {
            true => with_flushing(true, || self.threads.with_pool(run)),
            false => self.threads.with_pool(run),
        }
    }
}

impl Queue for &Routines {
    unsafe fn submit(&mut self, sequence: &[Work]) -> Result<(), (usize, DeviceError)> {
        for (position, work) in sequence.iter().enumerate() {
            // SAFETY: by the caller.
            unsafe {
                match *work {
                    Work::Launch { routine, ref buffers } => {
                        self.launch(routine, buffers).map_err(|it| (position, it))?
                    }
                    Work::Copy { from, to, bytes } => copy(&self.threads, from.address, to.address, bytes),
                }
            }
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
        };
        self.routines.iter().map(bytes).max().unwrap_or(0)
    }
}

impl Host for Pool {
    fn threads(&self) -> usize {
        Pool::threads(self)
    }

    fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        Pool::run(self, tasks, task);
    }

    fn with_scratch(
        &self,
        bytes: usize,
        body: &mut dyn FnMut(Address) -> Result<(), DeviceError>,
    ) -> Result<(), DeviceError> {
        allocator::with_scratch(bytes, |scratch| body(Address::from_pointer(scratch)))?
    }
}
