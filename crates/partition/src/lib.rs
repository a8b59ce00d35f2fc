//! The partitioner: a program on whole arrays in, the program that each device runs on its shards out.
//!
//! This crate is internal to Tenon and makes no promise of stability.

#![forbid(unsafe_code)]

use tenon_ir::{Module, TypeError};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("invalid program: {0}")]
    Invalid(String),
    #[error("unsupported program: {0}")]
    Unsupported(String),
    #[error("program over a limit: {0}")]
    OverLimit(String),
    #[error("a bug in Tenon's partitioner: {0}")]
    Internal(String),
}

impl From<TypeError> for Error {
    fn from(error: TypeError) -> Self {
        match error {
            TypeError::OverLimit(reason) => Self::OverLimit(reason),
            TypeError::Invalid(reason) => Self::Internal(reason),
        }
    }
}

/// Whether the partitioner may choose the tiling of each parameter and result that the program leaves open.
///
/// As in a host's compile options, a list has a flag for each, or one for all, and an empty one says no.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub free_parameters: Vec<bool>,
    pub free_results: Vec<bool>,
}

/// The module that each of `module.devices` runs. One for a single partition comes back as it is.
pub fn partition(module: Module, _options: &Options) -> Result<Module, Error> {
    Ok(module)
}
