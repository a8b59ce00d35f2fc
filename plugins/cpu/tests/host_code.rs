//! A host's own code within a run: callbacks and foreign functions, written in Rust.

#![allow(clippy::undocumented_unsafe_blocks, reason = "these tests are a C host; each keeps the host's contract")]

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Sender, channel};

use tenon_loader::abi::ffi::*;
use tenon_loader::abi::*;
use tenon_loader::{Buffer, Client, CompileOptions, Executable, Plugin, RunOptions, TypedBuffer};

macro_rules! call {
    ($table:expr, $function:ident, $arguments:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        let mut arguments = $arguments { $($field $(: $value)?,)* ..Arguments::new() };
        assert!(unsafe { (*$table).$function.unwrap()(&mut arguments) }.is_null());
        arguments
    }};
}

const SEND: &str = r#"%t = stablehlo.create_token : !stablehlo.token
    %u = "stablehlo.send"(%x, %t) {channel_handle = #stablehlo.channel_handle<handle = 7, type = 2>,
        is_host_transfer = true} : (tensor<2xui8>, !stablehlo.token) -> !stablehlo.token"#;
const RECEIVE: &str = r#"%v = stablehlo.create_token : !stablehlo.token
    %y, %w = "stablehlo.recv"(%v) {channel_handle = #stablehlo.channel_handle<handle = 8, type = 3>,
        is_host_transfer = true} : (!stablehlo.token) -> (tensor<2xui8>, !stablehlo.token)"#;

fn open() -> (Client, TypedBuffer<u8>) {
    let plugin = Plugin::load(std::env::current_exe().unwrap().with_file_name("libpjrt_tenon_cpu.so")).unwrap();
    let client = plugin.client().unwrap();
    let argument = client.upload(&[1u8, 2], &[2]).unwrap();
    (client, argument)
}

fn compile(client: &Client, body: &str) -> Executable {
    let program =
        format!("func.func @main(%x: tensor<2xui8>) -> tensor<2xui8> {{ {body}\n return %y : tensor<2xui8> }}");
    client.compile(&program, &CompileOptions::new()).unwrap()
}

/// Starts a run with options that the loader does not offer.
fn start(
    client: &Client,
    program: &Executable,
    argument: &Buffer,
    set: impl FnOnce(&mut PJRT_ExecuteOptions),
) -> Buffer {
    let mut options =
        PJRT_ExecuteOptions { struct_size: PJRT_ExecuteOptions::STRUCT_SIZE, ..unsafe { std::mem::zeroed() } };
    set(&mut options);
    let (arguments, mut output) = ([argument.as_raw()], null_mut());
    let (argument_lists, output_lists) = ([arguments.as_ptr()], [&raw mut output]);
    call!(
        client.plugin().table().unwrap(),
        PJRT_LoadedExecutable_Execute,
        PJRT_LoadedExecutable_Execute_Args {
            executable: program.as_raw(),
            options: &raw mut options,
            num_devices: 1,
            num_args: 1,
            argument_lists: argument_lists.as_ptr(),
            output_lists: output_lists.as_ptr(),
        }
    );
    unsafe { Buffer::from_raw(client, output) }
}

