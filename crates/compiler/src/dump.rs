//! Writes the stages of a compilation to files.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::{Error, Result};

pub(crate) struct Dump {
    /// A folder of this compilation's own, if there is to be a dump.
    folder: Option<PathBuf>,
    stages: usize,
}

impl Dump {
    pub fn new(parent: Option<&Path>, name: &str) -> Self {
        static COMPILATIONS: AtomicUsize = AtomicUsize::new(0);
        let folder = parent.map(|parent| {
            // The name comes from the user's program, so it must not be able to leave the folder.
            let name: String =
                name.chars().take(64).map(|it| if it.is_ascii_alphanumeric() { it } else { '_' }).collect();
            parent.join(format!("{}-{:04}-{name}", std::process::id(), COMPILATIONS.fetch_add(1, Ordering::Relaxed)))
        });
        Self { folder, stages: 0 }
    }

    pub fn write(&mut self, stage: &str, contents: &impl Display) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let path = folder.join(format!("{}-{stage}.txt", self.stages));
        self.stages += 1;
        let written = std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, contents.to_string()));
        written.map_err(|source| Error::Dump { path, source })
    }
}
