use fastrand::Rng;
use tenon_compiler::library::LibraryCall;
use tenon_ir::ElementType::{self, F32, F64, I32, I64};
use tenon_ir::{Convolution, ConvolutionLayout, Operation, Precision, TensorType, Window};

use super::arrays::{random_array, reference, tolerance};
use crate::harness::check;

/// Sizes within one group, and where the input, filter and output keep their batch, feature and spatial dimensions.
pub struct Case {
    pub batch: usize,
    pub features: usize,
    pub outputs: usize,
    pub spatial: Vec<(usize, Window)>,
    pub feature_groups: usize,
    pub batch_groups: usize,
    pub places: [Vec<usize>; 3],
}

/// Whether the case had an output to check.
pub fn check_case(random: &mut Rng, element: ElementType, case: &Case) -> bool {
    let &Case { batch, features, outputs, feature_groups, batch_groups, .. } = case;
    let windows: Vec<_> = case.spatial.iter().map(|it| it.1).collect();
    let mut operand = |places: &[usize], sizes: Vec<usize>| {
        let mut shape = sizes.clone();
        places.iter().zip(sizes).for_each(|(&place, size)| shape[place] = size);
        random_array(random, TensorType::new(element, &shape))
    };
    let sizes = [batch * batch_groups, features * feature_groups].into_iter().chain(case.spatial.iter().map(|it| it.0));
    let input = operand(&case.places[0], sizes.collect());
    let sizes = [outputs * feature_groups * batch_groups, features].into_iter().chain(windows.iter().map(|it| it.size));
    let filter = operand(&case.places[1], sizes.collect());
    let [from, taps, to] =
        case.places.each_ref().map(|it| ConvolutionLayout { batch: it[0], feature: it[1], spatial: it[2..].into() });
    let precision = Precision::Default;
    let convolution = Convolution {
        input: from,
        filter: taps,
        output: to,
        windows,
        feature_groups,
        batch_groups,
        precision,
        element: if element.bits() >= 32 {
            element
        } else if element.is_float() {
            F32
        } else {
            I32
        },
    };
    let expected = reference(Operation::Convolution(convolution.clone().into()), &[&input, &filter]);
    if expected[0].bytes().is_empty() {
        return false;
    }
    let (input_type, filter_type, output) = (input.ty().clone(), filter.ty().clone(), expected[0].ty().clone());
    let call = LibraryCall::Convolution { convolution, input: input_type, filter: filter_type, output };
    check(&call, &[input, filter], &expected, tolerance(element));
    true
}

#[test]
fn any_window_in_any_layout() {
    let mut random = Rng::with_seed(3);
    let checked = (0..900).filter(|round| {
        let rank = [0, 1, 1, 2, 2, 2, 3][random.usize(..7)];
        let mut rare = |limit: usize| if random.u8(..3) == 0 { random.usize(1..=limit) } else { 1 };
        let (groups, outputs, features) = (rare(if rank < 3 { 37 } else { 5 }), rare(20), rare(10));
        let (feature_groups, batch_groups) = if random.bool() { (groups, 1) } else { (1, groups) };
        let mut dimension = || {
            let [stride, base_dilation, window_dilation] =
                [(); 3].map(|()| if random.bool() { random.usize(1..=4) } else { 1 });
            let (size, padding_low, padding_high) = (random.usize(1..=4), random.i64(-2..=3), random.i64(-1..=3));
            (
                random.usize(3..=[0, 30, 9, 4][rank]),
                Window { size, stride, padding_low, padding_high, base_dilation, window_dilation },
            )
        };
        let spatial = (0..rank).map(|_| dimension()).collect();
        let places = [(); 3].map(|()| {
            let mut places: Vec<_> = (0..rank + 2).collect();
            random.shuffle(&mut places);
            places
        });
        let case =
            Case { batch: random.usize(1..=3), features, outputs, spatial, feature_groups, batch_groups, places };
        check_case(&mut random, [F32, F64, F32, I32, I64, F32][round % 6], &case)
    });
    assert!(checked.count() > 500);
}

#[test]
fn image_layers_and_their_gradients() {
    let mut random = Rng::with_seed(4);
    let same = |size| Window { padding_low: 1, padding_high: 1, ..Window::plain(size) };
    let forward = [[0, 3, 1, 2], [3, 2, 0, 1], [0, 3, 1, 2]];
    let input_gradient = [[0, 3, 1, 2], [2, 3, 0, 1], [0, 3, 1, 2]];
    let filter_gradient = [[3, 0, 1, 2], [3, 0, 1, 2], [2, 3, 0, 1]];
    let planar = [[0, 1, 2, 3]; 3];
    let cases = [
        (forward, [3, 32, 40], (16, same(3)), [1, 1]),
        (planar, [2, 30, 20], (16, same(3)), [1, 1]),
        (input_gradient, [2, 40, 24], (9, Window { base_dilation: 2, ..same(3) }), [1, 1]),
        (filter_gradient, [16, 20, 40], (18, same(18)), [1, 1]),
        (input_gradient, [1, 150, 70], (7, same(3)), [1, 1]),
        ([[0, 3, 1, 2], [0, 1, 2, 3], [0, 3, 1, 2]], [1, 33, 17], (21, same(3)), [1, 1]),
        (forward, [2, 1, 1], (20, same(3)), [70, 1]),
        (planar, [2, 1, 2], (20, same(3)), [24, 1]),
        (filter_gradient, [1, 14, 1], (20, same(20)), [1, 70]),
    ];
    for (places, [batch, features, outputs], spatial, [feature_groups, batch_groups]) in cases {
        let (spatial, places) = (vec![spatial; 2], places.map(Vec::from));
        assert!(check_case(
            &mut random,
            F32,
            &Case { batch, features, outputs, spatial, feature_groups, batch_groups, places }
        ));
    }
}

#[test]
fn long_signals() {
    let mut random = Rng::with_seed(5);
    for (batch, groups, length, base_dilation) in [(1, 1, 1920 + 8, 1), (2, 1, 2001, 1), (1, 3, 1700, 2)] {
        let (window, places) = (Window { base_dilation, ..Window::plain(9) }, [(); 3].map(|()| vec![0, 1, 2]));
        let spatial = vec![(length, window)];
        let case = Case { batch, features: 1, outputs: 1, spatial, feature_groups: groups, batch_groups: 1, places };
        assert!(check_case(&mut random, F32, &case));
    }
}
