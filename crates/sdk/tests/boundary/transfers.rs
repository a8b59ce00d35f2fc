//! Strides, layouts and lent memory.

use std::ptr::{null, null_mut};

use tenon_sdk::abi::ErrorCode::*;

use crate::host::*;

fn layout(r#type: PJRT_Buffer_MemoryLayout_Type, list: &[i64]) -> PJRT_Buffer_MemoryLayout {
    // The two members start alike. Sizes stay unset, as XLA leaves them.
    let mut layout: PJRT_Buffer_MemoryLayout = unsafe { std::mem::zeroed() };
    (layout.value.strides.byte_strides, layout.value.strides.num_byte_strides) = (list.as_ptr(), list.len());
    PJRT_Buffer_MemoryLayout { r#type, ..layout }
}

#[test]
fn uploads_follow_any_strides() {
    let (client, mut random) = (new_client(), fastrand::Rng::with_seed(2));
    let memory: Vec<u8> = (0..1 << 20).map(|_| random.u8(..)).collect();
    let types = [ElementType::U8, ElementType::F16, ElementType::F32, ElementType::F64, ElementType::C128];
    for _ in 0..400 {
        let element = types[random.usize(..types.len())];
        let width = element.byte_size() as i64;
        let mut dims: Vec<i64> = (0..random.usize(..5)).map(|_| random.i64(0..5)).collect();
        if let Some(last) = dims.last_mut().filter(|_| random.bool()) {
            *last = random.i64(30..70);
        }
        // From the dense strides, each axis may be reversed, repeated, spread out or misaligned.
        let (mut strides, mut dense) = (vec![0; dims.len()], width);
        for axis in (0..dims.len()).rev() {
            strides[axis] = [dense, dense, dense, -dense, 0, 2 * dense, width, random.i64(-99..99)][random.usize(..8)];
            dense *= dims[axis];
        }
        let origin = memory.len() as i64 / 2;
        let mut offsets = vec![origin];
        for (&size, &stride) in dims.iter().zip(&strides) {
            offsets = offsets.iter().flat_map(|start| (0..size).map(move |index| start + index * stride)).collect();
        }
        let expected: Vec<u8> =
            offsets.iter().flat_map(|&at| &memory[at as usize..][..width as usize]).copied().collect();

        let mut request = upload_request(client, &[], &dims);
        (request.data, request.r#type) = (memory.as_ptr().wrapping_add(origin as usize).cast(), element.to_raw());
        (request.byte_strides, request.num_byte_strides) = (strides.as_ptr(), strides.len());
        let buffer = send(request).unwrap().buffer;
        assert!(download_as(buffer, null_mut()).unwrap() == expected, "{element} {dims:?} {strides:?}");
    }
}

#[test]
fn downloads_follow_the_hosts_layout() {
    let buffer = send(upload_request(new_client(), &[1, 2, 3, 4, 5, 6], &[2, 3])).unwrap().buffer;
    let read = |kind, list: &[i64]| download_as(buffer, &mut layout(kind, list)).map(|bytes| integers(&bytes));
    let (order, strides) = (PJRT_Buffer_MemoryLayout_Type_Tiled, PJRT_Buffer_MemoryLayout_Type_Strides);
    assert_eq!(read(order, &[1, 0]).unwrap(), [1, 2, 3, 4, 5, 6]);
    assert_eq!(read(order, &[0, 1]).unwrap(), [1, 4, 2, 5, 3, 6]);
    assert_eq!(read(strides, &[16, 4]).unwrap(), [1, 2, 3, 0, 4, 5, 6]);
    assert_fails(read(order, &[1, 1]), InvalidArgument, "not an order");
    assert_fails(read(strides, &[-12, 4]), InvalidArgument, "strides");

    let mut room = [0i32; 2];
    let dst = room.as_mut_ptr().cast();
    assert_fails(
        call!(PJRT_Buffer_ToHostBuffer_Args { src: buffer, dst, dst_size: 8 }),
        InvalidArgument,
        "needs 24 bytes",
    );
    let raw = |offset| call!(PJRT_Buffer_CopyRawToHost_Args { buffer, dst, offset, transfer_size: 8 });
    assert_fails(raw(20), InvalidArgument, "8 bytes at 20");
    call!(PJRT_Event_Await_Args { event: raw(16).unwrap().event }).unwrap();
    assert_eq!(room, [5, 6]);
}

#[test]
fn lent_memory_is_released_with_its_buffer_and_copied_memory_at_once() {
    let (client, data) = (new_client(), [1, 2]);
    for (semantics, is_lent) in [(PJRT_HostBufferSemantics_kImmutableZeroCopy, true), (0, false), (1, false)] {
        let mut request = upload_request(client, &data, &[2]);
        request.host_buffer_semantics = semantics;
        let made = send(request).unwrap();
        let is_released = || call!(PJRT_Event_IsReady_Args { event: made.done_with_host_buffer }).unwrap().is_ready;
        assert_eq!(is_released(), !is_lent);
        call!(PJRT_Buffer_Destroy_Args { buffer: made.buffer }).unwrap();
        assert!(is_released());
    }
}

#[test]
fn bad_uploads_are_refused() {
    let client = new_client();
    let adjusted = |adjust: &dyn Fn(&mut PJRT_Client_BufferFromHostBuffer_Args)| {
        let mut request = upload_request(client, &[1, 2, 3, 4], &[2, 2]);
        adjust(&mut request);
        send(request)
    };
    assert_fails(send(upload_request(client, &[], &[-1])), InvalidArgument, "negative");
    assert_fails(send(upload_request(client, &[], &[1 << 40, 1 << 40])), ResourceExhausted, "too large");
    assert_fails(adjusted(&|it| it.r#type = 200), InvalidArgument, "type 200");
    assert_fails(adjusted(&|it| it.data = null()), InvalidArgument, "data is null");
    assert_fails(adjusted(&|it| it.num_byte_strides = 1), InvalidArgument, "a stride for each axis");
    assert_fails(adjusted(&|it| it.device = device(new_client(), 0)), InvalidArgument, "another client");
    let with_gaps = layout(PJRT_Buffer_MemoryLayout_Type_Strides, &[64, 16]);
    assert_fails(adjusted(&|it| it.device_layout = (&raw const with_gaps).cast_mut()), Unimplemented, "strides");
}
