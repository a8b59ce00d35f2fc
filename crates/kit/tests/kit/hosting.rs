//! What a host gets from a plugin on the kit.

use std::sync::atomic::Ordering::SeqCst;

use tenon_loader::ErrorCode::*;
use tenon_loader::{ClientOptions, RunOptions};

use crate::strict::{CAPACITY, open, open_with};
use crate::*;

const DOUBLE: &str = "func.func @main(%x: tensor<4xi32> {tf.aliasing_output = 0 : i32}) -> tensor<4xi32> {
    %y = stablehlo.add %x, %x : tensor<4xi32>
    return %y : tensor<4xi32>
}";

const MIXED: &str = r#"func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {
    %a = stablehlo.add %x, %x : tensor<4xi32>
    %b = stablehlo.multiply %a, %a : tensor<4xi32> loc("model.py":3:1)
    %c = stablehlo.negate %b : tensor<4xi32> loc("model.py":4:1)
    %d = stablehlo.reverse %c, dims = [0] : tensor<4xi32> loc("model.py":5:1)
    %e = stablehlo.add %d, %x : tensor<4xi32>
    return %e : tensor<4xi32>
}"#;

fn through(target: &str) -> String {
    format!(
        "func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {{
            %y = stablehlo.custom_call @{target}(%x) : (tensor<4xi32>) -> tensor<4xi32> loc(\"model.py\":7:1)
            return %y : tensor<4xi32>
        }}"
    )
}

#[test]
fn what_the_device_lacks_is_reported_and_makes_one_trip_to_the_host() {
    let (client, record) = open();
    let (executable, x) = (compile(&client, MIXED), four(&client));
    let expected = ["multiply at model.py:3:1", "negate at model.py:4:1", "reverse at model.py:5:1"];
    assert_eq!(executable.fallbacks().unwrap(), expected);
    record.transfers.store(0, SeqCst);
    let y = executable.run(&[&x]).unwrap().remove(0);
    y.wait().unwrap();
    assert_eq!([&record.launches, &record.transfers].map(|count| count.load(SeqCst)), [2, 2]);
    assert_eq!(values(&y), [-63, -34, -13, 0]);
}

#[test]
fn denying_fallback_leaves_only_the_devices_kernels() {
    let client = open_with(&ClientOptions::new().set("fallback", "deny")).unwrap();
    assert_fails(client.compile(MIXED, &CompileOptions::new()), Unimplemented, "`multiply` at model.py:3:1");
    assert_eq!(values(&compile(&client, DOUBLE).run(&[&four(&client)]).unwrap()[0]), [2, 4, 6, 8]);
}

#[test]
fn a_donated_argument_is_consumed_by_a_reloaded_executable() {
    let (client, _) = open();
    let (bytes, x) = (compile(&client, DOUBLE).serialize().unwrap(), four(&client));
    assert_eq!(values(&client.deserialize(&bytes).unwrap().run(&[&x]).unwrap()[0]), [2, 4, 6, 8]);
    assert!(x.is_deleted().unwrap());
}

#[test]
fn an_array_moves_between_every_two_memories() {
    let (client, record) = open();
    let memories: Vec<_> = client.devices().iter().flat_map(|device| device.memories().unwrap()).collect();
    assert_eq!(memories.len(), 6);
    for (index, from) in memories.iter().enumerate() {
        let x = four(&client);
        let source = if index == 0 { x } else { x.copy_to_memory(from).unwrap() };
        for (_, to) in memories.iter().enumerate().filter(|&(other, _)| other != index) {
            assert_eq!(values(&source.copy_to_memory(to).unwrap()), [1, 2, 3, 4], "{from:?} to {to:?}");
        }
    }
    assert_eq!(record.live_blocks.load(SeqCst), 0);
}

#[test]
fn a_custom_call_gets_its_attributes_its_aliased_contents_and_a_block_for_each_empty_array() {
    let program = "func.func @main(%x: tensor<4xi32>) -> (tensor<4xi32>, tensor<0xi32>) {
        %none = stablehlo.constant dense<> : tensor<0xi32>
        %y:2 = stablehlo.custom_call @accumulate(%x, %none) {
            api_version = 4 : i32,
            backend_config = {times = 10 : i64},
            output_operand_aliases = [#stablehlo.output_operand_alias<output_tuple_indices = [0], operand_index = 0, operand_tuple_indices = []>]
        } : (tensor<4xi32>, tensor<0xi32>) -> (tensor<4xi32>, tensor<0xi32>)
        return %y#0, %y#1 : tensor<4xi32>, tensor<0xi32>
    }";
    let (client, _) = open();
    let x = four(&client);
    assert_eq!(values(&compile(&client, program).run(&[&x]).unwrap()[0]), [11, 22, 33, 44]);
    assert_eq!(values(&x), [1, 2, 3, 4]);
}

#[test]
fn a_devices_errors_and_panics_reach_the_host_and_leak_nothing() {
    let (client, record) = open();
    for (target, code, words) in [("fail", DataLoss, "a bit flipped, at model.py:7:1"), ("panic", Internal, "fire")] {
        assert_fails(compile(&client, &through(target)).run(&[&four(&client)]).unwrap()[0].wait(), code, words);
    }
    assert_fails(client.compile(through("other"), &CompileOptions::new()), Unimplemented, "custom call `other`");
    assert_fails(client.upload(&vec![0u8; CAPACITY + 1], &[CAPACITY + 1]), ResourceExhausted, "the board is full");
    assert_eq!(values(&compile(&client, DOUBLE).run(&[&four(&client)]).unwrap()[0]), [2, 4, 6, 8]);
    drop(client);
    assert_eq!(record.live_blocks.load(SeqCst), 0);
}

#[test]
fn a_device_has_options_of_its_own() {
    assert_eq!(open_with(&ClientOptions::new().set("boards", 3)).unwrap().devices().len(), 3);
    assert_fails(open_with(&ClientOptions::new().set("boards", 0)), Unavailable, "strict found no device");
    assert_fails(open_with(&ClientOptions::new().set("board", 3)), InvalidArgument, "the options are boards, ");
}

#[test]
fn replicas_exchange_arrays_through_the_host() {
    let program = r#"func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {
        %twice = stablehlo.add %x, %x : tensor<4xi32>
        %sum = "stablehlo.all_reduce"(%twice) ({
            ^bb0(%a: tensor<i32>, %b: tensor<i32>):
                %c = stablehlo.add %a, %b : tensor<i32>
                stablehlo.return %c : tensor<i32>
        }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<4xi32>) -> tensor<4xi32>
        %rank = stablehlo.replica_id : tensor<ui32>
        %signed = stablehlo.convert %rank : (tensor<ui32>) -> tensor<i32>
        %ranks = stablehlo.broadcast_in_dim %signed, dims = [] : (tensor<i32>) -> tensor<4xi32>
        %y = stablehlo.add %sum, %ranks : tensor<4xi32>
        return %y : tensor<4xi32>
    }"#;
    let (client, _) = open();
    let executable = client.compile(program, &CompileOptions::new().replicas(2)).unwrap();
    let outputs = [(0, [1, 2, 3, 4]), (1, [10, 20, 30, 40])].map(|(index, contents)| {
        let device = &client.devices()[index];
        let (argument, options) = (device.upload(&contents, &[4]).unwrap(), RunOptions::new().device(device));
        executable.run_with(&[&argument], &options).unwrap().outputs.remove(0)
    });
    assert_eq!(outputs.each_ref().map(values), [[22, 44, 66, 88], [23, 45, 67, 89]]);
}
