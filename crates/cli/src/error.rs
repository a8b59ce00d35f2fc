//! Why a command failed.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use tenon_loader::Shape;

use crate::numpy::{ArrayLocation, ReadError, WriteError};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Loader(#[from] tenon_loader::Error),
    #[error(transparent)]
    Conform(#[from] tenon_conform::Error),
    #[error("{count} of {total} checks did not end as expected")]
    Nonconforming { count: usize, total: usize },
    #[error("no plugin is named {name:?}; found: {found}")]
    NoSuchPlugin { name: OsString, found: String },
    #[error("cannot start a process to examine {}: {source}", path.display())]
    Probe { path: PathBuf, source: io::Error },
    #[error("{} was compiled by one of Tenon's plugins, and cannot run on {platform}", path.display())]
    ForeignExecutable { path: PathBuf, platform: String },
    #[error("cannot read {}: {source}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{}: expected a StableHLO program, but it is a NumPy file; arrays go after --input", path.display())]
    NotAProgram { path: PathBuf },
    #[error("{}: {source}", path.display())]
    Program { path: PathBuf, source: tenon_loader::Error },
    #[error("{place}: {source}")]
    Input { place: ArrayLocation, source: ReadError },
    #[error("{} takes {expected}, but was given {given}", path.display())]
    Count { path: PathBuf, expected: String, given: String },
    #[error("{}: no parameter is named {arrays}; those that have no array yet: {free}", path.display())]
    Unmatched { path: PathBuf, arrays: String, free: String },
    #[error(
        "{}: the program does not name its parameters, and {arrays} fit them both as saved and as JAX sorts them; \
         write the program with as_text(debug_info=True), or save the arrays with np.savez(file, *jax.tree.leaves(tree))",
        path.display()
    )]
    Ambiguous { path: PathBuf, arrays: String },
    #[error("{place}: parameter {index} of {} is {expected}, but this array is {found}", program.display())]
    Mismatch { place: Box<ArrayLocation>, index: usize, program: PathBuf, expected: Shape, found: String },
    #[error("{place}: {found} does not say which type it is, and the plugin does not tell a program's parameters")]
    Untyped { place: Box<ArrayLocation>, found: String },
    #[error("{0}; this plugin does not tell a program's parameters, so random inputs cannot be made: use --input")]
    NoRandomInputs(Box<Error>),
    #[error("there is no memory for a random array of {0}")]
    TooLarge(Shape),
    #[error("cannot write {}: {source}", path.display())]
    Output { path: PathBuf, source: WriteError },
    #[error("the plugin's profile is malformed: {0}")]
    Profile(#[from] prost::DecodeError),
    #[error("cannot write to standard output: {0}")]
    Print(io::Error),
}
