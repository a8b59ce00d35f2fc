//! Declares libraries, and compiles and runs what is generated for them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tenon_kernel_library::Library;

/// Registries that print what they are given.
const KERNEL_API: &str = r#"
pub mod cpu { pub struct Registry; }
pub mod gpu {
    pub struct Registry;
    impl Registry {
        pub fn add_source(&mut self, library: &str, name: &str, text: &str) { println!("{library} {name}: {text}") }
    }
}"#;

/// Not from `tempfile`: a development dependency here changes the features of what build scripts use, and so would make
/// the tests rebuild the plugins.
fn empty_folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// A library in the folder `root`, with files in every group, each of which says whose it is.
fn declare(root: &Path, name: &str, dependencies: &[&str]) -> Library {
    let file = |path: &'static str, text: String| {
        fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        fs::write(root.join(path), text).unwrap();
        path
    };
    let source = |group, path| file(path, format!("{group} text of {name}"));
    let module = |group, path| {
        let registry = format!("tenon_kernel_api::{group}::Registry");
        file(path, format!("pub fn register(_: &mut {registry}) {{ println!(\"{group} calls of {name}\") }}"))
    };
    Library::new(name)
        .depends_on(dependencies.iter().copied())
        .cpu([module("cpu", "src/cpu/mod.rs")])
        .gpu([module("gpu", "src/gpu.rs"), source("gpu", "sum.cu")])
        .cuda([source("cuda", "cuda/dialect.cu")])
        .rocm([source("rocm", "rocm/dialect.cu")])
}

fn compile(root: &Path, name: &str, kind: &str, code: &str, crates: &[&str]) {
    let source = root.join(format!("{name}.crate/src/lib.rs"));
    fs::create_dir_all(source.parent().unwrap()).unwrap();
    fs::write(&source, code).unwrap();
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc.args(["--edition=2024", "-Dwarnings", "--crate-name", name, "--crate-type", kind]);
    rustc.arg("-L").arg(root).arg("--out-dir").arg(root);
    let crates = crates.iter().chain(Some(&"tenon_kernel_api").filter(|&&it| it != name));
    rustc.args(crates.map(|name| format!("--extern={}", name.replace('-', "_"))));
    let output = rustc.arg(source).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn a_plugin_gets_its_own_groups_once_with_dependencies_first() {
    let root = &empty_folder("a \"quoted\" folder");
    compile(root, "tenon_kernel_api", "lib", KERNEL_API, &[]);
    compile(root, "empty", "lib", &Library::new("empty").generate(root).unwrap(), &[]);
    for (name, dependencies) in [("the_base", &["empty"][..]), ("left", &["the-base"]), ("top", &["left", "the-base"])]
    {
        let folder = root.join(format!("{name}.crate"));
        let code = declare(&folder, name, dependencies).generate(&folder).unwrap();
        compile(root, name, "lib", &format!("mod cpu; mod gpu; {code}"), dependencies);
    }
    let plugin = |group: &str, registry: &str| {
        let code = format!("fn main() {{ top::register_{group}(&mut tenon_kernel_api::{registry}::Registry) }}");
        compile(root, "plugin", "bin", &code, &["top"]);
        let output = Command::new(root.join("plugin")).output().unwrap();
        let binary = String::from_utf8_lossy(&fs::read(root.join("plugin")).unwrap()).into_owned();
        (String::from_utf8(output.stdout).unwrap(), binary)
    };

    let (listed, binary) = plugin("cpu", "cpu");
    assert_eq!(listed, "cpu calls of the_base\ncpu calls of left\ncpu calls of top\n");
    assert!(["gpu calls", "gpu text", "cuda text", "rocm text"].iter().all(|text| !binary.contains(text)));

    for (vendor, other) in [("cuda", "rocm"), ("rocm", "cuda")] {
        let (listed, binary) = plugin(vendor, "gpu");
        let lines = |name| {
            format!(
                "gpu calls of {name}\n{name} sum.cu: gpu text of {name}\n{name} dialect.cu: {vendor} text of {name}\n"
            )
        };
        assert_eq!(listed, ["the_base", "left", "top"].map(lines).concat());
        assert!(binary.contains(&format!("{vendor} text")) && !binary.contains(&format!("{other} text")));
        assert!(!binary.contains("cpu calls"));
    }
}

#[test]
fn mistakes_are_named() {
    let folder = empty_folder("mistakes");
    let refusal = |library: Library| library.generate(&folder).unwrap_err().to_string();
    let library = declare(&folder, "one", &[]);

    let missing = refusal(library.clone().rocm(["absent.cu"]));
    assert!(missing.starts_with("its rocm group lists absent.cu, which cannot be read"), "{missing}");
    assert_eq!(refusal(library.clone().gpu(["cuda/dialect.cu"])), "cuda would get two files named dialect.cu");
    assert_eq!(refusal(library.depends_on(["a b"])), "\"a b\" must be a Rust identifier");
    assert_eq!(refusal(Library::new("two").cpu(["sum.cu"])), "sum.cu must be a Rust module under src");
}
