//! Compile options, settings, reports and serialization.

use tenon_loader::ErrorCode::*;
use tenon_loader::{ClientOptions, ElementType, RunOptions, Shape};

use crate::remote::Machine;
use crate::*;

/// The simulated device has no library for this.
const FOURIER: &str = "func.func @main(%x: tensor<4xf32>) -> tensor<3xf32> {
    %spectrum = stablehlo.fft %x, type = RFFT, length = [4] : (tensor<4xf32>) -> tensor<3xcomplex<f32>> loc(\"a.py\":2:3)
    %real = stablehlo.real %spectrum : (tensor<3xcomplex<f32>>) -> tensor<3xf32>
    return %real : tensor<3xf32>
}";

#[test]
fn a_fallback_is_reported_and_runs_unless_it_is_denied() {
    let (client, _) = Machine::open();
    let executable = compile(&client, FOURIER);
    assert_eq!(executable.fallbacks().unwrap(), ["fft at a.py:2:3"]);
    assert!(executable.plan().unwrap().contains("fft"));
    assert_eq!(executable.parameters().unwrap(), [Shape::new(ElementType::F32, &[4])]);
    assert_eq!(executable.outputs().unwrap(), [Shape::new(ElementType::F32, &[3])]);
    let output = run(&executable, &[&client.upload(&[1.0f32, 2.0, 3.0, 4.0], &[4]).unwrap()]);
    assert_eq!(output.to_vec::<f32>().unwrap(), [10.0, -2.0, -2.0]);

    let strict = Machine::open_with(&ClientOptions::new().set("fallback", "deny")).unwrap();
    assert_fails(strict.compile(FOURIER, &CompileOptions::new()), Unimplemented, "fallback is denied");
    assert!(compile(&strict, DOUBLE).fallbacks().unwrap().is_empty());
}

#[test]
fn bad_settings_are_named() {
    for (options, words) in [
        (ClientOptions::new().set("threads", 0), "option threads must be a whole number from 1 to 4096, not \"0\""),
        (ClientOptions::new().set("threads", "many"), "option threads must be a whole number"),
        (ClientOptions::new().set("fallback", true), "one of allow, deny"),
        (ClientOptions::new().set("log", "loud"), "one of off, info, debug"),
        (ClientOptions::new().set("thread", 2), "no client option \"thread\""),
    ] {
        assert_fails(Machine::open_with(&options), InvalidArgument, words);
    }
}

#[test]
fn a_program_runs_on_one_device_of_the_hosts_choice() {
    let (client, _) = Machine::open();
    let second = &client.devices()[1];
    for (compile, run) in [
        (CompileOptions::new().device(second), RunOptions::new()),
        (CompileOptions::new().portable(), RunOptions::new().device(second)),
    ] {
        let executable = client.deserialize(&client.compile(DOUBLE, &compile).unwrap().serialize().unwrap()).unwrap();
        let output =
            executable.run_with(&[&second.upload(&[1, 2, 3, 4], &[4]).unwrap()], &run).unwrap().outputs.remove(0);
        assert_eq!((&output.device().unwrap(), values(&output)), (second, vec![2, 4, 6, 8]));
    }
    for options in [CompileOptions::new().partitions(3), CompileOptions::new().replicas(3)] {
        assert_fails(client.compile(DOUBLE, &options), InvalidArgument, "needs 3 devices, of 2 here");
    }
}

#[test]
fn the_loader_checks_what_a_plugin_cannot() {
    let ((client, _), (other, _)) = (Machine::open(), Machine::open());
    assert_fails(compile(&client, DOUBLE).run(&[&four(&other)]), InvalidArgument, "another client");
    assert_fails(client.upload(&[1, 2, 3], &[2, 2]), InvalidArgument, "i32[2, 2] takes 16 bytes, but 12 were given");
    assert_fails(four(&client).to_vec::<f32>(), InvalidArgument, "holds i32, not f32");
    let truths = client.upload_bytes(&[0, 1, 7], &Shape::new(ElementType::Bool, &[3])).unwrap();
    assert_eq!(truths.typed::<bool>().unwrap().to_vec().unwrap(), [false, true, true]);
}

#[test]
fn fingerprints_tell_programs_and_options_apart() {
    let (client, _) = Machine::open();
    let fingerprint = |program: &str, options| client.compile(program, &options).unwrap().fingerprint().unwrap();
    let plain = fingerprint(DOUBLE, CompileOptions::new());
    assert_eq!(plain, fingerprint(DOUBLE, CompileOptions::new()));
    assert_ne!(plain, fingerprint(&DOUBLE.replace("add", "multiply"), CompileOptions::new()));
    assert_ne!(plain, fingerprint(DOUBLE, CompileOptions::new().portable()));
}

/// Format version 1, spelled out. Every later release must load it.
fn version_1(platform: &str) -> Vec<u8> {
    let program = b"func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> { return %x : tensor<4xi32> }";
    let options = [0x1a, 4, 0x20, 1, 0x28, 1];
    let body: Vec<u8> = [(0x0a, platform.as_bytes()), (0x12, program), (0x1a, &options)]
        .into_iter()
        .flat_map(|(tag, bytes)| [&[tag, bytes.len() as u8], bytes].concat())
        .collect();
    [&b"TENONEXE\x01\0\0\0"[..], &xxhash_rust::xxh3::xxh3_128(&body).to_le_bytes(), &body].concat()
}

#[test]
fn the_first_serialized_format_loads_on_its_own_platform() {
    let (client, _) = Machine::open();
    assert_eq!(values(&run(&client.deserialize(&version_1("remote")).unwrap(), &[&four(&client)])), [1, 2, 3, 4]);
    assert_fails(client.deserialize(&version_1("tenon_cuda")), InvalidArgument, "compiled for \"tenon_cuda\"");
}

#[test]
fn any_damage_to_a_serialized_executable_is_noticed() {
    let (client, _) = Machine::open();
    let bytes = compile(&client, DOUBLE).serialize().unwrap();
    for position in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[position] ^= 1 << (position % 8);
        let (code, words) = match position {
            0..8 => (InvalidArgument, "not a serialized Tenon executable"),
            8..12 => (Unimplemented, "format version"),
            _ => (DataLoss, "checksum"),
        };
        assert_fails(client.deserialize(&flipped), code, words);
        assert_fails(client.deserialize(&bytes[..position]), if position < 8 { code } else { DataLoss }, "serialized");
    }
}
