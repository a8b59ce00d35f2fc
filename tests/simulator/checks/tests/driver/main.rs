//! Tests of the stand-ins through the vendors' C interfaces. `cargo xtask test simulator` runs them.

mod blas;
mod collectives;
mod harness;
mod instructions;
mod kernel_bugs;
mod matrices;
mod probes;
mod programs;
mod streams;
