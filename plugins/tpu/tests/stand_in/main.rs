//! The TPU plugin, its initializer and the loader, on the stand-in libtpu of `tests/tpu`.

#![allow(clippy::undocumented_unsafe_blocks, reason = "each block is a C host's call, with the arguments in sight")]

mod machine;

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::{env, fs, mem, slice, thread};

use libloading::Library;
use machine::{Machine, built, case, events, passes};
use tenon_loader::abi::*;
use tenon_loader::{Client, ClientOptions, CompileOptions, Origin, Plugin, Topology, Value};

const PLUGIN: &str = "libpjrt_tenon_tpu.so";
const SHIM: &str = "libtenon_tpu_autoinit.so";
const SQUARE: &str = "func.func @main(%x: tensor<2xi32>) -> tensor<2xi32> {
    %y = stablehlo.multiply %x, %x : tensor<2xi32>
    return %y : tensor<2xi32>
}";

fn open(name: &str) -> &'static Library {
    Box::leak(Box::new(unsafe { Library::new(built(name)) }.unwrap()))
}

fn table() -> &'static PJRT_Api {
    unsafe { &*open(PLUGIN).get::<extern "C" fn() -> *const PJRT_Api>("GetPjrtApi").unwrap()() }
}

fn plugin() -> Plugin {
    Plugin::load(built(PLUGIN)).unwrap()
}

/// Calls the table as a C host does, with no initialization on the way.
fn call<A: Arguments>(arguments: &mut A) -> Result<(), (ErrorCode, String)> {
    let api = table();
    unsafe {
        let slot = std::ptr::from_ref(api).byte_add(A::SLOT).cast::<extern "C" fn(*mut A) -> *mut PJRT_Error>();
        let error = slot.read()(arguments);
        if error.is_null() {
            return Ok(());
        }
        let mut code = PJRT_Error_GetCode_Args { error, ..Arguments::new() };
        let struct_size = PJRT_Error_Message_Args::STRUCT_SIZE;
        let mut text = PJRT_Error_Message_Args { struct_size, error, ..mem::zeroed() };
        assert!(api.PJRT_Error_GetCode.unwrap()(&mut code).is_null());
        api.PJRT_Error_Message.unwrap()(&mut text);
        let message = String::from_utf8_lossy(slice::from_raw_parts(text.message.cast(), text.message_size)).into();
        let struct_size = PJRT_Error_Destroy_Args::STRUCT_SIZE;
        api.PJRT_Error_Destroy.unwrap()(&mut PJRT_Error_Destroy_Args { struct_size, error, ..mem::zeroed() });
        Err((ErrorCode::from_raw(code.code), message))
    }
}

#[track_caller]
fn refuses(outcome: Result<(), (ErrorCode, String)>, code: ErrorCode, words: &str) {
    let (found, message) = outcome.unwrap_err();
    assert!(found == code && message.contains(words), "{found:?}: {message}");
}

fn initialize() -> Result<(), (ErrorCode, String)> {
    call(&mut PJRT_Plugin_Initialize_Args::new())
}

fn create_client() -> Result<(), (ErrorCode, String)> {
    call(&mut PJRT_Client_Create_Args::new())
}

#[test]
fn a_program_runs_on_each_chip_and_on_its_partner() {
    if case().is_none() {
        return passes(&mut Machine::with_chips(4).command(""));
    }
    let client = Client::open().unwrap();
    let all = client.all_devices().unwrap();
    assert_eq!(all.len(), 8);
    for (index, entry) in all.iter().enumerate() {
        let (device, id) = (&entry.device, index as i64 % 4);
        assert_eq!(device.client().platform_name(), if index < 4 { "tpu" } else { "tenon_cpu" });
        assert_eq!(entry.colocation_id, Some(id));
        let attributes: Vec<_> = device.attributes().unwrap().into_iter().collect();
        assert!(attributes.contains(&("colocation_id".into(), Value::Integer(id))));
        assert_eq!(attributes.iter().any(|(name, _)| name == "core_on_chip"), index < 4);
        let square = device.client().compile(SQUARE, &CompileOptions::new().device(device)).unwrap();
        let x = device.upload(&[3, -4], &[2]).unwrap();
        assert_eq!(square.run(&[&x]).unwrap()[0].to_vec::<i32>().unwrap(), [9, 16]);
    }
    assert_eq!(client.compile("nonsense", &CompileOptions::new()).unwrap_err().code(), ErrorCode::InvalidArgument);

    // libtpu's version, extensions and later functions show through.
    let extensions: Vec<_> = plugin().extensions().iter().map(ToString::to_string).collect();
    assert!(["tenon", "layouts", "shardings"].iter().all(|name| extensions.iter().any(|it| it == name)));
    assert_eq!(plugin().api_version(), (0, 120));
    assert_eq!(unsafe { plugin().table().unwrap().add(1).cast::<extern "C" fn() -> i32>().read()() }, 42);
}

