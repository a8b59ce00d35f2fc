//! Reads StableHLO programs, as portable bytecode or as text, into [`tenon_ir`].
//!
//! This crate is internal to Tenon and makes no promise of stability.
//!
//! Both front ends, `bytecode` and `text`, make the same tree of generic operations, `syntax`. Then `import` turns
//! that tree into one closed function: it inlines calls, flattens tuples, and expands whatever the tensor program has
//! no operation for, `chlo` included.
//!
//! # Invariants
//!
//! - No input makes the reader panic, and its stack, memory and time are bounded by the input's size and by [`limits`].
//! - Every type that a program declares is checked against the one that the typing rules infer.
//! - Collectives come out as the exchanges of [`tenon_ir`], between ranks. Shardings come out as annotations for the
//!   partitioner, but only where there are several partitions.

#![forbid(unsafe_code)]

mod bytecode;
mod chlo;
mod error;
mod import;
pub mod limits;
mod syntax;
mod text;

pub use error::{Error, ErrorKind};
use tenon_ir::Devices;

/// The oldest version of StableHLO whose bytecode [`read`] accepts.
pub const MINIMUM_VERSION: [i64; 3] = [1, 0, 0];
/// The newest version of StableHLO whose bytecode [`read`] knows. A host should serialize to this one.
pub const CURRENT_VERSION: [i64; 3] = [1, 25, 3];

/// Reads a program for one device, telling bytecode from text by its first bytes.
///
/// The entry point is the function named `main`, or else the only public one.
pub fn read(bytes: &[u8]) -> Result<tenon_ir::Module, Error> {
    read_for(bytes, &[])
}

/// Reads a program whose parameters may have dimensions of unknown size, given the shape of each argument that is no
/// token.
pub fn read_for(bytes: &[u8], shapes: &[Vec<usize>]) -> Result<tenon_ir::Module, Error> {
    read_on(bytes, shapes, Some(Devices::ONE))
}

/// Like [`read_for`], but for `devices`, or else for as many as the program declares.
pub fn read_on(bytes: &[u8], shapes: &[Vec<usize>], devices: Option<Devices>) -> Result<tenon_ir::Module, Error> {
    import::module(&parse(bytes)?, shapes, devices)
}

/// For each parameter that is no token, the name in its location, such as `w['query']`.
pub fn parameter_names(bytes: &[u8]) -> Result<Vec<Option<String>>, Error> {
    import::parameter_names(&parse(bytes)?)
}

fn parse(bytes: &[u8]) -> Result<syntax::SyntaxTree<'_>, Error> {
    if bytes.starts_with(bytecode::MAGIC) { bytecode::parse(bytes) } else { text::parse(bytes) }
}
