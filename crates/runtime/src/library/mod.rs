//! What a kernel library implements: custom calls that a plugin links in, for the CPU and for any GPU.
//!
//! A library is declared with `tenon-kernel-library`, which generates the functions that fill a registry. It prepares
//! each call when a program is compiled, and refuses there whatever the types and the configuration show to be wrong.

mod call;
pub mod cpu;
pub mod gpu;
pub mod isa;

use std::collections::BTreeMap;

use tenon_ir::{CustomCall, TensorType};

pub use self::call::{Call, Result};
use crate::device::DeviceError;

/// For each custom call target, the function that prepares a call to it.
#[derive(Clone, Debug)]
struct Targets<F>(BTreeMap<&'static str, F>);

impl<F> Default for Targets<F> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<F> Targets<F> {
    fn names(&self) -> Vec<String> {
        self.0.keys().map(|&name| name.into()).collect()
    }

    /// Puts the target's name before a refusal.
    fn prepare<T>(
        &self,
        call: &CustomCall,
        operands: &[TensorType],
        prepare: impl FnOnce(&F, &Call<'_>) -> Result<T>,
    ) -> Result<T> {
        let what = format!("the custom call `{}`", call.target.escape_debug());
        let function = self.0.get(call.target.as_str()).ok_or_else(|| DeviceError::Unsupported(what.clone()))?;
        prepare(function, &Call::new(call, operands)).map_err(|error| match error {
            DeviceError::Invalid(reason) => DeviceError::Invalid(format!("{what}: {reason}")),
            DeviceError::Unsupported(feature) => DeviceError::Unsupported(format!("{what} with {feature}")),
            other => other,
        })
    }
}