#[test]
fn loading_initializes_nothing_and_using_it_too_early_is_an_error() {
    if case().is_none() {
        return passes(&mut Machine::with_chips(4).command(""));
    }
    open(PLUGIN);
    assert!(events().is_empty());
    refuses(create_client(), ErrorCode::FailedPrecondition, "call PJRT_Plugin_Initialize");
    refuses(call(&mut PJRT_TopologyDescription_Create_Args::new()), ErrorCode::FailedPrecondition, "not initialized");
    assert_eq!(events(), ["load"]);

    thread::scope(|scope| {
        (0..8).for_each(|_| _ = scope.spawn(|| initialize().and_then(|()| create_client()).unwrap()))
    });
    assert_eq!(events(), ["load", "lock", "initialize"]);
}

#[test]
fn with_the_shim_in_any_order_it_is_initialized_once() {
    let Some(order) = case() else {
        let machine = Machine::with_chips(4);
        let command = |order| {
            let mut command = machine.command(order);
            command.env("LIBTPU_INIT_ARGS", "--xla_known");
            command
        };
        for order in ["shim", "plugin shim", "shim plugin", "initialize shim"] {
            passes(&mut command(order));
        }
        return passes(command("plugin").env("LD_PRELOAD", built(SHIM)));
    };
    for step in order.split(' ') {
        match step {
            "shim" => _ = open(SHIM),
            "plugin" => _ = table(),
            _ => initialize().unwrap(),
        }
    }
    let once = ["load", "lock", "--xla_known", "initialize"];
    assert_eq!(events(), once);
    create_client().and_then(|()| initialize()).unwrap();
    assert_eq!(events(), once);
}

