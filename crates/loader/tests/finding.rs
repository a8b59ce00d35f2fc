//! Discovery, choice and version negotiation, on stub plugins built with the C compiler.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::{TempDir, tempdir};
use tenon_loader::{Client, Error, ErrorCode, Plugin, discover};

fn stub(path: PathBuf, macros: &[&str]) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut command = Command::new("cc");
    command.args(["-shared", "-fPIC", "-I"]).arg(root.join("include")).arg(root.join("tests/c/stub_plugin.c"));
    assert!(command.args(macros.iter().map(|it| format!("-D{it}"))).arg("-o").arg(&path).status().unwrap().success());
    path
}

fn touch(path: PathBuf) -> PathBuf {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, "not a library").unwrap();
    path
}

/// A copy of this program at `environment/bin/host`, since discovery depends on the whole process.
struct Host(TempDir);

impl Host {
    fn new() -> Self {
        let host = Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        fs::create_dir_all(host.path("environment/bin")).unwrap();
        fs::create_dir_all(host.path("working")).unwrap();
        // A link, because a file that another thread's child still has open for writing cannot be run.
        fs::hard_link(std::env::current_exe().unwrap(), host.path("environment/bin/host")).unwrap();
        host
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(relative)
    }

    /// What [`answer`] says, with `@` for this folder.
    fn ask(&self, question: &str, variables: &[(&str, &str)]) -> String {
        let root = self.path("").to_str().unwrap().to_owned();
        let output = Command::new(self.path("environment/bin/host"))
            .args(["--exact", "answer", "--ignored", "--nocapture"])
            .current_dir(self.path("working"))
            .env_clear()
            .env("QUESTION", question)
            .envs(variables.iter().map(|(name, value)| (name, value.replace('@', &root))))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap().trim().replace(&root, "@")
    }
}

#[test]
#[ignore = "the other tests run it, in a process of its own"]
fn answer() {
    let show = |client: Result<Client, Error>| match client {
        Ok(client) => eprintln!("{}", client.platform_name()),
        Err(error) => eprintln!("{:?}: {error}", error.code()),
    };
    match std::env::var("QUESTION").as_deref().unwrap_or("list") {
        "list" => discover().iter().for_each(|it| eprintln!("{} {} {:?}", it.name, it.path.display(), it.origin)),
        "best" => show(Client::open()),
        name => show(Plugin::find(OsStr::new(name)).and_then(|plugin| plugin.client())),
    }
}

#[test]
fn every_place_is_searched_in_order_and_nothing_is_loaded() {
    let host = Host::new();
    for file in [
        "listed/libpjrt_one.so",
        "listed/libother.so",
        "single/pjrt_c_api_two_plugin.so",
        "environment/bin/libpjrt_four.so",
        "environment/bin/libpjrt_one.so",
        "environment/lib/libpjrt_five.so",
        "environment/lib/python3.12/site-packages/tenon/lib/libpjrt_tenon_cpu.so",
        "environment/lib/python3.12/site-packages/tenon/lib/libtenon_loader.so",
        "active/lib/python3.11/site-packages/jax_plugins/xla_cuda13/xla_cuda_plugin.so",
        "active/lib/python3.11/site-packages/jax_plugins/xla_cuda13/pjrt_helper.cpython-311.so",
        "active/lib/python3.11/site-packages/xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so",
        "named/jax_plugins/acme/lib/libpjrt_plugin_acme.so",
        // A folder above the program is no installation of Python.
        "environment/tenon/lib/libpjrt_tenon_cuda.so",
    ] {
        touch(host.path(file));
    }
    let variables = [
        ("TENON_PLUGIN_PATH", "@listed:@listed:@missing:@single/pjrt_c_api_two_plugin.so"),
        ("PJRT_NAMES_AND_LIBRARY_PATHS", "three:@any/name.so,malformed"),
        ("VIRTUAL_ENV", "@active"),
        ("TENON_PACKAGE_PATH", "@environment/lib/python3.12/site-packages:@missing"),
        ("PYTHONPATH", "@named"),
    ];
    let expected = [
        "one @listed/libpjrt_one.so PluginPath",
        "two @single/pjrt_c_api_two_plugin.so PluginPath",
        "three @any/name.so NamedPaths",
        "four @environment/bin/libpjrt_four.so BesideProgram",
        "one @environment/bin/libpjrt_one.so BesideProgram",
        "five @environment/lib/libpjrt_five.so BesideProgram",
        "tenon_cpu @environment/lib/python3.12/site-packages/tenon/lib/libpjrt_tenon_cpu.so PythonPackage",
        "acme @named/jax_plugins/acme/lib/libpjrt_plugin_acme.so PythonPackage",
        "xla_cuda13 @active/lib/python3.11/site-packages/jax_plugins/xla_cuda13/xla_cuda_plugin.so PythonPackage",
        "xla_cpu @active/lib/python3.11/site-packages/xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so PythonPackage",
    ];
    assert_eq!(host.ask("list", &variables).lines().collect::<Vec<_>>(), expected);
}

