//! Compiles source to an image that the driver loads, through a cache in memory and a cache on disk.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tenon_runtime::device::DeviceError;
use xxhash_rust::xxh3::Xxh3;

use super::cache::{self, DiskCache};
use super::settings::GpuSettings;
use crate::Architecture;
use crate::driver::{CodeFormat, Compiler, Result};

/// How many images the process remembers.
const RECENT_IMAGES: usize = 128;
const DEFAULT_CACHE_BYTES: usize = 1 << 30;

pub(super) type Image = Arc<[u8]>;

/// Locked while its image is compiled, so that other threads wait instead of compiling the same source.
type ImageSlot = Arc<Mutex<Option<Image>>>;

/// The least recently used is first.
static RECENT: Mutex<VecDeque<(u128, ImageSlot)>> = Mutex::new(VecDeque::new());

/// A plan's source, for one architecture.
pub(super) struct ModuleSource<'a> {
    source: &'a str,
    architecture: &'a Architecture,
    settings: &'a GpuSettings,
    /// The hash omits the compiler, so a serialized executable's code also loads with another compiler or none.
    key: u128,
}

impl<'a> ModuleSource<'a> {
    pub fn new(source: &'a str, architecture: &'a Architecture, settings: &'a GpuSettings) -> Result<Self> {
        // Tenon's version determines the compiler's options.
        let key = hash([env!("CARGO_PKG_VERSION"), &architecture.name, source]);
        let unit = Self { source, architecture, settings, key };
        unit.dump("cu", source.as_bytes())?;
        Ok(unit)
    }

    pub fn compile(&self, compiler: &dyn Compiler, code_format: &CodeFormat) -> Result<Image> {
        let key =
            hash([compiler.identity(), self.source].into_iter().chain(code_format.options.iter().map(String::as_str)));
        let entry = recent(key);
        let mut entry = entry.lock();
        let image = match &*entry {
            Some(image) => image,
            None => entry.insert(self.read_or_compile(key, compiler, code_format)?.into()),
        };
        self.dump(code_format.extension, image)?;
        Ok(Arc::clone(image))
    }

    fn read_or_compile(&self, key: u128, compiler: &dyn Compiler, code_format: &CodeFormat) -> Result<Vec<u8>> {
        let limit = self.settings.cache_bytes.unwrap_or(DEFAULT_CACHE_BYTES);
        let disk = self.settings.cache_folder.as_deref().and_then(|folder| DiskCache::open(folder, limit as u64));
        if let Some(image) = disk.as_ref().and_then(|disk| disk.read(key)) {
            return Ok(image);
        }
        let image = compiler.compile(self.source, code_format)?;
        if let Some(disk) = disk {
            disk.write(key, &image);
        }
        Ok(image)
    }

    pub fn key(&self) -> u128 {
        self.key
    }

    /// The image as a serialized executable holds it.
    pub fn pack(&self, image: &[u8]) -> Vec<u8> {
        cache::seal(self.key, image)
    }

    /// The image in `code`, if that was packed for this very source and architecture.
    pub fn unpack(&self, code: &[u8]) -> Option<Image> {
        cache::unseal(self.key, code).map(Image::from)
    }

    fn dump(&self, extension: &str, contents: &[u8]) -> Result<()> {
        let Some(folder) = &self.settings.dump else { return Ok(()) };
        let path = folder.join(format!("kernels-{}-{:016x}.{extension}", self.architecture.name, self.key as u64));
        let written = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, contents));
        written.map_err(|error| DeviceError::Invalid(format!("cannot write the dump {}: {error}", path.display())))
    }
}

fn recent(key: u128) -> ImageSlot {
    let mut recent = RECENT.lock();
    let found = recent.iter().position(|(its, _)| *its == key).and_then(|position| recent.remove(position));
    let entry = found.map(|(_, entry)| entry).unwrap_or_default();
    if recent.len() == RECENT_IMAGES {
        recent.pop_front();
    }
    recent.push_back((key, Arc::clone(&entry)));
    entry
}

fn hash<'a>(parts: impl IntoIterator<Item = &'a str>) -> u128 {
    let mut hasher = Xxh3::new();
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes());
        hasher.update(part.as_bytes());
    }
    hasher.digest128()
}
