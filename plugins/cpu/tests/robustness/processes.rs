//! Exiting, forking, and what the process may do with its memory.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tenon_loader::ErrorCode;

use crate::{IDEMPOTENT, adding, alone, assert_works, client, compile, idempotent, run, squaring};

const FOR_EVER: u64 = 1 << 50;

/// Runs `body` in a forked child, which is ended if it takes a minute.
#[track_caller]
fn in_child(body: impl FnOnce()) {
    let mut status = -1;
    // SAFETY: the child leaves without returning, and the pointer is to an integer.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        libc::waitpid(child, &mut status, 0);
    }
    assert_eq!(status, 0);
}

#[test]
fn a_process_exits_with_work_in_flight() {
    alone(|| {
        let client = client();
        let (endless, matrix) = (compile(&client, &squaring(FOR_EVER)), idempotent(&client));
        let waiting = run(&endless, &run(&endless, &matrix));
        assert!(!waiting.ready().unwrap().is_ready().unwrap());
        std::thread::spawn(move || waiting.to_vec::<f32>());
        drop((endless, matrix, client));
    });
}

#[test]
fn a_forked_child_works_and_is_told_of_the_runs_that_stayed_behind() {
    alone(|| {
        let client = client();
        let (square, matrix) = (compile(&client, &squaring(4)), idempotent(&client));
        let (finished, endless) = (run(&square, &matrix), compile(&client, &squaring(FOR_EVER)));
        finished.wait().unwrap();
        let pending = run(&endless, &matrix);
        in_child(|| {
            let downstream = run(&square, &pending);
            for buffer in [&pending, &downstream] {
                let error = buffer.to_vec::<f32>().unwrap_err();
                assert!(
                    error.code() == ErrorCode::FailedPrecondition && error.to_string().contains("forked"),
                    "{error}"
                );
            }
            assert_eq!(run(&square, &finished).to_vec::<f32>().unwrap(), IDEMPOTENT);
            assert_works(&client);
            assert_works(&crate::client());
            drop((pending, downstream, finished, matrix, square, endless, client));
        });
    });
}

#[test]
fn a_fork_amid_other_threads_calls_never_hangs() {
    alone(|| {
        let client = client();
        let (square, matrix, stop) = (compile(&client, &squaring(1)), idempotent(&client), AtomicBool::new(false));
        let work = || square.run(&[&matrix])?[0].to_vec::<f32>().map(|result| assert_eq!(result, IDEMPOTENT));
        std::thread::scope(|scope| {
            scope.spawn(|| (0..).take_while(|_| !stop.load(Relaxed)).for_each(|_| work().unwrap()));
            // This one holds the buffer's lock for much of the time.
            scope.spawn(|| (0..).take_while(|_| !stop.load(Relaxed)).for_each(|_| _ = matrix.is_deleted()));
            let check = || assert!(work().err().is_none_or(|error| error.code() == ErrorCode::FailedPrecondition));
            let outcome = catch_unwind(AssertUnwindSafe(|| (0..100).for_each(|_| in_child(check))));
            stop.store(true, Relaxed);
            outcome.unwrap();
        });
    });
}

#[test]
fn code_is_never_writable_and_executable_at_once() {
    alone(|| {
        // From here on, the kernel ends the process if it so much as asks for such memory.
        let both = (libc::PROT_WRITE | libc::PROT_EXEC) as u32;
        let step = |code: u32, k: u32, jt, jf| libc::sock_filter { code: code as u16, k, jt, jf };
        let (load, equals) = (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, libc::BPF_JMP | libc::BPF_JEQ);
        let (call_number, third_argument) = (0, 32);
        let mut steps = [
            step(load, call_number, 0, 0),
            step(equals, libc::SYS_mmap as u32, 1, 0),
            step(equals, libc::SYS_mprotect as u32, 0, 4),
            step(load, third_argument, 0, 0),
            step(libc::BPF_ALU | libc::BPF_AND, both, 0, 0),
            step(equals, both, 0, 1),
            step(libc::BPF_RET, libc::SECCOMP_RET_KILL_PROCESS, 0, 0),
            step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
        ];
        let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        // SAFETY: the filter outlives the call, and concerns only this test's process.
        unsafe {
            assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
            assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter), 0);
        }
        let client = client();
        let _loaded = compile(&client, &adding(100, 1));
        assert_works(&client);
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let generated = maps.lines().filter(|line| line.contains(" r-xp ") && line.split_whitespace().count() == 5);
        assert!(generated.count() > 0 && !maps.contains(" rwx"), "{maps}");
    });
}
