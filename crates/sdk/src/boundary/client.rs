//! `PJRT_Client`: its devices and memories.

use std::sync::Arc;

use tenon_abi::*;

use super::device::DeviceHandle;
use super::entry::serve;
use super::executable::ExecutableHandle;
use super::memory::MemoryHandle;
use super::pointer::{Handle, Pointers, null, text};
use super::topology::TopologyHandle;
use crate::fork::Mutex;
use crate::{AllDevices, Client, Error, KeyValueStore, LocalDevice, Memory, Result};

/// A client and everything that the host borrows from it. Buffers and executables share it, so their devices and
/// memories stay valid after the host destroys the client.
pub(super) struct ClientHandle<C> {
    pub(super) client: Arc<C>,
    /// Indexed by id. Never resized, since the host holds the addresses.
    devices: Vec<DeviceHandle<C>>,
    topology: TopologyHandle,
    process_index: i32,
    all_devices: Pointers<PJRT_Device>,
    local_devices: Pointers<PJRT_Device>,
    memories: Pointers<PJRT_Memory>,
    /// The devices together with their colocated CPU devices, listed on first use. A failure is not cached, since the
    /// user may fix its cause.
    with_partners: Mutex<Option<AllDevices>>,
    store: Option<KeyValueStore>,
}

impl<C> Handle for Arc<ClientHandle<C>> {
    type Raw = PJRT_Client;
    const NAME: &'static str = "client";
}

impl<C: Client> ClientHandle<C> {
    pub(super) fn new(client: C, store: Option<KeyValueStore>) -> Result<Self> {
        let topology = client.topology();
        let client = Arc::new(client);
        let compiler = Arc::clone(&client);
        let compile = move |program: &[u8], options: &_| {
            Ok(ExecutableHandle::unloaded(compiler.compile(program, options)?, Arc::clone(&compiler)))
        };
        let described = TopologyHandle::new(&topology, Box::new(compile));
        let (mut devices, mut local_count, mut memory_count) = (Vec::new(), 0, 0);
        for (id, info) in topology.devices.iter().enumerate() {
            let is_local = info.process_index == topology.process_index;
            if is_local && info.memories.is_empty() {
                return Err(Error::internal(format_args!("the plugin gave device {id} no memory")));
            }
            let kinds = if is_local { &info.memories[..] } else { &[] };
            let memories: Vec<_> =
                (memory_count..).zip(kinds).map(|(n, &kind)| MemoryHandle::new(n, Memory::new(id, kind))).collect();
            memory_count += memories.len() as i32;
            let description = Arc::clone(&described.descriptions[id]);
            devices.push(DeviceHandle::new(
                Arc::clone(&client),
                description,
                is_local.then(|| info.hardware_id.map_or(local_count, |id| id as i32)),
                memories,
            ));
            local_count += i32::from(is_local);
        }
        for device in &devices {
            device.memories.iter().for_each(|memory| memory.attach(device.as_raw()));
        }
        Ok(Self {
            client,
            topology: described,
            with_partners: Mutex::default(),
            store,
            process_index: topology.process_index as i32,
            all_devices: devices.iter().map(Handle::as_raw).collect(),
            local_devices: devices.iter().filter(|device| device.is_local()).map(Handle::as_raw).collect(),
            memories: devices.iter().flat_map(|device| &device.memories).map(Handle::as_raw).collect(),
            devices,
        })
    }

    pub(super) fn answer_all_devices(
        &self,
        api: &'static PJRT_Api,
        args: &mut PJRT_Tenon_Client_AllDevices_Args,
    ) -> Result<()> {
        let mut kept = self.with_partners.lock();
        let all = match &mut *kept {
            Some(all) => all,
            None => {
                let local = self.devices.iter().filter(|device| device.is_local());
                let local: Vec<_> =
                    local.map(|it| LocalDevice::new(it.as_raw(), it.id() as i64, it.is_cpu())).collect();
                kept.insert(AllDevices::new(api, args.client, &local)?)
            }
        };
        all.answer(args);
        Ok(())
    }

    /// The handle of a device that the plugin named.
    pub(super) fn device(&self, id: usize) -> Result<&DeviceHandle<C>> {
        self.devices.get(id).ok_or_else(|| Error::internal(format_args!("the plugin named the unknown device {id}")))
    }

    /// The handle of a memory that the plugin named.
    pub(super) fn memory(&self, memory: Memory) -> Result<&MemoryHandle> {
        let found = self.device(memory.device)?.memories.iter().find(|handle| handle.memory == memory);
        found.ok_or_else(|| Error::internal(format_args!("the plugin named the unknown memory {memory:?}")))
    }

