//! `PJRT_TopologyDescription`: a client's machine or one known by name, and compiling for either.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use prost::Message;
use tenon_abi::*;

use super::device::DescriptionHandle;
use super::entry::serve;
use super::executable::{ExecutableHandle, read_program};
use super::initialize;
use super::pointer::{Handle, Pointers, bytes, give_bytes, parts, string, text};
use super::value::{self, RawAttributes};
use crate::{Attributes, ClientOptions, CompileOptions, Error, Plugin, Result, Topology, Value};

const SPEC_TYPE_URL: &str = "type.googleapis.com/tenon.TopologyRecipe";

type Compiler = Box<dyn Fn(&[u8], &CompileOptions) -> Result<ExecutableHandle> + Send + Sync>;

pub(super) struct TopologyHandle {
    pub(super) platform_name: String,
    pub(super) platform_version: String,
    /// Indexed by id. Never resized, since the host holds the addresses.
    pub(super) descriptions: Vec<Arc<DescriptionHandle>>,
    raw_descriptions: Pointers<PJRT_DeviceDescription>,
    attributes: RawAttributes,
    memory_kind_ids: Vec<i32>,
    fingerprint: u64,
    compiler: Compiler,
    /// `None` for a client's topology, which the host only borrows.
    spec: Option<TopologySpec>,
}

impl Handle for TopologyHandle {
    type Raw = PJRT_TopologyDescription;
    const NAME: &'static str = "topology";
}

impl TopologyHandle {
    pub(super) fn new(topology: &Topology, compiler: Compiler) -> Self {
        let describe = |(id, info)| Arc::new(DescriptionHandle::new(&topology.platform_name, id, info));
        let descriptions: Vec<_> = topology.devices.iter().enumerate().map(describe).collect();
        let kinds = topology.devices.iter().flat_map(|device| &device.memories);
        let mut memory_kind_ids: Vec<_> = kinds.map(|&kind| kind as i32).collect();
        memory_kind_ids.sort_unstable();
        memory_kind_ids.dedup();
        // The platform's version is part of it, so it need not be the same in another build.
        let mut hasher = DefaultHasher::new();
        let Topology { platform_name, platform_version, devices, attributes, .. } = topology;
        format!("{:?}", (platform_name, platform_version, devices, attributes)).hash(&mut hasher);
        Self {
            platform_name: platform_name.clone(),
            platform_version: platform_version.clone(),
            raw_descriptions: descriptions.iter().map(|description| description.as_raw()).collect(),
            descriptions,
            attributes: RawAttributes::new(attributes.clone()),
            memory_kind_ids,
            fingerprint: hasher.finish(),
            compiler,
            spec: None,
        }
    }

    fn create<P: Plugin>(name: &str, values: Attributes) -> Result<Self> {
        initialize::<P>()?;
        let spec = TopologySpec { name: name.to_owned(), options: values.iter().map(SpecOption::new).collect() };
        let machine = P::machine(name, &ClientOptions { values, store: None })?;
        let topology = machine.topology();
        let compiler = move |program: &[u8], options: &_| machine.compile(program, options).map(ExecutableHandle::from);
        Ok(Self { spec: Some(spec), ..Self::new(&topology, Box::new(compiler)) })
    }

    fn serialize(&self) -> Result<Vec<u8>> {
        let unnamed = || Error::unsupported("only a topology that was created by name can be serialized");
        let spec = Some(self.spec.clone().ok_or_else(unnamed)?);
        let message = TopologyMessage {
            platform_name: self.platform_name.clone(),
            platform_version: self.platform_version.clone(),
            contents: Some(AnyMessage { type_url: SPEC_TYPE_URL.into(), spec }),
        };
        Ok(message.encode_to_vec())
    }

    fn deserialize<P: Plugin>(bytes: &[u8]) -> Result<Self> {
        let foreign = || Error::invalid("these bytes are not a topology that this plugin serialized");
        let message = TopologyMessage::decode(bytes).map_err(|_| foreign())?;
        let contents = message.contents.filter(|contents| contents.type_url == SPEC_TYPE_URL).ok_or_else(foreign)?;
        let TopologySpec { name, options } = contents.spec.unwrap_or_default();
        let topology = Self::create::<P>(&name, options.into_iter().map(SpecOption::read).collect())?;
        if topology.platform_name != message.platform_name {
            let (theirs, ours) = (message.platform_name, topology.platform_name);
            return Err(Error::invalid(format_args!("the topology is one of {theirs:?}, not of {ours:?}")));
        }
        Ok(topology)
    }
}

