//! A program's file: StableHLO, or an executable that `tenon compile` wrote.

use std::path::PathBuf;

use tenon_loader::{Client, CompileOptions, Compiled, Executable, Extension, Plugin, Topology};

use crate::binding::bind;
use crate::error::{Error, Result};
use crate::numpy::{self, Input};

#[derive(clap::Args)]
pub struct SourceOptions {
    /// A StableHLO program, as text or bytecode, or a serialized executable
    pub file: PathBuf,
    /// The shapes of the arguments, for a program that leaves sizes open [default: those of the input files]
    #[arg(long, value_name = "8x3,5,...")]
    shapes: Option<String>,
}

pub struct Source {
    path: PathBuf,
    bytes: Vec<u8>,
    shapes: Option<String>,
    devices: CompileOptions,
    is_inspected: bool,
}

/// Empty for an executable, or for a program with a fault, which compiling it reports.
fn parameter_names(program: &[u8]) -> Vec<Option<String>> {
    tenon_stablehlo::parameter_names(program).unwrap_or_default()
}

/// The shapes of the arrays in these files, unless one is a pipe, or has a fault that reading it will report.
fn shapes_of(paths: &[PathBuf], program: &[u8]) -> Option<String> {
    let open = |path: &PathBuf| path.is_file().then(|| Input::open(path).ok())?;
    let (mut inputs, mut shapes) = (paths.iter().map(open).collect::<Option<Vec<_>>>()?, Vec::new());
    for (input, position) in bind(&mut inputs, || parameter_names(program)).ok()? {
        let sizes: Vec<_> = inputs[input].header(position).ok()?.dimensions.iter().map(usize::to_string).collect();
        shapes.push(sizes.join("x"));
    }
    (!shapes.is_empty()).then(|| shapes.join(","))
}

impl Source {
    pub fn read(options: &SourceOptions, inputs: &[PathBuf]) -> Result<Self> {
        let path = options.file.clone();
        let bytes = std::fs::read(&path).map_err(|source| Error::Unreadable { path: path.clone(), source })?;
        if numpy::is_numpy(&bytes) {
            return Err(Error::NotAProgram { path });
        }
        Ok(Self {
            path,
            shapes: options.shapes.clone().or_else(|| shapes_of(inputs, &bytes)),
            bytes,
            devices: CompileOptions::new(),
            is_inspected: false,
        })
    }

    pub fn parameter_names(&self) -> Vec<Option<String>> {
        parameter_names(&self.bytes)
    }

    pub fn on_devices(self, replicas: u32, partitions: u32) -> Self {
        Self { devices: CompileOptions::new().replicas(replicas).partitions(partitions), ..self }
    }

    /// Has Tenon plan for as many devices as the program declares, which need not be there.
    pub fn for_inspection(self) -> Self {
        Self { is_inspected: true, ..self }
    }

    pub fn load(&self, client: &Client) -> Result<Executable> {
        let is_tenon = client.plugin().extensions().contains(&Extension::TENON);
        let is_tenons_executable = self.bytes.starts_with(b"TENONEXE");
        if is_tenons_executable && !is_tenon {
            return Err(Error::ForeignExecutable { path: self.path.clone(), platform: client.platform_name().into() });
        }
        let compile = || client.compile(&self.bytes, &self.options(client.plugin()));
        let loaded = if is_tenons_executable {
            client.deserialize(&self.bytes)
        } else if self.looks_like_stablehlo() {
            compile()
        } else {
            // If it is no executable either, the reader has the better message.
            client.deserialize(&self.bytes).or_else(|error| if is_tenon { compile() } else { Err(error) })
        };
        loaded.map_err(|source| self.failure(source))
    }

    pub fn compile_for(&self, topology: &Topology) -> Result<Compiled> {
        topology.compile(&self.bytes, &self.options(topology.plugin())).map_err(|source| self.failure(source))
    }

    /// Other compilers refuse an option that they do not know.
    fn options(&self, plugin: &Plugin) -> CompileOptions {
        let compiles_with_tenon = plugin.attributes().is_ok_and(|attributes| attributes.contains_key("tenon_version"));
        let mut options = self.devices.clone();
        if let Some(shapes) = self.shapes.as_deref().filter(|_| compiles_with_tenon) {
            options = options.set("argument_shapes", shapes);
        }
        if self.is_inspected && compiles_with_tenon { options.set("inspect", true) } else { options }
    }

    /// Other plugins' executables have no mark in common, but they are neither MLIR bytecode nor text.
    fn looks_like_stablehlo(&self) -> bool {
        let is_text = |byte: &u8| !byte.is_ascii_control() || byte.is_ascii_whitespace();
        // The last two mark UTF-16.
        [&b"ML\xefR"[..], b"\xff\xfe", b"\xfe\xff"].iter().any(|mark| self.bytes.starts_with(mark))
            || self.bytes.iter().take(256).all(is_text)
    }

    fn failure(&self, source: tenon_loader::Error) -> Error {
        Error::Program { path: self.path.clone(), source }
    }
}
