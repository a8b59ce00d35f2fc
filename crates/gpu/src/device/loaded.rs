//! A plan's routines on one GPU: translating, compiling and loading them, and putting one on a stream.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tenon_compiler::plan::Routine;
use tenon_runtime::device::{Address, DeviceError, Loaded, Queue, Scratch, Span};

use super::code::{Image, ModuleSource};
use super::graphs::Graphs;
use super::queue::GpuQueue;
use super::session::Session;
use super::stream::Owned;
use super::{Machine, cache};
use crate::driver::{Blas, Gpu, Handle, Kind, LaunchSize, Result};
use crate::program::{Argument, BlasLevel, Command, CommandList, GpuProgram, Pointer};

pub(super) struct Routines {
    /// `None` if graphs are turned off. Declared first, so that graphs are dropped before the module that they launch.
    pub graphs: Option<Mutex<Graphs>>,
    pub command_lists: Vec<CommandList>,
    /// The most scratch memory that any routine needs.
    pub scratch_bytes: usize,
    functions: Vec<Handle>,
    module: Option<Module>,
    pub session: Arc<Session>,
}

pub(super) struct Module {
    pub handle: Owned,
    key: u128,
    image: Image,
}

impl Routines {
    pub fn load(
        machine: &Machine,
        gpu: &dyn Gpu,
        session: &Arc<Session>,
        routines: &[Routine],
        code: &[u8],
    ) -> Result<Self> {
        let (settings, architecture) = (&machine.settings, &gpu.description().architecture);
        let translate =
            |blas| crate::translate(routines, &settings.usable(architecture), blas, &settings.tiles, &machine.registry);
        let mut program = translate(settings.blas_level())?;
        // BLAS is slow to open, so open it only for a program that uses it.
        if program.command_lists.iter().any(uses_blas) && !session.open_blas(settings.blas == Some(true))? {
            program = translate(BlasLevel::None)?;
        } else if !prepare_fused_products(session, &program) {
            program = translate(BlasLevel::Plain)?;
        }

        let scratch_bytes = program.scratch_bytes();
        let GpuProgram { source, functions: names, command_lists } = program;
        let (mut module, mut functions) = (None, Vec::new());
        if !names.is_empty() {
            let loaded =
                module.insert(load_module(gpu, session, &ModuleSource::new(&source, architecture, settings)?, code)?);
            // SAFETY: the module is live, and of this context.
            let find =
                |name| session.retry_after_trim(|| unsafe { session.context.function(loaded.handle.handle(), name) });
            functions = names.iter().map(|name| find(name)).collect::<Result<_>>()?;
            for command in command_lists.iter().flat_map(|list| &list.commands) {
                if let &Command::Launch { function, shared_bytes: shared_bytes @ 1.., .. } = command {
                    // SAFETY: the function is of the module.
                    unsafe { session.context.allow_shared_memory(functions[function], shared_bytes) }?;
                }
            }
        }
        Ok(Self {
            graphs: (settings.graphs != Some(false)).then(Mutex::default),
            scratch_bytes,
            command_lists,
            functions,
            module,
            session: Arc::clone(session),
        })
    }

    /// # Safety
    ///
    /// The command is from one of `command_lists` and the stream is the session's. The buffers and scratch memory are
    /// what that list expects, and stay valid until the command has completed.
    pub unsafe fn issue(
        &self,
        stream: Handle,
        blas: &mut Option<Box<dyn Blas>>,
        command: &Command,
        buffers: &[Span],
        scratch: Address,
    ) -> Result<()> {
        let address = |pointer: &Pointer| match *pointer {
            Pointer::Buffer { index, offset } => buffers[index].address.offset(offset),
            Pointer::Scratch { offset } => scratch.offset(offset),
        };
        match command {
            Command::Launch { blocks: 0, .. } => Ok(()),
            &Command::Launch { function, blocks, threads, shared_bytes, ref arguments } => {
                let value = |argument: &Argument| match argument {
                    Argument::Pointer(pointer) => address(pointer).0 as u64,
                    Argument::Integer(integer) => *integer,
                };
                let values: SmallVec<[u64; 16]> = arguments.iter().map(value).collect();
                // SAFETY: by the caller; the translator wrote both the function and its list of arguments.
                unsafe {
                    self.session.context.launch(
                        stream,
                        self.functions[function],
                        LaunchSize { blocks, threads, shared_bytes },
                        &values,
                    )
                }
            }
            Command::Gemm { gemm, a, b, c, bias } => {
                let blas = blas.as_mut().ok_or_else(|| DeviceError::Bug("a product for a GPU without BLAS".into()))?;
                // SAFETY: by the caller.
                unsafe { blas.gemm(stream, gemm, [a, b, c].map(address), bias.as_ref().map_or(Address(0), address)) }
            }
        }
    }
}

/// Returns false if BLAS cannot do all of them.
fn prepare_fused_products(session: &Session, program: &GpuProgram) -> bool {
    program.command_lists.iter().flat_map(|list| &list.commands).all(|command| match command {
        Command::Gemm { gemm, .. } if gemm.is_fused() => {
            session.blas.lock().as_mut().is_some_and(|blas| blas.prepare(gemm))
        }
        _ => true,
    })
}

pub(super) fn uses_blas(command_list: &CommandList) -> bool {
    command_list.commands.iter().any(|command| matches!(command, Command::Gemm { .. }))
}

/// Loads the code that came with the executable, or else the best code format that the driver takes.
pub(super) fn load_module(gpu: &dyn Gpu, session: &Session, unit: &ModuleSource<'_>, code: &[u8]) -> Result<Module> {
    let load = |image: Image| {
        let context = &session.context;
        // SAFETY: the image is the compiler's, with its checksum verified if it was stored, and the module is new.
        let handle =
            unsafe { Owned::new(context, Kind::Module, session.retry_after_trim(|| context.load_module(&image))?) };
        Ok(Module { handle, key: unit.key(), image })
    };
    if let Some(Ok(module)) = unit.unpack(code).map(load) {
        return Ok(module);
    }
    let compiler = gpu.compiler()?;
    let code_formats = compiler.code_formats(&gpu.description().architecture)?;
    let mut refusal = DeviceError::Bug("there is no form to compile to".into());
    for (position, code_format) in code_formats.iter().enumerate().skip(session.rejected_formats.load(Relaxed)) {
        match load(unit.compile(&*compiler, code_format)?) {
            Ok(module) => {
                session.rejected_formats.fetch_max(position, Relaxed);
                return Ok(module);
            }
            Err(error @ DeviceError::Exhausted(_)) => return Err(error),
            Err(error) => refusal = error,
        }
    }
    Err(refusal)
}

impl Loaded for Routines {
    fn queue(&self) -> Box<dyn Queue + '_> {
        Box::new(GpuQueue::new(self))
    }

    fn scratch(&self) -> Scratch {
        scratch(&self.command_lists)
    }

    fn code(&self) -> Vec<u8> {
        self.module.as_ref().map_or_else(Vec::new, |module| cache::seal(module.key, &module.image))
    }
}

/// One command writes a routine's scratch memory, and the next one reads it.
pub(super) fn scratch(command_lists: &[CommandList]) -> Scratch {
    let sizes = || command_lists.iter().map(|it| it.scratch_bytes);
    Scratch { bytes: sizes().max().unwrap_or(0), traffic: sizes().map(|bytes| bytes.saturating_mul(2)).collect() }
}
