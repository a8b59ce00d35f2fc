//! The engine with AVX-512's lane counts and tile shapes, on portable vectors so that any processor can test them.

use tenon_compiler::library::Reuse;
use tenon_ir::ElementType;
use tenon_runtime::device::Address;

use super::{Context, Contraction, Hooks, MicroKernels, Plan, Plans, Store};
use crate::isa::Isa;
use crate::library::axis::{Axis, Dimension};
use crate::library::axis::{LEFT, PRODUCT, RIGHT};
use crate::library::simd::{Number, Portable};
use crate::pool::Pool;

/// Random axes of two dimensions each, with every array dense in a random order of its dimensions.
fn random_shape(random: &mut fastrand::Rng, bytes: usize) -> (Contraction, [usize; 3]) {
    let long = random.usize(..4);
    let mut dimensions: [_; 8] = std::array::from_fn(|it| {
        let limit = if it % 2 == 0 {
            2
        } else if it / 2 == long {
            300
        } else {
            [2, 20, 70, 20][it / 2]
        };
        Dimension { size: random.usize(1..=limit), strides: [0; 3] }
    });
    let used = [(LEFT, [0, 1, 3]), (RIGHT, [0, 2, 3]), (PRODUCT, [0, 1, 2])];
    let lengths = used.map(|(array, mut axes)| {
        random.shuffle(&mut axes);
        let mut order: Vec<_> = axes.iter().flat_map(|axis| [2 * axis + 1, 2 * axis]).collect();
        if random.u8(..4) == 0 {
            random.shuffle(&mut order);
        }
        order.into_iter().fold(1, |length, it| {
            dimensions[it].strides[array] = length * bytes;
            length * dimensions[it].size
        })
    });
    let [batch, rows, columns, depth] = std::array::from_fn(|it| dimensions[2 * it..][..2].iter().copied().collect());
    (Contraction { batch, rows, columns, depth }, lengths)
}

/// A few rows by a matrix too large for the caches, which is streamed.
fn streamed_shape(random: &mut fastrand::Rng, bytes: usize) -> (Contraction, [usize; 3]) {
    let (rows, columns, depth) = (random.usize(1..=8), random.usize(300..500), random.usize(230..260));
    let axis = |size, strides: [usize; 3]| Axis::single(size, strides.map(|stride| stride * bytes));
    let shape = Contraction {
        batch: Axis::default(),
        rows: axis(rows, [depth, 0, columns]),
        columns: axis(columns, [0, 1, 1]),
        depth: axis(depth, [1, columns, 0]),
    };
    (shape, [rows * depth, depth * columns, rows * columns])
}

/// A small product of long operands, whose depth is cut into parts.
fn deep_shape(random: &mut fastrand::Rng, bytes: usize) -> (Contraction, [usize; 3]) {
    let (rows, columns, depth) = (random.usize(1..30), random.usize(4..70), random.usize(1000..9000));
    let axis = |size, strides: [usize; 3]| Axis::single(size, strides.map(|stride| stride * bytes));
    let [across, along] = if random.bool() { [1, columns] } else { [depth, 1] };
    let shape = Contraction {
        batch: Axis::default(),
        rows: axis(rows, [depth, 0, columns]),
        columns: axis(columns, [0, across, 1]),
        depth: axis(depth, [1, along, 0]),
    };
    (shape, [rows * depth, depth * columns, rows * columns])
}

