//! Writes a function that calls hand-written templates, and launches it.

use super::program::{Argument, Pointer};
use super::unit::{Launch, THREADS, Unit, index_types};

/// The start of one of the routine's buffers.
pub fn buffer(index: usize) -> Pointer {
    Pointer::Buffer { index, offset: 0 }
}

/// A builder for a `__global__` function and its arguments.
#[derive(Clone)]
pub struct Function {
    parameters: Vec<(String, Argument)>,
    body: String,
}

impl Function {
    /// `sizes` bound every position and counter that it uses.
    pub fn new(sizes: impl IntoIterator<Item = usize>) -> Self {
        Self { parameters: Vec::new(), body: index_types(sizes) }
    }

    /// Memory that the function only reads, or only writes.
    pub fn pointer(self, ty: &str, name: &str, pointer: Pointer) -> Self {
        self.unrestricted_pointer(ty, &format!("__restrict__ {name}"), pointer)
    }

    /// A pointer without `__restrict__`, for memory whose accesses must not move across barriers.
    pub fn unrestricted_pointer(mut self, ty: &str, name: &str, pointer: Pointer) -> Self {
        self.parameters.push((format!("{ty}* {name}"), Argument::Pointer(pointer)));
        self
    }

    /// An integer parameter. Launches that differ only in its value share one compiled function.
    pub fn integer(mut self, name: &str, value: usize) -> Self {
        self.parameters.push((format!("u64 wide_{name}"), Argument::Integer(value as u64)));
        self.line(&format!("const Index {name} = wide_{name};"))
    }

    pub fn line(mut self, line: &str) -> Self {
        self.body += &format!("  {line}\n");
        self
    }

    /// Defines a lambda whose parameters are all of type `Index`.
    pub fn lambda(self, name: &str, parameters: &[&str], body: &str) -> Self {
        let parameters: Vec<_> = parameters.iter().map(|name| format!("Index {name}")).collect();
        self.line(&format!("const auto {name} = [=]({}) {{ {body} }};", parameters.join(", ")))
    }

    pub fn launch(self, unit: &mut Unit, blocks: usize, threads: usize) {
        self.launch_with_shared_memory(unit, blocks, threads, 0);
    }

    /// The function gets `bytes` of dynamic shared memory.
    pub fn launch_with_shared_memory(self, unit: &mut Unit, blocks: usize, threads: usize, bytes: usize) {
        unit.launch_with_shared_memory(Launch { blocks, threads, parameters: self.parameters, body: self.body }, bytes);
    }

    /// Launches a thread for each of `items`.
    pub fn launch_each(self, unit: &mut Unit, items: usize) {
        self.launch(unit, items.div_ceil(THREADS), THREADS);
    }
}
