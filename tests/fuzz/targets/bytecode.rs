//! Programs as MLIR bytecode. Its types are stored once, so changing a byte often leaves a valid program.

#![no_main]

libfuzzer_sys::fuzz_target!(|program: &[u8]| {
    if program.starts_with(b"ML\xefR") {
        tenon_fuzz::exercise(program);
    }
});
