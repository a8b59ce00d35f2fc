//! Random programs. `TENON_TEST_SEEDS=FIRST..END` runs other seeds, and one seed alone prints its program and plan.
//! `TENON_TEST_SEED_STEP=10` runs every tenth of them, and so only one kind of program.

use super::comparison::Tolerance;
use super::generator::{map_program, program, special_program};
use super::{attention, products, sums};
use crate::harness::{compile, fault_against};

fn seeds() -> std::ops::Range<u64> {
    let Ok(setting) = std::env::var("TENON_TEST_SEEDS") else { return 0..1500 };
    let (first, end) = setting.split_once("..").expect("TENON_TEST_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Of every 50 seeds, one is a long sum, and five each are attention, products, convolutions and loops over blocks. About
/// half of the rest have special values.
fn check(seed: u64) -> Option<String> {
    let exact = |(module, arguments): (tenon_ir::Module, _), tolerance| sums::Case {
        reference: module.main.clone(),
        module,
        arguments,
        tolerance,
    };
    let sums::Case { module, reference, arguments, tolerance } = match seed {
        _ if seed.is_multiple_of(50) => sums::case(seed),
        _ if seed % 10 == 3 => attention::case(seed),
        _ if seed % 10 == 5 => exact(products::product(seed), Tolerance::Value),
        _ if seed % 10 == 8 => exact(products::convolutions(seed), Tolerance::Value),
        _ if seed % 10 == 6 => exact(map_program(seed), Tolerance::Value),
        _ if seed % 4 < 2 => exact(special_program(seed), Tolerance::Ulps(0)),
        _ => exact(program(seed), Tolerance::Value),
    };
    // Large arrays can give a value that nothing uses, but that the evaluator has no room for.
    let mut values = module.main.instructions().iter().flat_map(|it| &it.results);
    if values.any(|&value| module.main.ty(value).elements() > 1 << 22) {
        return None;
    }
    if seeds().count() == 1 {
        println!("{module}\n{}", compile(&module));
    }
    fault_against(&module, &reference, &arguments, tolerance)
}

#[test]
fn random_programs_match_the_evaluator() {
    let step = std::env::var("TENON_TEST_SEED_STEP").map_or(1, |step| step.parse().unwrap());
    let faults: Vec<String> = seeds()
        .step_by(step)
        .filter_map(|seed| {
            let fault = std::panic::catch_unwind(|| check(seed)).unwrap_or(Some("it panicked".into()));
            fault.map(|fault| format!("seed {seed}: {fault}"))
        })
        .take(20)
        .collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
