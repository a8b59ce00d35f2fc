//! Where libraries and Python packages are installed. Internal to Tenon.
//!
//! This only reads folders and the environment, and no answer depends on the working directory.

#![forbid(unsafe_code)]

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The folders of Python packages: those of the environment that this code is installed in, then the active one's.
/// Only [trusted](is_trusted) ones are listed.
pub fn package_folders() -> Vec<PathBuf> {
    let installed = |prefix: &Path| {
        let libraries = ["lib", "lib64", "local/lib"].into_iter().flat_map(|folder| children(&prefix.join(folder)));
        let pythons = libraries.filter(|folder| file_name(folder).starts_with("python3"));
        pythons.flat_map(|python| [python.join("site-packages"), python.join("dist-packages")]).collect::<Vec<_>>()
    };
    let (program, own) = (env::current_exe().ok(), own_file());
    let program_prefix = program.as_deref().and_then(|it| it.ancestors().nth(2));
    let in_wheel = own.as_deref().and_then(Path::parent).filter(|it| it.ends_with("tenon/lib"));

    let mut folders = Vec::new();
    folders.extend(in_wheel.and_then(|it| it.ancestors().nth(2)).map(Into::into));
    folders.extend(program_prefix.map(installed).unwrap_or_default());
    // `pip install --target` puts packages beside `bin`.
    folders.extend(program_prefix.map(Into::into));
    folders.extend(absolute_paths("PYTHONPATH"));

    let python = absolute_paths("PATH").find(|folder| folder.join("python3").is_file());
    // An environment's interpreter is a link that the system resolves, so only its command line shows the environment.
    let command = env::args_os().next().map(PathBuf::from);
    let running = command.filter(|it| it.is_absolute() && file_name(it).starts_with("python"));
    let prefixes = (running.and_then(|it| Some(it.ancestors().nth(2)?.to_owned())).into_iter())
        .chain(absolute_paths("VIRTUAL_ENV").chain(absolute_paths("CONDA_PREFIX")))
        .chain(absolute_paths("HOME").map(|home| home.join(".local")))
        .chain(python.and_then(|folder| Some(folder.parent()?.to_owned())));
    folders.extend(prefixes.flat_map(|prefix| installed(&prefix)));
    folders.retain(|folder| is_trusted(folder));
    folders
}

/// Whether a folder exists, and nobody can put a library there but those whose code this process runs already: root, the
/// user, and the owners of the program and of this library. A folder in which to search by default must be so.
pub fn is_trusted(folder: &Path) -> bool {
    let Ok(resolved) = folder.canonicalize() else { return false };
    let running = [Some("/proc/self".into()), env::current_exe().ok(), own_file()];
    let owners: Vec<_> = running.into_iter().flatten().filter_map(|file: PathBuf| file.metadata().ok()).collect();
    let is_safe = |(depth, path): (usize, &Path)| {
        path.symlink_metadata().is_ok_and(|it| {
            let (is_roots, mode) = (it.uid() == 0, it.mode());
            let is_known_group = is_roots || owners.iter().any(|owner| owner.gid() == it.gid());
            let is_open = mode & 0o002 != 0 || (mode & 0o020 != 0 && !is_known_group);
            // In a sticky folder, such as the temporary one, others can add entries but cannot replace one.
            let keeps_entries = depth > 0 && mode & 0o1000 != 0;
            (is_roots || owners.iter().any(|owner| owner.uid() == it.uid()))
                && (it.is_symlink() || !is_open || keeps_entries)
        })
    };
    folder.ancestors().enumerate().chain(resolved.ancestors().enumerate()).all(is_safe)
}

/// The library or program that holds this code.
pub fn own_file() -> Option<PathBuf> {
    file_at((own_file as *const ()).addr())
}

/// The file that is mapped at an address. The kernel's name for it holds even if it was loaded by a relative path.
pub fn file_at(address: usize) -> Option<PathBuf> {
    std::fs::read("/proc/self/maps").ok()?.split(|&byte| byte == b'\n').find_map(|line| {
        let range = str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?.split_once('-')?;
        let [start, end] = [range.0, range.1].map(|bound| usize::from_str_radix(bound, 16).ok());
        let path = &line[line.iter().position(|&byte| byte == b'/')?..];
        (start?..end?).contains(&address).then(|| OsStr::from_bytes(path).into())
    })
}

/// The entries of a list of paths that is not Tenon's. A relative one would make the working directory matter.
pub fn absolute_paths(variable: &str) -> impl Iterator<Item = PathBuf> {
    let paths: Vec<_> = env::split_paths(&env::var_os(variable).unwrap_or_default()).collect();
    paths.into_iter().filter(|path| path.is_absolute())
}

/// Sorted, and empty if the folder cannot be read.
pub fn children(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The last part of a path, as text.
pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
