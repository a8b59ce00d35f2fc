//! Custom calls that the host serves, with handlers written against XLA's foreign function interface.
//!
//! A handler is native code, and is trusted like any other library. The pointers that it passes to the table are null
//! or what the interface says they are, which the safety comments here call *the handler's contract*.

mod attributes;
mod invocation;
mod registry;
mod resources;
mod table;
mod threads;

use tenon_compiler::plan::{Plan, Step};
use tenon_ir::{CustomCall, ElementType, Operation, TensorType};
use tenon_sdk::abi::ffi::*;
use tenon_sdk::{Error, Result};

use self::attributes::Attributes;
pub(crate) use self::invocation::Invocation;
use self::registry::Handlers;
pub(crate) use self::registry::REGISTRY;
use self::resources::State;
pub(crate) use self::resources::{Resources, States};

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum Stage {
    Instantiate = XLA_FFI_ExecutionStage_INSTANTIATE,
    Prepare = XLA_FFI_ExecutionStage_PREPARE,
    Initialize = XLA_FFI_ExecutionStage_INITIALIZE,
    Execute = XLA_FFI_ExecutionStage_EXECUTE,
}

/// Whether a target is one of those to which JAX lowers `pure_callback`, `debug.print` and their kin.
fn is_python_callback(target: &str) -> bool {
    let name = target.strip_prefix("xla_ffi_").map(|rest| rest.strip_prefix("partitioned_").unwrap_or(rest));
    matches!(name, Some("python_cpu_callback" | "python_gpu_callback"))
}

/// One custom call of a loaded program.
pub(crate) struct Call {
    target: String,
    handlers: Handlers,
    attributes: Attributes,
    /// The element type and dimensions of the operands, then of the results.
    arrays: Vec<(XLA_FFI_DataType, Vec<i64>)>,
    pub operands: usize,
    /// Its handler takes arrays as NumPy has them: in the host's memory, with a whole byte for a narrower element.
    pub takes_host_arrays: bool,
    /// What the handler of the first stage has left for the others.
    state: State,
}

impl Call {
    /// Finds the handlers, and takes the call through its first stage.
    pub fn new(call: &CustomCall, operands: &[TensorType]) -> Result<Self> {
        let takes_host_arrays = is_python_callback(&call.target);
        let array = |ty: &TensorType| {
            Ok((data_type(ty.element, takes_host_arrays)?, ty.shape.iter().map(|&size| size as i64).collect()))
        };
        let call = Self {
            target: call.target.clone(),
            handlers: REGISTRY.handlers(&call.target)?,
            attributes: Attributes::new(&call.configuration)?,
            arrays: operands.iter().chain(&call.results).map(array).collect::<Result<_>>()?,
            operands: operands.len(),
            takes_host_arrays,
            state: State::default(),
        };
        let mut invocation = Invocation::on_load(&call);
        // SAFETY: this stage has no buffers, and the invocation lives until it is over.
        unsafe { invocation.start(Stage::Instantiate, None) }.wait()?;
        drop(invocation);
        Ok(call)
    }

    /// Whether it runs a Python function, rather than a library's own code.
    pub fn is_callback(&self) -> bool {
        self.takes_host_arrays || self.target.starts_with("xla_buffer_python_")
    }

    pub fn has(&self, stage: Stage) -> bool {
        self.handlers.of(stage).is_some()
    }
}

/// Refuses a plan with a custom call that nothing serves.
pub(crate) fn check_targets(plan: &Plan) -> Result<()> {
    for step in &plan.steps {
        if let Step::Host { operation, location, .. } = step
            && let Operation::CustomCall(call) = &operation.operation
            && let Err(error) = REGISTRY.handlers(&call.target)
        {
            return Err(Error::new(error.code(), format_args!("{error}, at {location}")));
        }
    }
    Ok(())
}

/// Tenon gives each narrower element a byte, and most handlers expect them packed.
fn data_type(element: ElementType, allows_unpacked: bool) -> Result<XLA_FFI_DataType> {
    use ElementType::*;
    Ok(match element {
        Bool => XLA_FFI_DataType_PRED,
        I8 => XLA_FFI_DataType_S8,
        I16 => XLA_FFI_DataType_S16,
        I32 => XLA_FFI_DataType_S32,
        I64 => XLA_FFI_DataType_S64,
        U8 => XLA_FFI_DataType_U8,
        U16 => XLA_FFI_DataType_U16,
        U32 => XLA_FFI_DataType_U32,
        U64 => XLA_FFI_DataType_U64,
        F8E3M4 => XLA_FFI_DataType_F8E3M4,
        F8E4M3 => XLA_FFI_DataType_F8E4M3,
        F8E4M3Fn => XLA_FFI_DataType_F8E4M3FN,
        F8E4M3Fnuz => XLA_FFI_DataType_F8E4M3FNUZ,
        F8E4M3B11Fnuz => XLA_FFI_DataType_F8E4M3B11FNUZ,
        F8E5M2 => XLA_FFI_DataType_F8E5M2,
        F8E5M2Fnuz => XLA_FFI_DataType_F8E5M2FNUZ,
        F8E8M0Fnu => XLA_FFI_DataType_F8E8M0FNU,
        Bf16 => XLA_FFI_DataType_BF16,
        F16 => XLA_FFI_DataType_F16,
        F32 => XLA_FFI_DataType_F32,
        F64 => XLA_FFI_DataType_F64,
        C64 => XLA_FFI_DataType_C64,
        C128 => XLA_FFI_DataType_C128,
        Token => XLA_FFI_DataType_TOKEN,
        I2 if allows_unpacked => XLA_FFI_DataType_S2,
        I4 if allows_unpacked => XLA_FFI_DataType_S4,
        U2 if allows_unpacked => XLA_FFI_DataType_U2,
        U4 if allows_unpacked => XLA_FFI_DataType_U4,
        F4E2M1Fn if allows_unpacked => XLA_FFI_DataType_F4E2M1FN,
        _ => {
            return Err(Error::unsupported(format_args!(
                "a foreign function cannot take or give elements of {element}"
            )));
        }
    })
}
