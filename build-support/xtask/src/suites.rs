//! The test suites that need nothing from other vendors.

use anyhow::Result;

use crate::python::Interpreter;
use crate::sim::{Selection, Simulator};
use crate::workspace::{self, Run, cargo};

/// These share the release build with the other suites. Those of the CPU plugin and of the loader run the C hosts.
pub fn rust(arguments: &[String]) -> Result<()> {
    cargo(&["test", "--release", "--no-fail-fast"]).args(arguments).run()
}

pub fn jax(interpreter: &Interpreter, arguments: &[String]) -> Result<()> {
    let (environment, release) = (interpreter.development()?, workspace::build()?);
    eprintln!("Testing with JAX {}", interpreter.jax_version());
    let pytest =
        |arguments: &[String]| environment.python_on(&release).args(["-m", "pytest", "-q"]).args(arguments).run();
    pytest(arguments)?;
    if arguments.is_empty() { pytest(&["tests/embedding".into()]) } else { Ok(()) }
}

pub fn gpu(interpreter: &Interpreter, arguments: &[String]) -> Result<()> {
    simulated(interpreter, "tests/gpu", arguments)?;
    if !arguments.is_empty() {
        return Ok(());
    }
    let simulator = Simulator::prepare(interpreter)?;
    for (platform, no_blas) in [("tenon_cuda", false), ("tenon_rocm", true)] {
        for tests in ["tests/jax/test_user_cases.py", "tests/embedding"] {
            let mut python = simulator.command("python", Selection { no_blas, ..Selection::default() })?;
            python.envs([("TENON_TEST_PLATFORM", platform), ("TENON_GPU_POOL", "off"), ("TENON_CACHE_DIR", "off")]);
            simulator.run(python.args(["-m", "pytest", "-q", tests]))?;
        }
    }
    let mut cargo = simulator.command(cargo(&[]).get_program(), Selection::default())?;
    simulator.run(cargo.args(["test", "--release", "--test", "kernels"]))
}

/// Runs pytest on a folder, with the stand-in drivers in reach.
pub fn simulated(interpreter: &Interpreter, folder: &str, arguments: &[String]) -> Result<()> {
    let simulator = Simulator::prepare(interpreter)?;
    let mut python = simulator.command("python", Selection::default())?;
    // Unlike a path among the arguments, this gives way to one that the caller names.
    simulator.run(python.args(["-m", "pytest", "-q", "-o", &format!("testpaths={folder}")]).args(arguments))
}

/// The environment has XLA's plugin and NVIDIA's libraries. On AMD, run the script with a Python that has XLA's for ROCm.
pub fn hardware(interpreter: &Interpreter, arguments: &[String]) -> Result<()> {
    let jax = format!("jax[cuda13]=={}", interpreter.jax_version());
    let (environment, release) = (interpreter.cached("hardware", &[&jax, "pytest"], "")?, workspace::build()?);
    environment.program("python").args(["tests/hardware/run.py", "--plugins"]).arg(release).args(arguments).run()
}
