//! XLA's foreign function interface: the frame that a handler is called with, and the table that it calls back through.
//!
//! Handlers in C and C++ include XLA's own `xla/ffi/api/c_api.h`, so `include/tenon/pjrt.h` leaves these out. A
//! struct's [`OLDEST_SIZE`](crate::Versioned::OLDEST_SIZE) is what its writer puts in `struct_size`, which for some
//! ends before the last field.

mod frame;
mod table;

pub use frame::*;
pub use table::*;
