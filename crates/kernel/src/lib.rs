//! A fused kernel before scheduling: an iteration space, index maps, a scalar body, reductions and small inner loops.
//!
//! This crate is internal to Tenon and makes no promise of stability.
//!
//! A [`Kernel`] runs its body once at each position of its grid. It says which loops are free to run in any order,
//! and nothing about lanes, threads or tiles: each backend chooses those. A CPU spreads the grid over its threads and
//! puts one loop across its vector lanes. A GPU can give a grid position to a block, a [`Statement::For`] to the
//! block's threads, and local buffers to its shared memory.
//!
//! # Invariants
//!
//! - Every load and store is within its buffer. Nothing checks this at run time.
//! - No grid position touches a cell that another writes, and the same holds for the iterations of one `For`,
//!   except by [`Update`].
//! - A value is visible from its definition to the end of its block. Constants are visible everywhere.
//! - Every operation is total: none traps, even on the garbage in an inactive lane.

#![forbid(unsafe_code)]

mod builder;
mod index;
pub mod interpret;
mod kernel;
pub mod math;
mod operation;
mod print;
mod prune;
mod simplify;

pub use builder::Builder;
pub use index::{Axis, Index, Term};
pub use kernel::*;
pub use operation::{Binary, Cell, Comparison, Scalar, Unary};
