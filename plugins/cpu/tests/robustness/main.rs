//! The CPU plugin never takes its host down: not by misuse, size, threads, forks or age.

mod entry_points;
mod limits;
mod processes;
mod soak;
mod threads;

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tenon_loader::{Buffer, Client, ClientOptions, CompileOptions, Executable, Plugin};

const ALONE: &str = "TENON_TEST_ALONE";
const PATIENCE: Duration = Duration::from_secs(300);

/// With two devices, and more threads than a small machine has cores.
fn client() -> Client {
    let library = std::env::current_exe().unwrap().with_file_name("libpjrt_tenon_cpu.so");
    Plugin::load(library).unwrap().client_with(&ClientOptions::new().set("cpu_devices", 2).set("threads", 3)).unwrap()
}

fn compile(client: &Client, program: &str) -> Executable {
    client.compile(program, &CompileOptions::new()).unwrap()
}

/// Adds `step` to each of `length` numbers, in place.
fn adding(length: usize, step: i32) -> String {
    format!(
        "!t = tensor<{length}xi32>
         func.func @main(%x: !t {{tf.aliasing_output = 0 : i32}}) -> !t {{
           %step = stablehlo.constant dense<{step}> : !t
           %y = stablehlo.add %x, %step : !t
           return %y : !t
         }}"
    )
}

/// Squares a matrix of 128 by 128 so many times, which takes long enough to go to the background.
fn squaring(times: u64) -> String {
    format!(
        "!t = tensor<128x128xf32>
         !i = tensor<i64>
         func.func @main(%x: !t) -> !t {{
           %zero = stablehlo.constant dense<0> : !i
           %r:2 = stablehlo.while(%i = %zero, %y = %x) : !i, !t cond {{
             %end = stablehlo.constant dense<{times}> : !i
             %more = stablehlo.compare LT, %i, %end : (!i, !i) -> tensor<i1>
             stablehlo.return %more : tensor<i1>
           }} do {{
             %one = stablehlo.constant dense<1> : !i
             %next = stablehlo.add %i, %one : !i
             %z = stablehlo.dot_general %y, %y, contracting_dims = [1] x [0] : (!t, !t) -> !t
             stablehlo.return %next, %z : !i, !t
           }}
           return %r#1 : !t
         }}"
    )
}

/// A matrix that is its own square.
static IDEMPOTENT: [f32; 128 * 128] = [1.0 / 128.0; _];

fn idempotent(client: &Client) -> Buffer {
    client.upload(&IDEMPOTENT, &[128, 128]).unwrap().into()
}

fn run(executable: &Executable, argument: &Buffer) -> Buffer {
    executable.run(&[argument]).unwrap().remove(0)
}

#[track_caller]
fn assert_works(client: &Client) {
    let sum = run(&compile(client, &adding(3, 4)), &client.upload(&[1, 2, 3], &[3]).unwrap());
    assert_eq!(sum.to_vec::<i32>().unwrap(), [5, 6, 7]);
}

/// Runs the calling test's `body` in a process of its own, which must end well and print no error.
fn alone(body: impl FnOnce()) {
    if std::env::var_os(ALONE).is_some() {
        return body();
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([&test, "--exact", "--nocapture"]).env(ALONE, "1").stdout(Stdio::piped()).stderr(Stdio::piped());
    let (mut child, start) = (command.spawn().unwrap(), Instant::now());
    while child.try_wait().unwrap().is_none() {
        if start.elapsed() > PATIENCE {
            child.kill().unwrap();
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    let output = child.wait_with_output().unwrap();
    let [printed, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && errors.is_empty(), "{}\n{printed}\n{errors}", output.status);
    assert!(printed.contains("running 1 test"), "{printed}");
    print!("{printed}");
}
