//! Programs that every backend must run as the reference evaluator does. A backend's test includes this module, and has
//! `compile`, `fault` and `fault_against` in its `harness`.

pub mod attention;
pub mod comparison;
mod elementwise;
pub mod generator;
mod products;
mod random;
pub mod storage;
mod sums;