pub(super) fn install<P: Plugin>(api: &mut PJRT_Api) {
    serve(&mut api.PJRT_TopologyDescription_Create, |args| {
        // SAFETY: the host's contract.
        let (name, values) = unsafe {
            let name = string(args.topology_name, args.topology_name_size, "topology's name")?;
            (name, value::read(args.create_options, args.num_options)?)
        };
        args.topology = TopologyHandle::create::<P>(name, values)?.into_raw();
        Ok(())
    });
    serve(&mut api.PJRT_TopologyDescription_Deserialize, |args| {
        // SAFETY: the host's contract.
        let serialized = unsafe { bytes(args.serialized_topology, args.serialized_topology_size, "topology") }?;
        args.topology = TopologyHandle::deserialize::<P>(serialized)?.into_raw();
        Ok(())
    });
    serve(&mut api.PJRT_TopologyDescription_Destroy, |args| {
        // SAFETY: the host's contract; it gives up a topology that it created. A client's stays the client's.
        unsafe {
            if TopologyHandle::borrow(args.topology).is_ok_and(|topology| topology.spec.is_some()) {
                drop(TopologyHandle::take(args.topology));
            }
        }
        Ok(())
    });
    method!(api.PJRT_TopologyDescription_Serialize, |topology: &TopologyHandle, args| {
        (
            args.serialized_bytes,
            args.serialized_bytes_size,
            args.serialized_topology,
            args.serialized_topology_deleter,
        ) = give_bytes(topology.serialize()?);
        Ok(())
    });
    method!(api.PJRT_TopologyDescription_PlatformName, |topology: &TopologyHandle, args| {
        (args.platform_name, args.platform_name_size) = text(&topology.platform_name);
        Ok(())
    });
    method!(api.PJRT_TopologyDescription_PlatformVersion, |topology: &TopologyHandle, args| {
        (args.platform_version, args.platform_version_size) = text(&topology.platform_version);
        Ok(())
    });
    method!(api.PJRT_TopologyDescription_Attributes, |topology: &TopologyHandle, args| {
        (args.attributes, args.num_attributes) = topology.attributes.parts();
        Ok(())
    });
    method!(api.PJRT_TopologyDescription_GetDeviceDescriptions, |topology: &TopologyHandle, args| {
        (args.descriptions, args.num_descriptions) = topology.raw_descriptions.parts();
        Ok(())
    });
    method!(api.PJRT_TopologyDescription_GetMemorySpaceKindIds, |topology: &TopologyHandle, args| {
        (args.memory_space_kind_ids, args.num_memory_space_kind_ids) = parts(&topology.memory_kind_ids);
        Ok(())
    });
    method!(api.PJRT_TopologyDescription_Fingerprint, |topology: &TopologyHandle, args| {
        args.fingerprint = topology.fingerprint;
        Ok(())
    });
    // The optional client is ignored: it is meant for autotuning, which no plugin of this SDK does.
    method!(api.PJRT_Compile, |topology: &TopologyHandle, args| {
        // SAFETY: the host's contract.
        let (code, options) = unsafe { read_program(args.program, args.compile_options, args.compile_options_size) }?;
        args.executable = (topology.compiler)(code, &options)?.into_raw();
        Ok(())
    });
}

/// XLA's `PjRtTopologyDescriptionProto`, which is what jaxlib takes a serialized topology for.
#[derive(Message)]
struct TopologyMessage {
    #[prost(string, tag = "2")]
    platform_name: String,
    #[prost(string, tag = "3")]
    platform_version: String,
    #[prost(message, optional, tag = "9")]
    contents: Option<AnyMessage>,
}

#[derive(Message)]
struct AnyMessage {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(message, optional, tag = "2")]
    spec: Option<TopologySpec>,
}

/// The name and options that the host created the topology with, from which any later release can create it again.
#[derive(Clone, Message)]
struct TopologySpec {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, repeated, tag = "2")]
    options: Vec<SpecOption>,
}

/// A list of integers, unless one of the other fields is set.
#[derive(Clone, Message)]
struct SpecOption {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, optional, tag = "2")]
    text: Option<String>,
    #[prost(int64, optional, tag = "3")]
    integer: Option<i64>,
    #[prost(float, optional, tag = "4")]
    float: Option<f32>,
    #[prost(bool, optional, tag = "5")]
    switch: Option<bool>,
    #[prost(int64, repeated, tag = "6")]
    integers: Vec<i64>,
}

impl SpecOption {
    fn new((name, value): &(String, Value)) -> Self {
        let named = Self { name: name.clone(), ..Self::default() };
        match value.clone() {
            Value::String(text) => Self { text: Some(text), ..named },
            Value::Integer(integer) => Self { integer: Some(integer), ..named },
            Value::Float(float) => Self { float: Some(float), ..named },
            Value::Bool(switch) => Self { switch: Some(switch), ..named },
            Value::Integers(integers) => Self { integers, ..named },
        }
    }

    fn read(self) -> (String, Value) {
        let single = (self.text.map(Value::String).or(self.integer.map(Value::Integer)))
            .or(self.float.map(Value::Float))
            .or(self.switch.map(Value::Bool));
        (self.name, single.unwrap_or(Value::Integers(self.integers)))
    }
}
