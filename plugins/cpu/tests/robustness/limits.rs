//! Programs and arrays past the limits, in a process that may have 2 GB, and on a thread with little stack.

use std::fmt::Write;

use tenon_loader::{Client, CompileOptions, ErrorCode};

use crate::{alone, assert_works, client, compile, run};

fn with_two_gigabytes(body: impl FnOnce(&Client)) {
    alone(|| {
        let limit = libc::rlimit { rlim_cur: 2 << 30, rlim_max: 2 << 30 };
        // SAFETY: the pointer is to a limit.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
        let client = client();
        body(&client);
        assert_works(&client);
    });
}

#[track_caller]
fn assert_refused(client: &Client, program: &str, words: &str) {
    let start = std::time::Instant::now();
    let error = client.compile(program, &CompileOptions::new()).unwrap_err();
    assert!(error.code() == ErrorCode::ResourceExhausted && error.to_string().contains(words), "{error}");
    println!("refused in {:.0?}: {error}", start.elapsed());
}

/// Each function negates `length` times, after calling the next `calls` times.
fn chain(length: usize, functions: usize, calls: usize) -> String {
    let mut text = String::from("!t = tensor<i32>\n");
    for level in 0..functions {
        let calls = if level + 1 < functions { calls } else { 0 };
        let name = if level == 0 { "main".into() } else { format!("f{level}") };
        writeln!(text, "func.func @{name}(%0: !t) -> !t {{").unwrap();
        for step in 0..calls {
            writeln!(text, "%{} = call @f{}(%{step}) : (!t) -> !t", step + 1, level + 1).unwrap();
        }
        for step in calls..calls + length {
            writeln!(text, "%{} = stablehlo.{} %{step} : !t", step + 1, ["not", "negate"][step % 2]).unwrap();
        }
        writeln!(text, "return %{} : !t }}", calls + length).unwrap();
    }
    text
}

/// Loops within loops, each of which runs once and negates its variable.
fn nested_loops(depth: usize) -> String {
    let mut text = String::from("!t = tensor<i32>\nfunc.func @main(%x0: !t) -> !t {\n");
    for level in 0..depth {
        let next = level + 1;
        writeln!(text, "%r{level} = stablehlo.while(%x{next} = %x{level}) : !t cond {{").unwrap();
        writeln!(text, "%c = stablehlo.compare EQ, %x{next}, %x{level} : (!t, !t) -> tensor<i1>").unwrap();
        writeln!(text, "stablehlo.return %c : tensor<i1> }} do {{").unwrap();
    }
    writeln!(text, "%r{depth} = stablehlo.negate %x{depth} : !t").unwrap();
    (1..=depth).rev().for_each(|level| writeln!(text, "stablehlo.return %r{level} : !t }}").unwrap());
    text + "return %r0 : !t }"
}

fn iota(shape: &str) -> String {
    format!("!t = tensor<{shape}f32>\nfunc.func @main() -> !t {{ %r = stablehlo.iota dim = 0 : !t\n return %r : !t }}")
}

#[test]
fn a_program_past_a_limit_is_refused() {
    with_two_gigabytes(|client| {
        assert_refused(client, &chain(2 << 20, 1, 0), "over 1048576 operations");
        assert_refused(client, &chain(2, 60, 2), "over 1048576 instructions");
        assert_refused(client, &chain(1, 10_000, 1), "nest");
        assert_refused(client, &nested_loops(65), "nest");
        assert_refused(client, &nested_loops(100_000), "nest");
        assert_refused(client, &iota(&"1x".repeat(65)), "rank 65");
        assert_refused(client, &iota("4294967296x65537x"), "elements");
    });
}

/// The argument has the most elements that an array may have, and its parts together have twice as many.
#[test]
fn a_limit_that_only_the_compilers_own_arrays_pass_is_no_bug() {
    let program = "!c = tensor<16777216x16777216xcomplex<f32>>\n!t = tensor<16777216x16777216xf32>
        func.func @main(%x: !c) -> !t { %r = stablehlo.real %x : (!c) -> !t\n return %r : !t }";
    assert_refused(&client(), program, "would be too large");
}

#[test]
fn memory_that_cannot_be_had_is_an_error() {
    with_two_gigabytes(|client| {
        assert_refused(client, &chain(1000, 10, 2), "MiB to compile");
        for shape in ["1000000000x", "4294967296x65536x"] {
            let outcome = compile(client, &iota(shape)).run(&[]).and_then(|results| results[0].wait());
            assert_eq!(outcome.unwrap_err().code(), ErrorCode::ResourceExhausted);
        }
        let bytes = vec![0u8; 1100 << 20];
        assert_eq!(client.upload(&bytes, &[bytes.len()]).unwrap_err().code(), ErrorCode::ResourceExhausted);
    });
}

#[test]
fn the_deepest_programs_need_little_of_the_hosts_stack() {
    let check = || {
        let client = client();
        for (program, expected) in
            [(nested_loops(64), -5), (chain(2, 255, 1), 5 - 254 + 1), (chain(20_000, 1, 0), 10_005)]
        {
            let result = run(&compile(&client, &program), &client.upload(&[5], &[]).unwrap());
            assert_eq!(result.to_vec::<i32>().unwrap(), [expected]);
        }
    };
    alone(|| std::thread::Builder::new().stack_size(128 << 10).spawn(check).unwrap().join().unwrap());
}
