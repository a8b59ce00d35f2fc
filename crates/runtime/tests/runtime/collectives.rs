//! Runs on both devices, which the loader starts one device at a time.

use std::sync::Barrier;

use tenon_loader::ErrorCode::{DeadlineExceeded, InvalidArgument, Unavailable};
use tenon_loader::{Buffer, Client, ClientOptions, CompileOptions, Executable, RunOptions};

use crate::remote::Machine;
use crate::{DOUBLE, assert_fails, compile, four, run, through, values};

const SUM: &str = r#""stablehlo.all_reduce"(%x) ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
        %c = stablehlo.add %a, %b : tensor<i32>
        stablehlo.return %c : tensor<i32>
}) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<4xi32>) -> tensor<4xi32>"#;

fn replicated(client: &Client, body: &str) -> Executable {
    let program =
        format!("func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {{ {body} \n return %y : tensor<4xi32> }}");
    client.compile(program, &CompileOptions::new().replicas(2)).unwrap()
}

fn upload(client: &Client, device: usize, contents: [i32; 4]) -> Buffer {
    client.devices()[device].upload(&contents, &[4]).unwrap().into()
}

fn start(executable: &Executable, argument: &Buffer) -> Buffer {
    let options = RunOptions::new().device(&argument.device().unwrap());
    executable.run_with(&[argument], &options).unwrap().outputs.remove(0)
}

/// Passes an array through one of the device's custom calls.
fn pass(client: &Client, target: &str, argument: &Buffer) -> Buffer {
    start(&client.compile(through(target), &CompileOptions::new().portable()).unwrap(), argument)
}

#[test]
fn each_replica_knows_itself_and_gets_its_part() {
    let (client, machine) = Machine::open();
    let swap = r#"%y = "stablehlo.all_to_all"(%x) {split_dimension = 0 : i64, concat_dimension = 0 : i64,
        split_count = 2 : i64, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<4xi32>) -> tensor<4xi32>"#;
    let shift = r#"%y = "stablehlo.collective_permute"(%x) {source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>}
        : (tensor<4xi32>) -> tensor<4xi32>"#;
    let identify = "%r = stablehlo.replica_id : tensor<ui32>
        %i = stablehlo.convert %r : (tensor<ui32>) -> tensor<i32>
        %y = stablehlo.broadcast_in_dim %i, dims = [] : (tensor<i32>) -> tensor<4xi32>";
    for (body, expected) in [
        (&*format!("%y = {SUM}"), [[11, 22, 33, 44]; 2]),
        (swap, [[1, 2, 10, 20], [3, 4, 30, 40]]),
        (shift, [[0; 4], [1, 2, 3, 4]]),
        (identify, [[0; 4], [1; 4]]),
    ] {
        let executable = client.deserialize(&replicated(&client, body).serialize().unwrap()).unwrap();
        let arguments = [upload(&client, 0, [1, 2, 3, 4]), upload(&client, 1, [10, 20, 30, 40])];
        assert_eq!(arguments.map(|argument| start(&executable, &argument)).map(|it| values(&it)), expected, "{body}");
    }
    drop(client);
    assert_eq!(machine.live_blocks(), 0);
}

#[test]
fn a_waiting_step_holds_neither_the_caller_nor_the_devices_thread() {
    let (client, machine) = Machine::open();
    let (sum, double) = (replicated(&client, &format!("%y = {SUM}")), compile(&client, DOUBLE));
    // This waits for the host to start the other replica.
    let first = start(&sum, &four(&client));
    // More than the queue holds, all waiting on the first run.
    let chained = (0..100).fold(first, |buffer, _| buffer.copy_to_device(&client.devices()[0]).unwrap());
    let waiting: Vec<_> = (0..100).map(|_| double.run_with(&[&chained], &RunOptions::new().keep(0)).unwrap()).collect();

    let (gate, second) = (machine.close_gate(), pass(&client, "gate", &four(&client)));
    gate.complete(Ok(()));
    assert_eq!(values(&run(&double, &[&second])), [2, 4, 6, 8]);
    assert!(!chained.ready().unwrap().is_ready().unwrap() && !waiting[0].done.is_ready().unwrap());

    start(&sum, &upload(&client, 1, [0; 4]));
    waiting.iter().for_each(|execution| assert_eq!(values(&execution.outputs[0]), [2, 4, 6, 8]));
}

