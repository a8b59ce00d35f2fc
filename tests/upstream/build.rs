//! Runs bindgen on both headers, and lists every struct, field and constant that OpenXLA's declares.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

const VARIABLE: &str = "TENON_UPSTREAM_INCLUDE";
const HEADERS: [&str; 4] = [
    "pjrt_c_api.h",
    "pjrt_c_api_ffi_extension.h",
    "pjrt_c_api_layouts_extension.h",
    "pjrt_c_api_shardings_extension.h",
];

fn main() {
    println!("cargo::rerun-if-env-changed={VARIABLE}");
    let folder = env::var_os(VARIABLE).map(PathBuf::from).filter(|it| it.join("xla/pjrt/c/pjrt_c_api.h").is_file());
    let folder =
        folder.unwrap_or_else(|| panic!("{VARIABLE} must be the absolute path of the folder that holds xla/pjrt/c"));
    let ours = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../include/tenon/pjrt.h");

    let upstream = bindings(&HEADERS.map(|name| folder.join("xla/pjrt/c").join(name)), &folder);
    let output = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    for (name, text) in
        [("facts.rs", &facts(&upstream)), ("upstream.rs", &upstream), ("header.rs", &bindings(&[ours], &folder))]
    {
        fs::write(output.join(name), text).expect("the output folder is writable");
    }
}

fn bindings(headers: &[PathBuf], include: &Path) -> String {
    let builder = bindgen::builder()
        .headers(headers.iter().map(|header| header.to_string_lossy()))
        .clang_arg(format!("-I{}", include.display()))
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .allowlist_item("PJRT_.*")
        .prepend_enum_name(false)
        .generate_comments(false)
        .formatter(bindgen::Formatter::None)
        .layout_tests(false);
    builder.generate().expect("bindgen reads the header").to_string()
}

/// An array of calls to the macros in `src/lib.rs`. Whatever Tenon lacks fails to compile there.
fn facts(bindings: &str) -> String {
    let mut list = String::from("[");
    for item in syn::parse_file(bindings).expect("bindgen writes Rust").items {
        let (name, fields) = match item {
            syn::Item::Struct(item) => (item.ident.to_string(), item.fields),
            syn::Item::Union(item) => (item.ident.to_string(), item.fields.into()),
            syn::Item::Const(item) => {
                let name = item.ident.to_string();
                let _ = match name.strip_suffix("_STRUCT_SIZE") {
                    Some(owner) => writeln!(list, "struct_size!({name}, {owner}),"),
                    None => writeln!(list, "constant!({name}),"),
                };
                continue;
            }
            _ => continue,
        };
        let fields: Vec<_> = fields.iter().filter_map(|field| Some(field.ident.as_ref()?.to_string())).collect();
        // An opaque type has only a placeholder, such as `_unused`.
        if fields.iter().all(|field| field.starts_with('_')) {
            continue;
        }
        let ours = name.replace("__bindgen_ty_1", "_Value");
        let _ = writeln!(list, "layout!({name}, {ours}),");
        for field in &fields {
            let our_field = match field.as_str() {
                "type_" => "r#type",
                "__bindgen_anon_1" => "value",
                same => same,
            };
            let _ = writeln!(list, "field!({name}.{field}, {ours}.{our_field}),");
        }
    }
    list + "]"
}
