//! The list behind `PJRT_Tenon_Client_AllDevices`.
//!
//! The CPU device that is colocated with an accelerator belongs to a *companion*: a client of Tenon's CPU plugin, which
//! is loaded when first needed. So no plugin links a second backend.

mod companion;

use std::fmt;

use tenon_abi::*;

use self::companion::Companion;
use crate::Result;

/// A device that this process can use, as [`AllDevices::new`] needs to know it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LocalDevice {
    /// Its handle.
    pub device: *mut PJRT_Device,
    /// A number that no other device of the client has, such as its id.
    pub colocation_id: i64,
    /// Whether it is a CPU, and so needs no colocated CPU device.
    pub is_cpu: bool,
}

impl LocalDevice {
    /// The device with these three facts.
    pub fn new(device: *mut PJRT_Device, colocation_id: i64, is_cpu: bool) -> Self {
        Self { device, colocation_id, is_cpu }
    }
}

/// A client's devices, followed by a CPU device for each accelerator among them. Dropping it closes the companion.
///
/// A plugin that implements [`Client`](crate::Client) has this already. One that builds its own table, such as a
/// forwarder, keeps one for each client that is asked, and drops it with that client.
pub struct AllDevices {
    _entries: Vec<PJRT_Tenon_Device>,
    pointers: Vec<*const PJRT_Tenon_Device>,
    _companion: Option<Companion>,
}

// SAFETY: the lists never change, and a companion may be used and destroyed on any thread.
unsafe impl Send for AllDevices {}
// SAFETY: as above.
unsafe impl Sync for AllDevices {}

impl AllDevices {
    /// Opens a companion if any device is an accelerator. The pointers are passed on to the host, and never followed.
    ///
    /// The CPU plugin is sought in `TENON_PLUGIN_PATH`, and then beside the library that holds this code.
    pub fn new(api: *const PJRT_Api, client: *mut PJRT_Client, devices: &[LocalDevice]) -> Result<Self> {
        let entry = |api, client, device, colocation_id| {
            let (struct_size, extension_start) = (PJRT_Tenon_Device::STRUCT_SIZE, std::ptr::null_mut());
            PJRT_Tenon_Device { struct_size, extension_start, api, client, device, colocation_id }
        };
        let mut entries: Vec<_> = devices.iter().map(|own| entry(api, client, own.device, own.colocation_id)).collect();
        let accelerators: Vec<_> = devices.iter().filter(|own| !own.is_cpu).collect();
        let companion = (!accelerators.is_empty()).then(|| Companion::open(accelerators.len())).transpose()?;
        if let Some(Companion { api, client, devices }) = &companion {
            let pairs = devices.iter().zip(accelerators);
            entries.extend(pairs.map(|(&partner, own)| entry(*api, *client, partner, own.colocation_id)));
        }
        let pointers = entries.iter().map(std::ptr::from_ref).collect();
        Ok(Self { _entries: entries, pointers, _companion: companion })
    }

    /// Writes the call's outputs, which stay valid for as long as this lives.
    pub fn answer(&self, arguments: &mut PJRT_Tenon_Client_AllDevices_Args) {
        (arguments.devices, arguments.num_devices) = (self.pointers.as_ptr(), self.pointers.len());
    }
}

impl fmt::Debug for AllDevices {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "AllDevices({})", self.pointers.len())
    }
}
