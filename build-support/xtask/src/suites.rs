//! The test suites that need nothing from other vendors.

use anyhow::{Result, ensure};

use crate::python::{Environment, Interpreter};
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
    let simulator = Simulator::prepare(interpreter)?;
    let mut python = simulator.command("python", Selection::default())?;
    // Unlike a path among the arguments, this gives way to one that the caller names.
    simulator.run(python.args(["-m", "pytest", "-q", "-o", "testpaths=tests/gpu"]).args(arguments))?;
    if !arguments.is_empty() {
        return Ok(());
    }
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

pub fn distributed(interpreter: &Interpreter, arguments: &[String]) -> Result<()> {
    let simulator = Simulator::prepare(interpreter)?;
    let mut python = simulator.command("python", Selection::default())?;
    simulator.run(python.args(["-m", "pytest", "-q", "-o", "testpaths=tests/distributed"]).args(arguments))
}

/// The environment has XLA's plugin and NVIDIA's libraries. On AMD, run the script with a Python that has XLA's for ROCm.
pub fn hardware(interpreter: &Interpreter, arguments: &[String]) -> Result<()> {
    let jax = format!("jax[cuda13]=={}", interpreter.jax_version());
    let (environment, release) = (interpreter.cached("hardware", &[&jax, "pytest"], "")?, workspace::build()?);
    environment.program("python").args(["tests/hardware/run.py", "--plugins"]).arg(release).args(arguments).run()
}

pub fn wheel(interpreter: &Interpreter) -> Result<()> {
    let environment = interpreter.empty("wheel")?;
    let jax = format!("jax=={}", interpreter.jax_version());
    let mut install = environment.pip("install");
    install.args([".", &jax, "optax"]).env("CARGO_TARGET_DIR", workspace::target()?).run()?;

    let package = environment.program("python").args(["-c", "import tenon; print(tenon.__path__[0])"]).read()?;
    for file in
        ["lib/libtenon_loader.so", "lib/libtenon_tpu_autoinit.so", "include/tenon/pjrt.h", "include/tenon/loader.h"]
    {
        ensure!(std::path::Path::new(&package).join(file).is_file(), "the wheel lacks tenon/{file}");
    }
    let plugins = environment.program("tenon").args(["plugins", "--json"]).read()?;
    for platform in ["cpu", "cuda", "rocm", "tpu"] {
        ensure!(plugins.contains(&format!("{package}/lib/libpjrt_tenon_{platform}.so")), "the command lists {plugins}");
    }
    environment.program("python").arg("examples/jax/train.py").env("JAX_PLATFORMS", "tenon_cpu").run()?;
    source_distribution(&environment)
}

/// Checks that it holds what a build needs beside Rust source. Building it would only repeat the wheel's build.
fn source_distribution(environment: &Environment) -> Result<()> {
    let script = "
import sys, tarfile, hatchling.build
print(*tarfile.open(f'{sys.argv[1]}/{hatchling.build.build_sdist(sys.argv[1])}').getnames())";
    environment.pip("install").arg("hatchling").run()?;
    let files = environment.program("python").args(["-c", script]).arg(&environment.folder).read()?;
    for file in
        [".cargo/config.toml", "Cargo.lock", "crates/gpu/kernels/cuda/dialect.cu", "plugins/rocm/src/bindings.rs"]
    {
        let is_file = |name: &str| name.split_once('/').is_some_and(|(_, rest)| rest == file);
        ensure!(files.split(' ').any(is_file), "the source distribution lacks {file}");
    }
    Ok(())
}
