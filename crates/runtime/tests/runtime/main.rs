//! The runtime, driven through the loader, on a simulated device that is as unlike the host as the trait allows.

mod remote;

mod collectives;
mod executables;
mod memory;
mod runs;
mod topologies;

use tenon_loader::{Buffer, Client, CompileOptions, Error, ErrorCode, Executable};

/// Doubles an `i32[4]`, which it may consume.
const DOUBLE: &str = "func.func @main(%x: tensor<4xi32> {tf.aliasing_output = 0 : i32}) -> tensor<4xi32> {
    %y = stablehlo.add %x, %x : tensor<4xi32>
    return %y : tensor<4xi32>
}";

/// Passes an `i32[4]` through one of the simulated device's custom calls.
fn through(target: &str) -> String {
    format!(
        "func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {{
            %y = stablehlo.custom_call @{target}(%x) : (tensor<4xi32>) -> tensor<4xi32> loc(\"model.py\":7:1)
            return %y : tensor<4xi32>
        }}"
    )
}

fn compile(client: &Client, program: &str) -> Executable {
    client.compile(program, &CompileOptions::new()).unwrap()
}

fn four(client: &Client) -> Buffer {
    client.upload(&[1, 2, 3, 4], &[4]).unwrap().into()
}

fn run(executable: &Executable, arguments: &[&Buffer]) -> Buffer {
    executable.run(arguments).unwrap().remove(0)
}

fn values(buffer: &Buffer) -> Vec<i32> {
    buffer.to_vec().unwrap()
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T, Error>, code: ErrorCode, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.code() == code && error.to_string().contains(words), "{:?}: {error}", error.code());
}
