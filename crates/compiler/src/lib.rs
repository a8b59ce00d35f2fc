//! Tenon's compiler: a tensor program in, a plan out. One compiler serves every backend.
//!
//! This crate is internal to Tenon and makes no promise of stability.
//!
//! | Stage | What it does |
//! |---|---|
//! | `rewrite` | Simplifies, and expands complex numbers and the rarer operations into the few that remain |
//! | `fuse` | Decides which values reach memory, and gathers them into kernels and library calls |
//! | `lower` | Writes each kernel |
//! | `schedule` | Orders the steps and assigns memory, in place wherever that is safe |
//!
//! # Invariants
//!
//! - All that the compiler knows of a backend is its [`Target`].
//! - A plan depends on nothing but the program, the target and the options, and so not on the number of threads.
//! - A plan reads and writes only within its buffers, whatever its arguments hold.

#![forbid(unsafe_code)]

mod combiner;
mod cost;
mod dump;
mod error;
mod fuse;
mod hlo;
pub mod library;
mod lower;
pub mod plan;
mod print;
mod rewrite;
mod scattering;
mod schedule;
mod target;
mod view;

use std::path::PathBuf;

pub use cost::Cost;
pub use error::Error;
pub use library::LibraryCall;
pub use plan::Plan;
pub use target::{Catalog, Hardware, Library, Target, WholeOperation};
use tenon_ir::{Function, Module};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Refuse a program rather than run any of it on the reference evaluator.
    pub deny_fallback: bool,
    /// A folder in which to write every stage.
    pub dump: Option<PathBuf>,
}

pub fn compile(module: &Module, target: &Target, options: &Options) -> Result<Plan, Error> {
    let dump = dump::Dump::new(options.dump.as_deref(), &module.name);
    let function = optimize(module, target, &dump)?;
    let plan = schedule::schedule(module, &fuse::Fusion::new(&function, target)?, target, options)?;
    dump.write("3-plan", &plan)?;
    Ok(plan)
}

/// What [`compile`] makes of a program, as the serialized `HloModuleProtoWithConfig` that hosts show their users.
pub fn compile_to_hlo(module: &Module, target: &Target) -> Result<Vec<u8>, Error> {
    let function = optimize(module, target, &dump::Dump::new(None, &module.name))?;
    let fusion = fuse::Fusion::new(&function, target)?;
    let plan = schedule::schedule(module, &fusion, target, &Options::default())?;
    Ok(hlo::encode(module, &fusion, &plan))
}

fn optimize(module: &Module, target: &Target, dump: &dump::Dump) -> Result<Function, Error> {
    dump.write("0-input", module)?;
    let hoisting = rewrite::Hoisting::new(target, true);
    let mut function = rewrite::simplify(rewrite::apply_layouts(module)?.as_ref().unwrap_or(&module.main), hoisting)?;
    if let Some(rewritten) = rewrite::add_in_place(&function)? {
        function = rewrite::simplify(&rewritten, hoisting)?;
    }
    function = rewrite::compute_in_blocks(&function, target, &|part| working_memory(part, target))?.unwrap_or(function);
    dump.write("1-simplified", &function)?;
    function = legalize(function, target)?;
    dump.write("2-expanded", &function)?;
    Ok(function)
}

/// Leaves only the operations that the target's kernels and library run as they stand.
fn legalize(mut function: Function, target: &Target) -> Result<Function, Error> {
    let hoisting = rewrite::Hoisting::new(target, false);
    function = match &target.catalog {
        Some(catalog) => rewrite::fit_catalog(&function, &**catalog)?,
        None => rewrite::expand(&rewrite::split_complex(&function)?.unwrap_or(function), target)?,
    };
    function = rewrite::simplify(&function, hoisting)?;
    if let Some(panel) = target.library.panel_columns
        && let Some(laid_out) = rewrite::lay_out_weights(&function, panel)?
    {
        function = rewrite::simplify(&laid_out, hoisting)?;
    }
    Ok(function)
}

/// The bytes of temporaries that a part of a program would need as it stands.
fn working_memory(part: Function, target: &Target) -> Result<usize, Error> {
    let module = Module::new("", legalize(rewrite::simplify(&part, rewrite::Hoisting::new(target, false))?, target)?);
    let plan = schedule::schedule(&module, &fuse::Fusion::new(&module.main, target)?, target, &Options::default())?;
    Ok(plan.arenas[0].bytes)
}
