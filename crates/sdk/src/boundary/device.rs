//! `PJRT_Device` and `PJRT_DeviceDescription`.

use std::sync::Arc;

use tenon_abi::*;

use super::memory::MemoryHandle;
use super::pointer::{Handle, Pointers, text};
use super::value::RawAttributes;
use crate::{Client, DeviceInfo, Error};

pub(super) struct DescriptionHandle {
    id: usize,
    process_index: i32,
    kind: String,
    name: String,
    label: String,
    attributes: RawAttributes,
}

impl Handle for DescriptionHandle {
    type Raw = PJRT_DeviceDescription;
    const NAME: &'static str = "device description";
}

impl DescriptionHandle {
    pub(super) fn new(platform_name: &str, id: usize, info: &DeviceInfo) -> Self {
        let name = format!("{platform_name}:{id}");
        Self {
            id,
            process_index: info.process_index as i32,
            kind: info.kind.clone(),
            label: info.label.clone().unwrap_or_else(|| name.clone()),
            name,
            attributes: RawAttributes::new(info.attributes.clone()),
        }
    }
}

pub(super) struct DeviceHandle<C> {
    pub(super) client: Arc<C>,
    pub(super) description: Arc<DescriptionHandle>,
    /// `None` for a device of another process.
    pub(super) hardware_id: Option<i32>,
    /// The default comes first. Empty only for a device of another process.
    pub(super) memories: Vec<MemoryHandle>,
    raw_memories: Pointers<PJRT_Memory>,
}

impl<C> Handle for DeviceHandle<C> {
    type Raw = PJRT_Device;
    const NAME: &'static str = "device";
}

impl<C> DeviceHandle<C> {
    pub(super) fn new(
        client: Arc<C>,
        description: Arc<DescriptionHandle>,
        hardware_id: Option<i32>,
        memories: Vec<MemoryHandle>,
    ) -> Self {
        let raw_memories = memories.iter().map(Handle::as_raw).collect();
        Self { client, description, hardware_id, memories, raw_memories }
    }

    pub(super) fn id(&self) -> usize {
        self.description.id
    }

    pub(super) fn is_cpu(&self) -> bool {
        self.description.kind == "cpu"
    }

    pub(super) fn is_local(&self) -> bool {
        self.hardware_id.is_some()
    }
}

pub(super) fn install<C: Client>(api: &mut PJRT_Api) {
    method!(api.PJRT_DeviceDescription_Id, |device_description: &DescriptionHandle, args| {
        args.id = device_description.id as i32;
        Ok(())
    });
    method!(api.PJRT_DeviceDescription_ProcessIndex, |device_description: &DescriptionHandle, args| {
        args.process_index = device_description.process_index;
        Ok(())
    });
    method!(api.PJRT_DeviceDescription_Attributes, |device_description: &DescriptionHandle, args| {
        (args.attributes, args.num_attributes) = device_description.attributes.parts();
        Ok(())
    });
    method!(api.PJRT_DeviceDescription_Kind, |device_description: &DescriptionHandle, args| {
        (args.device_kind, args.device_kind_size) = text(&device_description.kind);
        Ok(())
    });
    method!(api.PJRT_DeviceDescription_DebugString, |device_description: &DescriptionHandle, args| {
        (args.debug_string, args.debug_string_size) = text(&device_description.name);
        Ok(())
    });
    method!(api.PJRT_DeviceDescription_ToString, |device_description: &DescriptionHandle, args| {
        (args.to_string, args.to_string_size) = text(&device_description.label);
        Ok(())
    });

    method!(api.PJRT_Device_GetDescription, |device: &DeviceHandle<C>, args| {
        args.device_description = device.description.as_raw();
        Ok(())
    });
    method!(api.PJRT_Device_IsAddressable, |device: &DeviceHandle<C>, args| {
        args.is_addressable = device.is_local();
        Ok(())
    });
    method!(api.PJRT_Device_LocalHardwareId, |device: &DeviceHandle<C>, args| {
        args.local_hardware_id = device.hardware_id.unwrap_or(-1);
        Ok(())
    });
    method!(api.PJRT_Device_AddressableMemories, |device: &DeviceHandle<C>, args| {
        (args.memories, args.num_memories) = device.raw_memories.parts();
        Ok(())
    });
    method!(api.PJRT_Device_DefaultMemory, |device: &DeviceHandle<C>, args| {
        let remote = || Error::invalid(format_args!("device {} belongs to another process", device.id()));
        args.memory = device.memories.first().ok_or_else(remote)?.as_raw();
        Ok(())
    });
    method!(api.PJRT_Device_GetAttributes, |device: &DeviceHandle<C>, args| {
        // The device owns the attributes, but hosts call the deleter without looking.
        extern "C" fn keep(_: *mut PJRT_Device_Attributes) {}
        (args.attributes, args.num_attributes) = device.description.attributes.parts();
        args.device_attributes = std::ptr::null_mut();
        args.attributes_deleter = Some(keep);
        Ok(())
    });
    method!(api.PJRT_Device_MemoryStats, |device: &DeviceHandle<C>, args| {
        let stats = device.is_local().then(|| device.client.memory_stats(device.id())).flatten();
        let stats = stats.ok_or_else(|| Error::unsupported("this device keeps no memory statistics"))?;
        // Hosts leave the outputs uninitialized, so every flag is written.
        let optional = |value: Option<u64>| (value.unwrap_or(0) as i64, value.is_some());
        args.bytes_in_use = stats.bytes_in_use as i64;
        (args.peak_bytes_in_use, args.peak_bytes_in_use_is_set) = optional(stats.peak_bytes_in_use);
        (args.num_allocs, args.num_allocs_is_set) = optional(stats.allocations);
        (args.largest_alloc_size, args.largest_alloc_size_is_set) = optional(stats.largest_allocation);
        (args.bytes_limit, args.bytes_limit_is_set) = optional(stats.bytes_limit);
        (args.bytes_reserved, args.bytes_reserved_is_set) = optional(None);
        (args.peak_bytes_reserved, args.peak_bytes_reserved_is_set) = optional(None);
        (args.bytes_reservable_limit, args.bytes_reservable_limit_is_set) = optional(None);
        (args.largest_free_block_bytes, args.largest_free_block_bytes_is_set) = optional(None);
        (args.pool_bytes, args.pool_bytes_is_set) = optional(stats.pool_bytes);
        (args.peak_pool_bytes, args.peak_pool_bytes_is_set) = optional(None);
        (args.peak_allocated_bytes, args.peak_allocated_bytes_is_set) = optional(None);
        Ok(())
    });
}