fn check<T: Number + PartialEq + From<i8>>(kernels: &'static MicroKernels) {
    let (mut random, pool) = (fastrand::Rng::with_seed(5), Pool::new(Some(3)));
    for round in 0..180 {
        let (shape, lengths) = (if round < 150 { random_shape } else { streamed_shape })(&mut random, size_of::<T>());
        // Small integers make every sum exact, in any order.
        let [left, right, mut product] =
            lengths.map(|it| (0..it).map(|_| T::from(random.i8(-4..=4))).collect::<Vec<_>>());
        let store = [Store::Replace, Store::Add, Store::Subtract][random.usize(..3)];
        let mut expected = product.clone();
        let offsets = |axis: &Axis| -> Vec<_> {
            (0..axis.size())
                .map(|it| [LEFT, RIGHT, PRODUCT].map(|array| axis.offset(array, it) / size_of::<T>()))
                .collect()
        };
        let [batch, rows, columns, depth] = [&shape.batch, &shape.rows, &shape.columns, &shape.depth].map(offsets);
        for (matrix, row) in batch.iter().flat_map(|matrix| rows.iter().map(move |row| (matrix, row))) {
            for column in &columns {
                let at = |array: usize| matrix[array] + row[array] + column[array];
                let terms = depth.iter().map(|step| left[at(LEFT) + step[LEFT]] * right[at(RIGHT) + step[RIGHT]]);
                // SAFETY: A reference is valid.
                unsafe { store.apply(terms.fold(T::ZERO, T::add), &mut expected[at(PRODUCT)]) };
            }
        }
        let arrays = [left.as_ptr(), right.as_ptr(), product.as_mut_ptr()].map(Address::from_pointer);
        // SAFETY: Each array is as long as its axes reach.
        unsafe { Plan::new(shape.clone(), kernels).run(arrays, store, &pool).unwrap() };
        assert!(product == expected, "{store:?} {shape:?}");
    }
}

#[test]
fn wide_tiles_of_f32() {
    check::<f32>(const { &MicroKernels::new::<Portable<f32, 16>, 4, Portable<f32, 8>, f32>() });
}

#[test]
fn wide_tiles_of_f64() {
    check::<f64>(const { &MicroKernels::new::<Portable<f64, 8>, 4, Portable<f64, 4>, f64>() });
}

/// Sums of arbitrary floats show any change in their order.
fn check_prepacked(kernels: &'static MicroKernels) {
    let (mut random, pool) = (fastrand::Rng::with_seed(6), Pool::new(Some(3)));
    let context = Context { reuse: [Reuse::Iterations; 2], ..Context::default() };
    let checked = (0..300).filter(|round| {
        let (shape, lengths) = (if round % 4 == 0 { deep_shape } else { random_shape })(&mut random, size_of::<f32>());
        let Plans { plain, prepacked: Some(prepacked) } = Plans::fastest(shape, kernels, std::iter::empty(), context)
        else {
            return false;
        };
        let [left, right, _] = lengths.map(|it| (0..it).map(|_| random.f32()).collect::<Vec<_>>());
        let mut packed = vec![f32::NAN; prepacked.packed_bytes() / size_of::<f32>()];
        let (operands, packed) =
            ([left.as_ptr(), right.as_ptr()].map(Address::from_pointer), Address::from_pointer(packed.as_mut_ptr()));
        // SAFETY: Each array is as long as its axes reach, and the packed form has its size.
        let [first, second] = unsafe {
            prepacked.pack_all(operands[usize::from(!prepacked.swapped)], packed, &pool).unwrap();
            [(&plain, None), (&prepacked, Some(packed))].map(|(plan, packed)| {
                let mut product = vec![f32::NAN; lengths[PRODUCT]];
                let arrays = [operands[LEFT], operands[RIGHT], Address::from_pointer(product.as_mut_ptr())];
                plan.run_with(arrays, Store::Replace, &Hooks::default(), packed, &pool).unwrap();
                product
            })
        };
        assert!(first == second, "{:?}", plain.shape);
        true
    });
    assert!(checked.count() > 40);
}

#[test]
fn packing_ahead_changes_no_bit() {
    check_prepacked(const { &MicroKernels::new::<Portable<f32, 16>, 4, Portable<f32, 8>, f32>() });
    Isa::available().filter_map(|isa| MicroKernels::get(isa, ElementType::F32)).for_each(check_prepacked);
}
