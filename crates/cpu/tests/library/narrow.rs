//! Products of the types for which processors have instructions that take several steps of a sum at once.

use fastrand::Rng;
use tenon_ir::ElementType::{Bf16, I8, I32, I64};

use crate::library::matrix::check_product;

#[test]
fn products_of_integers_and_bf16() {
    let mut random = Rng::with_seed(3);
    let large = [[1, 1, 70, 1101, 75], [1, 1, 1, 700, 523], [1, 2, 13, 5003, 20], [1, 1, 8, 3, 1100]];
    for round in 0..160 {
        let mut size = |limit: usize| (random.usize(1..=limit) >> random.u32(..3)).max(1);
        let sizes = large.get(round / 8).copied().unwrap_or_else(|| [size(2), size(3), size(50), size(90), size(140)]);
        let element =
            if round < 32 { [I8, Bf16][round / 4 % 2] } else { random.choice([I8, I8, Bf16, I32, I64]).unwrap() };
        check_product(&mut random, element, sizes, [round & 1 != 0, round & 2 != 0]);
    }
}
