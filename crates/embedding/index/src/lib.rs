//! The index utilities of table-batched embeddings: the bounds check, a radix sort, and the regrouping of lookups by
//! row. `docs/embeddings.md` specifies the custom calls.
//!
//! This crate is internal to Tenon and makes no promise of stability.
//!
//! # Invariants
//!
//! - No value in an operand is used as a position. The bounds check makes a repaired copy of the offsets and the
//!   indices, and this library and those above it go by that copy alone.
//! - The CPU and the GPUs give the same bits, for wrong input too.

pub mod bags;
mod calls;
pub mod cpu;
pub mod gpu;

include!(concat!(env!("OUT_DIR"), "/kernel_library.rs"));
