//! The floating-point mode of a thread: rounding, flushing of subnormal numbers, and traps.
//!
//! A host may have any mode, often because it loaded a library that was built with `-ffast-math`. A plugin's code
//! starts in the default one, and so do the threads that it starts, since they inherit it.

use std::cell::Cell;

use register::{DEFAULT, FLUSH, read, write};

thread_local! {
    /// The mode in which the host called in on this thread.
    static HOST_MODE: Cell<u64> = const { Cell::new(DEFAULT) };
}

/// Puts the thread's mode and [`HOST_MODE`] back as they were.
struct Restore {
    mode: u64,
    host_mode: u64,
}

impl Drop for Restore {
    fn drop(&mut self) {
        HOST_MODE.set(self.host_mode);
        set(self.mode);
    }
}

fn set(mode: u64) {
    if read() != mode {
        write(mode);
    }
}

/// Runs a plugin's code in the default mode, and then restores the host's.
pub(crate) fn with_default<T>(work: impl FnOnce() -> T) -> T {
    let restore = Restore { mode: read(), host_mode: HOST_MODE.get() };
    if restore.mode != DEFAULT {
        HOST_MODE.set(restore.mode);
        write(DEFAULT);
    }
    work()
}

/// Runs a host callback in the host's own mode. Any change that the callback makes to the mode is undone afterwards.
pub fn with_hosts<T>(work: impl FnOnce() -> T) -> T {
    let restore = Restore { mode: read(), host_mode: HOST_MODE.replace(DEFAULT) };
    set(restore.host_mode);
    work()
}

/// Whether this thread treats subnormal numbers as zero.
pub fn is_flushing() -> bool {
    read() & FLUSH != 0
}

/// Runs `work` with subnormal operands and results treated as zero if `flush` is set, and kept otherwise.
///
/// Rust assumes the default mode when it folds constants, so `work` must be right whether or not a given number is
/// flushed.
pub fn with_flushing<T>(flush: bool, work: impl FnOnce() -> T) -> T {
    let _restore = Restore { mode: read(), host_mode: HOST_MODE.get() };
    set(if flush { DEFAULT | FLUSH } else { DEFAULT });
    work()
}

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    /// MXCSR with every trap masked.
    pub const DEFAULT: u64 = 0x1f80;
    /// Flush-to-zero for results, and denormals-are-zero for operands.
    pub const FLUSH: u64 = 0x8040;
    /// The other bits only record exceptions.
    const CONTROL: u32 = 0xffc0;

    fn whole() -> u32 {
        let mut bits = 0u32;
        // SAFETY: it stores four bytes into `bits`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack)) };
        bits
    }

    pub fn read() -> u64 {
        (whole() & CONTROL).into()
    }

    pub fn write(mode: u64) {
        let bits = whole() & !CONTROL | mode as u32;
        // SAFETY: no reserved bit is set. Tenon's own code runs only in the default mode, or with flushing added.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    pub const DEFAULT: u64 = 0;
    /// FPCR.FZ covers both operands and results.
    pub const FLUSH: u64 = 1 << 24;

    pub fn read() -> u64 {
        let mode;
        // SAFETY: any program may read FPCR.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack)) };
        mode
    }

    pub fn write(mode: u64) {
        // SAFETY: no reserved bit is set. Tenon's own code runs only in the default mode, or with flushing added.
        unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
    }
}

/// Other processors keep the host's mode.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub const DEFAULT: u64 = 0;
    pub const FLUSH: u64 = 0;

    pub fn read() -> u64 {
        DEFAULT
    }

    pub fn write(_: u64) {}
}
