//! Compiled images on disk. It is only a cache, so whatever goes wrong here is a miss and never an error.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use xxhash_rust::xxh3::xxh3_128;

/// The magic number of a file, followed by the key, the image's checksum and the image. Change it if the format
/// changes.
const MAGIC: &[u8; 8] = b"TenonGp1";
/// The extension of every file that the cache writes, temporary ones included. Eviction removes no other file.
const EXTENSION: &str = "tenon-code";

/// How many more bytes this process may write before it checks the folder's size again.
static ALLOWANCE: AtomicU64 = AtomicU64::new(0);

pub(super) fn seal(key: u128, image: &[u8]) -> Vec<u8> {
    [&MAGIC[..], &key.to_le_bytes(), &xxh3_128(image).to_le_bytes(), image].concat()
}

pub(super) fn unseal(key: u128, sealed: &[u8]) -> Option<&[u8]> {
    let (checksum, image) = sealed.strip_prefix(MAGIC)?.strip_prefix(&key.to_le_bytes())?.split_first_chunk()?;
    (xxh3_128(image) == u128::from_le_bytes(*checksum)).then_some(image)
}

pub(super) struct DiskCache {
    folder: PathBuf,
    limit: u64,
}

impl DiskCache {
    /// Returns `None` unless only this user can write to the folder, since the code in it gets run.
    pub fn open(root: &Path, limit: u64) -> Option<Self> {
        let folder = root.join("gpu");
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
        is_private(&fs::metadata(&folder).ok()?).then_some(Self { folder, limit })
    }

    fn path(&self, key: u128) -> PathBuf {
        self.folder.join(format!("{key:032x}.{EXTENSION}"))
    }

    pub fn read(&self, key: u128) -> Option<Vec<u8>> {
        let (mut file, mut sealed) = (File::open(self.path(key)).ok()?, Vec::new());
        file.metadata().ok().filter(is_private)?;
        file.read_to_end(&mut sealed).ok()?;
        // Eviction uses the modification time, since many file systems do not keep access times.
        let _ = file.set_modified(SystemTime::now());
        unseal(key, &sealed).map(<[u8]>::to_vec)
    }

    pub fn write(&self, key: u128, image: &[u8]) {
        let sealed = seal(key, image);
        let _ = self.replace(&self.path(key), &sealed);
        if ALLOWANCE.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(sealed.len() as u64)).is_err() {
            let slack = self.limit / 16;
            ALLOWANCE.store(slack, Relaxed);
            let _ = self.shrink_to(self.limit - slack);
        }
    }

    /// Replaces a file atomically. No sync is needed, since a file truncated by a crash fails its checksum.
    fn replace(&self, path: &Path, contents: &[u8]) -> io::Result<()> {
        let mut file = tempfile::Builder::new().suffix(&format!(".{EXTENSION}")).tempfile_in(&self.folder)?;
        file.write_all(contents)?;
        file.persist(path)?;
        Ok(())
    }

    /// Keeps the most recently used files.
    fn shrink_to(&self, bytes: u64) -> io::Result<()> {
        let paths = fs::read_dir(&self.folder)?.flatten().map(|entry| entry.path());
        let describe = |path: PathBuf| {
            let metadata = path.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), path))
        };
        let mut files: Vec<_> =
            paths.filter(|it| it.extension() == Some(EXTENSION.as_ref())).filter_map(describe).collect();
        files.sort_unstable();
        let mut total = 0;
        for (_, size, path) in files.into_iter().rev() {
            if total + size <= bytes {
                total += size;
            } else {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

fn is_private(metadata: &fs::Metadata) -> bool {
    // SAFETY: this call has no conditions.
    metadata.uid() == unsafe { libc::geteuid() } && metadata.mode() & 0o022 == 0
}
