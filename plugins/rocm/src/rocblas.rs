//! Whether rocBLAS has kernels for a GPU. If it has none, its first product aborts the process.

use std::env;
use std::path::{Path, PathBuf};

use tenon_gpu::driver::{DeviceError, Result, SharedLibrary};
use tenon_locate::{children, file_name};

/// Checks the rocBLAS that `hipblas` is linked to, for an architecture such as `gfx90a`.
pub fn check_kernels(hipblas: &SharedLibrary, architecture: &str) -> Result<()> {
    let folders = match env::var_os("ROCBLAS_TENSILE_LIBPATH") {
        Some(folder) => vec![folder.into()],
        None => hipblas.file("rocblas_create_handle").map(|file| kernel_folders(&file)).unwrap_or_default(),
    };
    if folders.iter().any(|folder| has_kernels(folder, architecture)) {
        return Ok(());
    }
    let advice = "ROCBLAS_TENSILE_LIBPATH names the folder of its TensileLibrary files";
    Err(DeviceError::Unavailable(format!("the installed rocBLAS has no kernels for {architecture}. {advice}")))
}

/// The folders in which rocBLAS looks, given its own file.
fn kernel_folders(library: &Path) -> Vec<PathBuf> {
    let usual = ["../../Tensile/library", "library", "../rocblas/library", "rocblas/library"];
    // Debian's packages have a folder for each version.
    let versioned = children(&library.with_file_name("rocblas")).into_iter().map(|folder| folder.join("library"));
    usual.into_iter().map(|folder| library.with_file_name(folder)).chain(versioned).collect()
}

fn has_kernels(folder: &Path, architecture: &str) -> bool {
    let indices =
        ["TensileLibrary", &format!("TensileLibrary_{architecture}"), &format!("TensileLibrary_lazy_{architecture}")];
    let files = children(folder).into_iter().chain(children(&folder.join(architecture)));
    // A name may go on with a feature, as in `gfx90a-xnack+`.
    files.map(|file| file_name(&file)).any(|name| indices.contains(&name.split(['.', '-']).next().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_found_in_each_layout_for_their_own_architecture() {
        for file in [
            "rocblas/library/TensileLibrary_lazy_gfx1030.dat",
            "rocblas/library/gfx1030/TensileLibrary_gfx1030.yaml",
            "rocblas/2.47.0/library/TensileLibrary_lazy_gfx1030.dat",
        ] {
            let root = tempfile::tempdir().unwrap();
            std::fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(file), "").unwrap();
            let folders = kernel_folders(&root.path().join("librocblas.so.4"));
            let is_found = |architecture| folders.iter().any(|folder| has_kernels(folder, architecture));
            assert_eq!(["gfx1030", "gfx1031", "gfx103"].map(is_found), [true, false, false], "{file}");
        }
    }
}
