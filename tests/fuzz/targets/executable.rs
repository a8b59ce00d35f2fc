//! Serialized executables. Each is also tried with its checksum made right, which no mutation would manage.

#![no_main]

use tenon_fuzz::{client, unless_refused};

const CHECKSUM: std::ops::Range<usize> = 12..28;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (client, mut sealed) = (client(bytes), bytes.to_vec());
    if let Some(body) = bytes.get(CHECKSUM.end..) {
        sealed[CHECKSUM].copy_from_slice(&xxhash_rust::xxh3::xxh3_128(body).to_le_bytes());
    }
    if sealed != bytes {
        assert!(client.deserialize(bytes).is_err(), "a wrong checksum went unnoticed");
    }
    if let Some(loaded) = unless_refused(client.deserialize(&sealed)) {
        let again = client.load(&loaded).expect("what loads can be stored and loaded again");
        assert_eq!(again.fingerprint().unwrap(), loaded.fingerprint().unwrap());
    }
});