#[test]
fn a_second_process_is_told_who_has_the_chips() {
    match case().as_deref() {
        None => {
            let machine = Machine::with_chips(4);
            let mut command = machine.command("hold");
            let mut holder =
                command.stdin(Stdio::piped()).stderr(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
            BufReader::new(holder.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
            passes(&mut machine.command(&holder.id().to_string()));
            for (name, value) in [
                ("TPU_CHIPS_PER_PROCESS_BOUNDS", "1,1,1"),
                ("ALLOW_MULTIPLE_LIBTPU_LOAD", "1"),
                ("TPU_LOAD_LIBRARY", "1"),
            ] {
                passes(machine.command("use").env(name, value));
            }
            assert!(holder.wait().unwrap().success());
            passes(&mut machine.command("use"));
        }
        Some("hold") => {
            initialize().unwrap();
            eprintln!("holding");
            std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        }
        Some("use") => _ = plugin().client().unwrap(),
        Some(pid) => {
            // The shim has nobody to tell, so the first use does.
            open(SHIM);
            refuses(create_client(), ErrorCode::Unavailable, &format!("in use by process {pid} (stand_in"));
            refuses(initialize(), ErrorCode::Unavailable, &format!("process {pid} "));
        }
    }
}

#[test]
fn the_flag_that_jax_adds_is_not_tried_first() {
    if case().is_none() {
        let machine = Machine::with_chips(4);
        passes(machine.command("").env("LIBTPU_INIT_ARGS", " --xla_tpu_use_enhanced_launch_barrier=true"));
        return assert_eq!(std::fs::read_to_string(machine.path("events")).unwrap().matches("initialize").count(), 1);
    }
    initialize().unwrap();
}

#[test]
fn an_unknown_flag_is_an_error_and_takes_no_lock() {
    if case().is_none() {
        let machine = Machine::with_chips(4);
        passes(machine.command("").env("LIBTPU_INIT_ARGS", "--xla_known --bogus"));
        return assert!(!machine.path("libtpu_lockfile").exists());
    }
    refuses(initialize(), ErrorCode::InvalidArgument, ": ERROR: Unknown command line flag '--bogus'");
    // A wrong setting is not answered with a slower platform.
    assert_eq!(Client::open().unwrap_err().code(), ErrorCode::InvalidArgument);
    assert_eq!(events(), ["load"]);
}

#[test]
fn an_old_hosts_structs_are_served_and_nothing_past_them_is_touched() {
    if case().is_none() {
        return passes(&mut Machine::with_chips(4).command(""));
    }
    initialize().unwrap();
    // The stand-in aborts if it is shown this.
    let (struct_size, beyond) = (PJRT_Client_Create_Args::OLDEST_SIZE, usize::MAX as *mut _);
    let mut create = PJRT_Client_Create_Args { struct_size, kv_try_get_user_arg: beyond, ..Arguments::new() };
    call(&mut create).unwrap();
    assert!(!create.client.is_null() && (create.struct_size, create.kv_try_get_user_arg) == (struct_size, beyond));

    let struct_size = PJRT_Plugin_Attributes_Args::STRUCT_SIZE - 8;
    let mut attributes = PJRT_Plugin_Attributes_Args { struct_size, ..Arguments::new() };
    call(&mut attributes).unwrap();
    assert!(attributes.num_attributes > 0);
    let mut stunted = PJRT_Client_Create_Args { struct_size: 16, ..Arguments::new() };
    refuses(call(&mut stunted), ErrorCode::InvalidArgument, "struct_size 16");
}

#[test]
fn with_no_chip_libtpu_is_loaded_only_by_name_and_offline() {
    let Some(name) = case() else {
        let machine = Machine::with_chips(0);
        return ["tpu", "libtpu"].iter().for_each(|name| passes(machine.command(name).env("STAND_IN_NO_CHIP", "1")));
    };
    let listed = tenon_loader::discover();
    let unusable = listed.iter().filter(|it| tenon_loader::check_hardware(&it.path).is_err());
    assert_eq!(unusable.map(|it| &it.name[..]).collect::<Vec<_>>(), ["tenon_tpu", "libtpu"]);
    assert_eq!(Client::open().unwrap().platform_name(), "tenon_cpu");
    Topology::open("mistyped", &ClientOptions::new()).unwrap_err();
    assert!(events().is_empty());

    let error = Plugin::find(&name).unwrap().client().unwrap_err().to_string();
    assert!(error.contains("No device found") && error.contains("no TPU chip") == (name == "tpu"), "{error}");
    assert_eq!(events(), ["load-offline", "initialize"]);
}

#[test]
fn libtpu_is_found_in_its_package_before_the_system_and_the_loader_drives_it() {
    let Some(origin) = case() else {
        let machine = Machine::with_chips(4);
        fs::create_dir_all(machine.path("packages/libtpu")).unwrap();
        fs::copy(machine.path("libtpu.so"), machine.path("packages/libtpu/libtpu.so")).unwrap();
        let mut command = machine.command(&Origin::System.to_string());
        passes(command.env_remove("TPU_LIBRARY_PATH").env("LD_LIBRARY_PATH", machine.path("")));
        passes(command.env("PYTHONPATH", machine.path("packages")).env("CASE", Origin::PythonPackage.to_string()));
        return;
    };
    let found = tenon_loader::discover().into_iter().find(|it| it.name == "libtpu").unwrap();
    // A real one that is installed beside the tests must never be loaded.
    assert!(found.origin.to_string() == origin && found.path.starts_with(env::current_dir().unwrap()), "{found:?}");
    plugin().client().unwrap();
    let client = found.load().unwrap().client().unwrap();
    let (square, x) = (client.compile(SQUARE, &CompileOptions::new()).unwrap(), client.upload(&[3, 5], &[2]).unwrap());
    assert_eq!(square.run(&[&x]).unwrap()[0].to_vec::<i32>().unwrap(), [9, 25]);
}

#[test]
fn a_libtpu_that_cannot_be_loaded_is_an_error_of_every_call() {
    let Some(words) = case() else {
        let machine = Machine::with_chips(4);
        fs::write(machine.path("half.so"), &fs::read(machine.path("libtpu.so")).unwrap()[..5000]).unwrap();
        for (words, path) in [
            ("No such file", machine.path("absent.so")),
            ("not a file", machine.path("pci")),
            ("cut short", machine.path("half.so")),
            ("GetPjrtApi", built("libtenon_loader.so")),
            ("Tenon's own plugin", built(PLUGIN)),
        ] {
            passes(machine.command(words).env("TPU_LIBRARY_PATH", path));
        }
        return passes(machine.command("TPU_LOAD_LIBRARY=0").env("TPU_LOAD_LIBRARY", "0"));
    };
    for outcome in [initialize(), create_client(), call(&mut PJRT_Plugin_Attributes_Args::new())] {
        refuses(outcome, ErrorCode::FailedPrecondition, &words);
    }
    assert_eq!(Client::open().unwrap().platform_name(), "tenon_cpu");
    assert!(events().is_empty());
}
