//! Why a program did not compile.

use tenon_ir::{Location, TypeError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{what} is not supported, at {location}")]
    Unsupported { what: String, location: Location },
    #[error("`{operation}` at {location} would run on the reference evaluator, and fallback is denied")]
    FallbackDenied { operation: &'static str, location: Location },
    #[error("the program needs {needed} {what}, over the limit of {limit}")]
    OverLimit { what: &'static str, needed: u128, limit: u128 },
    #[error("a step of the compiled program would be too large: {0}")]
    TooLarge(String),
    #[error("cannot write {path}: {source}")]
    Dump { path: std::path::PathBuf, source: std::io::Error },
    #[error("a bug in Tenon's compiler: {0}")]
    Bug(String),
}

/// The input was verified, so an ill-typed instruction is a compiler bug. A size limit can still be exceeded, because a
/// rewrite may create larger arrays than the program has.
impl From<TypeError> for Error {
    fn from(error: TypeError) -> Self {
        match error {
            TypeError::OverLimit(reason) => Self::TooLarge(reason),
            TypeError::Invalid(reason) => Self::Bug(format!("a rewrite is ill-typed: {reason}")),
        }
    }
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