#[test]
fn closures_serve_channels_and_their_failures_fail_the_run() {
    let (client, argument) = open();
    let program = compile(&client, &format!("{SEND}\n{RECEIVE}"));
    let run = |options: RunOptions| program.run_with(&[&argument], &options)?.outputs[0].to_vec::<u8>();
    let (sender, sent) = channel();
    let sending = RunOptions::new().on_send(7, move |bytes| sender.send(bytes.to_vec()).map_err(|it| it.to_string()));
    assert_eq!(run(sending.clone().on_receive(8, |bytes| bytes.fill(9))).unwrap(), [9, 9]);
    assert_eq!(sent.recv().unwrap(), [1, 2]);

    for (options, words) in [
        (RunOptions::new(), "no send callback for channel 7"),
        (RunOptions::new().on_send(7, |_| Err("not today".into())), "not today"),
        (sending.clone().on_receive(9, |_| {}), "no recv callback for channel 8"),
        (sending.on_receive(8, |_| panic!("on purpose")), "closed channel 8 after 0 of 2 bytes"),
    ] {
        let message = run(options).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
    // This ends only once every run has let go of its closures.
    assert_eq!(sent.iter().count(), 2);
}

#[test]
fn a_stream_may_be_filled_in_pieces_after_the_call_has_returned_but_not_beyond_its_size() {
    unsafe extern "C" fn keep(stream: *mut PJRT_CopyToDeviceStream, sender: *mut c_void) {
        unsafe { &*sender.cast::<Sender<*mut PJRT_CopyToDeviceStream>>() }.send(stream).unwrap();
    }
    let (client, argument) = open();
    let (program, table) = (compile(&client, RECEIVE), client.plugin().table().unwrap());
    let (mut sender, streams) = channel::<*mut PJRT_CopyToDeviceStream>();
    let mut info =
        PJRT_RecvCallbackInfo { channel_id: 8, user_arg: (&raw mut sender).cast(), recv_callback: Some(keep) };
    let mut row = &raw mut info;
    let mut answer = |pieces: &[&[u8]]| {
        let output = start(&client, &program, &argument, |it| (it.recv_callbacks, it.num_recv_ops) = (&raw mut row, 1));
        let stream = streams.recv().unwrap();
        for piece in pieces {
            let (data, size) = (piece.as_ptr().cast_mut().cast(), piece.len());
            let chunk = &mut PJRT_Chunk { data, size, deleter: None, deleter_arg: null_mut() };
            let added =
                call!(table, PJRT_CopyToDeviceStream_AddChunk, PJRT_CopyToDeviceStream_AddChunk_Args { stream, chunk });
            call!(table, PJRT_Event_Destroy, PJRT_Event_Destroy_Args { event: added.transfer_complete });
        }
        call!(table, PJRT_CopyToDeviceStream_Destroy, PJRT_CopyToDeviceStream_Destroy_Args { stream });
        output.to_vec::<u8>().map_err(|error| error.to_string())
    };
    assert!(answer(&[&[5], &[6, 7]]).unwrap_err().contains("takes 2 bytes, but the host gave 3"));
    assert_eq!(answer(&[&[5], &[6]]).unwrap(), [5, 6]);
}

#[test]
fn a_handler_reads_the_user_data_of_its_run() {
    static TYPE: AtomicI64 = AtomicI64::new(0);
    unsafe extern "C" fn leave(_: *mut c_void) {}
    /// Adds the user's byte to each element.
    unsafe extern "C" fn add(frame: *mut XLA_FFI_CallFrame) -> *mut XLA_FFI_Error {
        unsafe {
            let XLA_FFI_CallFrame { extension_start, api, ctx, args, rets, .. } = *frame;
            if let Some(question) = extension_start.cast::<XLA_FFI_Metadata_Extension>().as_ref() {
                (*question.metadata).api_version.minor_version = XLA_FFI_API_MINOR;
                return null_mut();
            }
            let (struct_size, type_id) = (XLA_FFI_InvokeContext_Get_Args::STRUCT_SIZE, TYPE.as_ptr());
            let mut user =
                XLA_FFI_InvokeContext_Get_Args { struct_size, extension_start, ctx, type_id, data: null_mut() };
            let error = (*api).XLA_FFI_InvokeContext_Get.unwrap()(&mut user);
            if error.is_null() {
                let [x, y] = [*args.args, *rets.rets].map(|it| (*it.cast::<XLA_FFI_Buffer>()).data.cast::<[u8; 2]>());
                *y = (*x).map(|element| element + *user.data.cast::<u8>());
            }
            error
        }
    }
    let (client, argument) = open();
    let (plugin, table) = (client.plugin(), client.plugin().table().unwrap());
    TYPE.store(unsafe { plugin.register_type("addend", leave) }.unwrap(), Relaxed);
    unsafe { plugin.register_handler("add", add) }.unwrap();
    let program = compile(&client, "%y = stablehlo.custom_call @add(%x) : (tensor<2xui8>) -> tensor<2xui8>");

    let links = std::iter::successors(unsafe { (*table).extension_start.as_ref() }, |it| unsafe { it.next.as_ref() });
    let extension = links.into_iter().find(|it| it.r#type == PJRT_Extension_Type_FFI).map(std::ptr::from_ref).unwrap();
    let (context, mut addend) =
        (call!(table, PJRT_ExecuteContext_Create, PJRT_ExecuteContext_Create_Args {}).context, 10u8);
    let user_data = PJRT_FFI_UserData { type_id: TYPE.load(Relaxed), data: (&raw mut addend).cast() };
    call!(extension.cast::<PJRT_FFI_Extension>(), user_data_add, PJRT_FFI_UserData_Add_Args { context, user_data });
    assert_eq!(start(&client, &program, &argument, |it| it.context = context).to_vec::<u8>().unwrap(), [11, 12]);
    call!(table, PJRT_ExecuteContext_Destroy, PJRT_ExecuteContext_Destroy_Args { context });

    let without = program.run(&[&argument]).and_then(|outputs| outputs[0].to_vec::<u8>());
    assert!(without.unwrap_err().to_string().contains("no user data"));
}

#[test]
fn a_plugin_records_one_profile_at_a_time() {
    let (client, _) = open();
    let first = client.plugin().profile().unwrap();
    assert!(client.plugin().profile().unwrap_err().to_string().contains("being recorded already"));
    drop(first);
    client.plugin().profile().unwrap().stop().unwrap();
}
