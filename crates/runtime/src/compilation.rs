//! From a host's program to a plan and the facts about it. None of this needs a device.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Instant;

use tenon_compiler::plan::Step;
use tenon_compiler::{Cost, Plan, Target};
use tenon_ir::{Devices, Location, MemorySpace, Module};
use tenon_sdk::{Attributes, CompileOptions, Error, LazyHlo, MemoryUse, ProgramInfo, Result, Value};
use xxhash_rust::xxh3::Xxh3;

use crate::archive::Archive;
use crate::convert::{compiler_error, partitioner_error, port, reader_error};
use crate::device::Scratch;
use crate::platform::Platform;
use crate::settings::Log;
use crate::{headroom, options, sharding};

/// The topics of [`Compilation::report`].
pub(crate) const TOPICS: [&str; 4] = ["plan", "fallbacks", "devices", "gathers"];

pub(crate) struct Compilation {
    /// The program and options that the host gave. Its `code` field is empty.
    source: Arc<Archive>,
    pub plan: Arc<Plan>,
    pub info: ProgramInfo,
    /// The parameters whose arguments a run consumes, whether or not the plan reuses their memory.
    pub donated: Vec<usize>,
    /// The replica and partition counts that the plan was compiled for. They differ from the device assignment only
    /// when the host compiles just to inspect the program.
    pub devices: Devices,
    gathers: Vec<(&'static str, Location)>,
    cost: Cost,
    started: Instant,
}

impl Compilation {
    /// `targets` has one entry for each device of the machine, by id.
    pub fn new(platform: &Platform, targets: &[&Target], program: &[u8], options: &CompileOptions) -> Result<Self> {
        let started = Instant::now();
        let assignment = options.assignment(targets.len())?;
        let first_device = assignment.devices().first().copied().unwrap_or(0);

        let mut target = Cow::Borrowed(targets[first_device]);
        if !target.deterministic && options::asks_for_determinism(options) {
            target.to_mut().deterministic = true;
        }
        let module = read(program, options)?;
        let plan = tenon_compiler::compile(&module, &target, &platform.settings.compiler).map_err(compiler_error)?;
        crate::foreign::check_targets(&plan)?;

        let (program, options) = (program.into(), options.as_bytes().into());
        let source = Arc::new(Archive { platform: platform.name.into(), program, options, code: Vec::new() });
        let parameters = plan
            .parameters
            .iter()
            .map(|it| port(it.unpacked.as_ref().unwrap_or(&it.ty), it.space))
            .collect::<Result<_>>()?;
        let outputs = plan
            .results
            .iter()
            .map(|it| port(it.unpacked.as_ref().unwrap_or(&it.ty), it.space))
            .collect::<Result<_>>()?;
        let mut info = ProgramInfo::new(&plan.name, assignment, parameters, outputs);
        if module.devices.partitions > 1 {
            let tilings = module.parameters.iter().map(|it| &it.tiling).chain(&module.result_tilings);
            for (port, tiling) in info.parameters.iter_mut().chain(&mut info.outputs).zip(tilings) {
                port.sharding = Some(sharding::encode(tiling));
            }
        }
        info.fingerprint = Some(fingerprint(&platform.version, &source));
        let layouts = module.parameters.iter().map(|it| &it.layout).chain(&module.result_layouts);
        for (port, layout) in info.parameters.iter_mut().chain(&mut info.outputs).zip(layouts) {
            port.axis_order = layout.as_deref().map(<[_]>::to_vec);
        }
        info.hlo = Some(lazy_hlo(Arc::clone(&source), target.into_owned()));
        info.memory_use = Some(memory_use(&plan));
        let donated = (0..module.parameters.len()).filter(|&index| module.parameters[index].donated).collect();
        Ok(Self {
            source,
            cost: Cost::new(&module.main, &plan),
            plan: Arc::new(plan),
            info,
            donated,
            devices: module.devices,
            gathers: module.gathers,
            started,
        })
    }

    /// Completes the memory use and the cost with the memory that the backend's routines take for themselves.
    pub fn add_scratch(&mut self, scratch: &Scratch) {
        if let Some(memory) = &mut self.info.memory_use {
            memory.temporary_bytes = memory.temporary_bytes.saturating_add(scratch.bytes as u64);
        }
        let traffic = self.plan.steps.iter().filter_map(|step| match step {
            Step::Launch { routine, .. } => scratch.traffic.get(*routine).map(|&bytes| bytes as f64),
            _ => None,
        });
        let bytes_accessed = self.cost.bytes_accessed + traffic.sum::<f64>();
        self.info.cost = Some(cost(Cost { bytes_accessed, ..self.cost }));
    }

