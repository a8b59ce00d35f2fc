//! The BLAS-like building blocks of the factorizations. All their `unsafe` code is here.

mod engine;
mod matrix;
mod scalar;
mod vectors;

pub use engine::{Engine, Operand};
pub use matrix::{List, Matrix, Workspace};
pub use scalar::{Real, Scalar, divide, power_of_two, rotation};

pub type Result<T = ()> = std::result::Result<T, tenon_runtime::device::DeviceError>;
