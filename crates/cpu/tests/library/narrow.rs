//! Products of the types for which processors have instructions that take several steps of a sum at once.

use fastrand::Rng;
use tenon_ir::ElementType::{Bf16, F16, I8, I32, I64};
use tenon_ir::Window;

use crate::library::convolution::{Case, check_case};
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

/// A matrix unit reads whole AMX tiles in place, and pads the rest. These have each kind of edge, and several blocks.
#[test]
fn products_at_the_edges_of_amx_tiles() {
    let mut random = Rng::with_seed(4);
    let shapes = [
        [1, 1, 64, 128, 40],
        [2, 2, 48, 1088, 33],
        [1, 1, 16, 8192, 32],
        [1, 1, 96, 64, 288],
        [1, 1, 33, 65, 17],
        [1, 3, 17, 127, 49],
        [1, 1, 20, 1030, 530],
    ];
    for sizes in shapes {
        for round in 0..8 {
            check_product(&mut random, [I8, Bf16][round / 4], sizes, [round & 1 != 0, round & 2 != 0]);
        }
    }
}

/// A patch is contiguous only for the channels of a tap, or of a row of taps. These runs are whole AMX tiles, or are not.
#[test]
fn convolutions_of_narrow_types() {
    let mut random = Rng::with_seed(5);
    for (round, features) in [3, 8, 24, 32, 64, 70].into_iter().cycle().take(36).enumerate() {
        let window = Window { stride: random.usize(1..=2), padding_low: 1, ..Window::plain(random.usize(1..=3)) };
        let filter = if random.bool() { [3, 2, 0, 1] } else { [0, 1, 2, 3] };
        let places = [[0, 3, 1, 2], filter, [0, 3, 1, 2]].map(Vec::from);
        let (spatial, outputs) = (vec![(random.usize(4..10), window); 2], random.usize(5..50));
        let case = Case { batch: 1, features, outputs, spatial, feature_groups: 1, batch_groups: 1, places };
        assert!(check_case(&mut random, [I8, Bf16, F16][round / 12], &case));
    }
}
