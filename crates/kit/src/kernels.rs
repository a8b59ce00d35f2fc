//! Asking a device for kernels, and launching them on safe references.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use tenon_compiler::plan::Routine;
use tenon_compiler::{OpSet, WholeOperation};
use tenon_runtime::device::{Address, DeviceError, Loaded, Queue, Work};

use crate::backend::{copy, guarded};
use crate::memory::Block;
use crate::{Device, Result, translate};

/// Tells the compiler which operations the device has kernels for.
pub(crate) struct DeviceOpSet<D>(pub Arc<D>);

impl<D: Device> OpSet for DeviceOpSet<D> {
    fn offers(&self, operation: &WholeOperation) -> bool {
        translate::call(operation).is_some_and(|call| self.0.kernel(&call).is_some())
    }
}

impl<D: Device> fmt::Debug for DeviceOpSet<D> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the kernels of {}", D::PLATFORM)
    }
}

/// The kernels of one plan.
pub(crate) struct Kernels<D: Device> {
    /// First, so that they are dropped before the device.
    kernels: Vec<Prepared<D::Kernel>>,
    device: Arc<D>,
}

struct Prepared<K> {
    kernel: K,
    operand_bytes: Vec<usize>,
    result_bytes: Vec<usize>,
}

impl<D: Device> Kernels<D> {
    pub fn new(device: &Arc<D>, routines: &[Routine]) -> Result<Self, DeviceError> {
        let prepare = |routine: &Routine| {
            let Routine::Operation(whole) = routine else {
                return Err(DeviceError::Bug("a plan for an op set has a routine of another kind".into()));
            };
            // A portable program is planned for one device, and may then run on another.
            let missing =
                || DeviceError::Unsupported(format!("`{}` on this {}", whole.operation.name(), device.kind()));
            let kernel = translate::call(whole).and_then(|call| device.kernel(&call)).ok_or_else(missing)?;
            let [operand_bytes, result_bytes] =
                [&whole.operands, &whole.results].map(|types| types.iter().map(|ty| ty.bytes()).collect());
            Ok(Prepared { kernel, operand_bytes, result_bytes })
        };
        Ok(Self { kernels: routines.iter().map(prepare).collect::<Result<_, _>>()?, device: Arc::clone(device) })
    }
}

impl<D: Device> Loaded for Kernels<D> {
    fn queue(&self) -> Box<dyn Queue + '_> {
        Box::new(self)
    }
}

impl<D: Device> Queue for &Kernels<D> {
    unsafe fn submit(&mut self, sequence: &[Work]) -> Result<(), (usize, DeviceError)> {
        // SAFETY: by the caller.
        let start = |work: &Work| unsafe {
            match *work {
                Work::Launch { routine, ref buffers, .. } => {
                    self.launch(routine, &buffers.iter().map(|buffer| buffer.address).collect::<Vec<_>>())
                }
                Work::Copy { from, to, bytes } => copy(&*self.device, from, to, bytes),
            }
        };
        sequence.iter().enumerate().try_for_each(|(position, work)| start(work).map_err(|error| (position, error)))
    }

    fn finish(&mut self) -> Pin<Box<dyn Future<Output = Result<(), DeviceError>> + Send + '_>> {
        Box::pin(async { guarded(|| self.device.synchronize()) })
    }
}

impl<D: Device> Kernels<D> {
    /// # Safety
    ///
    /// As for [`Queue::submit`].
    unsafe fn launch(&self, routine: usize, buffers: &[Address]) -> Result<(), DeviceError> {
        let (device, Prepared { kernel, operand_bytes, result_bytes }) = (&*self.device, &self.kernels[routine]);
        let (inputs, outputs) = buffers.split_at(operand_bytes.len());
        let sized = || inputs.iter().zip(operand_bytes).chain(outputs.iter().zip(result_bytes)).enumerate();
        // For the buffers that cannot be lent as they are: one that is empty, and an operand that is also a result.
        let mut substitutes: Vec<Option<D::Memory>> = buffers.iter().map(|_| None).collect();
        let launched = guarded(|| {
            for (position, (&address, &bytes)) in sized() {
                if bytes == 0 {
                    substitutes[position] = Some(device.allocate(1)?);
                } else if position < inputs.len() && outputs.contains(&address) {
                    let copy = substitutes[position].insert(device.allocate(bytes)?);
                    // SAFETY: by the caller the block lives and nothing else writes it, and it is not yet lent to
                    // write.
                    device.copy(unsafe { Block::shared(address, bytes) }, copy, bytes)?;
                }
            }
            let (mut operands, mut results) = (Vec::new(), Vec::new());
            for ((position, (&address, &bytes)), substitute) in sized().zip(&mut substitutes) {
                if position < inputs.len() {
                    // SAFETY: by the caller the block lives and nothing else writes it, and it is no result.
                    operands.push(substitute.as_ref().unwrap_or_else(|| unsafe { Block::shared(address, bytes) }));
                } else {
                    assert!(bytes == 0 || !buffers[inputs.len()..position].contains(&address), "results are apart");
                    // SAFETY: by the caller the block lives and nothing else uses it, and it is lent only here.
                    results.push(substitute.as_mut().unwrap_or_else(|| unsafe { Block::exclusive(address, bytes) }));
                }
            }
            device.launch(kernel, &operands, &mut results)
        });
        let has_substitutes = substitutes.iter().any(Option::is_some);
        launched.and(if has_substitutes { guarded(|| device.synchronize()) } else { Ok(()) })
    }
}
