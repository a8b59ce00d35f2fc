//! The reduction kernels for collectives that use peer copies. Each is compiled when a collective first needs it.

use rustc_hash::FxHashMap;
use tenon_ir::{ElementType, Reduction};
use tenon_runtime::device::{Address, DeviceError, Progress};
use tenon_runtime::links::{Arithmetic, Fold};

use super::Machine;
use super::code::ModuleSource;
use super::loaded::{Module, load_module};
use crate::driver::{Handle, LaunchSize, Result};
use crate::unit::THREADS;

/// Enough blocks to fill any GPU. A grid-stride loop covers larger arrays.
const MAX_BLOCKS: usize = 4096;

/// The reduction kernels that a session has loaded.
pub(super) type Folds = FxHashMap<(Reduction, ElementType), (Handle, Module)>;

fn source(reduction: Reduction, element: ElementType) -> Result<String> {
    // Only unsigned arithmetic is defined to wrap.
    let is_ordered = matches!(reduction, Reduction::Minimum | Reduction::Maximum);
    let ty = match element {
        ElementType::I32 if is_ordered => "int",
        ElementType::I64 if is_ordered => "long long",
        ElementType::I32 | ElementType::U32 => "unsigned",
        ElementType::I64 | ElementType::U64 => "unsigned long long",
        ElementType::F32 => "float",
        ElementType::F64 => "double",
        other => return Err(DeviceError::Bug(format!("a reduction of {other} between devices"))),
    };
    let combined = match reduction {
        Reduction::Sum => "total + next",
        Reduction::Product => "total * next",
        Reduction::Minimum => "total < next || total != total ? total : next",
        Reduction::Maximum => "total > next || total != total ? total : next",
    };
    Ok(format!(
        "extern \"C\" __global__ void fold({ty}* to, const {ty}* from, long long elements, long long parts) {{
  for (long long at = blockIdx.x * {THREADS} + threadIdx.x; at < elements; at += gridDim.x * {THREADS}) {{
    {ty} total = from[at];
    for (long long part = 1; part < parts; part++) {{
      {ty} next = from[part * elements + at];
      total = {combined};
    }}
    to[at] = total;
  }}
}}
"
    ))
}

impl Machine {
    fn fold_kernel(&self, device: usize, reduction: Reduction, element: ElementType) -> Result<Handle> {
        let (session, gpu) = (self.session(device)?, &*self.slots[device].gpu);
        let mut folds = session.folds.lock();
        if let Some(&(function, _)) = folds.get(&(reduction, element)) {
            return Ok(function);
        }
        let source = source(reduction, element)?;
        let module = load_module(
            gpu,
            session,
            &ModuleSource::new(&source, &gpu.description().architecture, &self.settings)?,
            &[],
        )?;
        // SAFETY: the module is live, and of this context.
        let function =
            session.retry_after_trim(|| unsafe { session.context.function(module.handle.handle(), "fold") })?;
        folds.insert((reduction, element), (function, module));
        Ok(function)
    }
}

impl Arithmetic for Machine {
    unsafe fn fold(&self, device: usize, fold: Fold, from: Address, to: Address) -> Progress {
        let (session, function) = (self.session(device)?, self.fold_kernel(device, fold.reduction, fold.element)?);
        let blocks = fold.elements.div_ceil(THREADS).min(MAX_BLOCKS) as u32;
        let arguments = [to.0, from.0, fold.elements, fold.parts].map(|argument| argument as u64);
        let stream = session.compute.handle();
        // SAFETY: by the caller, and these are the kernel's parameters.
        let launch = || unsafe {
            session.context.launch(
                stream,
                function,
                LaunchSize { blocks, threads: THREADS as u32, shared_bytes: 0 },
                &arguments,
            )
        };
        session.retry_after_trim(launch)?;
        session.finish()
    }

    unsafe fn clear(&self, device: usize, to: Address, bytes: usize) -> Progress {
        let session = self.session(device)?;
        // SAFETY: by the caller.
        unsafe { session.context.clear(session.compute.handle(), to, bytes) }?;
        session.finish()
    }
}
