//! A compiled program, and matching the user's arrays to its parameters.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use tenon_loader::{Buffer, Client, ElementType, ErrorCode, Executable, Execution, RunOptions, Shape};

use crate::array::Array;
use crate::binding::bind;
use crate::error::{Error, Result};
use crate::numpy::{ArrayLocation, Header, Input};
use crate::source::{Source, SourceOptions};
use crate::table::{count, list};

pub struct LoadedProgram {
    path: PathBuf,
    source: Source,
    pub client: Client,
    pub executable: Executable,
    /// The parameter shapes, which only Tenon's plugins report. Other plugins get the arrays unchecked, and validate
    /// them themselves.
    pub parameters: Option<Vec<Shape>>,
    pub compile_time: Duration,
}

impl LoadedProgram {
    pub fn compile(client: Client, options: &SourceOptions, inputs: &[PathBuf]) -> Result<Self> {
        let (source, start) = (Source::read(options, inputs)?, Instant::now());
        let executable = source.load(&client)?;
        let compile_time = start.elapsed();
        let parameters = if_supported(executable.parameters())?;
        Ok(Self { path: options.file.clone(), source, client, executable, parameters, compile_time })
    }

    /// Uploads the arrays in these files, one for each parameter that is not a token.
    pub fn read_arguments(&self, paths: &[PathBuf]) -> Result<Vec<Buffer>> {
        let mut inputs = paths.iter().map(|path| Input::open(path)).collect::<Result<Vec<_>>>()?;
        let bindings = bind(&mut inputs, || self.source.parameter_names())?;
        self.check_count(&inputs)?;
        let mut arguments = Vec::new();
        for (input, position) in bindings {
            self.add_tokens(&mut arguments)?;
            let array = inputs[input].read(position, |place, header| self.accept(arguments.len(), place, header))?;
            arguments.push(self.client.upload_bytes(&array.bytes, &array.shape)?);
        }
        self.add_tokens(&mut arguments)?;
        Ok(arguments)
    }

    pub fn random_arguments(&self, seed: u64) -> Result<Vec<Buffer>> {
        let mut generator = fastrand::Rng::with_seed(seed);
        let upload = |shape| Ok(self.client.upload_bytes(&Array::random(shape, &mut generator)?.bytes, shape)?);
        self.parameters.iter().flatten().map(upload).collect()
    }

    /// Runs it to the end.
    pub fn run(&self, arguments: &[&Buffer], options: &RunOptions) -> Result<Vec<Buffer>> {
        let finish = |Execution { outputs, done, .. }| done.wait().map(|()| outputs);
        let outputs = self.executable.run_with(arguments, options).and_then(finish);
        outputs.map_err(|source| Error::Program { path: self.path.clone(), source })
    }

    fn parameter(&self, index: usize) -> Option<&Shape> {
        self.parameters.as_ref()?.get(index)
    }

    /// A token holds nothing, so the user gives no array for one.
    fn add_tokens(&self, arguments: &mut Vec<Buffer>) -> Result<()> {
        while let Some(token) = self.parameter(arguments.len()).filter(|shape| is_token(shape)) {
            arguments.push(self.client.upload_bytes(&[], token)?);
        }
        Ok(())
    }

    fn check_count(&self, inputs: &[Input]) -> Result<()> {
        let Some(parameters) = &self.parameters else { return Ok(()) };
        let expected: Vec<_> = parameters.iter().filter(|shape| !is_token(shape)).collect();
        let given: usize = inputs.iter().map(Input::array_count).sum();
        if given == expected.len() {
            return Ok(());
        }
        let files = inputs.iter().map(|input| format!("{} in {}", input.array_count(), input.path().display()));
        let files = if inputs.is_empty() { "name files with --input".into() } else { list(files) };
        let shapes = if expected.is_empty() { String::new() } else { format!(" ({})", list(&expected)) };
        Err(Error::Count {
            path: self.path.clone(),
            expected: count(expected.len(), "array") + &shapes,
            given: format!("{given} ({files})"),
        })
    }

    /// The shape to read an array as, if it suits the parameter.
    fn accept(&self, index: usize, place: &ArrayLocation, header: &Header) -> Result<Shape> {
        let (place, found) = (Box::new(place.clone()), header.to_string());
        match self.parameter(index).cloned() {
            Some(shape) if header.dtype.holds(shape.element_type) && header.dimensions == shape.dimensions => Ok(shape),
            Some(expected) => Err(Error::Mismatch { place, index, program: self.path.clone(), expected, found }),
            None => match header.dtype.element_type() {
                Some(element_type) => Ok(Shape::new(element_type, &header.dimensions)),
                None => Err(Error::Untyped { place, found }),
            },
        }
    }
}

fn is_token(shape: &Shape) -> bool {
    shape.element_type == ElementType::Token
}

/// The answer to a question that a plugin need not answer.
pub fn if_supported<T>(answer: tenon_loader::Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if error.code() == ErrorCode::Unimplemented => Ok(None),
        answer => Ok(Some(answer?)),
    }
}
