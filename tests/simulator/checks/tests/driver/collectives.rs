//! NCCL and RCCL.

use libloading::Library;

use crate::harness::{Gpu, at, on_both, out};

const I32: u64 = 2;
const SUM: u64 = 0;

/// Too large for registers, so the harness cannot pass it.
#[derive(Clone, Copy)]
#[repr(C)]
struct UniqueId([u8; 128]);

/// Communicators and streams on the first two devices.
fn open(gpu: &Gpu, blocks: bool) -> [(u64, u64); 2] {
    let (mut id, config) = (UniqueId([0; _]), [24, 0, 0xcafe_beef, 21800, u32::from(blocks), 0]);
    gpu.call("ncclGetUniqueId", &[out(&mut id)]);
    // SAFETY: the library is open already, and this is the function's type.
    let initialize: extern "C" fn(u64, i32, UniqueId, i32, u64) -> u32 = unsafe {
        *Library::new(gpu.pick("libnccl.so.2", "librccl.so.1")).unwrap().get("ncclCommInitRankConfig").unwrap()
    };
    gpu.call("ncclGroupStart", &[]);
    let ranks = [0, 1].map(|rank| {
        let mut communicator = 0u64;
        gpu.select(rank as u64);
        assert_eq!(initialize(out(&mut communicator), 2, id, rank, at(&config)), 0);
        (communicator, gpu.stream())
    });
    assert_eq!(gpu.status("ncclGroupEnd", &[]), if blocks { 0 } else { 7 });
    gpu.select(0);
    ranks
}

fn wait(gpu: &Gpu, stream: u64) {
    gpu.call("cuStreamSynchronize hipStreamSynchronize", &[stream]);
}

#[test]
fn ranks_meet_on_their_streams() {
    on_both(|gpu| {
        let (ranks, arrays) = (open(gpu, true), [[1, 2], [10, 20]].map(|it| gpu.upload(&it)));
        gpu.call("ncclGroupStart", &[]);
        for ((communicator, stream), array) in ranks.into_iter().zip(arrays) {
            gpu.call("ncclAllReduce", &[array, array, 2, I32, SUM, communicator, stream]);
        }
        gpu.call("ncclGroupEnd", &[]);
        for ((communicator, stream), array) in ranks.into_iter().zip(arrays) {
            wait(gpu, stream);
            assert_eq!(gpu.download::<i32>(array, 2), [11, 22]);
            gpu.call("ncclCommDestroy", &[communicator]);
        }
    });
}

#[test]
fn a_lonely_rank_waits_until_it_is_aborted() {
    on_both(|gpu| {
        let ([(communicator, stream), (other, _)], array) = (open(gpu, true), gpu.upload(&[1]));
        gpu.call("ncclAllReduce", &[array, array, 1, I32, SUM, communicator, stream]);
        assert_eq!(gpu.status("cuStreamQuery hipStreamQuery", &[stream]), 600);
        [communicator, other].into_iter().for_each(|it| gpu.call("ncclCommAbort", &[it]));
        wait(gpu, stream);
        assert_eq!(gpu.download::<u8>(array, 4), [0xA5; 4]);
    });
}

#[test]
fn calls_that_differ_between_ranks_fail() {
    on_both(|gpu| {
        let (ranks, arrays) = (open(gpu, true), [[1, 2], [10, 20]].map(|it| gpu.upload(&it)));
        for (count, ((communicator, stream), array)) in (1..).zip(ranks.into_iter().zip(arrays)) {
            gpu.call("ncclAllReduce", &[array, array, count, I32, SUM, communicator, stream]);
        }
        ranks.into_iter().for_each(|(_, stream)| wait(gpu, stream));
        for (communicator, _) in ranks {
            let mut state = 0u32;
            gpu.call("ncclCommGetAsyncError", &[communicator, out(&mut state)]);
            assert_eq!(state, 5);
            gpu.call("ncclCommAbort", &[communicator]);
        }
    });
}

#[test]
fn wrong_calls_are_findings() {
    on_both(|gpu| {
        let ([(communicator, stream), (other, _)], array) = (open(gpu, false), gpu.upload(&[1, 2, 3]));
        let sum = |output| gpu.status("ncclAllReduce", &[array, output, 2, I32, SUM, communicator, stream]);
        assert_eq!(sum(array), 5);
        gpu.found(&["still in progress"]);
        gpu.call("ncclCommGetAsyncError", &[communicator, out(&mut 0u32)]);
        assert_eq!(sum(array + 4), 4);
        gpu.found(&["overlap"]);
        [communicator, other].into_iter().for_each(|it| gpu.call("ncclCommAbort", &[it]));
        assert_eq!(sum(array), 4);
        gpu.found(&["not a live communicator"]);
    });
}
