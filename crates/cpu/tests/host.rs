//! The pool, the allocator and the choice of instruction set.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tenon_cpu::allocator::{allocate, free, with_scratch};
use tenon_cpu::isa::Isa;
use tenon_cpu::pool::Pool;
use tenon_runtime::device::DeviceError;

fn runs_each_task_once(pool: &Pool, tasks: usize) -> bool {
    let counts: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
    pool.run(tasks, &|task| _ = counts[task].fetch_add(1, Relaxed));
    counts.iter().all(|count| count.load(Relaxed) == 1)
}

#[test]
fn pool_serves_concurrent_and_nested_callers() {
    for threads in [1, 2, 7] {
        let pool = Pool::new(Some(threads));
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..2000).for_each(|round| assert!(runs_each_task_once(&pool, round % 40))));
            }
        });
        pool.run(5, &|_| assert!(runs_each_task_once(&pool, 9)));
    }
}

#[test]
fn every_sleeping_worker_wakes() {
    let (pool, barrier) = (Pool::new(Some(6)), Barrier::new(6));
    for _ in 0..3 {
        pool.run(6, &|_| _ = barrier.wait());
        std::thread::sleep(Duration::from_millis(30));
    }
}

#[test]
fn a_panic_reaches_the_caller_and_spares_the_pool() {
    let pool = Pool::new(Some(3));
    let panic = catch_unwind(AssertUnwindSafe(|| pool.run(8, &|task| assert!(task != 6, "six")))).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"six"));
    assert!(runs_each_task_once(&pool, 8));
}

#[test]
fn pool_works_and_drops_in_a_forked_child() {
    let pool = Pool::new(Some(3));
    assert!(runs_each_task_once(&pool, 8));
    let mut status = -1;
    // SAFETY: The child only uses the pool and the C allocator, and exits without unwinding.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            let right = runs_each_task_once(&pool, 8);
            drop(pool);
            libc::_exit((!right).into());
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0);
}

#[test]
fn blocks_are_aligned_and_apart() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut live = Vec::new();
    for round in 0..600 {
        let bytes = (random.usize(1..=1 << 23) >> random.u32(0..23)).max(1);
        let address = allocate(bytes).unwrap();
        assert_eq!(address.0 % 64, 0);
        // SAFETY: Each block is used within its size, between its allocation and its release.
        unsafe {
            address.pointer::<u8>().write_bytes(round as u8, bytes);
            live.push((address, bytes, round as u8));
            if live.len() > 20 {
                let (address, bytes, filler) = live.swap_remove(random.usize(..live.len()));
                assert!(std::slice::from_raw_parts(address.pointer::<u8>(), bytes) == vec![filler; bytes]);
                free(address, bytes);
            }
        }
    }
}

#[test]
fn impossible_sizes_are_errors() {
    for bytes in [1 << 60, usize::MAX] {
        assert!(matches!(allocate(bytes), Err(DeviceError::OutOfMemory { .. })));
        assert!(with_scratch(bytes, |_| ()).is_err());
    }
}

#[test]
fn scratch_nests_and_is_reused() {
    let nested =
        || with_scratch(1000, |outer| (outer.addr(), with_scratch(1000, |inner| inner.addr()).unwrap())).unwrap();
    let (outer, inner) = nested();
    assert!(outer.abs_diff(inner) >= 1000);
    assert_eq!(nested(), (outer, inner));
}

#[test]
fn instruction_sets_are_chosen_by_name() {
    assert_eq!(Isa::choose(None).unwrap(), Isa::detect());
    for isa in Isa::ALL {
        assert_eq!(Isa::choose(Some(isa.name())).ok(), isa.is_available().then_some(isa));
    }
    assert!(Isa::choose(Some("sse")).unwrap_err().to_string().contains("\"sse\""));
}
