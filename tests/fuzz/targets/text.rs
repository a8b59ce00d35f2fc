//! Programs as text.

#![no_main]

libfuzzer_sys::fuzz_target!(|program: &[u8]| {
    tenon_fuzz::exercise(program);
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let mut random = fastrand::Rng::with_seed(seed.into());
    match random.bool().then(|| tenon_fuzz::replace_word(&data[..size], &mut random)).flatten() {
        Some(changed) if changed.len() <= most => {
            data[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        _ => libfuzzer_sys::fuzzer_mutate(data, size, most),
    }
});
