//! Compares a program's results with the evaluator's.

use tenon_ir::Literal;

/// How closely floats must agree. Any NaN matches any other.
#[derive(Clone, Copy)]
pub enum Tolerance {
    /// The same number, though a zero may have either sign.
    Value,
    /// At most this many encodings apart.
    Ulps(u128),
    /// Within this fraction of the greater of 1 and the magnitude.
    Relative(f64),
}

fn difference(actual: &Literal, expected: &Literal, tolerance: Tolerance) -> Option<(usize, String)> {
    let parts = |it: &Literal| {
        let element = it.ty().element.component();
        it.reinterpret(tenon_ir::TensorType::new(element, &[it.bytes().len() / element.bytes()]))
    };
    let (actual, expected) = (parts(actual), parts(expected));
    let agrees = |&at: &usize| {
        let (a, b) = (actual.float(at), expected.float(at));
        actual.bits(at) == expected.bits(at)
            || actual.ty().element.is_float()
                && ((a.is_nan() && b.is_nan())
                    || match tolerance {
                        Tolerance::Value => a == b,
                        Tolerance::Ulps(ulps) => {
                            !a.is_nan() && !b.is_nan() && actual.bits(at).abs_diff(expected.bits(at)) <= ulps
                        }
                        Tolerance::Relative(share) => b.is_finite() && (a - b).abs() <= share * b.abs().max(1.0),
                    })
    };
    let at = (0..actual.ty().elements()).find(|at| !agrees(at))?;
    let show = |it: &Literal| format!("{:e} ({:#x})", it.float(at), it.bits(at));
    Some((at, format!("is {}, not {}", show(&actual), show(&expected))))
}

/// What is wrong with the results, if anything.
pub fn mismatch(
    actual: &[Literal],
    expected: &[Literal],
    arguments: &[Literal],
    tolerance: Tolerance,
) -> Option<String> {
    actual.iter().zip(expected).enumerate().find_map(|(result, (actual, expected))| {
        let (at, what) = difference(actual, expected, tolerance)?;
        let beside = arguments.iter().filter(|it| it.ty().shape == actual.ty().shape && at < it.ty().elements());
        let beside: Vec<_> = beside.map(|it| format!("{:e} ({:#x})", it.float(at), it.bits(at))).collect();
        Some(format!("element {at} of result {result} {what}; the arguments there are {beside:?}"))
    })
}
