//! Every function of the table, on handles in every state, with the rest of its arguments missing or wrong.

use std::ffi::c_void;
use std::ptr::null_mut;

use tenon_loader::abi::*;
use tenon_loader::{Buffer, Client};

use crate::{adding, assert_works, client, compile, run};

/// Calls a function, and gives its error's code.
fn send_raw<A: Arguments<Table = PJRT_Api>>(client: &Client, arguments: *mut A) -> Option<ErrorCode> {
    type Slot<A> = Option<unsafe extern "C" fn(*mut A) -> *mut PJRT_Error>;
    // SAFETY: the table is Tenon's own and full, and each pointer in the arguments is null or valid.
    unsafe {
        let error = client.plugin().table().unwrap().byte_add(A::SLOT).cast::<Slot<A>>().read().unwrap()(arguments);
        let table = *error.as_ref()?.vtable;
        let code = ErrorCode::from_raw(table.get_code.unwrap()(error));
        table.destroy.unwrap()(error);
        Some(code)
    }
}

macro_rules! send {
    ($client:expr, $arguments:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        let mut arguments = $arguments { $($field $(: $value)?,)* ..Arguments::new() };
        send_raw($client, &raw mut arguments).map_or(Ok(arguments), Err)
    }};
}

fn three(client: &Client) -> Buffer {
    client.upload(&[1, 2, 3], &[3]).unwrap().into()
}

/// New handles of the kind that a function takes first, in each state. They are never freed, unless by that function.
fn handles(client: &Client, function: &str) -> Vec<*mut c_void> {
    let (device, program) = (client.devices()[1].as_raw(), || Box::leak(Box::new(compile(client, &adding(3, 1)))));
    let buffer = || &*Box::leak(Box::new(three(client)));
    match function.split('_').nth(1).unwrap() {
        _ if function.ends_with("_Create") || function == "PJRT_TopologyDescription_Deserialize" => vec![null_mut()],
        _ if function == "PJRT_Executable_DeserializeAndLoad" => vec![client.as_raw().cast()],
        "Client" => vec![Box::leak(Box::new(crate::client())).as_raw().cast()],
        "Buffer" => {
            let (live, deleted, donated) = (buffer(), buffer(), buffer());
            send!(client, PJRT_Buffer_Delete_Args { buffer: deleted.as_raw() }).unwrap();
            run(program(), donated);
            [live, deleted, donated].map(|it| it.as_raw().cast()).into()
        }
        "LoadedExecutable" => {
            let (live, deleted) = (program().as_raw(), program().as_raw());
            send!(client, PJRT_LoadedExecutable_Delete_Args { executable: deleted }).unwrap();
            vec![live.cast(), deleted.cast()]
        }
        "Executable" => {
            let found =
                send!(client, PJRT_LoadedExecutable_GetExecutable_Args { loaded_executable: program().as_raw() });
            vec![found.unwrap().executable.cast()]
        }
        "Device" => vec![device.cast()],
        "DeviceDescription" => {
            vec![send!(client, PJRT_Device_GetDescription_Args { device }).unwrap().device_description.cast()]
        }
        "Memory" => vec![send!(client, PJRT_Device_DefaultMemory_Args { device }).unwrap().memory.cast()],
        "Event" => vec![send!(client, PJRT_Buffer_ReadyEvent_Args { buffer: buffer().as_raw() }).unwrap().event.cast()],
        "TopologyDescription" | "Compile" => {
            vec![Box::leak(Box::new(client.plugin().topology("cpu:2").unwrap())).as_raw().cast()]
        }
        _ => vec![null_mut()],
    }
}

#[test]
fn every_function_takes_a_handle_in_any_state_with_nothing_else_and_at_any_size() {
    const CANARY: u8 = 0xAA;
    fn probe<A: Arguments<Table = PJRT_Api>>(client: &Client) -> usize {
        let mut served = 0;
        for size in [16, A::OLDEST_SIZE, A::STRUCT_SIZE, A::STRUCT_SIZE + 64] {
            for handle in handles(client, A::FUNCTION) {
                let mut words = [0usize; 128];
                words[..3].copy_from_slice(&[size, 0, handle.expose_provenance()]);
                // SAFETY: words have no padding, and any bytes are valid for them.
                let bytes = unsafe { words.align_to_mut::<u8>() }.1;
                let known = size.min(A::STRUCT_SIZE);
                bytes[known..].fill(CANARY);
                let code = send_raw(client, bytes.as_mut_ptr().cast::<A>());
                assert_ne!(code, Some(ErrorCode::Internal), "{}", A::FUNCTION);
                assert!(bytes[known..].iter().all(|&byte| byte == CANARY), "{} wrote past {known} bytes", A::FUNCTION);
                served += usize::from(code.is_none());
            }
        }
        served
    }
    let client = client();
    macro_rules! probe_all {
        ($($slot:ident: $arguments:ident,)*) => { [$(probe::<$arguments>(&client)),*] };
    }
    let served = with_fallible_functions!(probe_all);
    // Or else the handles are not getting past the first check.
    assert!(2 * served.iter().filter(|&&count| count > 0).count() > served.len(), "{served:?}");
    assert_works(&client);
}

