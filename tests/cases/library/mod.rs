//! Library calls that every backend must run as the reference evaluator does. A backend's test includes this module, and
//! has `check` in its `harness`.

pub mod arrays;
pub mod convolution;
mod fourier;
mod linear_algebra;
pub mod matrix;
mod order;
mod transpose;
mod triangular;
