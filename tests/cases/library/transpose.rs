use fastrand::Rng;
use tenon_compiler::library::LibraryCall;
use tenon_ir::ElementType::{self, C128, U8, U16, U32, U64};
use tenon_ir::{Dimensions, Operation, TensorType};

use super::arrays::{random_array, reference};
use crate::harness::check;

const ELEMENTS: [ElementType; 5] = [U8, U16, U32, U64, C128];

fn check_transpose(random: &mut Rng, element: ElementType, shape: Dimensions, permutation: Dimensions) {
    let operand = random_array(random, TensorType::new(element, &shape));
    let expected = reference(Operation::Transpose(permutation.clone()), &[&operand]);
    check(&LibraryCall::Transpose { element_bytes: element.bytes(), shape, permutation }, &[operand], &expected, 0.0);
}

#[test]
fn any_permutation() {
    let mut random = Rng::with_seed(5);
    let large: [&[usize]; 6] = [&[1100, 70], &[70, 1100], &[3, 40000], &[1, 90000], &[2, 2, 30000], &[2; 12]];
    for round in 0..500 {
        let rank = random.usize(..6);
        let small = (0..rank).map(|_| random.usize(1..=[0, 99, 99, 25, 11, 6][rank])).collect();
        let shape: Dimensions = large.get(round / 5).map_or(small, |&shape| shape.into());
        let mut permutation: Dimensions = (0..shape.len()).collect();
        random.shuffle(&mut permutation);
        check_transpose(&mut random, ELEMENTS[round % 5], shape, permutation);
    }
}

/// The CPU takes 256 rows at a time, and passes them through a tile if they are a multiple of 4096 bytes apart.
#[test]
fn rows_past_a_band_at_either_spacing() {
    let mut random = Rng::with_seed(6);
    for element in ELEMENTS {
        for shape in [[259, 1024], [259, 1001], [531, 19]] {
            check_transpose(&mut random, element, shape[..].into(), [1, 0][..].into());
        }
    }
}