    /// Checks a device that the host named, without following the pointer.
    pub(super) fn find_device(&self, raw: *mut PJRT_Device) -> Result<&DeviceHandle<C>> {
        match self.devices.iter().find(|device| device.as_raw() == raw) {
            Some(device) if device.is_local() => Ok(device),
            Some(device) => Err(Error::invalid(format_args!("device {} belongs to another process", device.id()))),
            None if raw.is_null() => Err(null("device")),
            None => Err(Error::invalid("the device belongs to another client")),
        }
    }

    /// Checks a memory that the host named, without following the pointer.
    pub(super) fn find_memory(&self, raw: *mut PJRT_Memory) -> Result<Memory> {
        match self.devices.iter().flat_map(|device| &device.memories).find(|memory| memory.as_raw() == raw) {
            Some(handle) => Ok(handle.memory),
            None if raw.is_null() => Err(null("memory")),
            None => Err(Error::invalid("the memory belongs to another client")),
        }
    }
}

pub(super) fn install<C: Client>(api: &mut PJRT_Api) {
    serve(&mut api.PJRT_Client_Destroy, |args| {
        // SAFETY: the host's contract; it gives the client up.
        if let Some(client) = unsafe { Arc::<ClientHandle<C>>::take(args.client) } {
            // The host's destructors run now, while it expects them, and not when its last buffer goes.
            client.devices.iter().flat_map(|device| &device.memories).for_each(MemoryHandle::release_user_data);
            client.store.iter().for_each(KeyValueStore::close);
        }
        Ok(())
    });
    method!(api.PJRT_Client_PlatformName, |client: &Arc<ClientHandle<C>>, args| {
        (args.platform_name, args.platform_name_size) = text(&client.topology.platform_name);
        Ok(())
    });
    method!(api.PJRT_Client_PlatformVersion, |client: &Arc<ClientHandle<C>>, args| {
        (args.platform_version, args.platform_version_size) = text(&client.topology.platform_version);
        Ok(())
    });
    method!(api.PJRT_Client_ProcessIndex, |client: &Arc<ClientHandle<C>>, args| {
        args.process_index = client.process_index;
        Ok(())
    });
    // JAX aborts unless this succeeds. It ends the process itself when another has failed.
    method!(api.PJRT_Client_UpdateGlobalProcessInfo, |client: &Arc<ClientHandle<C>>, args| {
        let _ = client;
        Ok(())
    });
    method!(api.PJRT_Client_Devices, |client: &Arc<ClientHandle<C>>, args| {
        (args.devices, args.num_devices) = client.all_devices.parts();
        Ok(())
    });
    method!(api.PJRT_Client_AddressableDevices, |client: &Arc<ClientHandle<C>>, args| {
        (args.addressable_devices, args.num_addressable_devices) = client.local_devices.parts();
        Ok(())
    });
    method!(api.PJRT_Client_AddressableMemories, |client: &Arc<ClientHandle<C>>, args| {
        (args.addressable_memories, args.num_addressable_memories) = client.memories.parts();
        Ok(())
    });
    method!(api.PJRT_Client_LookupDevice, |client: &Arc<ClientHandle<C>>, args| {
        let found = usize::try_from(args.id).ok().and_then(|id| client.devices.get(id));
        args.device = found.ok_or_else(|| Error::invalid(format_args!("no device has the id {}", args.id)))?.as_raw();
        Ok(())
    });
    method!(api.PJRT_Client_LookupAddressableDevice, |client: &Arc<ClientHandle<C>>, args| {
        let id = args.local_hardware_id;
        let found = client.devices.iter().find(|device| device.hardware_id == Some(id));
        let device = found.ok_or_else(|| Error::invalid(format_args!("no device has the hardware id {id}")))?;
        args.addressable_device = device.as_raw();
        Ok(())
    });
    method!(api.PJRT_Client_DefaultDeviceAssignment, |client: &Arc<ClientHandle<C>>, args| {
        let (replicas, partitions, room) = (args.num_replicas, args.num_partitions, args.default_assignment_size);
        let (needed, available) = (replicas as i64 * partitions as i64, client.devices.len());
        if replicas < 1 || partitions < 1 || needed as usize > available.min(room) {
            return Err(Error::invalid(format_args!(
                "cannot assign {replicas} replicas of {partitions} partitions to {available} devices in a list of {room}"
            )));
        }
        if args.default_assignment.is_null() {
            return Err(null("assignment"));
        }
        // SAFETY: the host's contract, and the list has room.
        (0..needed).for_each(|id| unsafe { args.default_assignment.add(id as usize).write(id as i32) });
        Ok(())
    });

    method!(api.PJRT_Client_TopologyDescription, |client: &Arc<ClientHandle<C>>, args| {
        args.topology = client.topology.as_raw();
        Ok(())
    });
}
