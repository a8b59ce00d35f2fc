//! Functions, their instructions and values, and the module around them.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::{Devices, Dimensions, Literal, Operation, Sharding, TensorType, Tiling, Values};

/// A parameter or an instruction's result, within one [`Function`]. Values are numbered in order of definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) u32);

impl Value {
    /// The position in a table of [`Function::value_count`] entries.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where an instruction came from. Both parts are text from the user's program.
///
/// All locations compare equal, so that two functions are equal when they compute alike.
#[derive(Clone, Debug, Default)]
pub struct Location {
    /// The user's name for it, such as `jit(step)/attention/dot_general`.
    pub name: Option<Arc<str>>,
    /// A place in a file, such as `model.py:12:4`.
    pub source: Option<Arc<str>>,
}

impl PartialEq for Location {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Location {}

impl Hash for Location {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.name, &self.source) {
            (Some(name), Some(source)) => write!(formatter, "{} ({})", source.escape_debug(), name.escape_debug()),
            (Some(only), None) | (None, Some(only)) => write!(formatter, "{}", only.escape_debug()),
            (None, None) => formatter.write_str("an unknown location"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    pub operation: Operation,
    pub operands: Values,
    pub results: Values,
    pub location: Location,
}

/// A closed, well-typed list of instructions. Make one with a [`Builder`](crate::Builder).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function {
    pub(crate) parameters: Vec<Value>,
    pub(crate) instructions: Vec<Instruction>,
    pub(crate) results: Vec<Value>,
    /// For each value, its type and the instruction that defines it, unless it is a parameter.
    pub(crate) values: Vec<(TensorType, Option<u32>)>,
    pub(crate) has_side_effect: bool,
    /// The levels of functions within this one.
    pub(crate) nesting: u32,
}

impl Function {
    pub fn parameters(&self) -> &[Value] {
        &self.parameters
    }

    pub fn instructions(&self) -> &[Instruction] {
        &self.instructions
    }

    pub fn results(&self) -> &[Value] {
        &self.results
    }

    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    pub fn ty(&self, value: Value) -> &TensorType {
        &self.values[value.index()].0
    }

    pub fn parameter_types(&self) -> impl ExactSizeIterator<Item = &TensorType> {
        self.parameters.iter().map(|&value| self.ty(value))
    }

    pub fn result_types(&self) -> impl ExactSizeIterator<Item = &TensorType> {
        self.results.iter().map(|&value| self.ty(value))
    }

    /// The position of the instruction that defines `value`, unless it is a parameter.
    pub fn position(&self, value: Value) -> Option<usize> {
        self.values[value.index()].1.map(|position| position as usize)
    }

    /// The instruction that defines `value`, unless it is a parameter.
    pub fn definition(&self, value: Value) -> Option<&Instruction> {
        self.position(value).map(|position| &self.instructions[position])
    }

    /// The contents of `value`, if it is a constant.
    pub fn constant(&self, value: Value) -> Option<&Literal> {
        match &self.definition(value)?.operation {
            Operation::Constant(literal) => Some(literal),
            _ => None,
        }
    }

    /// The scalar that fills `value`, if it is a constant of one element or a broadcast of one.
    pub fn splat(&self, mut value: Value) -> Option<&Literal> {
        loop {
            let instruction = self.definition(value)?;
            match &instruction.operation {
                Operation::Constant(literal) if literal.ty().elements() == 1 => return Some(literal),
                Operation::Broadcast { .. } => value = instruction.operands[0],
                _ => return None,
            }
        }
    }

    pub fn has_side_effect(&self) -> bool {
        self.has_side_effect
    }

    /// The same instructions, giving other values.
    pub fn with_results(&self, results: &[Value]) -> Self {
        Self { results: results.into(), ..self.clone() }
    }

    /// Wraps this function in an `Arc`, reusing `earlier` if the two are equal. Most passes leave most nested functions
    /// unchanged, and dropping the copy while it is in the cache costs far less than dropping the original later.
    pub fn in_place_of(self, earlier: &Arc<Self>) -> Arc<Self> {
        if self == **earlier { earlier.clone() } else { Arc::new(self) }
    }

    /// For each value, how often it is an operand or a result.
    pub fn use_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.value_count()];
        let operands = self.instructions.iter().flat_map(|instruction| &instruction.operands);
        operands.chain(&self.results).for_each(|value| counts[value.index()] += 1);
        counts
    }
}

/// A kind of memory that every device offers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum MemorySpace {
    #[default]
    Device,
    PinnedHost,
    UnpinnedHost,
}

impl MemorySpace {
    pub const ALL: [Self; 3] = [Self::Device, Self::PinnedHost, Self::UnpinnedHost];

    /// The name that PJRT hosts know it by.
    pub fn name(self) -> &'static str {
        match self {
            Self::Device => "device",
            Self::PinnedHost => "pinned_host",
            Self::UnpinnedHost => "unpinned_host",
        }
    }
}

/// What a program says about one of its parameters, beyond the type.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parameter {
    pub space: MemorySpace,
    /// The argument's axes in memory, slowest first, unless it is row-major.
    pub layout: Option<Dimensions>,
    /// The caller may give the argument's memory away.
    pub donated: bool,
    /// The result that should take a donated argument's memory, if the program names one.
    pub preferred_result: Option<usize>,
    /// What the program asks for, until it is partitioned.
    pub sharding: Option<Sharding>,
    /// Set by the partitioner, after which the parameter's type is that of one shard.
    pub tiling: Tiling,
}

/// A whole program.
#[derive(Clone, Debug)]
pub struct Module {
    /// Text from the user's program.
    pub name: String,
    pub main: Function,
    /// One for each parameter of `main`.
    pub parameters: Vec<Parameter>,
    /// One for each result of `main`.
    pub result_spaces: Vec<MemorySpace>,
    /// One for each result of `main`, as [`Parameter::layout`].
    pub result_layouts: Vec<Option<Dimensions>>,
    /// One for each result of `main`: what the program asks for, until it is partitioned.
    pub result_shardings: Vec<Option<Sharding>>,
    /// One for each result of `main`. Set by the partitioner, after which a result's type is that of one shard.
    pub result_tilings: Vec<Tiling>,
    pub devices: Devices,
    /// The operations for which the partitioner gathered an operand, having no way to run them on its shards.
    pub gathers: Vec<(&'static str, Location)>,
}

impl Module {
    /// A module for one device that keeps everything on the device and donates nothing.
    pub fn new(name: impl Into<String>, main: Function) -> Self {
        let parameters = vec![Parameter::default(); main.parameters.len()];
        let result_spaces = vec![MemorySpace::Device; main.results.len()];
        let result_tilings = vec![Tiling::Replicated; main.results.len()];
        let (result_shardings, devices, gathers) = (vec![None; main.results.len()], Devices::ONE, Vec::new());
        let result_layouts = vec![None; main.results.len()];
        Self {
            name: name.into(),
            main,
            parameters,
            result_spaces,
            result_layouts,
            result_shardings,
            result_tilings,
            devices,
            gathers,
        }
    }
}
