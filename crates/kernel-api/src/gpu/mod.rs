//! Work for a GPU as data: source files, scratch memory and launches. The backend's own routines are written alike.

mod function;
pub mod program;
pub mod unit;

use std::collections::BTreeMap;

use tenon_ir::{CustomCall, TensorType};

pub use self::function::{Function, buffer};
use self::unit::Unit;
use super::{Call, Result, Targets};
use crate::DeviceError;

/// Checks a call, and adds its launches to the unit's current command list.
pub type Write = fn(&Call<'_>, &mut Unit) -> Result<()>;

/// The hand-written source and the custom calls of a plugin for a GPU.
#[derive(Clone, Debug, Default)]
pub struct Registry {
    /// Keyed by library and file name, without the folder, so that both vendors' versions of a file have the same key.
    sources: BTreeMap<(&'static str, &'static str), &'static str>,
    calls: Targets<Write>,
}

impl Registry {
    pub fn add_source(&mut self, library: &'static str, name: &'static str, text: &'static str) {
        self.sources.insert((library, name), text);
    }

    pub fn add_call(&mut self, target: &'static str, write: Write) {
        self.calls.0.insert(target, write);
    }

    pub fn targets(&self) -> Vec<String> {
        self.calls.names()
    }

    pub fn write(&self, unit: &mut Unit, call: &CustomCall, operands: &[TensorType]) -> Result<()> {
        self.calls.prepare(call, operands, |write, call| write(call, unit))
    }

    fn source(&self, library: &'static str, name: &'static str) -> Result<&'static str> {
        let missing = || DeviceError::Bug(format!("the plugin has not registered {name} of the library {library}"));
        self.sources.get(&(library, name)).copied().ok_or_else(missing)
    }
}
