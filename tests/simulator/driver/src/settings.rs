//! The environment variables, which are read at the first call.

use std::env;
use std::time::Duration;

use crate::{Vendor, report};

pub struct Settings {
    /// The physical number of each device that can be seen.
    pub visible: Vec<usize>,
    pub memory_bytes: usize,
    pub capability: (i32, i32),
    pub architecture: String,
    pub wave_width: usize,
    pub has_peer_access: bool,
    pub timeout: Duration,
}

/// AMD's name for the devices, with their features.
pub fn architecture() -> String {
    env::var("TENON_SIM_ARCHITECTURE").unwrap_or("gfx90a:sramecc+:xnack-".into())
}

/// The lanes of a wave on an AMD architecture.
pub fn wave_width(architecture: &str) -> usize {
    if architecture.starts_with("gfx9") { 64 } else { 32 }
}

fn setting<T>(name: &str, default: T, parse: impl Fn(&str) -> Option<T>) -> T {
    let Ok(text) = env::var(name) else { return default };
    parse(&text).unwrap_or_else(|| {
        report(&format!("bad setting: {name}={text}"));
        default
    })
}

/// Applies a list of visible devices, which ends at its first invalid entry.
fn select(devices: Vec<usize>, list: Option<String>) -> Vec<usize> {
    let Some(list) = list else { return devices };
    let mut chosen = Vec::new();
    for device in list.split(',').map_while(|entry| devices.get(entry.trim().parse::<usize>().ok()?)) {
        if !chosen.contains(device) {
            chosen.push(*device);
        }
    }
    chosen
}

impl Settings {
    pub fn read(vendor: Vendor) -> Self {
        let count = setting("TENON_SIM_DEVICES", 4, |text| text.parse().ok().filter(|&count| count <= 64));
        let (all, list) = ((0..count).collect(), |name| env::var(name).ok());
        let architecture = architecture();
        let (visible, wave_width) = match vendor {
            Vendor::Cuda => (select(all, list("CUDA_VISIBLE_DEVICES")), 32),
            Vendor::Hip => {
                let own = list("HIP_VISIBLE_DEVICES").or(list("CUDA_VISIBLE_DEVICES"));
                (select(select(all, list("ROCR_VISIBLE_DEVICES")), own), wave_width(&architecture))
            }
        };
        Self {
            visible,
            memory_bytes: setting("TENON_SIM_MEMORY", 40 << 30, |text| text.parse().ok()),
            capability: setting("TENON_SIM_CAPABILITY", (99, 0), |text| {
                text.split_once('.').and_then(|(major, minor)| Some((major.parse().ok()?, minor.parse().ok()?)))
            }),
            architecture,
            wave_width,
            has_peer_access: setting("TENON_SIM_PEER_ACCESS", true, |text| Some(text.parse::<u8>().ok()? != 0)),
            timeout: Duration::from_secs(setting("TENON_SIM_TIMEOUT", 600u32, |text| text.parse().ok()).into()),
        }
    }
}
