//! `tenon run`.

use std::path::PathBuf;

use tenon_loader::RunOptions;

use crate::array::Array;
use crate::error::Result;
use crate::numpy::Output;
use crate::program::{LoadedProgram, if_supported};
use crate::selection::Selection;
use crate::source::SourceOptions;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    source: SourceOptions,
    /// A .npy file for the next parameter, or a .npz archive for the next several
    #[arg(long, short, value_name = "X.npy")]
    input: Vec<PathBuf>,
    /// Save the results in a .npz archive, or a single one in a .npy file, instead of printing them
    #[arg(long, short, value_name = "Y.npz")]
    output: Option<PathBuf>,
}

pub fn execute(selection: &Selection, options: &Options) -> Result<String> {
    // A wrong destination is reported before the work, not after it.
    let output = options.output.as_deref().map(Output::new).transpose()?;
    let program = LoadedProgram::compile(selection.client()?, &options.source, &options.input)?;
    if let (Some(output), Some(shapes)) = (&output, if_supported(program.executable.outputs())?) {
        output.check_count(shapes.len())?;
    }

    let arguments = program.read_arguments(&options.input)?;
    let results = program.run(&arguments.iter().collect::<Vec<_>>(), &RunOptions::new())?;
    drop(arguments);
    let results = results.into_iter().map(|result| Array::download(&result)).collect::<Result<Vec<_>>>()?;

    let describe = |(index, array): (usize, &Array)| format!("result {index}: {}\n{array}\n", array.shape);
    match output {
        Some(output) => output.write(&results).map(|()| String::new()),
        None => Ok(results.iter().enumerate().map(describe).collect::<Vec<_>>().join("\n")),
    }
}
