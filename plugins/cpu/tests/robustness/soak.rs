//! A long life leaves the process no larger.

use crate::{IDEMPOTENT, adding, alone, client, compile, idempotent, run, squaring};

/// Resident kilobytes, mappings, threads and open files.
fn footprint() -> [usize; 4] {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let field = |name| status.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    let mappings = std::fs::read_to_string("/proc/self/maps").unwrap().lines().count();
    [field("VmRSS:"), mappings, field("Threads:"), std::fs::read_dir("/proc/self/fd").unwrap().count()]
}

/// A tenth as many rounds first let the caches fill.
fn assert_flat(rounds: usize, mut round: impl FnMut(usize)) {
    (0..rounds / 10).for_each(&mut round);
    let before = footprint();
    (0..rounds).for_each(&mut round);
    let after = footprint();
    println!("kB, mappings, threads and files: {before:?} before {rounds} rounds, and {after:?} after");
    let slack = [1024, 4, 0, 0];
    assert!((0..4).all(|it| after[it] <= before[it] + slack[it]));
}

#[test]
fn five_thousand_programs_come_and_go() {
    alone(|| {
        let lasting = client();
        assert_flat(5000, |round| {
            let client = if round % 10 == 0 { client() } else { lasting.clone() };
            let (length, step) = (1 + round % 500, round as i32);
            let sum =
                run(&compile(&client, &adding(length, step)), &client.upload(&vec![1; length], &[length]).unwrap());
            assert_eq!(sum.to_vec::<i32>().unwrap(), vec![step + 1; length]);
            let square = client.load(&compile(&client, &squaring(1 + round as u64 % 3))).unwrap();
            assert_eq!(run(&square, &idempotent(&client)).to_vec::<f32>().unwrap(), IDEMPOTENT);
        });
    });
}

#[test]
fn a_million_runs_leave_nothing_behind() {
    alone(|| {
        let client = client();
        let (increment, long) = (compile(&client, &adding(8, 1)), compile(&client, &squaring(100)));
        let (mut count, mut matrix) = (client.upload(&[0; 8], &[8]).unwrap().into(), idempotent(&client));
        assert_flat(1_000_000, |round| {
            count = run(&increment, &count);
            if round % 5000 == 0 {
                matrix = run(&long, &matrix);
            }
        });
        assert_eq!(count.to_vec::<i32>().unwrap(), [1_100_000; 8]);
        assert_eq!(matrix.to_vec::<f32>().unwrap(), IDEMPOTENT);
    });
}
