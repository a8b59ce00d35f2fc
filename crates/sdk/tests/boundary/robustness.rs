//! Version skew, null pointers, panics and the order of destruction.

use std::ffi::c_void;
use std::ptr::null_mut;

use tenon_sdk::abi::ErrorCode::*;

use crate::host::*;

#[test]
fn every_function_survives_a_null_short_or_empty_struct() {
    fn probe<A: Arguments<Table = PJRT_Api>>() {
        let mut short = A::new();
        unsafe { (&raw mut short).cast::<usize>().write(8) };
        for arguments in [null_mut(), &raw mut short] {
            let (code, message) = send_raw(arguments).expect_err(A::FUNCTION);
            assert!(matches!(code, InvalidArgument | Unimplemented) && message.contains(A::FUNCTION), "{message}");
        }
        // With every handle null, only those that take none, or that destroy one, may succeed.
        let needs_nothing = ["_Destroy", "_Create", "_Initialize", "Plugin_Attributes", "_ForEachPayload"];
        match send(A::new()) {
            Ok(_) => assert!(needs_nothing.iter().any(|end| A::FUNCTION.ends_with(end)), "{}", A::FUNCTION),
            Err((code, message)) => assert!(matches!(code, InvalidArgument | Unimplemented), "{message}"),
        }
    }
    macro_rules! probe_all {
        ($($slot:ident: $arguments:ident,)*) => { $(probe::<$arguments>();)* };
    }
    with_fallible_functions!(probe_all);
    unsafe {
        api().PJRT_Error_Destroy.unwrap()(null_mut());
        api().PJRT_Error_Message.unwrap()(null_mut());
    }
}

#[test]
fn no_slot_of_an_extension_is_null() {
    let (mut next, mut types) = (api().extension_start, Vec::new());
    while let Some(base) = unsafe { next.as_ref() } {
        let words = unsafe { std::slice::from_raw_parts(next.cast::<usize>(), base.struct_size / 8) };
        assert!(words.len() > 3 && !words[3..].contains(&0), "extension {}", base.r#type);
        types.push(base.r#type);
        next = base.next;
    }
    assert_eq!(
        types,
        [
            PJRT_Extension_Type_Layouts,
            PJRT_Extension_Type_Shardings,
            PJRT_Extension_Type_Tenon,
            PJRT_Extension_Type_Stream
        ]
    );
}

#[test]
fn shorter_and_longer_structs_are_served_within_their_size() {
    const UNTOUCHED: u64 = 0xAAAA_AAAA_AAAA_AAAA;
    let device = device(new_client(), 0);
    let stats = |struct_size: usize| {
        let mut words = [UNTOUCHED; 40];
        words[..3].copy_from_slice(&[struct_size as u64, 0, device.expose_provenance() as u64]);
        send_raw(words.as_mut_ptr().cast::<PJRT_Device_MemoryStats_Args>()).map(|()| words)
    };
    let oldest = stats(32).unwrap();
    assert_eq!(oldest[3], 7);
    assert!(oldest[4..].iter().all(|&word| word == UNTOUCHED));

    let future = stats(320).unwrap();
    assert_eq!((future[0], future[3], future[4], future[5] as u8, future[7] as u8), (320, 7, 9, 1, 0));
    assert!(future[size_of::<PJRT_Device_MemoryStats_Args>() / 8..].iter().all(|&word| word == UNTOUCHED));

    assert_fails(stats(24), InvalidArgument, "struct_size 24, but needs at least 32");
}

#[test]
fn old_hosts_that_understate_the_attributes_struct_still_get_the_count() {
    let found = call!(PJRT_Plugin_Attributes_Args { struct_size: 24 }).unwrap();
    assert_eq!((found.num_attributes, unsafe { (*found.attributes).value.int64_value }), (1, 42));
}

#[test]
fn a_panic_is_an_internal_error_and_the_client_goes_on() {
    let client = new_client();
    assert_fails(compile(client, "panic", &[]), Internal, "out of cheese");
    compile(client, "", &[]).unwrap();
}

#[test]
fn handles_may_be_destroyed_in_any_order() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..50 {
        let client = new_client();
        let (buffer, loaded_executable) = (upload(client, &[1, 2], 0), compile(client, "", &[]).unwrap());
        let executable = call!(PJRT_LoadedExecutable_GetExecutable_Args { loaded_executable }).unwrap().executable;
        let mut order = [0, 1, 2, 3];
        random.shuffle(&mut order);
        for which in order {
            match which {
                0 => call!(PJRT_Client_Destroy_Args { client }).map(drop),
                1 => call!(PJRT_LoadedExecutable_Destroy_Args { executable: loaded_executable }).map(drop),
                2 => {
                    assert_eq!(call!(PJRT_Executable_NumOutputs_Args { executable }).unwrap().num_outputs, 1);
                    call!(PJRT_Executable_Destroy_Args { executable }).map(drop)
                }
                _ => {
                    let memory = call!(PJRT_Buffer_Memory_Args { buffer }).unwrap().memory;
                    let kind = call!(PJRT_Memory_Kind_Args { memory }).unwrap();
                    assert_eq!(text(kind.kind, kind.kind_size), "device");
                    call!(PJRT_Buffer_Destroy_Args { buffer }).map(drop)
                }
            }
            .unwrap();
        }
    }
}

#[test]
fn data_attached_to_a_memory_is_freed_when_replaced_and_with_the_client() {
    unsafe extern "C" fn count(data: *mut c_void) {
        unsafe { *data.cast::<u32>() += 1 };
    }
    let client = new_client();
    let memory = call!(PJRT_Device_DefaultMemory_Args { device: device(client, 1) }).unwrap().memory;
    let (mut first, mut second, key) = (0u32, 0u32, c"key".as_ptr().cast());
    unsafe {
        let table = *(*memory).vtable;
        assert!(table.get_user_data.unwrap()(memory, key).is_null());
        table.set_user_data.unwrap()(memory, key, (&raw mut first).cast(), Some(count));
        table.set_user_data.unwrap()(memory, key, (&raw mut second).cast(), Some(count));
        assert_eq!(table.get_user_data.unwrap()(memory, key), (&raw mut second).cast());
    }
    call!(PJRT_Client_Destroy_Args { client }).unwrap();
    assert_eq!((first, second), (1, 1));
}

#[test]
fn client_options_are_copied_and_checked() {
    let list = [3i64, 4];
    let mut option = PJRT_NamedValue {
        struct_size: PJRT_NamedValue::STRUCT_SIZE,
        extension_start: null_mut(),
        name: c"mesh".as_ptr(),
        name_size: 4,
        r#type: PJRT_NamedValue_kInt64List,
        value: PJRT_NamedValue_Value { int64_array_value: list.as_ptr() },
        value_size: 2,
    };
    let client = call!(PJRT_Client_Create_Args { create_options: &option, num_options: 1 }).unwrap().client;
    let echoed = unsafe { *call!(PJRT_Device_GetAttributes_Args { device: device(client, 0) }).unwrap().attributes };
    assert_eq!(text(echoed.name, echoed.name_size), "mesh");
    assert_eq!(unsafe { std::slice::from_raw_parts(echoed.value.int64_array_value, echoed.value_size) }, list);

    option.r#type = 99;
    assert_fails(call!(PJRT_Client_Create_Args { create_options: &option, num_options: 1 }), InvalidArgument, "99");
}
