//! Runs PTX on the host, and checks what a GPU would let pass.
//!
//! Text is parsed (`syntax`), lowered to basic blocks of simple operations (`decode`, `program`) and run one wave per
//! operation (`execute`) on memory that remembers who touched each byte (`memory`).
//!
//! - Whether two accesses race depends on the synchronization between them, never on the order in which they ran here.
//! - A kernel touches only memory that has been checked, so a faulty one cannot harm the host.
//! - An instruction or modifier that is not understood fails the load.

mod decode;
mod execute;
mod matrix;
mod memory;
mod program;
pub mod rounding;
mod syntax;

use std::fmt;

pub use execute::{Counts, Launch};
pub use memory::{Earlier, Memory, Place, is_device_address};
pub use program::{Kernel, Module};

/// Something that a kernel or a copy did wrong.
#[derive(Debug)]
pub struct Finding {
    pub fault: Fault,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    OutOfBounds,
    UseAfterFree,
    WrongDevice,
    Misaligned,
    Uninitialized,
    Race,
    DivergentBarrier,
    AbsentLane,
    BadFragment,
    Trap,
    Timeout,
}

impl Fault {
    pub fn because(self, detail: impl Into<String>) -> Box<Finding> {
        Box::new(Finding { fault: self, detail: detail.into() })
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let name = match self.fault {
            Fault::OutOfBounds => "out of bounds",
            Fault::UseAfterFree => "use after free",
            Fault::WrongDevice => "wrong device",
            Fault::Misaligned => "misaligned access",
            Fault::Uninitialized => "uninitialized read",
            Fault::Race => "race",
            Fault::DivergentBarrier => "divergent barrier",
            Fault::AbsentLane => "absent lane",
            Fault::BadFragment => "bad fragment",
            Fault::Trap => "trap",
            Fault::Timeout => "timeout",
        };
        write!(formatter, "{name}: {}", self.detail)
    }
}

pub type Checked<T = ()> = Result<T, Box<Finding>>;
