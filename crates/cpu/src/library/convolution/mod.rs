//! Convolutions: [`direct`] ones as contractions, and 3 by 3 ones by [`winograd`]'s method where that is faster.

mod direct;
mod input;
mod phase;
mod winograd;

use tenon_ir::{Convolution, TensorType};
use tenon_runtime::device::DeviceError;

use self::direct::Direct;
use self::winograd::Winograd;
use super::Fusible;
use super::contraction::{Context, MicroKernels};
use crate::isa::Isa;

/// The types are those of the input, the filter and the output.
pub fn prepare(
    convolution: &Convolution,
    types: [&TensorType; 3],
    kernels: &'static MicroKernels,
    isa: Isa,
    context: Context,
) -> Result<Box<dyn Fusible>, DeviceError> {
    let direct = Direct::new(convolution, types, kernels, isa, context)?;
    Ok(match Winograd::new(convolution, types, kernels, isa, context) {
        Some(winograd) if winograd.cycles() < direct.cycles() => Box::new(winograd),
        _ => Box::new(direct),
    })
}
