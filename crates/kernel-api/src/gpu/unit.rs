//! Collects the functions and the recipes of a [`Program`].

use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::Registry;
use super::program::{Architecture, Argument, Command, Pointer, Program, Recipe};
use crate::DeviceError;

/// The library of the GPU backend itself, whose vocabulary every function may use.
const BACKEND: &str = "tenon";
/// The usual size of a block.
pub const THREADS: usize = 256;
/// A launch has no more blocks than this, and they loop if there is more to do. It keeps a thread's number in 30 bits.
pub const MOST_BLOCKS: usize = 1 << 21;

pub struct Unit {
    pub wave: usize,
    pub has_blas: bool,
    pub architecture: Architecture,
    /// The library and the name of the hand-written files that the functions use, each after those that it does.
    files: Vec<(&'static str, &'static str)>,
    /// Each function's text without its name, and its position.
    functions: FxHashMap<String, usize>,
    program: Program,
    recipe: Recipe,
}

/// A function, and one launch of it.
pub struct Launch {
    pub blocks: usize,
    pub threads: usize,
    /// Each parameter's declaration, with its argument.
    pub parameters: Vec<(String, Argument)>,
    pub body: String,
}

impl Unit {
    pub fn new(architecture: &Architecture, has_blas: bool) -> Self {
        Self {
            wave: architecture.wave_lanes,
            has_blas,
            architecture: architecture.clone(),
            files: vec![(BACKEND, "dialect.cu"), (BACKEND, "common.cu")],
            functions: FxHashMap::default(),
            program: Program::default(),
            recipe: Recipe::default(),
        }
    }

    /// Includes one of the backend's own files.
    pub fn include(&mut self, file: &'static str) {
        self.include_from(BACKEND, file);
    }

    pub fn include_from(&mut self, library: &'static str, file: &'static str) {
        if !self.files.contains(&(library, file)) {
            self.files.push((library, file));
        }
    }

    /// More scratch memory for the current recipe.
    pub fn scratch(&mut self, bytes: usize) -> Pointer {
        let offset = self.recipe.scratch_bytes;
        self.recipe.scratch_bytes = offset.saturating_add(bytes.next_multiple_of(256));
        Pointer::Scratch { offset }
    }

    pub fn command(&mut self, command: Command) {
        self.recipe.commands.push(command);
    }

    pub fn launch(&mut self, Launch { blocks, threads, parameters, body }: Launch) {
        let (declarations, arguments): (Vec<String>, _) = parameters.into_iter().unzip();
        let text = format!("({}) {{\n{body}}}\n", declarations.join(", "));
        let Program { source, functions, .. } = &mut self.program;
        let function = *self.functions.entry(format!("{threads}{text}")).or_insert_with(|| {
            let name = format!("kernel{}", functions.len());
            // Left to guess how many blocks should fit at once, the compiler may spill to fit more.
            let _ = write!(source, "\nextern \"C\" __global__ void __launch_bounds__({threads}, 1) {name}{text}");
            functions.push(name);
            functions.len() - 1
        });
        let (blocks, threads) = (blocks.min(MOST_BLOCKS) as u32, threads as u32);
        self.command(Command::Launch { function, blocks, threads, arguments });
    }

    pub fn end_recipe(&mut self) {
        self.program.recipes.push(std::mem::take(&mut self.recipe));
    }

    pub fn finish(mut self, registry: &Registry) -> Result<Program, DeviceError> {
        if !self.program.functions.is_empty() {
            let files = self
                .files
                .iter()
                .map(|(library, file)| registry.source(library, file))
                .collect::<Result<Vec<_>, _>>()?;
            // Vendors' built-in headers are free to use short names too.
            self.program.source = format!(
                "namespace tenon {{\n\nconstexpr int WAVE = {};\n\n{}{}\n}}\n",
                self.wave,
                files.join("\n"),
                self.program.source
            );
        }
        Ok(self.program)
    }
}

/// Declares `Index` and `Unsigned`, the types for positions and counters, given bounds on those. Narrow ones are much
/// cheaper, and are used while they have room for the sum of two.
pub fn index_types(sizes: impl IntoIterator<Item = usize>) -> String {
    let bits = if sizes.into_iter().all(|size| size < 1 << 30) { 32 } else { 64 };
    format!("  using Index = i{bits};\n  using Unsigned = u{bits};\n")
}

/// The unsigned type, or the pair of them, that has so many bytes.
pub fn cell_type(bytes: usize) -> &'static str {
    match bytes {
        1 => "u8",
        2 => "u16",
        4 => "u32",
        8 => "u64",
        _ => "Pack<u64, 2>",
    }
}
