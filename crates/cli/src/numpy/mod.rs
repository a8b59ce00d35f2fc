//! NumPy's files: `.npy` for one array, and `.npz`, a zip archive of them.
//!
//! The header is parsed here because arrays of `ml_dtypes` have descriptors, such as `<V2` and `<f1`, that are outside
//! NumPy's own rules, and because an array is checked against its parameter before its elements are read.

mod dtype;
mod header;
mod read;
mod write;

pub use header::Header;
pub use read::{ArrayLocation, Input, ReadError};
pub use write::{Output, WriteError};

const _: () = assert!(cfg!(target_endian = "little"), "host byte order is taken to be little-endian");

const ARRAY_MAGIC: &[u8] = b"\x93NUMPY";

/// Whether a file starts like a zip archive, with members or without.
fn is_archive(start: &[u8]) -> bool {
    start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06")
}

pub fn is_numpy(start: &[u8]) -> bool {
    start.starts_with(ARRAY_MAGIC) || is_archive(start)
}