#[test]
fn every_function_of_an_extension_takes_a_null_short_or_empty_struct() {
    type Function = unsafe extern "C" fn(*mut usize) -> *mut c_void;
    let (client, mut called) = (client(), 0);
    // SAFETY: an extension is its base and then functions, except the profiler's, which leads to a table of them.
    unsafe {
        let mut next = (*client.plugin().table().unwrap()).extension_start;
        while let Some(base) = next.as_ref() {
            let functions: &[Function] = if base.r#type == PJRT_Extension_Type_Profiler {
                let table = (*next.cast::<PJRT_Profiler_Extension>()).profiler_api;
                std::slice::from_raw_parts(table.cast::<Function>().add(2), (*table).struct_size / 8 - 2)
            } else {
                std::slice::from_raw_parts(next.add(1).cast(), (base.struct_size - size_of_val(base)) / 8)
            };
            for function in functions {
                function(null_mut());
                for size in [8, 256] {
                    let mut words = [0; 32];
                    words[0] = size;
                    function(words.as_mut_ptr());
                }
                called += 1;
            }
            next = base.next;
        }
    }
    assert!(called > 20, "{called}");
    assert_works(&client);
}

#[test]
fn a_run_refuses_wrong_arguments_and_consumes_none() {
    let (client, other) = (client(), client());
    let executable = compile(&client, &adding(3, 1));
    let execute = |buffers: &[*mut PJRT_Buffer], num_devices, execute_device| {
        let (mut output, list) = (null_mut(), buffers.as_ptr());
        let (outputs, executable) = (&raw mut output, executable.as_raw());
        let (argument_lists, output_lists, num_args) = (&raw const list, &raw const outputs, buffers.len());
        send!(
            &client,
            PJRT_LoadedExecutable_Execute_Args {
                executable,
                argument_lists,
                output_lists,
                num_args,
                num_devices,
                execute_device
            }
        )
        .err()
    };
    let (right, deleted, donated) = (three(&client), three(&client), three(&client));
    send!(&client, PJRT_Buffer_Delete_Args { buffer: deleted.as_raw() }).unwrap();
    run(&executable, &donated);
    let wrong: [Buffer; 7] = [
        deleted,
        donated,
        three(&other),
        client.devices()[1].upload(&[1, 2, 3], &[3]).unwrap().into(),
        client.upload(&[1, 2], &[2]).unwrap().into(),
        client.upload(&[1, 2, 3], &[3, 1]).unwrap().into(),
        client.upload(&[1f32, 2.0, 3.0], &[3]).unwrap().into(),
    ];
    let mut codes: Vec<_> = wrong.iter().map(|buffer| execute(&[buffer.as_raw()], 1, null_mut())).collect();
    codes.extend([&[][..], &[null_mut()], &[right.as_raw(); 2]].map(|list| execute(list, 1, null_mut())));
    codes.extend([0, 2, usize::MAX].map(|count| execute(&[right.as_raw()], count, null_mut())));
    codes.extend([&client.devices()[1], &other.devices()[0]].map(|it| execute(&[right.as_raw()], 1, it.as_raw())));
    assert!(codes.iter().all(|&code| code == Some(ErrorCode::InvalidArgument)), "{codes:?}");
    assert_eq!(run(&executable, &right).to_vec::<i32>().unwrap(), [2, 3, 4]);
}

#[test]
fn transfers_refuse_other_clients_and_wrong_sizes() {
    let (client, other) = (client(), client());
    let (device, foreign) = (client.devices()[0].as_raw(), other.devices()[0].as_raw());
    let foreign_memory = send!(&other, PJRT_Device_DefaultMemory_Args { device: foreign }).unwrap().memory;
    let (source, mut room) = (three(&client), [0u8; 12]);
    let (buffer, dst) = (source.as_raw(), room.as_mut_ptr().cast());
    let upload = |device, memory, r#type, dimensions: &[i64]| {
        let (dims, num_dims) = (dimensions.as_ptr(), dimensions.len());
        send!(
            &client,
            PJRT_Client_BufferFromHostBuffer_Args {
                client: client.as_raw(),
                data: dst,
                device,
                memory,
                r#type,
                dims,
                num_dims
            }
        )
        .err()
    };
    let read =
        |offset, transfer_size| send!(&client, PJRT_Buffer_CopyRawToHost_Args { buffer, dst, offset, transfer_size });
    let codes = [
        upload(foreign, null_mut(), PJRT_Buffer_Type_S32, &[3]),
        upload(device, foreign_memory, PJRT_Buffer_Type_S32, &[3]),
        upload(device, null_mut(), PJRT_Buffer_Type_INVALID, &[3]),
        upload(device, null_mut(), PJRT_Buffer_Type_S32, &[-3]),
        send!(&client, PJRT_Buffer_CopyToDevice_Args { buffer, dst_device: foreign }).err(),
        send!(&client, PJRT_Buffer_CopyToMemory_Args { buffer, dst_memory: foreign_memory }).err(),
        send!(&client, PJRT_Buffer_ToHostBuffer_Args { src: buffer, dst, dst_size: 11 }).err(),
        read(8, 8).err(),
        read(-1, 1).err(),
        read(i64::MAX, i64::MAX).err(),
    ];
    assert!(codes.iter().all(|&code| code == Some(ErrorCode::InvalidArgument)), "{codes:?}");
    assert!(upload(device, null_mut(), PJRT_Buffer_Type_S32, &[i64::MAX, 2]).is_some());
    assert_works(&client);
}
