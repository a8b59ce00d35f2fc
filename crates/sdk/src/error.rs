//! The error that a host receives.

use std::any::Any;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::ErrorCode;

/// A value, or an error for the host.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure: a code that says whose fault it is, and a message for a person. Cloning is cheap.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    code: ErrorCode,
    message: Arc<str>,
}

impl Error {
    /// An error with any code.
    pub fn new(code: ErrorCode, message: impl Display) -> Self {
        Self { code, message: message.to_string().into() }
    }

    /// Bad input.
    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorCode::InvalidArgument, message)
    }

    /// A valid request that the plugin does not support. Hosts carry on without an optional feature only on this code.
    pub fn unsupported(message: impl Display) -> Self {
        Self::new(ErrorCode::Unimplemented, message)
    }

    /// A bug in the plugin.
    pub fn internal(message: impl Display) -> Self {
        Self::new(ErrorCode::Internal, message)
    }

    /// The kind of failure.
    pub fn code(&self) -> ErrorCode {
        self.code
    }

    /// The text for a person.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Runs `work` in the default floating-point mode, and turns a panic into an internal error. Calls from the host
    /// are already guarded like this; a plugin needs it only on threads of its own.
    pub fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
        crate::float_mode::with_default(|| catch_unwind(AssertUnwindSafe(work)))
            .unwrap_or_else(|payload| Err(Self::from_panic(payload)))
    }

    #[cold]
    fn from_panic(payload: Box<dyn Any + Send>) -> Self {
        if let Some(error) = payload.downcast_ref::<Self>() {
            return error.clone();
        }
        let text = payload.downcast_ref::<&str>().copied().or_else(|| payload.downcast_ref::<String>().map(|s| &**s));
        let error = Self::internal(format_args!("a bug in the plugin: {}", text.unwrap_or("it panicked")));
        if text.is_none() {
            // Dropping a payload of an unknown type could panic again.
            std::mem::forget(payload);
        }
        error
    }
}
