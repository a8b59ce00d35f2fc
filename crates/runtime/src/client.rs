//! A session with a backend's devices.

use std::sync::Arc;

use tenon_ir::MemorySpace;
use tenon_sdk::{ClientOptions, CompileOptions, Error, ErrorCode, Memory, MemoryStats, Result, Topology, Upload};

use crate::archive::Archive;
use crate::buffer::Buffer;
use crate::contents::Contents;
use crate::convert::memory_space;
use crate::device::Backend;
use crate::executable::Executable;
use crate::memory::{Block, DeviceState};
use crate::platform::Platform;
use crate::settings::Log;

/// The devices that a backend opened, and the settings that it opened them with.
pub struct Client {
    pub(crate) platform: Platform,
    /// Not empty.
    pub(crate) devices: Vec<Arc<DeviceState>>,
}

impl Client {
    pub(crate) fn open<B: Backend>(options: &ClientOptions) -> Result<Self> {
        let platform = Platform::new::<B>(options)?;
        let Platform { name, version, settings } = &platform;
        let devices = B::open(&settings.device)?.into_iter().enumerate();
        let devices: Vec<_> = devices.map(|(id, device)| Arc::new(DeviceState::new(&platform, id, device))).collect();
        if devices.is_empty() {
            return Err(Error::new(ErrorCode::Unavailable, format_args!("{name} found no device")));
        }
        settings.log.write(Log::Info, format_args!("opened {name} ({version}), devices: {}", devices.len()));
        Ok(Self { platform, devices })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.devices.iter().for_each(|device| device.scheduler.close());
    }
}

impl tenon_sdk::Client for Client {
    type Buffer = Buffer;
    type Executable = Executable;

    fn topology(&self) -> Topology {
        self.platform.topology(self.devices.iter().map(|state| (state.device.kind(), state.device.attributes())))
    }

    fn borrows_host_memory(&self, memory: Memory) -> bool {
        let space = memory_space(memory.kind);
        space != MemorySpace::PinnedHost && self.devices[memory.device].device.is_host_addressable(space)
    }

    fn upload(&self, source: Upload<'_>, memory: Memory) -> Result<Buffer> {
        let (owner, shape) = (&self.devices[memory.device], source.shape().clone());
        let block = Block::upload(owner, memory_space(memory.kind), source)?;
        Ok(Buffer::new(owner, memory.kind, shape, Contents::Present(Arc::new(block))))
    }

    fn copy(&self, source: &Buffer, memory: Memory) -> Result<Buffer> {
        source.copy(&self.devices[memory.device], memory.kind)
    }

    fn compile(&self, program: &[u8], options: &CompileOptions) -> Result<Executable> {
        Executable::compile(self, program.to_vec(), options, &[])
    }

    fn deserialize(&self, bytes: &[u8], options: Option<&CompileOptions>) -> Result<Executable> {
        let archive = Archive::read(bytes, self.platform.name)?;
        let options = options.cloned().map_or_else(|| CompileOptions::decode(&archive.options), Ok)?;
        Executable::compile(self, archive.program, &options, &archive.code)
    }

    fn memory_stats(&self, device: usize) -> Option<MemoryStats> {
        Some(self.devices[device].memory_stats())
    }
}
