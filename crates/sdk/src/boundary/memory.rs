//! `PJRT_Memory`, and the data that hosts attach to it.

use std::ffi::c_void;
use std::sync::atomic::{AtomicPtr, Ordering};

use tenon_abi::*;

use super::pointer::{Handle, text};
use crate::fork::Mutex;
use crate::{Error, Memory};

#[repr(C)]
pub(super) struct MemoryHandle {
    header: PJRT_Memory,
    pub(super) memory: Memory,
    id: i32,
    label: String,
    /// Set once, when the device has its address. The host reads it as a list of one.
    device: AtomicPtr<PJRT_Device>,
    user_data: Mutex<Vec<UserData>>,
}

// SAFETY: the header points to a constant, and the host allows its data to be used from any thread.
unsafe impl Send for MemoryHandle {}
// SAFETY: as above, and the data is behind a lock.
unsafe impl Sync for MemoryHandle {}

impl Handle for MemoryHandle {
    type Raw = PJRT_Memory;
    const NAME: &'static str = "memory";
}

struct UserData {
    key: *const c_void,
    data: *mut c_void,
    destructor: Option<unsafe extern "C" fn(*mut c_void)>,
}

impl Drop for UserData {
    fn drop(&mut self) {
        if let Some(destructor) = self.destructor {
            // SAFETY: the host gave this function for this data, and it is called once.
            unsafe { destructor(self.data) };
        }
    }
}

const FUNCTIONS: &PJRT_Memory_FunctionTable = &PJRT_Memory_FunctionTable {
    struct_size: PJRT_Memory_FunctionTable::STRUCT_SIZE,
    extension_start: std::ptr::null_mut(),
    instance_struct_size: PJRT_Memory::STRUCT_SIZE,
    get_user_data: Some(get_user_data),
    set_user_data: Some(set_user_data),
};

impl MemoryHandle {
    pub(super) fn new(id: i32, memory: Memory) -> Self {
        Self {
            header: PJRT_Memory { vtable: FUNCTIONS },
            memory,
            id,
            label: format!("{} memory of device {}", memory.kind, memory.device),
            device: AtomicPtr::default(),
            user_data: Mutex::default(),
        }
    }

    pub(super) fn attach(&self, device: *mut PJRT_Device) {
        self.device.store(device, Ordering::Release);
    }

    pub(super) fn release_user_data(&self) {
        // Destructors run outside the lock, in case they come back to this memory.
        let released = std::mem::take(&mut *self.user_data.lock());
        drop(released);
    }
}

unsafe extern "C" fn get_user_data(memory: *mut PJRT_Memory, key: *const c_void) -> *mut c_void {
    // SAFETY: the host's contract.
    let Ok(memory) = (unsafe { MemoryHandle::borrow(memory) }) else { return std::ptr::null_mut() };
    let found =
        Error::catch(|| Ok(memory.user_data.lock().iter().find(|entry| entry.key == key).map(|entry| entry.data)));
    found.ok().flatten().unwrap_or_default()
}

unsafe extern "C" fn set_user_data(
    memory: *mut PJRT_Memory,
    key: *const c_void,
    data: *mut c_void,
    destructor: Option<unsafe extern "C" fn(*mut c_void)>,
) {
    // SAFETY: the host's contract.
    let Ok(memory) = (unsafe { MemoryHandle::borrow(memory) }) else { return };
    let Ok(mut entries) = Error::catch(|| Ok(memory.user_data.lock())) else { return };
    let replaced = entries.iter().position(|entry| entry.key == key).map(|index| entries.swap_remove(index));
    entries.push(UserData { key, data, destructor });
    drop(entries);
    drop(replaced);
}

pub(super) fn install(api: &mut PJRT_Api) {
    method!(api.PJRT_Memory_Id, |memory: &MemoryHandle, args| {
        args.id = memory.id;
        Ok(())
    });
    method!(api.PJRT_Memory_Kind, |memory: &MemoryHandle, args| {
        (args.kind, args.kind_size) = text(memory.memory.kind.name());
        Ok(())
    });
    method!(api.PJRT_Memory_Kind_Id, |memory: &MemoryHandle, args| {
        args.kind_id = memory.memory.kind as i32;
        Ok(())
    });
    method!(api.PJRT_Memory_DebugString, |memory: &MemoryHandle, args| {
        (args.debug_string, args.debug_string_size) = text(&memory.label);
        Ok(())
    });
    method!(api.PJRT_Memory_ToString, |memory: &MemoryHandle, args| {
        (args.to_string, args.to_string_size) = text(&memory.label);
        Ok(())
    });
    method!(api.PJRT_Memory_AddressableByDevices, |memory: &MemoryHandle, args| {
        (args.devices, args.num_devices) = (memory.device.as_ptr(), 1);
        Ok(())
    });
}
