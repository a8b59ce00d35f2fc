use fastrand::Rng;
use tenon_compiler::library::{LibraryCall, MatrixProduct, View};
use tenon_ir::ElementType::{self, Bf16, F16, F32, F64};
use tenon_ir::{Dot, Literal, Operation, Precision, TensorType};

use super::arrays::{random_array, reference, tolerance};
use crate::harness::check;

/// A buffer that holds matrices in a random layout, its view, and the same matrices as a dense array.
fn operand(random: &mut Rng, element: ElementType, shape: [usize; 4], transposed: bool) -> (Literal, View, Literal) {
    let mut order = if transposed { [2, 3, 1, 0] } else { [3, 2, 1, 0] };
    let irregular = random.u8(..3) == 0;
    if irregular {
        random.shuffle(&mut order[1..]);
    }
    let (mut strides, mut length) = ([0; 4], if irregular && random.u8(..3) == 0 { 2 } else { 1 });
    for dimension in order {
        if dimension >= 2 || random.u8(..5) > 0 {
            strides[dimension] = length;
            length = length * shape[dimension] + if irregular { random.usize(..4) } else { 0 };
        }
    }
    let offset = if irregular { random.usize(..9) } else { 0 };
    let (ty, width) = (TensorType::new(element, &shape), element.bytes());
    let source = |position: usize| {
        (0..4)
            .rev()
            .fold((offset, position), |(at, rest), it| (at + rest % shape[it] * strides[it], rest / shape[it]))
            .0
    };
    let buffer = random_array(random, TensorType::new(element, &[source(ty.elements() - 1) + 1]));
    let dense = (0..ty.elements()).flat_map(|it| &buffer.bytes()[source(it) * width..][..width]).copied().collect();
    let view = View { offset, batch_strides: strides[..2].into(), row_stride: strides[2], column_stride: strides[3] };
    (buffer, view, Literal::new(ty, dense))
}

pub fn check_product(random: &mut Rng, element: ElementType, sizes: [usize; 5], transposed: [bool; 2]) {
    let [outer, inner, rows, depth, columns] = sizes;
    let (left_buffer, left, left_dense) = operand(random, element, [outer, inner, rows, depth], transposed[0]);
    let (right_buffer, right, right_dense) = operand(random, element, [outer, inner, depth, columns], transposed[1]);
    let (precision, result) = (
        Precision::Default,
        match element {
            Bf16 | F16 => F32,
            ElementType::I8 => ElementType::I32,
            wide => wide,
        },
    );
    let dot = Dot {
        left_batch: [0, 1][..].into(),
        right_batch: [0, 1][..].into(),
        left_contracting: [3][..].into(),
        right_contracting: [2][..].into(),
        precision,
        element: result,
    };
    let mut expected = reference(Operation::Dot(dot.into()), &[&left_dense, &right_dense]);
    let (mut inner_stride, mut row_stride) = (rows * columns, columns);
    if random.bool() {
        expected = reference(Operation::Transpose([0, 2, 1, 3].into()), &[&expected[0]]);
        (inner_stride, row_stride) = (columns, inner * columns);
    }
    let batch_strides = [inner * rows * columns, inner_stride][..].into();
    let product = View { offset: 0, batch_strides, row_stride, column_stride: 1 };
    let call = MatrixProduct {
        element,
        precision,
        batch: sizes[..2].into(),
        rows,
        columns,
        depth,
        left,
        right,
        product,
        starts: Vec::new(),
        finish: Default::default(),
    };
    check(&LibraryCall::MatrixProduct(call), &[left_buffer, right_buffer], &expected, tolerance(result));
}

#[test]
fn small_and_ragged() {
    let mut random = Rng::with_seed(1);
    for round in 0..600 {
        let mut size = |limit: usize| (random.usize(1..=limit) >> random.u32(..4)).max(1);
        let (sizes, transposed) = ([size(3), size(5), size(60), size(80), size(140)], [random.bool(), random.bool()]);
        check_product(&mut random, [F32, F64, F32, Bf16, F16][round % 5], sizes, transposed);
    }
}

#[test]
fn many_blocks_in_every_orientation() {
    let mut random = Rng::with_seed(2);
    let shapes = [
        [1, 1, 131, 530, 270],
        [1, 1, 1, 700, 523],
        [1, 1, 3, 256, 4200],
        [1, 1, 7, 200, 531],
        [1, 1, 17, 150, 600],
        [1, 1, 40, 150, 300],
        [1, 1, 2100, 100, 3],
        [1, 2, 9, 9000, 20],
        [1, 1, 1, 70000, 1],
        [1, 1, 2200, 9, 40],
        [3, 400, 4, 3, 5],
    ];
    for (round, sizes) in shapes.into_iter().enumerate() {
        for orientation in 0..4 {
            let element = [F32, F64, F32, Bf16, F16][(round + orientation) % 5];
            check_product(&mut random, element, sizes, [orientation & 1 != 0, orientation & 2 != 0]);
        }
    }
}
