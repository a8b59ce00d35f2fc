//! What a client and a machine that is only described have in common.

use tenon_ir::MemorySpace;
use tenon_sdk::{ClientOptions, DeviceInfo, Result, Topology, Value};

use crate::convert::memory_kind;
use crate::device::Backend;
use crate::job::Described;
use crate::settings::Settings;

pub(crate) struct Platform {
    pub name: &'static str,
    pub version: String,
    pub settings: Settings,
}

impl Platform {
    pub fn new<B: Backend>(options: &ClientOptions) -> Result<Self> {
        Ok(Self { name: B::PLATFORM, version: version(), settings: Settings::read(options, B::OPTIONS)? })
    }

    /// The devices as `process` sees them.
    pub fn topology(&self, devices: &[Described], process: usize) -> Topology {
        let describe = |(id, device): (usize, &Described)| {
            let mut info = DeviceInfo::new(&device.kind);
            info.process_index = device.process;
            info.memories = MemorySpace::ALL.map(memory_kind).into();
            let attributes = device.attributes.iter().cloned();
            info.attributes = attributes.map(|it| (it.name, Value::String(it.value))).collect();
            // JAX pairs an accelerator with a CPU device by this.
            info.attributes.push(("colocation_id".into(), Value::Integer(id as i64)));
            info
        };
        let mut topology = Topology::new(self.name, &self.version, devices.iter().enumerate().map(describe).collect());
        topology.process_index = process as u32;
        topology
    }
}

/// The release and the linker's build id, so that a host's cache tells any two builds apart.
fn version() -> String {
    let release = concat!("Tenon ", env!("CARGO_PKG_VERSION"));
    match buildid::build_id() {
        Some(id) => id.iter().take(8).fold(format!("{release}, build "), |text, byte| format!("{text}{byte:02x}")),
        None => release.to_owned(),
    }
}
