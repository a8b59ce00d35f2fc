//! Sparse optimizers that update embedding tables in place: SGD, Adagrad, row-wise Adagrad and Adam.
//! `docs/embeddings.md` specifies the custom call.
//!
//! This crate is internal to Tenon and makes no promise of stability.
//!
//! # Invariants
//!
//! - Lookups are sorted by row, so a row gets one step, from one thread or GPU thread group, with the sum of all its
//!   gradients. The order of that sum depends on the input alone.
//! - Whatever can fail comes before the first write to a table.
//! - No memory is taken in proportion to a table.

pub mod cpu;
pub mod gpu;
pub mod table;
pub mod update;

include!(concat!(env!("OUT_DIR"), "/kernel_library.rs"));
