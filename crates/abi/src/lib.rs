//! The PJRT C interface as plain Rust data: the function table, the extensions that Tenon serves, its own among them,
//! and in [`ffi`] what a foreign function sees. There is no logic here. `tenon-sdk` implements the interface and `tenon-loader` calls it.
//!
//! C names keep their spelling, and `include/tenon/pjrt.h` is generated from this crate.
//!
//! # Conventions
//!
//! - A function takes one pointer to its `_Args` struct, on which it is documented, and returns null or an error that
//!   the caller owns. The callee writes the fields marked "Out".
//! - Structs only ever grow at the end. The first field, `struct_size`, is where the writer's version ends, which is
//!   the end of its last field and not `sizeof`: see [`Versioned`].
//! - Strings come with a length and have no terminator.
//! - Enumerations are integers, because the other side may send a value that is newer than this crate.
//!   [`ElementType`] and [`ErrorCode`] are their checked counterparts.
//! - All-zero bytes are a valid value of every struct.

#![no_std]
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals, reason = "C names keep C spelling")]

#[macro_use]
mod versioning;

mod buffer;
mod client;
mod device;
mod distributed;
mod enums;
mod error;
mod event;
mod executable;
mod execute;
mod extensions;
/// cbindgen:ignore
pub mod ffi;
mod memory;
mod plugin;
mod shape;
mod table;
mod topology;
mod transfer;

pub use buffer::*;
pub use client::*;
pub use device::*;
pub use distributed::*;
pub use enums::{ElementType, ErrorCode};
pub use error::*;
pub use event::*;
pub use executable::*;
pub use execute::*;
pub use extensions::*;
pub use memory::*;
pub use plugin::*;
pub use shape::*;
pub use table::*;
pub use topology::*;
pub use transfer::*;
pub use versioning::{Arguments, Versioned};
