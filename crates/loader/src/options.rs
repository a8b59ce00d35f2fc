//! Builders for the options of a client, a compilation and a run.

use prost::{Message, Oneof};

use crate::{Attributes, Device, Value};

/// The options of a new client or topology. Each plugin has its own; Tenon's take the place of environment variables.
#[derive(Clone, Debug, Default)]
pub struct ClientOptions {
    pub(crate) values: Attributes,
}

impl ClientOptions {
    /// No options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets one option, such as `threads`.
    #[must_use]
    pub fn set(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.values.insert(name.to_owned(), value.into());
        self
    }
}

/// The options of a compilation. By default a program is for the client's first device.
#[derive(Clone, Debug)]
pub struct CompileOptions {
    replicas: u32,
    partitions: u32,
    device: Option<i32>,
    portable: bool,
    overrides: Attributes,
}

impl Default for CompileOptions {
    fn default() -> Self {
        Self { replicas: 1, partitions: 1, device: None, portable: false, overrides: Attributes::new() }
    }
}

impl CompileOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Compiles for this one device.
    #[must_use]
    pub fn device(self, device: &Device) -> Self {
        self.device_id(device.id())
    }

    /// Compiles for the one device with this id, which may be a [`Topology`](crate::Topology)'s.
    #[must_use]
    pub fn device_id(self, id: i32) -> Self {
        Self { replicas: 1, partitions: 1, device: Some(id), portable: false, ..self }
    }

    /// Compiles for whichever one device each run names with [`RunOptions::device`].
    #[must_use]
    pub fn portable(self) -> Self {
        Self { replicas: 1, partitions: 1, device: None, portable: true, ..self }
    }

    /// Runs this many copies of the program, on the first devices.
    #[must_use]
    pub fn replicas(self, replicas: u32) -> Self {
        Self { replicas, device: None, portable: false, ..self }
    }

    /// Spreads each copy over this many of the first devices.
    #[must_use]
    pub fn partitions(self, partitions: u32) -> Self {
        Self { partitions, device: None, portable: false, ..self }
    }

    /// Sets an option of the plugin's compiler, as JAX's `compiler_options` does. A list is passed as text.
    #[must_use]
    pub fn set(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.overrides.insert(name.to_owned(), value.into());
        self
    }

    /// The serialized `CompileOptionsProto` that plugins read.
    pub fn to_bytes(&self) -> Vec<u8> {
        let assign = |id: i32| AssignmentMessage {
            replicas: 1,
            partitions: 1,
            columns: vec![ColumnMessage { ids: vec![id.into()] }],
        };
        let build = BuildMessage {
            device_ordinal: -1,
            replicas: self.replicas.into(),
            partitions: self.partitions.into(),
            partitioned: self.partitions > 1,
            assignment: self.device.map(assign),
        };
        let entry = |(name, value): (&String, &Value)| {
            let value = match value {
                Value::Bool(value) => Override::Bool(*value),
                Value::Integer(value) => Override::Integer(*value),
                Value::Float(value) => Override::Float((*value).into()),
                Value::String(_) | Value::Integers(_) => Override::String(value.to_string()),
            };
            EntryMessage { name: name.clone(), value: Some(OverrideMessage { value: Some(value) }) }
        };
        let overrides = self.overrides.iter().map(entry).collect();
        OptionsMessage { build: Some(build), portable: self.portable, overrides }.encode_to_vec()
    }
}

/// The options of a run.
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    pub(crate) device: Option<Device>,
    pub(crate) kept: Vec<i64>,
    pub(crate) callbacks: crate::callbacks::Callbacks,
}

impl RunOptions {
    /// The defaults: the device that the program was compiled for, and donation as the program says.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs on this device: any one for a portable program, and otherwise one of the program's own.
    #[must_use]
    pub fn device(self, device: &Device) -> Self {
        Self { device: Some(device.clone()), ..self }
    }

    /// Keeps this argument usable even if the program marks its parameter as donated.
    #[must_use]
    pub fn keep(mut self, parameter: usize) -> Self {
        self.kept.push(parameter as i64);
        self
    }
}

#[derive(Message)]
struct OptionsMessage {
    #[prost(message, optional, tag = "3")]
    build: Option<BuildMessage>,
    #[prost(bool, tag = "4")]
    portable: bool,
    #[prost(message, repeated, tag = "7")]
    overrides: Vec<EntryMessage>,
}

#[derive(Message)]
struct BuildMessage {
    #[prost(int64, tag = "1")]
    device_ordinal: i64,
    #[prost(int64, tag = "4")]
    replicas: i64,
    #[prost(int64, tag = "5")]
    partitions: i64,
    #[prost(bool, tag = "6")]
    partitioned: bool,
    #[prost(message, optional, tag = "9")]
    assignment: Option<AssignmentMessage>,
}

#[derive(Message)]
struct AssignmentMessage {
    #[prost(int32, tag = "1")]
    replicas: i32,
    #[prost(int32, tag = "2")]
    partitions: i32,
    #[prost(message, repeated, tag = "3")]
    columns: Vec<ColumnMessage>,
}

#[derive(Message)]
struct ColumnMessage {
    #[prost(int64, repeated, tag = "1")]
    ids: Vec<i64>,
}

#[derive(Message)]
struct EntryMessage {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    value: Option<OverrideMessage>,
}

#[derive(Message)]
struct OverrideMessage {
    #[prost(oneof = "Override", tags = "1, 2, 3, 4")]
    value: Option<Override>,
}

#[derive(Oneof)]
enum Override {
    #[prost(string, tag = "1")]
    String(String),
    #[prost(bool, tag = "2")]
    Bool(bool),
    #[prost(int64, tag = "3")]
    Integer(i64),
    #[prost(double, tag = "4")]
    Float(f64),
}