#[test]
fn a_run_that_waits_for_an_argument_holds_up_no_later_one() {
    let (client, machine) = Machine::open();
    let (sum, gate) = (replicated(&client, &format!("%y = {SUM}")), machine.close_gate());
    let late = pass(&client, "gate", &upload(&client, 1, [1; 4]));
    let first = [start(&sum, &upload(&client, 0, [2; 4])), start(&sum, &late)];
    let second = [0, 1].map(|device| start(&sum, &upload(&client, device, [100; 4])));
    assert_eq!(second.each_ref().map(values), [[200; 4]; 2]);
    gate.complete(Ok(()));
    assert_eq!(first.each_ref().map(values), [[3; 4]; 2]);
}

#[test]
fn a_thread_for_each_device_may_run_ahead_of_the_other() {
    let (client, _) = Machine::open();
    let (sum, ready) = (replicated(&client, &format!("%y = {SUM}")), Barrier::new(2));
    let drive = |device: usize| {
        ready.wait();
        let sums: Vec<_> = (0..100).map(|run| start(&sum, &upload(&client, device, [run; 4]))).collect();
        (0..).zip(&sums).for_each(|(run, sum)| assert_eq!(values(sum), [2 * run; 4]));
    };
    std::thread::scope(|scope| {
        scope.spawn(|| drive(0));
        drive(1);
    });
}

#[test]
fn a_device_that_fails_ends_its_peer_and_no_other_run() {
    let (client, _) = Machine::open();
    let sum = replicated(&client, &format!("%y = {SUM}"));
    let (good, failed) = (upload(&client, 0, [1; 4]), pass(&client, "fail", &upload(&client, 1, [1; 4])));
    let outputs = [start(&sum, &good), start(&sum, &failed)];
    assert_fails(outputs[0].to_vec::<i32>(), Unavailable, "device 1 failed: the device is lost");
    assert_fails(outputs[1].to_vec::<i32>(), Unavailable, "the device is lost");
    let outputs = [start(&sum, &good), start(&sum, &upload(&client, 1, [2; 4]))];
    assert_eq!(outputs.each_ref().map(values), [[3; 4]; 2]);
}

#[test]
fn a_collective_that_only_one_device_reaches_is_an_error() {
    let (client, _) = Machine::open();
    let body = format!(
        r#"%r = stablehlo.replica_id : tensor<ui32>
        %i = stablehlo.convert %r : (tensor<ui32>) -> tensor<i32>
        %y = "stablehlo.case"(%i) ({{ %s = {SUM}
            stablehlo.return %s : tensor<4xi32> }}, {{
            stablehlo.return %x : tensor<4xi32>
        }}) : (tensor<i32>) -> tensor<4xi32>"#
    );
    let executable = replicated(&client, &body);
    let outputs = [0, 1].map(|device| start(&executable, &upload(&client, device, [1; 4])));
    assert_fails(outputs[0].to_vec::<i32>(), InvalidArgument, "waits for devices that have ended");
}

#[test]
fn a_run_that_is_never_started_on_a_device_ends_in_time() {
    let client = Machine::open_with(&ClientOptions::new().set("peer_timeout", "0.05")).unwrap();
    let lonely = start(&replicated(&client, &format!("%y = {SUM}")), &upload(&client, 0, [1; 4]));
    assert_fails(lonely.to_vec::<i32>(), DeadlineExceeded, "device 1, on which the run was never started");
}

#[test]
fn a_job_needs_the_hosts_store() {
    let job = |process: i64| Machine::open_with(&ClientOptions::new().set("node_id", process).set("num_nodes", 2));
    assert_fails(job(0), InvalidArgument, "key-value callbacks");
    assert_fails(job(2), InvalidArgument, "not below num_nodes");
}
