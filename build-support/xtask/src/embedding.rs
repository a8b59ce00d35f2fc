//! The embeddings beside FBGEMM's, which needs PyTorch.

use std::process::Command;

use anyhow::Result;

use crate::python::Interpreter;
use crate::workspace::{self, Run};

fn python(interpreter: &Interpreter) -> Result<Command> {
    let jax = interpreter.jax("jax");
    let packages = ["--no-compile", &jax, "torch==2.14.0", "fbgemm-gpu-cpu==1.9.0", "pytest"];
    Ok(interpreter.cached("fbgemm", &packages, "")?.python_on(&workspace::build()?))
}

pub fn compare(interpreter: &Interpreter, arguments: &[String]) -> Result<()> {
    python(interpreter)?.args(["-m", "pytest", "-q", "-o", "testpaths=tests/fbgemm"]).args(arguments).run()
}

pub fn bench(interpreter: &Interpreter, arguments: &[String]) -> Result<()> {
    python(interpreter)?.arg("benchmarks/embedding_speed.py").args(arguments).run()
}