#[test]
fn the_working_directory_is_never_searched() {
    let host = Host::new();
    stub(host.path("working/libpjrt_tenon_cpu.so"), &[]);
    touch(host.path("working/tenon/lib/libpjrt_tenon_cuda.so"));
    let variables = [("TENON_PLUGIN_PATH", "::"), ("PYTHONPATH", ":."), ("LD_LIBRARY_PATH", ".")];
    assert_eq!(host.ask("list", &variables), "");
    assert!(host.ask("best", &variables).contains("TENON_PLUGIN_PATH"));
    assert!(host.ask("libpjrt_tenon_cpu.so", &variables).ends_with("write ./libpjrt_tenon_cpu.so"));
    assert_eq!(host.ask("./libpjrt_tenon_cpu.so", &variables), "stub");
}

#[test]
fn a_folder_that_others_can_write_is_searched_only_when_named() {
    let host = Host::new();
    let allow = |folder, mode| fs::set_permissions(host.path(folder), fs::Permissions::from_mode(mode)).unwrap();
    touch(host.path("environment/tenon/lib/libpjrt_tenon_cpu.so"));
    touch(host.path("environment/lib/libpjrt_planted.so"));
    let packages = [("PYTHONPATH", "@environment")];
    assert_eq!(host.ask("list", &packages).lines().count(), 2);

    // As for a program that was built in a subfolder of the temporary folder.
    allow("environment", 0o1777);
    allow("environment/lib", 0o777);
    assert_eq!(host.ask("list", &packages), "");
    assert!(host.ask("list", &[("TENON_PLUGIN_PATH", "@environment/lib")]).starts_with("planted"));

    // Without the sticky bit, others can replace even a folder that they cannot write.
    allow("environment/lib", 0o755);
    assert!(host.ask("list", &[]).starts_with("planted"));
    allow("environment", 0o777);
    assert_eq!(host.ask("list", &[]), "");
}

#[test]
fn the_best_platform_with_a_device_is_chosen_unless_one_is_named() {
    let host = Host::new();
    stub(host.path("environment/bin/libpjrt_acme.so"), &["NAME=\"acme\""]);
    touch(host.path("environment/bin/libpjrt_tenon_tpu.so"));
    stub(host.path("environment/bin/libpjrt_tenon_cuda.so"), &["NO_DEVICE"]);
    let refusal = host.ask("best", &[]);
    assert!(refusal.starts_with("Unavailable") && refusal.contains("tenon_cuda: the driver is missing"), "{refusal}");

    stub(host.path("environment/bin/libpjrt_tenon_cpu.so"), &["NAME=\"cpu\""]);
    assert_eq!(host.ask("best", &[]), "cpu");
    stub(host.path("environment/bin/libpjrt_tenon_rocm.so"), &["NAME=\"rocm\""]);
    for (platform, expected) in [
        ("", "rocm"),
        ("gpu", "rocm"),
        ("cpu", "cpu"),
        ("tenon_cpu", "cpu"),
        ("acme", "acme"),
        ("cuda", "Unavailable: the driver is missing"),
    ] {
        assert_eq!(host.ask("best", &[("TENON_PLATFORM", platform)]), expected);
    }
    assert!(
        host.ask("abacus", &[]).starts_with("NotFound: no plugin is named \"abacus\"; those found are acme, tenon_cpu")
    );
}

