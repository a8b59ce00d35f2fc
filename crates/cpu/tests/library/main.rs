//! The library's routines against the reference evaluator, on every instruction set that this processor has.

mod harness;
#[path = "../../../../tests/cases/library/mod.rs"]
mod library;
mod narrow;
