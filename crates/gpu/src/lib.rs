//! The backend for any GPU: it writes a plan's routines as source in one C dialect, and runs them through a driver.
//!
//! This crate is internal to Tenon and makes no promise of stability.
//!
//! # Invariants
//!
//! - Nothing here asks which vendor it runs on. A GPU is described by an [`Architecture`], and the few things that the
//!   vendors spell differently are in `kernels/cuda` and `kernels/rocm`.
//! - Nothing that a user named reaches the source.

mod codegen;
mod device;
pub mod driver;
mod library;
mod translate;

pub use device::GpuBackend;
pub use library::TuningTable;
pub use program::Architecture;
use tenon_kernel_api::gpu::unit;
pub use tenon_kernel_api::gpu::{Registry, program};
pub use translate::{target, translate};

include!(concat!(env!("OUT_DIR"), "/kernel_library.rs"));
