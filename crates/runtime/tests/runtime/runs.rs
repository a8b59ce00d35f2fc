//! Control flow, waiting and failure.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use tenon_loader::ErrorCode::*;
use tenon_loader::RunOptions;

use crate::remote::Machine;
use crate::*;

#[test]
fn loops_and_branches_read_their_conditions_from_the_device() {
    let program = "func.func @main(%count: tensor<i32>, %index: tensor<i32>) -> tensor<i32> {
        %zero = stablehlo.constant dense<0> : tensor<i32>
        %one = stablehlo.constant dense<1> : tensor<i32>
        %loop:2 = stablehlo.while(%i = %zero, %power = %one) : tensor<i32>, tensor<i32>
        cond {
            %more = stablehlo.compare LT, %i, %count : (tensor<i32>, tensor<i32>) -> tensor<i1>
            stablehlo.return %more : tensor<i1>
        } do {
            %next = stablehlo.add %i, %one : tensor<i32>
            %twice = stablehlo.add %power, %power : tensor<i32>
            stablehlo.return %next, %twice : tensor<i32>, tensor<i32>
        }
        %result = \"stablehlo.case\"(%index) ({
            stablehlo.return %loop#1 : tensor<i32>
        }, {
            %negated = stablehlo.negate %loop#1 : tensor<i32>
            stablehlo.return %negated : tensor<i32>
        }) : (tensor<i32>) -> tensor<i32>
        return %result : tensor<i32>
    }";
    let (client, _) = Machine::open();
    let executable = compile(&client, program);
    for (count, index, expected) in [(0, 0, 1), (10, 0, 1024), (3, 1, -8), (3, -1, -8), (3, 9, -8)] {
        let (count, index) = (client.upload(&[count], &[]).unwrap(), client.upload(&[index], &[]).unwrap());
        assert_eq!(values(&run(&executable, &[&count, &index])), [expected]);
    }
}

const NEGATE: &str = "func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {
    %y = stablehlo.negate %x : tensor<4xi32>
    return %y : tensor<4xi32>
}";

#[test]
fn a_host_cannot_run_far_ahead_of_a_busy_device() {
    for each_needs_the_last in [false, true] {
        let (client, machine) = Machine::open();
        let (negate, first, started) = (compile(&client, NEGATE), four(&client), AtomicUsize::new(0));
        let stall = machine.stall();
        std::thread::scope(|scope| {
            let host = scope.spawn(|| {
                let mut last = run(&negate, &[&first]);
                for _ in 0..500 {
                    started.fetch_add(1, SeqCst);
                    last = run(&negate, &[if each_needs_the_last { &last } else { &first }]);
                }
                last
            });
            while started.load(SeqCst) < 16 {
                std::thread::yield_now();
            }
            std::thread::sleep(Duration::from_millis(200));
            let ahead = started.load(SeqCst);
            stall.complete(Ok(()));
            assert_eq!(values(&host.join().unwrap()), [-1, -2, -3, -4]);
            assert!(ahead < 50, "the host started {ahead} runs on a device that finished none");
        });
    }
}

#[test]
fn a_host_that_holds_up_the_device_itself_is_not_held_for_ever() {
    let (client, machine) = Machine::open();
    let (negate, first) = (compile(&client, NEGATE), four(&client));
    let stall = machine.stall();
    let last = (0..32).fold(first, |last, _| run(&negate, &[&last]));
    stall.complete(Ok(()));
    assert_eq!(values(&last), [1, 2, 3, 4]);
}

#[test]
fn a_short_run_is_over_when_the_call_returns() {
    let (client, _) = Machine::open();
    let execution = compile(&client, DOUBLE).run_with(&[&four(&client)], &RunOptions::new()).unwrap();
    assert!(execution.done.is_ready().unwrap());
}

#[test]
fn a_failure_reaches_everything_downstream_and_leaks_nothing() {
    let (client, machine) = Machine::open();
    for (target, code, words) in [("fail", Unavailable, "lost, at model.py:7:1"), ("panic", Internal, "panicked")] {
        for in_background in [false, true] {
            let gate = in_background.then(|| machine.close_gate());
            let input = run(&compile(&client, &through("gate")), &[&four(&client)]);
            let failed = compile(&client, &through(target)).run_with(&[&input], &RunOptions::new()).unwrap();
            let copied = failed.outputs[0].copy_to_device(&client.devices()[1]).unwrap();
            let downstream = run(&compile(&client, DOUBLE), &[&failed.outputs[0]]);
            gate.into_iter().for_each(|gate| gate.complete(Ok(())));

            assert_fails(failed.done.wait(), code, words);
            assert_fails(copied.wait(), code, words);
            assert_fails(downstream.to_bytes(), code, words);
        }
    }
    assert_eq!(values(&run(&compile(&client, DOUBLE), &[&four(&client)])), [2, 4, 6, 8]);
    drop(client);
    assert_eq!(machine.live_blocks(), 0);
}

#[test]
fn a_run_outlives_every_handle_of_the_hosts() {
    let (client, machine) = Machine::open();
    let gate = machine.close_gate();
    drop(run(&compile(&client, &through("gate")), &[&four(&client)]));
    drop(client);
    assert!(machine.live_blocks() > 0);
    gate.complete(Ok(()));
    let deadline = Instant::now() + Duration::from_secs(60);
    while machine.live_blocks() > 0 {
        assert!(Instant::now() < deadline, "the run never freed its memory");
        std::thread::yield_now();
    }
}

#[test]
fn threads_share_an_executable() {
    let (client, _) = Machine::open();
    let double = compile(&client, DOUBLE);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let result = (0..20).fold(four(&client), |buffer, _| run(&double, &[&buffer]));
                assert_eq!(values(&result), [1, 2, 3, 4].map(|value| value << 20));
            });
        }
    });
}
