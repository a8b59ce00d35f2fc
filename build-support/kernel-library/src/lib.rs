//! Declares a library of hand-written kernels once for every platform. It is called from a build script:
//!
//! ```no_run
//! tenon_kernel_library::Library::new("lookup")
//!     .depends_on(["tenon-embedding-index"])
//!     .cpu(["src/cpu/pool.rs"])
//!     .gpu(["src/gpu.rs", "kernels/pool.cu"])
//!     .cuda(["kernels/cuda/atomics.cu"])
//!     .rocm(["kernels/rocm/atomics.cu"])
//!     .build();
//! ```
//!
//! The crate's root then has `include!(concat!(env!("OUT_DIR"), "/kernel_library.rs"));`, which defines:
//!
//! | Function | Registers |
//! |---|---|
//! | `register_cpu(registry)` | The CPU group |
//! | `register_gpu(registry)` | The group for any GPU |
//! | `register_cuda(registry)`, `register_rocm(registry)` | That group, and the vendor's own |
//!
//! The registries are those of `tenon_kernel_api`. A Rust file is an ordinary module of the crate, whose
//! `register(registry)` adds its custom calls. Any other file is source for a GPU, known by its name without the folder.
//!
//! This crate is internal to Tenon and makes no promise of stability.
//!
//! # Invariants
//!
//! - A plugin chooses its groups by the function that it calls, and the linker drops the others. Cargo features could
//!   not choose, since a workspace build unifies them.
//! - Dependencies are registered first, and each only once, however many paths lead to it.
//! - GPU source is embedded as text, so building needs no vendor's compiler.

#![forbid(unsafe_code)]

mod generate;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs, io};

/// The declaration of a library. Paths are relative to its crate.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Library {
    name: String,
    dependencies: Vec<String>,
    sources: Vec<(Group, PathBuf)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    Cpu,
    Gpu,
    Cuda,
    Rocm,
}

impl fmt::Display for Group {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
            Self::Cuda => "cuda",
            Self::Rocm => "rocm",
        })
    }
}

/// A mistake in a declaration.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its {group} group lists {path}, which cannot be read: {source}")]
    Unreadable { group: Group, path: PathBuf, source: io::Error },
    #[error("{group} would get two files named {name}")]
    Duplicate { group: Group, name: String },
    #[error("{0:?} must be a Rust identifier")]
    Identifier(String),
    #[error("{0} must be a Rust module under src")]
    NotModule(PathBuf),
}

impl Library {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// Crates that declare libraries of their own, and that are among this crate's dependencies.
    pub fn depends_on<'a>(mut self, crates: impl IntoIterator<Item = &'a str>) -> Self {
        self.dependencies.extend(crates.into_iter().map(|name| name.replace('-', "_")));
        self
    }

    /// Rust files.
    pub fn cpu(self, files: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        self.add(Group::Cpu, files)
    }

    /// Source for any GPU, and the Rust files that launch it.
    pub fn gpu(self, files: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        self.add(Group::Gpu, files)
    }

    pub fn cuda(self, files: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        self.add(Group::Cuda, files)
    }

    pub fn rocm(self, files: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        self.add(Group::Rocm, files)
    }

    fn add(mut self, group: Group, files: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        self.sources.extend(files.into_iter().map(|file| (group, file.as_ref().to_owned())));
        self
    }

    /// Writes `kernel_library.rs` into `OUT_DIR`, or fails the build with the reason.
    pub fn build(self) {
        let folder = |name| PathBuf::from(env::var_os(name).expect("Cargo sets this for a build script"));
        println!("cargo::rerun-if-changed=build.rs");
        for (_, path) in &self.sources {
            println!("cargo::rerun-if-changed={}", path.display());
        }
        match self.generate(&folder("CARGO_MANIFEST_DIR")) {
            Ok(code) => fs::write(folder("OUT_DIR").join("kernel_library.rs"), code).expect("OUT_DIR is writable"),
            Err(error) => println!("cargo::error=the kernel library {:?}: {error}", self.name),
        }
    }

    /// The code that [`build`](Self::build) writes, for a crate in the folder `root`.
    pub fn generate(&self, root: &Path) -> Result<String, Error> {
        self.check(root)?;
        Ok(generate::registration(self, root))
    }

    fn check(&self, root: &Path) -> Result<(), Error> {
        for (group, path) in &self.sources {
            let unreadable = |source| Error::Unreadable { group: *group, path: path.clone(), source };
            fs::read_to_string(root.join(path)).map_err(unreadable)?;
        }
        for group in [Group::Cuda, Group::Rocm] {
            let texts = self.files(Group::Gpu).chain(self.files(group)).filter(|path| !is_rust(path));
            let mut seen = BTreeSet::new();
            if let Some(name) = texts.map(file_name).find(|name| !seen.insert(name.clone())) {
                return Err(Error::Duplicate { group, name });
            }
        }
        let mut modules = self.sources.iter().filter(|(group, path)| *group == Group::Cpu || is_rust(path));
        if let Some((_, path)) = modules.find(|(_, path)| module_path(path).is_none()) {
            return Err(Error::NotModule(path.clone()));
        }
        let wrong = self.dependencies.iter().find(|name| !is_identifier(name));
        wrong.map_or(Ok(()), |name| Err(Error::Identifier(name.clone())))
    }

    fn files(&self, group: Group) -> impl Iterator<Item = &Path> {
        self.sources.iter().filter(move |(its, _)| *its == group).map(|(_, path)| &**path)
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

fn is_rust(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "rs")
}

/// `cpu::pool` for `src/cpu/pool.rs` or `src/cpu/pool/mod.rs`.
fn module_path(path: &Path) -> Option<String> {
    let path = path.to_str()?.strip_prefix("src/")?.strip_suffix(".rs")?;
    let path = path.strip_suffix("/mod").unwrap_or(path);
    path.split('/').all(is_identifier).then(|| path.replace('/', "::"))
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|it: char| !it.is_ascii_digit()) && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
}