#[test]
fn a_wrong_file_hides_no_plugin_of_its_name() {
    let host = Host::new();
    touch(host.path("listed/libpjrt_tenon_cpu.so"));
    let variables = [("TENON_PLUGIN_PATH", "@listed")];
    assert!(host.ask("cpu", &variables).contains("@listed/libpjrt_tenon_cpu.so: it is not a shared library"));
    stub(host.path("environment/bin/libpjrt_tenon_cpu.so"), &["NAME=\"sound\""]);
    assert_eq!([host.ask("cpu", &variables), host.ask("best", &variables)], ["sound"; 2]);
}

#[test]
fn each_wrong_file_gets_its_own_message() {
    let folder = tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let whole = fs::read(stub(path("whole.so"), &[])).unwrap();
    let write = |name, bytes: &[u8]| fs::write(path(name), bytes).map(|()| path(name)).unwrap();
    let patch = |name, offset: usize, byte| write(name, &[&whole[..offset], &[byte], &whole[offset + 1..]].concat());
    let needy = stub(path("needy.so"), &[]);
    let bytes = fs::read(&needy).unwrap();
    let name = bytes.windows(9).position(|window| window == b"libc.so.6").unwrap();
    write("needy.so", &[&bytes[..name], b"libq", &bytes[name + 4..]].concat());
    for (file, words) in [
        (path("absent.so"), "No such file"),
        (path(""), "not a file"),
        (touch(path("text.so")), "not a shared library but text"),
        (write("empty.so", b""), "an empty file"),
        (write("mac.so", b"\xcf\xfa\xed\xfe\x0c\0\0\x01"), "macOS"),
        (patch("object.so", 16, 1), "an object file"),
        (patch("riscv.so", 18, 243), "built for riscv64"),
        (patch("narrow.so", 4, 1), "built for 32-bit"),
        (write("header.so", &whole[..40]), "cut short, at 40 of"),
        (write("half.so", &whole[..5000]), "cut short, at 5000 of"),
        (needy, "needs libq.so.6"),
        (stub(path("other.so"), &["GetPjrtApi=Other"]), "has no GetPjrtApi"),
        (stub(path("null.so"), &["NO_TABLE"]), "returned null"),
        (stub(path("future.so"), &["MAJOR=1"]), "version 1.40"),
    ] {
        let error = Plugin::load(file).unwrap_err();
        assert!(error.to_string().contains(words) && error.code() == ErrorCode::FailedPrecondition, "{error}");
    }
}

#[test]
fn nothing_is_called_past_the_end_of_an_old_table_or_through_a_null_slot() {
    let folder = tempdir().unwrap();
    let plugin = Plugin::load(stub(folder.path().join("old.so"), &["LAST_SLOT=PJRT_Plugin_Attributes"])).unwrap();
    assert_eq!(plugin.api_version(), (0, 40));
    assert_eq!(plugin.client().unwrap_err().to_string(), "the plugin does not have PJRT_Client_Create");
    assert_eq!(plugin.attributes().unwrap_err().code(), ErrorCode::Unimplemented);
    assert_eq!(
        plugin.topology("any").unwrap_err().to_string(),
        "the plugin does not have PJRT_TopologyDescription_Create"
    );
}

#[test]
fn a_plugin_is_initialized_once_whatever_path_leads_to_it() {
    let folder = tempdir().unwrap();
    let (file, link) = (stub(folder.path().join("plugin.so"), &[]), folder.path().join("link.so"));
    std::os::unix::fs::symlink(&file, &link).unwrap();
    // The stub aborts if it is initialized twice.
    for path in [&file, &link, &file] {
        assert_eq!(Plugin::load(path).unwrap().client().unwrap().devices().len(), 1);
    }
}
