//! The handlers and types that the host has registered with this plugin.

use std::collections::BTreeMap;
use std::ffi::c_void;

use tenon_sdk::abi::Versioned;
use tenon_sdk::abi::ffi::*;
use tenon_sdk::fork::Mutex;
use tenon_sdk::{Error, ErrorCode, ForeignFunctions, Result};
use xxhash_rust::xxh3::xxh3_64;

use super::Stage;
use super::invocation::empty_frame;
use super::table::take_error;

/// The oldest minor version of XLA's FFI that is accepted. Later ones only add fields, so their handlers work unless
/// they call a function that Tenon's table lacks.
const OLDEST_MINOR_VERSION: i32 = 1;

pub(super) type Deleter = Option<unsafe extern "C" fn(*mut c_void)>;

pub(crate) static REGISTRY: Registry =
    Registry { handlers: Mutex::new(BTreeMap::new()), types: Mutex::new(Vec::new()) };

pub(crate) struct Registry {
    handlers: Mutex<BTreeMap<String, Handlers>>,
    types: Mutex<Vec<(String, i64, Deleter)>>,
}

#[derive(Clone, Copy)]
pub(super) struct Handlers {
    stages: XLA_FFI_Handler_Bundle,
    /// The minor version of the FFI headers that the handlers were built with.
    pub minor_version: i32,
}

impl Handlers {
    pub fn of(&self, stage: Stage) -> Option<XLA_FFI_Handler> {
        match stage {
            Stage::Instantiate => self.stages.instantiate,
            Stage::Prepare => self.stages.prepare,
            Stage::Initialize => self.stages.initialize,
            Stage::Execute => self.stages.execute,
        }
    }
}

impl Registry {
    pub(super) fn handlers(&self, target: &str) -> Result<Handlers> {
        self.handlers.lock().get(target).copied().ok_or_else(|| {
            let target = target.escape_debug();
            Error::unsupported(format_args!(
                "the custom call `{target}` is not supported: no FFI handler is registered"
            ))
        })
    }

    pub(super) fn deleter(&self, id: i64) -> Result<Deleter> {
        let found = self.types.lock().iter().find(|(_, known, _)| *known == id).map(|&(_, _, deleter)| deleter);
        found.ok_or_else(|| Error::new(ErrorCode::NotFound, format_args!("no type is registered with the number {id}")))
    }
}

/// The major and minor version that a handler was built with.
///
/// # Safety
///
/// It keeps to the interface.
unsafe fn version(handler: XLA_FFI_Handler) -> Result<(i32, i32)> {
    // SAFETY: zeros are a valid `Versioned` struct.
    let mut metadata = XLA_FFI_Metadata { struct_size: XLA_FFI_Metadata::OLDEST_SIZE, ..unsafe { std::mem::zeroed() } };
    let (struct_size, next) = (XLA_FFI_Metadata_Extension::OLDEST_SIZE, std::ptr::null_mut());
    let extension_base = XLA_FFI_InternalExtension { struct_size, r#type: XLA_FFI_Extension_Metadata, next };
    let mut extension = XLA_FFI_Metadata_Extension { extension_base, metadata: &raw mut metadata };
    let mut frame = XLA_FFI_CallFrame { extension_start: (&raw mut extension).cast(), ..empty_frame() };
    // SAFETY: by the caller. With this extension, a handler reads nothing else of the frame but the table.
    unsafe { take_error(handler(&raw mut frame)) }?;
    Ok((metadata.api_version.major_version, metadata.api_version.minor_version))
}

impl ForeignFunctions for Registry {
    /// A later registration replaces an earlier one, and programs that are loaded keep theirs.
    unsafe fn register_handlers(&self, target: &str, stages: XLA_FFI_Handler_Bundle) -> Result<()> {
        let refusal = |why: &dyn std::fmt::Display| Error::invalid(format_args!("the handler of {target:?} {why}"));
        let execute = stages.execute.ok_or_else(|| refusal(&"is null"))?;
        // SAFETY: by the caller.
        let (major, minor) = unsafe { version(execute) }.map_err(|error| refusal(&format_args!("failed: {error}")))?;
        if major != XLA_FFI_API_MAJOR || minor < OLDEST_MINOR_VERSION {
            return Err(refusal(&format_args!(
                "is built for version {major}.{minor} of XLA's FFI, but Tenon serves 0.{OLDEST_MINOR_VERSION} and later minor versions"
            )));
        }
        self.handlers.lock().insert(target.into(), Handlers { stages, minor_version: minor });
        Ok(())
    }

    unsafe fn register_type(&self, name: &str, id: Option<i64>, deleter: Deleter) -> Result<i64> {
        let mut types = self.types.lock();
        // A library keeps one id per type, however many runtimes it registers with. An id hashed from the name is the
        // same in every plugin, and far from the small ids that XLA assigns.
        let known = types.iter().find(|(known, ..)| known == name).map(|&(_, id, _)| id);
        let id = id.or(known).unwrap_or((xxh3_64(name.as_bytes()) >> 2 | 1 << 61) as i64);
        if let Some((other, taken, _)) = types.iter().find(|(other, taken, _)| (other == name) != (*taken == id)) {
            let message = format_args!("the type {name:?} cannot have the number {id}, since {other:?} has {taken}");
            return Err(Error::new(ErrorCode::AlreadyExists, message));
        }
        if known.is_none() {
            types.push((name.into(), id, deleter));
        }
        Ok(id)
    }
}
