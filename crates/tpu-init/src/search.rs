//! Where libtpu is installed.

use std::env;
use std::path::PathBuf;

use tenon_locate::{absolute_paths, package_folders};

use crate::{Error, Result};

/// How libtpu was found, in order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstallSource {
    Variable,
    PythonPackage,
    System,
}

/// The file that `TPU_LIBRARY_PATH` names, whether or not it exists, or else the first that is installed.
pub fn find() -> Result<(PathBuf, InstallSource)> {
    if let Some(path) = env::var_os("TPU_LIBRARY_PATH").and_then(|path| std::path::absolute(path).ok()) {
        return Ok((path, InstallSource::Variable));
    }
    let packages = package_folders().into_iter().map(|folder| (folder.join("libtpu"), InstallSource::PythonPackage));
    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let usual = ["/usr/local/lib", &multiarch, "/usr/lib64", "/usr/lib", "/lib"].map(PathBuf::from);
    let system = absolute_paths("LD_LIBRARY_PATH").chain(usual).map(|folder| (folder, InstallSource::System));
    let mut files = packages.chain(system).map(|(folder, place)| (folder.join("libtpu.so"), place));
    files.find(|(file, _)| file.is_file()).ok_or(Error::NotInstalled)
}
