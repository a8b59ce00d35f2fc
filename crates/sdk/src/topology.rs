//! A platform's devices and memories, as data.

use std::fmt;

use crate::Attributes;

/// The devices of a client. A device's id is its position in [`Self::devices`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Topology {
    /// The name by which hosts know the platform. JAX chooses its lowering rules by it.
    pub platform_name: String,
    /// Free text that changes whenever compiled programs may. Hosts put it in their cache keys.
    pub platform_version: String,
    /// This process's position in the job.
    pub process_index: u32,
    /// The devices of every process.
    pub devices: Vec<DeviceInfo>,
    /// Facts about the machine as a whole.
    pub attributes: Attributes,
}

impl Topology {
    /// A topology of one process, with no attributes.
    pub fn new(platform_name: &str, platform_version: &str, devices: Vec<DeviceInfo>) -> Self {
        let (platform_name, platform_version) = (platform_name.to_owned(), platform_version.to_owned());
        Self { platform_name, platform_version, process_index: 0, devices, attributes: Vec::new() }
    }
}

/// One device of a [`Topology`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The model, such as `cpu` or a GPU's product name.
    pub kind: String,
    /// The process that can use the device.
    pub process_index: u32,
    /// The device's memories, each kind at most once. The first is its default.
    pub memories: Vec<MemoryKind>,
    /// The vendor's facts about the device.
    pub attributes: Attributes,
    /// How a host shows the device to a programmer, as Python's `repr` does. The default is `PLATFORM:ID`.
    pub label: Option<String>,
    /// The driver's number for the device. The default is its position among the devices of its process.
    pub hardware_id: Option<u32>,
}

impl DeviceInfo {
    /// A device of process 0 with only [`MemoryKind::Device`].
    pub fn new(kind: &str) -> Self {
        let (kind, memories) = (kind.to_owned(), vec![MemoryKind::Device]);
        Self { kind, process_index: 0, memories, attributes: Vec::new(), label: None, hardware_id: None }
    }
}

/// A kind of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// The device's own memory.
    Device,
    /// Host memory that the device can reach directly.
    PinnedHost,
    /// Ordinary host memory.
    UnpinnedHost,
}

impl MemoryKind {
    /// The name by which hosts know it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Device => "device",
            Self::PinnedHost => "pinned_host",
            Self::UnpinnedHost => "unpinned_host",
        }
    }
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// Where a buffer lives: one memory of one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Memory {
    /// The device's id.
    pub device: usize,
    /// Which of its memories.
    pub kind: MemoryKind,
}

impl Memory {
    /// The memory of this kind on this device.
    pub const fn new(device: usize, kind: MemoryKind) -> Self {
        Self { device, kind }
    }
}

/// The counters of a device's allocator. Leave `None` those that it does not keep.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Bytes in live allocations.
    pub bytes_in_use: u64,
    /// The most that has been in use at once.
    pub peak_bytes_in_use: Option<u64>,
    /// How many allocations have been made.
    pub allocations: Option<u64>,
    /// The largest allocation made.
    pub largest_allocation: Option<u64>,
    /// The most that may be in use.
    pub bytes_limit: Option<u64>,
    /// Bytes that the allocator holds, in use or not.
    pub pool_bytes: Option<u64>,
}
