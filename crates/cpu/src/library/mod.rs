//! The routines that are compiled ahead of time rather than generated: one for each [`LibraryCall`].
//!
//! No result depends on the number of threads. Fourier transforms choose their own instructions, whatever the [`Isa`].

mod axis;
mod contraction;
mod convolution;
mod fourier;
mod linear_algebra;
mod matrix;
mod ragged;
mod rearrange;
mod simd;
mod sort;
mod tasks;
mod top_k;
mod triangular;

use std::marker::PhantomData;

use num_complex::Complex;
use tenon_compiler::library::LibraryCall;
use tenon_ir::ElementType;
use tenon_runtime::device::{Address, DeviceError};

use self::contraction::MicroKernels;
pub(crate) use self::contraction::{BLOCK_DEPTH, Context, Hooks};
use self::rearrange::Rearrangement;
use self::top_k::TopK;
use crate::isa::Isa;
use crate::pool::Pool;

/// A library call, planned and ready to run. Several threads may run it at once.
pub trait Prepared: Send + Sync {
    /// # Safety
    ///
    /// `buffers` are those that the call describes. While this runs, nothing else writes them or reads the outputs.
    unsafe fn run(&self, buffers: &[Address], pool: &Pool) -> Result<(), DeviceError>;

    /// The memory that a run takes besides its buffers. Blocks that are sized for a core's cache are left out.
    fn scratch_bytes(&self, threads: usize) -> usize;
}

/// A matrix product or a convolution, which may have prologues and an epilogue.
pub(crate) trait Fusible: Send + Sync {
    /// For each operand and for the result, the distance between the rows of its kernel's tiles.
    fn pitches(&self) -> [usize; 3];

    fn scratch_bytes(&self) -> usize;

    /// # Safety
    ///
    /// As for [`Prepared::run`], where an array that has a kernel has the address 0. The hooks are those of the context.
    unsafe fn run(
        &self,
        arrays: [Address; 3],
        scalars: &[Address],
        hooks: &Hooks,
        pool: &Pool,
    ) -> Result<(), DeviceError>;
}

impl Prepared for Box<dyn Fusible> {
    unsafe fn run(&self, buffers: &[Address], pool: &Pool) -> Result<(), DeviceError> {
        let &[left, right, ref scalars @ .., product] = buffers else {
            return Err(DeviceError::Bug(format!("a product has only {} buffers", buffers.len())));
        };
        // SAFETY: By the caller.
        unsafe { Fusible::run(&**self, [left, right, product], scalars, &Hooks::default(), pool) }
    }

    fn scratch_bytes(&self, _: usize) -> usize {
        Fusible::scratch_bytes(&**self)
    }
}

fn unsupported(element: ElementType) -> DeviceError {
    DeviceError::Unsupported(format!("this library call on elements of type {element}"))
}

/// Also returns the sizes of an operand's elements and of the result's.
pub(crate) fn prepare_product(
    call: &LibraryCall,
    context: Context,
    isa: Isa,
) -> Result<(Box<dyn Fusible>, [usize; 2]), DeviceError> {
    let kernels = |element| MicroKernels::get(isa, element).ok_or_else(|| unsupported(element));
    let (product, kernels): (Box<dyn Fusible>, _) = match call {
        LibraryCall::MatrixProduct(call) => {
            let kernels = kernels(call.element)?;
            (Box::new(matrix::Product::new(call, kernels, isa, context)), kernels)
        }
        LibraryCall::Convolution { convolution, input, filter, output } => {
            let kernels = kernels(input.element)?;
            (convolution::prepare(convolution, [input, filter, output], kernels, isa, context)?, kernels)
        }
        other => return Err(DeviceError::Bug(format!("a {other} is no product"))),
    };
    Ok((product, [kernels.operand_bytes, kernels.sum_bytes]))
}

pub fn prepare(call: &LibraryCall, isa: Isa) -> Result<Box<dyn Prepared>, DeviceError> {
    if !isa.is_available() {
        return Err(DeviceError::Unavailable(format!("this processor cannot run {} code", isa.name())));
    }
    let kernels = |element| MicroKernels::get(isa, element).ok_or_else(|| unsupported(element));
    macro_rules! triangular {
        ($routine:ident, $options:expr, $ty:expr) => {{
            let kernels = kernels($ty.element.component())?;
            match $ty.element {
                ElementType::F32 => Box::new(triangular::$routine::<f32>::new($options, $ty, kernels, isa)),
                ElementType::F64 => Box::new(triangular::$routine::<f64>::new($options, $ty, kernels, isa)),
                ElementType::C64 => Box::new(triangular::$routine::<Complex<f32>>::new($options, $ty, kernels, isa)),
                ElementType::C128 => Box::new(triangular::$routine::<Complex<f64>>::new($options, $ty, kernels, isa)),
                other => return Err(unsupported(other)),
            }
        }};
    }
    Ok(match call {
        LibraryCall::MatrixProduct(_) | LibraryCall::Convolution { .. } => {
            Box::new(prepare_product(call, Context::default(), isa)?.0)
        }
        &LibraryCall::RaggedProduct { ref product, has_ragged_rows } => {
            let kernels = kernels(product.element)?;
            Box::new(ragged::RaggedProduct { whole: product.clone(), has_ragged_rows, kernels, isa })
        }
        LibraryCall::Attention(_) => return Err(DeviceError::Bug("a CPU computes attention in loops".into())),
        LibraryCall::Transpose { element_bytes, shape, permutation } => {
            Box::new(Rearrangement::transpose(*element_bytes, shape, permutation, isa))
        }
        LibraryCall::Sort(call) => Box::new(sort::Sorter::new(call)?),
        &LibraryCall::TopK { rows, length, k, key_bytes: 4 } => {
            Box::new(TopK::<u32> { rows, length, k, isa, key: PhantomData })
        }
        &LibraryCall::TopK { rows, length, k, .. } => Box::new(TopK::<u64> { rows, length, k, isa, key: PhantomData }),
        LibraryCall::Fft { fft, operand, result } => match operand.element.component() {
            ElementType::F32 => Box::new(fourier::Transform::<f32>::new(fft, operand, result)?),
            ElementType::F64 => Box::new(fourier::Transform::<f64>::new(fft, operand, result)?),
            other => return Err(unsupported(other)),
        },
        LibraryCall::LinearAlgebra { operation, operands } => linear_algebra::prepare(*operation, operands, isa)?,
        LibraryCall::Cholesky { lower, ty } => triangular!(Cholesky, *lower, ty),
        LibraryCall::TriangularSolve { solve, ty } => triangular!(Solve, *solve, ty),
    })
}
