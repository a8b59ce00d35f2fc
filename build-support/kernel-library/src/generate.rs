//! Writes a library's registration functions.

use std::path::Path;

use crate::{Group, Library, file_name, module_path};

pub(crate) fn registration(library: &Library, root: &Path) -> String {
    let add = |path: &Path| match module_path(path) {
        Some(module) => format!("    crate::{module}::register(registry);\n"),
        None => {
            let (library, name, path) = (&library.name, file_name(path), root.join(path));
            format!("    registry.add_source({library:?}, {name:?}, include_str!({:?}));\n", path.to_string_lossy())
        }
    };
    let group_functions = |group| {
        let shared = library.files(Group::Gpu).filter(|_| matches!(group, Group::Cuda | Group::Rocm));
        functions(library, group, &shared.chain(library.files(group)).map(add).collect::<String>())
    };
    [Group::Cpu, Group::Gpu, Group::Cuda, Group::Rocm].map(group_functions).concat()
}

/// They are inline, so that a group's text is compiled only into the plugins that ask for it.
fn functions(library: &Library, group: Group, body: &str) -> String {
    let name = &library.name;
    let ty = format!("&mut ::tenon_kernel_api::{}::Registry", if group == Group::Cpu { "cpu" } else { "gpu" });
    let visit = |dependency| format!("    ::{dependency}::register_{group}_once(registry, seen);\n");
    let dependencies: String = library.dependencies.iter().map(visit).collect();
    format!(
        "
/// Registers this library's kernels for `{group}`, after those of its dependencies.
#[inline]
pub fn register_{group}(registry: {ty}) {{
    register_{group}_once(registry, &mut ::std::collections::BTreeSet::new());
}}

#[doc(hidden)]
#[inline]
#[allow(unused_variables, clippy::needless_return)]
pub fn register_{group}_once(registry: {ty}, seen: &mut ::std::collections::BTreeSet<&'static str>) {{
    if !seen.insert({name:?}) {{
        return;
    }}
{dependencies}{body}}}
"
    )
}
