//! Sixteen threads that compile, run, copy and delete on one client, and on each other's buffers.

use std::sync::Mutex;

use tenon_loader::{Buffer, ErrorCode};

use crate::{IDEMPOTENT, adding, client, compile, idempotent, run, squaring};

const LENGTH: usize = 5000;

#[test]
fn sixteen_threads_share_a_client() {
    let client = client();
    let (increment, square, matrix) =
        (compile(&client, &adding(LENGTH, 1)), compile(&client, &squaring(4)), idempotent(&client));
    let new =
        |value: i32| (std::sync::Arc::<Buffer>::new(client.upload(&[value; LENGTH], &[LENGTH]).unwrap().into()), value);
    // Each with the value of all its elements.
    let shared: Vec<_> = (0..4).map(|value| Mutex::new(new(value))).collect();
    let work = |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..300 {
            let slot = &shared[random.usize(..shared.len())];
            let (buffer, value) = slot.lock().unwrap().clone();
            let (outcome, expected) = match random.u8(..6) {
                0 => (compile(&client, &adding(LENGTH, 7)).run(&[&buffer]).map(|mut it| it.remove(0)), value + 7),
                1 => (increment.run(&[&buffer]).map(|mut it| it.remove(0)), value + 1),
                2 => (buffer.copy_to_device(&client.devices()[1]), value),
                3 => (buffer.copy_to_memory(&client.devices()[0].memories().unwrap()[1]), value),
                4 => {
                    let pending = run(&square, &run(&square, &matrix));
                    assert!(random.bool() || pending.to_vec::<f32>().unwrap() == IDEMPOTENT);
                    continue;
                }
                _ => {
                    *slot.lock().unwrap() = new(random.i32(..1000));
                    continue;
                }
            };
            match outcome {
                Ok(result) => assert_eq!(result.to_vec::<i32>().unwrap(), [expected; LENGTH]),
                // Another thread has donated it.
                Err(error) => {
                    assert!(error.code() == ErrorCode::InvalidArgument && buffer.is_deleted().unwrap(), "{error}")
                }
            }
        }
    };
    std::thread::scope(|scope| (0..16).for_each(|seed| drop(scope.spawn(move || work(seed)))));

    drop((shared, matrix, increment, square));
    let devices = client.devices();
    let is_empty = || devices.iter().all(|device| device.bytes_in_use().unwrap() == 0);
    // Runs that nobody waited for may still hold memory.
    assert!((0..10_000).any(|_| is_empty() || (std::thread::sleep(std::time::Duration::from_millis(1)), false).1));
}
