//! Finding, checking and initializing libtpu. Internal to Tenon.
//!
//! # Invariants
//!
//! - Nothing happens until it is called. [`chip_count`] and [`find`] only read files.
//! - libtpu is opened only after [`prepare_environment`], so on a machine with no chip it asks no metadata service.
//! - libtpu is initialized once, from whichever thread comes first. A failed attempt may be repeated.
//! - The lock on the chips is libtpu's. It alone takes it, and applies the settings that share chips among processes.

mod chips;
mod error;
mod holder;
mod library;
mod search;
mod trial;

pub use chips::{chip_count, prepare_environment};
pub use error::{Error, Result};
pub use library::Libtpu;
pub use search::{InstallSource, find};
pub use trial::trial_main;
