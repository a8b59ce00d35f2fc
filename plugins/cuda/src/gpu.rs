//! Listing the GPUs. The driver itself applies `CUDA_VISIBLE_DEVICES`.

use std::ffi::CStr;
use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::{CUdevice, CUresult};
use tenon_gpu::driver::{Compiler, Context, Description, DeviceError, Gpu, Result};

use crate::api::{Api, call};
use crate::context::CudaContext;
use crate::{Toolkit, architecture, nvrtc};

/// As the driver counts: 1000 times the major version, and 10 times the minor.
const OLDEST_DRIVER: i32 = 12_000;

#[derive(Clone)]
pub struct CudaGpu {
    pub api: &'static Api,
    pub device: CUdevice,
    pub capability: i32,
    pub toolkit: Toolkit,
    description: Description,
}

pub fn list() -> Result<Vec<Box<dyn Gpu>>> {
    let api = Api::get()?;
    let (mut version, mut count) = (0, 0);
    // SAFETY: the pointers are to integers.
    unsafe {
        let status = (api.functions.cuInit)(0);
        if status != CUresult::CUDA_ERROR_NO_DEVICE as u32 {
            let unusable = |error| DeviceError::Unavailable(format!("the NVIDIA driver does not start: {error}"));
            api.check("cuInit", status).map_err(unusable)?;
            call!(api, cuDriverGetVersion(&mut version))?;
            call!(api, cuDeviceGetCount(&mut count))?;
        }
    }
    if count <= 0 {
        let hidden = std::env::var_os("CUDA_VISIBLE_DEVICES").map(|it| format!(", with CUDA_VISIBLE_DEVICES={it:?}"));
        let hidden = hidden.unwrap_or_default();
        return Err(DeviceError::Unavailable(format!("the NVIDIA driver is installed but finds no GPU{hidden}")));
    }
    if version < OLDEST_DRIVER {
        let release = release(version);
        return Err(DeviceError::Unavailable(format!("the NVIDIA driver is for CUDA {release}, and Tenon needs 12.0")));
    }
    (0..count).map(|ordinal| Ok(Box::new(describe(api, ordinal, version)?) as Box<dyn Gpu>)).collect()
}

fn release(version: i32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

fn describe(api: &'static Api, ordinal: i32, version: i32) -> Result<CudaGpu> {
    let (mut device, mut name, mut memory_bytes) = (0, [0u8; 256], 0);
    // SAFETY: each pointer is to what the call writes, and the name has more room than it is told.
    unsafe {
        call!(api, cuDeviceGet(&mut device, ordinal))?;
        call!(api, cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
        call!(api, cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
    }
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: the pointer is to an integer.
        unsafe { call!(api, cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value)
    };
    let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let capability = major * 10 + minor;
    let mut architecture = architecture(capability);
    let shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
    architecture.shared_bytes = architecture.shared_bytes.min(shared_bytes as usize);
    let description = Description {
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
        architecture,
        memory_bytes,
        attributes: vec![
            ("compute_capability", format!("{major}.{minor}")),
            ("core_count", attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?.to_string()),
            ("driver_version", release(version)),
        ],
    };
    // CUDA 13 dropped the GPUs before Turing.
    let toolkit = if version < 13_000 || capability < 75 { Toolkit::Only12 } else { Toolkit::Any };
    Ok(CudaGpu { api, device, capability, toolkit, description })
}

impl Gpu for CudaGpu {
    fn description(&self) -> &Description {
        &self.description
    }

    fn compiler(&self) -> Result<Arc<dyn Compiler>> {
        nvrtc::open(self.toolkit)
    }

    fn open(&self) -> Result<Arc<dyn Context>> {
        Ok(Arc::new(CudaContext::retain(self.clone())?))
    }
}
