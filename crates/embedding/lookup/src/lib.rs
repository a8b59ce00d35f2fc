//! Table-batched embeddings: many tables looked up and pooled in one call, and updated in place in another.
//! `docs/embeddings.md` specifies the custom calls.
//!
//! This crate is internal to Tenon and makes no promise of stability.
//!
//! # Invariants
//!
//! - Each table is an operand of its own, and all that describes the features is in attributes. So every size is known
//!   when a program is compiled, and only the indices and the offsets are left to check when it runs.
//! - A bag is summed in `f32`, in the order of its lookups, by one thread or GPU thread group.
//! - A call writes all of its results. One that is refused gives zeros, or its tables as they were.

mod calls;
mod cpu;
mod gpu;
mod layout;

include!(concat!(env!("OUT_DIR"), "/kernel_library.rs"));
