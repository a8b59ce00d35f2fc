//! Listing the GPUs. The runtime itself applies the variables that hide some.

use std::ffi::c_char;
use std::mem::offset_of;
use std::sync::Arc;

use hip_sys::hiprt::hipError_t;
use tenon_gpu::driver::{Compiler, Context, Description, DeviceError, Driver, Gpu, Result};

use crate::api::{Api, call};
use crate::bindings::hipDeviceProp_tR0600;
use crate::context::HipContext;
use crate::{Release, Rocm, hiprtc};

const VISIBILITY: [&str; 3] = ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"];
/// The kernel driver's device for computing.
const DEVICE_FILE: &str = "/dev/kfd";

// The runtime writes the whole structure.
const _: () =
    assert!(size_of::<hipDeviceProp_tR0600>() == 1472 && offset_of!(hipDeviceProp_tR0600, gcnArchName) == 1160);

struct HipGpu {
    context: HipContext,
    description: Description,
}

pub fn list() -> Result<Vec<Box<dyn Gpu>>> {
    let api = Api::get()?;
    let (mut version, mut count) = (0, 0);
    // SAFETY: the pointers are to integers.
    unsafe {
        let status = (api.functions.hipGetDeviceCount)(&mut count);
        if api.is(status, hipError_t::hipErrorNoDevice) || (status == 0 && count <= 0) {
            return Err(DeviceError::Unavailable(format!(
                "AMD's HIP runtime is installed but finds no GPU{}",
                why_none()
            )));
        }
        let unusable = |error| DeviceError::Unavailable(format!("AMD's HIP runtime does not start: {error}"));
        api.check("hipGetDeviceCount", status).map_err(unusable)?;
        call!(api, hipRuntimeGetVersion(&mut version))?;
    }
    let version = (version / 10_000_000, version / 100_000 % 100);
    (0..count).map(|device| Ok(Box::new(describe(api, device, version)?) as Box<dyn Gpu>)).collect()
}

fn why_none() -> String {
    let set = VISIBILITY.iter().filter_map(|name| Some(format!(", with {name}={:?}", std::env::var_os(name)?)));
    let access = match std::fs::OpenOptions::new().read(true).write(true).open(DEVICE_FILE) {
        Ok(_) => String::new(),
        Err(error) => format!(". The amdgpu driver's {DEVICE_FILE} does not open: {error}"),
    };
    set.collect::<String>() + &access
}

fn describe(api: &'static Api, device: i32, (major, minor): (i32, i32)) -> Result<HipGpu> {
    // SAFETY: the structure holds only numbers and raw pointers, and is the one that this function fills.
    let properties = unsafe {
        let mut properties: hipDeviceProp_tR0600 = std::mem::zeroed();
        api.check("hipGetDeviceProperties", (api.newer.hipGetDevicePropertiesR0600)(&mut properties, device))?;
        properties
    };
    let architecture = Rocm::architecture(&text(&properties.gcnArchName))?;
    // Some releases have no product name for some GPUs.
    let name =
        Some(text(&properties.name)).filter(|name| !name.is_empty()).unwrap_or_else(|| architecture.name.clone());
    let attributes = vec![
        ("core_count", properties.multiProcessorCount.to_string()),
        ("driver_version", format!("{major}.{minor}")),
    ];
    let release = if major < 7 { Release::Six } else { Release::Seven };
    Ok(HipGpu {
        context: HipContext { api, device, release, architecture: architecture.name.clone() },
        description: Description { name, architecture, memory_bytes: properties.totalGlobalMem, attributes },
    })
}

fn text(field: &[c_char]) -> String {
    let bytes: Vec<_> = field.iter().flat_map(|it| it.to_ne_bytes()).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into()
}

impl Gpu for HipGpu {
    fn description(&self) -> &Description {
        &self.description
    }

    fn compiler(&self) -> Result<Arc<dyn Compiler>> {
        hiprtc::open(self.context.release)
    }

    fn open(&self) -> Result<Arc<dyn Context>> {
        Ok(Arc::new(self.context.clone()))
    }
}
