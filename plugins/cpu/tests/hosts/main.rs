//! The built library, as C programs and the dynamic linker meet it.

mod released;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::{TempDir, tempdir};

const EXPECTED: &str = "tenon_cpu: [[0.3799, -0.2913], [0.7616, -0.5370]]\n";

/// Where Cargo has put the plugin and the loader.
fn libraries() -> PathBuf {
    std::env::current_exe().unwrap().parent().unwrap().to_owned()
}

#[track_caller]
fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn build(source: &str) -> TempDir {
    build_on(&root(), &root().join(source))
}

/// Builds `host` in a new folder, against the `include` in `headers` alone.
fn build_on(headers: &Path, source: &Path) -> TempDir {
    let folder = tempdir().unwrap();
    let (compiler, standard) =
        if source.extension().is_some_and(|it| it == "cpp") { ("c++", "-std=c++17") } else { ("cc", "-std=c11") };
    let mut command = Command::new(compiler);
    command.args([standard, "-pedantic", "-Wall", "-Wextra", "-Werror", "-g", "-I"]).arg(headers.join("include"));
    command.arg(source).arg("-L").arg(libraries()).args(["-ltenon_loader", "-Xlinker", "-rpath", "-Xlinker"]);
    succeed(command.arg(libraries()).arg("-o").arg(folder.path().join("host")));
    folder
}

/// With no settings, so that the plugin is found beside the loader.
fn bare(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

/// Whether a tool is installed. Only CI insists on it.
fn has(tool: &str) -> bool {
    let is_present = Command::new(tool).arg("--version").output().is_ok();
    if !is_present {
        assert!(std::env::var_os("CI").is_none(), "{tool} is not installed");
        eprintln!("skipped: {tool} is not installed");
    }
    is_present
}

/// Under Valgrind, if that is installed.
fn checked(program: PathBuf) -> Command {
    if !has("valgrind") {
        return bare(program);
    }
    let mut command = bare("valgrind");
    command.args(["--error-exitcode=9", "--leak-check=full", "--errors-for-leak-kinds=definite"]).arg(program);
    command
}

#[test]
fn the_loaders_c_functions_work() {
    succeed(&mut checked(build("tests/c/loader.c").path().join("host")));
}

#[test]
fn a_c_host_runs_a_program_on_each_of_all_devices() {
    let folder = build("tests/c/all_devices.c");
    let output =
        succeed(checked(folder.path().join("host")).env("TENON_PLATFORM", "cpu").env("TENON_CPU_DEVICES", "2"));
    assert_eq!(output.stdout, b"tenon_cpu 0 0 1\ntenon_cpu 1 1 4\n");
}

#[test]
fn the_cpp_wrapper_works_and_leaks_nothing() {
    let folder = build("tests/c/wrapper.cpp");
    assert_eq!(succeed(checked(folder.path().join("host")).env("TENON_PLATFORM", "cpu")).stdout, b"tenon_cpu\n");
}

#[test]
fn the_example_is_right_and_quiet_and_obeys_the_environment() {
    let folder = build("examples/c/main.c");
    let example = || {
        let mut command = bare(folder.path().join("host"));
        command.env("TENON_PLATFORM", "cpu");
        command
    };
    let output = succeed(&mut example());
    assert_eq!((&output.stdout[..], &output.stderr[..]), (EXPECTED.as_bytes(), &[][..]));

    let dump = folder.path().join("stages");
    let output = succeed(example().env("TENON_LOG", "info").env("TENON_CPU_DEVICES", "3").env("TENON_DUMP", &dump));
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(log.contains(", build ") && log.contains("devices: 3") && log.contains("compiled"), "{log}");
    assert!(dump.read_dir().unwrap().count() > 0);

    for variable in ["TENON_CPU_DEVICES", "TENON_THREADS", "TENON_CPU_ISA", "TENON_FALLBACK", "TENON_LOG"] {
        let output = example().env(variable, "plenty").output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(1) && message.contains(variable) && message.contains("plenty"),
            "{message}"
        );
    }
}

#[test]
fn the_example_is_clean_under_valgrind() {
    if has("valgrind") {
        let folder = build("examples/c/main.c");
        let mut command = bare("valgrind");
        command.env("TENON_PLATFORM", "cpu").args(["--error-exitcode=9", "--leak-check=full"]);
        assert_eq!(succeed(command.arg(folder.path().join("host"))).stdout, EXPECTED.as_bytes());
    }
}

#[test]
fn the_plugin_exports_one_symbol_and_is_never_unloaded() {
    if has("readelf") {
        let read = |flag| {
            let output =
                succeed(Command::new("readelf").args(["--wide", flag]).arg(libraries().join("libpjrt_tenon_cpu.so")));
            String::from_utf8(output.stdout).unwrap()
        };
        let symbols = read("--dyn-syms");
        let defined = symbols
            .lines()
            .filter(|line| (line.contains(" GLOBAL ") || line.contains(" WEAK ")) && !line.contains(" UND "));
        assert_eq!(defined.filter_map(|line| line.split(' ').next_back()).collect::<Vec<_>>(), ["GetPjrtApi"]);
        assert!(read("--dynamic").contains("NODELETE"));
    }
}
