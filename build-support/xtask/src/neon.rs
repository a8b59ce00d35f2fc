//! NEON kernels on a processor that lacks them.

use anyhow::{Context, Result};

use crate::workspace::{self, Run, cargo, command};

/// Few, since each launch is a round trip to the emulator.
const SEEDS: &str = "0..300";

/// Runs the CPU backend's compile-and-run tests with their kernels under `qemu-aarch64`.
pub fn test(arguments: &[String]) -> Result<()> {
    let harness = workspace::target()?.join("neon-emulator");
    let mut compiler = command("aarch64-linux-gnu-gcc");
    compiler.args(["-O2", "-Wall", "-Werror", "-static", "crates/cpu/tests/programs/emulator.c", "-o"]).arg(&harness);
    compiler.run().context("this needs Debian's gcc-aarch64-linux-gnu and qemu-user, or their like")?;
    let mut tests = cargo(&["test", "--release", "--test", "programs", "--", "programs::"]);
    tests.env("TENON_TEST_SEEDS", std::env::var_os("TENON_TEST_SEEDS").unwrap_or(SEEDS.into()));
    tests.env("TENON_TEST_EMULATED", harness).args(arguments).run()
}
