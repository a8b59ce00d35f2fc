//! `compile`, and the other commands on what it writes.

use crate::*;

fn folder() -> Folder {
    let folder = Folder::with_identity(&["2xi8"]);
    folder.write("x.npy", npy("|i1", "(2,)", &[5, 6]));
    folder
}

#[test]
fn an_executable_serves_wherever_its_program_does() {
    let folder = folder();
    let (results, report) = (folder.tenon("run p.mlir -i x.npy").text(), folder.tenon("inspect p.mlir").text());
    for arguments in ["compile p.mlir -o p.bin", "compile p.mlir --target cpu:4 -o p.bin"] {
        assert_eq!(folder.tenon(arguments).text(), "");
        assert!(fs::read(folder.path("p.bin")).unwrap().starts_with(b"TENONEXE"));
        assert_eq!(folder.tenon("run p.bin -i x.npy").text(), results);
        assert_eq!(folder.tenon("inspect p.bin").text(), report);
        assert_eq!(folder.tenon("bench p.bin --runs 2 --json").json()["runs"], 2);
    }
    for file in ["p.mlir", "p.bin"] {
        assert_eq!(folder.tenon("inspect --target cpu").arg(file).env_remove("TENON_PLATFORM").text(), report);
    }
}

#[test]
fn a_failure_leaves_the_files_as_they_were() {
    let folder = folder();
    folder.write("old.bin", "old");
    folder.tenon("compile p.mlir --target abacus -o old.bin").fails(&["abacus", "cpu"]);
    folder.tenon("compile p.mlir --target abacus -o old.bin").env_remove("TENON_PLATFORM").fails(&["no platform"]);
    folder.tenon("compile p.mlir --target cpu:0 -o old.bin").fails(&["from 1 to"]);
    folder.tenon("compile old.bin --target cpu -o p.mlir").fails(&["old.bin"]);
    folder.tenon("compile p.mlir -o ./p.mlir").fails(&["the program itself"]);
    folder.tenon("compile p.mlir -o absent/p.bin").fails(&["cannot write absent/p.bin"]);
    assert_eq!(fs::read(folder.path("old.bin")).unwrap(), b"old");
    assert!(fs::read(folder.path("p.mlir")).unwrap().starts_with(b"func.func"));
}

#[test]
fn a_damaged_executable_is_refused() {
    let folder = folder();
    folder.tenon("compile p.mlir -o p.bin").text();
    let bytes = fs::read(folder.path("p.bin")).unwrap();
    folder.write("p.bin", &bytes[..bytes.len() - 1]);
    folder.tenon("run p.bin -i x.npy").fails(&["p.bin", "damaged"]);
    folder.tenon("inspect p.bin --target cpu").fails(&["p.bin", "damaged"]);
}

#[test]
fn a_sharded_program_is_inspected_and_compiled_for_devices_that_are_absent() {
    let folder = Folder::with(
        r#"module attributes {mhlo.num_partitions = 4 : i32} {
            sdy.mesh @mesh = <["x"=4]>
            func.func @main(%x: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) -> tensor<8xcomplex<f32>> {
                %z = stablehlo.complex %x, %x : tensor<8xcomplex<f32>>
                %y = stablehlo.fft %z, type = FFT, length = [8] : (tensor<8xcomplex<f32>>) -> tensor<8xcomplex<f32>>
                    loc("model.py":7:3)
                return %y : tensor<8xcomplex<f32>>
            }
        }"#,
    );
    let report = folder.tenon("inspect p.mlir").text();
    for part in ["1 replica of 4 partitions", "f32[2]", "all_gather"] {
        assert!(report.contains(part), "{report}");
    }
    assert!(report.ends_with("repeat each other's work:\n  fft at model.py:7:3\n"), "{report}");
    folder.tenon("compile p.mlir --partitions 4 -o p.bin").fails(&["needs 4 devices, of 1 here"]);
    folder.tenon("compile p.mlir --partitions 4 --target cpu:4 -o p.bin").text();
    assert_eq!(folder.tenon("inspect p.bin --option cpu_devices=4").text(), report);
}
