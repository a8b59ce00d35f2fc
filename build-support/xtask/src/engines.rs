//! The environment of the benchmarks that run other inference engines.

use std::fs;

use anyhow::{Context, Result};

use crate::python::Environment;
use crate::workspace::{Run, command};

/// The scripts in `benchmarks/` that need it.
pub const BENCHMARKS: [&str; 2] = ["engines", "decoding"];
/// torchax fails on later versions of PyTorch.
const PROGRAMS: [&str; 4] = ["python=3.12", "pip", "pytorch-cpu=2.9", "llama.cpp=*=cpu*"];
const PACKAGES: [&str; 7] = ["jax", "flax", "gguf", "onnx", "onnxruntime", "optax", "transformers"];
/// These would bring another PyTorch, and OpenVINO's telemetry.
const WITHOUT_DEPENDENCIES: [&str; 2] = ["torchax", "openvino"];

pub fn environment() -> Result<Environment> {
    let (environment, wanted) =
        (Environment::named("engines")?, [&PROGRAMS[..], &PACKAGES, &WITHOUT_DEPENDENCIES].concat().join(" "));
    let stamp = environment.folder.join("installed.txt");
    if !fs::read_to_string(&stamp).is_ok_and(|installed| installed == wanted) {
        let mut create = command("micromamba");
        create.args(["create", "--quiet", "--yes", "--channel=conda-forge", "--prefix"]).arg(&environment.folder);
        create.args(PROGRAMS).run().context("the other engines are installed with micromamba")?;
        environment.pip("install").args(PACKAGES).run()?;
        environment.pip("install").arg("--no-deps").args(WITHOUT_DEPENDENCIES).run()?;
        fs::write(stamp, wanted)?;
    }
    Ok(environment)
}