    /// Logs the compilation. Call it after the backend has compiled the routines, so that the time includes them.
    pub fn announce(&self, log: Log) {
        let (name, steps, elapsed) = (&self.plan.name, self.plan.steps.len(), self.started.elapsed());
        log.write(Log::Info, format_args!("compiled {name:?} to {steps} steps in {elapsed:.1?}"));
        for (operation, location) in self.plan.fallbacks() {
            log.write(Log::Info, format_args!("{operation} at {location} runs on the reference evaluator"));
        }
        for (operation, location) in &self.gathers {
            log.write(Log::Info, format_args!("{operation} at {location} gathers a sharded operand"));
        }
    }

    pub fn serialize(&self, code: Vec<u8>) -> Vec<u8> {
        Archive { code, ..Archive::clone(&self.source) }.write()
    }

    pub fn report(&self, topic: &str) -> Option<String> {
        match topic {
            "plan" => Some(self.plan.to_string()),
            "fallbacks" => Some(places(self.plan.fallbacks())),
            "devices" => Some(format!("{} {}\n", self.devices.replicas, self.devices.partitions)),
            "gathers" => Some(places(self.gathers.iter().map(|(operation, location)| (*operation, location)))),
            _ => None,
        }
    }
}

/// Parses and partitions the program, giving the module that each device runs.
fn read(program: &[u8], options: &CompileOptions) -> Result<Module> {
    let asked = Devices { replicas: options.replicas(), partitions: options.partitions() };
    let asked =
        Some(asked).filter(|&asked| asked != Devices::ONE || options.get("inspect") != Some(&Value::Bool(true)));
    headroom::check_for_reading(program)?;
    let module = tenon_stablehlo::read_on(program, &argument_shapes(options)?, asked).map_err(reader_error)?;
    headroom::check_for_compiling(&module.main)?;
    let (free_parameters, free_results) = (options.free_parameters().into(), options.free_outputs().into());
    let freedom = tenon_partition::Options { free_parameters, free_results };
    tenon_partition::partition(module, &freedom).map_err(partitioner_error)
}

/// Compiles the program again when the host asks for its HLO. The result is the same, and executables need not keep
/// their intermediate forms in memory.
fn lazy_hlo(source: Arc<Archive>, target: Target) -> LazyHlo {
    LazyHlo(Arc::new(move || {
        headroom::with_stack(|| {
            let module = read(&source.program, &CompileOptions::decode(&source.options)?)?;
            tenon_compiler::compile_to_hlo(&module, &target).map_err(compiler_error)
        })
    }))
}

fn places<'a>(operations: impl Iterator<Item = (&'static str, &'a Location)>) -> String {
    operations.fold(String::new(), |mut text, (operation, location)| {
        let _ = writeln!(text, "{operation} at {location}");
        text
    })
}

/// The shapes that the option `argument_shapes` lists, as in `8x3,,5`, where the second is a scalar's.
fn argument_shapes(options: &CompileOptions) -> Result<Vec<Vec<usize>>> {
    let Some(text) = options.get("argument_shapes").map(Value::to_string) else { return Ok(Vec::new()) };
    let shape = |text: &str| match text.trim() {
        "" => Some(Vec::new()),
        sizes => sizes.split('x').map(|size| size.trim().parse().ok()).collect(),
    };
    let wrong = || Error::invalid(format_args!("argument_shapes must list shapes such as 8x3,5 but is {text:?}"));
    text.split(',').map(shape).collect::<Option<_>>().ok_or_else(wrong)
}

fn fingerprint(version: &str, source: &Archive) -> String {
    let mut hasher = Xxh3::new();
    for part in [version.as_bytes(), source.platform.as_bytes(), &source.program, &source.options] {
        hasher.update(&(part.len() as u64).to_le_bytes());
        hasher.update(part);
    }
    format!("{:032x}", hasher.digest128())
}

fn cost(Cost { flops, transcendentals, bytes_accessed }: Cost) -> Attributes {
    let figures = [("flops", flops), ("transcendentals", transcendentals), ("bytes accessed", bytes_accessed)];
    figures.map(|(name, figure)| (name.into(), Value::Float(figure as f32))).into()
}

fn memory_use(plan: &Plan) -> MemoryUse {
    let arenas = plan.arenas.iter().filter(|arena| arena.space == MemorySpace::Device);
    let aliased = plan.results.iter().filter(|result| result.donor.is_some() && result.space == MemorySpace::Device);
    let mut memory = MemoryUse::default();
    memory.temporary_bytes = arenas.map(|arena| arena.bytes as u64).fold(0, u64::saturating_add);
    memory.aliased_bytes = aliased.map(|result| result.ty.bytes() as u64).sum();
    memory
}
